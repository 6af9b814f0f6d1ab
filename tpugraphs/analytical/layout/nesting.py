"""Which computation each node lies in, and how often it runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.program import Program

# These run their computations as programs. Any other caller, such as a fusion or a reduce, works in registers.
_CONTROL = opcode_mask("call", "conditional", "while")
_CALLS = _CONTROL | opcode_mask(
    "all-reduce", "all-reduce-start", "async-start", "custom-call", "fusion", "map", "reduce", "reduce-scatter",
    "reduce-window", "scatter", "select-and-scatter", "sort", "unknown",
)  # fmt: skip
_MAX_RUNS = 1e15


@dataclass(frozen=True)
class Nesting:
    """A computation's nodes are consecutive and end with its root, and its caller comes later."""

    computation: np.ndarray  # of each node
    callers: np.ndarray  # of each computation: the node that calls it, or -1
    depth: np.ndarray  # of each node: how many loops it lies in
    runs: np.ndarray  # of each node, in one run of the program: 0 within a fusion
    is_call: np.ndarray  # of each edge: whether it leads to a called root, and not to an operand

    @classmethod
    def of(cls, program: Program, unknown_trip_count: int = 1) -> Self:
        """Find the computations and their callers.

        Args:
            program: Any program.
            unknown_trip_count: How often a loop runs if the program does not say.
        """
        is_root = program.node_feat[:, columns.IS_ROOT] > 0
        computation: np.ndarray = np.cumsum(is_root) - is_root
        consumers, producers = program.edge_index.T
        is_call = is_root[producers] & _CALLS[program.node_opcode][consumers] & (consumers > producers)
        callers = np.full(computation[-1] + 1, -1)
        callers[computation[producers[is_call]]] = consumers[is_call]

        opcode = program.node_opcode[callers]
        depth = np.zeros(len(callers), dtype=np.int64)
        runs = (callers < 0).astype(np.float64)
        branches = np.bincount(consumers[is_call], minlength=len(program))
        for inner in np.flatnonzero((callers >= 0) & _CONTROL[opcode])[::-1].tolist():
            caller = int(callers[inner])
            is_loop = opcode[inner] == OPCODE_IDS["while"]
            # Nothing says which branch is taken, so a conditional costs the mean of them.
            times = program.trips.get(caller, unknown_trip_count) if is_loop else 1 / branches[caller]
            depth[inner] = depth[computation[caller]] + is_loop
            runs[inner] = min(float(runs[computation[caller]] * times), _MAX_RUNS)
        return cls(computation, callers, depth[computation], runs[computation], is_call)

    @property
    def in_entry(self) -> np.ndarray:
        return self.callers[self.computation] < 0
