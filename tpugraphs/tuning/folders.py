"""Where `tune` keeps a history and the best config."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tpugraphs._base.errors import InputError, naming
from tpugraphs.data.saved_configs import DAMAGE, check_header, config_from_json, config_to_json, write_config
from tpugraphs.graph.graphs import Config, Graph
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.tuning.history import Trial, decode_trial, labels_digest

HISTORY, CONFIG = "history.jsonl", "config.json"
_MARK = "saved_by_tune"
_LONGEST_NAME = 255


def default_folder(graph: Graph, method: str) -> Path:
    """One for each program and way of measuring, and for a replay one for each set of labels."""
    program = graph.program
    earlier = _named(graph, f"{program.fingerprint[:8]}-{method}")
    trials = _format_1_trials(earlier / HISTORY, graph)
    if trials is not None and (method != "replay" or replays(graph, trials)):
        return earlier
    labels = f"-{labels_digest(graph)[:8]}" if method == "replay" else ""
    return _named(graph, f"{program.digest[:8]}-{method}{labels}")


def _named(graph: Graph, ending: str) -> Path:
    start = f"tune-{re.sub(r'[^A-Za-z0-9_.-]', '_', graph.name)}"
    return Path("runs", f"{start[: _LONGEST_NAME - 1 - len(ending)]}-{ending}")


def check_config_is_ours(folder: Path, graph: Graph, is_default_folder: bool, new: Config | None = None) -> None:
    """Refuse a folder whose config `tune` did not save for this program, unless it is the `new` one anyway."""
    file = folder / CONFIG
    with naming(folder):
        if not file.exists():
            return
        try:
            content = json.loads(file.read_bytes())
            check_header(content, "config", graph)
            if new is not None and config_from_json(content["config"], graph.program.fingerprint) == new:
                return
            if _MARK in content:
                is_ours = content[_MARK] == _mark(content["config"])
            else:  # Stored folders may lack the mark.
                is_ours = is_default_folder or content["config"] in _tried(folder / HISTORY)
        except DAMAGE:
            is_ours = False
        if not is_ours:
            raise InputError(
                f"its {CONFIG} does not show that `tune` saved it for this program; move that file, or change --out"
            )


def _mark(config: Any) -> str:
    """A digest of the config, so that one which was edited since counts as the user's."""
    return xxhash.xxh3_64_hexdigest(json.dumps(config).encode())


def _tried(history: Path) -> list[Any]:
    return [fields.get("config") for fields in _whole_lines(history)] if history.is_file() else []


def _whole_lines(history: Path) -> list[Any]:
    return list(map(json.loads, filter(bytes.strip, history.read_bytes().split(b"\n")[:-1])))


def keep_config(folder: Path, graph: Graph, config: Config | None) -> None:
    """Save the config to use or, where there is none, remove the one that was saved before."""
    if config is not None:
        write_config(graph, config, folder / CONFIG, {_MARK: _mark(config_to_json(config))})
        return
    with naming(folder):
        (folder / CONFIG).unlink(missing_ok=True)


def _format_1_trials(history: Path, graph: Graph) -> list[Trial] | None:
    """None unless there is a history that records no digest. A damaged one is left for the tuner to name."""
    if not history.is_file():
        return None
    try:
        first, *lines = _whole_lines(history)
        return None if "digest" in first else [decode_trial(fields, graph) for fields in lines]
    except (*DAMAGE, OSError):
        return []


def replays(graph: Graph, trials: Sequence[Trial]) -> bool:
    """Whether each trial's runtime lies among the graph's labels of its config."""
    if not trials:
        return True
    group = Measurements.of_configs(graph, [trial.config for trial in trials]).appended_to(graph).repeats()[1]
    listed, told = np.split(group, [graph.num_configs])
    least, most = np.full(len(group), np.inf), np.zeros(len(group))
    np.minimum.at(least, listed, graph.runtimes * (1 - 1e-9))
    np.maximum.at(most, listed, graph.runtimes * (1 + 1e-9))
    runtimes = np.array([trial.runtime or np.nan for trial in trials])
    return bool(((least[told] <= runtimes) & (runtimes <= most[told])).all())
