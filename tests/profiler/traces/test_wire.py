"""Protobuf's own parser is the reference."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema
from tpugraphs.profiler.traces import wire
from tpugraphs.profiler.traces.wire import Message

INTEGERS = st.none() | st.integers(-(2**63), 2**63 - 1)
STATS = st.fixed_dictionaries({"int64_value": INTEGERS, "str_value": st.none() | st.binary(max_size=200)})
EVENTS = st.fixed_dictionaries({"metadata_id": INTEGERS, "offset_ps": INTEGERS, "stats": st.lists(STATS, max_size=3)})


def read(data):
    events, stats = [], []
    for batch in Message("XLine", data, 0, len(data)).batches("events"):
        columns = batch.read()
        owners, parts = columns.parts("stats")
        stats += zip((owners + len(events)).tolist(), parts.read().integers("int64_value").tolist(), strict=True)
        events += np.column_stack([columns.integers("metadata_id"), columns.integers("offset_ps")]).tolist()
    return events, sorted(stats)


@given(st.lists(EVENTS, max_size=8), st.sampled_from([1, 50, 10_000]))
def test_columns_hold_what_protobuf_parses(events, batch_bytes):
    line = schema.message_class("XLine")(name=b"ops", timestamp_ns=-1, events=events)
    stats = sorted((row, stat.int64_value) for row, event in enumerate(line.events) for stat in event.stats)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "_BYTES_A_BATCH", batch_bytes)
        assert read(line.SerializeToString()) == ([[it.metadata_id, it.offset_ps] for it in line.events], stats)


def test_numbers_of_a_fixed_width_are_passed_over():
    stat = b"\x11" + struct.pack("<d", -1 / 3) + b"\x7d\xff\xff\xff\xff" + b"\x20\x05"
    event = b"\x22" + bytes([len(stat)]) + stat + b"\x08\x03"
    assert read(b"\x79" + b"\xff" * 8 + b"\x22" + bytes([len(event)]) + event) == ([[3, 0]], [(0, 5)])


@pytest.mark.parametrize(
    "data", [b"\x22", b"\x22\x05\x08", b"\x22\x01\x08", b"\x22\x02\x22\x09", b"\x22\x02\x0f\x00", b"\0\0", b"\xff" * 12]
)
def test_a_field_that_overruns_its_message_or_has_no_form_is_damage(data):
    with pytest.raises(InputError, match="cut off or damaged"):
        read(data)
