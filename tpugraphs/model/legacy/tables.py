"""`tables`, the model of format 1: networks that weigh hand-made costs. Its runs are scored, and never trained."""

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import DirGNNConv, SAGEConv

from tpugraphs._base.errors import whole_number
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.opcodes import OPCODE_IDS, OPCODES
from tpugraphs.graph.program import Program
from tpugraphs.model.legacy import tables_inputs as inputs
from tpugraphs.nn.baselines.handmade.geometry import Geometry
from tpugraphs.nn.baselines.handmade.layout import Forcings
from tpugraphs.nn.baselines.handmade.tile import BASES, config_columns
from tpugraphs.nn.features.pruning import prune
from tpugraphs.nn.parts import Part, node_part, term_parts
from tpugraphs.nn.scorer import Scorer

# The logs of the weights that the network moves from: of each cost, for the output of a convolution or dot, for that
# of a reshape, and for an operand. Each of these lists is for the autotuner's wishes, and then for obeyed layouts.
_START = [
    [[-1, -1, -1, 0, -6], [-1, -1, -1, -1, -6], [-7, -7, -7, -7, -7]],
    [[-1, -1, -1, -1, -3], [-1, -1, -1, -1, -3], [-3, -3, -3, -3, -3]],
]
_CLASH_START = [-7.0, -3.0]
# Of a weight or a cost below its floor, only the share `_LEAK` stays.
_WEIGHT_FLOOR, _COST_FLOOR, _LEAK = [0.02, 0.005], 3e-5, [0.0, 0.01]
_RESHAPE, _OPERAND = 1, 2


