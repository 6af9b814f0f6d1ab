"""Users' convs on shared states, against PyG's ordinary call on every config's own graph."""

import functools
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
from tests.nn.test_layout import PROGRAMS, assert_same_scores_and_gradients, retied, unshared_score
from tpugraphs.data.tuning_protobuf import read_tuning_data
from tpugraphs.graph.candidates import draw_candidates
from tpugraphs.nn.conv import TileEdges
from tpugraphs.nn.custom.user_class import NUM_USER_COLUMNS, UserClass
from tpugraphs.nn.layout import LayoutGNN
from tpugraphs.nn.network import Sample
from tpugraphs.nn.scorer import Architecture
from tpugraphs.nn.tile import TileGNN

# Each with the argument that it takes for the edges.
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


def with_random_head(make, base=LayoutGNN, layers=2):
    """With a column that parts some like nodes."""

    class Mine(with_layer(make)):
        def node_features(self, graph):
            return np.arange(graph.num_nodes)[:, None] % 7 == 0

    network = Architecture(base, UserClass.of("mine", Mine)).build({"width": 8, "layers": layers, NUM_USER_COLUMNS: 1})
    for weight in (network.head if base is LayoutGNN else network.head.output).parameters():
        nn.init.normal_(weight, std=0.2, generator=torch.Generator().manual_seed(0))
    return network


def unshared_conv(layer, x, edge_index, edge_type, argument):
    of_edges = {"edge_attr": one_hot(edge_type, 3).to(x), "edge_type": edge_type}
    keywords = {argument: of_edges[argument]} if argument else {}
    return layer.conv(x, edge_index, **keywords) + layer.root(x)


def assert_like_an_unshared_pass(network, graph, rows, argument):
    features = network.double().features_of(graph)
    shared, _ = network.training_scores([Sample(features, rows)])
    run_conv = functools.partial(unshared_conv, argument=argument)
    unshared = torch.stack([unshared_score(network, features, row, run_conv=run_conv) for row in rows])
    assert unshared.std() > 1e-5
    assert_same_scores_and_gradients(network, shared, unshared)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONVS)
def test_a_conv_gives_the_scores_and_gradients_of_an_unshared_pass(name, monkeypatch):
    (make, argument) = CONVS[name]
    random = np.random.default_rng(0)
    graphs = [draw_candidates("program", PROGRAMS[number].program, 24) for number in (3, 60, 110)]
    graphs.append(retied(layout_graph(configurable=12, configs=24), random))
    for graph, layers, edges in zip(graphs, (2, 1, 3, 2), (10**6, 10**6, 200, 40), strict=True):
        monkeypatch.setattr("tpugraphs.nn.custom.layers._EDGES_PER_CALL", edges)
        assert_like_an_unshared_pass(
            with_random_head(make, layers=layers), graph, random.permutation(graph.num_configs)[:6], argument
        )


@pytest.mark.parametrize("name", ["gin", "gatv2"])
def test_a_conv_equals_an_unshared_pass_on_a_real_graph_where_like_messages_repeat(real_data, name):
    graph = tg.load(real_data / "npz/layout/xla/default/train/mask_rcnn_batch_16_bf16_img1024.npz")
    (make, argument) = CONVS[name]
    network = with_random_head(make)
    rows = np.array([7, 3000, 4001])
    assert next(network.features_of(graph).states(rows, 2)).shared.blocks[0].repeats.max() > 1
    assert_like_an_unshared_pass(network, graph, rows, argument)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONVS)
def test_a_layer_of_the_tile_network_is_the_conv_on_each_configs_graph(name):
    make, argument = CONVS[name]
    tile_conv = with_random_head(make, TileGNN).worker_convs[0]
    x = torch.randn(4, 3, 8, generator=torch.Generator())
    tile_edges = TileEdges(np.array([[2, 2, 3], [0, 1, 2]]), np.array([False, True, False]), nodes=4, configs=3)
    edges = torch.tensor([[0, 1, 2, 2, 2, 3], [2, 2, 3, 0, 1, 2]]), torch.tensor([0, 1, 0, 2, 2, 2])
    unshared = [
        each + silu(unshared_conv(tile_conv.layer, layer_norm(each, [8]), *edges, argument)) for each in x.unbind(1)
    ]
    torch.testing.assert_close(tile_conv(x, tile_edges), torch.stack(unshared, dim=1))


