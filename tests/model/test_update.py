import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.model import cost_model

KINDS = pytest.mark.parametrize("make", [layout_graph, tile_graph])


def with_first_runtimes(model, graph, count=40):
    return model.update(graph, np.arange(count), graph.runtimes[:count])


@KINDS
def test_measurements_improve_the_ranking_of_the_rest_and_shrink_the_uncertainty(model, make):
    graph = make(configs=300)
    before = model.predict(graph)
    updated = with_first_runtimes(model, graph, 60)
    taus = [tg.kendall_tau(each[60:], graph.runtimes[60:]) for each in (before, updated.predict(graph))]
    assert taus[1] > max(taus[0], 0.75)
    assert updated.uncertainty(graph).mean() < model.uncertainty(graph).mean() / 2
    np.testing.assert_array_equal(model.predict(graph), before)
    np.testing.assert_array_equal(updated.predict(make(1)), model.predict(make(1)))


@KINDS
@pytest.mark.parametrize(("indices", "runtimes"), [([], []), ([4], [7]), ([4, 4, 4], [7, 7.1, 6.9])])
def test_one_config_says_nothing_of_the_order(model, make, indices, runtimes):
    difference = model.update(make(), indices, runtimes).predict(make()) - model.predict(make())
    assert np.ptp(difference) < 1e-4


def test_equal_runtimes_flatten_the_scores(model):
    graph = layout_graph()
    scores = model.update(graph, np.arange(100), np.full(100, 5.0)).predict(graph)
    assert np.ptp(scores) < 1e-3 < np.ptp(model.predict(graph))


@KINDS
def test_an_outlier_barely_matters(model, make):
    graph = make(configs=300)
    spoiled = graph.runtimes[:60] * np.where(np.arange(60) == 9, 5, 1)
    models = (model.update(graph, np.arange(60), spoiled), with_first_runtimes(model, graph, 60))
    with_outlier, without = (tg.kendall_tau(each.predict(graph), graph.runtimes) for each in models)
    assert with_outlier > without - 0.05


@KINDS
def test_updates_add_up_save_and_carry_over_to_other_candidates(model, make, tmp_path):
    graph = make()
    twice = with_first_runtimes(model, graph, 15).update(graph, np.arange(15, 40), graph.runtimes[15:40])
    twice.save(tmp_path / "run")
    write_npz(graph.select([55, 44]), tmp_path / "others.npz")
    scores = tg.load_model(tmp_path / "run").predict(tg.load(tmp_path / "others.npz"))
    np.testing.assert_allclose(scores, with_first_runtimes(model, graph).predict(graph)[[55, 44]], atol=1e-5)


@pytest.mark.parametrize(("indices", "runtimes"), [([1, 2], [1]), ([1], [0]), ([1], [np.nan]), ([999], [1])])
def test_bad_measurements_are_refused_with_the_graphs_name(model, indices, runtimes):
    with pytest.raises(tg.InputError, match="chain0"):
        model.update(layout_graph(), indices, runtimes)


@pytest.mark.slow
@KINDS
@pytest.mark.parametrize("arch", ["analytic", "random"])
def test_any_scorer_learns_from_measurements(make, arch):
    graph = make(configs=300)
    untrained = tg.train([], arch=arch)
    updated = with_first_runtimes(untrained, graph, 100)
    before, after = (tg.kendall_tau(each.predict(graph)[100:], graph.runtimes[100:]) for each in (untrained, updated))
    assert after > max(before, 0.5)
    assert updated.uncertainty(graph).mean() < untrained.uncertainty(graph).mean()


@KINDS
def test_measurements_give_runtimes_in_their_unit(make):
    graph = make()
    untrained = tg.train([], arch="analytic")
    with pytest.raises(tg.InputError, match="no unit of time"):
        untrained.predict_runtime(graph)
    updated = untrained.update(graph, np.arange(40), graph.runtimes[:40] * 1e-3)
    assert np.median(np.abs(updated.predict_runtime(graph) / (graph.runtimes * 1e-3) - 1)) < 0.1


def test_the_correction_is_fitted_once_for_each_search_prior(monkeypatch):
    fits = []
    fit = cost_model.fit_correction

    def counting_fit(*arguments):
        fits.append(arguments)
        return fit(*arguments)

    monkeypatch.setattr(cost_model, "fit_correction", counting_fit)
    graph = layout_graph(drift=0.2)
    updated = with_first_runtimes(tg.train([], arch="analytic"), graph)
    for _ in range(2):
        updated.predict(graph)
        updated.uncertainty(graph.select([3, 4]))
        updated.predict(graph, search_prior=True)
    assert len(fits) == 2
    # Other candidates are another search prior, whatever was asked before.
    few = graph.select(range(50))
    uncached = tg.CostModel(updated.ensembles, updated.measurement_store)
    assert updated.predict(few, True).tolist() == uncached.predict(few, True).tolist()


def test_a_slow_node_that_only_measurements_know_of_is_the_largest_part(model):
    graph = layout_graph(configurable=4, knobs=4)
    slow = graph.knobs.options[:, 1] == 1
    runtimes = np.exp(model.predict(graph)) * np.where(slow, 2, 1)
    updated = model.update(graph, np.arange(100), runtimes[:100])
    parts = tg.explain(updated, graph, slow.argmax(), against=slow.argmin()).parts
    largest = max(parts, key=lambda part: part.cost)
    assert (largest.nodes, largest.cost) == ((graph.knobs.node_ids[1],), pytest.approx(np.log(2), abs=0.1))
    assert largest.what.startswith("dot")
