"""Counting the taps of a convolution's window that meet data, and not padding or the holes of a dilated input."""

import math
from functools import lru_cache

from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.program import Window

# A longer side is sampled at this many positions.
_MAX_SAMPLES = 1024


def taps_on_data(window: Window | None, sides: Shape) -> float:
    """Return how many taps of a window meet data, on average over the outputs. XLA counts FLOPs only for those.

    Args:
        window: The convolution's window, or None if it has none.
        sides: The size of each spatial dimension of the input.

    Returns:
        The mean number of taps per output element.

    Example:
        Of five outputs with three taps each, the first and the last have one tap on padding.

        >>> taps_on_data(Window((3,), (1,), (1,), (1,), (1,), (1,), (False,)), sides=(5,))
        2.6
    """
    if not window:
        return 1
    strides = [max(stride, 1) for stride in window.stride]
    dilations = [max(dilation, 1) for dilation in window.window_dilation]
    spacings = [max(spacing, 1) for spacing in window.base_dilation]
    return math.prod(
        map(_taps_along_side, sides, window.size, window.padding_low, window.padding_high, strides, dilations, spacings)
    )


@lru_cache(maxsize=1 << 12)
def _taps_along_side(side: int, taps: int, low: int, high: int, stride: int, dilation: int, spacing: int) -> float:
    """Return the mean taps on data along one dimension.

    A tap lies at `output * stride + tap * dilation - low`, and the data at the multiples of `spacing`. The formula is
    symmetric in outputs and taps, so this loops over whichever are fewer, and counts the others in closed form.
    """
    last = (side - 1) * spacing
    outputs = (last + low + high - (taps - 1) * dilation) // stride + 1
    if min(outputs, taps, side) < 1:
        return 0
    (outer, outer_step), (inner, inner_step) = sorted([(outputs, stride), (taps, dilation)])
    samples = range(0, outer, math.ceil(outer / _MAX_SAMPLES))
    hits = sum(_count_hits(sample * outer_step - low, inner_step, inner, last, spacing) for sample in samples)
    return hits * outer / len(samples) / outputs


def _count_hits(start: int, step: int, count: int, last: int, spacing: int) -> int:
    """Count the i in range(count) for which `start + i * step` is a multiple of `spacing` from 0 to `last`.

    >>> _count_hits(start=-3, step=3, count=5, last=8, spacing=2)  # 0 and 6, of -3, 0, 3, 6 and 9
    2

    Returns:
        That number, computed without a loop.
    """
    common = math.gcd(step, spacing)
    if start % common:
        return 0
    # The multiples are at i = offset (mod period).
    period = spacing // common
    offset = -start // common * pow(step // common, -1, period) % period
    first_in_range = max(-(start // step), 0)
    last_in_range = min((last - start) // step, count - 1)
    return max((last_in_range - offset) // period - (first_in_range - 1 - offset) // period, 0)
