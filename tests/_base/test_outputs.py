"""Runs every command that writes a file with an output that is an input, a link, a pipe or a private file."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tpugraphs as tg

# Each command's last word is its output, which must start with these bytes.
COMMANDS = {
    "profile chain.npz --report out.html": b"<!",
    "profile chain.npz --plot out.png": b"\x89PNG",
    "evaluate chain.npz --report out.html": b"<!",
    "evaluate chain.npz --out out.csv": b'"',
    "rank chain.npz --out out.parquet": b"PAR1",
    "submit --out out.csv": b"ID,",
    "blend a.csv b.csv --out out.csv": b"ID,",
    "convert chain.npz --overwrite --out out.npz": b"PK",
}
POSIX = pytest.mark.skipif(os.name != "posix", reason="links, pipes and modes are those of POSIX")


@pytest.fixture(autouse=True)
def _inputs(layout_file, dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TPUGRAPHS_DATA", str(dataset))
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("ID,TopConfigs\nlayout:xla:default:g,1;0\n")


@pytest.fixture(params=COMMANDS)
def command(request):
    words = request.param.split()
    return words, Path(words[-1]), COMMANDS[request.param]


@pytest.mark.parametrize("name", ["profile", "evaluate"])
def test_a_report_never_replaces_the_graph(layout_file, cli, name):
    before = layout_file.read_bytes()
    assert "would replace the input" in cli(name, layout_file, "--report", "./chain.npz", status=2).err
    assert layout_file.read_bytes() == before


@pytest.mark.parametrize(
    "words",
    [
        "evaluate chain.npz --report ./x/../chain.npz",
        "profile chain.npz --report x/y/../../chain.npz",
        "convert chain.npz --overwrite --out x/../chain.npz",
        "blend a.csv b.csv --out x/../a.csv",
        "evaluate chain.npz --report x/../other.npz",
        "convert chain.npz --out x/../other.npz",
        "demo --out x/..",
        "compete --no-download --effort 0.001 --out x/..",
    ],
)
def test_a_path_through_a_missing_folder_replaces_no_more_than_the_direct_one(cli, words):
    Path("submission.csv").write_text("mine")
    Path("other.npz").write_text("mine")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert "replace" in cli(*words.split(), status=2).err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@POSIX
def test_a_link_through_a_missing_folder_does_not_replace_an_input(layout_file, cli):
    before = layout_file.read_bytes()
    Path("out.html").symlink_to("x/../chain.npz")
    assert "would replace the input" in cli("evaluate", "chain.npz", "--report", "out.html", status=2).err
    assert layout_file.read_bytes() == before


@pytest.mark.slow
@POSIX
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_protected_through_symbolic_and_hard_links(command, dataset, cli, link):
    words, out, _ = command
    source = next(dataset.glob("npz/tile/xla/test/*")) if words[0] == "submit" else Path(words[1])
    before = source.read_bytes()
    link(out, source)
    assert "would replace" in cli(*words, status=2).err
    assert source.read_bytes() == out.read_bytes() == before


@pytest.mark.slow
@POSIX
def test_a_linked_output_stays_a_link_and_its_target_keeps_its_mode(command, cli):
    words, out, start = command
    kept = Path(f"kept{out.suffix}")
    kept.write_text("old")
    kept.chmod(0o640)
    out.symlink_to(kept)
    cli(*words)
    assert out.is_symlink()
    assert kept.read_bytes().startswith(start)
    assert stat.S_IMODE(kept.stat().st_mode) == 0o640


@pytest.mark.slow
@POSIX
def test_a_pipe_gets_the_result(command, cli):
    words, out, start = command
    os.mkfifo(out)
    # With this end open, neither the reader nor the command waits for the other to open the pipe.
    both_ends = os.open(out, os.O_RDWR)
    with out.open("rb") as pipe, ThreadPoolExecutor() as threads:
        content = threads.submit(pipe.read)
        try:
            cli(*words)
        finally:
            os.close(both_ends)
        assert content.result().startswith(start)
    assert out.is_fifo()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x" * 300, "x/" * 3000 + "x", "a.csv/below"], ids=["name", "path", "in a file"])
def test_an_impossible_output_path_gives_a_one_line_error(command, cli, name):
    words, out, _ = command
    (line,) = cli(*words[:-1], name + out.suffix, status=2).err.splitlines()
    assert line.startswith(f"tpugraphs: {name}")


def test_a_report_never_replaces_a_graph_that_a_glob_put_in_its_place(layout_file, cli):
    shutil.copy(layout_file, "another.npz")
    assert "it holds a graph" in cli("evaluate", "--report", "another.npz", "chain.npz", status=2).err
    assert tg.load("another.npz").num_configs == 200


def test_two_results_do_not_share_a_file(cli):
    assert "this one file" in cli("evaluate", "chain.npz", "--out", "a.csv", "--report", "a.csv", status=2).err


def test_a_report_never_replaces_a_file_of_the_loaded_run(model, cli):
    model.save("run")
    assert "the input" in cli("evaluate", "chain.npz", "--model", "run", "--report", "run/run.json", status=2).err
    assert repr(tg.load_model("run")) == repr(model)


def test_the_demo_never_replaces_the_users_submission(cli):
    Path("submission.csv").write_text("mine")
    assert "submission.csv" in cli("demo", "--out", ".", status=2).err
    assert Path("submission.csv").read_text() == "mine"


@pytest.mark.parametrize("suffix", ["", ".npz"])
def test_convert_refuses_an_output_path_that_is_too_long(cli, suffix):
    assert "too long" in cli("convert", "chain.npz", "--out", "x" * 300 + suffix, status=2).err


@pytest.mark.slow
@POSIX
def test_redirected_standard_output_is_appended_to_and_gets_only_the_result():
    with Path("job.log").open("w") as log:
        print("before", file=log, flush=True)
        command = [sys.executable, "-m", "tpugraphs", "blend", "a.csv", "b.csv", "--out", "/dev/fd/1"]
        subprocess.run(command, stdout=log, check=True)
        print("after", file=log)
    assert Path("job.log").read_text() == f"before\n{Path('a.csv').read_text()}after\n"
