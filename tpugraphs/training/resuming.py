"""The folder of a run while it trains: claiming it, its log, and its **plan**.

The plan records how the run began, so that it is only ever resumed with the same options, data and starting weights.
It has the options that were given. What the defaults came to is in `run.json`.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
import xxhash

from tpugraphs._base.atomic import atomic_write
from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.progress import log
from tpugraphs.graph.graphs import Kind
from tpugraphs.model import registry
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.manifest import FORMAT_VERSION
from tpugraphs.model.run_folder import (
    CHECKPOINTS,
    MANIFEST,
    PLAN,
    check_free,
    check_room_for_training,
    holds_no_weights,
    is_main_process,
    is_unfinished,
    locked,
    mark_unfinished,
    remove_training_state,
    stored_plan,
)
from tpugraphs.model.runs import stored_state, write_metrics
from tpugraphs.nn.features.examples import Example
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.losses import loss_name
from tpugraphs.training.options import Callback, Options, Record

Plan = dict[str, Any]

START_ANEW_HINT = "--overwrite alone starts anew"
# The options that have no bearing on the weights, or have it through a digest. Any other is part of the plan.
_NOT_IN_PLAN = ("valid", "init", "callbacks", "device", "out", "resume", "overwrite", "skip_bad")
# The plan's digests, each with what it means if that differs.
_DIGESTS = {
    "graphs": "other graphs",
    "runtimes": "other runtimes or configs in its graphs",
    "columns": "other values from its node_features",
    "defaults": "other defaults in its class",
    "class_configs_a_step": "another configs_a_step in its class",
    "init": "other weights, from another `init`",
}
_SUMMARY_FIELDS = ("kind", "fingerprint", "label_source", "configs", "spread")


@dataclass(frozen=True)
class Destination:
    """Where a training writes.

    Attributes:
        folder: The run's folder, or None to write nothing.
        resumed_plan: The plan of the run there that is to be resumed, or None to start a new one.
    """

    folder: Path | None = None
    resumed_plan: Plan | None = None


@contextmanager
def claim_folder(folder: Path | None, options: Options, distributed: DistributedContext) -> Iterator[Destination]:
    """Check that a folder may be written, and lock it against other trainings.

    Args:
        folder: The run's folder, or None.
        options: They say whether to resume or to overwrite.
        distributed: Rank 0 holds the lock for all.

    Yields:
        The destination.
    """
    if folder is None:
        if options.resume:
            raise InputError("resume needs the folder of the run, in `out`")
        yield Destination()
        return
    with locked(folder) if distributed.rank == 0 else nullcontext():
        distributed.barrier()
        resumed_plan = _read_plan(folder) if options.resume else None
        if resumed_plan is None:
            check_free(folder, options.overwrite)
            if options.resume:
                log.warning("There is no run to resume in %s, so a new one starts", folder)
        distributed.barrier()
        try:
            yield Destination(folder, resumed_plan)
        except Exception:
            # A network that fails at its first step should not need `overwrite` once it is fixed.
            if distributed.rank == 0 and holds_no_weights(folder):
                remove_training_state(folder)
            raise


@dataclass
class MetricsLogger:
    """Sends a training's records to `metrics.jsonl` and to the user's callbacks.

    Attributes:
        folder: The run's folder, or None.
        callbacks: Each is called with each new record.
        by_member: The records so far, by the kind and the number of their network.
    """

    folder: Path | None = None
    callbacks: Iterable[Callback] = ()
    by_member: dict[tuple[Kind, int], list[Record]] = field(default_factory=dict)

    @property
    def metrics(self) -> list[Record]:
        """The records of all networks."""
        return [record for records in self.by_member.values() for record in records]

    def checkpoint_file(self, kind: Kind, member: int) -> Path | None:
        """Name a network's checkpoint.

        Args:
            kind: The network's kind.
            member: Its number in its ensemble.

        Returns:
            The path, or None if the run has no folder.
        """
        return self.folder and self.folder / CHECKPOINTS / f"{kind}-{member}.safetensors"

    def write(self, kind: Kind, member: int, records: list[Record]) -> None:
        """Replace a network's records in the log.

        Args:
            kind: The network's kind.
            member: Its number in its ensemble.
            records: All its records so far.
        """
        self.by_member[kind, member] = [{"kind": kind, "member": member, **record} for record in records]
        if self.folder and is_main_process():
            # A run that is being overwritten keeps its own log for as long as it keeps its weights.
            write_metrics(self.metrics, self.folder / CHECKPOINTS if (self.folder / MANIFEST).exists() else self.folder)

    def on_validation(self, kind: Kind, member: int, records: list[Record]) -> None:
        """Write a network's records, and call the callbacks with the last.

        Args:
            kind: The network's kind.
            member: Its number in its ensemble.
            records: All its records so far.
        """
        self.write(kind, member, records)
        for callback in self.callbacks:
            callback(dict(self.by_member[kind, member][-1]))


def make_plan(options: Options, examples: list[Example], starts: dict[Kind, Ensemble]) -> Plan:
    """Sum up all that a training's weights depend on.

    Args:
        options: They have the architecture as a name.
        examples: The training and the validation graphs.
        starts: The weights to start from.

    Returns:
        The plan, as it reads back from JSON.
    """
    summaries = [{name: getattr(example.summary, name) for name in _SUMMARY_FIELDS} for example in examples]
    architecture = registry.architecture(options.arch)
    plan = {each.name: getattr(options, each.name) for each in fields(Options) if each.name not in _NOT_IN_PLAN} | {
        "format_version": FORMAT_VERSION,
        "loss": loss_name(options.loss),
        "settings": dict(options.settings or {}),
        "graphs": xxhash.xxh3_64_hexdigest(json.dumps(summaries).encode()),
        "runtimes": xxhash.xxh3_64_hexdigest("".join(example.summary.content for example in examples).encode()),
        "columns": _columns_digest(examples if architecture.has_user_columns else []),
        "defaults": _user_settings_digest(starts),
        "class_configs_a_step": architecture.configs_a_step or 0,
        "init": _trained_weights_digest(starts),
    }
    return json.loads(json.dumps(plan, default=lambda number: number.item()))


def write_plan(folder: Path, plan: Plan) -> None:
    """Begin a run. An earlier run's weights stay until the new ones are written, and a failure here changes nothing.

    Args:
        folder: A folder that is claimed.
        plan: What `make_plan` gave.
    """
    check_room_for_training(folder)
    stated = {key: value for key, value in plan.items() if value is not None}
    with atomic_write(folder / PLAN) as scratch:
        scratch.write_text(json.dumps(stated, indent=1) + "\n", encoding="utf-8")
        mark_unfinished(folder)


def check_same_plan(folder: Path, stored: Plan, plan: Plan) -> None:
    """Refuse to resume a run in another way than it began.

    Args:
        folder: The run's folder.
        stored: Its plan. An older one may lack a digest, which then goes unchecked.
        plan: That of the training that would resume it.

    Raises:
        InputError: It names the first difference.
    """
    for key, value in plan.items():
        if key == "format_version" or (key in _DIGESTS and key not in stored) or stored.get(key) == value:
            continue
        difference = _DIGESTS.get(key) or f"{key} {_or_unset(stored.get(key))}, not {_or_unset(value)}"
        status = "it continues only as it began" if is_unfinished(folder) else "it is finished"
        raise InputError(f"{folder}: this run began with {difference}; {status}, and {START_ANEW_HINT}")


def _read_plan(folder: Path) -> Plan | None:
    with prefix_errors(folder):
        plan = stored_plan(folder)
        if plan is None and is_unfinished(folder):
            raise InputError(f"{PLAN} is damaged, so the run cannot be resumed; {START_ANEW_HINT}")
    if plan and "format_version" not in plan:
        from tpugraphs.model.legacy.formats import upgraded_plan

        return upgraded_plan(plan)
    return plan


def _or_unset(value: object) -> object:
    return "unset" if value in (None, {}) else value


def _columns_digest(examples: list[Example]) -> str:
    digest = xxhash.xxh3_64()
    for example in examples:
        digest.update(example.user_columns.tobytes())
    return digest.hexdigest()


def _user_settings_digest(starts: dict[Kind, Ensemble]) -> str:
    """Hash all settings of a user's class. A run stores them, so it would load as it was after an edit to a default."""
    scorers = [scorer for start in starts.values() for scorer in start.scorers]
    settings = [scorer.settings for scorer in scorers if scorer.user_class]
    return xxhash.xxh3_64_hexdigest(json.dumps(settings, sort_keys=True).encode())


def _trained_weights_digest(starts: dict[Kind, Ensemble]) -> str:
    """Hash the weights that were trained before. Untrained ones follow from the seed."""
    digest = xxhash.xxh3_64()
    trained = [scorer for start in starts.values() if start.is_trained for scorer in start.scorers]
    for scorer in trained:
        for key, tensor in stored_state(scorer).items():
            # A user's extra state may be rounded otherwise on another machine. Zeros are skipped, as a later release
            # gives its new inputs those.
            if not key.endswith("._extra_state"):
                digest.update(tensor[tensor != 0].view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
