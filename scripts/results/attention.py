"""One conv, GATv2, as a user would run it on shared states and in an unshared module."""

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.data import Batch
from torch_geometric.nn import GATv2Conv, global_add_pool

import tpugraphs as tg
from scripts.simulate.layout_rules import coins
from tpugraphs.model.registry import name_of


class SharedGat(tg.pyg.SharedGNN):
    def layer(self, width: int) -> nn.Module:
        """Return one GATv2 layer.

        Args:
            width: The size of a node's state.
        """
        return GATv2Conv(width, width, edge_dim=3, add_self_loops=False)


class GatWithCoins(SharedGat):
    def node_features(self, graph: tg.Graph) -> np.ndarray:
        """Return each node's coin as a (nodes, 1) column.

        Args:
            graph: The graph whose nodes get the column.
        """
        return coins(graph)


class UnsharedGat(nn.Module):
    def __init__(self, width: int = 32, layers: int = 2) -> None:
        super().__init__()
        self.embed = nn.Linear(tg.pyg.NUM_FEATURES, width)
        self.out = nn.Linear(width, 1)
        self.layers = nn.ModuleList(GATv2Conv(width, width, edge_dim=1, add_self_loops=False) for _ in range(layers))

    def forward(self, batch: Batch) -> Tensor:
        """Return a (configs, 1) score for each config. Lower is faster.

        Args:
            batch: One PyG graph for each config.
        """
        hidden = silu(self.embed(batch.x))
        for layer in self.layers:
            hidden = hidden + silu(layer(hidden, batch.edge_index, batch.edge_attr))
        return self.out(global_add_pool(hidden, batch.batch))


SHARED = name_of(SharedGat)
WITH_COINS = name_of(GatWithCoins)
UNSHARED = name_of(UnsharedGat)
