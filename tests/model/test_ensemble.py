import numpy as np
import pytest
from scipy.stats import rankdata

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


class Counting:
    def predict(self, graph):
        return list(range(graph.num_configs))


class Noisy:
    """Hardly better than chance, on a scale far beyond that of log runtimes."""

    def predict(self, graph):
        logs = np.log(graph.runtimes)
        return 1e3 * (logs + np.random.default_rng(0).normal(0, 5 * logs.std(), len(logs)))


def mean_rank(models, weights, graph):
    return sum(weight * rankdata(model.predict(graph)) for model, weight in zip(models, weights, strict=True))


def assert_same_order(scores, expected):
    np.testing.assert_array_equal(rankdata(scores), rankdata(expected))


@pytest.fixture(scope="module")
def analytic():
    return tg.train([], arch="analytic")


def test_an_external_predictor_joins_by_weight_and_cannot_be_saved(model, tmp_path):
    members = [model, Counting()]
    kernel = tile_graph()
    both = tg.ensemble(members, weights=[2, 1])
    assert_same_order(both.predict(kernel), mean_rank(members, [2, 1], kernel))
    with pytest.raises(tg.InputError, match="its member Counting"):
        both.save(tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("weights", [(1, 1, 0), (3, 1, 0), (0, 1, 1), (1, 2, 4)])
def test_a_blend_ranks_by_the_weighted_mean_rank_on_a_real_graph(model, analytic, alexnet, weights):
    graph = alexnet.select(range(0, alexnet.num_configs, 10))
    members = [model, Noisy(), analytic]
    blended = tg.kendall_tau(mean_rank(members, weights, graph), graph.runtimes)
    assert tg.evaluate(tg.ensemble(members, weights), graph).tau == pytest.approx(blended, abs=1e-6)


def test_weights_are_saved_and_a_model_of_weight_zero_is_dropped(model, analytic, tmp_path):
    graph = layout_graph()
    tg.ensemble([model, analytic, Counting()], [1, 4, 0]).save(tmp_path)
    assert_same_order(tg.load_model(tmp_path).predict(graph), mean_rank([model, analytic], [1, 4], graph))


def test_an_ensemble_can_be_one_member_of_another(model, analytic, tmp_path):
    graph = tile_graph()
    members = [tg.ensemble([model, analytic], [1, 2]), tg.train([], arch="random")]
    tg.ensemble(members).save(tmp_path)
    assert_same_order(tg.load_model(tmp_path).predict(graph), mean_rank(members, [1, 1], graph))


@pytest.mark.parametrize("scale", [1, 5e307, 1e-320])
def test_members_that_give_seconds_give_their_mean_in_seconds(model, scale):
    physical = tg.train([], arch="physical")
    graph = tile_graph()
    expected = model.predict_runtime(graph) ** 0.25 * physical.predict_runtime(graph) ** 0.75
    np.testing.assert_allclose(tg.ensemble([model, physical], [scale, 3 * scale]).predict_runtime(graph), expected)


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_a_blend_of_ranks_explains_its_scores_and_learns_from_measurements(model, tables, make):
    both = tg.ensemble([model, tg.load_model(tables)], [1, 2])
    graph = make(configs=300)
    scores = both.predict(graph)
    explained = tg.explain(both, graph, 5, 9)
    assert sum(part.cost for part in explained.parts) == pytest.approx(explained.difference, abs=1e-6)
    assert explained.difference == pytest.approx(scores[5] - scores[9], abs=1e-4)
    updated = both.update(graph, np.arange(60), graph.runtimes[:60]).predict(graph)
    before, after = (tg.kendall_tau(each[60:], graph.runtimes[60:]) for each in (scores, updated))
    assert after > max(before, 0.75)


def test_a_member_that_takes_the_search_prior_gets_no_second_one(analytic):
    class Searching:
        def predict(self, graph, search_prior=False):
            return np.arange(graph.num_configs) if search_prior else np.zeros(graph.num_configs)

    graph = layout_graph(drift=0.05)
    assert (analytic.predict(graph, True) != analytic.predict(graph)).any()
    expected = rankdata(analytic.predict(graph, True)) + np.arange(graph.num_configs)
    assert_same_order(tg.ensemble([analytic, Searching()]).predict(graph, True), expected)


@pytest.mark.parametrize(
    ("models", "weights", "cause"),
    [
        ([], None, "at least one"),
        (Counting(), None, "a list of models"),
        (["run"], None, "not str"),
        ([Counting()] * 2, [1], "2 models and 1 weight"),
        ([Counting()] * 2, [1, -1], "0 or more"),
        ([Counting()] * 2, [0, 0], "not all 0"),
        ([Counting()] * 2, [1, np.nan], "finite"),
    ],
)
def test_bad_models_or_weights_are_refused_with_the_cause(models, weights, cause):
    with pytest.raises(tg.InputError, match=cause):
        tg.ensemble(models, weights)


def test_a_blend_with_measurements_calls_each_member_once_per_prediction(model):
    class Recording(Counting):
        def predict(self, graph):
            calls.append(graph.num_configs)
            return super().predict(graph)

    calls = []
    graph = layout_graph()
    both = tg.ensemble([model, Recording()]).update(graph, [0, 1], graph.runtimes[:2])
    both.predict(graph)
    calls.clear()
    both.predict(graph)
    assert calls == [graph.num_configs]
