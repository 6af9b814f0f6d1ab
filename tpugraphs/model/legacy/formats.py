"""What formats 1 to 3 stored, in the terms of today's."""

import json
import re
from pathlib import Path
from typing import Any

from torch import Tensor

from tpugraphs.graph.program import BY_FINGERPRINT
from tpugraphs.nn.output_check import OUTPUTS
from tpugraphs.nn.scorer import Scorer

Json = dict[str, Any]

_LAYER_OUTPUTS = re.compile(r"^(layers\.\d+|(?:node|worker)_rounds\.\d+\.layer)\._extra_state$")


def as_then(kind: str) -> Json:
    """The physics that `gnn` and `physical` had in format 2, and the names of `gnn`'s inputs and outputs."""
    stored = json.loads(Path(__file__).with_name("format2.json").read_bytes())
    return {"physics": stored["physics"], "names": stored[kind]}


def upgraded_manifest(manifest: Json) -> Json:
    """An ensemble was always a weighted sum, and a program's measurements were stored under its digest."""
    ensembles = {
        kind: stored
        | {
            "members": [_without(member, "scale") | as_then(kind) for member in stored["members"]],
            "weights": [member["scale"] for member in stored["members"]],
        }
        for kind, stored in manifest["rankers"].items()
    }
    mark = BY_FINGERPRINT * (manifest["format_version"] == 1)
    measured = [{"kind": kind, "digest": mark + key, "trips": [], "tensors": key} for kind, key in manifest["measured"]]
    return _without(manifest, "rankers", "features_version") | {"ensembles": ensembles, "measured": measured}


def _without(stored: Json, *keys: str) -> Json:
    return {key: value for key, value in stored.items() if key not in keys}


def upgraded_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A scorer's stored tensors, under today's names.

    Args:
        state: Of any format. Format 3 kept the outputs of a user's layer as that layer's extra state.
    """
    return {_LAYER_OUTPUTS.sub(OUTPUTS + r"\1", name): tensor for name, tensor in state.items()}


def note_missing_scale(scorers: list[Scorer], plan: Json | None) -> None:
    """Set `has_scale`, which format 4 stores. Before that, only the plan of a run's training tells its loss.

    Args:
        scorers: Those that the run trained.
        plan: The content of its `training.json`, or None if it has none.
    """
    if plan and plan.get("loss") in ("hinge", "listmle"):
        for scorer in scorers:
            scorer.has_scale = not scorer.calibrated


def upgraded_plan(plan: Json) -> Json:
    """Release 1.0 had fewer options. The digest of the start was made in another way, and is dropped."""
    unsaid: Json = {"weight_decay": None, "patience": None, "settings": {}, "keep_damaged": True}
    unsaid["may_be_pretrained"] = plan["arch"] == "gnn"
    return unsaid | _without(plan, "init")


def pretraining() -> dict[str, frozenset[str]]:
    """The provenance of the layout weights that `gnn` began from in release 1.1, where no `init` was given."""
    stored = json.loads(Path(__file__).with_name("pretrained.json").read_bytes())
    return {key: frozenset(values) for key, values in stored.items()}


def upgraded_progress(progress: list[Any], kind: str) -> Json:
    """Of a checkpoint."""
    step, losses, records = progress
    for record in records:
        if "valid_tau" in record and "valid_submitted_tau" not in record:  # Release 1.0 selected by that one.
            record["selection_tau"] = record["valid_tau"]
    return {"step": step, "losses": losses, "records": records, "names": as_then(kind)["names"]}
