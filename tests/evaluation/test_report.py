import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import kendalltau

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tests.evaluation.predictors import FromFunction, Oracle
from tpugraphs.kaggle.score import score_submission


def valid_graphs(data):
    return [graph for collection in data.collections for graph in data.graphs(collection, "valid")]


def test_the_mean_row_has_the_mean_number_of_configs():
    report = tg.evaluate(Oracle(), [layout_graph().select(range(10)), layout_graph(1).select(range(30))])
    assert re.search(r"^mean +20 ", str(report), re.M)
    assert re.search(r">mean</td><td[^>]*>20<", report._repr_html_())
    assert report.to_dict()["collections"][0]["configs"] == 20
    assert report.to_arrow()["configs"].to_pylist() == [10, 30]


def test_an_undefined_tau_is_counted_and_skipped_by_the_mean():
    graph = replace(layout_graph(), collection="layout:xla:default")
    kernel = replace(tile_graph(), collection="tile:xla")
    report = tg.evaluate(Oracle(), [graph, replace(graph, name="flat"), kernel])
    layout = report.collections[0]
    assert layout.tau == pytest.approx(1)
    assert (layout.undefined_taus, layout.graphs) == (1, 2)
    assert report.kaggle_score == pytest.approx((1 + (1 + 0) / 2) / 2, abs=0.03)
    assert layout.random_slowdown[1] == pytest.approx(graph.runtimes.mean() / graph.runtimes.min() - 1)
    assert layout.default_slowdown == pytest.approx(graph.runtimes[0] / graph.runtimes.min() - 1)
    for phrase in ("undefined on 1 of 2", "simulated", "2 of its 5 collections"):
        assert phrase in str(report.with_details())


def test_a_report_prints_one_tau_and_the_slowdowns_and_the_rest_with_details():
    report = tg.evaluate(Oracle(), [replace(layout_graph(), collection="layout:xla:default")])
    assert re.findall(r"\w+ tau|tau\S*|OPA", str(report), re.IGNORECASE) == ["submitted tau"]
    assert "top-10 slowdown" in str(report)
    for detail in ("tau-b", "OPA", "Tau lost", "tau without the search prior"):
        assert detail in str(report.with_details())
    assert report.with_details().to_dict() == report.to_dict()


def test_markup_and_control_characters_in_a_graph_name_are_escaped():
    report = tg.evaluate(Oracle(), [replace(layout_graph(), name="<script>[red]\x1b[2J")])
    assert r"<script>[red]\x1b[2J" in str(report)
    assert "<script>" not in report._repr_html_()


def test_tile_slowdown_is_also_averaged_by_program():
    kernels = [replace(tile_graph(seed), name=name) for seed, name in enumerate(["big_1", "big_2", "small_1"])]
    report = tg.evaluate(FromFunction(lambda graph: -graph.runtimes), kernels)
    big_1, big_2, small = (graph.runtimes.max() / graph.runtimes.min() - 1 for graph in kernels)
    (mean,) = report.collections
    assert mean.slowdown[1] == pytest.approx((big_1 + big_2 + small) / 3)
    assert mean.slowdown_by_program[1] == pytest.approx(((big_1 + big_2) / 2 + small) / 2)
    assert "mean by program" in str(report.with_details())


def test_tau_lost_by_gap_adds_up_to_what_the_submitted_tau_lacks():
    model = tg.train([], arch="physical")
    graph = layout_graph(configurable=6, knobs=6, configs=600).select(range(60))
    (row,) = tg.evaluate(model, graph).graphs
    ranked_runtimes = graph.runtimes[tg.ranking(graph, model.predict(graph))]
    gaps = np.array([earlier / later - 1 for earlier, later in itertools.combinations(ranked_runtimes, 2)])
    counts, _ = np.histogram(gaps[gaps > 0], [0, 1e-3, 1e-2, 0.1, np.inf])
    assert list(row.tau_lost.values()) == pytest.approx(2 * counts / len(gaps))
    assert sum(row.tau_lost.values()) == pytest.approx(1 - row.submitted_tau)


@pytest.mark.slow
def test_tied_scores_raise_tau_b_but_not_the_submitted_tau_or_the_kaggle_score(dataset, tmp_path):
    coarse = FromFunction(lambda graph: np.sign(graph.runtimes - np.median(graph.runtimes)))
    data = tg.Dataset(dataset)
    graphs = valid_graphs(data)
    report = tg.evaluate(coarse, graphs)
    tg.write_submission(coarse, data, tmp_path / "valid.csv", split="valid")
    assert report.kaggle_score == pytest.approx(score_submission(tmp_path / "valid.csv", data).report.kaggle_score)
    for graph, row in zip(graphs[1:], report.graphs[1:], strict=True):
        ranks = tg.ranking(graph, coarse.predict(graph)).argsort()
        assert row.submitted_tau == pytest.approx(kendalltau(ranks, graph.runtimes).statistic)
        assert row.submitted_tau < row.tau - 0.1


@pytest.mark.slow
@pytest.mark.parametrize("search_prior", [False, True])
@pytest.mark.parametrize("is_wrapped", [False, True], ids=["model", "wrapper"])
@pytest.mark.parametrize("root", ["dataset", "real_data"])
def test_the_kaggle_score_is_that_of_a_default_submission(request, model, tmp_path, root, is_wrapped, search_prior):
    data = tg.Dataset(request.getfixturevalue(root))
    predictor = FromFunction(model.predict) if is_wrapped else model
    tg.write_submission(predictor, data, tmp_path / "valid.csv", split="valid")
    report = tg.evaluate(predictor, valid_graphs(data), search_prior=search_prior)
    assert report.kaggle_score == pytest.approx(score_submission(tmp_path / "valid.csv", data).report.kaggle_score)


def test_the_tau_without_the_search_prior_is_printed_beside_the_kaggle_score(model):
    graph = replace(layout_graph(drift=0.2), collection="layout:xla:default")
    without_prior = tg.evaluate(model, [graph])
    with_prior = tg.evaluate(model, [graph], search_prior=True)
    assert abs(without_prior.submitted_tau - with_prior.submitted_tau) > 0.002
    line = f"layout:xla:default {with_prior.submitted_tau:.3f} {without_prior.submitted_tau:.3f} with the search prior"
    for report in (without_prior, with_prior):
        assert line in " ".join(str(report.with_details()).split())


def test_the_kaggle_score_of_a_cross_validation_uses_the_search_prior():
    graphs = [replace(layout_graph(seed, drift=0.2), collection="layout:xla:default") for seed in range(2)]
    without_prior = tg.crossval(graphs, arch="physical")
    with_prior = tg.crossval(graphs, arch="physical", search_prior=True)
    assert without_prior.kaggle_score == with_prior.submitted_tau != without_prior.submitted_tau
