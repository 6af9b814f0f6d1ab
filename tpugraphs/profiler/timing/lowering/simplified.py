"""A program as `physics` must see it to resolve the layouts that the compiler would."""

from dataclasses import replace

import numpy as np

from tpugraphs._base.arrays import numbered, row_keys
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import INPUT, KERNEL, OUTPUT, PRODUCTS, Matmuls
from tpugraphs.analytical.layout.tensors import CELLS, DIMENSIONS, Tensors, padding, pairs_among
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.layouts import TENSORS, Layout, NodeLayouts
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.graph.program import Program
from tpugraphs.profiler.timing.counts import Role
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph

# Up to this side, the vector unit multiplies a batch of matrices faster than the matrix unit could.
_TINY_SIDE = 16


def simplified(dataflow: DataflowGraph) -> Program:
    """Marks are gone, and neither unit axes nor newer ops part a region."""
    program, tensors = dataflow.program, Tensors.of(dataflow.program)
    opcodes, rows = program.node_opcode.copy(), program.node_feat.copy()
    opcodes[(dataflow.role == Role.MAP) & (opcodes == OPCODE_IDS["unknown"])] = OPCODE_IDS["exponential"]
    opcodes[_batches_of_thin_products(program, tensors)] = OPCODE_IDS["reduce"]
    renames, orders = _renames(dataflow, tensors)
    opcodes[renames], rows[renames, columns.DIMENSIONS.values] = OPCODE_IDS["transpose"], orders
    if program.origins:
        # HLO gives a transpose, a constraint and what follows them layouts that bind nothing, not even in a result.
        inner = ~dataflow.is_argument
        rows[inner, columns.LAYOUT.values] = (tensors.rank[:-1, None] - 1 - DIMENSIONS).clip(0)[inner]
    program = replace(program, node_opcode=opcodes, node_feat=rows)
    return _bypassed(dataflow, program) if program.origins else program


def _batches_of_thin_products(program: Program, tensors: Tensors) -> np.ndarray:
    """A batch of products with vectors, or of tiny matrices, is a multiply and a sum, which work in any layout."""
    dots = np.flatnonzero(program.node_opcode == OPCODE_IDS["dot"])
    matmuls = Matmuls.of(program, tensors, dots)
    largest = tensors.sizes[matmuls.holders].astype(np.float64).prod(axis=2).max(axis=1, initial=0)
    return dots[(matmuls.batches > 1) & (matmuls.flops <= 2 * np.maximum(largest, matmuls.batches * _TINY_SIDE**3))]


def _renames(dataflow: DataflowGraph, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
    """The views that only add or drop unit axes, and for each the transpose of six dimensions that does the same."""
    views = np.flatnonzero((dataflow.role == Role.VIEW) & dataflow.is_one_of("broadcast", "reshape"))
    sizes = tensors.sizes[views], tensors.sizes[dataflow.first_operand[views]]
    ours, theirs = ((side == 1).argsort(axis=1, kind="stable") for side in sizes)
    squeezed = np.take_along_axis(sizes[0], ours, axis=1), np.take_along_axis(sizes[1], theirs, axis=1)
    renames = (squeezed[0] == squeezed[1]).all(axis=1) & (squeezed[0][:, 1] > 1)
    return views[renames], np.take_along_axis(theirs, ours.argsort(axis=1), axis=1)[renames]


def leaning_to_row_major(analysis: ProgramAnalysis) -> ProgramAnalysis:
    """Of the layouts that pad a row-major tensor least, the one of the last dimensions is taken.

    Two tensors that a reshape joins then mostly have the same tiles, as the compiler sees to.
    """
    tensors, written = analysis.tensors, analysis.tensors.written.copy()
    nodes = np.flatnonzero((written == (tensors.rank - 1) * MAX_RANK + tensors.rank - 2) & (tensors.rank > 1))
    examples, number = numbered(row_keys(tensors.sizes[nodes], tensors.element_bytes[nodes], tensors.rank[nodes]))
    sizes, element_bytes, rank = (it[nodes[examples]] for it in (tensors.sizes, tensors.element_bytes, tensors.rank))
    ratios = np.where(pairs_among(sizes > 1), padding(sizes, element_bytes, rank), np.inf)
    has_choice = ((sizes > 1).sum(axis=1) > 1)[number]
    written[nodes[has_choice]] = CELLS - 1 - ratios[:, ::-1].argmin(axis=1)[number[has_choice]]
    return replace(analysis, tensors=replace(tensors, written=written), prefers_last=True)


def _bypassed(dataflow: DataflowGraph, program: Program) -> Program:
    """A node that stands for another becomes a constant that nothing reads, or a copy of it if it is a root."""
    stands_for, is_root = dataflow.stands_for, program.node_feat[:, columns.IS_ROOT] > 0
    is_gone = stands_for != np.arange(len(dataflow))
    is_idle = (dataflow.role == Role.NAME) & (program.node_opcode == OPCODE_IDS["custom-call"])
    is_idle |= dataflow.is_one_of("iota") & (program.node_opcode == OPCODE_IDS["get-tuple-element"])
    if not (is_gone | is_idle).any():
        return program
    origins = list(program.origins or ())
    for node in np.unique(program.edge_index[is_gone[program.edge_index[:, 1]], 0]).tolist():
        origins[node] = replace(origins[node], operands=tuple(stands_for[list(origins[node].operands)].tolist()))
    roots = np.flatnonzero(is_gone & is_root)
    operands = np.column_stack([dataflow.consumers, dataflow.producers])[~is_idle[dataflow.consumers]]
    edges = np.vstack(
        [operands, program.edge_index[dataflow.nesting.is_call], np.column_stack([roots, stands_for[roots]])]
    )
    opcodes = np.where(is_gone | is_idle, OPCODE_IDS["constant"], program.node_opcode).astype(np.uint8)
    opcodes[roots] = OPCODE_IDS["copy"]
    return replace(program, node_opcode=opcodes, edge_index=np.unique(edges, axis=0), origins=tuple(origins))


def constrained(dataflow: DataflowGraph) -> dict[int, NodeLayouts]:
    """What the program's own layout constraints force on the products and reshapes beside them."""
    origins, forced = dataflow.program.origins or (), dict[int, dict[str, Layout]]()
    is_constraint = dataflow.is_one_of("LayoutConstraint")
    is_site = PRODUCTS[dataflow.program.node_opcode] | dataflow.is_one_of("reshape")

    def force(site: int, tensor: int, constraint: int) -> None:
        order = origins[constraint].details.order
        if is_site[site] and is_constraint[constraint] and 1 < len(set(order)) == len(order) <= MAX_RANK:
            forced.setdefault(site, {})[TENSORS[tensor]] = Layout(order)

    for node in np.flatnonzero(is_site | is_constraint).tolist() if is_constraint.any() else ():
        for tensor, operand in zip((INPUT, KERNEL), origins[node].operands, strict=False):
            force(node, tensor, operand)
            force(operand, OUTPUT, node)
    return {site: NodeLayouts(**layouts) for site, layouts in forced.items()}
