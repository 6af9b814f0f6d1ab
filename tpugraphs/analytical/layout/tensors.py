"""The tensor that each node holds, and what a layout does to its size.

Only a layout's two most minor dimensions decide padding and copies. A **cell** numbers such a pair: six times the
most minor dimension, plus the next.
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
UNFORCED = -1  # in place of a cell: the compiler chooses
MINOR, SECOND = np.divmod(np.arange(CELLS), MAX_RANK)
DIMENSIONS = np.arange(MAX_RANK)

# Products of sizes stay finite in float32 whatever a file holds.
_MAX_SIZE = 2.0**30
_MAX_BYTES = 2.0**50
# Lets a preference count where nothing costs anything.
_LEAST_COST = 1e-30


@dataclass(frozen=True)
class Tensors:
    """One row a node, and a last row of no size for node -1, which stands for a missing operand."""

    sizes: np.ndarray  # float32 (nodes + 1, 6), 1 beyond the rank
    rank: np.ndarray
    element_bytes: np.ndarray
    bytes: np.ndarray  # before padding; 0 for a tuple
    written: np.ndarray  # the cell of the layout in the program's text

    @classmethod
    def of(cls, program: Program) -> Self:
        head = np.zeros((len(program) + 1, columns.SHAPE.product + 1), dtype=np.float32)
        head[:-1] = program.node_feat[:, : head.shape[1]]
        shape = head[:, columns.SHAPE.values]
        element_bytes = (head[:, columns.ELEMENT_TYPE] @ ELEMENT_BYTES.astype(np.float32)).clip(0, 16)
        order = program.node_feat[:, columns.LAYOUT.start : columns.LAYOUT.start + 2].clip(0, MAX_RANK - 1)
        return cls(
            sizes=shape.clip(1, _MAX_SIZE),
            rank=((shape > 0) @ np.ones(MAX_RANK, dtype=np.float32)).astype(np.int64),
            element_bytes=element_bytes,
            bytes=(head[:, columns.SHAPE.product].astype(np.float64) * element_bytes).clip(0, _MAX_BYTES),
            written=np.append((order[:, 0] * MAX_RANK + order[:, 1]).astype(np.int64), 0),
        )


def padding(sizes: np.ndarray, element_bytes: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Bytes stored per byte of data in each cell: (tensors, 36). A vector has no layout, and counts as unpadded.

    >>> padding(np.float32([[32, 64, 1, 1, 1, 1]]), np.array([4]), np.array([2]))[0, [6, 1]].tolist()
    [2.0, 4.0]
    """
    whole = sizes.astype(np.int32)
    lanes, rows = padded_lanes(whole) / sizes, padded_rows(whole, element_bytes[:, None]) / sizes
    lanes[rank < 2] = rows[rank < 2] = 1
    return by_cell(lanes.astype(np.float32), rows.astype(np.float32))


def by_cell(as_minor: np.ndarray, as_second: np.ndarray) -> np.ndarray:
    """For each cell, the product of its two dimensions' values: from two of (tensors, 6) to (tensors, 36)."""
    return as_minor.take(MINOR, axis=1) * as_second.take(SECOND, axis=1)


def pairs_among(dimensions: np.ndarray) -> np.ndarray:
    """The cells made of two of the marked dimensions, or all cells if fewer than two are marked."""
    pairs = by_cell(dimensions, dimensions) & (MINOR != SECOND)
    return pairs | ~pairs.any(axis=1, keepdims=True)


def cheapest(costs: np.ndarray, allowed: np.ndarray, preferred: np.ndarray) -> np.ndarray:
    """For each row of (rows, 36), the allowed cell that costs least. `preferred` wins a near tie."""
    nudged = np.where(allowed, costs + _LEAST_COST, np.inf)
    nudged[np.arange(len(nudged)), preferred] *= 0.999
    return nudged.argmin(axis=1)


def arrangements(sizes: np.ndarray) -> np.ndarray:
    """For each cell, a number that two cells share if they store a tensor alike: dimensions of size 1 are all one.

    >>> arrangements(np.float32([[1, 1, 1, 1, 1, 1], [1, 5, 1, 1, 1, 1]]))[:, [6, 1]].tolist()
    [[48, 48], [13, 43]]
    """
    names = np.where(sizes > 1, DIMENSIONS, MAX_RANK).astype(np.int8)
    return names.take(MINOR, axis=1) * (MAX_RANK + 1) + names.take(SECOND, axis=1)


def lanes_of(stored_as: np.ndarray) -> np.ndarray:
    """A number that two arrangements share if they have the same dimension along the lanes.

    Args:
        stored_as: Values of `arrangements`.
    """
    return stored_as // (MAX_RANK + 1)
