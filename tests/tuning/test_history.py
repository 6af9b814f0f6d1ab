import json
import subprocess
import sys
from dataclasses import replace

import pytest

import tpugraphs as tg
from scripts.simulate import Builder, layout_graph, tile_graph
from tests.tuning.test_tuner import replay

OPEN_THE_HISTORY = """
import sys
from pathlib import Path
from scripts.simulate import layout_graph
from tpugraphs.tuning.history import History
History(Path(sys.argv[1]), layout_graph(), "", None)
"""


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_a_history_with_a_truncated_line_resumes_as_if_unbroken(model, make, tmp_path):
    history = tmp_path / "history.jsonl"
    whole = tg.Tuner(make(), model, listed_only=True)
    replay(whole, 8)
    replay(tg.Tuner(make(), model, listed_only=True, history=history), 5)
    history.write_bytes(history.read_bytes()[:-20])
    replay(tg.Tuner(make(), model, listed_only=True, history=history), 4)
    assert tg.Tuner(make(), model, history=history).trials == whole.trials
    assert tg.Tuner(make().select([1]), model, history=history).best == whole.best


def test_a_history_or_config_of_another_program_is_refused_and_kept(model, tmp_path):
    graph = layout_graph()
    other = layout_graph(1)
    history = tmp_path / "history.jsonl"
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


@pytest.mark.slow
def test_another_process_is_refused_until_the_last_tuner_is_gone(model, tmp_path):
    def complaint():
        return subprocess.run([sys.executable, "-c", OPEN_THE_HISTORY, history], capture_output=True, text=True).stderr

    history = tmp_path / "history.jsonl"
    first, second = (tg.Tuner(layout_graph(), model, history=history) for _ in range(2))
    del first
    assert "a tuner in another process" in complaint()
    del second
    assert complaint() == ""


def test_two_tuners_of_one_process_share_their_trials(model, tmp_path):
    def opened():
        return tg.Tuner(layout_graph(), model, listed_only=True, history=tmp_path / "history.jsonl")

    first = opened()
    replay(first, 2)
    pending = first.ask()
    first.tell(pending, 1e7)
    second = opened()
    replay(second, 2)
    replay(first, 2)
    replay(second, 1)
    assert opened().trials == second.trials
    assert len({trial.config for trial in second.trials}) == 8


def looping_graph():
    builder = Builder()
    builder.add("while", (8, 8), builder.add("dot", (8, 8), builder.add("parameter", (8, 8))))
    graph = layout_graph(configurable=1, knobs=1)
    return replace(graph, program=builder.program(), knobs=replace(graph.knobs, node_ids=graph.knobs.node_ids * 0 + 1))


def test_a_program_with_other_trip_counts_is_refused_unless_the_history_has_no_digest(model, tmp_path):
    graph = looping_graph()
    history = tmp_path / "history.jsonl"
    replay(tg.Tuner(graph.with_trips(2), model, history=history), 1)
    with pytest.raises(tg.InputError, match="other trip counts"):
        tg.Tuner(graph.with_trips(1000), model, history=history)
    as_format_1(history)
    assert len(tg.Tuner(graph.with_trips(1000), model, history=history).trials) == 1


def test_a_replay_belongs_to_its_labels_in_any_order(model, tmp_path):
    def opened(graph):
        return tg.Tuner(graph, model, listed_only=True, history=tmp_path / "history.jsonl")

    graph = layout_graph()
    replay(opened(graph), 3)
    assert len(opened(graph.select(range(graph.num_configs)[::-1])).trials) == 3
    with pytest.raises(tg.InputError, match="other labels"):
        opened(replace(graph, config_runtime=graph.config_runtime + 1))


def as_format_1(history):
    first, rest = history.read_text().split("\n", 1)
    kept = {key: value for key, value in json.loads(first).items() if key not in ("digest", "labels")}
    history.write_text(f"{json.dumps(kept)}\n{rest}")
