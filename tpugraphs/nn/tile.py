"""The tile network: an embedding, message passing, and a ranking head.

For a kernel (one fused op of a program, which is what a tile graph holds) under one config:

    x_i   = TileConv^layers(NodeEmbedding(opcode, columns))_i       over all nodes, once for all configs
    s_w   = TileConv^layers(silu(x_w + W tile_w + b))_w             over the workers, for each config
    o     = gate * MLP(sum_w s_w / (2 sqrt(workers)), config_x, 3 * terms)      TileRankingHead
    score = log(analytical seconds) + log(time(terms * exp(clamp(o / 2, -8, 8))) / time(terms)) + o_offset / 50

`forward` gives the score less its first log. A **worker** is a node that fetches a tile or computes on one, and
`tile_w` describes that tile. Each term is how long the analytical model keeps one unit busy, such as HBM or the MXU, as
a share of its seconds. `config_x` has the config's 24 slots, its `CONFIG_INPUTS`, and the geometry of the tile that it
sets. Memory and compute overlap, so with `n` the 3-norm of the sums of their terms,

    time  = control + n + (memory + compute - n) / iterations       `exposed_times`

The gate is one number for the whole kernel: that of its least familiar worker, or 1 in training. The MLP's last layer
starts at 0, so the untrained network is the analytical model. The training loss is stated in `training/step.py`.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from typing_extensions import override

from tpugraphs._base.errors import check_integer
from tpugraphs.analytical.tile.timing import TILE_TERMS, exposed_times
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.tiles import TILE_SLOTS
from tpugraphs.nn import recipes
from tpugraphs.nn.conv import TileConv
from tpugraphs.nn.custom.layers import tile_conv
from tpugraphs.nn.custom.user_class import UserClass
from tpugraphs.nn.features.examples import ExampleSummary
from tpugraphs.nn.features.tile import CONFIG_INPUTS, NUM_NODE_COLUMNS, TILE_INPUTS, TileFeatures
from tpugraphs.nn.gate import Gate, GateNodes
from tpugraphs.nn.network import GNN_FEATURES, Network, NetworkOutput, NodeUpdates, Sample
from tpugraphs.nn.parts import Part, term_parts
from tpugraphs.nn.recipes import Recipe
from tpugraphs.nn.stored_weights import TILE_KEYS, Names
from tpugraphs.nn.tile_batch import TileBatch, configs_for_states

# What an output of 1 adds to a term's log, and to the score. Terms learn faster, as they carry over to other kernels.
_TERM_SCALE = 0.5
_OFFSET_SCALE = 0.02
# The log of a factor on a term lies within this of 0.
_MAX_LOG_FACTOR = 8.0
_LEVEL_WEIGHT = 3.0
# The head's inputs after the pooled state and the config's slots.
_HEAD_INPUTS = [
    *CONFIG_INPUTS,
    *(f"anchor: {name}" for name in TILE_INPUTS),
    *(f"share of {term}" for term in TILE_TERMS),
]
# A worker's state takes this much of a node update of an unshared module.
_WORK_PER_WORKER = 0.3


class TileGNN(Network):
    """The default network for tile graphs.

    Args:
        user_class: A user's subclass of `SharedGNN`, whose layer replaces `TileConv` and whose columns are added.
        width: The size of a state.
        layers: The number of message-passing layers over all nodes, and again over the workers.
        radius: The gate's radius, or None to let validation choose it.
        **user_settings: The arguments of the user's constructor.
    """

    arch = "gnn"
    kind = "tile"
    features = GNN_FEATURES
    calibrated = True
    gives_seconds = True
    reads_analytical_model = True
    graphs_a_step = 16
    stored_keys = TILE_KEYS
    names: ClassVar[Names] = {
        "inputs": {"geometry": [*TILE_INPUTS], "head.0": _HEAD_INPUTS},
        "outputs": {"last": [*TILE_TERMS, "offset"]},
    }
    gate: Gate

    def __init__(
        self,
        user_class: UserClass | None = None,
        /,
        width: int = 32,
        layers: int = 2,
        radius: float | None = None,
        **user_settings: Any,
    ) -> None:
        def new_conv() -> nn.Module:
            return tile_conv(self.user_module, width) if self.user_module is not None else TileConv(width)

        width = check_integer("width", width, 1, 4096)
        layers = check_integer("layers", layers, 0, 64)
        super().__init__(user_class, width=width, layers=layers, **user_settings, radius=radius)
        self.gate = Gate(radius)
        self.user_module = user_class.instantiate(self.settings) if user_class else None
        self.embedding = NodeEmbedding(width, self.num_user_columns)
        self.node_convs = nn.ModuleList(new_conv() for _ in range(layers))
        self.tile_embedding = nn.Linear(len(TILE_INPUTS), width)
        self.worker_convs = nn.ModuleList(new_conv() for _ in range(layers))
        self.head = TileRankingHead(width)
        nn.init.normal_(self.embedding.opcodes.weight, std=0.5)

    def forward(self, batch: TileBatch) -> NetworkOutput:
        """Score some configs of several kernels. Training, prediction and `explain` all call this.

        Args:
            batch: The kernels, with their configs in groups of 16.

        Returns:
            `scores`, (configs,): the log of each config's runtime over the analytical model's runtime for it.
            `costs`, (terms, configs): each term, as a share of the analytical model's runtime.
        """
        x = self.embedding(batch)[:, None]  # (nodes, 1, width): the same under every config
        for conv in self.node_convs:
            x = conv(x, batch.edges)

        tiles = self.tile_embedding(batch.tile_x).index_select(0, batch.worker_tile)
        x = silu(tiles + x.index_select(0, batch.worker_node))  # (workers, 16, width)
        for conv in self.worker_convs:
            x = conv(x, batch.worker_edges)
        return self.head(x, batch)

    # Prediction

    @override
    @torch.inference_mode()
    def gated_scores(self, features: TileFeatures, rows: np.ndarray, openness: np.ndarray) -> np.ndarray:
        size = configs_for_states(features, recipes.TILE_STATES_PER_PASS)
        samples = (Sample(features, rows[start : start + size]) for start in range(0, len(rows), size))
        scores = [self(TileBatch.of([sample], self.device, openness)).scores for sample in samples]
        return features.log_seconds[rows] + torch.cat(scores, dim=-1).cpu().numpy()

    @override
    @torch.inference_mode()
    def parts(self, pair: Graph) -> list[Part]:
        features = self.features_of(pair)
        openness = self.gate.openness(self.gate_nodes(features))
        output = self(TileBatch.of([Sample(features, np.arange(2))], self.device, openness))
        term_seconds = output.costs.cpu().numpy() * np.exp(features.log_seconds)
        return term_parts(TILE_TERMS, features.log_seconds + output.scores.cpu().numpy(), term_seconds.T)

    @override
    def gate_nodes(self, features: TileFeatures) -> GateNodes:
        ids = features.workers if len(features.workers) else np.arange(len(features.opcode))
        nodes = GateNodes(features.opcode[ids], features.node_x[ids] / 4)
        return nodes.with_user_columns(features.user_columns[ids]) if self.num_user_columns else nodes

    @override
    def graph_openness(self, features: TileFeatures, openness: np.ndarray) -> float:
        return float(openness.min())

    # Training

    @override
    def training_scores(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        corrections = self(TileBatch.of(samples, self.device)).scores
        # A ranking loss does not change if all scores of a kernel move together, so their mean is held at 0.
        by_kernel = corrections.split([len(sample.rows) for sample in samples])
        level_errors = torch.stack([of_kernel.mean() for of_kernel in by_kernel])
        analytical = np.concatenate([sample.features.log_seconds[sample.rows] for sample in samples])
        return self.tensor(analytical.astype(np.float32)) + corrections, _LEVEL_WEIGHT * level_errors.square().sum()

    @override
    def configs_a_step(self, features: TileFeatures) -> int:
        return min(configs_for_states(features, recipes.TILE_STATES_PER_STEP), recipes.MAX_TILE_CONFIGS_PER_STEP)

    @override
    def work(self, features: TileFeatures) -> NodeUpdates:
        return NodeUpdates(0, _WORK_PER_WORKER * len(features.workers))

    @override
    @classmethod
    def default_settings(cls, data: Sequence[ExampleSummary]) -> dict[str, Any]:
        return recipes.tile_settings(len(data))

    @override
    def recipe(self, data: Sequence[ExampleSummary], from_scratch: bool) -> Recipe:
        return recipes.tile_recipe(len(data), self.settings["width"], from_scratch)


class NodeEmbedding(nn.Module):
    """A kernel's nodes before any message: `x = E[opcode] + W_c columns + b + W_u user_columns`.

    Args:
        width: The size of a state.
        num_user_columns: How many columns the user's `node_features` gives.
    """

    def __init__(self, width: int, num_user_columns: int) -> None:
        super().__init__()
        if num_user_columns:
            self.user_columns = nn.Linear(num_user_columns, width, bias=False)
        self.opcodes = nn.Embedding(len(OPCODES), width)
        self.columns = nn.Linear(NUM_NODE_COLUMNS, width)

    def forward(self, batch: TileBatch) -> Tensor:
        """Embed every node.

        Args:
            batch: Only what no config bears on is read.

        Returns:
            (nodes, width).
        """
        x = self.opcodes(batch.opcode) + self.columns(batch.columns)
        return x if batch.user_columns is None else x + self.user_columns(batch.user_columns)


class TileRankingHead(nn.Module):
    """The ranking head: it pools a config's workers, and gives a factor on each term and an offset on the score.

    The gate multiplies the MLP's outputs, so a closed gate leaves the analytical model.

    Args:
        width: The size of a state.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(width + TILE_SLOTS + len(_HEAD_INPUTS), 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, 2 * width),
            nn.SiLU(),
        )
        self.output = nn.Linear(2 * width, len(TILE_TERMS) + 1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, batch: TileBatch) -> NetworkOutput:
        """Score each config.

        Args:
            x: (workers, 16, width) states.
            batch: It holds the terms and the gate.

        Returns:
            Scores of the shape (..., configs) and costs of the shape (..., terms, configs), where ... are the gate's
            dimensions.
        """
        inputs = torch.cat([_pool(x, batch), batch.config_x, 3 * batch.terms], dim=1)
        outputs = self.output(self.mlp(inputs))  # (configs, terms + 1)
        if batch.gate is None:
            return _rescale_terms(outputs, batch)
        if batch.gate.dim() == 0:
            return _rescale_terms(batch.gate * outputs, batch)
        scores, costs = zip(*(_rescale_terms(gate * outputs, batch) for gate in batch.gate), strict=True)
        return NetworkOutput(torch.stack(scores), torch.stack(costs))


def _pool(x: Tensor, batch: TileBatch) -> Tensor:
    """Return (configs, width). It lies between a mean, which loses one worker among many, and an unbounded sum."""
    sums = x.new_zeros(batch.num_groups, *x.shape[1:]).index_add_(0, batch.worker_group, x)
    workers = torch.bincount(batch.worker_group, minlength=batch.num_groups).clamp(1)
    pooled = sums * workers.rsqrt()[:, None, None] / 2
    return pooled.flatten(0, 1).index_select(0, batch.config_position)


def _rescale_terms(outputs: Tensor, batch: TileBatch) -> NetworkOutput:
    factors = (outputs[:, :-1] * _TERM_SCALE).clamp(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR).exp()
    terms = exposed_times((batch.terms * factors).T, batch.iterations)
    # The divisor is 1 but for rounding, which this cancels.
    ratio = terms.sum(dim=0) / exposed_times(batch.terms.T, batch.iterations).sum(dim=0)
    return NetworkOutput(ratio.log() + outputs[:, -1] * _OFFSET_SCALE, terms)
