"""The message-passing layers of the default networks.

Both aggregate by multiplying with a sparse adjacency matrix, which PyG calls `adj_t`: it has a row for each target and
a column for each source.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, linear, silu
from typing_extensions import override

from tpugraphs.graph.sharing.blocks import BipartiteBlock
from tpugraphs.nn.features.layout import CONSUMER, EDGE_TYPES, KERNEL_OPERAND, OPERAND

# PyG uses TorchScript as it is imported. Newer torch warns of that, and a user can do nothing about it.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric.nn import MessagePassing

# A node's edge to itself, and then each type of edge.
_RELATIONS = 1 + EDGE_TYPES


class SparseConv(MessagePassing):
    """A PyG layer whose `propagate(adj_t, x=(x, None))` returns `adj_t @ x`."""

    def __init__(self) -> None:
        super().__init__(aggr="sum")

    @override
    def message_and_aggregate(self, adj_t: Tensor, x: tuple[Tensor, None]) -> Tensor:
        if hasattr(adj_t, "block"):
            return _BlockMatmul.apply(x[0], adj_t)
        return torch.sparse.mm(adj_t, x[0])

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Do nothing. PyG would write a `propagate` for TorchScript into a temporary file that it never removes."""


class RelationConv(SparseConv):
    """The layout network's layer: R-GCN with mean aggregation (Schlichtkrull et al., arXiv:1703.06103).

        x'_i = W_0 x_i + b_0 + sum_r mean_{j in N_r(i)} (W_r x_j + b_r)

    The relation r says what the source j is to the target i: an operand, its kernel operand (a convolution's filter or
    a dot's right side), or a consumer.

    Args:
        width: The size of each input and output state.

    Example:
        >>> conv = RelationConv(width=8)
        >>> edge_index, edge_type = torch.tensor([[0, 1], [1, 2]]), torch.tensor([OPERAND, OPERAND])
        >>> conv(torch.zeros(3, 8), edge_index, edge_type).shape
        torch.Size([3, 8])
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        all_relations = nn.Linear(width, _RELATIONS * width)  # W_0, W_1, ... stacked, so that one matmul applies them
        self.weight = all_relations.weight
        self.bias = all_relations.bias

    def forward(
        self, x: Tensor | tuple[Tensor, Tensor], edge_index: BipartiteBlock | Tensor, edge_type: Tensor | None = None
    ) -> Tensor:
        """Pass messages over one layer of shared states, or over any graph.

        Args:
            x: (sources, width) states. With a tensor of edges it may be PyG's pair `(x_source, x_target)`.
            edge_index: The bipartite block from the states before this layer to those after it, or (2, edges) sources
                and targets.
            edge_type: (edges,) relations from 0 to 2, for a tensor of edges. A block has its own.

        Returns:
            (targets, width) states.
        """
        if isinstance(edge_index, BipartiteBlock):
            assert isinstance(x, Tensor)
            adj_t = block_adjacency(edge_index, like=x)
        else:
            if edge_type is None:
                raise TypeError("RelationConv needs edge_type beside edge_index")
            x_source, x_target = (x, x) if isinstance(x, Tensor) else x
            x = torch.cat([x_target, x_source])
            adj_t = _relation_adjacency(edge_index, edge_type, len(x_target), like=x)
        # There are fewer sources than edges, so each source is mapped for every relation before the means are taken.
        messages = linear(x, self.weight, self.bias).view(len(x) * _RELATIONS, x.shape[1])
        return self.propagate(adj_t, x=(messages, None))


@dataclass(frozen=True)
class TileEdges:
    """The edges of a batch of kernels, in the forms that the tile network's layers take.

    Attributes:
        edges: (2, edges) consumers and producers.
        is_kernel: (edges,) whether the producer is a convolution's filter.
        nodes: The number of nodes.
        configs: The number of states that each node has.
    """

    edges: np.ndarray
    is_kernel: np.ndarray
    nodes: int
    configs: int

    @cached_property
    def mean_block(self) -> BipartiteBlock:
        """A block whose targets are each node's mean over its producers, and then each one's over its consumers."""
        consumers, producers = self.edges
        edge_index = np.concatenate([[producers, consumers], [consumers, producers + self.nodes]], axis=1)
        edge_index = edge_index.take(edge_index[1].argsort(kind="stable"), axis=1)
        degrees = np.bincount(edge_index[1], minlength=2 * self.nodes)
        weights = (1 / degrees[edge_index[1]]).astype(np.float32)
        roots = np.tile(np.arange(self.nodes), 2)
        return BipartiteBlock(roots, edge_index, weights, np.append(0, degrees.cumsum()), self.nodes)

    @cached_property
    def edge_index_and_type(self) -> tuple[np.ndarray, np.ndarray]:
        """PyG's `edge_index` and `edge_type`: each edge both ways and once for each config, sorted by target."""
        both_ways = np.hstack([self.edges[::-1], self.edges])
        to_consumers = np.where(self.is_kernel, KERNEL_OPERAND, OPERAND)
        edge_type = np.append(to_consumers, np.full(len(self.is_kernel), CONSUMER))
        edge_index = (both_ways[:, :, None] * self.configs + np.arange(self.configs)).reshape(2, -1)
        by_target = edge_index[1].argsort(kind="stable")
        return edge_index.take(by_target, axis=1), edge_type.repeat(self.configs)[by_target]


