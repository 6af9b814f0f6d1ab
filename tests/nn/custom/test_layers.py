"""Users' convs on shared states, against PyG's ordinary call on every config's own graph."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.nn.functional import layer_norm, one_hot, silu
from torch_geometric.utils import degree

import tpugraphs as tg
from scripts.simulate import Builder, layout_graph, tile_graph
from tests.nn.test_layout import PROGRAMS, retied
from tpugraphs.data.tuning_protobuf import read_tuning_data
from tpugraphs.graph.candidates import draw_candidates
from tpugraphs.nn import own_layer
from tpugraphs.nn.features.layout_inputs import SiteFeatures, situation_inputs
from tpugraphs.nn.layout import LayoutGnn
from tpugraphs.nn.rounds import Wires
from tpugraphs.nn.scorer import Sample, build
from tpugraphs.nn.tile import TileGnn
from tpugraphs.nn.wrapping import COLUMNS, subclass

# Each with what it is told of the edges.
CONVS = {
    "sage": (lambda width: pyg.SAGEConv(width, width, aggr=["sum", "max"]), None),
    "gat": (lambda width: pyg.GATConv(width, width // 2, heads=2), None),
    "gatv2": (lambda width: pyg.GATv2Conv(width, width, edge_dim=3), "edge_attr"),
    "gin": (lambda width: pyg.GINConv(pyg.MLP([width] * 3, norm=None), train_eps=True), None),
    "transformer": (lambda width: pyg.TransformerConv(width, width, edge_dim=-1), "edge_attr"),
    "transformer without edges": (lambda width: pyg.TransformerConv(width, width), None),
    "gine": (lambda width: pyg.GINEConv(nn.Linear(width, width), edge_dim=3), "edge_attr"),
    "crystal": (lambda width: pyg.CGConv(width), None),
    "relational": (lambda width: pyg.FastRGCNConv(width, width, 3), "edge_type"),
}


def with_layer(make):
    return type("Mine", (tg.pyg.SharedGNN,), {"layer": lambda self, width: make(width)})


def lively(make, base=LayoutGnn, layers=2):
    """With a column that parts some like nodes."""

    class Mine(with_layer(make)):
        def node_features(self, graph):
            return np.arange(graph.num_nodes)[:, None] % 7 == 0

    network = build(subclass(base, "mine", Mine), {"width": 8, "layers": layers, COLUMNS: 1})
    for weight in (network.heads if base is LayoutGnn else network.last).parameters():
        nn.init.normal_(weight, std=0.2, generator=torch.Generator().manual_seed(0))
    return network


def plain_conv(layer, x, edge_index, edge_type, told):
    given = {"edge_attr": one_hot(edge_type, 3).to(x), "edge_type": edge_type}
    return layer.conv(x, edge_index, **({told: given[told]} if told else {})) + layer.own(x)


def plain_score(network, features, config, told):
    seen = SiteFeatures(features.pricing, features.pricing.under(features.options[config]))
    inputs, shares = map(network.floats, (situation_inputs(seen, features.static_inputs), seen.costs))
    hidden = network.first_states(features, np.arange(len(features.node_ids)), network.situations(inputs))
    edges = torch.from_numpy(features.nodes.edge_index), torch.from_numpy(features.nodes.edge_type)
    for layer in network.layers:
        heard = silu(plain_conv(layer, layer_norm(hidden, hidden.shape[1:]), *edges, told))
        hidden = heard if layer is network.layers[-1] else hidden + heard
    total = network.site_costs(features, hidden[: len(shares)], shares, None)[0].sum()
    return (total + (-0.95 - total).relu().detach()).log1p()


def assert_like_a_plain_pass(network, graph, rows, told):
    features, weights = network.double().features_of(graph), torch.linspace(1, 2, len(rows), dtype=torch.float64)
    shared = network([Sample(features, rows)])
    plain = torch.stack([plain_score(network, features, row, told) for row in rows])
    assert plain.std() > 1e-5
    torch.testing.assert_close(shared, plain, rtol=1e-6, atol=1e-8)
    gradients = (
        torch.autograd.grad(scores @ weights, list(network.parameters()), materialize_grads=True)
        for scores in (shared, plain)
    )
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", CONVS)
def test_a_conv_gives_the_scores_and_gradients_of_a_plain_pass(name, monkeypatch):
    (make, told), random = CONVS[name], np.random.default_rng(0)
    graphs = [draw_candidates("program", PROGRAMS[number].program, 24) for number in (3, 60, 110)]
    graphs.append(retied(layout_graph(configurable=12, configs=24), random))
    for graph, layers, edges in zip(graphs, (2, 1, 3, 2), (10**6, 10**6, 200, 40), strict=True):
        monkeypatch.setattr(own_layer, "_EDGES_A_CALL", edges)
        assert_like_a_plain_pass(lively(make, layers=layers), graph, random.permutation(graph.num_configs)[:6], told)


@pytest.mark.parametrize("name", ["gin", "gatv2"])
def test_so_it_does_on_a_real_graph_where_like_messages_repeat(real_data, name):
    graph, (make, told) = (
        tg.load(real_data / "npz/layout/xla/default/train/mask_rcnn_batch_16_bf16_img1024.npz"),
        CONVS[name],
    )
    network, rows = lively(make), np.array([7, 3000, 4001])
    assert next(network.features_of(graph).states(rows, 2)).shared.blocks[0].repeats.max() > 1
    assert_like_a_plain_pass(network, graph, rows, told)


@pytest.mark.parametrize("name", CONVS)
def test_a_round_of_the_tile_network_is_the_conv_on_each_configs_graph(name):
    make, told = CONVS[name]
    own_round, x = lively(make, TileGnn).worker_rounds[0], torch.randn(4, 3, 8, generator=torch.Generator())
    wires = Wires(np.array([[2, 2, 3], [0, 1, 2]]), np.array([False, True, False]), nodes=4, configs=3)
    edges = torch.tensor([[0, 1, 2, 2, 2, 3], [2, 2, 3, 0, 1, 2]]), torch.tensor([0, 1, 0, 2, 2, 2])
    plain = [each + silu(plain_conv(own_round.layer, layer_norm(each, [8]), *edges, told)) for each in x.unbind(1)]
    torch.testing.assert_close(own_round(x, wires), torch.stack(plain, dim=1))


def test_a_real_kernels_convolution_hears_one_kernel_among_its_operands(real_data):
    kernels = read_tuning_data((real_data / "pb/op_tuning_data.pb").read_bytes(), "sample")[:8]
    convolving = [it for it in kernels if any(it.node(node).convolution for node in range(it.num_nodes))]
    assert convolving
    for kernel in convolving:
        features = TileGnn.features.of(kernel)
        ((consumer, producer),) = features.edges.T[features.is_kernel]
        roles = kernel.node(consumer).convolution
        assert (
            kernel.node(producer).shape[roles.kernel_output_feature]
            == kernel.node(consumer).shape[roles.output_feature]
        )
        assert features.workers[features.worker_edges[0, features.worker_is_kernel]].tolist() == [consumer]


def test_a_tile_score_depends_on_its_kernel_and_config_alone():
    network, graphs = lively(CONVS["gatv2"][0], TileGnn), [tile_graph(1, configs=19), tile_graph(2, nodes=1, configs=3)]
    together = network([Sample(network.features_of(graph), np.arange(graph.num_configs)) for graph in graphs])
    singly = [network.score(graph.select([config]))[0] for graph in graphs for config in range(graph.num_configs)]
    np.testing.assert_allclose(together.detach(), singly, atol=1e-4)


def test_the_default_layer_is_the_same_when_a_users_layer_holds_it():
    network = lively(tg.pyg.SharedGNN().layer)
    (states,) = network.features_of(layout_graph()).states(np.arange(9), 2)
    conv, hop, x = (
        network.layers[0],
        states.shared.blocks[0],
        torch.linspace(-1, 1, len(states.shared.node) * 8).view(-1, 8),
    )
    (block,) = hop.chunks(10**6)
    called = conv((x[block.sources], x[hop.root]), torch.tensor(block.edge_index), torch.tensor(block.edge_type))
    torch.testing.assert_close(called, conv.over(x, hop))


def test_scoring_gives_a_conv_a_bounded_number_of_edges(monkeypatch):
    monkeypatch.setattr(own_layer, "_EDGES_A_CALL", 100)
    network, edges = lively(CONVS["sage"][0]), []
    network.layers[0].conv.register_forward_hook(lambda conv, given, output: edges.append(given[1].shape[1]))
    network.score(layout_graph(configurable=12, knobs=12))
    assert max(edges) < 110 < sum(edges) / 5


@pytest.mark.parametrize("name", CONVS)
def test_a_site_with_no_neighbour_hears_nothing(name):
    builder = Builder()
    builder.add("reshape", (8, 256))
    graph, (make, told) = layout_graph(nodes=3, configurable=1, knobs=1, configs=8), CONVS[name]
    graph = replace(graph, program=builder.program(), knobs=replace(graph.knobs, node_ids=np.array([0])))
    assert_like_a_plain_pass(lively(make), graph, np.arange(8), told)


class Then(nn.Module):
    """A conv and then another module, behind a gate that starts shut."""

    def __init__(self, width, module):
        super().__init__()
        self.conv, self.module, self.gate = pyg.SAGEConv(width, width), module, nn.Parameter(torch.zeros(()))

    def forward(self, x, edge_index):
        return self.gate * self.module(self.conv(x, edge_index))


class ByDegree(pyg.GraphConv):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index, 1 / degree(edge_index[0])[edge_index[0]])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda width: ByDegree(width, width), "differ from those of a plain pass.*sender's degree"),
        (lambda width: pyg.SAGEConv(width, width, aggr="lstm"), "order of the edges"),
        (lambda width: pyg.GCNConv(width, width), "bipartite.*sender's degree"),
        (lambda width: Then(width, nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(width))), "batch norm"),
        (lambda width: Then(width, pyg.GraphNorm(width)), "norm over the nodes"),
    ],
)
def test_a_layer_that_breaks_the_sharing_is_refused_before_a_graph_is_read(make, cause, tmp_path):
    with pytest.raises(tg.InputError, match=rf"Mine\.layer.*{cause}.*plain route"):
        tg.train([tmp_path / "never-read.npz"], arch=with_layer(make), out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_dropout_is_drawn_once_for_a_state_and_is_off_in_scoring():
    def make(width):
        return Then(width, nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.5)))

    graph = layout_graph()
    model = tg.train([graph], arch=with_layer(make), steps=5)
    np.testing.assert_array_equal(model.predict(graph), model.predict(graph))
    network = model.ensembles["layout"].scorers[0].train()
    sample = Sample(network.features_of(graph), np.array([5, 5, 9]))
    first, second = network([sample]), network([sample])
    assert first[0] == first[1] != second[0]


class Handing(pyg.GATv2Conv):
    def forward(self, *arguments, **keywords):
        return super().forward(*arguments, **keywords).relu()


def test_keywords_are_handed_on_and_a_spectral_norm_keeps_the_sharing():
    assert lively(lambda width: Handing(width, width, edge_dim=3)).layers[0].arguments == {"edge_attr"}
    assert lively(lambda width: Handing(width, width)).layers[0].arguments == set()
    normed = with_layer(lambda width: Then(width, nn.utils.parametrizations.spectral_norm(nn.Linear(width, width))))
    assert tg.train([layout_graph()], arch=normed, steps=2).metrics[-1]["step"] == 2


def calling(forward):
    return lambda width: type("Own", (nn.Module,), {"forward": staticmethod(forward)})()


class Spoiled(pyg.SAGEConv):
    def forward(self, x, edge_index):
        heard = super().forward(x, edge_index)
        return heard * torch.nan if len(heard) > 60 else heard


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda width: None, "must return a PyG conv.*not NoneType"),
        (lambda width: pyg.SAGEConv, "not the class SAGEConv"),
        (lambda width: 1 / 0, "ZeroDivisionError"),
        (lambda width: pyg.SAGEConv(width, 5), r"returned the shape \(3, 5\)"),
        (lambda width: pyg.GATConv(width, width, heads=4), "concat=False"),
        (lambda width: pyg.GATv2Conv(width, width, edge_dim=1), "edge_attr has 3"),
        (lambda width: pyg.GENConv(width, width, norm=None, edge_dim=1), "edge_attr has 3"),
        (calling(lambda x, edge_index: x + 1), "x is a pair"),
        (calling(lambda x, edge_index: x[1].relu_()), "in place"),
        (
            calling(lambda x, edge_index, edge_attr=None: x[1] if edge_attr is None else x[1] @ edge_attr),
            "edge_attr has 3",
        ),
        (lambda width, conv=pyg.SAGEConv(32, 32): conv, "must make its conv"),  # noqa: B008
        (lambda width: Spoiled(width, width), "returned NaN"),
    ],
)
def test_a_mistake_names_the_method(make, cause):
    with pytest.raises(tg.InputError, match=rf"Mine\.layer.*{cause}"):
        tg.train([layout_graph()], arch=with_layer(make), steps=2)
