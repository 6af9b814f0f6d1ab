"""Rules for ops that combine or order many elements: reductions, pooling, cumulative ops, sort and top-k."""

import math

from tpugraphs.graph.padding import LANES
from tpugraphs.graph.program import Window
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts
from tpugraphs.profiler.timing.rules.elementwise import emulation_factor
from tpugraphs.profiler.timing.rules.registry import Op, Role, register_rule

# The shuffles that combine the lanes of one register.
SHUFFLES_PER_LANE_SUM = 2
# The compiler cuts a cumulative op into blocks of this length, and then works on their totals.
_SCAN_BLOCK = 128
# Where f16 is emulated, each step of a window widens and rounds both its element and its running result.
_CONVERSIONS_PER_STEP = 4
# One stage of a sorting network fetches each element's partner from both sides, compares, and selects.
_SHUFFLES_PER_STAGE = 2
_VPU_OPS_PER_STAGE = 8


def _vpu_ops_per_combine(op: Op) -> float:
    """Count the ops that combine two registers. With several inputs, as in an argmax, each is compared and selected."""
    inputs = len(op.operands) // 2  # The other half are initial values.
    ops = 1 if inputs < 2 else 4 * inputs
    return ops * emulation_factor(op.operand(0))


@register_rule(Role.REDUCE, "reduce")
def _reduce(op: Op) -> Counts:
    """Count combining registers with each other, and then within each that is left if the lanes are reduced."""
    source = op.operand(0)
    reduced_dims = op.details.dimensions
    lane_sums = 0.0
    if source.lane_dim in reduced_dims:
        registers_per_row = max(math.ceil(source.size(source.lane_dim) / LANES), 1)
        rows_per_result = max(math.prod(source.size(dim) for dim in reduced_dims if dim != source.lane_dim), 1)
        lane_sums = source.registers / registers_per_row / rows_per_result
    elements_per_result = max(math.prod(map(source.size, reduced_dims)), 1)
    return Counts(
        vpu_ops=source.registers * _vpu_ops_per_combine(op),
        shuffles=SHUFFLES_PER_LANE_SUM * lane_sums,
        flops=source.elements * (1 - 1 / elements_per_result) * op.called_ops,
    )


@register_rule(Role.STANDALONE, "batch-norm-training", "batch-norm-grad")
def _batch_norm(op: Op) -> Counts:
    """Count one pass for the statistics, and a second read of the input to apply them."""
    return Counts(hbm_read_bytes=op.operand(0).bytes, vpu_ops=8 * op.operand(0).registers)


@register_rule(Role.REDUCE, "PartialReduce")
def _approximate_top_k(op: Op) -> Counts:
    return Counts(vpu_ops=op.operand(0).registers * _vpu_ops_per_combine(op))


@register_rule(Role.REDUCE, "reduce-window")
def _reduce_window(op: Op) -> Counts:
    # With several inputs, as in a maximum that keeps its index, the result is a tuple and has no shape.
    windows = op.result if op.result.shape else op.operand(0)
    inputs = op.operands[: len(op.operands) // 2]
    bytes_per_window = sum(array.bits for array in inputs) / 8
    num_windows = windows.elements
    if op.details.tuple_bytes and bytes_per_window:
        num_windows = op.details.tuple_bytes / bytes_per_window
    flops = num_windows * max(_steps_per_window(op) - 1, 0) * op.called_ops
    return _window_counts(op, windows, _vpu_ops_per_combine(op))._replace(flops=flops)


@register_rule(Role.STANDALONE, "select-and-scatter")
def _select_and_scatter(op: Op) -> Counts:
    """Count one sweep over each window that compares and keeps the winner's index, and another that adds there."""
    windows = op.operand(1)
    return _window_counts(op, windows, ops_per_step=6)._replace(flops=windows.elements * _steps_per_window(op))


def _steps_per_side(window: Window) -> list[int]:
    """Return the steps along each side of a window.

    A window that overhangs an end by half its length or more is a cumulative op's, and counts as one block at most.
    XLA's cost analysis counts its whole length, and so the square of the op's length.
    """
    sides = zip(window.size, window.padding_low, window.padding_high, strict=False)
    return [min(size, _SCAN_BLOCK) if max(low, high) >= size // 2 else size for size, low, high in sides]


def _steps_per_window(op: Op) -> float:
    return math.prod(_steps_per_side(op.window), start=1.0) if op.window else 1


def _window_counts(op: Op, windows: Array, ops_per_step: float) -> Counts:
    """Count the steps over all windows. `windows` has one element for each."""
    window = op.window
    if not window:
        return Counts(vpu_ops=windows.registers * ops_per_step)
    source = op.operand(0)
    sides = _steps_per_side(window)
    # The holes of a dilated input are skipped.
    taps = (max(side / max(dilation, 1), 1) for side, dilation in zip(sides, window.base_dilation, strict=True))
    steps = windows.registers * math.prod(taps)

    def extends_along(dim: int) -> bool:
        return 0 <= dim < len(sides) and sides[dim] > 1

    # A step along the sublanes is a rotation. One along the lanes shuffles each register that it strides over.
    rotations_per_step = 1 if extends_along(source.sublane_dim) else 0
    is_emulated = source.type == "f16" and op.hardware.emulates_f16
    return Counts(
        vpu_ops=steps * (ops_per_step + rotations_per_step),
        shuffles=steps * window.stride[source.lane_dim] if extends_along(source.lane_dim) else 0,
        conversions=_CONVERSIONS_PER_STEP * steps if is_emulated else 0,
    )


@register_rule(Role.STANDALONE, "sort")
def _sort(op: Op) -> Counts:
    keys = op.operand(0)
    length = keys.size(op.details.dimensions[0] if op.details.dimensions else 0)
    registers = sum(operand.registers * emulation_factor(operand) for operand in op.operands)
    # XLA counts the comparisons as if all the elements were in one row.
    flops = keys.elements * math.ceil(math.log2(max(keys.elements, 1)))
    return _bitonic_network(length, length, registers)._replace(flops=flops)


@register_rule(Role.STANDALONE, "topk", "TopK")
def _top_k(op: Op) -> Counts:
    values = op.operand(0)
    length = values.size(len(values.shape) - 1)
    # The indices are sorted along with the values.
    return _bitonic_network(length, op.details.top, 2 * values.registers)


def _bitonic_network(length: int, kept: int, registers: float) -> Counts:
    """Count a sorting network that merges runs of doubling length, and orders only `kept` elements of each."""
    stages = math.log2(max(length, 1)) * (math.log2(max(kept, 1)) + 1) / 2
    return Counts(vpu_ops=_VPU_OPS_PER_STAGE * stages * registers, shuffles=_SHUFFLES_PER_STAGE * stages * registers)
