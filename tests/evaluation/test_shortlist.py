from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.results.recipes import five_files
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.graph.knobs import Knobs

ANALYTICAL = tg.train([], arch="physical")
GRAPH = layout_graph(configurable=6, knobs=6, configs=600)


class ScaledOracle:
    def __init__(self, factor):
        self.factor = factor

    def predict(self, graph):
        return self.factor * graph.runtimes


@pytest.mark.parametrize("make_graph", [layout_graph, tile_graph])
@pytest.mark.parametrize("model", [ANALYTICAL, ScaledOracle(1)])
def test_a_shortlist_has_distinct_configs_and_begins_with_any_shorter_one(make_graph, model):
    graph = make_graph(configs=400).select(np.tile(np.arange(400), 2))
    everything = tg.shortlist(model, graph, 10_000)
    assert sorted(graph.repeats()[1][everything]) == list(range(len(graph.repeats()[0])))
    np.testing.assert_array_equal(tg.shortlist(model, graph, 7), everything[:7])


def test_a_shortlist_starts_with_the_best_scored_config_whatever_the_unit_of_the_scores():
    listed = tg.shortlist(ScaledOracle(1e-12), GRAPH, 10)
    assert listed[0] == GRAPH.runtimes.argmin()
    np.testing.assert_array_equal(tg.shortlist(ScaledOracle(1e6), GRAPH, 10), listed)


def test_a_shortlist_does_not_depend_on_the_order_of_the_configs():
    order = np.random.default_rng(0).permutation(GRAPH.num_configs)
    shuffled = GRAPH.select(order)
    shuffled = replace(shuffled, knobs=Knobs.from_blocks(GRAPH.knobs.node_ids, [shuffled.encode()]))
    expected = GRAPH.select(tg.shortlist(ANALYTICAL, GRAPH, 20)).encode()
    np.testing.assert_array_equal(shuffled.select(tg.shortlist(ANALYTICAL, shuffled, 20)).encode(), expected)


def test_a_shortlist_varies_an_option_that_the_best_scored_configs_all_share():
    class SlightlyPrefersOneOption:
        def predict(self, graph):
            return 1e-5 * (graph.knobs.options[:, 0] != 3)

        def doubt(self, graph):
            return 1.0

    best = tg.ranking(GRAPH, SlightlyPrefersOneOption().predict(GRAPH))[:5]
    assert set(GRAPH.knobs.options[best, 0]) == {3}
    assert len(set(GRAPH.knobs.options[tg.shortlist(SlightlyPrefersOneOption(), GRAPH, 5), 0])) >= 3


def test_a_shortlist_beats_random_picks_on_real_graphs(real_data):
    # The analytical model is untrained, so all five graphs are unseen.
    (mean,) = tg.evaluate(ANALYTICAL, map(tg.load, five_files(tg.Dataset(real_data)))).collections
    assert mean.shortlist_slowdown[1] < 0.01
    assert all(mean.shortlist_slowdown[k] < mean.random_slowdown[k] for k in (1, 10))
    # After 100 picks, what is left of either is the noise of the measurements.
    assert mean.shortlist_slowdown[100] < 3e-4


@pytest.mark.parametrize("k", [0, -1, 2.0, True, None])
def test_shortlist_refuses_a_k_that_is_not_a_positive_integer(k):
    with pytest.raises(tg.InputError, match="k must be a whole number"):
        tg.shortlist(ANALYTICAL, GRAPH, k)


def test_a_graph_without_configs_has_an_empty_shortlist():
    assert tg.shortlist(ANALYTICAL, GRAPH.select([]), 3).tolist() == []


def test_a_report_has_the_slowdown_of_the_shortlist_beside_that_of_the_best_scored_configs():
    report = tg.evaluate(ANALYTICAL, GRAPH)
    listed = tg.shortlist(ANALYTICAL, GRAPH, 100)
    for k, slowdown in report.graphs[0].shortlist_slowdown.items():
        assert slowdown == pytest.approx(GRAPH.runtimes[listed[:k]].min() / GRAPH.runtimes.min() - 1)
        assert report.graphs[0].slowdown[k] == tg.top_k_slowdown(ANALYTICAL.predict(GRAPH), GRAPH.runtimes, k)
    assert "(the shortlist)" in str(report.with_details())


def test_the_tuner_starts_with_the_shortlist(model):
    tuner = tg.Tuner(replace(GRAPH, default_config=None), model, listed_only=True)
    asked = []
    for _ in range(5):
        config = tuner.ask()
        asked.append(tuner.index(config))
        tuner.tell(config, GRAPH.runtimes[asked[-1]])
    assert asked == tg.shortlist(model, GRAPH, 5).tolist()


def test_tile_configs_without_bounds_do_not_count_as_repeats():
    kernel = tile_graph(configs=4)
    kernel = replace(kernel, config_feat=np.zeros_like(kernel.config_feat))
    assert tg.shortlist(ScaledOracle(1), kernel, 5).tolist() == kernel.runtimes.argsort().tolist()


@pytest.mark.parametrize("doubt", [np.ones(3), "much", np.nan, -1])
def test_a_doubt_that_is_not_one_nonnegative_number_is_refused(doubt):
    model = ScaledOracle(1)
    model.doubt = lambda graph: doubt
    with pytest.raises(tg.InputError, match="doubt must give one number"):
        tg.shortlist(model, GRAPH, 3)
