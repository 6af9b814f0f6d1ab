"""The GNN, which reads a graph once and knows no config."""

from torch import Tensor, nn
from torch_geometric.nn import DirGNNConv, SAGEConv

from tpugraphs.baselines.handmade.neighbourhood import NODE_FEATURES
from tpugraphs.graph.opcodes import OPCODES


class Encoder(nn.Module):
    """GraphSAGE with weights of its own for each edge direction, as a producer is not a consumer."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.opcodes = nn.Embedding(len(OPCODES), width)
        # An opcode that training never saw stays at zero, and adds no noise.
        nn.init.zeros_(self.opcodes.weight)
        self.nodes = nn.Linear(NODE_FEATURES, width)
        self.layers = nn.ModuleList(DirGNNConv(SAGEConv(width, width, root_weight=False)) for _ in range(layers))

    def forward(self, opcode: Tensor, node_x: Tensor, edge_index: Tensor) -> Tensor:
        """An embedding for each node: (nodes, width)."""
        hidden = self.opcodes(opcode) + self.nodes(node_x)
        for layer in self.layers:
            hidden = hidden + nn.functional.silu(layer(hidden, edge_index))
        return hidden
