import json
import shutil

import pyarrow.parquet
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.data.npz import write_npz

COLLECTION, TRAIN = "layout:xla:default", ["chain5", "chain6", "chain7"]


def names(printed):
    return [graph["name"] for graph in json.loads(printed.out)["graphs"]]


@pytest.mark.parametrize("command", ["inspect", "rank", "evaluate"])
def test_a_collection_or_a_folder_with_a_bad_file(dataset, tmp_path, cli, command):
    data = shutil.copytree(dataset, tmp_path / "data")
    folder = data / "npz/layout/xla/default"
    (folder / "train/bad.npz").write_bytes(b"broken")
    for target in ([COLLECTION, "--data", data, "--split", "train"], [folder, "--split", "train"], [folder / "train"]):
        assert "--skip-bad" in cli(command, *target, status=2).err
        printed = cli(command, *target, "--skip-bad", "--json")
        assert (names(printed), json.loads(printed.out)["skipped"]) == (TRAIN, [str(folder / "train/bad.npz")])
        assert "bad.npz" in printed.err
    assert "no train graphs" in cli(command, "layout:nlp:default", "--data", data, "--split", "train", status=2).err


def test_evaluate_takes_a_collections_valid_split(dataset, cli):
    assert names(cli("evaluate", COLLECTION, "--data", dataset, "--json")) == ["chain8"]


def test_rank_writes_the_scores_of_every_graph(dataset, model, tmp_path, cli):
    cli("rank", dataset, "--out", tmp_path / "all.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "all.parquet").sort_by("config").to_pylist()
    for split in ("valid", "test"):
        (graph,) = tg.Dataset(dataset).graphs(COLLECTION, split)
        rows = [row for row in table if (row["graph"], row["collection"]) == (graph.name, COLLECTION)]
        assert [row["score"] for row in rows] == model.predict(graph).tolist()
        assert [row["runtime"] or 0 for row in rows] == graph.runtimes.tolist()


def test_evaluate_against_another_run_with_its_misses(dataset, tmp_path, cli):
    graphs = tg.Dataset(dataset).graphs(COLLECTION, "train")
    guess = tg.train(graphs, arch="random", out=tmp_path / "guess")
    options = ("--split", "train", "--against", tmp_path / "guess", "--effects", "--report", tmp_path / "page.html")
    facts = json.loads(cli("evaluate", COLLECTION, "--data", dataset, *options, "--json").out)
    gain = facts["submitted_tau"] - tg.evaluate(guess, graphs).submitted_tau
    assert facts["comparison"]["differences"][1]["difference"] == pytest.approx(gain)
    worst = facts["option_effects"]["options"][0]
    assert f"<td>{worst['miss']:+.3f}</td>" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "shown"), [("caf\udce9", r"caf\xe9"), ("end ", "end ")])
def test_odd_names_reach_every_output(tmp_path, cli, name, shown):
    folder = tmp_path / name
    write_npz(layout_graph(), folder / f"{name}.npz")
    table = ("--out", folder / f"{name}.parquet")
    for command in (["inspect"], ["rank", *table], ["evaluate", *table, "--report", folder / f"{name}.html"]):
        assert shown in cli(command[0], folder, *command[1:]).out
        assert names(cli(command[0], folder, "--json")) == [shown]
    assert shown in (folder / f"{name}.html").read_text(encoding="utf-8")
