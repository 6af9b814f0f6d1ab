"""A profile: what a run of a program takes, and where."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tpugraphs._base.display import Displayed, Table, duration, some_names
from tpugraphs._base.errors import wrong_kind
from tpugraphs.data.saved_configs import config_to_json
from tpugraphs.profiler.advice.proposals import Advice
from tpugraphs.profiler.changes import Changes
from tpugraphs.profiler.costs import Buffer, Copy, Cost, summed, total
from tpugraphs.profiler.folding import Folding
from tpugraphs.profiler.places import Places
from tpugraphs.profiler.tables import tables_of
from tpugraphs.profiler.timing.hardware import Hardware
from tpugraphs.profiler.traces.recordings import ProgramTime

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, repr=False)
class Profile(Displayed):
    """The estimate for one run, and what a trace measured of it. Every list has its largest first."""

    name: str
    setting: str  # the config, in words
    hardware: Hardware
    places: Places = field(compare=False)
    ops: list[Cost]
    advice: list[Advice]
    notes: list[str]
    peak_flops: float  # a second, on this program's types
    peak_bytes: float  # of the device's memory, with padding
    buffers: list[Buffer] = field(default_factory=list)  # that add up to that
    copies: list[Copy] = field(default_factory=list)
    terms: dict[str, float] = field(default_factory=dict)  # a kernel's seconds in more detail, as it is one op
    loops_counted_once: list[int] = field(default_factory=list)  # the nodes of those whose trips are unknown
    unknown_costs: list[str] = field(default_factory=list)  # the ops of which only the memory traffic counts
    program: ProgramTime | None = None  # of a trace
    programs: list[ProgramTime] = field(default_factory=list)  # all in that trace

    @cached_property
    def whole(self) -> Cost:
        return total(self.opcodes)

    @property
    def tpu(self) -> str:
        return self.hardware.name

    @property
    def seconds(self) -> float:
        return self.whole.seconds

    @property
    def measured_seconds(self) -> float | None:
        return self.program.seconds if self.program else None

    @property
    def known_seconds(self) -> float:
        return self.measured_seconds or self.seconds

    @property
    def padding_bytes(self) -> float:
        return self.whole.padding_bytes

    @property
    def useful_seconds(self) -> float:
        """The time without padding, copies and overhead: a measure of the program's work."""
        whole = self.whole
        return whole.seconds - whole.padding_seconds - whole.copy_seconds - whole.overhead_seconds

    @property
    def flops(self) -> float:
        return self.whole.flops

    @property
    def bytes_moved(self) -> float:
        return self.whole.bytes_moved

    @property
    def utilization(self) -> float:
        """The share of the device's peak that the FLOPs take up, over the measured time if there is one."""
        return self.flops / self.known_seconds / self.peak_flops

    @property
    def bandwidth_utilization(self) -> float:
        return self.bytes_moved / self.known_seconds / self.hardware.target.bytes_per_second

    @property
    def fits(self) -> bool:
        return self.peak_bytes <= self.hardware.memory_bytes

    @cached_property
    def folding(self) -> Folding:
        return Folding.of(self.places)

    @cached_property
    def lines(self) -> list[Cost]:
        """By source line and scope. It is empty for a program that names neither, as in an npz."""
        named = any(op.source or op.scope for op in self.ops)
        return summed(self.ops, lambda op: (op.source, op.scope)) if named else []

    @cached_property
    def folded_lines(self) -> list[Cost]:
        """With repeated layers together."""
        lines = (line._replace(scope=self.folding.names[line.scope]) for line in self.lines)
        return summed(lines, lambda line: (line.source, line.scope))

    @cached_property
    def scopes(self) -> list[Cost]:
        """Each module's own time, without that of the modules within it, and with repeated layers together."""
        return summed(self.folded_lines, lambda line: line.scope)

    @cached_property
    def opcodes(self) -> list[Cost]:
        return summed(self.ops, lambda op: op.op)

    @cached_property
    def misses(self) -> list[Cost]:
        """The ops that were measured, by how many seconds the estimate is off."""
        measured = (op for op in self.ops if op.measured_seconds is not None)
        return sorted(measured, key=lambda op: -abs(op.known_seconds - op.seconds))

    def against(self, before: "Profile") -> Changes:
        """What changed from `before` to this program, by module and by line."""
        if not isinstance(before, Profile):
            raise wrong_kind("a profile to compare with, as `profile` returns", before)
        return Changes(before, self)

    @property
    def estimate(self) -> str:
        part = ", for one trip of each loop of unknown trips" * bool(self.loops_counted_once)
        kind = "an estimate of at least" if self.unknown_costs else "an estimated"
        part += f", as the cost of {some_names(self.unknown_costs)} is unknown" * bool(self.unknown_costs)
        estimated, chip = f"{kind} {duration(self.seconds)}", f"on TPU {self.tpu}"
        if self.program:
            return f"a measured {duration(self.program.seconds)} {chip}, against {estimated}{part}"
        return f"{estimated} {chip}{part}" + ", but it does not fit in memory" * (not self.fits)

    @property
    def title(self) -> str:
        return f"{self.name}, {self.setting}: {self.estimate}"

    def figures(self) -> dict[str, Any]:
        """Those of the whole program."""
        return {name: getattr(self, name) for name in _FIGURES}

    def to_dict(self) -> dict[str, Any]:
        return self.figures() | {
            "advice": [
                vars(advice) | {"config": None if advice.config is None else config_to_json(advice.config)}
                for advice in self.advice
            ],
            "scopes": list(map(_facts, self.scopes)),
            "lines": list(map(_facts, self.lines)),
            "ops": list(map(_facts, self.ops)),
            "copies": [copy._asdict() for copy in self.copies],
            "buffers": [buffer._asdict() for buffer in self.buffers],
            # An id has 64 bits, of which most readers of JSON keep 53.
            "programs": [program._asdict() | {"id": str(program.id)} for program in self.programs],
            "terms": self.terms,
            "notes": self.notes,
        }

    def to_arrow(self) -> "pa.Table":
        """A row for each op."""
        import pyarrow as pa

        return pa.Table.from_pylist(list(map(_facts, self.ops)))

    def _tables(self, top: int = 10) -> list[Table]:
        return tables_of(self, top)


_FIGURES = (
    "name", "tpu", "setting", "seconds", "measured_seconds", "loops_counted_once", "unknown_costs", "flops",
    "utilization", "bytes_moved", "bandwidth_utilization", "peak_bytes", "fits", "useful_seconds", "padding_bytes",
)  # fmt: skip


def _facts(cost: Cost) -> dict[str, Any]:
    derived = ("seconds", "forward_seconds", "padding_seconds", "bound")
    return cost._asdict() | {name: getattr(cost, name) for name in derived}
