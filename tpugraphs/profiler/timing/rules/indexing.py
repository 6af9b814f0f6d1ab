"""Ops that read or write parts of a tensor."""

import math

from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts, Op, Role, counts

# Each slice's index is loaded and checked before anything can be fetched.
_FETCHES_AN_INDEX = 2
# The rows of one scattered slice are in flight together, so this many take the time of one update.
_ROWS_AN_UPDATE = 4
# The compiler writes a loop for what it cannot gather or scatter. A trip cuts out the index, clamps it, cuts out the
# slice, combines it, and puts it in its place.
_LAUNCHES_A_TRIP = 5


@counts(Role.SLICE, "slice", "dynamic-slice")
def _slice(op: Op) -> Counts:
    """All the tiles that it spans are read. A stride along the lanes is taken one sublane at a time."""
    source, strides = op.operand(0), dict(enumerate(op.details.strides))
    within_tiles = source.lanes, source.rows
    spans = [size * strides.get(it, 1) if it in within_tiles else size for it, size in enumerate(op.result.shape)]
    span = source.part(tuple(spans))
    is_cut = span.size(source.lanes) != source.size(source.lanes) and span.size(source.lanes) % LANES > 0
    shuffles = SUBLANES if strides.get(source.lanes, 1) > 1 else is_cut
    return Counts(part_bytes=span.bytes, shuffles=span.registers * shuffles)


@counts(Role.UPDATE, "dynamic-update-slice")
def _update(op: Op) -> Counts:
    table, shape = op.operand(0), op.operand(1).shape
    return Counts(part_bytes=_moved_bytes(table, shape), updates=table.loose_rows(shape))


@counts(Role.GATHER, "gather")
def _gather(op: Op) -> Counts:
    table = op.operand(0)
    shape, slices = _slices(op, table, op.result)
    fetches = slices * (_FETCHES_AN_INDEX + max(table.loose_rows(shape), 1))
    # From the memory on the chip, a fetch is a load, of which there is one a cycle.
    loads = Counts(vector=fetches * op.hardware.vector_units) if table.is_near else Counts(fetches=fetches)
    return loads._replace(part_bytes=slices * _moved_bytes(table, shape), launches=_loop(table, shape, slices))


@counts(Role.SCATTER, "scatter")
def _scatter(op: Op) -> Counts:
    """Two updates may meet in one place, so each waits for the one before."""
    table = op.operand(0)
    shape, slices = _slices(op, table, op.operand(-1))
    moved, updates = slices * _moved_bytes(table, shape), slices * (1 + table.loose_rows(shape) / _ROWS_AN_UPDATE)
    launches, flops = _loop(table, shape, slices), op.operand(-1).elements * op.called_ops
    return Counts(read_bytes=moved, part_bytes=moved, updates=updates, launches=launches, flops=flops)


def _moved_bytes(table: Array, shape: Shape) -> float:
    return table.loose_rows(shape) * LANES * table.bits / 8 or table.part(shape).bytes


def _slices(op: Op, table: Array, values: Array) -> tuple[Shape, float]:
    """The box that one index takes of the table, and how many there are. An npz does not say, so there the box is
    the last dimensions that the table and the values share."""
    window, dropped = op.details.window_dimensions, op.details.dropped_dimensions
    if not window and not dropped:
        shared = max(n for n in range(len(table.shape) + 1) if not n or table.shape[-n:] == values.shape[-n:])
        window = tuple(range(len(values.shape) - shared, len(values.shape)))
        dropped = tuple(range(len(table.shape) - shared))
    sizes = map(values.size, window)
    shape = tuple(1 if dimension in dropped else next(sizes, 1) for dimension in range(len(table.shape)))
    return shape, values.elements / max(math.prod(shape), 1)


def _loop(table: Array, shape: Shape, slices: float) -> float:
    """Only slices that take one element or all of each dimension have a kernel. Others need a loop."""
    is_window = any(1 < size < whole for size, whole in zip(shape, table.shape, strict=True))
    return _LAUNCHES_A_TRIP * slices * (is_window and slices > 1)
