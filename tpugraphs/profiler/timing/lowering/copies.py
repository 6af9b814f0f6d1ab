"""The kernels that the compiler adds to copy a tensor: into another layout, or to leave it as it is."""

import numpy as np

from tpugraphs._base.arrays import numbered, row_keys
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts, Work, table_of
from tpugraphs.profiler.timing.hardware import Hardware
from tpugraphs.profiler.timing.lowering.copy_insertion import copied_for_updates, copied_results
from tpugraphs.profiler.timing.lowering.layouts import KEPT, Layouts, Moves
from tpugraphs.profiler.timing.lowering.ops import Ops
from tpugraphs.profiler.timing.lowering.traffic import Crossings
from tpugraphs.profiler.timing.rules.shapes import moving


def copy_work(ops: Ops, layouts: Layouts, crossings: Crossings, near_writes: np.ndarray) -> Work:
    """One copy serves all who need a tensor in one layout. A tensor that is copied anyway needs no second."""
    dataflow, moves = ops.shapes.dataflow, layouts.moves
    is_near = np.isin(np.arange(len(dataflow)), crossings.written[near_writes])
    is_live = np.isin(dataflow.value[moves.source], np.r_[crossings.live, dataflow.value[dataflow.results]])
    firsts = np.unique(row_keys(moves.source, moves.source_cell, moves.result, moves.result_cell), return_index=True)[1]
    of_layouts, copied = _copies(ops, Moves(*(field[np.sort(firsts[is_live[firsts]])] for field in moves)), is_near)
    updates, results = copied_for_updates(dataflow), copied_results(dataflow)
    changed = np.where(dataflow.is_argument[updates], updates, dataflow.first_operand[updates])
    nodes = np.r_[updates, results][~np.isin(dataflow.value[np.r_[changed, results]], dataflow.value[copied])]
    cells = layouts.cells[nodes]
    of_arguments, _ = _copies(ops, Moves.joined((nodes, nodes, cells, nodes, cells, KEPT)), is_near)
    return Work(*map(np.concatenate, zip(of_layouts, of_arguments, strict=True)))


def _copies(ops: Ops, moves: Moves, is_near: np.ndarray) -> tuple[Work, np.ndarray]:
    """The moves that do move data, and their sources."""
    shapes, dataflow = ops.shapes, ops.shapes.dataflow
    arrays, numbers = shapes.arrays(np.r_[moves.source, moves.result], np.r_[moves.source_cell, moves.result_cell])
    rows = np.column_stack([*numbers.reshape(2, -1), is_near[dataflow.value[moves.source]], moves.cause == KEPT])
    examples, number = numbered(row_keys(rows))
    listed = rows[examples].tolist()
    counts = table_of([_copy(arrays[one], arrays[other], shapes.hardware, *flags) for one, other, *flags in listed])[
        number
    ]
    real = Counts(*counts.T).launches > 0
    return Work(counts[real], dataflow.runs[moves.node[real]], moves.node[real], moves.cause[real]), moves.source[real]


def _copy(source: Array, result: Array, hardware: Hardware, is_near: bool, is_needed: bool) -> Counts:
    if not source.elements or (source.has_tiles_of(result) and not is_needed):
        return Counts()
    counts = moving(source, result, source.stride(source.lanes) == result.stride(result.lanes))
    counts = counts._replace(launches=1, padding_bytes=source.bytes + result.bytes - 2 * source.data_bytes)
    if source.type == "f16" and hardware.emulates_f16:
        counts = counts._replace(conversions=source.registers + result.registers)
    if is_near:
        return counts._replace(near_bytes=source.bytes + result.bytes)
    return counts._replace(read_bytes=source.bytes, written_bytes=result.bytes, transfers=2)
