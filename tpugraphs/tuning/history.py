"""A tuner's trials on disk: one line of JSON for the program, then one for each trial."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from tpugraphs.errors import InputError, naming
from tpugraphs.graph.graphs import Config, Graph
from tpugraphs.io.atomic import replacing
from tpugraphs.io.configs import DAMAGE, check_header, config_from_json, config_to_json, header

_WHAT = "tuning history"


@dataclass(frozen=True)
class Trial:
    config: Config
    runtime: float | None  # None for a failure
    noise: float = 0.0  # relative to the runtime


def open_history(path: Path, graph: Graph, measured_by: str) -> list[Trial]:
    """The trials so far. A new file is begun, and a last line that a kill cut short is dropped."""
    with naming(path):
        content = path.read_bytes() if path.exists() else b""
        if not content:
            with replacing(path) as scratch:
                first = header(_WHAT, graph) | {"measured_by": measured_by}
                scratch.write_text(json.dumps(first) + "\n", encoding="utf-8")
            return []
        lines, trials = content.split(b"\n"), []
        for number, line in enumerate(lines, 1):
            try:
                if number == 1:
                    _check_first(line, graph, measured_by)
                elif line.strip():
                    trials.append(_trial(line, graph))
            except InputError:
                raise
            except DAMAGE:
                if number == 1 or number < len(lines):
                    raise InputError(f"line {number} is damaged, or this is not a {_WHAT}") from None
                os.truncate(path, len(content) - len(line))
                return trials
        if lines[-1]:
            _append(path, "")
        return trials


def _check_first(line: bytes, graph: Graph, measured_by: str) -> None:
    first = json.loads(line)
    check_header(first, _WHAT, graph)
    if measured_by and first["measured_by"] != measured_by:
        raise InputError(
            f"its trials were measured by {first['measured_by']!r}, and do not compare with {measured_by!r}"
        )


def _trial(line: bytes, graph: Graph) -> Trial:
    it = json.loads(line)
    config = config_from_json(it["config"], graph.program.fingerprint)
    graph.check_config(config)
    if it["runtime"] is not None and not 0 < it["runtime"] < float("inf"):
        raise ValueError
    return Trial(config, it["runtime"], float(it["noise"]))


def append_trial(path: Path, trial: Trial) -> None:
    with naming(path):
        _append(
            path,
            json.dumps({"runtime": trial.runtime, "noise": trial.noise, "config": config_to_json(trial.config)}),
        )


def _append(path: Path, line: str) -> None:
    with path.open("ab") as stream:
        stream.write(line.encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())
