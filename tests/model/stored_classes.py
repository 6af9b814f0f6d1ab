"""The classes of the runs in `fixtures/own-models-*`. Those runs store outputs of this code, so it never changes."""

import numpy as np
import torch
from torch_geometric.nn import SAGEConv, global_mean_pool

import tpugraphs as tg


def consumers(graph):
    return np.bincount(graph.program.edge_index[:, 1], minlength=graph.num_nodes)[:, None]


class Shared(tg.pyg.SharedGNN):
    width, layers = 4, 1

    def layer(self, width):
        return SAGEConv(width, width)

    def node_features(self, graph):
        return consumers(graph)


class Unshared(torch.nn.Module):
    def __init__(self, width=2):
        super().__init__()
        self.conv, self.out = SAGEConv(tg.pyg.NUM_FEATURES + 1, width), torch.nn.Linear(width, 1)

    def node_features(self, graph):
        return consumers(graph)

    def activation(self, x):
        return x.tanh()

    def forward(self, batch):
        hidden = self.activation(self.conv(batch.x, batch.edge_index) / 10)
        return global_mean_pool(self.out(hidden), batch.batch)[:, 0] + batch.physical_score + batch.physical_terms[:, 0]