def test_a_real_kernels_convolution_has_one_kernel_among_its_operands(real_data):
    kernels = read_tuning_data((real_data / "pb/op_tuning_data.pb").read_bytes(), "sample")[:8]
    convolving = [
        kernel for kernel in kernels if any(kernel.node(node).convolution for node in range(kernel.num_nodes))
    ]
    assert convolving
    for kernel in convolving:
        features = TileGNN.features.of(kernel)
        ((consumer, producer),) = features.edges.T[features.is_kernel]
        roles = kernel.node(consumer).convolution
        assert (
            kernel.node(producer).shape[roles.kernel_output_feature]
            == kernel.node(consumer).shape[roles.output_feature]
        )
        assert features.workers[features.worker_edges[0, features.worker_is_kernel]].tolist() == [consumer]


def test_a_tile_score_depends_on_its_kernel_and_config_alone():
    network = with_random_head(CONVS["gatv2"][0], TileGNN)
    graphs = [tile_graph(1, configs=19), tile_graph(2, nodes=1, configs=3)]
    together, _ = network.training_scores(
        [Sample(network.features_of(graph), np.arange(graph.num_configs)) for graph in graphs]
    )
    singly = [network.score(graph.select([config]))[0] for graph in graphs for config in range(graph.num_configs)]
    np.testing.assert_allclose(together.detach(), singly, atol=1e-4)


def test_scoring_gives_a_conv_a_bounded_number_of_edges(monkeypatch):
    monkeypatch.setattr("tpugraphs.nn.custom.layers._EDGES_PER_CALL", 100)
    network = with_random_head(CONVS["sage"][0])
    edges = []
    network.convs[0].conv.register_forward_hook(lambda conv, inputs, output: edges.append(inputs[1].shape[1]))
    network.score(layout_graph(configurable=12, knobs=12))
    assert max(edges) < 110 < sum(edges) / 5


@pytest.mark.slow
@pytest.mark.parametrize("name", CONVS)
def test_a_site_with_no_neighbour_gets_no_message(name):
    builder = Builder()
    builder.add("reshape", (8, 256))
    graph = layout_graph(nodes=3, configurable=1, knobs=1, configs=8)
    (make, argument) = CONVS[name]
    graph = replace(graph, program=builder.program(), knobs=replace(graph.knobs, node_ids=np.array([0])))
    assert_like_an_unshared_pass(with_random_head(make), graph, np.arange(8), argument)


class Then(nn.Module):
    """A conv and then another module, behind a gate that starts shut."""

    def __init__(self, width, module):
        super().__init__()
        self.conv = pyg.SAGEConv(width, width)
        self.module = module
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x, edge_index):
        return self.gate * self.module(self.conv(x, edge_index))


class ByDegree(pyg.GraphConv):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index, 1 / degree(edge_index[0])[edge_index[0]])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda width: ByDegree(width, width), "differ from those of an unshared pass.*sender's degree"),
        (lambda width: pyg.SAGEConv(width, width, aggr="lstm"), "order of the edges"),
        (lambda width: pyg.GCNConv(width, width), "bipartite.*sender's degree"),
        (lambda width: Then(width, nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(width))), "batch norm"),
        (lambda width: Then(width, pyg.GraphNorm(width)), "norm over the nodes"),
    ],
)
def test_a_layer_that_breaks_the_sharing_is_refused_before_a_graph_is_read(make, cause, tmp_path):
    with pytest.raises(tg.InputError, match=rf"Mine\.layer.*{cause}.*unshared module"):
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
    first, _ = network.training_scores([sample])
    second, _ = network.training_scores([sample])
    assert first[0] == first[1] != second[0]


class Handing(pyg.GATv2Conv):
    def forward(self, *arguments, **keywords):
        return super().forward(*arguments, **keywords).relu()


def test_keywords_are_handed_on_and_a_spectral_norm_keeps_the_sharing():
    assert with_random_head(lambda width: Handing(width, width, edge_dim=3)).convs[0].edge_arguments == {"edge_attr"}
    assert with_random_head(lambda width: Handing(width, width)).convs[0].edge_arguments == set()
    normed = with_layer(lambda width: Then(width, nn.utils.parametrizations.spectral_norm(nn.Linear(width, width))))
    assert tg.train([layout_graph()], arch=normed, steps=2).metrics[-1]["step"] == 2


def calling(forward):
    return lambda width: type("Own", (nn.Module,), {"forward": staticmethod(forward)})()


class Spoiled(pyg.SAGEConv):
    def forward(self, x, edge_index):
        output = super().forward(x, edge_index)
        return output * torch.nan if len(output) > 60 else output


@pytest.mark.slow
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
