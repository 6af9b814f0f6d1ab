"""The times that the commands `profile` and `rank` state for a file."""

import json

import numpy as np
import pyarrow.csv
import pytest

import tpugraphs as tg


def test_the_profile_command_saves_the_config_that_it_advises(cli, alexnet, alexnet_file, tmp_path):
    slowest = int(np.argmax(tg.physical_totals(alexnet)["seconds"]))
    saved = tmp_path / "better.json"
    flags = ("--json", "--tpu", "v4", "--trips", 3)
    before = json.loads(cli("profile", alexnet_file, "--config", slowest, "--save-config", saved, *flags).out)
    after = json.loads(cli("profile", alexnet_file, "--config", saved, *flags).out)
    assert before["seconds"] == pytest.approx(tg.profile(alexnet, slowest, tpu="v4", trips=3).seconds)
    assert after["seconds"] == pytest.approx(next(row["seconds"] for row in before["advice"] if row["config"]))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--trips", "many"), "not a trip count"),
        (("--trips", "1=5"), "not a loop"),
        (("--plot", "plot.txt"), ".png"),
        (("--arg", "f32[2]"), "is for a function"),
    ],
)
def test_the_profile_command_names_bad_flags(cli, layout_file, flags, cause):
    assert cause in cli("profile", layout_file, *flags, status=2).err


def test_rank_shows_the_runtimes_that_predict_runtime_gives(cli, alexnet, alexnet_file, model, tmp_path):
    command = ("rank", alexnet_file)
    text = cli(*command, "--trips", 1).out
    assert f"{1e3 * model.predict_runtime(alexnet.with_trips(1)).min():.4g} ms" in text
    assert "TPU v3" in text
    facts = json.loads(cli(*command, "--trips", 5, "--json", "--out", tmp_path / "all.csv").out)
    expected = model.predict_runtime(alexnet.with_trips(5))
    table = pyarrow.csv.read_csv(tmp_path / "all.csv")
    assert facts["best"][0]["predicted_runtime"] == pytest.approx(expected.min())
    assert facts["loops_counted_once"] == []
    np.testing.assert_allclose(table["predicted_seconds"], expected[table["config"]])


def test_rank_shows_no_runtime_for_scores_without_a_unit(cli, layout_file, tables):
    facts = json.loads(cli("rank", layout_file, "--model", tables, "--json").out)
    assert (facts["runtime_unit"], facts["best"][0]["predicted_runtime"]) == (None, None)


def test_an_unknown_trip_count_gives_a_relative_rank_and_a_profile_of_one_iteration(
    cli, alexnet, alexnet_file, model, tmp_path
):
    facts = json.loads(cli("rank", alexnet_file, "--json", "--out", tmp_path / "all.csv").out)
    assert (facts["runtime_unit"], facts["best"][0]["predicted_runtime"], facts["relative_to"]) == (None, None, 0)
    seconds = model.predict_runtime(alexnet.with_trips(4))
    table = pyarrow.csv.read_csv(tmp_path / "all.csv")
    np.testing.assert_allclose(table["relative_runtime"], (seconds / seconds[0])[table["config"]])
    text = cli("rank", alexnet_file).out
    assert f"{seconds.min() / seconds[0]:.4f}x" in text
    assert " ms" not in text
    assert "guess the trip counts" in text
    assert "TPU v3" in text
    assert "for one iteration" in tg.profile(alexnet).title
    assert "for one iteration" not in tg.profile(alexnet, trips=1).title
