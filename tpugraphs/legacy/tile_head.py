"""The tile network: the log of a sum of analytic times, which the network weighs and then corrects."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_mean_pool

from tpugraphs.baselines.handmade.tile import BASES, CONFIG_FEATURES, TileFeatures
from tpugraphs.legacy.encoder import Encoder
from tpugraphs.nn.scorer import Network, Sample, whole_number

# The network moves the analytic times slowly, since they are already close.
_PACE = 0.25


def overlapped(times: Tensor) -> Tensor:
    """Log times of `BASES`, less what is hidden as transfers and the matrix unit work at the same time.

    Together those two take the root of the sum of their squares.
    """
    serial, units = times[:, :2], times[:, 2:].unflatten(1, (2, 2))
    totals = units.logsumexp(dim=2, keepdim=True)
    both = (2 * totals).logsumexp(dim=1, keepdim=True) / 2
    return torch.cat([serial, (units + totals - both).flatten(1)], dim=1)


class TileHead(Network):
    def __init__(self, width: int = 48, layers: int = 2) -> None:
        super().__init__(width=whole_number("width", width, 1), layers=whole_number("layers", layers, 0))
        self.encoder = Encoder(width, layers)
        self.context = nn.Linear(width, width, bias=False)
        self.configs = nn.Linear(CONFIG_FEATURES, width)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.last = nn.Linear(width, len(BASES) + 1)
        for parameter in (*self.context.parameters(), *self.last.parameters()):
            nn.init.zeros_(parameter)

    def _outputs(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor, Tensor]:
        kernels = [
            Data(x=self.tensor(it.node_x), opcode=self.tensor(it.opcode), edge_index=self.tensor(it.edge_index))
            for it in (sample.features for sample in samples)
        ]
        batch = Batch.from_data_list(kernels) if len(kernels) > 1 else kernels[0]
        nodes = self.encoder(batch.opcode, batch.x, batch.edge_index)
        context = self.context(global_mean_pool(nodes, batch.batch))
        owners = self.tensor(np.repeat(np.arange(len(samples)), [len(it.rows) for it in samples]))
        config_x = self.tensor(np.concatenate([it.features.config_x[it.rows] for it in samples]))
        bases = self.tensor(np.concatenate([it.features.config_bases[it.rows] for it in samples]))
        hidden = self.hidden(self.configs(config_x) + context.index_select(0, owners))
        out = self.last(hidden)
        times = overlapped(bases + out[:, :-1] * _PACE)
        return times.logsumexp(dim=1) + out[:, -1] * _PACE / 4, times, hidden

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        return self._outputs(samples)[0]

    @torch.inference_mode()
    def outputs(self, features: TileFeatures) -> list[np.ndarray]:
        """Each config's score, the logs of its weighted times, and what the last layer read."""
        outputs = self._outputs([Sample(features, np.arange(len(features.config_x)))])
        return [it.cpu().double().numpy() for it in outputs]

    def score_features(self, features: TileFeatures, rows: np.ndarray, search_prior: bool = False) -> np.ndarray:
        return self.outputs(features)[0][rows]
