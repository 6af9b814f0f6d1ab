"""The protobuf library's parser is the reference."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema
from tpugraphs.profiler.traces import wire_format
from tpugraphs.profiler.traces.wire_format import LazyMessage

INTEGERS = st.none() | st.integers(-(2**63), 2**63 - 1)
STATS = st.fixed_dictionaries({"int64_value": INTEGERS, "str_value": st.none() | st.binary(max_size=200)})
EVENTS = st.fixed_dictionaries({"metadata_id": INTEGERS, "offset_ps": INTEGERS, "stats": st.lists(STATS, max_size=3)})


def read(data):
    events = []
    stats = []
    for batch in LazyMessage("XLine", data, 0, len(data)).batches("events"):
        fields = batch.decode()
        event_of_stat, stat_batch = fields.submessages("stats")
        stat_values = stat_batch.decode().integers("int64_value")
        stats += zip((event_of_stat + len(events)).tolist(), stat_values.tolist(), strict=True)
        events += np.column_stack([fields.integers("metadata_id"), fields.integers("offset_ps")]).tolist()
    return events, sorted(stats)


@pytest.mark.slow
@given(st.lists(EVENTS, max_size=8), st.sampled_from([1, 50, 10_000]))
def test_batch_decoding_agrees_with_protobuf(events, batch_bytes):
    line = schema.message_class("XLine")(name=b"ops", timestamp_ns=-1, events=events)
    stats = sorted((row, stat.int64_value) for row, event in enumerate(line.events) for stat in event.stats)
    expected_events = [[event.metadata_id, event.offset_ps] for event in line.events]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire_format, "_BATCH_BYTES", batch_bytes)
        assert read(line.SerializeToString()) == (expected_events, stats)


def test_fixed_width_fields_are_skipped():
    stat = b"\x11" + struct.pack("<d", -1 / 3) + b"\x7d\xff\xff\xff\xff" + b"\x20\x05"
    event = b"\x22" + bytes([len(stat)]) + stat + b"\x08\x03"
    assert read(b"\x79" + b"\xff" * 8 + b"\x22" + bytes([len(event)]) + event) == ([[3, 0]], [(0, 5)])


@pytest.mark.parametrize(
    "data", [b"\x22", b"\x22\x05\x08", b"\x22\x01\x08", b"\x22\x02\x22\x09", b"\x22\x02\x0f\x00", b"\0\0", b"\xff" * 12]
)
def test_a_field_that_overruns_its_message_or_has_an_unknown_wire_type_is_refused(data):
    with pytest.raises(InputError, match="cut off or damaged"):
        read(data)
