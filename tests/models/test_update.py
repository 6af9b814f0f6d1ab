import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.io.npz import write_npz

KINDS = pytest.mark.parametrize("make", [layout_graph, tile_graph])


def told(model, graph, count=40):
    return model.update(graph, np.arange(count), graph.runtimes[:count])


@KINDS
def test_measurements_improve_the_ranking_of_the_rest_and_shrink_the_doubt(model, make):
    graph = make(configs=300)
    before, updated = model.predict(graph), told(model, graph, 60)
    taus = [tg.kendall_tau(it[60:], graph.runtimes[60:]) for it in (before, updated.predict(graph))]
    assert taus[1] > max(taus[0], 0.75)
    assert updated.uncertainty(graph).mean() < model.uncertainty(graph).mean() / 2
    np.testing.assert_array_equal(model.predict(graph), before)
    np.testing.assert_array_equal(updated.predict(make(1)), model.predict(make(1)))


@KINDS
@pytest.mark.parametrize(("indices", "runtimes"), [([], []), ([4], [7]), ([4, 4, 4], [7, 7.1, 6.9])])
def test_one_config_says_nothing_of_the_order(model, make, indices, runtimes):
    difference = model.update(make(), indices, runtimes).predict(make()) - model.predict(make())
    assert np.ptp(difference) < 1e-4


def test_ties_flatten_the_scores(model):
    graph = layout_graph()
    scores = model.update(graph, np.arange(100), np.full(100, 5.0)).predict(graph)
    assert np.ptp(scores) < 1e-3 < np.ptp(model.predict(graph))


@KINDS
def test_an_outlier_barely_matters(model, make):
    graph = make(configs=300)
    spoiled = graph.runtimes[:60] * np.where(np.arange(60) == 9, 5, 1)
    models = (model.update(graph, np.arange(60), spoiled), told(model, graph, 60))
    with_it, without = (tg.kendall_tau(it.predict(graph), graph.runtimes) for it in models)
    assert with_it > without - 0.05


@KINDS
def test_updates_add_up_save_and_carry_over_to_other_candidates(model, make, tmp_path):
    graph = make()
    twice = told(model, graph, 15).update(graph, np.arange(15, 40), graph.runtimes[15:40])
    twice.save(tmp_path / "run")
    write_npz(graph.select([55, 44]), tmp_path / "others.npz")
    scores = tg.load_model(tmp_path / "run").predict(tg.load(tmp_path / "others.npz"))
    np.testing.assert_allclose(scores, told(model, graph).predict(graph)[[55, 44]], atol=1e-5)


@pytest.mark.parametrize(("indices", "runtimes"), [([1, 2], [1]), ([1], [0]), ([1], [np.nan]), ([999], [1])])
def test_bad_measurements(model, indices, runtimes):
    with pytest.raises(tg.InputError, match="chain0"):
        model.update(layout_graph(), indices, runtimes)


def test_a_baseline_says_that_it_cannot_be_updated():
    with pytest.raises(tg.InputError, match="analytic cannot be updated"):
        told(tg.train([], arch="analytic"), layout_graph())


@pytest.mark.parametrize(("unit", "warns"), [(1, False), (1e-3, True)])
def test_a_change_of_unit_between_updates_warns(model, caplog, unit, warns):
    graph = layout_graph()
    model.update(graph, [0, 1], graph.runtimes[:2]).update(graph, [2, 3], graph.runtimes[2:4] * unit)
    assert ("unit" in caplog.text) == warns
