"""The rows of a profile: what an op, a line, a module or a copy costs, and what a buffer holds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import ELEMENT_TYPES, OPCODES
from tpugraphs.graph.program import type_name
from tpugraphs.profiler.memory.peak import Memory
from tpugraphs.profiler.op_costs import SPENT_ON, OpCosts
from tpugraphs.profiler.places import Places
from tpugraphs.profiler.timing.lowering.layouts import CAUSES

Row = TypeVar("Row")
Key = TypeVar("Key", bound=Hashable)
_parts = attrgetter(*SPENT_ON.values())
_SUMMED = (
    *SPENT_ON.values(), "padding_bytes", "memory_padding_seconds", "matrix_padding_seconds", "num_ops", "flops",
    "bytes_moved", "backward_seconds",
)  # fmt: skip


class Cost(NamedTuple):
    """The time of one kernel or of several, in one run of the program. `node`, `op` and `type` are the costliest's."""

    node: int
    op: str
    type: str
    source: str
    scope: str
    memory_seconds: float
    matrix_seconds: float
    copy_seconds: float
    overhead_seconds: float
    padding_bytes: float  # that are read or written, and hold no data
    memory_padding_seconds: float  # the part of `memory_seconds` that goes to those
    matrix_padding_seconds: float  # the part of `matrix_seconds` in which it multiplies no data
    vector_seconds: float = 0.0
    num_ops: int = 1
    serial_seconds: float = 0.0  # of small reads and writes that wait for one another, as a scatter's do
    link_seconds: float = 0.0
    flops: float = 0.0  # on the data, without padding
    bytes_moved: float = 0.0  # to and from high-bandwidth memory, with padding
    backward_seconds: float = 0.0  # the part of `seconds` that belongs to a gradient
    name: str = ""  # of the instruction, where the program is HLO
    measured_seconds: float | None = None

    @property
    def seconds(self) -> float:
        return sum(_parts(self))

    @property
    def forward_seconds(self) -> float:
        return max(self.seconds - self.backward_seconds, 0.0)

    @property
    def known_seconds(self) -> float:
        """What was measured, or else the estimate."""
        return self.seconds if self.measured_seconds is None else self.measured_seconds

    @property
    def padding_seconds(self) -> float:
        return self.memory_padding_seconds + self.matrix_padding_seconds

    @property
    def bound(self) -> str:
        """The largest of "memory", "matrix unit", "vector unit", "serial steps", "links", "copies" or "overhead"."""
        return max(SPENT_ON, key=lambda name: getattr(self, SPENT_ON[name]))


class Copy(NamedTuple):
    """A likely copy from one layout to another. Its time is part of its node's."""

    node: int
    op: str
    type: str
    source: str
    scope: str
    cause: str
    seconds: float


class Buffer(NamedTuple):
    """A tensor that is in memory at the peak."""

    node: int
    op: str
    type: str
    source: str
    scope: str
    bytes: float  # with padding
    is_argument: bool


def costs_by_op(places: Places, op_costs: OpCosts, measured: Mapping[int, float]) -> list[Cost]:
    """Each op that a kernel is named after or that was measured, largest first."""
    origins, seconds = places.program.origins, op_costs.node_seconds
    known = seconds.copy()
    known[list(measured)] = list(measured.values())
    nodes = np.flatnonzero((seconds > 0) | np.isin(np.arange(len(known)), list(measured)))
    nodes = nodes[(-known[nodes]).argsort(kind="stable")]
    is_backward = np.array([origin.is_backward for origin in origins or ()] or False)
    numbers = op_costs.by_node | {"num_ops": np.ones(len(known), np.int64), "backward_seconds": seconds * is_backward}
    fields: dict[str, list[Any]] = dict(zip(Cost._fields, names(places, nodes), strict=False))
    fields |= {field: column[nodes].tolist() for field, column in numbers.items()}
    fields["name"] = [origins[node].name for node in fields["node"]] if origins else [""] * len(nodes)
    fields["measured_seconds"] = list(map(measured.get, fields["node"]))
    return list(map(Cost, *(fields[field] for field in Cost._fields)))


def likely_copies(places: Places, op_costs: OpCosts) -> list[Copy]:
    work = op_costs.kernels.work
    seconds = op_costs.copy_seconds
    rows = (-seconds).argsort(kind="stable")[: np.count_nonzero(seconds)]
    causes = [CAUSES[cause] for cause in work.cause[rows].tolist()]
    return list(map(Copy, *names(places, work.node[rows]), causes, seconds[rows].tolist()))


def buffers_at_the_peak(places: Places, op_costs: OpCosts, memory: Memory) -> list[Buffer]:
    is_argument = op_costs.kernels.dataflow.is_argument[memory.nodes]
    return list(map(Buffer, *names(places, memory.nodes), memory.bytes.tolist(), is_argument.tolist()))


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def total(ops: list[Cost]) -> Cost:
    """One row for them all, named after the first."""
    sums: dict[str, Any] = {name: sum(map(attrgetter(name), ops)) for name in _SUMMED}
    measured = [op.measured_seconds for op in ops if op.measured_seconds is not None]
    return ops[0]._replace(**sums, measured_seconds=sum(measured) if measured else None)


def summed(ops: Iterable[Cost], key: Callable[[Cost], Hashable]) -> list[Cost]:
    """One row for the ops that share a key, largest first."""
    return sorted(map(total, grouped(ops, key).values()), key=lambda row: -row.known_seconds)


def names(places: Places, nodes: np.ndarray) -> tuple[list[int], list[str], list[str], list[str], list[str]]:
    """These nodes, and their ops, types, sources and scopes."""
    ids, program = nodes.tolist(), places.program
    if program.origins:
        origins = [program.origins[node] for node in ids]
        ops = [origin.opcode for origin in origins]
        types = [type_name(origin.details.element_type, origin.details.shape) for origin in origins]
    else:
        ops = [OPCODES[opcode] for opcode in program.node_opcode[nodes].tolist()]
        elements = program.node_feat[nodes, columns.ELEMENT_TYPE].argmax(axis=1).tolist()
        sizes = program.node_feat[nodes, columns.SHAPE.values].astype(np.int64).T.tolist()
        types = list(map(_dataset_type, elements, *sizes))
    found = list(map(places.of_node.__getitem__, ids))
    return ids, ops, types, [place.source for place in found], [place.scope for place in found]


@lru_cache(maxsize=1 << 12)
def _dataset_type(element: int, *sizes: int) -> str:
    return type_name(ELEMENT_TYPES[element][0], tuple(filter(None, sizes)))
