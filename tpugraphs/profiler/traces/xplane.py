"""XProf's traces. A `*.xplane.pb` file holds a plane for each device, which has lines of events."""

import itertools
import mmap
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tpugraphs._base.display import byte_count
from tpugraphs._base.errors import InputError
from tpugraphs.data.file_types import HEAD_BYTES, is_json_trace, is_xplane, other_kind
from tpugraphs.data.hlo.module import module_program, parse_module
from tpugraphs.data.npz import MAX_NODES
from tpugraphs.graph.program import Program
from tpugraphs.profiler.traces.wire import Batch, Message

# No protobuf can be larger.
MAX_BYTES = 2**31
RUNS, OPS = "XLA Modules", "XLA Ops"
# A SparseCore's plane has more after the number.
_DEVICE = re.compile(rb"/device:TPU:(\d{1,9})")
_PROGRAM = re.compile(r"(.*)\((-?\d{1,20})\)", re.S)
_UNSIGNED = 2**64


class ProgramName(NamedTuple):
    name: str
    id: int


class Label(NamedTuple):
    """What all the events of one kind share."""

    name: str  # of an op's instruction; of a run, its program's name with the id in brackets
    program_id: int | None  # of an op
    is_call: bool


class Events(NamedTuple):
    label: np.ndarray
    start: np.ndarray  # in picoseconds, from the start of the device's first line
    end: np.ndarray  # on that same clock, which the host may have stretched
    seconds: np.ndarray  # on the device's own clock, where the event has that


class Total(NamedTuple):
    events: int
    seconds: float


@dataclass(frozen=True)
class Device:
    name: str
    plane: Message

    @cached_property
    def kind(self) -> str:
        """As XProf calls the chip, such as "TPU v6 Lite"."""
        for stat in (part.parsed() for part in self.plane.parts("stats")):
            if self._stat_names.get(stat.metadata_id) == "device_type_string":
                return self._value(stat)
        return ""

    @cached_property
    def labels(self) -> dict[int, Label]:
        entries = (part.parsed() for part in self.plane.parts("event_metadata"))
        return {entry.key: self._label(entry.value) for entry in entries}

    @cached_property
    def programs(self) -> dict[ProgramName, Total]:
        """Those that ran here."""
        found: dict[ProgramName, Total] = {}
        for label, total in self.totals(RUNS).items():
            if program := self.program_of(label):
                before = found.get(program, Total(0, 0.0))
                found[program] = Total(before.events + total.events, before.seconds + total.seconds)
        return found

    def program_of(self, label: int) -> ProgramName | None:
        """The program that events of this label are runs of."""
        named = _PROGRAM.fullmatch(self.labels[label].name) if label in self.labels else None
        return ProgramName(named[1], int(named[2]) % _UNSIGNED) if named else None

    def totals(self, line: str) -> dict[int, Total]:
        """By label."""
        tally = Tally()
        for events in self.events(line):
            tally.add(events.label, events.seconds)
        return tally.totals

    def events(self, line: str) -> Iterator[Events]:
        """All the events of the lines with this name, a batch at a time."""
        heads = [(part, part.before("events")) for part in self.plane.parts("lines")]
        for part, head in heads:
            if _text(head.name) == line:
                shift = 1000.0 * (head.timestamp_ns - heads[0][1].timestamp_ns)
                yield from (self._events(batch, shift) for batch in part.batches("events"))

    def _events(self, batch: Batch, shift: float) -> Events:
        events = batch.read()
        start, duration = events.integers("offset_ps") + shift, events.integers("duration_ps")
        end = start + duration
        if on_device := [key for key, name in self._stat_names.items() if name == "device_duration_ps"]:
            owners, parts = events.parts("stats")
            stats = parts.read()
            found = stats.integers("metadata_id") == on_device[0]
            duration[owners[found]] = (stats.integers("uint64_value") + stats.integers("int64_value"))[found]
        return Events(events.integers("metadata_id"), start, end, duration.clip(0) * 1e-12)

    @cached_property
    def _stat_names(self) -> dict[int, str]:
        return _stat_names(self.plane)

    def _value(self, stat: Any) -> str:
        """As text. A stat may refer to the name of another for its value."""
        if stat.HasField("ref_value"):
            return self._stat_names.get(stat.ref_value, "")
        return _text(stat.str_value) or str(stat.uint64_value or stat.int64_value % _UNSIGNED)

    def _label(self, metadata: Any) -> Label:
        """An op's `name` is its whole line of HLO."""
        name, _, rest = _text(metadata.name).partition(" = ")
        if not _PROGRAM.fullmatch(name):
            name = _text(metadata.display_name) or name.removeprefix("%")
        ids = (self._value(stat) for stat in metadata.stats if self._stat_names.get(stat.metadata_id) == "program_id")
        return Label(name, next((int(it) for it in ids if re.fullmatch(r"[0-9]{1,20}", it)), None), " call(" in rest)


