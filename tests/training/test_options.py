import inspect
import re
from dataclasses import fields, replace

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.model.registry import BUILT_IN
from tpugraphs.training.losses import LOSSES, Targets, hinge, listmle
from tpugraphs.training.options import Options


def settings_of(model, kind):
    return model.ensembles[kind].scorers[0].settings


def test_settings_reach_the_kinds_that_take_them():
    graphs = [layout_graph(), tile_graph()]
    sage = tg.train(graphs, arch="sage", settings={"width": np.int64(8), "layers": 1}, steps=1)
    assert settings_of(sage, "layout") == settings_of(sage, "tile") == {"width": 8, "layers": 1}
    gnn = tg.train(graphs, settings={"cautious": 1}, steps=1)
    assert (settings_of(gnn, "layout")["cautious"], "cautious" in settings_of(gnn, "tile")) == (1, False)
    with pytest.raises(tg.InputError, match="width 8, not 16"):
        tg.train(graphs, init=sage, settings={"width": 16})


def test_the_architecture_is_that_of_the_start(model):
    sage = tg.train([tile_graph()], arch="sage", settings={"width": 4}, steps=1)
    assert tg.train([tile_graph(1)], init=sage, steps=1).ensembles["tile"].arch == "sage"
    with pytest.raises(tg.InputError, match="is gnn, not sage"):
        tg.train([tile_graph()], arch="sage", init=model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arch": "sage", "init": "shipped"}, "no weights of sage are shipped"),
        ({"arch": "sage", "settings": {"width": 0}}, "width must be a whole number"),
        ({"arch": "analytic", "settings": {"width": 4}}, "no setting 'width': it takes none"),
        ({"settings": ["width"]}, "settings as a dict"),
        ({"arch": 3}, "name of an architecture"),
        ({"init": 3}, "a path"),
        ({"out": 3}, "a path"),
        ({"valid": 3}, "graphs"),
        ({"callbacks": print}, "a list of callbacks"),
        ({"callbacks": ["print"]}, "a callback"),
        ({"patience": 0}, "patience"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"learning_rate": "fast"}, "learning rate"),
        ({"loss": lambda scores, logs: scores - logs}, "one number, not a tensor of shape"),
        ({"loss": lambda scores, logs: logs.sum()}, "no gradient"),
        ({"loss": lambda scores, logs: scores.sum() * np.nan}, "returned NaN"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(tg.InputError, match=cause):
        tg.train([tile_graph()], steps=1, **options)


def test_the_hinge_counts_each_ordered_pair_and_no_tie():
    graph = Targets(np.array([0.0, 0.1, 0.1]), 1e-3, np.random.default_rng(0))
    # The two slower configs lead by 3 and by -0.5.
    assert hinge(torch.tensor([0.0, 3.0, -0.5]), [graph]).item() == (0 + 1.5) / 2


def test_a_users_loss_gets_one_graphs_log_runtimes():
    graphs = [tile_graph(configs=9), tile_graph(1, configs=7)]
    seen = {}

    def loss(scores, log_runtimes):
        seen[len(scores)] = log_runtimes.sort().values
        return (scores - log_runtimes).var()

    tg.train(graphs, loss=loss, steps=1)
    for graph in graphs:
        expected = np.sort(np.log(graph.runtimes / graph.runtimes.min()))
        np.testing.assert_allclose(seen[graph.num_configs], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "settings"), [("gnn", {}), ("sage", {"width": 4})])
def test_validation_gives_what_evaluate_does(arch, settings):
    valid = [layout_graph(1, configs=1500, knobs=2), layout_graph(2)]
    assert len(valid[0].distinct()[0]) < 1000
    model = tg.train([layout_graph()], valid=valid, arch=arch, settings=settings, steps=3, validation_share=1)
    (chosen,) = [record for record in model.metrics if record.get("chosen")]
    report = tg.evaluate(model, valid)
    assert chosen["selection_tau"] == max(record["selection_tau"] for record in model.metrics)
    # The second graph's runtimes lie too close together to select anything.
    assert [model.overlap(graph) is None for graph in valid] == [False, True]
    selecting = tg.evaluate(model, valid[:1])
    assert chosen["selection_tau"] == pytest.approx(selecting.submitted_tau)
    assert (chosen["valid_tau"], chosen["valid_submitted_tau"]) == pytest.approx((report.tau, report.submitted_tau))


