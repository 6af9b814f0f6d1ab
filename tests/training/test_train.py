import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "loss", "steps"),
    [
        ("gnn", "pairwise", 80),
        ("gnn", "listmle", 80),
        ("gnn", "hinge", 80),
        ("sage", "pairwise", 40),
        ("trees", "pairwise", None),
    ],
)
def test_each_learner_fits_labels_that_go_against_its_start(arch, loss, steps):
    graph = layout_graph(nodes=4, configurable=2, knobs=2)
    # Here the input's layout is what matters, which no starting weight charges for.
    graph = replace(graph, config_runtime=np.where(graph.encode()[:, 0, 6] == 0, 1300, 1000))
    rate = 2e-2 if arch == "gnn" else None
    model = tg.train([graph], arch=arch, loss=loss, steps=steps, learning_rate=rate, init="scratch")
    assert tg.ordered_pair_accuracy(model.predict(graph), graph.runtimes) > 0.9


@pytest.mark.slow
def test_a_seed_repeats_and_leaves_the_callers_random_numbers_alone():
    state = torch.get_rng_state()
    scores = [tg.train([tile_graph()], steps=5, seed=seed).predict(tile_graph()) for seed in (1, 1, 2)]
    assert np.array_equal(scores[0], scores[1])
    assert not np.array_equal(scores[0], scores[2])
    assert torch.equal(torch.get_rng_state(), state)


def test_skipped_graphs_are_named_and_a_kind_with_no_graphs_keeps_its_weights(model, caplog):
    flat = replace(layout_graph(1), name="flat", config_runtime=np.full(200, 9))
    trained = tg.train([layout_graph(), flat], valid=[flat, layout_graph()], steps=2)
    assert "Skipped 1 graph with nothing to rank (no labels, one config, or all tied): flat" in caplog.text
    np.testing.assert_array_equal(trained.predict(tile_graph()), model.predict(tile_graph()))
    assert "in the model's training set" in str(tg.evaluate(trained, [layout_graph()]))
    with pytest.raises(tg.InputError, match="no graph to train on"):
        tg.train([flat])


@pytest.mark.slow
def test_validation_keeps_the_best_weights(tmp_path):
    graph = tile_graph()
    valid = tile_graph(1)
    backwards = replace(graph, config_runtime=10**12 // graph.config_runtime)
    model = tg.train([backwards], valid=[valid], arch="sage", settings={"width": 8}, steps=60, out=tmp_path)
    taus = [json.loads(line)["valid_tau"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert taus[-1] < max(taus) == pytest.approx(tg.kendall_tau(model.predict(valid), valid.runtimes))
    assert "select" in model.overlap(valid)


def test_fine_tuning_starts_from_the_model_and_leaves_it_alone():
    model = tg.train([tile_graph()], steps=20)
    before = model.predict(tile_graph())
    tuned = tg.train([tile_graph(), tile_graph(1)], init=model, steps=1, learning_rate=1e-6)
    assert 0 < np.abs(tuned.predict(tile_graph()) - before).max() < 1e-3
    np.testing.assert_array_equal(model.predict(tile_graph()), before)
    assert model.ensembles["tile"].provenance.trained_on < tuned.ensembles["tile"].provenance.trained_on


@pytest.mark.parametrize(
    "options",
    [{"arch": "unregistered"}, {"steps": 0}, {"loss": "mse"}, {"seed": -1}, {"device": "tpu"}, {"resume": True}],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(tg.InputError):
        tg.train([layout_graph()], **options)


def test_resuming_a_run_that_is_not_there_says_so(tmp_path, caplog):
    tg.train([layout_graph()], steps=1, out=tmp_path / "typo", resume=True)
    assert "no run to resume" in caplog.text


def test_a_file_trains_alike_whether_its_path_is_a_string_or_not(layout_file):
    by_string, by_path = (tg.train([path], steps=2) for path in (str(layout_file), layout_file))
    assert by_string.metrics == by_path.metrics
    with pytest.raises(tg.InputError, match="expected graphs"):
        tg.train("layout:xla:default")
