"""A measurement counts once, in one unit, and is never dropped."""

from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tests.model.test_update import KINDS, with_first_runtimes
from tests.tuning.test_history import looping_graph
from tests.tuning.test_tuner import replay
from tpugraphs.data.npz import write_npz


def count(model, graph):
    return len(model.measurements(graph).runtimes)


@KINDS
def test_an_ensemble_counts_what_its_members_share_once(model, make):
    graph = make()
    measured = with_first_runtimes(model, graph, 8)
    both = tg.ensemble([measured, measured])
    assert count(both, graph) == 8
    np.testing.assert_allclose(both.uncertainty(graph), measured.uncertainty(graph), rtol=1e-3)
    branches = [measured.update(graph, [index], graph.runtimes[[index]]) for index in (20, 21)]
    assert count(tg.ensemble([*branches, measured]), graph) == 10


@KINDS
def test_a_true_repeat_still_counts(model, make):
    graph = make()
    once = model.update(graph, [3], [7.0])
    twice = once.update(graph, [3], [7.0])
    assert count(twice, graph) == count(tg.ensemble([once, twice]), graph) == 2
    assert count(tg.ensemble([once, model.update(graph, [3], [7.1])]), graph) == 2


@KINDS
def test_a_tuner_resumed_with_its_updated_model_holds_each_trial_once(model, make, tmp_path):
    graph = make()
    counts = []
    for _ in range(3):
        tuner = tg.Tuner(graph, model, listed_only=True, history=tmp_path / "history.jsonl")
        replay(tuner, 4)
        model = tuner.model
        counts.append(count(model, graph))
    assert counts == [4, 8, 12]
    tuner = tg.Tuner(graph, model, listed_only=True, history=tmp_path / "history.jsonl")
    tuner.tell(tuner.best.config, tuner.best.runtime)
    assert count(tuner.model, graph) == 13


@pytest.mark.slow
@KINDS
@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1e3])
def test_a_history_refuses_runtimes_in_another_unit(model, make, unit, tmp_path):
    graph = make()
    history = tmp_path / "history.jsonl"
    replay(tg.Tuner(graph, model, history=history, listed_only=True), 4)
    before = history.read_bytes()
    tuner = tg.Tuner(graph, model, history=history, listed_only=True)
    best = tuner.best
    slowest = int(graph.runtimes.argmax())
    with pytest.raises(tg.InputError, match="one unit"):
        tuner.tell(graph.config(slowest), graph.runtimes[slowest] * unit)
    assert (tuner.best, history.read_bytes()) == (best, before)
    with pytest.raises(tg.InputError, match="one unit"):
        tg.Tuner(graph, model.update(graph, [9], graph.runtimes[[9]] * unit), history=history)


def test_a_model_refuses_runtimes_in_another_unit(model):
    graph = layout_graph()
    in_ns, in_us = (model.update(graph, [0, 1], graph.runtimes[:2] * unit) for unit in (1, 1e-3))
    for mixing in (
        lambda: in_us.update(graph, [2], graph.runtimes[[2]]),
        lambda: tg.ensemble([in_ns, in_us]),
        lambda: tg.Tuner(graph, in_us).tell(graph.config(2), graph.runtimes[2]),
    ):
        with pytest.raises(tg.InputError, match="one unit"):
            mixing()
    assert count(in_ns.update(graph, [2], 30 * graph.runtimes[[2]]), graph) == 3


def test_every_real_runtime_is_in_the_unit_of_the_fastest(real_data, model):
    for graph in map(tg.load, real_data.glob("npz/**/*.npz")):
        if not graph.labelled:
            continue
        ends = [int(graph.runtimes.argmin()), int(graph.runtimes.argmax())]
        updated = model.update(graph, ends[:1], graph.runtimes[ends[:1]])
        assert count(updated.update(graph, ends[1:], graph.runtimes[ends[1:]]), graph) == 2


