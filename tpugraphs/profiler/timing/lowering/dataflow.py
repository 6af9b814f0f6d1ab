"""What each node of a program does and reads, once the ops that only stand for others are bypassed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import followed, spans, starts_of
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.graph import columns
from tpugraphs.graph.details import Details
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.operands import ordered_edges
from tpugraphs.graph.program import Node, Program
from tpugraphs.profiler.timing.counts import Role
from tpugraphs.profiler.timing.lowering.canonical import FUSING, CanonicalHlo
from tpugraphs.profiler.timing.rules import rule_for

_DATASET_OPCODES = ["unknown" if name in FUSING else name for name in OPCODES]


@dataclass(frozen=True)
class DataflowGraph:
    """The nodes keep their numbers. Edges lead to operands alone, and list each node's in their order."""

    program: Program
    nesting: Nesting
    opcodes: list[str]
    opcode: np.ndarray  # of each node, in `opcodes`
    details: list[Details]
    detail: np.ndarray  # of each node, in `details`
    consumers: np.ndarray
    producers: np.ndarray
    stands_for: np.ndarray  # of each node: itself, or what its readers get in its place
    fusion: np.ndarray  # of each node: the outermost fusion that the compiler put it in, or itself
    is_compiled: bool = False

    @classmethod
    def of(cls, program: Program) -> Self:
        nesting, nodes = Nesting.of(program), np.arange(len(program))
        if not (origins := program.origins):
            edges, opcode = ordered_edges(program, ~nesting.is_call), program.node_opcode.astype(np.int64)
            return cls(program, nesting, _DATASET_OPCODES, opcode, [Details()], 0 * nodes, *edges, nodes, nodes)
        settled, opcodes, details = CanonicalHlo.of(program, nesting), dict[str, int](), dict[Details, int]()
        opcode = np.array([opcodes.setdefault(name, len(opcodes)) for name in settled.names])
        detail = np.array([details.setdefault(origin.details, len(details)) for origin in origins])
        rest = *settled.edges, settled.stands_for, settled.fusion, settled.is_compiled
        return cls(program, nesting, list(opcodes), opcode, list(details), detail, *rest)

    def __len__(self) -> int:
        return len(self.opcode)

    def is_one_of(self, *opcodes: str) -> np.ndarray:
        return np.array([opcode in opcodes for opcode in self.opcodes]).take(self.opcode)

    @cached_property
    def decoded(self) -> Callable[[int], Node]:
        return cache(self.program.node)

    @cached_property
    def elements(self) -> np.ndarray:
        return self.program.node_feat[:, columns.SHAPE.product].astype(np.float64)

    @cached_property
    def role(self) -> np.ndarray:
        role = np.array([rule_for(opcode).role for opcode in self.opcodes])[self.opcode]
        role[(role == Role.MARK) | (self.stands_for != np.arange(len(self)))] = Role.NAME
        if self.is_compiled:
            return np.where((role == Role.VIEW) & ~self.is_one_of("bitcast"), Role.MAP, role)
        # A broadcast to as many elements only adds dimensions of size 1. A convolution reverses its own kernel.
        read_apart = np.bincount(self.producers[~self.is_one_of("convolution")[self.consumers]], minlength=len(self))
        is_folded = self.is_one_of("reverse") & (read_apart == 0) & ~self.is_root
        is_widened = self.is_one_of("broadcast") & (self.elements == self.elements[self.first_operand])
        role[(is_folded | is_widened) & (self.first_operand != np.arange(len(self)))] = Role.VIEW
        return role

    def has_role(self, *roles: Role) -> np.ndarray:
        return np.array([role in roles for role in Role]).take(self.role)

    @cached_property
    def is_root(self) -> np.ndarray:
        """Whether a node is what a computation returns that runs as a program."""
        is_root = np.zeros(len(self), dtype=bool)
        is_root[self.stands_for[(self.program.node_feat[:, columns.IS_ROOT] > 0) & (self.nesting.runs > 0)]] = True
        return is_root

    @cached_property
    def runs(self) -> np.ndarray:
        return self.nesting.runs[self.fusion]

    @cached_property
    def operand_counts(self) -> np.ndarray:
        return np.bincount(self.consumers, minlength=len(self))

    @cached_property
    def starts(self) -> np.ndarray:
        """Each node's first edge."""
        return starts_of(self.operand_counts)

    @cached_property
    def position(self) -> np.ndarray:
        """Of each edge, among its consumer's operands."""
        return np.arange(len(self.consumers)) - self.starts[self.consumers]

    @cached_property
    def first_operand(self) -> np.ndarray:
        """Of each node, or itself if it has none."""
        first, leads = np.arange(len(self)), self.position == 0
        first[self.consumers[leads]] = self.producers[leads]
        return first

    def edges_of(self, nodes: np.ndarray) -> np.ndarray:
        return spans(self.starts[nodes], self.operand_counts[nodes])

    def operands(self, node: int) -> list[int]:
        start = self.starts.item(node)
        return self.producers[start : start + self.operand_counts.item(node)].tolist()

    def behind(self, passed: np.ndarray) -> np.ndarray:
        """For each node, the first that is not `passed` on the way up through first operands."""
        return followed(np.where(passed, self.first_operand, np.arange(len(self))))

    @cached_property
    def value(self) -> np.ndarray:
        """For each node, the one whose memory it is a view of, or itself."""
        return self.behind(self.role == Role.VIEW)

    @cached_property
    def ends_in_broadcast(self) -> np.ndarray:
        """Whether a node's last operand is one. An npz does not say which is last."""
        lasts = (self.position == self.operand_counts[self.consumers] - 1) & bool(self.program.origins)
        spread = lasts & (self.role[self.value] == Role.GENERATED)[self.producers]
        return np.bincount(self.consumers[spread], minlength=len(self)) > 0

    @cached_property
    def called_ops(self) -> np.ndarray:
        """For each node, how many elementwise ops there are in the computations that it calls."""
        callers, roots = self.program.edge_index[self.nesting.is_call].T
        computation = self.nesting.computation
        return np.bincount(callers, np.bincount(computation, self.role == Role.MAP)[computation[roots]], len(self))

    @cached_property
    def holder(self) -> np.ndarray:
        """For each node, the tuple that it is taken from, or itself."""
        return self.behind(self.is_one_of("get-tuple-element"))

    @cached_property
    def is_opened(self) -> np.ndarray:
        """Whether an element is taken from a node."""
        return np.bincount(self.producers[self.is_one_of("get-tuple-element")[self.consumers]], minlength=len(self)) > 0

    @cached_property
    def is_wanted(self) -> np.ndarray:
        """The values that computations return. An npz that is made by hand may name none, so there every end counts."""
        ends = self.is_root | ((np.bincount(self.producers, minlength=len(self)) == 0) & (not self.program.origins))
        return np.bincount(self.value[ends], minlength=len(self)) > 0

    @cached_property
    def is_argument(self) -> np.ndarray:
        """The program's parameters, and the elements of one that is a tuple."""
        is_parameter = self.is_one_of("parameter") & self.nesting.in_entry
        return is_parameter[self.holder]

    @cached_property
    def is_kept(self) -> np.ndarray:
        """The arguments that the program must leave as they are. An npz does not say, and is of a step in place."""
        is_donated = np.isin(self.program.node_feat[self.holder, columns.PARAMETER_NUMBER], list(self.program.donated))
        return self.is_argument & ~is_donated & bool(self.program.origins)

    @cached_property
    def results(self) -> np.ndarray:
        """The nodes that the program returns, as views or not."""
        returned = self.is_root & self.nesting.in_entry[self.fusion]
        held = self.producers[(returned & self.is_one_of("tuple"))[self.consumers]]
        return np.concatenate([held, np.flatnonzero(returned & ~self.is_one_of("tuple"))])
