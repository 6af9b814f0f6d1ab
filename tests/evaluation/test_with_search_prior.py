"""Any predictor's scores get the search prior, whatever their scale."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import rankdata

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tests.evaluation.predictors import Constant, FromFunction
from tpugraphs.data.collections import split_folder
from tpugraphs.data.npz import write_npz


@pytest.fixture(scope="module")
def searched():
    """A graph from a search that has abandoned one option, and the two configs that still have it."""
    graph = layout_graph(configs=600, knobs=6)
    graph = graph.select(graph.distinct()[0])
    has_option = graph.knobs.options[:, 0] == graph.knobs.options[-1, 0]
    graph = graph.select([*np.flatnonzero(has_option)[:2], *np.flatnonzero(~has_option)])
    return replace(graph, collection="layout:xla:default")


def rising(graph):
    """The two configs with the abandoned option come first."""
    return np.arange(graph.num_configs)


def test_configs_with_an_abandoned_option_go_last_and_both_groups_keep_their_order(searched):
    order = tg.ranking(searched, tg.with_search_prior(searched, rising(searched)))
    assert order.tolist() == [*range(2, searched.num_configs), 0, 1]


@pytest.mark.parametrize("rescale", [rankdata, np.exp, lambda scores: 1e-9 * scores, lambda scores: 1e12 * scores - 5])
def test_only_the_order_of_the_scores_counts(searched, rescale):
    scores = np.random.default_rng(0).normal(size=searched.num_configs)
    expected = tg.with_search_prior(searched, scores)
    np.testing.assert_array_equal(tg.with_search_prior(searched, rescale(scores)), expected)


def test_neither_the_order_of_the_file_nor_a_second_application_changes_the_ranking(searched):
    once = tg.with_search_prior(searched, rising(searched))
    np.testing.assert_array_equal(rankdata(tg.with_search_prior(searched, once)), rankdata(once))
    order = np.random.default_rng(0).permutation(searched.num_configs)
    np.testing.assert_array_equal(tg.with_search_prior(searched.select(order), order), once[order])


def test_a_kernels_scores_stay_as_they_are():
    kernel = tile_graph()
    np.testing.assert_array_equal(tg.with_search_prior(kernel, rising(kernel)), rising(kernel))


def test_evaluate_gives_it_to_an_outside_predictor_whose_predict_is_called_once(searched):
    calls = []
    report = tg.evaluate(FromFunction(lambda graph: calls.append(graph) or rising(graph)), searched, search_prior=True)
    assert len(calls) == 1
    assert report.tau == tg.kendall_tau(tg.with_search_prior(searched, rising(searched)), searched.runtimes)
    assert report.graphs[0].plain_tau == pytest.approx(tg.kendall_tau(rising(searched), searched.runtimes))
    assert report.tau != pytest.approx(report.graphs[0].plain_tau)


def test_a_submission_has_it_on_the_default_collections_alone(searched, tmp_path):
    for collection in ("layout:xla:default", "layout:xla:random"):
        write_npz(searched, tmp_path / "npz" / split_folder(collection, "test") / "graph.npz")

    def first_configs(**options):
        tg.write_submission(FromFunction(rising), tg.Dataset(tmp_path), tmp_path / "out.csv", **options)
        rows = (tmp_path / "out.csv").read_text().splitlines()[1:]
        return {row.split(":")[2]: row.split(",")[1].split(";")[0] for row in rows}

    assert first_configs() == {"default": "2", "random": "0"}
    assert first_configs(search_prior=False) == {"default": "0", "random": "0"}


def test_a_report_says_where_it_harms(searched):
    few = searched.select(range(40))
    assert "the search prior lowers tau from 1.000" in str(tg.evaluate(FromFunction(lambda graph: graph.runtimes), few))
    assert "lowers" not in str(tg.evaluate(FromFunction(lambda graph: -graph.runtimes), few))


def test_an_ensemble_gives_it_to_its_outside_members(searched):
    blend = tg.ensemble([FromFunction(rising), FromFunction(lambda graph: 1e6 * rising(graph))])
    assert tg.ranking(searched, blend.predict(searched, search_prior=True))[-2:].tolist() == [0, 1]


def test_an_ensemble_asks_each_outside_member_once(searched, model):
    calls = []
    blend = tg.ensemble([model, FromFunction(lambda graph: calls.append(graph) or rising(graph))])
    blend.predict(searched, search_prior=True)
    assert len(calls) == 1


def test_on_a_real_graph_it_ranks_with_no_help_from_the_scores(alexnet):
    report = tg.evaluate(Constant(), alexnet, search_prior=True)
    assert abs(report.graphs[0].plain_tau) < 0.05
    assert report.submitted_tau > 0.25
