from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.nn.parts import Part
from tpugraphs.tuning.explain import Explanation


@pytest.mark.parametrize("make", [layout_graph, lambda: replace(layout_graph(), mandatory=True), tile_graph])
def test_the_scorers_parts_add_up_to_the_difference(model, make):
    graph = make()
    scores = model.predict(graph)
    for config, against in ((41, 0), (5, 52), (7, 7)):
        explanation = tg.explain(model, graph, config, graph.config(against))
        costs = [part.cost for part in explanation.parts]
        assert sum(costs) == pytest.approx(scores[config] - scores[against], abs=1e-4)
        assert costs == sorted(costs, key=abs, reverse=True)
        assert graph.kind == "tile" or all(part.nodes for part in explanation.parts)
        assert "model's estimate" in str(explanation)


def test_measured_costs_are_put_on_the_nodes_that_have_them(model):
    graph = layout_graph(configurable=4, knobs=4)
    slow = graph.knobs.options[:, [0, 3]] >= 4
    runtimes = 1 + slow @ [0.06, 0.02]
    both = np.flatnonzero(slow.all(axis=1))[0]
    neither = 0
    parts = tg.explain(model.update(graph, range(150), runtimes[:150]), graph, both, neither).parts
    assert [part.nodes for part in parts[:2]] == [(graph.knobs.node_ids[0],), (graph.knobs.node_ids[3],)]
    assert [part.cost for part in parts[:2]] == pytest.approx([0.058, 0.019], abs=0.002)


def test_a_tiles_geometry_shows_what_differs(model):
    graph = tile_graph()
    extent = np.array(graph.node(0).shape) // (1, 1, 8, 128)
    steps = [np.ceil(extent / graph.config(index).output).prod() for index in (0, 1)]
    explanation = tg.explain(model, graph, 1, 0)
    assert explanation.geometry["iterations"] == tuple(steps)
    assert "iterations" in str(explanation)
    assert "passes over the filter" not in str(explanation)


def test_repeated_layers_take_one_row():
    layers = [Part(0.01, (node,), "dot f32[8,8]", "output {1,0} -> {0,1}") for node in range(87)]
    free = [Part(0.0, (node,), "reshape f32[64]", f"input {node}") for node in (90, 91)]
    lines = str(Explanation("a title", 0.97, [Part(0.1, (99,), "dot f32[2,2]"), *layers, *free])).splitlines()
    assert [" ".join(line.split()) for line in lines[2:-1]] == [
        "+0.8700 0, 1, 2, 84 more dot f32[8,8] output {1,0} -> {0,1}",
        "+0.1000 99 dot f32[2,2]",
        "+0.0000 2 other changes",
    ]


def test_a_scorer_that_cannot_split_says_so():
    with pytest.raises(tg.InputError, match="random cannot explain"):
        tg.explain(tg.train([], arch="random"), layout_graph(), 1)


def test_alexnets_slowest_config_is_put_on_its_first_weight_gradient(alexnet, alexnet_file, tmp_path, cli):
    unseen = tg.train([file for file in alexnet_file.parent.glob("*.npz") if file != alexnet_file], steps=20)
    assert unseen.overlap(alexnet) is None
    measured = np.random.default_rng(0).choice(alexnet.num_configs, 128, replace=False)
    unseen.update(alexnet, measured, alexnet.runtimes[measured]).save(tmp_path)
    first = cli("explain", alexnet_file, "--config", 11580, "--against", 0, "--model", tmp_path).out.splitlines()[2]
    assert first.split()[1:4] == ["254", "convolution", "f32[11,11,3,64]"]
    assert "{3,2} (padded 2.7x) -> {2,3} (padded 42.7x)" in first
