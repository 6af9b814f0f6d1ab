"""A run says how it was trained, in `run.json` and in a model card."""

import json
from dataclasses import replace

import pytest
from huggingface_hub import ModelCard

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tests.training.test_own_loop import Scaled
from tpugraphs.model import registry

KERNELS = [replace(tile_graph(seed, configs=40), name=f"secret_{seed}") for seed in range(3)]


@pytest.fixture(scope="module")
def trained():
    return tg.train(KERNELS[:2], valid=KERNELS[2:], steps=4, settings={"width": 8}, validation_share=1)


def test_a_run_records_the_version_and_the_options_as_they_were_resolved(trained, tmp_path):
    trained.save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["version"] == tg.__version__
    (training,) = (each for each in tg.load_model(tmp_path).trainings if each["kind"] == "tile")
    assert training["version"] == tg.__version__
    assert training["options"]["learning_rate"] > 0
    assert training["options"]["settings"]["layers"] == 2


@pytest.mark.slow
def test_the_recorded_options_repeat_a_training_that_stopped_early():
    graph = layout_graph()
    valid = [layout_graph(1)]
    first = tg.train([graph], valid=valid, steps=60, patience=1, validation_share=1)
    training = first.trainings[0]
    options = training["options"]
    assert training["steps_taken"] < options["steps"] == 60
    assert tg.train([graph], valid=valid, **options).metrics == first.metrics
    options["learning_rate"] *= 2
    assert tg.train([graph], valid=valid, **options).metrics != first.metrics


def test_the_hubs_own_library_reads_the_cards_data_and_metrics(trained, tmp_path):
    trained.save(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.library_name == "tpugraphs"
    evaluated = tg.evaluate(trained, KERNELS[2]).graphs[0]
    metrics = {result.metric_type: result.metric_value for result in card.data.eval_results}
    expected = {"kendall_tau": evaluated.submitted_tau, "top_5_slowdown": evaluated.slowdown[5]}
    assert metrics == pytest.approx(expected, abs=1e-4)
    assert "| tile | gnn | 2 | - | simulated |" in card.text
    assert "which selected the weights" in card.text


@pytest.mark.slow
def test_a_card_names_no_graph_and_no_path(trained, tmp_path):
    trained.save(tmp_path / "secret_start")
    tg.train(KERNELS[:1], init=tmp_path / "secret_start", steps=1, out=tmp_path / "secret_run")
    text = (tmp_path / "secret_run/README.md").read_text()
    assert "an earlier run" in text
    assert "secret" not in text


def test_an_unedited_card_is_replaced_with_the_run(trained, model, tmp_path):
    model.save(tmp_path)
    assert "simulated" not in (tmp_path / "README.md").read_text()
    trained.save(tmp_path, overwrite=True)
    assert "simulated" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize("is_an_edited_card", [False, True])
def test_a_users_readme_is_never_replaced(trained, model, tmp_path, caplog, is_an_edited_card):
    readme = tmp_path / "README.md"
    if is_an_edited_card:
        model.save(tmp_path)
    text = readme.read_text().replace("# A cost", "# My cost") if is_an_edited_card else "My notes"
    readme.write_text(text)
    trained.save(tmp_path, overwrite=is_an_edited_card)
    tg.train(KERNELS[:1], steps=1, out=tmp_path, overwrite=True)
    assert readme.read_text() == text
    assert "Kept your" in caplog.text


def test_the_name_of_a_users_class_stays_text(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    tg.register("_own_", Scaled)
    tg.pyg.as_model(tile=Scaled()).save(tmp_path)
    text = (tmp_path / "README.md").read_text()
    assert r"| tile | \_own\_ | not recorded |" in text
    assert "tg.register('_own_', TheClass)" in text
