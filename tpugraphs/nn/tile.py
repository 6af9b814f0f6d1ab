"""The tile network: message passing over a kernel under a config, which corrects the physical model's terms."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, silu

from tpugraphs.features.examples import Summary
from tpugraphs.features.tile import CONFIG_COLUMNS, NODE_COLUMNS, TILE_COLUMNS, TileFeatures
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.nn.layout import FEATURES
from tpugraphs.nn.parts import Part, term_parts
from tpugraphs.nn.scorer import Recipe, Sample, whole_number
from tpugraphs.nn.tile_batch import BLOCK, TileBatch
from tpugraphs.nn.trust import Places, Trusting
from tpugraphs.physics.tile.timing import TERMS, exposed

# Workers times configs: of one kernel in a training step, and of one pass in scoring.
_STATES_A_STEP, _STATES_A_PASS = 1024, 8192
_MOST_CONFIGS_A_STEP = 64
# What an output of 1 adds to a term's log, and to the score. Terms move faster: they carry over to other kernels.
_TERM_PACE, _OFFSET_PACE = 0.5, 0.02
_MOST_LOG_FACTOR = 8.0
_LEVEL_WEIGHT = 3.0
# The weight of the squared distance from the starting weights, against the loss of one kernel.
_SHRINKAGE = 8e-3
_WIDE_FROM_KERNELS = 1000


class Neighbours:
    """Takes the mean of each node's producers and of its consumers."""

    def __init__(self, edges: Tensor, nodes: int) -> None:
        consumers, producers = edges
        receivers, order = torch.cat([consumers, producers + nodes]).sort(stable=True)
        self.senders = torch.cat([producers, consumers])[order]
        self.starts = torch.searchsorted(receivers, torch.arange(2 * nodes, device=edges.device))

    def __call__(self, states: Tensor) -> Tensor:
        """From (nodes, configs, width) to (2, nodes, configs, width)."""
        means = embedding_bag(self.senders, states.flatten(1), self.starts, mode="mean")
        return means.view(2, *states.shape)


