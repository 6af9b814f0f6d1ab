"""How a TPU pads a tensor's two most minor dimensions. A size may be an int or an array of them."""

from typing import Any, TypeVar

import numpy as np

# The shape of a TPU's vector register. The most minor dimension lies along its lanes, and the next along its sublanes.
LANES = 128
SUBLANES = 8
REGISTER_ELEMENTS = SUBLANES * LANES

Sizes = TypeVar("Sizes", int, np.ndarray)


def rounded_up(sizes: Any, unit: Any) -> Any:
    """Round up to a multiple.

    Args:
        sizes: A number, which need not be whole, or an array of them.
        unit: What the result is a multiple of, such as `LANES`.

    Returns:
        The least multiple of `unit` that is no smaller than each size.
    """
    return -(-sizes // unit) * unit


def padded_lanes(sizes: Sizes) -> Sizes:
    """Pad a tensor's most minor dimension.

    Args:
        sizes: The dimension's size, in elements.

    Returns:
        Its size as stored, which is a multiple of 128.

    Example:
        >>> padded_lanes(100), padded_lanes(129)
        (128, 256)
    """
    return rounded_up(sizes, LANES)


def tile_rows(sizes: int | np.ndarray, element_bytes: int | np.ndarray, words: int = 2) -> np.ndarray:
    """Return the height of the tiles in which a tensor is stored.

    Args:
        sizes: The tensor's number of rows, which is the size of its second most minor dimension.
        element_bytes: The size of one element.
        words: The fewest 32-bit words that a tile holds in each lane.

    Returns:
        The height in rows. It is 8, or less for a tensor of up to 4 rows.
    """
    rows_needed = np.where(sizes <= 2, sizes, np.where(sizes <= 4, 4, SUBLANES))
    rows_per_word = np.where(element_bytes == 1, 4, np.where(element_bytes == 2, 2, 1))
    return np.maximum(rows_needed, words * rows_per_word)


def padded_rows(sizes: Sizes, element_bytes: int | np.ndarray) -> Sizes:
    """Pad a tensor's second most minor dimension.

    Args:
        sizes: The dimension's size, in elements.
        element_bytes: The size of one element.

    Returns:
        Its size as stored, which is a multiple of `tile_rows`.

    Example:
        >>> [padded_rows(size, 4) for size in (1, 2, 3, 4, 5, 9)]
        [2, 2, 4, 4, 8, 16]
        >>> padded_rows(np.array([2, 2, 2]), np.array([4, 2, 1])).tolist()
        [2, 4, 8]
    """
    height = tile_rows(sizes, element_bytes)
    return rounded_up(sizes, height if height.ndim else height.item())
