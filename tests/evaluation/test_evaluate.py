import json
from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


class Oracle:
    def predict(self, graph, search_prior=False):
        return graph.runtimes * (graph.name != "flat")

    def overlap(self, graph):
        return None


def test_an_undefined_tau_is_counted_and_left_out_of_the_mean():
    graph = replace(layout_graph(), collection="layout:xla:default")
    tile = replace(tile_graph(), collection="tile:xla")
    report = tg.evaluate(Oracle(), [graph, replace(graph, name="flat"), tile])
    layout = report.collections[0]
    assert (layout.tau, layout.undefined_taus, layout.graphs) == (pytest.approx(1), 1, 2)
    assert report.kaggle_score == pytest.approx(1)
    assert layout.random_slowdown[1] == pytest.approx(graph.runtimes.mean() / graph.runtimes.min() - 1)
    assert layout.default_slowdown == pytest.approx(graph.runtimes[0] / graph.runtimes.min() - 1)
    for words in ("undefined on 1 of 2", "simulated", "2 of its 5 collections"):
        assert words in str(report)


def test_eval_indices_may_repeat(tmp_path, model):
    graph, indices = layout_graph(), [3, 3, 8, 20, 21, 50]
    (tmp_path / "indices.json").write_text(json.dumps({graph.name: indices}))
    (result,) = tg.evaluate(model, [graph], eval_indices=tmp_path / "indices.json").graphs
    assert (result.configs, result.tau) == (
        6,
        tg.kendall_tau(model.predict(graph)[indices], graph.runtimes[indices]),
    )


def test_unlabelled_graphs_are_named():
    blank = replace(layout_graph(), config_runtime=np.zeros(200, dtype=np.int64))
    with pytest.raises(tg.InputError, match="no labels: chain0"):
        tg.evaluate(Oracle(), [blank])


def test_names_stay_text():
    report = tg.evaluate(Oracle(), [replace(layout_graph(), name="<script>[red]\x1b[2J")])
    assert r"<script>[red]\x1b[2J" in str(report)
    assert "<script>" not in report._repr_html_()


def test_paths_are_not_graphs(model, layout_file):
    with pytest.raises(tg.InputError, match="expected graphs"):
        tg.evaluate(model, [layout_file])