class Tally:
    """Running totals of events, by label."""

    def __init__(self) -> None:
        self.events, self.seconds = Counter[int](), Counter[int]()

    def add(self, labels: np.ndarray, seconds: np.ndarray) -> None:
        distinct, number, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self.events.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        self.seconds.update(dict(zip(distinct.tolist(), np.bincount(number, seconds).tolist(), strict=True)))

    @property
    def totals(self) -> dict[int, Total]:
        return {label: Total(count, self.seconds[label]) for label, count in self.events.items()}


@dataclass(frozen=True)
class Trace:
    devices: list[Device]  # the TPU's cores, by their numbers
    metadata: list[Message]  # the planes that hold the programs

    @classmethod
    def open(cls, file: Path) -> Self:
        """The file is mapped, and what the host did is never read."""
        numbered, metadata, data = [], [], _mapped(file)
        for plane in Message("XSpace", data, 0, len(data)).parts("planes"):
            name = plane.before("lines", "event_metadata").name
            if device := _DEVICE.fullmatch(name):
                numbered.append((int(device[1]), Device(_text(name), plane)))
            elif name == b"/host:metadata":
                metadata.append(plane)
        if not numbered:
            raise InputError(
                "the trace has no TPU in it, as one from a CPU or a GPU has none. Record it on a machine with a TPU; "
                "or give the program itself, whose time is estimated without one"
            )
        return cls([device for _, device in sorted(numbered, key=lambda it: it[0])], metadata)

    @cached_property
    def modules(self) -> dict[int, Message]:
        """The compiled programs by their ids, which are signed here. Some entries are not programs."""
        modules = {}
        for plane in self.metadata:
            names = _stat_names(plane)
            for entry in plane.parts("event_metadata"):
                stats = (stat for value in entry.parts("value") for stat in value.parts("stats"))
                protos = (it for it in stats if names.get(it.before("bytes_value").metadata_id) == "Hlo Proto")
                for proto in (proto._replace(kind="Hlo") for stat in protos for proto in stat.parts("bytes_value")):
                    for module in proto.parts("module"):
                        modules[entry.before("value").key % _UNSIGNED] = module
        return modules

    def program(self, program_id: int) -> Program:
        """Its instructions are counted first, as parsed they would take ten times their size."""
        module = self.modules[program_id]
        batches = (
            batch for computation in module.parts("computations") for batch in computation.batches("instructions")
        )
        if any(count > MAX_NODES for count in itertools.accumulate(len(batch.starts) for batch in batches)):
            raise InputError(f"the program has over {MAX_NODES:,} instructions, which is the limit")
        return module_program(parse_module(module.content))


def _mapped(file: Path) -> mmap.mmap:
    with file.open("rb") as stream:
        head, size = stream.read(HEAD_BYTES), file.stat().st_size
        if not head:
            raise InputError("the file is empty")
        if is_json_trace(file.name, head):
            raise InputError(
                "this is a trace in JSON, which holds neither the chip's name nor the program. "
                "Give the *.xplane.pb file that XProf wrote beside it, or their folder"
            )
        if not is_xplane("", head) and (kind := other_kind(head)):
            raise InputError(f"this is {kind}")
        if not is_xplane(file.name, head):
            raise InputError("this is not a trace: give a *.xplane.pb file of XProf's, or the log folder that has one")
        if size > MAX_BYTES:
            raise InputError(f"the trace has {byte_count(size)}, and the limit is 2 GiB: record fewer steps")
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _stat_names(plane: Message) -> dict[int, str]:
    return {entry.key: _text(entry.value.name) for entry in (part.parsed() for part in plane.parts("stat_metadata"))}


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