def test_graphs_unfit_to_select_are_still_reported_on():
    model = tg.train([layout_graph()], valid=[layout_graph(2)], steps=3, validation_share=1)
    assert model.metrics[-1].keys() >= {"chosen", "valid_tau"}
    assert "selection_tau" not in model.metrics[-1]
    assert model.metrics[-1]["valid_tau"] == pytest.approx(tg.evaluate(model, [layout_graph(2)]).tau)


def test_damaged_runtimes_are_named_and_skipped_unless_kept(tmp_path, caplog):
    twice = layout_graph(1).select([0, 1, 2, 2])
    write_npz(replace(twice, config_runtime=np.array([100, 120, 110, 400])), damaged := tmp_path / "broken.npz")
    assert tg.train([layout_graph(), damaged], steps=1).overlap(tg.load(damaged)) is None
    assert "Skipped 1 graph with damaged runtimes" in caplog.text
    assert "broken" in caplog.text
    assert tg.train([layout_graph(), damaged], steps=1, keep_damaged=True).overlap(tg.load(damaged))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": torch.nn.MarginRankingLoss()}, r"MarginRankingLoss is called with \(scores, log_runtimes\)"),
        ({"loss": torch.nn.MSELoss}, "the class MSELoss; give an instance"),
        ({"callbacks": [lambda trainer, event: None]}, r"callback is called with \(event\)"),
        ({"overwrite": "no"}, "True or False for overwrite"),
    ],
)
def test_what_cannot_be_called_is_refused_before_a_run_is_touched(options, cause, tmp_path):
    with pytest.raises(tg.InputError, match=cause):
        tg.train([tile_graph()], out=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_listmle_pulls_on_neither_the_level_of_the_scores_nor_a_spread_beyond_the_runtimes():
    logs = np.array([0.3, 0.0, 0.1, 0.7])
    scores = torch.tensor(3 * logs / 1e-3, requires_grad=True)
    listmle(scores, [Targets(logs, 1e-3, np.random.default_rng(0))]).backward()
    assert scores.grad.abs().max() > 1e-5
    assert [scores.grad.sum().item(), (scores.grad @ scores).item()] == pytest.approx([0, 0], abs=1e-9)


def test_listmle_trains_the_default_network_and_keeps_its_seconds(alexnet):
    graph = alexnet.select(alexnet.distinct()[0][::10])
    physical = tg.train([], arch="physical")
    trained = tg.train([graph], loss="listmle", init="scratch", steps=60)
    assert tg.evaluate(trained, graph).submitted_tau > tg.evaluate(physical, graph).submitted_tau + 0.02
    assert abs(np.mean(trained.predict(graph) - physical.predict(graph))) < 1


def test_a_squared_error_leaves_the_seconds_of_a_kernel_alone():
    kernel = tile_graph()
    trained = tg.train([kernel], loss=torch.nn.MSELoss(), init="scratch", steps=30)
    assert abs(np.mean(trained.predict(kernel) - tg.train([], arch="physical").predict(kernel))) < 0.2


@pytest.mark.parametrize("function", [tg.train, tg.crossval])
def test_a_misspelt_keyword_is_named_with_its_function(function):
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\) got an unexpected keyword argument 'step'"):
        function([], step=3)


def test_an_estimator_shows_in_a_notebook():
    ranker = tg.RuntimeRanker(steps=1).fit([tile_graph()])
    assert ranker._repr_mimebundle_()["text/plain"] == "RuntimeRanker(steps=1)"
    assert set(ranker.get_params()) < set(dir(ranker))


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "selecting", "learned"), [("gnn", 2, 4), ("sage", 2, 2), ("trees", 0, 4)])
def test_a_share_that_is_held_out_selects_weights_and_the_run_says_what_it_learned(arch, selecting, learned):
    graphs = [layout_graph(seed, configs=30) for seed in range(4)]
    provenance = tg.train(graphs, arch=arch, steps=4, hold_out=0.5, validation_share=1).ensembles["layout"].provenance
    assert (len(provenance.selected_on), len(provenance.trained_on)) == (selecting, learned)


@pytest.mark.parametrize("documented", [tg.train, tg.crossval, tg.RuntimeRanker])
def test_help_explains_every_option(documented):
    described = re.findall(r"^    (\w+): \S", inspect.getdoc(documented).partition("Args:")[2], re.MULTILINE)
    assert set(inspect.signature(documented).parameters) <= set(described)


def test_the_help_of_loss_and_of_arch_names_every_choice():
    helps = {option.name: option.metadata["doc"] for option in fields(Options)}
    assert [name for name in LOSSES if name not in helps["loss"]] == []
    assert [name for name in BUILT_IN if name not in helps["arch"]] == []
