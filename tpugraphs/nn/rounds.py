"""One round of the tile network's messages, on states of the shape (nodes, configs, width)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from tpugraphs.graph.sharing.blocks import BipartiteBlock
from tpugraphs.nn.convs import WeightedSum
from tpugraphs.nn.features.layout import CONSUMER, KERNEL_OPERAND, OPERAND


@dataclass(frozen=True)
class Wires:
    edges: np.ndarray  # (2, edges): consumers and producers
    is_kernel: np.ndarray
    nodes: int
    configs: int

    @cached_property
    def means(self) -> BipartiteBlock:
        """Its targets are each node's mean over its producers, and then each one's over its consumers."""
        (consumers, producers), nodes = self.edges, self.nodes
        edge_index = np.concatenate([[producers, consumers], [consumers, producers + nodes]], axis=1)
        edge_index = edge_index.take(edge_index[1].argsort(kind="stable"), axis=1)
        counts = np.bincount(edge_index[1], minlength=2 * nodes)
        weights = (1 / counts[edge_index[1]]).astype(np.float32)
        return BipartiteBlock(np.tile(np.arange(nodes), 2), edge_index, weights, np.append(0, counts.cumsum()), nodes)

    @cached_property
    def listed(self) -> tuple[np.ndarray, np.ndarray]:
        """Each edge both ways and once for each config, in the order of their targets, and the edges' types."""
        both_ways = np.hstack([self.edges[::-1], self.edges])
        types = np.append(np.where(self.is_kernel, KERNEL_OPERAND, OPERAND), np.full(len(self.is_kernel), CONSUMER))
        edge_index = (both_ways[:, :, None] * self.configs + np.arange(self.configs)).reshape(2, -1)
        order = edge_index[1].argsort(kind="stable")
        return edge_index.take(order, axis=1), types.repeat(self.configs)[order]


class Round(WeightedSum):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.producers = nn.Linear(width, width, bias=False)
        self.consumers = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, wires: Wires) -> Tensor:
        producers, consumers = self.sums(x.flatten(1), wires.means).view(2, *x.shape)
        return x + silu(self.own(x) + self.producers(producers) + self.consumers(consumers))


class OwnRound(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, wires: Wires) -> Tensor:
        if not len(x):
            return x
        edge_index, edge_type = (torch.from_numpy(array).to(x.device) for array in wires.listed)
        return x + silu(self.layer(layer_norm(x, x.shape[2:]).flatten(0, 1), edge_index, edge_type)).view_as(x)
