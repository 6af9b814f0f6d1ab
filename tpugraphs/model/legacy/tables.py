"""`tables`, the retired architecture of format 1: small networks that weigh hand-made costs.

Its runs are scored, and never trained. The names of the modules' attributes are keys in the stored weights.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import DirGNNConv, SAGEConv
from typing_extensions import override

from tpugraphs._base.errors import check_integer
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.opcodes import OPCODE_IDS, OPCODES
from tpugraphs.graph.program import Program
from tpugraphs.model.legacy import tables_inputs as inputs
from tpugraphs.nn.baselines.handmade.geometry import Geometry
from tpugraphs.nn.baselines.handmade.layout import ForcedLayouts
from tpugraphs.nn.baselines.handmade.tile import TIME_PARTS, inputs_and_log_times
from tpugraphs.nn.features.nodes import prune
from tpugraphs.nn.parts import Part, node_part, term_parts
from tpugraphs.nn.scorer import Scorer

# Each of these tables is indexed first by `mandatory`: 0 for layouts that are the autotuner's hints, 1 for mandatory.
# The initial log weight of each hand-made cost, by the tensor's role: the output of a convolution or dot, the output of
# a reshape, or an operand. The network predicts an offset from it.
_INITIAL_LOG_WEIGHTS = [
    [[-1, -1, -1, 0, -6], [-1, -1, -1, -1, -6], [-7, -7, -7, -7, -7]],
    [[-1, -1, -1, -1, -3], [-1, -1, -1, -1, -3], [-3, -3, -3, -3, -3]],
]
_INITIAL_LOG_CLASH_WEIGHTS = [-7.0, -3.0]
# Of a weight or a cost below its floor, only the fraction `_LEAK` stays.
_WEIGHT_FLOOR = [0.02, 0.005]
_LEAK = [0.0, 0.01]

_COST_FLOOR = 3e-5
# The second and the third role.
_RESHAPE = 1
_OPERAND = 2


class _TablesEncoder(nn.Module):
    """A residual GraphSAGE over both directions of the edges."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.opcodes = nn.Embedding(len(OPCODES), width)
        self.nodes = nn.Linear(inputs.NODE_INPUTS, width)
        self.layers = nn.ModuleList(DirGNNConv(SAGEConv(width, width, root_weight=False)) for _ in range(layers))

    def forward(self, program: Program, nodes: np.ndarray, edges: np.ndarray) -> Tensor:
        """Return (nodes, width) embeddings of these node ids, joined by (2, edges) `edges` between their positions."""
        features = torch.tensor(inputs.node_inputs(program, Geometry.of(program), nodes))
        x = self.opcodes(torch.tensor(program.node_opcode[nodes]).long()) + self.nodes(features)
        for layer in self.layers:
            x = x + nn.functional.silu(layer(x, torch.tensor(edges.copy())))
        return x


class _TablesScorer(Scorer):
    """What the layout and the tile scorer have in common: their name and their encoder."""

    arch = "tables"
    calibrated = True

    def __init__(self, width: int, layers: int, **settings: int) -> None:
        super().__init__(width=check_integer("width", width, 1), layers=check_integer("layers", layers, 0), **settings)
        self.encoder = _TablesEncoder(width, layers)


