import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.results.recipes import five_files
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.evaluation.metrics import submitted_places
from tpugraphs.graph.knobs import Knobs

PHYSICAL = tg.train([], arch="physical")
GRAPH = layout_graph(configurable=6, knobs=6, configs=600)


class Scaled:
    def __init__(self, factor):
        self.factor = factor

    def predict(self, graph):
        return self.factor * graph.runtimes


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
@pytest.mark.parametrize("model", [PHYSICAL, Scaled(1)])
def test_it_lists_distinct_configs_and_a_longer_list_begins_with_a_shorter(make, model):
    graph = make(configs=400).select(np.tile(np.arange(400), 2))
    everything = tg.shortlist(model, graph, 10_000)
    assert sorted(graph.repeats()[1][everything]) == list(range(len(graph.repeats()[0])))
    np.testing.assert_array_equal(tg.shortlist(model, graph, 7), everything[:7])


def test_an_outside_predictors_best_comes_first_whatever_its_unit():
    listed = tg.shortlist(Scaled(1e-12), GRAPH, 10)
    assert listed[0] == GRAPH.runtimes.argmin()
    np.testing.assert_array_equal(tg.shortlist(Scaled(1e6), GRAPH, 10), listed)


def test_the_order_of_the_file_changes_nothing():
    order = np.random.default_rng(0).permutation(GRAPH.num_configs)
    shuffled = GRAPH.select(order)
    shuffled = replace(shuffled, knobs=Knobs.from_blocks(GRAPH.knobs.node_ids, [shuffled.encode()]))
    lists = (graph.select(tg.shortlist(PHYSICAL, graph, 20)).encode() for graph in (GRAPH, shuffled))
    np.testing.assert_array_equal(*lists)


def test_it_does_not_stake_all_on_one_option():
    class SlightlyFond:
        def predict(self, graph):
            return 1e-5 * (graph.knobs.options[:, 0] != 3)

        def doubt(self, graph):
            return 1.0

    best = tg.ranking(GRAPH, SlightlyFond().predict(GRAPH))[:5]
    assert set(GRAPH.knobs.options[best, 0]) == {3}
    assert len(set(GRAPH.knobs.options[tg.shortlist(SlightlyFond(), GRAPH, 5), 0])) >= 3


def test_on_real_graphs_it_beats_random_picks(real_data):
    """The physical model was trained on nothing."""
    (mean,) = tg.evaluate(PHYSICAL, map(tg.load, five_files(tg.Dataset(real_data)))).collections
    assert mean.shortlist_slowdown[1] < 0.01
    assert all(mean.shortlist_slowdown[k] < mean.random_slowdown[k] for k in (1, 10))
    # After 100 picks, what is left of either is the noise of the measurements.
    assert mean.shortlist_slowdown[100] < 3e-4


@pytest.mark.parametrize("k", [0, -1, 2.0, True, None])
def test_a_bad_k_is_named(k):
    with pytest.raises(tg.InputError, match="k must be a whole number"):
        tg.shortlist(PHYSICAL, GRAPH, k)


def test_a_graph_without_configs_has_none():
    assert tg.shortlist(PHYSICAL, GRAPH.select([]), 3).tolist() == []


def test_a_report_gives_its_slowdown_beside_that_of_the_best_scored():
    report, listed = tg.evaluate(PHYSICAL, GRAPH), tg.shortlist(PHYSICAL, GRAPH, 100)
    for k, slowdown in report.graphs[0].shortlist_slowdown.items():
        assert slowdown == pytest.approx(GRAPH.runtimes[listed[:k]].min() / GRAPH.runtimes.min() - 1)
        assert report.graphs[0].slowdown[k] == tg.top_k_slowdown(PHYSICAL.predict(GRAPH), GRAPH.runtimes, k)
    assert "(the shortlist)" in str(report)


def test_a_report_says_where_tau_is_lost():
    graph = GRAPH.select(range(60))
    (result,), places = tg.evaluate(PHYSICAL, graph).graphs, submitted_places(graph, PHYSICAL.predict(graph))
    gaps = np.array([slow / fast - 1 for slow, fast in itertools.combinations(graph.runtimes[places.argsort()], 2)])
    counts, _ = np.histogram(gaps[gaps > 0], [0, 1e-3, 1e-2, 0.1, np.inf])
    assert list(result.tau_lost.values()) == pytest.approx(2 * counts / len(gaps))
    assert sum(result.tau_lost.values()) == pytest.approx(1 - result.submitted_tau)


def test_rank_lists_it_with_what_sets_each_apart(cli, model, tmp_path):
    write_npz(GRAPH.select(np.tile(np.arange(300), 2)), file := tmp_path / "twice.npz")
    best = json.loads(cli("rank", file, "--json").out)["best"]
    assert [row["config"] for row in best] == tg.shortlist(model, tg.load(file), 10).tolist()
    assert len({row["apart"] for row in best}) == 10
    assert best[3]["apart"] in cli("rank", file).out


def test_the_tuner_starts_from_it(model):
    tuner, asked = tg.Tuner(replace(GRAPH, default_config=None), model, listed_only=True), []
    for _ in range(5):
        asked.append(tuner.index(config := tuner.ask()))
        tuner.tell(config, GRAPH.runtimes[asked[-1]])
    assert asked == tg.shortlist(model, GRAPH, 5).tolist()


def test_tile_configs_without_bounds_are_no_repeats():
    kernel = tile_graph(configs=4)
    kernel = replace(kernel, config_feat=np.zeros_like(kernel.config_feat))
    assert tg.shortlist(Scaled(1), kernel, 5).tolist() == kernel.runtimes.argsort().tolist()


@pytest.mark.parametrize("doubt", [np.ones(3), "much", np.nan, -1])
def test_a_predictors_doubt_is_checked(doubt):
    model = Scaled(1)
    model.doubt = lambda graph: doubt
    with pytest.raises(tg.InputError, match="doubt must give one number"):
        tg.shortlist(model, GRAPH, 3)
