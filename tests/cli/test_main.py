"""What holds for the command line as a whole."""

import json
import subprocess
import sys

import pytest
from scipy.stats import kendalltau

import tpugraphs as tg
from tpugraphs.cli import app

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("root", "rows"), [("dataset", 4), ("real_data", 7)])
def test_train_evaluate_submit_and_score_work_together(request, tmp_path, cli, cli_json, root, rows):
    data = request.getfixturevalue(root)
    run = tmp_path / "run"
    submission = tmp_path / "submission.csv"
    cli("train", "--data", data, "--out", run, "--steps", 3)
    assert "already there" in cli("train", "--data", data, "--out", run, status=2).err

    report = cli_json("evaluate", data / "npz/layout/xla/default/valid", "--model", run)
    (graph,) = tg.Dataset(data).graphs("layout:xla:default", "valid")
    scores = tg.load_model(run).predict(graph)
    assert report["tau"] == pytest.approx(kendalltau(scores, graph.runtimes).statistic)
    ranks = tg.ranking(graph, scores).argsort()
    assert report["submitted_tau"] == pytest.approx(kendalltau(ranks, graph.runtimes).statistic)

    printed = cli("submit", "--data", data, "--model", run, "--out", submission, "--json")
    summaries = json.loads(printed.out, parse_constant=pytest.fail)["collections"]
    with_prior = [collection for collection, summary in summaries.items() if "search prior" in summary]
    assert with_prior == ["layout:xla:default", "layout:nlp:default"]
    assert "general layout weights" in summaries["layout:nlp:default"]
    assert ("layout:nlp:random has 0 of 17" in printed.err) == (root == "dataset")

    check = cli_json("score", submission, "--data", data)
    assert (check["rows"], check["checked"], check["scored"]) == (rows, rows, 0)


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
def test_bad_arguments_exit_with_status_2_and_one_line(layout_file, cli, arguments, cause):
    (line,) = cli(*(argument.format(layout_file) for argument in arguments), status=2).err.splitlines()
    assert cause in line


@pytest.mark.parametrize("columns", ["50", "80"])
def test_help_groups_the_commands_and_cuts_no_description(cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    printed = cli("--help").out
    assert "Compete on Kaggle:\n  compete " in printed
    for command in app.registered_commands:
        summary = command.callback.__doc__.splitlines()[0]
        assert f"{command.callback.__name__} {summary}" in " ".join(printed.split())


def test_help_and_inspect_import_neither_torch_nor_jax(layout_file):
    code = "import sys; sys.modules.update(torch=None, jax=None); from tpugraphs.cli import main; main()"
    for arguments in (["--help"], ["inspect", layout_file, "--config", "1"]):
        assert subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True).returncode == 0


@pytest.mark.parametrize("call", ["tg.load_model().predict(tg.load(sys.argv[1]))", "main(['rank', sys.argv[1]])"])
def test_ranking_imports_no_library_that_it_does_not_use_and_leaves_no_file(layout_file, call, monkeypatch):
    temporary = layout_file.with_name("temporary")
    temporary.mkdir()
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
