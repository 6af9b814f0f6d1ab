"""`sage`: GraphSAGE (Hamilton et al., arXiv:1706.02216) over the pruned graph, run once for each config."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv
from typing_extensions import override

from tpugraphs._base.errors import check_integer
from tpugraphs.graph import columns
from tpugraphs.graph.layouts import LAYOUT_SLOTS
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.tiles import TILE_SLOTS
from tpugraphs.nn.features.examples import FeatureSet
from tpugraphs.nn.features.nodes import LayoutNodes, TileNodes
from tpugraphs.nn.network import Network, NodeUpdates, Sample

_SLOT_VALUES = columns.MAX_RANK + 1
_NODES_PER_PASS = 8192


class _Sage(Network):
    """Embeds each node with the config, passes messages, and reads a score off the nodes' mean and maximum."""

    arch = "sage"
    features = FeatureSet("nodes", LayoutNodes, TileNodes, (1,))  # within one hop
    min_steps = 200

    def __init__(self, config_features: int, width: int, layers: int) -> None:
        super().__init__(width=check_integer("width", width, 1), layers=check_integer("layers", layers, 0))
        self.opcodes = nn.Embedding(len(OPCODES), width)
        nn.init.normal_(self.opcodes.weight, std=0.1)
        self.nodes = nn.Linear(columns.COUNT, width)
        self.configs = nn.Linear(config_features, width, bias=False)
        self.mix = nn.Sequential(nn.GELU(), nn.Linear(width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))
        self.layers = nn.ModuleList(SAGEConv(width, width) for _ in range(layers))
        self.readout = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, 1, bias=False))

    @override
    def configs_a_step(self, features: Any) -> int:
        return int(np.clip(_NODES_PER_PASS // max(len(features.nodes.opcode), 1), 8, 128))

    @override
    def work(self, features: Any) -> NodeUpdates:
        return NodeUpdates(0, len(features.nodes.opcode))

    def configure(self, nodes: Tensor, features: Any, rows: np.ndarray) -> Tensor:
        """Add each config to the (nodes, width) embeddings, which gives (configs, nodes, width)."""
        raise NotImplementedError

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        return torch.cat([self._scores(sample) for sample in samples])

    def _scores(self, sample: Sample) -> Tensor:
        pruned = sample.features.nodes
        if not len(pruned.opcode):
            return self.tensor(np.zeros(len(sample.rows), dtype=np.float32))
        nodes = self.opcodes(self.tensor(pruned.opcode)) + self.nodes(self.tensor(pruned.columns))
        hidden = self.mix(self.configure(nodes, sample.features, sample.rows))
        edge_index = self.tensor(pruned.edge_index)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            hidden = hidden + nn.functional.gelu(layer(norm(hidden), edge_index))
        return 8 * self.readout(torch.cat([hidden.mean(dim=1), hidden.amax(dim=1)], dim=1)).squeeze(1)


class LayoutSage(_Sage):
    """GraphSAGE for layout graphs. A config's one-hot slots are added at the configurable nodes.

    Args:
        width: The size of a node's embedding.
        layers: The number of message-passing layers.
    """

    kind = "layout"
    graphs_a_step = 1

    def __init__(self, width: int = 256, layers: int = 2) -> None:
        super().__init__(LAYOUT_SLOTS * _SLOT_VALUES, width, layers)

    @override
    def configure(self, nodes: Tensor, features: LayoutNodes, rows: np.ndarray) -> Tensor:
        slots = nn.functional.one_hot(self.tensor(features.knobs.slots).long() + 1, _SLOT_VALUES)
        choices = self.configs(slots.flatten(1).float())
        chosen = nn.functional.embedding(self.tensor(features.knobs.choices(features.knobs.options[rows])), choices)
        return nodes.expand(len(rows), -1, -1).index_add(1, self.tensor(features.nodes.configurable_positions), chosen)


class TileSage(_Sage):
    """GraphSAGE for tile graphs. A config's bounds are added at every node.

    Args:
        width: The size of a node's embedding.
        layers: The number of message-passing layers.
    """

    kind = "tile"
    graphs_a_step = 4

    def __init__(self, width: int = 256, layers: int = 2) -> None:
        super().__init__(TILE_SLOTS, width, layers)

    @override
    def configure(self, nodes: Tensor, features: TileNodes, rows: np.ndarray) -> Tensor:
        return nodes + self.configs(self.tensor(features.bounds[rows]))[:, None]
