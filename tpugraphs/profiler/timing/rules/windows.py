"""How much of a convolution's window meets data, and not padding or the holes of a dilated input."""

import math
from functools import lru_cache

from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.program import Window

# Along a longer side, this many places stand for all.
_MOST_PLACES = 1024


def taps_on_data(window: Window | None, sides: Shape) -> float:
    """For one result, on average. Of five results with three taps each, the first and the last have one on padding:

    >>> taps_on_data(Window((3,), (1,), (1,), (1,), (1,), (1,), (False,)), sides=(5,))
    2.6
    """
    if not window:
        return 1
    steps = ([max(step, 1) for step in it] for it in (window.stride, window.window_dilation, window.base_dilation))
    return math.prod(map(_along_one_side, sides, window.size, window.padding_low, window.padding_high, *steps))


@lru_cache(maxsize=1 << 12)
def _along_one_side(side: int, taps: int, low: int, high: int, stride: int, dilation: int, spacing: int) -> float:
    """A result's tap lies at `result * stride + tap * dilation - low`, and the data at the multiples of `spacing`."""
    last = (side - 1) * spacing
    results = (last + low + high - (taps - 1) * dilation) // stride + 1
    if min(results, taps, side) < 1:
        return 0
    (few, few_step), (many, step) = sorted([(results, stride), (taps, dilation)])
    places = range(0, few, math.ceil(few / _MOST_PLACES))
    hits = sum(_hits(place * few_step - low, step, many, last, spacing) for place in places)
    return hits * few / len(places) / results


def _hits(start: int, step: int, count: int, last: int, spacing: int) -> int:
    """How many of `count` places, from `start` on, are multiples of `spacing` from 0 to `last`.

    >>> _hits(start=-3, step=3, count=5, last=8, spacing=2)  # 0 and 6, of -3, 0, 3, 6 and 9
    2
    """
    common = math.gcd(step, spacing)
    if start % common:
        return 0
    period = spacing // common
    aligned = -start // common * pow(step // common, -1, period) % period
    first, final = max(-(start // step), 0), min((last - start) // step, count - 1)
    return max((final - aligned) // period - (first - 1 - aligned) // period, 0)
