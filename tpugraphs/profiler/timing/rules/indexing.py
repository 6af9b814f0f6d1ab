"""Rules for ops that read or write parts of a tensor. The tensor that is indexed is called the table."""

import math

from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts
from tpugraphs.profiler.timing.rules.registry import Op, Role, register_rule

# Each slice's index is loaded and checked before anything can be fetched.
_FETCHES_PER_INDEX = 2
# The rows of one scattered slice are in flight together, so this many take the time of one update.
_ROWS_PER_UPDATE = 4
# The compiler writes a loop for what it cannot gather or scatter. An iteration slices out the index, clamps it, slices
# out the data, combines it, and puts it in its place.
_LAUNCHES_PER_ITERATION = 5


@register_rule(Role.SLICE, "slice", "dynamic-slice")
def _slice(op: Op) -> Counts:
    """Count all the tiles that the slice spans, including what a stride skips within them."""
    table = op.operand(0)
    strides = dict(enumerate(op.details.strides))
    tiled_dims = (table.lane_dim, table.sublane_dim)
    span_shape = [size * strides.get(dim, 1) if dim in tiled_dims else size for dim, size in enumerate(op.result.shape)]
    span = table.box(tuple(span_shape))
    width = span.size(table.lane_dim)
    if strides.get(table.lane_dim, 1) > 1:
        shuffles_per_register = SUBLANES  # A stride along the lanes is taken one sublane at a time.
    elif width != table.size(table.lane_dim) and width % LANES > 0:
        shuffles_per_register = 1  # The slice cuts through a tile.
    else:
        shuffles_per_register = 0
    return Counts(slice_bytes=span.bytes, shuffles=span.registers * shuffles_per_register)


@register_rule(Role.UPDATE, "dynamic-update-slice")
def _update(op: Op) -> Counts:
    table = op.operand(0)
    shape = op.operand(1).shape
    return Counts(slice_bytes=_bytes_per_slice(table, shape), updates=table.partial_tile_rows(shape))


@register_rule(Role.GATHER, "gather")
def _gather(op: Op) -> Counts:
    table = op.operand(0)
    shape, slices = _slice_shape_and_count(op, table, op.result)
    counts = Counts(slice_bytes=slices * _bytes_per_slice(table, shape), launches=_loop_launches(table, shape, slices))
    fetches = slices * (_FETCHES_PER_INDEX + max(table.partial_tile_rows(shape), 1))
    if table.in_vmem:
        # From VMEM a fetch is a load, of which there is one per cycle.
        return counts._replace(vpu_ops=fetches * op.hardware.vector_units)
    return counts._replace(fetches=fetches)


@register_rule(Role.SCATTER, "scatter")
def _scatter(op: Op) -> Counts:
    """Count the updates as serial, since two of them may meet in one place."""
    table = op.operand(0)
    values = op.operand(-1)
    shape, slices = _slice_shape_and_count(op, table, values)
    touched_bytes = slices * _bytes_per_slice(table, shape)
    return Counts(
        hbm_read_bytes=touched_bytes,
        slice_bytes=touched_bytes,
        updates=slices * (1 + table.partial_tile_rows(shape) / _ROWS_PER_UPDATE),
        launches=_loop_launches(table, shape, slices),
        flops=values.elements * op.called_ops,
    )


def _bytes_per_slice(table: Array, shape: Shape) -> float:
    """Return the bytes that move for one slice: whole rows of 128 lanes, or whole tiles if it fills them."""
    row_bytes = table.partial_tile_rows(shape) * LANES * table.bits / 8
    return row_bytes or table.box(shape).bytes


def _slice_shape_and_count(op: Op, table: Array, values: Array) -> tuple[Shape, float]:
    """Return the shape that one index takes of the table, and the number of indices."""
    window_dims = op.details.window_dimensions
    dropped_dims = op.details.dropped_dimensions
    table_rank = len(table.shape)
    if not window_dims and not dropped_dims:
        # An npz does not state them, so a slice is taken to be the last dimensions that table and values share.
        shared = max((n for n in range(1, table_rank + 1) if table.shape[-n:] == values.shape[-n:]), default=0)
        window_dims = tuple(range(len(values.shape) - shared, len(values.shape)))
        dropped_dims = tuple(range(table_rank - shared))
    window_sizes = map(values.size, window_dims)
    shape = tuple(1 if dim in dropped_dims else next(window_sizes, 1) for dim in range(table_rank))
    return shape, values.elements / max(math.prod(shape), 1)


def _loop_launches(table: Array, shape: Shape, slices: float) -> float:
    """Count the launches of a loop over the slices, which is needed unless each takes one or all of each dimension."""
    takes_part_of_a_dimension = any(1 < size < whole for size, whole in zip(shape, table.shape, strict=True))
    return _LAUNCHES_PER_ITERATION * slices if takes_part_of_a_dimension and slices > 1 else 0.0
