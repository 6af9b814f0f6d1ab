import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import kendalltau

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.kaggle.score import score_submission


class Oracle:
    def predict(self, graph, search_prior=False):
        return graph.runtimes * (graph.name != "flat")


class Given:
    def __init__(self, scores):
        self.predict = scores


def test_the_mean_row_has_the_mean_number_of_configs():
    report = tg.evaluate(Oracle(), [layout_graph().select(range(10)), layout_graph(1).select(range(30))])
    assert re.search(r"^mean +20 ", str(report), re.M)
    assert re.search(r">mean</td><td[^>]*>20<", report._repr_html_())
    assert report.to_dict()["collections"][0]["configs"] == 20
    assert report.to_arrow()["configs"].to_pylist() == [10, 30]


def test_an_undefined_tau_is_counted_and_left_out_of_the_mean():
    graph = replace(layout_graph(), collection="layout:xla:default")
    tile = replace(tile_graph(), collection="tile:xla")
    report = tg.evaluate(Oracle(), [graph, replace(graph, name="flat"), tile])
    layout = report.collections[0]
    assert (layout.tau, layout.undefined_taus, layout.graphs) == (pytest.approx(1), 1, 2)
    assert report.kaggle_score == pytest.approx((1 + (1 + 0) / 2) / 2, abs=0.03)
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


def test_kaggles_score_is_that_of_the_submission(dataset, tmp_path):
    coarse = Given(lambda graph: np.sign(graph.runtimes - np.median(graph.runtimes)))
    data = tg.Dataset(dataset)
    graphs = [graph for name in data.collections for graph in data.graphs(name, "valid")]
    report = tg.evaluate(coarse, graphs)
    tg.write_submission(coarse, data, tmp_path / "valid.csv", split="valid")
    assert report.kaggle_score == pytest.approx(score_submission(tmp_path / "valid.csv", data).report.kaggle_score)
    for graph, result in zip(graphs[1:], report.graphs[1:], strict=True):
        places = tg.ranking(graph, coarse.predict(graph)).argsort()
        assert result.submitted_tau == pytest.approx(kendalltau(places, graph.runtimes).statistic)
        assert result.submitted_tau < result.tau - 0.1


def test_tile_slowdown_is_also_averaged_by_program():
    kernels = [replace(tile_graph(seed), name=name) for seed, name in enumerate(["big_1", "big_2", "small_1"])]
    report = tg.evaluate(Given(lambda graph: -graph.runtimes), kernels)
    a, b, c = (graph.runtimes.max() / graph.runtimes.min() - 1 for graph in kernels)
    (mean,) = report.collections
    assert mean.slowdown[1] == pytest.approx((a + b + c) / 3)
    assert mean.slowdown_by_program[1] == pytest.approx(((a + b) / 2 + c) / 2)
    assert "mean by program" in str(report)


@pytest.mark.parametrize("form", [list, np.float64, lambda runtimes: torch.tensor(runtimes / 1.0, requires_grad=True)])
def test_predict_alone_is_enough(form):
    report = tg.evaluate(Given(lambda graph: form(graph.runtimes)), layout_graph(), search_prior=True)
    assert (report.tau, report.search_prior) == (pytest.approx(1), False)
    assert "takes no `search_prior`" in report.notes[0]


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        (np.zeros((200, 1)), r"shape \(200, 1\)"),
        (np.zeros(199), r"shape \(199,\)"),
        (np.r_[0, np.nan, np.zeros(198)], "NaN, first at config 1"),
        (None, "not NoneType"),
        ([[1], [1, 2]], "must be numbers"),
    ],
)
def test_unusable_scores_are_named(scores, cause):
    with pytest.raises(tg.InputError, match=rf"chain0: the scores of Given\.predict.*{cause}"):
        tg.evaluate(Given(lambda graph: scores), layout_graph())


def test_damaged_runtimes_get_a_warning():
    graph = layout_graph().select([0, 1, 2, 1])
    assert not tg.evaluate(Oracle(), graph).notes
    damaged = replace(graph, config_runtime=np.array([100, 110, 120, 396]))
    assert "Warning: chain0: repeats of one config differ 3.6-fold" in str(tg.evaluate(Oracle(), damaged))


@pytest.mark.parametrize(
    ("search", "file", "copied_to", "cause"),
    [
        ("default", "xla_random.json", "xla_random.json", "indices of layout:xla:random"),
        ("default", "xla_random.json", "mine.json", "drawn from 481 configs, and it has 1,965"),
        ("random", "xla_default.json", "mine.json", "there is no config"),
        ("default", "nlp_default.json", "mine.json", "lists none of unet_3d"),
    ],
)
def test_another_collections_eval_indices_are_refused(real_data, tmp_path, search, file, copied_to, cause):
    graphs = tg.Dataset(real_data).graphs(f"layout:xla:{search}", "valid")
    own = tg.evaluate(Oracle(), graphs, eval_indices=real_data / f"eval_indices/xla_{search}.json")
    assert own.graphs[0].configs == 1000
    (tmp_path / copied_to).write_bytes((real_data / "eval_indices" / file).read_bytes())
    with pytest.raises(tg.InputError, match=f"{copied_to}: .*{cause}"):
        tg.evaluate(Oracle(), graphs, eval_indices=tmp_path / copied_to)
