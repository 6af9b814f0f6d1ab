"""A tuner's trials on disk: one line of JSON for the program, then one for each trial."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tpugraphs._base.atomic import replacing
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.locks import exclusive
from tpugraphs.data.saved_configs import DAMAGE, check_header, config_from_json, config_to_json, header
from tpugraphs.graph.graphs import Config, Graph
from tpugraphs.graph.ordering import config_hashes

_WHAT = "tuning history"


@dataclass(frozen=True)
class Trial:
    config: Config
    runtime: float | None  # None for a failure
    noise: float = 0.0  # relative to the runtime


def labels_digest(graph: Graph) -> str:
    """The same for the same configs with the same runtimes, in any order."""
    pairs = np.c_[config_hashes(graph), graph.runtimes.astype(np.float64).view(np.uint64)]
    return xxhash.xxh3_64_hexdigest(pairs[np.lexsort(pairs.T)].tobytes())


class History:
    """While one exists, no other process can open its file. `labels` is the digest of those that are replayed."""

    def __init__(self, path: Path, graph: Graph, measured_by: str, labels: str | None) -> None:
        self.path, self._graph, self._size = path.absolute(), graph, 0
        self._own = header(_WHAT, graph) | {"digest": graph.program.digest, "measured_by": measured_by}
        self._own |= {"labels": labels} if labels else {}
        with naming(path):
            if path.is_dir():
                raise InputError(f"it is a folder, and a {_WHAT} is a file")
            real = path.resolve()
            is_archived = real.parent.exists() and not os.access(real.parent, os.W_OK)
        busy = f"{path}: a tuner in another process has this history open; wait for it, or name another"
        self._lock = None if is_archived else exclusive(real.with_name(f".{real.name}.lock"), busy, shared=True)

    def has_grown(self) -> bool:
        """Whether another tuner of this process has added trials."""
        return self.path.exists() and self.path.stat().st_size > self._size

    def read(self) -> list[Trial]:
        """The trials so far. A new file is begun, and a last line that a kill cut short is dropped."""
        with naming(self.path):
            if not self.path.exists() or not self.path.stat().st_size:
                with replacing(self.path.resolve()) as scratch:
                    scratch.write_text(json.dumps(self._own) + "\n", encoding="utf-8")
            trials = self._parse(self.path.read_bytes())
            self._size = self.path.stat().st_size
        return trials

    def append(self, trial: Trial) -> None:
        with naming(self.path):
            fields = {"runtime": trial.runtime, "noise": trial.noise, "config": config_to_json(trial.config)}
            self._append(json.dumps(fields))

    def _parse(self, content: bytes) -> list[Trial]:
        lines, trials = content.split(b"\n"), []
        for number, line in enumerate(lines, 1):
            try:
                if number == 1:
                    self._check(json.loads(line))
                elif line.strip():
                    trials.append(decode_trial(json.loads(line), self._graph))
            except InputError:
                raise
            except DAMAGE:
                if number == 1 or number < len(lines):
                    raise InputError(f"line {number} is damaged, or this is not a {_WHAT}") from None
                os.truncate(self.path, len(content) - len(line))
                return trials
        if lines[-1]:
            self._append("")
        return trials

    def _check(self, first: dict[str, Any]) -> None:
        """Histories of format 1 record neither a digest nor labels."""
        check_header(first, _WHAT, self._graph)
        own = self._own
        if first.get("digest", own["digest"]) != own["digest"]:
            raise InputError(
                f"it was made for another program ({first['graph']}), with the same shapes but other loop trips, "
                "operand order, contracted dimensions or sharding"
            )
        if own["measured_by"] and first["measured_by"] != own["measured_by"]:
            raise InputError(
                f"its trials were measured by {first['measured_by']!r}, and do not compare with {own['measured_by']!r}"
            )
        if "labels" in own and first.get("labels", own["labels"]) != own["labels"]:
            raise InputError(f"it replays other labels of {first['graph']} than these; name another place for this one")

    def _append(self, line: str) -> None:
        with self.path.open("ab") as stream:
            stream.write(line.encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())
            self._size = stream.tell()


def decode_trial(fields: dict[str, Any], graph: Graph) -> Trial:
    config = config_from_json(fields["config"], graph.program.fingerprint, graph.program.jax_version)
    graph.check_config(config)
    runtime = fields["runtime"]
    if runtime is not None and (isinstance(runtime, bool) or not 0 < runtime < math.inf):
        raise ValueError
    return Trial(config, runtime, float(fields["noise"]))
