"""The tile network: message passing over a kernel under a config, which corrects the physical model's terms."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from tpugraphs._base.arrays import signed_log
from tpugraphs._base.errors import check_integer
from tpugraphs.analytical.tile.timing import TILE_TERMS, exposed_times
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.tiles import TILE_SLOTS
from tpugraphs.nn.features.examples import ExampleSummary
from tpugraphs.nn.features.tile import CONFIG_INPUTS, NUM_NODE_COLUMNS, TILE_INPUTS, TileFeatures
from tpugraphs.nn.naming import Names
from tpugraphs.nn.parts import Part, term_parts
from tpugraphs.nn.rounds import OwnRound, Round, Wires
from tpugraphs.nn.scorer import Recipe, Sample
from tpugraphs.nn.shared import SharedGNN
from tpugraphs.nn.tile_batch import BLOCK, TileBatch
from tpugraphs.nn.trust import Places
from tpugraphs.nn.trusting import Trusting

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
# After the kernel's state and the config's slots.
_HEAD_INPUTS = [
    *CONFIG_INPUTS,
    *(f"anchor: {name}" for name in TILE_INPUTS),
    *(f"share of {term}" for term in TILE_TERMS),
]


class TileGnn(Trusting):
    """`layers` rounds go over all nodes, once for all configs. As many again go over the workers, for each config."""

    kind = "tile"
    graphs_a_step = 16
    names: ClassVar[Names] = {
        "inputs": {"geometry": [*TILE_INPUTS], "head.0": _HEAD_INPUTS},
        "outputs": {"last": [*TILE_TERMS, "offset"]},
    }

    def __init__(self, width: int = 32, layers: int = 2, radius: float | None = None, **own: Any) -> None:
        width, layers = check_integer("width", width, 1, 4096), check_integer("layers", layers, 0, 64)
        super().__init__(radius, width=width, layers=layers, **own)
        self.opcodes = nn.Embedding(len(OPCODES), width)
        self.columns = nn.Linear(NUM_NODE_COLUMNS, width)
        self.node_rounds = nn.ModuleList(self._new_round() for _ in range(layers))
        self.geometry = nn.Linear(len(TILE_INPUTS), width)
        self.worker_rounds = nn.ModuleList(self._new_round() for _ in range(layers))
        self.head = nn.Sequential(
            nn.Linear(width + TILE_SLOTS + len(_HEAD_INPUTS), 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, 2 * width),
            nn.SiLU(),
        )
        self.last = nn.Linear(2 * width, len(TILE_TERMS) + 1)
        nn.init.normal_(self.opcodes.weight, std=0.5)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def _new_round(self) -> nn.Module:
        is_default = type(self.design).layer is SharedGNN.layer
        return Round(self.settings["width"]) if is_default else OwnRound(self.own_layer(self.new_conv()))

    @classmethod
    def default_settings(cls, data: Sequence[ExampleSummary]) -> dict[str, Any]:
        return {"width": 48} if len(data) >= _WIDE_FROM_KERNELS else {}

    def _kernel_states(self, batch: TileBatch) -> Tensor:
        """What message passing makes of each config: (configs, width)."""
        nodes = self.opcodes(self.tensor(batch.opcode)) + self.columns(self.tensor(batch.node_x) / 2)
        if self.column_count:
            nodes = nodes + self.own(self.tensor(signed_log(batch.own_x)))
        nodes, neighbours = nodes[:, None], Wires(batch.edges, batch.is_kernel, len(nodes), 1)
        for layer in self.node_rounds:
            nodes = layer(nodes, neighbours)

        geometry = self.geometry(self.tensor(batch.view_x).float()).index_select(0, self.tensor(batch.worker_view))
        states = silu(geometry + nodes.index_select(0, self.tensor(batch.worker_node)))
        neighbours = Wires(batch.worker_edges, batch.worker_is_kernel, len(states), BLOCK)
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
        terms = exposed_times((busy * factors).T, iterations)
        # The divisor is 1 but for rounding, which this cancels.
        ratio = terms.sum(dim=0) / exposed_times(busy.T, iterations).sum(dim=0)
        return terms, ratio.log() + outputs[:, -1] * _OFFSET_PACE

    def scores_and_loss(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """The loss is on each kernel's mean correction, which a ranking would leave free."""
        batch = TileBatch.of(samples)
        corrections = self._corrected(batch, self._outputs(batch))[1]
        levels = torch.stack([part.mean() for part in corrections.split([len(sample.rows) for sample in samples])])
        physical = np.concatenate([sample.features.log_seconds[sample.rows] for sample in samples])
        return self.tensor(physical.astype(np.float32)) + corrections, _LEVEL_WEIGHT * levels.square().sum()

    def recipe(self, data: Sequence[ExampleSummary], from_scratch: bool) -> Recipe:
        """The start counts for less as the data grows."""
        return Recipe(
            steps=round(70 * math.sqrt(len(data))),
            learning_rate=(1e-2 if from_scratch else 5e-3) * min(32 / self.settings["width"], 1),
            weight_decay=0.0,
            shrinkage=_SHRINKAGE / len(data),
            settles=True,
            open_ended=True,
        )

    def configs_a_step(self, features: TileFeatures) -> int:
        return min(_whole_blocks(_STATES_A_STEP, features), _MOST_CONFIGS_A_STEP)

    def places(self, features: TileFeatures) -> Places:
        nodes = features.workers if len(features.workers) else np.arange(len(features.opcode))
        return Places(features.opcode[nodes], self.known_by(features.node_x[nodes] / 4, features.user_columns, nodes))

    def share_of(self, features: TileFeatures, trusts: np.ndarray) -> float:
        return _whole(trusts)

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
        features = self.features_of(pair)
        batch, trust = TileBatch.of([Sample(features, np.arange(2))]), _whole(self.trust.of(self.places(features)))
        shares, corrections = (part.cpu().numpy() for part in self._corrected(batch, trust * self._outputs(batch)))
        return term_parts(TILE_TERMS, features.log_seconds + corrections, (shares * np.exp(features.log_seconds)).T)


def _whole(trusts: np.ndarray) -> float:
    """A kernel is trusted as far as its strangest worker."""
    return float(trusts.min())


def _whole_blocks(states: int, features: TileFeatures) -> int:
    """The configs that make about this many states, and one block at least."""
    return max(states // max(len(features.workers), 1) // BLOCK, 1) * BLOCK
