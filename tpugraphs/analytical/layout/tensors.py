"""The tensor that each node holds, and how a layout pads it.

Only a layout's two most minor dimensions decide padding and copies: the first lies along a vector register's lanes,
and the second along its sublanes. A **cell** numbers such a pair as `6 * minor + second`, so there are 36 cells. For
a matrix, row-major is cell 6 and column-major is cell 1. A table with one value for each layout has 36 columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import ELEMENT_BYTES
from tpugraphs.graph.padding import padded_lanes, padded_rows
from tpugraphs.graph.program import Program

CELLS = MAX_RANK**2
# Stands in place of a cell where the compiler chooses the layout.
UNFORCED = -1
# (36,) each: a cell's most minor dimension, and its second most minor one.
MINOR, SECOND = np.divmod(np.arange(CELLS), MAX_RANK)
DIMENSIONS = np.arange(MAX_RANK)

# These limits keep multiplied sizes finite in float32, whatever a file holds.
_MAX_SIZE = 2.0**30
_MAX_BYTES = 2.0**50
# Added to every cost, so that a preference counts even where all costs are 0.
_MIN_COST = 1e-30
_PREFERRED_DISCOUNT = 0.999


@dataclass(frozen=True)
class Tensors:
    """The result tensor of each node. A last row of no size serves node -1, which stands for a missing operand.

    Attributes:
        sizes: float32 (nodes + 1, 6) size of each dimension, and 1 beyond the rank.
        rank: (nodes + 1,) number of dimensions.
        element_bytes: (nodes + 1,) bytes in one element, and 0 for a tuple.
        bytes: (nodes + 1,) bytes before padding, and 0 for a tuple.
        written: (nodes + 1,) cell of the layout that is written in the program's text.
    """

    sizes: np.ndarray
    rank: np.ndarray
    element_bytes: np.ndarray
    bytes: np.ndarray
    written: np.ndarray

    @classmethod
    def of(cls, program: Program) -> Self:
        """Read the tensors from a program's node features.

        Args:
            program: Any program. Sizes and layouts that are out of range are clipped.

        Returns:
            One row for each node, and one for node -1.
        """
        type_and_shape = np.zeros((len(program) + 1, columns.SHAPE.product + 1), dtype=np.float32)
        type_and_shape[:-1] = program.node_feat[:, : type_and_shape.shape[1]]
        shape = type_and_shape[:, columns.SHAPE.values]
        elements = type_and_shape[:, columns.SHAPE.product].astype(np.float64)
        element_bytes = (type_and_shape[:, columns.ELEMENT_TYPE] @ ELEMENT_BYTES.astype(np.float32)).clip(0, 16)
        minor, second = program.node_feat[:, columns.LAYOUT.start : columns.LAYOUT.start + 2].clip(0, MAX_RANK - 1).T
        return cls(
            sizes=shape.clip(1, _MAX_SIZE),
            rank=((shape > 0) @ np.ones(MAX_RANK, dtype=np.float32)).astype(np.int64),
            element_bytes=element_bytes,
            bytes=(elements * element_bytes).clip(0, _MAX_BYTES),
            written=np.append((minor * MAX_RANK + second).astype(np.int64), 0),
        )


def padding(sizes: np.ndarray, element_bytes: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Return the bytes stored per byte of data, for each tensor in each cell.

    Args:
        sizes: (tensors, 6) size of each dimension, and 1 beyond the rank.
        element_bytes: (tensors,) bytes in one element.
        rank: (tensors,) number of dimensions. A vector has no choice of layout, and counts as unpadded.

    Returns:
        float32 (tensors, 36) ratios of at least 1.

    Example:
        A 32 x 64 matrix fills half of the 128 lanes if it is row-major, and a quarter if it is column-major.

        >>> padding(np.float32([[32, 64, 1, 1, 1, 1]]), np.array([4]), np.array([2]))[0, [6, 1]].tolist()
        [2.0, 4.0]
    """
    whole_sizes = sizes.astype(np.int32)
    in_lanes = padded_lanes(whole_sizes) / sizes
    in_sublanes = padded_rows(whole_sizes, element_bytes[:, None]) / sizes
    in_lanes[rank < 2] = 1
    in_sublanes[rank < 2] = 1
    return by_cell(in_lanes.astype(np.float32), in_sublanes.astype(np.float32))


def by_cell(as_minor: np.ndarray, as_second: np.ndarray) -> np.ndarray:
    """Multiply, for each cell, a value for its most minor dimension by a value for its second most minor one.

    Args:
        as_minor: (tensors, 6) value of each dimension when it is the most minor.
        as_second: (tensors, 6) value of each dimension when it is the second most minor.

    Returns:
        (tensors, 36) values. For two masks, this is their logical and.
    """
    return as_minor.take(MINOR, axis=1) * as_second.take(SECOND, axis=1)


def cells_of_dimensions(dimensions: np.ndarray) -> np.ndarray:
    """Mark the cells that consist of two different marked dimensions.

    Args:
        dimensions: (tensors, 6) mask, such as that of the dimensions which a tensor has.

    Returns:
        (tensors, 36) mask. A row with fewer than two marked dimensions has all its cells marked.
    """
    cells = by_cell(dimensions, dimensions) & (MINOR != SECOND)
    return cells | ~cells.any(axis=1, keepdims=True)


def cheapest_cells(costs: np.ndarray, allowed: np.ndarray, preferred: np.ndarray) -> np.ndarray:
    """Return the allowed cell that costs least in each row.

    Args:
        costs: (rows, 36) costs that are not negative, in any one unit.
        allowed: (rows, 36) mask of the cells to choose from.
        preferred: (rows,) cell that wins if it is within 0.1% of the cheapest.

    Returns:
        (rows,) cells.
    """
    adjusted = np.where(allowed, costs + _MIN_COST, np.inf)
    adjusted[np.arange(len(adjusted)), preferred] *= _PREFERRED_DISCOUNT
    return adjusted.argmin(axis=1)


def storage_keys(sizes: np.ndarray) -> np.ndarray:
    """Return a key for each cell, which two cells share if they store the tensor in the same way.

    Cells that differ only in which dimension of size 1 they name have the same key, so no copy is needed between them.

    Args:
        sizes: (tensors, 6) size of each dimension.

    Returns:
        int8 (tensors, 36) keys.

    Example:
        >>> storage_keys(np.float32([[1, 1, 1, 1, 1, 1], [1, 5, 1, 1, 1, 1]]))[:, [6, 1]].tolist()
        [[48, 48], [13, 43]]
    """
    labels = np.where(sizes > 1, DIMENSIONS, MAX_RANK).astype(np.int8)
    return labels.take(MINOR, axis=1) * (MAX_RANK + 1) + labels.take(SECOND, axis=1)


def lane_keys(keys: np.ndarray) -> np.ndarray:
    """Reduce storage keys to keys that are equal where the same dimension lies along the lanes.

    Args:
        keys: Values of `storage_keys`, in an array of any shape.

    Returns:
        An array of the same shape.
    """
    return keys // (MAX_RANK + 1)
