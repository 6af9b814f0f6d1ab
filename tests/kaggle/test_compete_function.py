"""`tg.compete` takes the options of `train`, and its folder is a model."""

import json
import shutil

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tests.kaggle.test_compete import DEFAULT, RANDOM, put
from tests.training.test_own_loop import Scaled
from tpugraphs.model import registry

pytestmark = pytest.mark.slow

QUICK = {"download": False, "seeds": 1, "steps": 3, "device": "cpu"}
STAGES = ["shared", "layout-xla-default", "layout-xla-random", "tile-xla"]
TILE = "tile:xla"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for first, collection in ((0, DEFAULT), (3, RANDOM), (0, TILE)):
        make = tile_graph if collection == TILE else layout_graph
        for seed, split in enumerate(["train", "valid", "test"], first):
            put(root, collection, split, make(seed, configs=30))
    return tg.Dataset(root)


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    """The folder, the model, and the records that a callback got."""
    out = tmp_path_factory.mktemp("out")
    records = []
    options = {"learning_rate": 0.05, "settings": {"width": 4, "radius": 100}, "callbacks": [records.append]}
    return out, tg.compete(data, out, **QUICK, **options), records


def options_of(run):
    model = tg.load_model(run)
    return model.ensembles[model.metrics[-1]["kind"]].trainings[0].options


def test_every_stage_gets_the_options_and_calls_the_callbacks(finished):
    out, _, records = finished
    for stage in STAGES:
        assert options_of(out / "seed-0" / stage).items() >= {"learning_rate": 0.05, "steps": 3}.items()
    assert [(record["seed"], record["stage"]) for record in records if record["step"] == 3] == [
        (0, stage) for stage in STAGES
    ]


def test_the_command_takes_the_options_too_and_shows_the_training(data, tmp_path, cli):
    flags = ["--seeds", 1, "--steps", 2, "--learning-rate", 0.02, "--weight-decay", 0.5, "--width", 4, "--seed", 7]
    printed = cli("compete", "--data", data.root, "--out", tmp_path, "--no-download", *flags)
    assert options_of(tmp_path / "seed-7/tile-xla").items() >= {"learning_rate": 0.02, "weight_decay": 0.5}.items()
    assert "tile step 2 of 2: loss" in printed.err
    assert "tile: Kept step 2 of 2" in printed.err


def test_the_folder_ranks_each_collection_with_its_own_weights_also_once_it_is_saved_as_a_run(data, finished, tmp_path):
    out, returned, _ = finished
    returned.save(tmp_path)
    for collection in (DEFAULT, RANDOM, TILE):
        graph = data.graphs(collection, "valid")[0]
        expected = tg.load_model(out / "models" / collection.replace(":", "-")).predict(graph)
        assert not np.array_equal(expected, tg.load_model(out / "models/layout").predict(graph))
        for model in (returned, tg.load_model(out), tg.load_model(tmp_path)):
            np.testing.assert_array_equal(model.predict(graph), expected)
    stray = layout_graph(9)
    np.testing.assert_array_equal(returned.predict(stray), tg.load_model(out / "seed-0/shared").predict(stray))


def test_submit_and_evaluate_take_the_folder(data, finished, tmp_path, cli):
    out, model, _ = finished
    cli("submit", "--data", data.root, "--model", out, "--out", tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_bytes() == (out / "submission.csv").read_bytes()
    report = json.loads(cli("evaluate", RANDOM, "--data", data.root, "--model", out, "--json").out)
    assert report["tau"] == tg.evaluate(model, data.graphs(RANDOM, "valid")).tau


def test_download_must_be_true_or_false(data, tmp_path):
    with pytest.raises(tg.InputError, match="True or False for download"):
        tg.compete(data, tmp_path, download="")


def test_an_unfinished_folder_is_refused_as_a_model(finished, tmp_path):
    out = shutil.copytree(finished[0], tmp_path / "out")
    shutil.rmtree(out / "models/tile-xla")
    with pytest.raises(tg.InputError, match="`compete` has not finished here"):
        tg.load_model(out)


def test_another_learning_rate_needs_overwrite(data, finished, tmp_path):
    out = shutil.copytree(finished[0], tmp_path / "out")
    options = {"learning_rate": 0.01, "settings": {"width": 4, "radius": 100}, **QUICK}
    with pytest.raises(tg.InputError, match=r"learning.rate"):
        tg.compete(data, out, **options)
    tg.compete(data, out, overwrite=True, **options)
    assert options_of(out / "models/tile-xla")["learning_rate"] == 0.01


def test_valid_selects_and_init_is_fine_tuned(data, tmp_path):
    valid = data.graphs(TILE, "valid")
    model = tg.compete(data, tmp_path, valid=valid, init="shipped", **QUICK)
    assert "select" in model.overlap(valid[0])
    assert options_of(tmp_path / "seed-0/tile-xla")["init"] == "shipped"


def test_the_summary_begins_with_a_warning_if_a_baseline_does_better(data, tmp_path, capsys, monkeypatch):
    class Backwards(Scaled):
        def forward(self, batch):
            return 0 * super().forward(batch).squeeze(1) - batch.physical_score

    monkeypatch.setattr(registry, "_registered", {})
    tg.compete(data, tmp_path, arch=Backwards, **QUICK)
    for text in (capsys.readouterr().out, (tmp_path / "validation.txt").read_text()):
        assert text.startswith("Warning: on ")
        assert "the submitted model is worse than a baseline" in text.splitlines()[0]
