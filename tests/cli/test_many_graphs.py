"""`inspect`, `rank` and `evaluate` also take folders and collections."""

import json
import shutil

import pyarrow.parquet
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.data.npz import write_npz

pytestmark = pytest.mark.slow

COLLECTION = "layout:xla:default"
TRAIN_NAMES = ["chain5", "chain6", "chain7"]


def graph_names(printed):
    return [graph["name"] for graph in json.loads(printed.out)["graphs"]]


@pytest.mark.parametrize("command", ["inspect", "rank", "evaluate"])
def test_a_bad_file_in_a_collection_or_folder_stops_the_command_unless_it_is_skipped(dataset, tmp_path, cli, command):
    data = shutil.copytree(dataset, tmp_path / "data")
    folder = data / "npz/layout/xla/default"
    (folder / "train/bad.npz").write_bytes(b"broken")
    for target in ([COLLECTION, "--data", data, "--split", "train"], [folder, "--split", "train"], [folder / "train"]):
        assert "--skip-bad" in cli(command, *target, status=2).err
        printed = cli(command, *target, "--skip-bad", "--json")
        assert graph_names(printed) == TRAIN_NAMES
        assert json.loads(printed.out)["skipped"] == [str(folder / "train/bad.npz")]
        assert "bad.npz" in printed.err
    assert "no train graphs" in cli(command, "layout:nlp:default", "--data", data, "--split", "train", status=2).err


def test_evaluate_takes_a_collections_valid_split(dataset, cli):
    assert graph_names(cli("evaluate", COLLECTION, "--data", dataset, "--json")) == ["chain8"]


def test_rank_writes_the_scores_of_every_graph(dataset, model, tmp_path, cli):
    cli("rank", dataset, "--out", tmp_path / "all.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "all.parquet").sort_by("config").to_pylist()
    for split in ("valid", "test"):
        (graph,) = tg.Dataset(dataset).graphs(COLLECTION, split)
        rows = [row for row in table if (row["graph"], row["collection"]) == (graph.name, COLLECTION)]
        assert [row["score"] for row in rows] == model.predict(graph).tolist()
        assert [row["runtime"] or 0 for row in rows] == graph.runtimes.tolist()


def test_evaluate_compares_with_another_run_and_reports_option_effects(dataset, tmp_path, cli):
    graphs = tg.Dataset(dataset).graphs(COLLECTION, "train")
    baseline = tg.train(graphs, arch="random", out=tmp_path / "baseline")
    options = ("--split", "train", "--against", tmp_path / "baseline", "--effects", "--report", tmp_path / "page.html")
    report = json.loads(cli("evaluate", COLLECTION, "--data", dataset, *options, "--json").out)
    gain = report["submitted_tau"] - tg.evaluate(baseline, graphs).submitted_tau
    assert report["comparison"]["differences"][1]["difference"] == pytest.approx(gain)
    worst = report["option_effects"]["options"][0]
    assert f"<td>{worst['miss']:+.3f}</td>" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "shown"), [("caf\udce9", r"caf\xe9"), ("end ", "end ")])
def test_graph_names_with_odd_characters_reach_every_output(tmp_path, cli, name, shown):
    folder = tmp_path / name
    write_npz(layout_graph(), folder / f"{name}.npz")
    table = ("--out", folder / f"{name}.parquet")
    flags_by_command = {"inspect": [], "rank": table, "evaluate": [*table, "--report", folder / f"{name}.html"]}
    for command, flags in flags_by_command.items():
        assert shown in cli(command, folder, *flags).out
        assert graph_names(cli(command, folder, "--json")) == [shown]
    assert shown in (folder / f"{name}.html").read_text(encoding="utf-8")
