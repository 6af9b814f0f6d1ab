"""Sizes, padding and rough times of a program's tensors on one TPU v3 core."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.layouts import LANES, SUBLANES
from tpugraphs.graph.opcodes import ELEMENT_BYTES
from tpugraphs.graph.program import Program

BYTES_PER_SECOND = 450e9
FLOPS_PER_SECOND = 61e12
# Products of six sizes stay finite in float32 whatever a file holds.
_MAX_SIZE = 2.0**31
_MAX_BYTES = 2.0**50


@dataclass(frozen=True)
class Geometry:
    """One row a node, and a last row of no size for node -1, which stands for a missing operand."""

    sizes: np.ndarray  # (nodes + 1, 6), 1 beyond the rank
    rank: np.ndarray
    element_bytes: np.ndarray
    bytes: np.ndarray

    @classmethod
    def of(cls, program: Program) -> Self:
        head = np.zeros((len(program) + 1, columns.SHAPE.product + 1), dtype=np.float32)
        head[:-1] = program.node_feat[:, : head.shape[1]]
        shape = head[:, columns.SHAPE.values]
        element_bytes = (head[:, columns.ELEMENT_TYPE] @ ELEMENT_BYTES.astype(np.float32)).clip(0, 16)
        return cls(
            sizes=shape.clip(1, _MAX_SIZE),
            rank=((shape > 0) @ np.ones(columns.MAX_RANK, dtype=np.float32)).astype(np.int64),
            element_bytes=element_bytes,
            bytes=(head[:, columns.SHAPE.product].astype(np.float64) * element_bytes).clip(1, _MAX_BYTES),
        )

    def padding(self, nodes: np.ndarray) -> np.ndarray:
        """Bytes stored per byte of data, by most minor and second most minor dimension: (nodes, 6, 6)."""
        sizes = self.sizes[nodes]
        lanes = np.ceil(sizes / LANES) * LANES / sizes
        # XLA gives a second-minor dimension of up to four a shorter tile: 1, 2 or 4 rows.
        sublanes = np.where(sizes <= 4, sizes + (sizes == 3), np.ceil(sizes / SUBLANES) * SUBLANES) / sizes
        return lanes[:, :, None] * sublanes[:, None, :]


def stack(features: list[np.ndarray]) -> np.ndarray:
    """Columns and blocks of columns side by side, as float32."""
    blocks = [feature[None] if feature.ndim == 1 else feature.T for feature in features]
    return np.ascontiguousarray(np.concatenate(blocks, dtype=np.float32, casting="unsafe").T)
