import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.tuning import spaces


def replay(tuner, count):
    for _ in range(count):
        config = tuner.ask()
        tuner.tell(config, tuner.graph.runtimes[tuner.index(config)])


@pytest.mark.slow
@pytest.mark.parametrize("answer", [lambda n: 1 + n % 3, lambda n: None, lambda n: math.nan if n % 2 else 4])
def test_a_tuner_starts_with_the_default_and_visits_every_config_once(model, answer):
    graph = layout_graph(configurable=3, knobs=3, configs=60)
    knobs = Knobs.from_blocks(graph.knobs.node_ids[1:], [graph.encode()[:, 1:]])
    graph = replace(graph, knobs=knobs).select(range(3))
    tuner = tg.Tuner(graph, model)
    asked = []
    for config in iter(tuner.ask, None):
        asked.append(config)
        tuner.tell(config, answer(len(asked)))
    assert asked[0] == graph.config(0)
    assert len(asked) == len(set(asked)) == 8 * 2
    assert sum(tuner.index(config) is not None for config in asked) == len(graph.distinct()[0])


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_configs_asked_for_before_any_tell_all_differ(model, make):
    graph = make(configs=12)
    tuner = tg.Tuner(graph, model, listed_only=True)
    assert sorted(map(tuner.index, iter(tuner.ask, None))) == sorted(graph.distinct()[0])


@pytest.mark.slow
@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_thirty_trials_find_one_of_the_ten_best_of_a_thousand_configs(model, make):
    graph = make(configs=1000)
    tuner = tg.Tuner(graph, model, listed_only=True)
    replay(tuner, 30)
    assert tuner.best.runtime <= sorted(graph.runtimes)[9]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["analytic", "random"])
def test_any_scorer_leads_to_the_best_of_configs_that_are_not_listed(arch):
    graph = layout_graph(configurable=6, knobs=6, configs=3).select([0, 2])
    costs = np.zeros((6, 8))
    costs[0, :4] = 0.1
    costs[1, :4] = 0.02
    costs[2, 0] = 0.3
    costs[4, 4:] = 0.5
    tuner = tg.Tuner(graph, tg.train([], arch=arch))
    for _ in range(60):
        config = tuner.ask()
        tuner.tell(config, 1 + costs[np.arange(6), graph.knobs.options_of(config)].sum())
    assert tuner.default.runtime == pytest.approx(1.42)
    assert tuner.best.runtime == 1
    assert tuner.index(tuner.best.config) is None


def test_the_search_prior_keeps_the_tuner_from_the_options_that_the_search_dropped():
    graph = layout_graph(configs=2000, drift=0.05)
    scorer = tg.train([], arch="random")
    graph = replace(graph, default_config=None)
    first = tg.Tuner(graph, scorer, search_prior=True, listed_only=True).ask()
    assert np.count_nonzero(graph.knobs.options_of(first)) <= 1


def test_the_measurements_in_a_model_guide_the_tuner(model):
    graph = replace(layout_graph(configs=400), default_config=None)
    upside_down = 1e15 / graph.runtimes
    tuner = tg.Tuner(graph, model.update(graph, range(100), upside_down[:100]), listed_only=True)
    assert upside_down[tuner.index(tuner.ask())] <= np.quantile(upside_down, 0.05)


@pytest.mark.slow
def test_the_trials_that_are_fitted_grow_no_faster_than_the_trials(model, monkeypatch):
    fitted = []
    fit = spaces.TileSpace.fit

    def counting(space, keys, runtimes):
        fitted.append(len(keys))
        fit(space, keys[:1], runtimes[:1])

    monkeypatch.setattr(spaces.TileSpace, "fit", counting)
    replay(tg.Tuner(tile_graph(configs=600), model), 512)
    assert max(fitted) == 496
    assert sum(fitted) < 25 * 512


@pytest.mark.parametrize(
    "runtime",
    [2, np.uint8(2), np.float16(2), np.array(2.0), Fraction(2), Decimal(2), torch.tensor(2.0, requires_grad=True)],
)
def test_any_real_number_is_a_runtime(model, runtime):
    tuner = tg.Tuner(layout_graph(), model)
    tuner.tell(tuner.ask(), runtime, noise=runtime)
    assert (tuner.best.runtime, tuner.best.noise, type(tuner.best.runtime)) == (2, 2, float)


def test_a_jax_scalar_is_a_runtime(model):
    jnp = pytest.importorskip("jax.numpy", reason="the jax extra is not installed")
    tuner = tg.Tuner(layout_graph(), model)
    tuner.tell(tuner.ask(), jnp.bfloat16(2))
    assert tuner.best.runtime == 2


@pytest.mark.parametrize(
    "value",
    [
        *("1.5", "nan", b"2", True, 2 + 0j, [2.0], 10**400, torch.tensor(True), torch.ones(2)),
        *(np.True_, np.str_("2"), np.array("2"), np.complex64(2), np.ones(2), np.timedelta64(2, "ns")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_only_looks_like_a_number_is_refused(model, value):
    tuner = tg.Tuner(layout_graph(), model)
    config = tuner.ask()
    with pytest.raises(tg.InputError, match="a runtime is a number"):
        tuner.tell(config, value)
    with pytest.raises(tg.InputError, match="noise is a number"):
        tuner.tell(config, 1.0, noise=value)
    assert not tuner.trials


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda graph, model: tg.Tuner(graph, "runs/first"), "expected a model"),
        (lambda graph, model: tg.Tuner("graph.npz", model), "expected a graph"),
        (lambda graph, model: tg.Tuner(graph, model, seed="1"), "seed"),
        (lambda graph, model: tg.Tuner(graph, model, seed=-1), "seed"),
        (lambda graph, model: tg.Tuner(graph, model, history=3), "expected a path"),
        (lambda graph, model: tg.Tuner(graph, model, measured_by=len), "measured_by"),
        (lambda graph, model: tg.Tuner(graph, model).tell(0, 1.0), "layout config"),
        (lambda graph, model: tg.Tuner(graph, model).tell(graph.config(0), 1.0, noise=-1), "noise"),
        (lambda graph, model: tg.explain(graph, model, 1), "expected a model"),
        (lambda graph, model: tg.explain(model, [graph], 1), "expected a graph"),
        (lambda graph, model: tg.explain(model, graph, True), "layout config"),
        (lambda graph, model: tg.explain(model, graph, 1, "0"), "layout config"),
    ],
)
def test_wrong_arguments_name_the_cause(model, call, cause):
    with pytest.raises(tg.InputError, match=cause):
        call(layout_graph(), model)