def test_fine_tuning_a_run_in_place_keeps_its_measurements_and_the_other_kinds_log(tmp_path):
    graph = layout_graph()
    kernel = tile_graph()
    before = with_first_runtimes(with_first_runtimes(tg.train([graph], steps=2), graph, 8), kernel, 5)
    before.save(tmp_path)
    tg.train([tile_graph(1)], steps=1, init=tmp_path, out=tmp_path, overwrite=True)
    after = tg.load_model(tmp_path)
    np.testing.assert_array_equal(after.predict_runtime(graph), before.predict_runtime(graph))
    assert (count(after, kernel), after.metrics[:2]) == (5, before.metrics)


def test_measurements_hold_whether_or_not_the_trip_counts_are_given(model, tmp_path):
    graph = looping_graph()
    for measured, predicted in ((graph, graph.with_trips(50)), (graph.with_trips(50), graph)):
        with_first_runtimes(model, measured, 8).save(tmp_path, overwrite=True)
        np.testing.assert_allclose(
            tg.load_model(tmp_path).predict_runtime(predicted)[:8], graph.runtimes[:8], rtol=0.05
        )


def test_other_trip_counts_keep_the_unit_and_scale_the_time(model, alexnet):
    measured = with_first_runtimes(model, alexnet.with_trips(10), 8)
    few = alexnet.select(range(8))
    longer = model.predict_runtime(few.with_trips(40)) / model.predict_runtime(few.with_trips(10))
    assert longer.min() > 3
    np.testing.assert_allclose(measured.predict_runtime(few.with_trips(40)), few.runtimes * longer, rtol=0.05)


def test_a_loop_of_unknown_trip_count_has_no_runtime(model):
    graph = looping_graph()
    assert not model.gives_runtime(graph)
    with pytest.raises(tg.InputError, match=r"1 loop of unknown trip count.*with_trips"):
        model.predict_runtime(graph)
    assert model.gives_runtime(graph.with_trips(1))
    assert model.predict_runtime(graph.with_trips(1))[graph.default_config] == pytest.approx(tg.profile(graph).seconds)
    assert model.update(graph, [0], [11.0]).predict_runtime(graph)[0] == pytest.approx(11, rel=0.01)


def test_cross_validation_uses_no_measurement_of_a_held_out_graph(model):
    graphs = [replace(tile_graph(seed), name=f"program{seed}_0") for seed in range(2)]
    without, with_measurements = (
        tg.crossval(graphs, steps=1, init=init) for init in (model, with_first_runtimes(model, graphs[0]))
    )
    assert with_measurements.predictions.equals(without.predictions)


@pytest.mark.parametrize("earlier", [0, 3])
def test_one_runtime_in_another_unit_is_found_among_others(model, earlier):
    graph = layout_graph()
    with pytest.raises(tg.InputError, match=r"runtime of 0\.01.*one unit"):
        with_first_runtimes(model, graph, earlier).update(graph, [3, 4, 5], graph.runtimes[3:6] * [1, 1e-9, 1])


def test_members_may_have_measured_other_trip_counts(model):
    few = looping_graph().with_trips(1)
    many = looping_graph().with_trips(1000)
    both = tg.ensemble([model.update(few, [0], [0.002]), model.update(many, [0], [2.0])])
    assert [both.predict_runtime(graph)[0] for graph in (few, many)] == pytest.approx([0.002, 2], rel=0.01)


def test_a_stored_run_with_another_unit_for_given_trip_counts_keeps_the_two_apart(model, tmp_path):
    graph = looping_graph()
    with_trips = looping_graph().with_trips(7)
    # Format 2 took the trip counts of `with_trips` for written ones, as it did those in a converted file.
    write_npz(with_trips, tmp_path / "looping.npz")
    stored = with_first_runtimes(model, graph, 8).update(
        tg.load(tmp_path / "looping.npz"), [0, 1], graph.runtimes[:2] / 1e9
    )
    assert (count(stored, graph), count(stored, with_trips)) == (8, 2)
    assert stored.predict_runtime(with_trips)[0] == pytest.approx(graph.runtimes[0] / 1e9, rel=0.05)
