from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


@pytest.mark.parametrize("make", [layout_graph, lambda: replace(layout_graph(), label_source="estimated"), tile_graph])
@pytest.mark.parametrize("measured", [0, 30])
def test_parts_add_up_to_the_difference_of_scores(model, make, measured):
    graph = make()
    model = model.update(graph, np.arange(measured), graph.runtimes[:measured])
    scores = model.predict(graph)
    for config, against in ((41, 0), (5, 52), (7, 7)):
        explanation = tg.explain(model, graph, config, graph.config(against))
        costs = [part.cost for part in explanation.parts]
        assert sum(costs) == pytest.approx(explanation.difference, abs=1e-6)
        assert explanation.difference == pytest.approx(scores[config] - scores[against], abs=1e-4)
        assert costs == sorted(costs, key=abs, reverse=True)
        assert "model's account" in str(explanation)


def test_alexnets_slowest_config_is_put_on_its_first_weight_gradient(alexnet, alexnet_file, tmp_path, cli):
    unseen = tg.train([file for file in alexnet_file.parent.glob("*.npz") if file != alexnet_file])
    assert unseen.overlap(alexnet) is None
    told = np.random.default_rng(0).choice(alexnet.num_configs, 128, replace=False)
    unseen.update(alexnet, told, alexnet.runtimes[told]).save(tmp_path)
    first = cli("explain", alexnet_file, "--config", 11580, "--against", 0, "--model", tmp_path).out.splitlines()[2]
    assert first.split()[1:4] == ["254", "convolution", "f32[11,11,3,64]"]
    assert "{3,2} (padded 5.3x) -> {2,3} (padded 42.7x)" in first
