"""What the tile network's `forward` takes: several kernels, each with some of its configs, as tensors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tpugraphs._base.arrays import signed_log
from tpugraphs.nn.conv import TileEdges
from tpugraphs.nn.features.tile import TileFeatures
from tpugraphs.nn.network import Sample, to_tensor

# A kernel's workers are copied once for each group of this many configs. Messages then move whole rows of memory, and a
# kernel with few configs is padded to one group, and not to the batch's largest sample.
_GROUP = 16


@dataclass(frozen=True)
class TileBatch:
    """Several kernels as one disjoint graph. "Workers" below counts each worker once for each group of 16 configs.

    Attributes:
        opcode: (nodes,).
        columns: (nodes, 139) the dataset's node features but for the parameter number, as scaled signed logs.
        user_columns: (nodes, the user's columns) as signed logs, or None.
        edges: The edges between the nodes.
        tile_x: (distinct tiles, 16, tile inputs) the geometry of a tile under each config of a group.
        worker_node: (workers,) each worker's node.
        worker_tile: (workers,) its row of `tile_x`.
        worker_group: (workers,) its group of configs.
        worker_edges: The edges between the workers.
        num_groups: The number of groups.
        config_position: (configs,) where each config lies among the `16 * num_groups` of the groups.
        config_x: (configs, inputs) its slots, its inputs, and the geometry of the tile that it sets.
        terms: (configs, terms) how long each unit is busy, as a share of the analytical model's runtime.
        iterations: (configs,) how many tiles the kernel loops over.
        gate: (...) how far the gate is open, from 0 to 1, or None for fully open, as in training. Validation tries
            several gates in one pass.
    """

    opcode: Tensor
    columns: Tensor
    user_columns: Tensor | None
    edges: TileEdges
    tile_x: Tensor
    worker_node: Tensor
    worker_tile: Tensor
    worker_group: Tensor
    worker_edges: TileEdges
    num_groups: int
    config_position: Tensor
    config_x: Tensor
    terms: Tensor
    iterations: Tensor
    gate: Tensor | None

    @classmethod
    def of(cls, samples: Sequence[Sample], device: torch.device, openness: np.ndarray | None = None) -> Self:
        """Collate samples.

        Args:
            samples: Some configs of each kernel.
            device: Where the tensors go.
            openness: (..., gate nodes) for a batch of one kernel. Its least familiar node sets the gate.

        Returns:
            The batch, with its configs in the order of the samples.
        """
        arrays, num_groups = _concatenate(samples)

        def tensor(name: str) -> Tensor:
            return to_tensor(arrays[name], device)

        user_columns = arrays["user_columns"]
        return cls(
            opcode=tensor("opcode"),
            columns=tensor("columns") / 2,
            user_columns=to_tensor(signed_log(user_columns), device) if user_columns.size else None,
            edges=TileEdges(arrays["edges"].T, arrays["is_kernel"], len(arrays["opcode"]), configs=1),
            tile_x=tensor("tile_x").float(),
            worker_node=tensor("worker_node"),
            worker_tile=tensor("worker_tile"),
            worker_group=tensor("worker_group"),
            worker_edges=TileEdges(
                arrays["worker_edges"].T, arrays["worker_is_kernel"], len(arrays["worker_node"]), configs=_GROUP
            ),
            num_groups=num_groups,
            config_position=tensor("config_position"),
            config_x=tensor("config_x").float(),
            terms=tensor("terms"),
            iterations=tensor("iterations"),
            gate=None if openness is None else torch.tensor(openness.min(axis=-1), dtype=torch.float32, device=device),
        )


def configs_for_states(features: TileFeatures, states: int) -> int:
    """Return how many configs of a kernel make about so many states of its workers.

    Args:
        features: The kernel's features.
        states: The wanted number of workers times configs.

    Returns:
        A whole number of groups of configs, and one group at least.
    """
    return max(states // max(len(features.workers), 1) // _GROUP, 1) * _GROUP


def _concatenate(samples: Sequence[Sample]) -> tuple[dict[str, np.ndarray], int]:
    """Return the samples' arrays, concatenated with their indices shifted, and the number of groups."""
    parts = defaultdict(list)
    first_node = first_tile = first_worker = first_group = 0
    for sample in samples:
        features = sample.features
        rows = sample.rows
        num_groups = math.ceil(len(rows) / _GROUP)
        group = np.arange(num_groups)[:, None]
        # The last group is filled up with repeats of the first configs.
        tile_x = features.view_x[np.resize(rows, (num_groups, _GROUP))].transpose(0, 2, 1, 3)
        num_tiles = tile_x.shape[1]
        num_workers = len(features.workers)
        worker_edges = features.worker_edges[:, None] + first_worker + group * num_workers
        arrays = {
            "opcode": features.opcode,
            "columns": features.node_x,
            "user_columns": features.user_columns,
            "edges": features.edges.T + first_node,
            "is_kernel": features.is_kernel,
            "tile_x": tile_x.reshape(-1, *tile_x.shape[2:]),
            "worker_node": np.tile(features.workers + first_node, num_groups),
            "worker_tile": (features.worker_view + first_tile + group * num_tiles).ravel(),
            "worker_group": np.repeat(group + first_group, num_workers),
            "worker_edges": worker_edges.reshape(2, -1).T,
            "worker_is_kernel": np.tile(features.worker_is_kernel, num_groups),
            "config_position": np.arange(len(rows)) + first_group * _GROUP,
            "config_x": np.hstack([features.config_x[rows], features.view_x[rows, 0]]),
            "terms": features.busy[rows],
            "iterations": features.iterations[rows],
        }
        for name, array in arrays.items():
            parts[name].append(array)
        first_node += len(features.opcode)
        first_tile += num_groups * num_tiles
        first_worker += num_groups * num_workers
        first_group += num_groups
    return {name: np.concatenate(of_samples) for name, of_samples in parts.items()}, first_group
