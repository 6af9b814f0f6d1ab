"""How a run began, which is written down so that it is only ever resumed in the same way."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import safetensors.torch
import xxhash

from tpugraphs.errors import InputError, naming
from tpugraphs.features.examples import Example
from tpugraphs.graph.graphs import Kind
from tpugraphs.io.atomic import replacing
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.folders import PLAN, check_room_for_training, is_unfinished, mark_unfinished, stored_plan
from tpugraphs.model.runs import stored_state
from tpugraphs.training.losses import loss_name
from tpugraphs.training.options import Options

Plan = dict[str, Any]

# What a plan of release 1.0 stands for, where it is silent. Of the runtimes it says nothing.
_AS_IN_RELEASE_1: Plan = {"weight_decay": None, "patience": None, "settings": {}, "keep_damaged": True}
_DIGESTS = {
    "graphs": "other graphs",
    "runtimes": "other runtimes or configs in its graphs",
    "init": "other weights, from another `init` or drawn by another version of torch",
}
ANEW = "--overwrite alone starts anew"
_OUTLINE = ("kind", "fingerprint", "label_source", "configs", "spread")


def plan_of(options: Options, examples: list[Example], starts: dict[Kind, Ensemble]) -> Plan:
    outlines = [{name: getattr(example.summary, name) for name in _OUTLINE} for example in examples]
    states = (stored_state(scorer) for start in starts.values() for scorer in start.scorers)
    plan = {field.name: getattr(options, field.name) for field in fields(options)} | {
        "loss": loss_name(options.loss),
        "settings": dict(options.settings),
        "graphs": xxhash.xxh3_64_hexdigest(json.dumps(outlines).encode()),
        "runtimes": xxhash.xxh3_64_hexdigest("".join(example.summary.content for example in examples).encode()),
        "init": xxhash.xxh3_64_hexdigest(b"".join(map(safetensors.torch.save, states))),
    }
    return json.loads(json.dumps(plan, default=lambda number: number.item()))


def begin(folder: Path, plan: Plan) -> None:
    """An earlier run's weights stay until the new ones are written. If the plan cannot be, nothing changes."""
    check_room_for_training(folder)
    with replacing(folder / PLAN) as scratch:
        scratch.write_text(json.dumps(plan, indent=1) + "\n", encoding="utf-8")
        mark_unfinished(folder)


def read_plan(folder: Path) -> Plan | None:
    with naming(folder):
        plan = stored_plan(folder)
        if plan is None and is_unfinished(folder):
            raise InputError(f"{PLAN} is damaged, so the run cannot be resumed; {ANEW}")
    if plan and plan.get("arch") == "gnn" and "hold_out" not in plan:
        # Release 1.1 began from weights that are no longer shipped. Its checkpoint has what counts.
        plan.pop("init", None)
    return plan and _AS_IN_RELEASE_1 | plan


def check_same(folder: Path, began: Plan, plan: Plan) -> None:
    for key, value in plan.items():
        if began.get(key, value if key in ("runtimes", "init") else None) != value:
            how = _DIGESTS.get(key) or f"{key} {_shown(began.get(key))}, not {_shown(value)}"
            state = "it continues only as it began" if is_unfinished(folder) else "it is finished"
            raise InputError(f"{folder}: this run began with {how}; {state}, and {ANEW}")


def _shown(value: object) -> object:
    return "unset" if value in (None, {}) else value
