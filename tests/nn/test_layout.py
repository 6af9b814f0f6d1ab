import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import layer_norm, linear, pad, silu
from torch.nn.modules.module import register_module_forward_hook

import tpugraphs as tg
from scripts.simulate import Builder, layout_graph, tile_graph
from scripts.simulate.layout_rules import by_rules
from tpugraphs._base.arrays import signed_log
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.data.collections import JAX_CORPUS
from tpugraphs.graph.candidates import draw_candidates
from tpugraphs.graph.knobs import Knobs
from tpugraphs.nn.features.layout import EDGE_TYPES, LayoutFeatures
from tpugraphs.nn.features.layout_inputs import INPUTS, SiteFeatures, situation_inputs
from tpugraphs.nn.features.search_prior import Popularity, SearchPrior
from tpugraphs.nn.layout import LayoutGNN
from tpugraphs.nn.network import Sample

PROGRAMS = tg.Dataset(Path(__file__).parents[2] / "data").graphs(JAX_CORPUS, "train")
CASES = Path(__file__).parents[1] / "fixtures/cases"
NHWC = ("NHWC", "HWIO", "NHWC")


def with_random_head(layers=2, seed=0):
    """A network whose every weight matters."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = LayoutGNN(width=8, layers=layers).double().eval()
        for parameter in (*network.head.parameters(), network.embedding.prior_inputs.weight):
            torch.nn.init.normal_(parameter, std=0.2)
    return network


def relation_conv(conv, x, edge_index, edge_type):
    """R-GCN, edge by edge."""
    sources, targets = edge_index
    relations = 1 + edge_type
    messages = linear(x, conv.weight, conv.bias).view(len(x), 1 + EDGE_TYPES, -1)
    group = targets * (1 + EDGE_TYPES) + relations
    return messages[:, 0].index_add(0, targets, messages[sources, relations] / torch.bincount(group)[group, None])


def unshared_score(network, features, config, searched=False, run_conv=relation_conv):
    """The layout network as an ordinary GNN: one config, with a state for every node."""

    def floats(array):
        return torch.tensor(array, dtype=torch.float64)

    pricing = features.pricing
    options = features.options[config]
    sites = len(features.site_nodes)
    nodes = features.nodes
    embedding = network.embedding
    site_features = SiteFeatures(pricing, pricing.under(options))
    of_sites = embedding.site_inputs(floats(situation_inputs(site_features, features.static_inputs)))
    if searched:
        popularity = Popularity.of(SearchPrior(pricing.choices.knobs), pricing.choices)
        choice = (pricing.choices.starts + np.pad(options, (0, 1))[pricing.choices.knob])[:sites]
        of_sites = of_sites + embedding.prior_inputs(floats(popularity.inputs[choice]))
    x = embedding.opcodes(torch.tensor(nodes.opcode)) + embedding.columns(floats(nodes.columns))
    x = x[nodes.signature] + pad(of_sites, (0, 0, 0, len(nodes.ids) - sites))
    if network.num_user_columns:
        x = x + embedding.user_columns(floats(signed_log(features.user_columns)))
    x = silu(x) + silu(embedding.mix(silu(x)))

    edges = torch.tensor(nodes.edge_index), torch.tensor(nodes.edge_type)
    for conv in network.convs:
        update = silu(run_conv(conv, layer_norm(x, x.shape[1:]), *edges))
        x = update if conv is network.convs[-1] else x + update

    if pricing.mandatory:
        factors = 0.15 + 0.85 * network.head.for_mandatory(x[:sites]).exp()
    else:
        factors = network.head.for_hints(x[:sites]).exp()
    costs = floats(site_features.costs)
    by_site = (factors[:, :-2] * costs).sum(dim=1) - costs[:, len(LAYOUT_TERMS) :].sum(dim=1)
    if searched:
        cap, rarity_cost = (factors[:, -2:] * floats(popularity.bounds[choice])).T
        by_site = by_site / (1 + by_site.abs() / cap) + rarity_cost
    total = by_site.sum()
    return (total + (-0.95 - total).relu().detach()).log1p()


def assert_same_scores_and_gradients(network, shared, unshared):
    torch.testing.assert_close(shared, unshared, rtol=1e-6, atol=1e-8)
    weights = torch.linspace(1, 2, len(shared), dtype=torch.float64)
    gradients = (
        torch.autograd.grad(scores @ weights, list(network.parameters()), materialize_grads=True)
        for scores in (shared, unshared)
    )
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-7)


def retied(graph, random):
    """The same program and choices, with its nodes tied in another way or not at all."""
    knobs = graph.knobs
    shared = random.integers(1000, size=(graph.num_configs, len(knobs.node_ids)))
    options = shared[:, random.integers(random.integers(1, len(knobs.node_ids) + 1), size=len(knobs.node_ids))]
    slots = knobs.slots[knobs.choice_starts + options % knobs.choice_counts]
    return replace(graph, knobs=Knobs.from_blocks(knobs.node_ids, [slots]))


def assert_like_an_unshared_pass(graph, rows, layers, searched, seed=0):
    network = with_random_head(layers, seed)
    features = LayoutFeatures.of(graph)
    shared, _ = network.training_scores([Sample(features, rows, searched)])
    unshared = torch.stack([unshared_score(network, features, row, searched) for row in rows])
    assert_same_scores_and_gradients(network, shared, unshared)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(0, 3), st.booleans(), st.booleans())
def test_shared_states_give_the_scores_and_gradients_of_an_unshared_pass(seed, layers, searched, mandatory):
    random = np.random.default_rng(seed)
    if seed % 3:
        graph = draw_candidates("program", PROGRAMS[int(random.integers(len(PROGRAMS)))].program, 24, seed)
    else:
        graph = layout_graph(seed, nodes=int(random.integers(12, 60)), configurable=12, configs=24)
    graph = replace(retied(graph, random) if seed % 2 else graph, mandatory=mandatory)
    rows = random.permutation(graph.num_configs)[: random.integers(1, 9)]
    assert_like_an_unshared_pass(graph, rows, layers, searched, seed)


@pytest.mark.parametrize("name", ["default/train/resnet50.8x8.fp16", "default/train/mask_rcnn_batch_16_bf16_img1024"])
def test_shared_states_equal_an_unshared_pass_on_real_graphs_where_most_are_shared(real_data, name):
    graph = tg.load(real_data / f"npz/layout/xla/{name}.npz")
    assert_like_an_unshared_pass(graph, np.array([7, 3000, 4001]), layers=2, searched=True)
    features = LayoutFeatures.of(graph)
    (states,) = features.states(np.arange(1000), layers=2)
    assert len(states.shared.origin) < len(features.site_nodes) * 1000 / 30


def test_the_untrained_network_is_the_analytical_model(alexnet):
    for graph in (alexnet.select(range(0, alexnet.num_configs, 100)), PROGRAMS[0], layout_graph()):
        analytical = np.log(tg.physical_totals(graph)["seconds"])
        np.testing.assert_allclose(LayoutGNN().eval().score(graph), analytical, atol=1e-6, rtol=0)
        np.testing.assert_allclose(tg.train([], arch="physical").predict(graph), analytical, atol=1e-6, rtol=0)


def test_a_pass_in_parts_gives_the_same_scores(monkeypatch):
    graph = layout_graph(configurable=12, knobs=12)
    network = with_random_head()
    whole = network.score(graph)
    monkeypatch.setattr("tpugraphs.nn.recipes._LAYOUT_STATES_PER_PASS", 300)
    monkeypatch.setattr("tpugraphs.graph.sharing.states._STATES_PER_COLOUR", 0)
    assert len(list(LayoutFeatures.of(graph).states(np.arange(graph.num_configs), 2, 300))) > 4
    np.testing.assert_allclose(network.score(graph), whole, atol=1e-9)


def test_a_graph_that_outgrows_a_pass_by_its_nodes_is_not_scored_config_by_config(monkeypatch):
    monkeypatch.setattr("tpugraphs.nn.recipes._LAYOUT_STATES_PER_PASS", 1000)
    network = with_random_head()
    passes = []
    network.embedding.mix.register_forward_hook(lambda module, inputs, output: passes.append(len(output)))
    network.score(layout_graph(nodes=4000, configurable=200, knobs=20, configs=200))
    assert len(passes) == 1
    assert passes[0] > 1000


@pytest.mark.parametrize(("limit", "kept"), [(1000, False), (100_000, True)])
def test_training_keeps_the_states_of_a_graph_only_up_to_a_limit(monkeypatch, limit, kept):
    monkeypatch.setattr("tpugraphs.nn.features.layout._STATES_KEPT", limit)
    features = LayoutFeatures.of(layout_graph(nodes=4000, configurable=200, knobs=20, configs=200))
    first, second = (features.training_states(np.arange(100), 2)[0] for _ in range(2))
    assert (first is second) == kept


def test_a_score_depends_on_its_config_alone_and_the_prior_on_the_others():
    graph = layout_graph(configurable=12, knobs=6, drift=0.3)
    network = with_random_head()
    few = graph.select([9, 4, 30])
    few = replace(few, knobs=Knobs.from_blocks(few.knobs.node_ids, [few.encode()]))
    np.testing.assert_allclose(network.score(few), network.score(graph)[[9, 4, 30]], atol=1e-7)
    among_few, among_all = (network.score_searched(each, SearchPrior(each.knobs)) for each in (few, graph))
    assert np.ptp(among_few - among_all[[9, 4, 30]]) > 1e-3


@pytest.mark.slow
def test_the_network_learns_a_gain_over_the_default_from_three_layouts_together():
    graph = draw_candidates("one dot", layout_graph(nodes=3, configurable=1, knobs=1).program)
    slots = graph.encode()[:, 0, ::6]
    odd = (slots >= 0).all(axis=1) & (slots.sum(axis=1) % 2 == 1)
    graph = replace(graph, config_runtime=np.where(odd, 995_000, 1_000_000), label_source="simulated", mandatory=False)
    scores = tg.train([graph], arch="gnn", init="scratch", steps=400).predict(graph)
    assert (scores[odd] < scores[0] - 0.002).all()
    np.testing.assert_allclose(scores[~odd], scores[0], atol=3e-4, rtol=0)


@pytest.mark.slow
def test_only_message_passing_learns_a_rule_about_a_neighbours_opcode():
    def program(width, consumer):
        builder = Builder()
        node = builder.add(
            "dot", (128, width), builder.add("parameter", (128, 64)), builder.add("parameter", (64, width))
        )
        builder.add("negate", (128, width), builder.add(consumer, (128, width), node))
        return by_rules(draw_candidates(f"{consumer}{width}", builder.program()))

    seen, unseen = (
        [program(width, op) for width in widths for op in ("add", "tanh")] for widths in ((256, 640), (384,))
    )
    models = (
        tg.train(seen, arch="gnn", init="scratch", steps=250, settings={"layers": layers, "radius": 10})
        for layers in (0, 1)
    )
    without, with_it = (tg.evaluate(model, unseen).submitted_tau for model in models)
    assert with_it > 0.8 > without + 0.2


def test_the_prior_is_learned_from_default_collections_alone():
    graph = layout_graph(drift=0.3)
    for collection, learns in (("layout:xla:default", True), ("layout:xla:random", False)):
        model = tg.train([replace(graph, collection=collection)], arch="gnn", init="scratch", steps=8)
        assert bool(model.ensembles["layout"].scorers[0].embedding.prior_inputs.weight.any()) == learns


def test_a_cost_that_lands_on_another_node_names_the_changed_one():
    graph = draw_candidates("chain", layout_graph(nodes=4, configurable=2, knobs=2).program, 1000)
    first, second = graph.knobs.node_ids.tolist()
    pair = replace(graph.select([0, 1]), knobs=graph.knobs.with_options([[0, 1], [5, 1]]))
    parts = {part.nodes: part for part in with_random_head().parts(pair)}
    assert set(parts) == {(first,), (first, second)}
    assert parts[first, second].likely_copy
    assert sum(part.cost for part in parts.values()) == pytest.approx(np.diff(with_random_head().score(pair))[0])


def test_the_order_of_a_returned_tuple_changes_no_score(model):
    pytest.importorskip("jax", reason='needs pip install ".[jax]"')
    one, other = (model.predict(tg.load(CASES / f"operands_{order}.hlo")) for order in ("ab", "ba"))
    assert np.ptp(one) > 0.1
    np.testing.assert_allclose(one, other, atol=1e-6)


def test_one_element_has_one_arrangement(model):
    pytest.importorskip("jax", reason='needs pip install ".[jax]"')
    assert tg.explain(model, tg.load(CASES / "one_element.hlo"), 1).difference == pytest.approx(0, abs=1e-4)


def test_row_major_beats_a_transposing_copy(model):
    jnp = pytest.importorskip("jax.numpy", reason='needs pip install ".[jax]"')
    graph = tg.from_jax(lambda x, a, b: jnp.tanh(x @ a) @ b, *map(jnp.ones, ((1024, 128), (128, 512), (512, 256))))
    minors = graph.encode()[:, :, ::6]
    scores = model.predict(graph)
    (row_major,) = scores[(minors == 1).all(axis=(1, 2))]
    copied = (minors[:, 0, 0] >= 0) & (minors[:, 1, 1] >= 0) & (minors[:, 0, 0] != minors[:, 1, 1])
    assert row_major < scores[copied].min()


def test_the_shipped_weights_invent_no_gain_on_a_large_convolution(model):
    jax = pytest.importorskip("jax", reason='needs pip install ".[jax]"')
    shapes = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in ((128, 56, 56, 256), (3, 3, 256, 256)))
    graph = tg.from_jax(lambda x, w: jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, NHWC), *shapes)
    seconds = model.predict_runtime(graph)
    assert seconds.min() == seconds[0] == pytest.approx(tg.profile(graph).seconds)
    assert (seconds[1:] > 1.001 * seconds[0]).all()


def test_a_pickle_names_its_inputs_so_that_a_release_that_lacks_one_refuses_it(model, monkeypatch):
    pickled = pickle.dumps(model)
    monkeypatch.setitem(LayoutGNN.names["inputs"], "situations", ["another release's", *INPUTS[1:]])
    with pytest.raises(tg.InputError, match="which this version of tpugraphs lacks"):
        pickle.loads(pickled)


@pytest.mark.parametrize("graph", [layout_graph(), tile_graph()], ids=lambda graph: graph.kind)
def test_training_prediction_and_explain_all_call_forward_and_each_of_its_modules(graph):
    def called(action):
        names = set()
        with register_module_forward_hook(lambda module, *_: names.add(type(module).__name__)):
            action()
        return names

    expected = {
        "layout": {"LayoutGNN", "LayoutEmbedding", "RelationConv", "LayoutRankingHead"},
        "tile": {"TileGNN", "NodeEmbedding", "TileConv", "TileRankingHead"},
    }[graph.kind]
    model = tg.load_model()
    network = model.ensembles[graph.kind].scorers[0]
    assert called(lambda: network.training_scores([Sample(network.features_of(graph), np.arange(4))])) >= expected
    assert called(lambda: model.predict(graph)) >= expected
    assert called(lambda: network.parts(graph.select([0, 1]))) >= expected


def test_prediction_and_training_run_under_autocast(model):
    graph = layout_graph()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        scores = model.predict(graph)
        assert np.isfinite(tg.train([graph], steps=2).metrics[-1]["loss"])
    np.testing.assert_allclose(scores, model.predict(graph), atol=0.05)
