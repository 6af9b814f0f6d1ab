"""What must be said beside an estimate of a program's time."""

import itertools

import numpy as np

from tpugraphs.display import some_names
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.opcodes import opcode_mask
from tpugraphs.graph.program import Program
from tpugraphs.physics.target import V3, Target
from tpugraphs.profiling.costs import Cost

_COLLECTIVES = opcode_mask("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")
_ONLY_TRAFFIC = opcode_mask("cholesky", "custom-call", "fft", "fusion", "sort", "triangular-solve", "unknown")
# An op with a smaller share of the time does not matter, even if it is ten times off.
_LEAST_SHARE = 1e-3


def caveats(graph: Graph, target: Target) -> list[str]:
    checked = "Only v3 is checked against hardware"
    checked += "." if target == V3 else f": {target.name} rests on its published peak rates alone."
    notes = [f"This is a physical model's estimate for one device, not a measurement. {checked}", *loop_notes(graph)]
    if is_sharded(graph.program):
        notes.append("Sizes are one device's, and the time to communicate with the others is left out.")
    return notes


def rough_parts(program: Program, ops: list[Cost]) -> list[str]:
    """A note for each kind of op or tensor that the model prices badly. `ops` has the largest first."""
    least = _LEAST_SHARE * sum(op.seconds for op in ops)
    ops = list(itertools.takewhile(lambda op: op.seconds >= least, ops))
    nodes, rows = np.array([op.node for op in ops], dtype=np.int64), program.node_feat
    notes, opcodes = [], program.with_known_opcodes().node_opcode
    if unpriced := [ops[row] for row in np.flatnonzero(_ONLY_TRAFFIC[opcodes[nodes]])]:
        kinds, named = ", ".join(sorted({op.op for op in unpriced})), _named([op.node for op in unpriced])
        notes.append(f"Of these ops only the memory traffic counts, so they may take far longer: {kinds} ({named}).")
    if found := _touching(program, nodes, rows[:, columns.ELEMENT_TYPE.start] > 0):
        notes.append(f"Types such as fp8 and int4 count as four bytes, which is too many ({_named(found)}).")
    # The columns hold six sizes, and the product of all.
    first_six = rows[:, columns.SHAPE.values].clip(1).prod(axis=1)
    if found := _touching(program, nodes, rows[:, columns.SHAPE.product] > 1.5 * first_six):
        notes.append(f"A tensor is priced by its first six dimensions, so more can be far off ({_named(found)}).")
    return notes


def _touching(program: Program, nodes: np.ndarray, marked: np.ndarray) -> list[int]:
    """Those of these nodes that hold or read a marked tensor."""
    consumers, producers = program.edge_index.T
    return nodes[marked[nodes] | np.isin(nodes, consumers[marked[producers]])].tolist()


def _named(nodes: list[int]) -> str:
    return f"node{'s' * (len(nodes) > 1)} {some_names(nodes)}"


def is_sharded(program: Program) -> bool:
    return bool(program.written_fingerprint or _COLLECTIVES[program.node_opcode].any())


def loop_notes(graph: Graph) -> list[str]:
    unknown = graph.program.unknown_loops
    return [f"Each loop of unknown trips counts once ({_named(unknown)}); `trips` or --trips gives them."] * bool(
        unknown
    )