class _Encoder(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.opcodes, self.nodes = nn.Embedding(len(OPCODES), width), nn.Linear(inputs.NODE_INPUTS, width)
        self.layers = nn.ModuleList(DirGNNConv(SAGEConv(width, width, root_weight=False)) for _ in range(layers))

    def forward(self, program: Program, nodes: np.ndarray, edges: np.ndarray) -> Tensor:
        given = torch.tensor(inputs.node_inputs(program, Geometry.of(program), nodes))
        hidden = self.opcodes(torch.tensor(program.node_opcode[nodes]).long()) + self.nodes(given)
        for layer in self.layers:
            hidden = hidden + nn.functional.silu(layer(hidden, torch.tensor(edges.copy())))
        return hidden


class _Tables(Scorer):
    arch = "tables"
    calibrated = True

    def __init__(self, width: int, layers: int, **settings: int) -> None:
        super().__init__(width=whole_number("width", width, 1), layers=whole_number("layers", layers, 0), **settings)
        self.encoder = _Encoder(width, layers)


class LayoutTables(_Tables):
    def __init__(self, width: int, layers: int, pairs: int) -> None:
        super().__init__(width, layers, pairs=whole_number("pairs", pairs, 0))
        self.context = nn.Linear(2 * width, width, bias=False)
        self.tensors = nn.Linear(inputs.TENSOR_INPUTS, width)
        self.terms = nn.Linear(inputs.FORCING_INPUTS, width, bias=False)
        self.term_hidden, self.term_last = _hidden(width, width), nn.Linear(width, int(np.size(_START)))
        self.pair_hidden, self.pair_last = _hidden(2 * width, width), nn.Linear(width, len(_CLASH_START))

    @torch.inference_mode()
    def costs(self, forcings: Forcings) -> tuple[np.ndarray, np.ndarray]:
        """Of each forcing, and of each clash."""
        graph, known, tensor = forcings.graph, forcings.tensors, forcings.tensor
        program, mandatory = graph.program, int(graph.mandatory)
        tensors = self.tensors(torch.tensor(inputs.tensor_inputs(program, forcings.geometry, known)))
        if self.settings["layers"]:
            nodes, edges, numbers = prune(program, graph.knobs.node_ids, hops=2)
            encoded = self.encoder(program, nodes, edges)
            tensors = tensors + self.context(torch.cat([encoded[numbers[it]] for it in (known.node, known.holder)], 1))

        role = np.where(tensor % 3 == 0, program.node_opcode[known.node[tensor]] == OPCODE_IDS["reshape"], _OPERAND)
        hidden = self.term_hidden(tensors[tensor] + self.terms(torch.tensor(inputs.forcing_inputs(forcings))))
        outputs = self.term_last(hidden).view(len(role), *np.shape(_START))
        as_wish, as_obeyed = outputs[np.arange(len(role)), :, role].unbind(1)
        output = as_obeyed if mandatory else as_wish + 0.5 * torch.tensor(role == _RESHAPE)[:, None] * as_obeyed
        weights = _weight(output, torch.tensor(_START[mandatory])[role], mandatory)
        costs = (weights * torch.tensor(np.column_stack(list(forcings.costs.values())))).sum(dim=1)

        pairs = torch.cat([tensors[side] for side in known.pairs(len(program))], dim=1)
        prices = _weight(self.pair_last(self.pair_hidden(pairs))[:, mandatory], _CLASH_START[mandatory], mandatory)
        clashes = prices.double().numpy()[forcings.clashes[2]] * forcings.clash_copies * self.settings["pairs"]
        return _floored(costs, _COST_FLOOR, mandatory).double().numpy(), clashes

    def score(self, graph: Graph) -> np.ndarray:
        assert isinstance(graph, LayoutGraph)
        costs, clashes = self.costs(forcings := Forcings.of(graph))
        return forcings.totals(costs) + forcings.clash_totals(clashes)

    def parts(self, pair: Graph) -> list[Part]:
        """By node. A clash is charged to the node that reads the tensor."""
        assert isinstance(pair, LayoutGraph)
        costs, clashes = self.costs(forcings := Forcings.of(pair))
        knobs, (left, right, _) = pair.knobs, forcings.clashes
        chosen = (np.append(knobs.option_starts + row, knobs.option_counts.sum()) for row in knobs.options)
        before, after = (forcings.options[:, options].sum(axis=1) for options in chosen)
        changes = np.r_[costs * (after - before), clashes * (after[left] * after[right] - before[left] * before[right])]
        by_node = np.bincount(np.r_[forcings.tensor, forcings.tensor[right]] // 3, changes, len(knobs.node_ids))
        configs = pair.config(0), pair.config(1)
        changed = zip(knobs.node_ids[by_node != 0].tolist(), by_node[by_node != 0].tolist(), strict=True)
        return [node_part(pair, configs, (node,), cost) for node, cost in changed]


def _hidden(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.SiLU(), nn.Linear(inputs, width), nn.SiLU(), nn.LayerNorm(width, elementwise_affine=False))


def _weight(output: Tensor, start: Tensor | float, mandatory: int) -> Tensor:
    return _floored((start + 7 * (output / 7).tanh()).exp(), _WEIGHT_FLOOR[mandatory], mandatory)


def _floored(values: Tensor, floor: float, mandatory: int) -> Tensor:
    return values - values * (values < floor) * (1 - _LEAK[mandatory])


class TileTables(_Tables):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__(width, layers)
        self.context, self.configs = nn.Linear(width, width, bias=False), nn.Linear(inputs.CONFIG_INPUTS, width)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.last = nn.Linear(width, len(BASES) + 1)

    @torch.inference_mode()
    def _scores_and_times(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(graph, TileGraph)
        facts, log_times = map(torch.tensor, config_columns(graph))
        nodes = self.encoder(graph.program, np.arange(graph.num_nodes), graph.program.edge_index.T[::-1])
        output = self.last(self.hidden(self.configs(facts) + self.context(nodes.mean(dim=0))))
        log_times = log_times + output[:, :-1] / 4
        # Transfers and the matrix unit work at the same time, and together take the root of the sum of their squares.
        units = log_times[:, 2:].unflatten(1, (2, 2))
        totals = units.logsumexp(dim=2, keepdim=True)
        log_times[:, 2:] = (units + totals - (2 * totals).logsumexp(dim=1, keepdim=True) / 2).flatten(1)
        return (log_times.logsumexp(dim=1) + output[:, -1] / 16).double().numpy(), log_times.double().exp().numpy()

    def score(self, graph: Graph) -> np.ndarray:
        return self._scores_and_times(graph)[0]

    def parts(self, pair: Graph) -> list[Part]:
        return term_parts(BASES, *self._scores_and_times(pair))
