"""The sizes and padding of a program's tensors, and the rough rates of one TPU v3 core."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import ELEMENT_BYTES
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.graph.program import Program

BYTES_PER_SECOND = 450e9
FLOPS_PER_SECOND = 61e12
# These limits keep multiplied sizes finite in float32, whatever a file holds.
_MAX_SIZE = 2.0**31
_MAX_BYTES = 2.0**50


@dataclass(frozen=True)
class Geometry:
    """The size of each node's result. A last row of no size serves node -1, which stands for a missing operand.

    Attributes:
        sizes: float32 (nodes + 1, 6) size of each dimension, and 1 beyond the rank.
        rank: (nodes + 1,) number of dimensions.
        element_bytes: (nodes + 1,) bytes in one element, and 0 for a tuple.
        bytes: (nodes + 1,) bytes before padding, and at least 1.
    """

    sizes: np.ndarray
    rank: np.ndarray
    element_bytes: np.ndarray
    bytes: np.ndarray

    @classmethod
    def of(cls, program: Program) -> Self:
        """Read the sizes from a program's node features.

        Args:
            program: Any program. Sizes that are out of range are clipped.

        Returns:
            One row for each node, and one for node -1.
        """
        type_and_shape = np.zeros((len(program) + 1, columns.SHAPE.product + 1), dtype=np.float32)
        type_and_shape[:-1] = program.node_feat[:, : type_and_shape.shape[1]]
        shape = type_and_shape[:, columns.SHAPE.values]
        elements = type_and_shape[:, columns.SHAPE.product].astype(np.float64)
        element_bytes = (type_and_shape[:, columns.ELEMENT_TYPE] @ ELEMENT_BYTES.astype(np.float32)).clip(0, 16)
        return cls(
            sizes=shape.clip(1, _MAX_SIZE),
            rank=((shape > 0) @ np.ones(columns.MAX_RANK, dtype=np.float32)).astype(np.int64),
            element_bytes=element_bytes,
            bytes=(elements * element_bytes).clip(1, _MAX_BYTES),
        )

    def padding(self, nodes: np.ndarray) -> np.ndarray:
        """Return the bytes stored per byte of data, for some nodes' tensors in each layout.

        Args:
            nodes: (n,) node ids.

        Returns:
            (n, 6, 6) ratios, indexed by the most minor dimension and then by the second most minor one.
        """
        sizes = self.sizes[nodes]
        lanes = np.ceil(sizes / LANES) * LANES
        # XLA gives a second most minor dimension of up to four a shorter tile: 1, 2 or 4 rows.
        short_tile = np.where(sizes == 3, sizes + 1, sizes)
        sublanes = np.where(sizes <= 4, short_tile, np.ceil(sizes / SUBLANES) * SUBLANES)
        return (lanes / sizes)[:, :, None] * (sublanes / sizes)[:, None, :]


def stack_columns(features: list[np.ndarray]) -> np.ndarray:
    """Put columns and blocks of columns side by side.

    Args:
        features: Arrays of the shape (rows,) or (rows, any), of any numeric or boolean type.

    Returns:
        A C-contiguous float32 array of (rows, all columns).
    """
    blocks = [feature[None] if feature.ndim == 1 else feature.T for feature in features]
    return np.ascontiguousarray(np.concatenate(blocks, dtype=np.float32, casting="unsafe").T)
