import json
import subprocess
import sys
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest
from scipy.stats import kendalltau

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(("data", "rows"), [("dataset", 4), ("real_data", 7)])
def test_train_evaluate_submit_score(request, tmp_path, cli, data, rows):
    data, run, submission = request.getfixturevalue(data), tmp_path / "run", tmp_path / "submission.csv"
    cli("train", "--data", data, "--out", run, "--steps", 3)
    assert "already there" in cli("train", "--data", data, "--out", run, status=2).err
    report = strict_json(cli("evaluate", data / "npz/layout/xla/default/valid", "--model", run, "--json").out)
    (graph,) = tg.Dataset(data).graphs("layout:xla:default", "valid")
    scores = tg.load_model(run).predict(graph)
    assert report["tau"] == pytest.approx(kendalltau(scores, graph.runtimes).statistic)
    places = tg.ranking(graph, scores).argsort()
    assert report["submitted_tau"] == pytest.approx(kendalltau(places, graph.runtimes).statistic)
    printed = cli("submit", "--data", data, "--model", run, "--out", submission, "--json")
    accounts = strict_json(printed.out)["collections"]
    assert [name for name, it in accounts.items() if "search prior" in it] == [
        "layout:xla:default",
        "layout:nlp:default",
    ]
    assert "general layout weights" in accounts["layout:nlp:default"]
    assert ("layout:nlp:random has 0 of 17" in printed.err) == (rows == 4)
    verdict = strict_json(cli("score", submission, "--data", data, "--json").out)
    assert (verdict["rows"], verdict["checked"], verdict["scored"]) == (rows, rows, 0)


def test_one_collection_gets_its_own_run(dataset, tmp_path, cli):
    cli("train", "--data", dataset, "--out", tmp_path / "a=b", "--arch", "random")
    given = ("--model", f"tile:xla={tmp_path / 'a=b'}", "--no-search-prior")
    lines = cli("submit", "--data", dataset, "--out", tmp_path / "s.csv", *given).out.splitlines()[1:]
    assert ["(random)" in line for line in lines] == [True, False, False, False]
    assert not any("search prior" in line for line in lines)


@pytest.mark.parametrize(
    ("name", "read"), [("all.csv", pyarrow.csv.read_csv), ("all.parquet", pyarrow.parquet.read_table)]
)
def test_rank_writes_every_score(layout_file, model, tmp_path, cli, name, read):
    best = strict_json(cli("rank", layout_file, "--top", 3, "--out", tmp_path / name, "--json").out)["best"]
    table = read(tmp_path / name)
    assert [it["config"] for it in best] == tg.shortlist(model, tg.load(layout_file), 3).tolist()
    assert table["config"].to_pylist() == tg.ranking(tg.load(layout_file), model.predict(tg.load(layout_file))).tolist()
    assert table.sort_by("config")["score"].to_pylist() == model.predict(tg.load(layout_file)).tolist()


def test_inspect_answers_a_newcomer(alexnet_file, real_data, tmp_path, cli):
    out = cli("inspect", alexnet_file, "--node", 125, "--config", 3).out
    assert "f32[32,4096]    {0,1}   [32, 4096]    [128, 4096]" in out
    assert "compiler default" in cli("inspect", alexnet_file, "--node", 125, "--config", 0).out
    unet = alexnet_file.with_name("unet3d.npz")
    config = strict_json(cli("inspect", unet, "--node", 2304, "--json").out)["choices"][1]["first_config"]
    assert "{0} on a rank-1 tensor is no choice" in cli("inspect", unet, "--node", 2304, "--config", config).out
    write_npz(tile_graph(), tmp_path / "tile.npz")
    assert "the convolution's filter" in cli("inspect", tmp_path / "tile.npz", "--config", 1).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inspect", "{}", "--config", "200"], "no config 200"),
        (["inspect", "{}", "--node", "-1"], "no node -1"),
        (["rank", "{}", "--out", "scores.txt"], ".csv or .parquet"),
        (["rank", "{}", "--model", "nowhere"], "nowhere: there is no such run"),
        (["rank", "missing.npz"], "missing.npz: No such file"),
        (["tune", "{}", "--measure", "time"], "measured by replay"),
        (["crossval", "{}"], "nothing to train on"),
    ],
)
def test_bad_arguments_exit_2_with_one_line(layout_file, cli, arguments, cause):
    (line,) = cli(*(it.format(layout_file) for it in arguments), status=2).err.splitlines()
    assert cause in line


def test_a_name_stays_text_in_the_report_page(tmp_path, cli):
    write_npz(layout_graph(), tmp_path / "=<img src=x> $\\bad{$ 図.npz")
    cli("evaluate", tmp_path, "--report", tmp_path / "report.html", "--out", tmp_path / "report.csv")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "=&lt;img src=x&gt; $\\bad{$ 図" in page
    assert page.count("<img") == page.count('src="data:image/png') == 1
    assert "\"'=<img" in (tmp_path / "report.csv").read_text(encoding="utf-8")


def test_help_and_inspect_import_neither_torch_nor_jax(layout_file):
    code = "import sys; sys.modules.update(torch=None, jax=None); from tpugraphs.cli import main; main()"
    for arguments in (["--help"], ["inspect", layout_file, "--config", "1"]):
        assert subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True).returncode == 0


def test_the_demo(tmp_path, cli):
    shown = strict_json(cli("demo", "--out", tmp_path, "--json").out)
    report = shown["report"]
    assert shown["rank"]["runtime_unit"] == "seconds"
    assert {it["label_source"] for it in report["graphs"]} == {"estimated"}
    assert report["tau"] > 0.1
    assert not report["notes"]
    assert len((tmp_path / "submission.csv").read_text().splitlines()) == 1 + len(report["graphs"])


def test_inspect_all_shows_the_tensors_that_a_config_leaves_alone(alexnet_file, cli):
    assert "f32[32,4096]" not in cli("inspect", alexnet_file, "--config", 0).out
    assert "f32[32,4096]" in cli("inspect", alexnet_file, "--config", 0, "--all").out


def test_rank_lists_the_default_first_among_equal_scores(cli):
    pytest.importorskip("jax", reason="the jax extra is not installed")
    file = Path(__file__).parents[1] / "fixtures/cases/api_version.hlo"
    first, second, *_ = strict_json(cli("rank", file, "--json").out)["best"]
    assert (first["config"], first["score"]) == (0, second["score"])


@pytest.mark.parametrize("call", ["tg.load_model().predict(tg.load(sys.argv[1]))", "main(['rank', sys.argv[1]])"])
def test_ranking_imports_no_library_that_it_does_not_use_and_leaves_no_file(layout_file, call, monkeypatch):
    (temporary := layout_file.with_name("temporary")).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    code = (
        "import atexit, sys, tpugraphs as tg; from tpugraphs.cli import main;"
        f"atexit.register(lambda: print(*sys.modules)); {call}"
    )
    command = [sys.executable, "-Werror::FutureWarning", "-c", code, layout_file]
    imported = set(subprocess.check_output(command, text=True).split())
    assert "tpugraphs.nn.layout" in imported
    assert not imported & {"sklearn", "matplotlib", "jax", "tpugraphs.model.legacy"}
    assert not list(temporary.glob("*.py"))