class TileConv(SparseConv):
    """The tile network's layer: GraphSAGE (Hamilton et al., arXiv:1706.02216) in both directions, with a residual.

        x'_i = x_i + silu(W_0 x_i + b + W_p mean_{j in producers(i)} x_j + W_c mean_{j in consumers(i)} x_j)

    Args:
        width: The size of each input and output state.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.root = nn.Linear(width, width)
        self.producers = nn.Linear(width, width, bias=False)
        self.consumers = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, edges: TileEdges) -> Tensor:
        """Pass messages within each config.

        Args:
            x: (nodes, configs, width) states.
            edges: The edges between those nodes.

        Returns:
            (nodes, configs, width) states.
        """
        means = self.propagate(block_adjacency(edges.mean_block, like=x), x=(x.flatten(1), None))
        of_producers, of_consumers = means.view(2, *x.shape)
        return x + silu(self.root(x) + self.producers(of_producers) + self.consumers(of_consumers))


def block_adjacency(block: BipartiteBlock, like: Tensor) -> Tensor:
    """Return a bipartite block as a sparse matrix.

    Args:
        block: Its edge weights become the matrix's values.
        like: A tensor with the dtype and the device that the matrix gets.

    Returns:
        A (targets, sources) COO tensor. Its attribute `block` lets `SparseConv` use a faster kernel than torch's.
    """
    edge_index = torch.from_numpy(block.edge_index).to(like.device)
    weights = torch.from_numpy(block.edge_weight).to(like)
    size = (len(block.offsets) - 1, block.num_sources)
    adj_t: Any = torch.sparse_coo_tensor(edge_index.flip(0), weights, size, check_invariants=False, is_coalesced=True)
    adj_t.block = block
    return adj_t


def _relation_adjacency(edge_index: Tensor, edge_type: Tensor, num_targets: int, like: Tensor) -> Tensor:
    """Return R-GCN's matrix for a list of edges. `like` holds the targets' states and then the sources'."""
    itself = torch.arange(num_targets, device=like.device)
    sources = torch.cat([itself, num_targets + edge_index[0]])
    targets = torch.cat([itself, edge_index[1]])
    relations = torch.cat([torch.zeros_like(itself), 1 + edge_type])
    groups = targets * _RELATIONS + relations
    weights = 1 / torch.bincount(groups)[groups].to(like)
    indices = torch.stack([targets, sources * _RELATIONS + relations])
    size = (num_targets, len(like) * _RELATIONS)
    return torch.sparse_coo_tensor(indices, weights, size, check_invariants=False).coalesce()


class _BlockMatmul(torch.autograd.Function):
    """`adj_t @ x` by `embedding_bag`, which is several times as fast as `torch.sparse.mm` on a CPU.

    Its own backward pass would sort the indices at each step. This one multiplies by the cached transpose.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, adj_t: Any) -> Tensor:
        context.block = adj_t.block
        row_starts = torch.from_numpy(adj_t.block.offsets).to(x.device)
        return _csr_matmul(row_starts, adj_t.indices()[1], adj_t.values(), x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        columns, values, row_starts = (torch.from_numpy(array).to(gradient.device) for array in context.block.by_source)
        return _csr_matmul(row_starts, columns, values, gradient.contiguous()), None


def _csr_matmul(row_starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    values = values.to(x.dtype)  # Under autocast, `x` has a lower precision than the matrix.
    return embedding_bag(
        columns, x.detach(), row_starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )


def _silence_first_sparse_tensor() -> None:
    """Some releases of torch warn once that sparse tensors go unchecked, even where that was asked for."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        torch.sparse_coo_tensor(
            torch.tensor([[0], [0]]), torch.zeros(1), (1, 1), check_invariants=False, is_coalesced=True
        )


_silence_first_sparse_tensor()
