"""The folder in which the `tune` command keeps a history and the best config."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs.data.json_headers import MALFORMED_JSON_ERRORS, check_header
from tpugraphs.data.saved_configs import config_from_json, config_to_json, write_config
from tpugraphs.graph.graphs import Config, Graph
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.tuning.history import Trial, decode_trial, labels_digest

HISTORY = "history.jsonl"
CONFIG = "config.json"
# The key under which `tune` stores a digest of the config, so that a config that was edited since counts as the user's.
_DIGEST_KEY = "saved_by_tune"
_MAX_NAME_LENGTH = 255


def default_folder(graph: Graph, method: str) -> Path:
    """Choose the folder for a tuning run where the user names none.

    Args:
        graph: The graph to tune.
        method: How runtimes are obtained: "replay", "time", "predict", or the TPU that the compiler estimates for.

    Returns:
        A relative path under `runs/`. There is one for each program and method, and for a replay one for each set of
        labels. A folder with a history of format 1, which is named by the fingerprint, is used if it fits.
    """
    format_1_folder = _folder_named(graph, f"{graph.program.fingerprint[:8]}-{method}")
    trials = _format_1_trials(format_1_folder / HISTORY, graph)
    if trials is not None and (method != "replay" or matches_labels(graph, trials)):
        return format_1_folder
    suffix = f"{graph.program.digest[:8]}-{method}"
    if method == "replay":
        suffix += f"-{labels_digest(graph)[:8]}"
    return _folder_named(graph, suffix)


def check_config_is_ours(folder: Path, graph: Graph, is_default_folder: bool, new: Config | None = None) -> None:
    """Check that a folder's `config.json`, if it has one, may be replaced.

    Args:
        folder: The output folder.
        graph: The graph that is being tuned.
        is_default_folder: Whether `default_folder` chose the folder. A config there needs no digest.
        new: The config that is to be saved, if it is known. A file that holds just that config may be replaced.

    Raises:
        InputError: `tune` did not save the file for this program, or it was edited since.
    """
    with prefix_errors(folder):
        if not (folder / CONFIG).exists():
            return
        try:
            is_replaceable = _is_replaceable(folder, graph, is_default_folder, new)
        except MALFORMED_JSON_ERRORS:
            is_replaceable = False
        if not is_replaceable:
            raise InputError(
                f"its {CONFIG} does not show that `tune` saved it for this program; move that file, or change --out"
            )


def store_config(folder: Path, graph: Graph, config: Config | None) -> None:
    """Write a folder's `config.json`, marked as saved by `tune`.

    Args:
        folder: The output folder.
        graph: The graph that was tuned.
        config: The config to use. If it is None, the one that was saved before is removed.
    """
    if config is None:
        with prefix_errors(folder):
            (folder / CONFIG).unlink(missing_ok=True)
    else:
        write_config(graph, config, folder / CONFIG, {_DIGEST_KEY: _config_digest(config_to_json(config))})


def matches_labels(graph: Graph, trials: Sequence[Trial]) -> bool:
    """Return whether some trials could be a replay of a graph's labels.

    Args:
        graph: A labelled graph.
        trials: The trials of a history of its program.

    Returns:
        True if each trial's runtime lies between the lowest and the highest label of its config.
    """
    if not trials:
        return True
    extended = Measurements.of_configs(graph, [trial.config for trial in trials]).appended_to(graph)
    _, config_ids = extended.repeats()
    listed_ids, trial_ids = np.split(config_ids, [graph.num_configs])
    lowest = np.full(len(config_ids), np.inf)
    highest = np.zeros(len(config_ids))
    np.minimum.at(lowest, listed_ids, graph.runtimes * (1 - 1e-9))
    np.maximum.at(highest, listed_ids, graph.runtimes * (1 + 1e-9))
    runtimes = np.array([trial.runtime or np.nan for trial in trials])
    return bool(((lowest[trial_ids] <= runtimes) & (runtimes <= highest[trial_ids])).all())


def _folder_named(graph: Graph, suffix: str) -> Path:
    """Return `runs/tune-GRAPH-SUFFIX`, with the graph's name made safe and cut to fit a file system."""
    prefix = "tune-" + re.sub(r"[^A-Za-z0-9_.-]", "_", graph.name)
    max_prefix_length = _MAX_NAME_LENGTH - 1 - len(suffix)
    return Path("runs", f"{prefix[:max_prefix_length]}-{suffix}")


def _is_replaceable(folder: Path, graph: Graph, is_default_folder: bool, new: Config | None) -> bool:
    content = json.loads((folder / CONFIG).read_bytes())
    check_header(content, "config", graph)
    if new is not None and config_from_json(content["config"], graph.program.fingerprint) == new:
        return True
    if _DIGEST_KEY in content:
        return content[_DIGEST_KEY] == _config_digest(content["config"])
    # Earlier releases stored no digest. Their config is recognized by its folder, or by being one of the trials.
    if is_default_folder:
        return True
    history = folder / HISTORY
    return history.is_file() and content["config"] in [line.get("config") for line in _complete_lines(history)]


def _config_digest(config_json: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(config_json).encode())


def _complete_lines(history: Path) -> list[Any]:
    """Parse each line of a history that ends in a newline and is not blank."""
    lines = history.read_bytes().split(b"\n")[:-1]
    return [json.loads(line) for line in lines if line.strip()]


def _format_1_trials(history: Path, graph: Graph) -> list[Trial] | None:
    """Return the trials of a history that records no digest, or None if there is no such history."""
    if not history.is_file():
        return None
    try:
        header, *lines = _complete_lines(history)
        return None if "digest" in header else [decode_trial(fields, graph) for fields in lines]
    except (*MALFORMED_JSON_ERRORS, OSError):
        return []  # The folder is used all the same, so that the tuner reports the damage.
