"""The layout network: a cost for each term and each clash, as a share of the program's time.

A cost is a weighted sum of analytic bases. The network gives the weights, as factors on a starting point.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from tpugraphs.baselines.handmade.layout import (
    BASES,
    IS_OUTPUT,
    IS_RESHAPE,
    TENSOR_FEATURES,
    TERM_FEATURES,
    LayoutFeatures,
)
from tpugraphs.baselines.handmade.tables import cell_indices
from tpugraphs.legacy.encoder import Encoder
from tpugraphs.nn.scorer import Network, Sample, whole_number

# The logs of the starting weights of `BASES`, for the output of a convolution or dot, for that of a reshape, and
# for an operand. On a TPU, the autotuner's operand layouts seldom change anything, so theirs start below the
# floor. Layouts forced from JAX, as in the estimates, are more often paid for.
_START = [
    [[-1, -1, -1, 0, -6], [-1, -1, -1, -1, -6], [-7, -7, -7, -7, -7]],  # measured
    [[-1, -1, -1, -1, -3], [-1, -1, -1, -1, -3], [-3, -3, -3, -3, -3]],  # estimated
]
_CLASH_START = [-7.0, -3.0]
_RESHAPE, _OPERAND = 1, 2
# How much of what the estimates teach about reshapes is carried over to measured graphs.
_CARRIED = 0.5
# The furthest that the log of a weight can move from its start.
_REACH = 7.0
# A weight or a cost below its floor is exactly zero, so that configs which differ in nothing that matters tie.
_WEIGHT_FLOOR = [0.02, 0.005]
_COST_FLOOR = 3e-5
# Forcing a layout from JAX is never quite safe, so there this share of it stays, and the default wins near ties.
_LEAK = [0.0, 0.01]

# For each array of indices, the array that it points into.
_POINTS_INTO = {
    "edge_index": "opcode",
    "tensor_nodes": "opcode",
    "term_tensor": "tensor_x",
    "pair_tensors": "tensor_x",
}
_INPUTS = ("opcode", "node_x", "tensor_x", "term_x", "term_bases", *_POINTS_INTO)


class _LayoutData(Data):
    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> int:
        return len(self[_POINTS_INTO[key]]) if key in _POINTS_INTO else 0

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> int:
        return -1 if key in _POINTS_INTO else 0


class LayoutHead(Network):
    """Measured and estimated labels share all but the last layer. `layers` or `pairs` of 0 are ablations."""

    def __init__(self, width: int = 32, layers: int = 2, pairs: int = 1) -> None:
        super().__init__(
            width=whole_number("width", width, 1),
            layers=whole_number("layers", layers, 0),
            pairs=whole_number("pairs", pairs, 0, 1),
        )
        self.encoder = Encoder(width, layers)
        self.context = nn.Linear(2 * width, width, bias=False)
        self.tensors = nn.Linear(TENSOR_FEATURES, width)
        self.terms = nn.Linear(TERM_FEATURES, width, bias=False)
        self.term_hidden = _hidden(width, width)
        self.term_last = nn.Linear(width, int(np.size(_START)))
        self.pair_hidden = _hidden(2 * width, width)
        self.pair_last = nn.Linear(width, len(_CLASH_START))
        for layer in (self.context, self.term_last, self.pair_last):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def _weights(self, graphs: Sequence[LayoutFeatures]) -> tuple[Tensor, Tensor]:
        """The cost of each live term, and for each pair of tensors the price of a clash, in copies."""
        parts = [
            _LayoutData(
                num_nodes=len(it.opcode),
                source=self.tensor(np.full(len(it.tensor_x), it.estimated[0], dtype=np.int64)),
                **{key: self.tensor(getattr(it, key)) for key in _INPUTS},
            )
            for it in graphs
        ]
        data = Batch.from_data_list(parts) if len(parts) > 1 else parts[0]
        tensors = self.tensors(data.tensor_x)
        if self.settings["layers"]:
            nodes = self.encoder(data.opcode, data.node_x, data.edge_index)
            tensors = tensors + self.context(_side_by_side(nodes, data.tensor_nodes))
        floors, leaks = tensors.new_tensor([_WEIGHT_FLOOR, _LEAK])

        role = torch.where(data.tensor_x[:, IS_OUTPUT] > 0, data.tensor_x[:, IS_RESHAPE].long(), _OPERAND)
        role, source = role[data.term_tensor], data.source[data.term_tensor]
        hidden = self.term_hidden(tensors.index_select(0, data.term_tensor) + self.terms(data.term_x))
        outs = self.term_last(hidden).view(len(role), *np.shape(_START))
        measured, estimated = (
            outs.gather(2, role[:, None, None, None].expand(-1, 2, 1, len(BASES))).squeeze(2).unbind(1)
        )
        measured = measured + _CARRIED * (role == _RESHAPE)[:, None] * estimated
        out = torch.where(source[:, None] > 0, estimated, measured)
        weights = _factor(out, out.new_tensor(_START)[source, role])
        weights = _floored(weights, floors[source, None], leaks[source, None])
        terms = _floored((weights * data.term_bases).sum(dim=1), _COST_FLOOR, leaks[source])

        source = data.source[data.pair_tensors[0]]
        out = self.pair_last(self.pair_hidden(_side_by_side(tensors, data.pair_tensors)))
        prices = _factor(out, out.new_tensor(_CLASH_START)).gather(1, source[:, None]).squeeze(1)
        return terms, _floored(prices, floors[source], leaks[source]) * self.settings["pairs"]

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        graphs = [sample.features for sample in samples]
        terms, prices = self._weights(graphs)
        by_graph = zip(
            terms.split([len(it.live) for it in graphs]),
            prices.split([it.pair_tensors.shape[1] for it in graphs]),
            strict=True,
        )
        return torch.cat([self._look_up(it, *weights) for it, weights in zip(samples, by_graph, strict=True)])

    def _look_up(self, sample: Sample, terms: Tensor, prices: Tensor) -> Tensor:
        """`LayoutFeatures.scores` with gradients, less the cost of the nodes that never change."""
        it, wiring = sample.features, sample.features.wiring
        clashes = prices.index_select(0, self.tensor(it.clash_pair)) * self.tensor(it.clash_copy)
        switch = self.tensor(np.concatenate([wiring.switch[it.live], wiring.switch[len(it.terms) :]]))
        switches = terms.new_zeros(int(wiring.sizes[0])).index_add(0, switch, torch.cat([terms, clashes]))
        source, cell = self.tensor(wiring.spread)
        cells = terms.new_zeros(int(wiring.sizes[1])).index_add(0, cell, switches.index_select(0, source))
        read = self.tensor(cell_indices(wiring.tables, np.ascontiguousarray(it.options[sample.rows].T)))
        return cells.index_select(0, read.flatten()).view(read.shape).sum(dim=0)

    @torch.inference_mode()
    def costs(self, features: LayoutFeatures) -> tuple[np.ndarray, np.ndarray]:
        """The cost of each live term, and of each clash."""
        terms, prices = (it.cpu().double().numpy() for it in self._weights([features]))
        return terms, prices[features.clash_pair] * features.clash_copy

    def score_features(self, features: LayoutFeatures, rows: np.ndarray, search_prior: bool = False) -> np.ndarray:
        return features.tables(*self.costs(features)).scores(features.options[rows])


def _hidden(inputs: int, width: int) -> nn.Module:
    """The norm keeps a step of fine-tuning small, however long pre-training was."""
    return nn.Sequential(nn.SiLU(), nn.Linear(inputs, width), nn.SiLU(), nn.LayerNorm(width, elementwise_affine=False))


def _side_by_side(rows: Tensor, pairs: Tensor) -> Tensor:
    return torch.cat([rows.index_select(0, pairs[0]), rows.index_select(0, pairs[1])], dim=1)


def _factor(out: Tensor, start: Tensor) -> Tensor:
    return (start + _REACH * (out / _REACH).tanh()).exp()


def _floored(values: Tensor, floor: Tensor | float, leak: Tensor) -> Tensor:
    """The gradient passes as if there were no floor, so that what is below it can still rise."""
    return values - (values * (values < floor) * (1 - leak)).detach()
