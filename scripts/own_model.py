"""Your own PyG model, from training to a submission: python scripts/own_model.py [DATA] [RUN]

The commands take it as well: tpugraphs train --arch scripts/own_model.py:Gat --set width=32 --out runs/gat
"""

import sys

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.nn import GATConv, global_mean_pool

import tpugraphs as tg

COLLECTION = "layout:xla:default"


class Gat(nn.Module):
    """Graph attention over the nodes within one hop of a configurable one."""

    def __init__(self, width: int = 64, layers: int = 2, dropout: float = 0.1) -> None:
        super().__init__()
        self.embed = nn.Linear(tg.pyg.NUM_FEATURES, width)
        self.layers = nn.ModuleList(GATConv(width, width) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)
        self.readout = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1))

    def forward(self, batch: Batch) -> Tensor:
        """Return a (configs, 1) score for each config. Lower is faster.

        Args:
            batch: One PyG graph for each config.
        """
        hidden = self.embed(batch.x)
        for layer in self.layers:
            hidden = hidden + self.dropout(torch.relu(layer(hidden, batch.edge_index)))
        return 10 * global_mean_pool(self.readout(hidden), batch.batch)


tg.register("gat", Gat)


def main() -> None:
    """Train the model, evaluate it and write a submission."""
    data = tg.Dataset(sys.argv[1] if len(sys.argv) > 1 else None)
    run = sys.argv[2] if len(sys.argv) > 2 else "runs/gat"
    model = tg.train(data.graphs(COLLECTION, "train"), arch="gat", loss="hinge", out=run, resume=True)
    # The validation graphs selected nothing, so the report is on unseen graphs.
    print(tg.evaluate(model, data.graphs(COLLECTION, "valid")))
    tg.write_submission({COLLECTION: model}, data, f"{run}.csv")


if __name__ == "__main__":
    main()
