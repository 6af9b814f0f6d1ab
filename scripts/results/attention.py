"""One conv, GATv2, as a user would run it on shared states and on the plain route."""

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
        return GATv2Conv(width, width, edge_dim=3, add_self_loops=False)


class GatWithCoins(SharedGat):
    def node_features(self, graph: tg.Graph) -> np.ndarray:
        return coins(graph)


class PlainGat(nn.Module):
    def __init__(self, width: int = 32, layers: int = 2) -> None:
        super().__init__()
        self.embed = nn.Linear(tg.pyg.NUM_FEATURES, width)
        self.out = nn.Linear(width, 1)
        self.layers = nn.ModuleList(GATv2Conv(width, width, edge_dim=1, add_self_loops=False) for _ in range(layers))

    def forward(self, batch: Batch) -> Tensor:
        hidden = silu(self.embed(batch.x))
        for layer in self.layers:
            hidden = hidden + silu(layer(hidden, batch.edge_index, batch.edge_attr))
        return self.out(global_add_pool(hidden, batch.batch))


SHARED, WITH_COINS, PLAIN = map(name_of, (SharedGat, GatWithCoins, PlainGat))