class LayoutTables(_TablesScorer):
    """A layout scorer that sums a cost for each forced layout, and one for each clash between two of them.

    Args:
        width: The size of the embeddings.
        layers: The number of message-passing layers.
        pairs: A factor on the clashes' costs: 0 ignores them.
    """

    def __init__(self, width: int, layers: int, pairs: int) -> None:
        super().__init__(width, layers, pairs=check_integer("pairs", pairs, 0))
        self.context = nn.Linear(2 * width, width, bias=False)
        self.tensors = nn.Linear(inputs.TENSOR_INPUTS, width)
        self.terms = nn.Linear(inputs.FORCED_LAYOUT_INPUTS, width, bias=False)
        self.term_hidden = _hidden_layer(width, width)
        self.term_last = nn.Linear(width, int(np.size(_INITIAL_LOG_WEIGHTS)))
        self.pair_hidden = _hidden_layer(2 * width, width)
        self.pair_last = nn.Linear(width, len(_INITIAL_LOG_CLASH_WEIGHTS))

    @override
    def score(self, graph: Graph) -> np.ndarray:
        assert isinstance(graph, LayoutGraph)
        forcings = ForcedLayouts.of(graph)
        costs, clash_costs = self.costs(forcings)
        return forcings.totals(costs) + forcings.clash_totals(clash_costs)

    @override
    def parts(self, pair: Graph) -> list[Part]:
        assert isinstance(pair, LayoutGraph)
        forcings = ForcedLayouts.of(pair)
        costs, clash_costs = self.costs(forcings)
        knobs = pair.knobs
        # The extra last option is that of the nodes that never change.
        options = (np.append(knobs.option_starts + row, knobs.option_counts.sum()) for row in knobs.options)
        before, after = (forcings.options[:, chosen].sum(axis=1) for chosen in options)
        left, right, _ = forcings.clashes
        clash_changes = clash_costs * (after[left] * after[right] - before[left] * before[right])
        changes = np.r_[costs * (after - before), clash_changes]

        # A clash is charged to the node that reads the tensor.
        node_positions = np.r_[forcings.tensor, forcings.tensor[right]] // 3
        by_node = np.bincount(node_positions, changes, len(knobs.node_ids))
        configs = (pair.config(0), pair.config(1))
        changed = zip(knobs.node_ids[by_node != 0].tolist(), by_node[by_node != 0].tolist(), strict=True)
        return [node_part(pair, configs, (node,), cost) for node, cost in changed]

    @torch.inference_mode()
    def costs(self, forcings: ForcedLayouts) -> tuple[np.ndarray, np.ndarray]:
        """Predict the costs that a config's score is the sum of.

        Args:
            forcings: The layouts that a graph's options force, with their hand-made costs.

        Returns:
            The (forcings,) cost of each forced layout and the (clashes,) cost of each clash, as fractions of the
            program's time.
        """
        embeddings = self._embed_tensors(forcings)
        return self._forcing_costs(forcings, embeddings), self._clash_costs(forcings, embeddings)

    def _embed_tensors(self, forcings: ForcedLayouts) -> Tensor:
        """Return (tensors, width): each tensor's features, and the embeddings of its node and its producer."""
        graph = forcings.graph
        tensors = forcings.tensors
        embeddings = self.tensors(torch.tensor(inputs.tensor_inputs(graph.program, forcings.geometry, tensors)))
        if not self.settings["layers"]:
            return embeddings
        nodes, edges, positions = prune(graph.program, graph.knobs.node_ids, hops=2)
        encoded = self.encoder(graph.program, nodes, edges)
        context = torch.cat([encoded[positions[tensors.node]], encoded[positions[tensors.holder]]], dim=1)
        return embeddings + self.context(context)

    def _forcing_costs(self, forcings: ForcedLayouts, embeddings: Tensor) -> np.ndarray:
        mandatory = int(forcings.graph.mandatory)
        tensor = forcings.tensor
        is_reshape = forcings.graph.program.node_opcode[forcings.tensors.node[tensor]] == OPCODE_IDS["reshape"]
        role = np.where(tensor % 3 == 0, is_reshape, _OPERAND)

        hidden = self.term_hidden(embeddings[tensor] + self.terms(torch.tensor(inputs.forced_layout_inputs(forcings))))
        outputs = self.term_last(hidden).view(len(role), *np.shape(_INITIAL_LOG_WEIGHTS))
        as_hint, as_mandatory = outputs[np.arange(len(role)), :, role].unbind(1)
        offsets = as_mandatory if mandatory else as_hint + 0.5 * torch.tensor(role == _RESHAPE)[:, None] * as_mandatory

        weights = _weight(offsets, torch.tensor(_INITIAL_LOG_WEIGHTS[mandatory])[role], mandatory)
        handmade_costs = torch.tensor(np.column_stack(list(forcings.costs.values())))
        costs = (weights * handmade_costs).sum(dim=1)
        return _floored(costs, _COST_FLOOR, mandatory).double().numpy()

    def _clash_costs(self, forcings: ForcedLayouts, embeddings: Tensor) -> np.ndarray:
        mandatory = int(forcings.graph.mandatory)
        pairs = torch.cat([embeddings[side] for side in forcings.tensors.pairs(len(forcings.graph.program))], dim=1)
        offsets = self.pair_last(self.pair_hidden(pairs))[:, mandatory]
        weights = _weight(offsets, _INITIAL_LOG_CLASH_WEIGHTS[mandatory], mandatory)
        _, _, pair_of_clash = forcings.clashes
        return weights.double().numpy()[pair_of_clash] * forcings.clash_copies * self.settings["pairs"]


class TileTables(_TablesScorer):
    """A tile scorer that corrects each of a kernel's hand-made times by a learned factor, and adds them up.

    Args:
        width: The size of the embeddings.
        layers: The number of message-passing layers.
    """

    def __init__(self, width: int, layers: int) -> None:
        super().__init__(width, layers)
        self.context = nn.Linear(width, width, bias=False)
        self.configs = nn.Linear(inputs.CONFIG_INPUTS, width)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.last = nn.Linear(width, len(TIME_PARTS) + 1)

    @override
    def score(self, graph: Graph) -> np.ndarray:
        scores, _ = self._scores_and_times(graph)
        return scores

    @override
    def parts(self, pair: Graph) -> list[Part]:
        return term_parts(TIME_PARTS, *self._scores_and_times(pair))

    @torch.inference_mode()
    def _scores_and_times(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Return the (configs,) scores, and the (configs, terms) corrected times."""
        assert isinstance(graph, TileGraph)
        features, log_times = map(torch.tensor, inputs_and_log_times(graph))
        nodes = self.encoder(graph.program, np.arange(graph.num_nodes), graph.program.edge_index.T[::-1])
        output = self.last(self.hidden(self.configs(features) + self.context(nodes.mean(dim=0))))
        log_times = log_times + output[:, :-1] / 4

        # Transfers and the MXU, with two terms each, overlap: together they take the root of the sum of their squares.
        overlapping = log_times[:, 2:].unflatten(1, (2, 2))
        totals = overlapping.logsumexp(dim=2, keepdim=True)
        log_norm = (2 * totals).logsumexp(dim=1, keepdim=True) / 2
        log_times[:, 2:] = (overlapping + totals - log_norm).flatten(1)

        scores = log_times.logsumexp(dim=1) + output[:, -1] / 16
        return scores.double().numpy(), log_times.double().exp().numpy()


def _hidden_layer(in_features: int, width: int) -> nn.Module:
    norm = nn.LayerNorm(width, elementwise_affine=False)
    return nn.Sequential(nn.SiLU(), nn.Linear(in_features, width), nn.SiLU(), norm)


def _weight(offset: Tensor, initial_log_weight: Tensor | float, mandatory: int) -> Tensor:
    """Return a positive weight whose log is within 7 of its initial value."""
    log_weight = initial_log_weight + 7 * (offset / 7).tanh()
    return _floored(log_weight.exp(), _WEIGHT_FLOOR[mandatory], mandatory)


def _floored(values: Tensor, floor: float, mandatory: int) -> Tensor:
    return values - values * (values < floor) * (1 - _LEAK[mandatory])
