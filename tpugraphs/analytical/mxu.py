"""The MXU time of a matmul or a convolution, which the analytical model and the timing model share.

The MXU (matrix multiply unit) is a square systolic array. One operand is **stationary**: it is loaded one square at a
time. The other streams past each square, one row per step. So time is counted in **MXU rows**, and
`Target.row_seconds` converts those to seconds.

A convolution is one matmul for each tap of its window. If its input has few features, each of those leaves most of a
square empty, unless the taps along one side of the window are **packed** into the same square.
"""

from typing import Any

import numpy as np

from tpugraphs.graph.padding import SUBLANES, rounded_up

Amount = Any  # a number, or an array that broadcasts with the other arguments

# The next square loads while rows stream past this one, two of its lines in the time of a row.
_LINES_LOADED_PER_ROW = 2
# From this length on, as in a filter's gradient, a window is cut up to fill the sublanes that a small depth leaves.
_LONG_WINDOW = 2 * SUBLANES
_FEW_FEATURES = 32


def mxu_rows(stationary: Amount, streamed: Amount, depth: Amount, packed_taps: Amount, side: int) -> Amount:
    """Return the MXU rows of a (streamed, depth) by (depth, stationary) matmul, or of one tap of a convolution.

    Args:
        stationary: The size of the stationary operand's other dimension.
        streamed: How many rows stream past each square, padding included.
        depth: The size of the contracted dimension.
        packed_taps: How many taps share the squares. It is 1 for a matmul, and without packing.
        side: The side of the MXU's square.

    Returns:
        The number of rows, including waits for a square to load, in the broadcast shape of the arguments.

    Example:
        With three input features, packing a window's seven taps takes a seventh of the time.

        >>> [float(mxu_rows(64, 700, 3, packed_taps, side=128)) for packed_taps in (1, 7)]
        [700.0, 100.0]
    """
    lines = np.where(packed_taps < _LONG_WINDOW, rounded_up(depth, SUBLANES), depth) * packed_taps
    squares_deep = np.ceil(lines / side)
    loading_rows = lines / squares_deep / _LINES_LOADED_PER_ROW
    squares_per_tap = np.ceil(stationary / side) * squares_deep / packed_taps
    return squares_per_tap * np.maximum(streamed, loading_rows)


def layouts_allow_packing(
    batch_in_lanes: Amount, input_depth_in_lanes: Amount, kernel_depth_in_lanes: Amount
) -> Amount:
    """Return whether the layouts of a convolution's tensors let it pack taps.

    Taps are stacked along the sublanes. So the contracted dimension must lie there in the input, and in the kernel too
    if that is the stationary operand.

    Args:
        batch_in_lanes: Whether the batch is the output's most minor dimension, which makes the input stationary.
        input_depth_in_lanes: Whether the input's most minor dimension is the contracted one.
        kernel_depth_in_lanes: Whether the kernel's most minor dimension is the contracted one.

    Returns:
        Booleans in the broadcast shape of the arguments.
    """
    return np.logical_not(input_depth_in_lanes) & (batch_in_lanes | np.logical_not(kernel_depth_in_lanes))


def always_packs(batch: Amount, depth: Amount, window: Amount, batch_in_lanes: Amount) -> Amount:
    """Return whether a convolution counts as packed whatever the layouts of its operands.

    These are the convolutions for which no measurement shows that those layouts matter. They have a batch of 2 to 8
    and a stationary kernel, or a short window over more than 32 input features, or a single input feature, which lies
    in neither the lanes nor the sublanes.

    Args:
        batch: The size of the output's batch dimension.
        depth: The number of input features.
        window: The longest side of the window.
        batch_in_lanes: Whether the batch is the output's most minor dimension.

    Returns:
        Booleans in the broadcast shape of the arguments.
    """
    has_small_batch = (batch > 1) & (batch <= SUBLANES) & np.logical_not(batch_in_lanes)
    is_deep_with_short_window = (depth > _FEW_FEATURES) & (window < _LONG_WINDOW)
    return has_small_batch | (depth == 1) | is_deep_with_short_window
