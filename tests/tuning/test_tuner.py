import json
import math
import signal
import subprocess
import sys

import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph

KILLED_IN_THE_FOURTH = """
import itertools, os, signal
from tpugraphs.cli import main
from tpugraphs.tuning.measuring import Replay
calls, measure = itertools.count(1), Replay.__call__
Replay.__call__ = lambda *given: measure(*given) if next(calls) < 4 else os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def replay(tuner, count):
    for _ in range(count):
        config = tuner.ask()
        tuner.tell(config, tuner.graph.runtimes[tuner.index(config)])


@pytest.mark.parametrize("answer", [lambda n: 1 + n % 3, lambda n: None, lambda n: math.nan if n % 2 else 4])
def test_it_starts_with_the_default_and_visits_every_config_once(model, answer):
    graph = layout_graph(configurable=2, knobs=2, configs=3)
    tuner, asked = tg.Tuner(graph, model), []
    while (config := tuner.ask()) is not None:
        asked.append(config)
        tuner.tell(config, answer(len(asked)))
    assert asked[0] == graph.config(0)
    assert len(asked) == len(set(asked)) == 8 * 8
    assert sum(tuner.index(config) is not None for config in asked) == len(graph.distinct()[0])


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_configs_that_are_out_at_once_differ(model, make):
    graph = make(configs=12)
    tuner = tg.Tuner(graph, model, listed_only=True)
    assert sorted(map(tuner.index, iter(tuner.ask, None))) == sorted(graph.distinct()[0])


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_it_gets_among_the_best_of_a_thousand_in_thirty(model, make):
    graph = make(configs=1000)
    replay(tuner := tg.Tuner(graph, model, listed_only=True), 30)
    assert tuner.best.runtime <= sorted(graph.runtimes)[9]


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_a_history_with_a_torn_line_goes_on_as_if_unbroken(model, make, tmp_path):
    history = tmp_path / "history.jsonl"
    replay(whole := tg.Tuner(make(), model, listed_only=True), 8)
    replay(tg.Tuner(make(), model, listed_only=True, history=history), 5)
    history.write_bytes(history.read_bytes()[:-20])
    replay(tg.Tuner(make(), model, listed_only=True, history=history), 4)
    assert tg.Tuner(make(), model, history=history).trials == whole.trials
    assert tg.Tuner(make().select([1]), model, history=history).best == whole.best


def test_a_history_or_config_of_another_program_is_refused_and_kept(model, tmp_path):
    graph, other, history = layout_graph(), layout_graph(1), tmp_path / "history.jsonl"
    replay(tg.Tuner(graph, model, history=history, measured_by="a clock"), 1)
    before = history.read_bytes()
    tg.save_config(graph, graph.config(3), tmp_path / "config.json")
    assert tg.load_config(tmp_path / "config.json", graph) == graph.config(3)
    for refused in (
        lambda: tg.Tuner(other, model, history=history),
        lambda: tg.load_config(tmp_path / "config.json", other),
        lambda: tg.Tuner(other, model).tell(graph.config(3), 1.0),
    ):
        with pytest.raises(tg.InputError, match="another program"):
            refused()
    with pytest.raises(tg.InputError, match="do not compare"):
        tg.Tuner(graph, model, history=history, measured_by="a sundial")
    assert history.read_bytes() == before


def test_a_killed_tune_measures_nothing_twice(layout_file, tmp_path, cli):
    command = ["tune", layout_file, "--budget", "7", "--out", tmp_path / "out"]
    assert subprocess.run([sys.executable, "-c", KILLED_IN_THE_FOURTH, *command]).returncode == -signal.SIGKILL
    printed = cli(*command, "--json")
    assert [line[0] for line in printed.err.splitlines() if " of 7: " in line] == list("4567")
    configs = [
        str(json.loads(line)["config"]) for line in (tmp_path / "out/history.jsonl").read_text().splitlines()[1:]
    ]
    assert len(configs) == len(set(configs)) == 7
    outcome, graph = json.loads(printed.out), tg.load(layout_file)
    assert "simulated" in outcome["measured_by"]
    assert tg.load_config(tmp_path / "out/config.json", graph) == graph.config(outcome["index"])


def test_a_gain_within_the_noise_saves_the_default(layout_file, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("tpugraphs.tuning.measuring.Outcome.beats_default", False)
    graph, command = tg.load(layout_file), ("tune", layout_file, "--budget", 8, "--out", tmp_path / "tune")
    assert json.loads(cli(*command, "--json").out)["gain"] > 0
    assert tg.load_config(tmp_path / "tune/config.json", graph) == graph.config(graph.default_config)
    assert cli(*command).out.rstrip().endswith("keep the default.")


def test_wrong_arguments_name_the_cause(model):
    graph = layout_graph()
    with pytest.raises(tg.InputError, match="expected a model"):
        tg.Tuner(graph, "runs/first")
    with pytest.raises(tg.InputError, match="expected a model"):
        tg.explain(graph, model, 1)
    with pytest.raises(tg.InputError, match="noise"):
        tg.Tuner(graph, model).tell(graph.config(0), 1.0, noise=-1)
