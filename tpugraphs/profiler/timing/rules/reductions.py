"""Ops that combine or order many elements."""

import math

from tpugraphs.graph.padding import LANES
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts, Op, Role, counts
from tpugraphs.profiler.timing.rules.elementwise import emulation

# To combine the lanes of one register.
SHUFFLES_A_SUM = 2
# The compiler cuts a cumulative op into blocks of this length, and then works on their totals.
_SCAN_BLOCK = 128
# Where f16 is emulated, a window's step widens and rounds both its element and its running result.
_CONVERSIONS_A_STEP = 4
# One stage of a sorting network fetches each element's partner from both sides, compares, and selects.
_STAGE_SHUFFLES, _STAGE_VECTOR_OPS = 2, 8


def _combining(op: Op) -> float:
    """Vector ops to combine two elements. With several operands, as in an argmax, it compares and selects each."""
    inputs = len(op.operands) // 2
    return (1 if inputs < 2 else 4 * inputs) * emulation(op.operand(0))


@counts(Role.REDUCE, "reduce")
def _reduce(op: Op) -> Counts:
    """Registers are combined one with another. Along the lanes, what is left is then combined within each."""
    source, reduced = op.operand(0), op.details.dimensions
    left = source.registers / max(math.ceil(source.size(source.lanes) / LANES), 1)
    left /= max(math.prod(source.size(each) for each in reduced if each != source.lanes), 1)
    return Counts(
        vector=source.registers * _combining(op),
        shuffles=SHUFFLES_A_SUM * left * (source.lanes in reduced),
        flops=source.elements * (1 - 1 / max(math.prod(map(source.size, reduced)), 1)) * op.called_ops,
    )


@counts(Role.ALONE, "batch-norm-training", "batch-norm-grad")
def _batch_norm(op: Op) -> Counts:
    """One pass for the statistics, and one more to apply them."""
    return Counts(read_bytes=op.operand(0).bytes, vector=8 * op.operand(0).registers)


@counts(Role.REDUCE, "PartialReduce")
def _approximate_top(op: Op) -> Counts:
    return Counts(vector=op.operand(0).registers * _combining(op))


@counts(Role.REDUCE, "reduce-window")
def _pooling(op: Op) -> Counts:
    windows = op.result if op.result.shape else op.operand(0)
    # With several operands, as in a maximum that keeps its place, the result is a tuple.
    bytes_a_window = sum(it.bits for it in op.operands[: len(op.operands) // 2]) / 8
    count = op.details.tuple_bytes / bytes_a_window if op.details.tuple_bytes and bytes_a_window else windows.elements
    return _windowed(op, windows, _combining(op))._replace(flops=count * max(_taps(op) - 1, 0) * op.called_ops)


@counts(Role.ALONE, "select-and-scatter")
def _unpooling(op: Op) -> Counts:
    """One sweep over each window compares and keeps the winner's place, and another adds to that place."""
    return _windowed(op, op.operand(1), 6)._replace(flops=op.operand(1).elements * _taps(op))


def _taps(op: Op) -> float:
    """A long cumulative op counts by its blocks. XLA counts its whole window, and so the square of its length."""
    window = op.window
    return math.prod(map(_steps, window.size, window.padding_low, window.padding_high), start=1.0) if window else 1


def _windowed(op: Op, windows: Array, ops_a_step: float) -> Counts:
    """A step along the lanes shuffles each register that it strides over, and one along the sublanes is a rotation."""
    if not (window := op.window):
        return Counts(vector=windows.registers * ops_a_step)
    sides = list(map(_steps, window.size, window.padding_low, window.padding_high))
    # The holes of a dilated input are skipped.
    taps = (max(side / max(dilation, 1), 1) for side, dilation in zip(sides, window.base_dilation, strict=True))
    steps, layout = windows.registers * math.prod(taps), op.operand(0)
    along_lanes, along_rows = (0 <= it < len(sides) and sides[it] > 1 for it in (layout.lanes, layout.rows))
    return Counts(
        vector=steps * (ops_a_step + along_rows),
        shuffles=steps * window.stride[layout.lanes] if along_lanes else 0,
        conversions=_CONVERSIONS_A_STEP * steps * (layout.type == "f16" and op.hardware.emulates_f16),
    )


def _steps(size: int, low: int, high: int) -> int:
    """Along one dimension. A window that hangs over an end by half its length or more is a cumulative op's."""
    return min(size, _SCAN_BLOCK) if max(low, high) >= size // 2 else size


@counts(Role.ALONE, "sort")
def _sort(op: Op) -> Counts:
    length = op.operand(0).size(op.details.dimensions[0] if op.details.dimensions else 0)
    network = _network(length, length, sum(operand.registers * emulation(operand) for operand in op.operands))
    # XLA counts the comparisons as if all the elements were in one row.
    elements = op.operand(0).elements
    return network._replace(flops=elements * math.ceil(math.log2(max(elements, 1))))


@counts(Role.ALONE, "topk", "TopK")
def _top(op: Op) -> Counts:
    """The values' places are sorted with them."""
    values = op.operand(0)
    return _network(values.size(len(values.shape) - 1), op.details.top, 2 * values.registers)


def _network(length: int, kept: int, registers: float) -> Counts:
    """A bitonic network merges runs of doubling length, and need only order as many of each as are kept."""
    stages = math.log2(max(length, 1)) * (math.log2(max(kept, 1)) + 1) / 2
    return Counts(vector=_STAGE_VECTOR_OPS * stages * registers, shuffles=_STAGE_SHUFFLES * stages * registers)
