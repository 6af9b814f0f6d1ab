"""A tuner's trials on disk, as JSON lines: a header that identifies the program, then one line for each trial."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tpugraphs._base.atomic import atomic_write
from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.locks import acquire_lock
from tpugraphs.data.json_headers import MALFORMED_JSON_ERRORS, check_header, program_header
from tpugraphs.data.saved_configs import config_from_json, config_to_json
from tpugraphs.graph.graphs import Config, Graph
from tpugraphs.graph.ordering import config_hashes

# What the file's header calls it.
_FILE_TYPE = "tuning history"


@dataclass(frozen=True)
class Trial:
    """One measurement that a tuner was given.

    Attributes:
        config: The layout or tile config that was measured.
        runtime: Its runtime in the user's unit, or None if it failed.
        noise: The measurement's spread, as a fraction of the runtime.
    """

    config: Config
    runtime: float | None
    noise: float = 0.0


class History:
    """An open history file. While this object exists, no other process can open the file.

    Args:
        path: The file, which need not exist.
        graph: The graph that is being tuned.
        measured_by: How runtimes are measured. Unless it is empty, a file that records another way is refused.
        labels: The `labels_digest` of the labels that are being replayed, or None if this is no replay.

    Raises:
        InputError: `path` is a folder, or another process has the file open.
    """

    def __init__(self, path: Path, graph: Graph, measured_by: str, labels: str | None) -> None:
        self.path = path.absolute()
        self._graph = graph
        self._bytes_seen = 0
        self._header = program_header(_FILE_TYPE, graph) | {"digest": graph.program.digest, "measured_by": measured_by}
        if labels:
            self._header |= {"labels": labels}
        with prefix_errors(path):
            if path.is_dir():
                raise InputError(f"it is a folder, and a {_FILE_TYPE} is a file")
            real_path = path.resolve()
            is_read_only = real_path.parent.exists() and not os.access(real_path.parent, os.W_OK)
        # An archived history in a read-only folder cannot be locked, but can still be read.
        self._lock = None
        if not is_read_only:
            busy = f"{path}: a tuner in another process has this history open; wait for it, or name another"
            self._lock = acquire_lock(real_path.with_name(f".{real_path.name}.lock"), busy, shared=True)

    def read(self) -> list[Trial]:
        """Read all trials. A missing or empty file gets its header, and a last line that was cut short is removed.

        Returns:
            The trials, in order.

        Raises:
            InputError: The file is damaged, or is for another program, way of measuring or set of labels.
        """
        with prefix_errors(self.path):
            if not self.path.exists() or not self.path.stat().st_size:
                with atomic_write(self.path.resolve()) as scratch:
                    scratch.write_text(json.dumps(self._header) + "\n", encoding="utf-8")
            trials = self._parse_and_repair(self.path.read_bytes())
            self._bytes_seen = self.path.stat().st_size
        return trials

    def append(self, trial: Trial) -> None:
        """Add a trial to the file, and wait until it is on disk.

        Args:
            trial: A trial of this history's program.
        """
        with prefix_errors(self.path):
            fields = {"runtime": trial.runtime, "noise": trial.noise, "config": config_to_json(trial.config)}
            self._append_line(json.dumps(fields))

    def has_grown(self) -> bool:
        """Return whether another tuner of this process has added trials since the last `read` or `append`."""
        return self.path.exists() and self.path.stat().st_size > self._bytes_seen

    def _parse_and_repair(self, content: bytes) -> list[Trial]:
        """Parse the file's content, and leave the file ending in a complete line."""
        lines = content.split(b"\n")
        trials = []
        for number, line in enumerate(lines, 1):
            try:
                if number == 1:
                    self._check_header(json.loads(line))
                elif line.strip():
                    trials.append(decode_trial(json.loads(line), self._graph))
            except InputError:
                raise
            except MALFORMED_JSON_ERRORS:
                # Only a trial with no newline after it can have been cut short by a kill.
                if number == 1 or number < len(lines):
                    raise InputError(f"line {number} is damaged, or this is not a {_FILE_TYPE}") from None
                os.truncate(self.path, len(content) - len(line))
                return trials
        if lines[-1]:
            self._append_line("")
        return trials

    def _check_header(self, stored: dict[str, Any]) -> None:
        """Refuse a history of another tuning problem. Those of format 1 record neither a digest nor labels."""
        check_header(stored, _FILE_TYPE, self._graph)
        expected = self._header
        if stored.get("digest", expected["digest"]) != expected["digest"]:
            raise InputError(
                f"it was made for another program ({stored['graph']}), with the same shapes but other trip counts, "
                "operand order, contracted dimensions or sharding"
            )
        if expected["measured_by"] and stored["measured_by"] != expected["measured_by"]:
            raise InputError(
                f"its trials were measured by {stored['measured_by']!r}, "
                f"and do not compare with {expected['measured_by']!r}"
            )
        if "labels" in expected and stored.get("labels", expected["labels"]) != expected["labels"]:
            raise InputError(
                f"it replays other labels of {stored['graph']} than these; name another place for this one"
            )

    def _append_line(self, line: str) -> None:
        with self.path.open("ab") as stream:
            stream.write(line.encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())
            self._bytes_seen = stream.tell()


def decode_trial(fields: dict[str, Any], graph: Graph) -> Trial:
    """Decode one line of a history.

    Args:
        fields: The line's JSON object.
        graph: The graph that the trial's config must fit.

    Returns:
        The trial.

    Raises:
        InputError: The config does not fit the graph.
        ValueError: The runtime is neither null nor finite and positive. Other damage raises any of
            `MALFORMED_JSON_ERRORS`.
    """
    config = config_from_json(fields["config"], graph.program.fingerprint, graph.program.jax_version)
    graph.check_config(config)
    runtime = fields["runtime"]
    if runtime is not None and (isinstance(runtime, bool) or not 0 < runtime < math.inf):
        raise ValueError(f"{runtime!r} is not a runtime")
    return Trial(config, runtime, float(fields["noise"]))


def labels_digest(graph: Graph) -> str:
    """Hash a graph's configs together with their runtimes.

    Args:
        graph: A labelled graph.

    Returns:
        16 hex digits, which do not depend on the order of the configs.
    """
    pairs = np.c_[config_hashes(graph), graph.runtimes.astype(np.float64).view(np.uint64)]
    return xxhash.xxh3_64_hexdigest(pairs[np.lexsort(pairs.T)].tobytes())