class Round(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.producers = nn.Linear(width, width, bias=False)
        self.consumers = nn.Linear(width, width, bias=False)

    def forward(self, states: Tensor, neighbours: Neighbours) -> Tensor:
        producers, consumers = neighbours(states)
        return states + silu(self.own(states) + self.producers(producers) + self.consumers(consumers))


class TileGnn(Trusting):
    """`layers` rounds go over all nodes, once for all configs. As many again go over the workers, for each config."""

    arch = "gnn"
    kind = "tile"
    features = FEATURES
    calibrated = True
    gives_seconds = True
    graphs_a_step = 16

    def __init__(self, width: int = 32, layers: int = 2, radius: float | None = None) -> None:
        width, layers = whole_number("width", width, 1, 4096), whole_number("layers", layers, 0, 64)
        super().__init__(radius, width=width, layers=layers)
        self.opcodes = nn.Embedding(len(OPCODES), width)
        self.columns = nn.Linear(NODE_COLUMNS, width)
        self.node_rounds = nn.ModuleList(Round(width) for _ in range(layers))
        self.geometry = nn.Linear(TILE_COLUMNS, width)
        self.worker_rounds = nn.ModuleList(Round(width) for _ in range(layers))
        self.head = nn.Sequential(
            nn.Linear(width + CONFIG_COLUMNS + TILE_COLUMNS + len(TERMS), 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, 2 * width),
            nn.SiLU(),
        )
        self.last = nn.Linear(2 * width, len(TERMS) + 1)
        nn.init.normal_(self.opcodes.weight, std=0.5)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)
        self._levels: Tensor | None = None
        self._shrinkage = _SHRINKAGE

    @classmethod
    def default_settings(cls, data: Sequence[Summary]) -> dict[str, Any]:
        return {"width": 48} if len(data) >= _WIDE_FROM_KERNELS else {}

    def _kernel_states(self, batch: TileBatch) -> Tensor:
        """What message passing makes of each config: (configs, width)."""
        nodes = (self.opcodes(self.tensor(batch.opcode)) + self.columns(self.tensor(batch.node_x) / 2))[:, None]
        neighbours = Neighbours(self.tensor(batch.edges), len(nodes))
        for layer in self.node_rounds:
            nodes = layer(nodes, neighbours)

        geometry = self.geometry(self.tensor(batch.view_x).float()).index_select(0, self.tensor(batch.worker_view))
        states = silu(geometry + nodes.index_select(0, self.tensor(batch.worker_node)))
        neighbours = Neighbours(self.tensor(batch.worker_edges), len(states))
        for layer in self.worker_rounds:
            states = layer(states, neighbours)

        blocks = self.tensor(batch.worker_block)
        sums = states.new_zeros(batch.num_blocks, *states.shape[1:]).index_add_(0, blocks, states)
        # Between a mean, which loses one node among many, and a sum, which grows without bound.
        pooled = sums * torch.bincount(blocks, minlength=len(sums)).clamp(1).rsqrt()[:, None, None] / 2
        return pooled.flatten(0, 1).index_select(0, self.tensor(batch.places))

    def _outputs(self, batch: TileBatch) -> Tensor:
        given = [self._kernel_states(batch), self.tensor(batch.config_x).float(), 3 * self.tensor(batch.busy)]
        return self.last(self.head(torch.cat(given, dim=1)))

    def _corrected(self, batch: TileBatch, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each config's terms (terms, configs) as shares of its physical time, and what it adds to the log of that."""
        busy, iterations = self.tensor(batch.busy), self.tensor(batch.iterations)
        factors = (outputs[:, :-1] * _TERM_PACE).clamp(-_MOST_LOG_FACTOR, _MOST_LOG_FACTOR).exp()
        terms = exposed((busy * factors).T, iterations)
        # The divisor is 1 but for rounding, which this cancels.
        ratio = terms.sum(dim=0) / exposed(busy.T, iterations).sum(dim=0)
        return terms, ratio.log() + outputs[:, -1] * _OFFSET_PACE

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        batch = TileBatch.of(samples)
        corrections = self._corrected(batch, self._outputs(batch))[1]
        if self.training:
            by_kernel = corrections.split([len(sample.rows) for sample in samples])
            self._levels = torch.stack([part.mean() for part in by_kernel])
        physical = np.concatenate([sample.features.log_seconds[sample.rows] for sample in samples])
        return self.tensor(physical.astype(np.float32)) + corrections

    def own_loss(self) -> Tensor | float:
        """Each kernel's mean correction, which a ranking would leave free."""
        levels, self._levels = self._levels, None
        return 0.0 if levels is None else _LEVEL_WEIGHT * levels.square().sum()

    def penalty(self, start: Self) -> Tensor:
        pairs = zip(self.parameters(), start.parameters(), strict=True)
        return self._shrinkage * torch.stack([(now - then.detach()).square().sum() for now, then in pairs]).sum()

    def recipe(self, data: Sequence[Summary], from_scratch: bool) -> Recipe:
        """This also sets the shrinkage for the training that follows: the start counts for less as the data grows."""
        self._shrinkage = _SHRINKAGE / len(data)
        return Recipe(
            steps=round(70 * math.sqrt(len(data))),
            learning_rate=(1e-2 if from_scratch else 5e-3) * min(32 / self.settings["width"], 1),
            weight_decay=0.0,
            start_competes=True,
            selects_by="valid_submitted_tau",
            settles=True,
            open_ended=True,
        )

    def configs_a_step(self, features: TileFeatures) -> int:
        return min(_whole_blocks(_STATES_A_STEP, features), _MOST_CONFIGS_A_STEP)

    def places(self, features: TileFeatures) -> Places:
        nodes = features.workers if len(features.workers) else np.arange(len(features.opcode))
        return Places(features.opcode[nodes], features.node_x[nodes] / 4)

    @torch.inference_mode()
    def trusted_scores(self, features: TileFeatures, rows: np.ndarray, trusts: np.ndarray) -> np.ndarray:
        step, corrections = _whole_blocks(_STATES_A_PASS, features), []
        for start in range(0, len(rows), step):
            batch = TileBatch.of([Sample(features, rows[start : start + step])])
            outputs = self._outputs(batch)
            corrections.append(torch.stack([self._corrected(batch, _whole(row) * outputs)[1] for row in trusts]))
        return features.log_seconds[rows] + torch.cat(corrections, dim=1).cpu().numpy()

    @torch.inference_mode()
    def parts(self, pair: Graph) -> list[Part]:
        """By term, each as the network weighs it, and then what the network adds beyond the terms."""
        features = self.features.of(pair)
        batch, trust = TileBatch.of([Sample(features, np.arange(2))]), _whole(self.trust.of(self.places(features)))
        shares, corrections = (part.cpu().numpy() for part in self._corrected(batch, trust * self._outputs(batch)))
        return term_parts(TERMS, features.log_seconds + corrections, (shares * np.exp(features.log_seconds)).T)


def _whole(trusts: np.ndarray) -> float:
    """A kernel is trusted as far as its strangest worker."""
    return float(trusts.min())


def _whole_blocks(states: int, features: TileFeatures) -> int:
    """The configs that make about this many states, and one block at least."""
    return max(states // max(len(features.workers), 1) // BLOCK, 1) * BLOCK
