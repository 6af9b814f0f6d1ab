"""How a run began, which is written down so that it is only ever resumed in the same way."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
import xxhash

from tpugraphs._base.atomic import atomic_write
from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs.graph.graphs import Kind
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.manifest import FORMAT_VERSION
from tpugraphs.model.registry import BUILT_IN, scorer_class
from tpugraphs.model.run_folder import PLAN, check_room_for_training, is_unfinished, mark_unfinished, stored_plan
from tpugraphs.model.runs import stored_state
from tpugraphs.nn.features.examples import Example
from tpugraphs.training.losses import loss_name
from tpugraphs.training.options import Options

Plan = dict[str, Any]

# The options that have no bearing on the weights, or have it through a digest. Any other is part of the plan.
_LEFT_OUT = ("valid", "init", "callbacks", "device", "out", "resume", "overwrite", "skip_bad")
_DIGESTS = {
    "graphs": "other graphs",
    "runtimes": "other runtimes or configs in its graphs",
    "columns": "other values from its node_features",
    "defaults": "other defaults in its class",
    "init": "other weights, from another `init`",
}
ANEW = "--overwrite alone starts anew"
_OUTLINE = ("kind", "fingerprint", "label_source", "configs", "spread")


def plan_of(options: Options, examples: list[Example], starts: dict[Kind, Ensemble]) -> Plan:
    outlines = [{name: getattr(example.summary, name) for name in _OUTLINE} for example in examples]
    plan = {each.name: getattr(options, each.name) for each in fields(Options) if each.name not in _LEFT_OUT} | {
        "format_version": FORMAT_VERSION,
        "loss": loss_name(options.loss),
        "settings": dict(options.settings or {}),
        "graphs": xxhash.xxh3_64_hexdigest(json.dumps(outlines).encode()),
        "runtimes": xxhash.xxh3_64_hexdigest("".join(example.summary.content for example in examples).encode()),
        "columns": _columns_digest(examples if scorer_class(options.arch).has_columns() else []),
        "defaults": _defaults_digest(starts),
        "init": _learned_digest(starts),
    }
    return json.loads(json.dumps(plan, default=lambda number: number.item()))


def _columns_digest(examples: list[Example]) -> str:
    digest = xxhash.xxh3_64()
    for example in examples:
        digest.update(example.user_columns.tobytes())
    return digest.hexdigest()


def _defaults_digest(starts: dict[Kind, Ensemble]) -> str:
    """Of all the settings of a user's class. A run stores them, so it would load as it was after an edit to one."""
    scorers = [scorer for start in starts.values() for scorer in start.scorers]
    settings = [scorer.settings for scorer in scorers if scorer.arch not in BUILT_IN]
    return xxhash.xxh3_64_hexdigest(json.dumps(settings, sort_keys=True).encode())


def _learned_digest(starts: dict[Kind, Ensemble]) -> str:
    """Drawn weights follow from the seed. Zeros are left out, as a later release gives its new inputs those."""
    digest = xxhash.xxh3_64()
    for scorer in (scorer for start in starts.values() if start.provenance.trained_on for scorer in start.scorers):
        # What a user's module computes for its extra state may be rounded otherwise on another machine.
        for tensor in (it for name, it in stored_state(scorer).items() if not name.endswith("._extra_state")):
            digest.update(tensor[tensor != 0].view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def begin(folder: Path, plan: Plan) -> None:
    """An earlier run's weights stay until the new ones are written. If the plan cannot be, nothing changes."""
    check_room_for_training(folder)
    with atomic_write(folder / PLAN) as scratch:
        scratch.write_text(json.dumps(plan, indent=1) + "\n", encoding="utf-8")
        mark_unfinished(folder)


def read_plan(folder: Path) -> Plan | None:
    with prefix_errors(folder):
        plan = stored_plan(folder)
        if plan is None and is_unfinished(folder):
            raise InputError(f"{PLAN} is damaged, so the run cannot be resumed; {ANEW}")
    if plan and "format_version" not in plan:
        from tpugraphs.model.legacy.formats import upgraded_plan

        return upgraded_plan(plan)
    return plan


def check_same(folder: Path, began: Plan, plan: Plan) -> None:
    """An older plan may lack a digest, which then goes unchecked."""
    for key, value in plan.items():
        if key != "format_version" and began.get(key, value if key in _DIGESTS else None) != value:
            how = _DIGESTS.get(key) or f"{key} {_shown(began.get(key))}, not {_shown(value)}"
            state = "it continues only as it began" if is_unfinished(folder) else "it is finished"
            raise InputError(f"{folder}: this run began with {how}; {state}, and {ANEW}")


def _shown(value: object) -> object:
    return "unset" if value in (None, {}) else value
