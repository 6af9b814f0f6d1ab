"""The layers of `gnn`: PyG's message passing on a bipartite graph, with a quick sum and a quick gradient."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from tpugraphs.graph.sharing.blocks import BipartiteBlock
from tpugraphs.nn.features.layout import EDGE_TYPES

# PyG uses TorchScript as it is imported. Newer torch warns of that, and a user can do nothing about it.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric.nn import MessagePassing
    from torch_geometric.utils import scatter


class WeightedSum(MessagePassing):
    def __init__(self) -> None:
        super().__init__(aggr="sum")

    def sums(self, x: Tensor, hop: BipartiteBlock) -> Tensor:
        """For each target, the weighted sum of its sources' rows of `x`: (sources, width) to (targets, width)."""
        weights = torch.from_numpy(hop.edge_weight).to(x)
        edges, size = torch.from_numpy(hop.edge_index).to(x.device), (hop.num_sources, len(hop.offsets) - 1)
        # PyG takes the rows of a sparse matrix for the targets, so with these indices it is the flow's transpose.
        adj_t = torch.sparse_coo_tensor(edges.flip(0), weights, size[::-1], check_invariants=False, is_coalesced=True)
        return self.propagate(adj_t, x=(x, None), hop=hop)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would write `propagate` for TorchScript into a temporary file, which it never removes."""

    def message_and_aggregate(self, adj_t: Tensor, x: tuple[Tensor, None], hop: BipartiteBlock) -> Tensor:
        return _Sum.apply(x[0], hop)


class RelationConv(WeightedSum):
    """Each state gets a linear map of its own state, and for each type of edge another of its sources' mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        linear = nn.Linear(width, (1 + EDGE_TYPES) * width)
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, x: tuple[Tensor, Tensor], edge_index: Tensor, edge_type: Tensor) -> Tensor:
        """As any conv is called, so that a user's layer can hold this one."""
        (senders, receivers), (sent, own) = edge_index, map(self._mapped, x)
        means = scatter(
            sent[senders, 1 + edge_type], receivers * EDGE_TYPES + edge_type, 0, EDGE_TYPES * len(own), "mean"
        )
        return own[:, 0] + means.view_as(own[:, 1:]).sum(dim=1)

    def over(self, x: Tensor, hop: BipartiteBlock) -> Tensor:
        """There are fewer sources than targets, so the maps come before the means."""
        return self.sums(self._mapped(x).flatten(0, 1), hop)

    def _mapped(self, x: Tensor) -> Tensor:
        """(states, relations, width)."""
        return nn.functional.linear(x, self.weight, self.bias).unflatten(1, (1 + EDGE_TYPES, -1))


class _Sum(torch.autograd.Function):
    """`embedding_bag` would sort its indices in each backward pass. Here that pass is a sum over the transpose."""

    @staticmethod
    def forward(context: Any, x: Tensor, hop: BipartiteBlock) -> Tensor:
        context.hop = hop
        return _sums(x, hop.edge_index[0], hop.edge_weight, hop.offsets)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _sums(gradient.contiguous(), *context.hop.by_source), None


def _sums(table: Tensor, *lists: np.ndarray) -> Tensor:
    rows, weights, offsets = (torch.from_numpy(array).to(table.device) for array in lists)
    weights = weights.to(table.dtype)
    return embedding_bag(
        rows, table.detach(), offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )
