"""Several kernels, each with some of its configs, as the arrays of one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.nn.scorer import Sample

# A kernel's workers are copied once for each block of this many configs. Messages then move whole rows of
# memory, and a kernel with few configs pads to one block and not to the largest sample.
BLOCK = 16


@dataclass(frozen=True)
class TileBatch:
    opcode: np.ndarray  # (nodes,)
    node_x: np.ndarray
    own_x: np.ndarray
    edges: np.ndarray
    is_kernel: np.ndarray
    view_x: np.ndarray  # (views of all blocks, BLOCK, tile features)
    worker_node: np.ndarray  # (workers of all blocks,)
    worker_view: np.ndarray
    worker_block: np.ndarray
    worker_edges: np.ndarray
    worker_is_kernel: np.ndarray
    places: np.ndarray  # (configs,): where each lies among the blocks' rows
    config_x: np.ndarray  # (configs, features): with the anchor's geometry
    busy: np.ndarray  # (configs, terms)
    iterations: np.ndarray

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        parts: list[dict[str, np.ndarray]] = []
        nodes = views = workers = blocks = 0
        for sample in samples:
            features, rows = sample.features, sample.rows
            copies = np.arange(-(-len(rows) // BLOCK))[:, None]
            view_x = features.view_x[np.resize(rows, (len(copies), BLOCK))].transpose(0, 2, 1, 3)
            own_views, own_workers = view_x.shape[1], len(features.workers)
            parts.append(
                {
                    "opcode": features.opcode,
                    "node_x": features.node_x,
                    "own_x": features.user_columns,
                    "edges": features.edges + nodes,
                    "is_kernel": features.is_kernel,
                    "view_x": view_x.reshape(-1, *view_x.shape[2:]),
                    "worker_node": np.tile(features.workers + nodes, len(copies)),
                    "worker_view": (features.worker_view + views + copies * own_views).ravel(),
                    "worker_block": np.repeat(copies + blocks, own_workers),
                    "worker_edges": (features.worker_edges[:, None] + workers + copies * own_workers).reshape(2, -1),
                    "worker_is_kernel": np.tile(features.worker_is_kernel, len(copies)),
                    "places": np.arange(len(rows)) + blocks * BLOCK,
                    "config_x": np.hstack([features.config_x[rows], features.view_x[rows, 0]]),
                    "busy": features.busy[rows],
                    "iterations": features.iterations[rows],
                }
            )
            nodes += len(features.opcode)
            views += len(copies) * own_views
            workers += len(copies) * own_workers
            blocks += len(copies)
        return cls(
            **{name: np.concatenate([part[name] for part in parts], axis=int("edges" in name)) for name in parts[0]}
        )

    @property
    def num_blocks(self) -> int:
        return int(self.places[-1]) // BLOCK + 1
