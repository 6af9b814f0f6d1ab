"""Upgrading what formats 1 to 3 of a run stored to the current format."""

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


def upgraded_manifest(manifest: Json) -> Json:
    """Convert a `run.json` of format 1 or 2 to the current schema.

    Args:
        manifest: The stored JSON. In it, an ensemble is always a weighted sum, and a program's tensors are named by
            its digest, or in format 1 by its fingerprint.

    Returns:
        JSON that `Manifest` can validate, with the stored `format_version`.
    """
    ensembles = {}
    for kind, ranker in manifest["rankers"].items():
        members = [_without(member, "scale") | _format_2_defaults(kind) for member in ranker["members"]]
        weights = [member["scale"] for member in ranker["members"]]
        ensembles[kind] = ranker | {"members": members, "weights": weights}
    prefix = BY_FINGERPRINT if manifest["format_version"] == 1 else ""
    measured = [
        {"kind": kind, "digest": prefix + key, "trips": [], "tensors": key} for kind, key in manifest["measured"]
    ]
    return _without(manifest, "rankers", "features_version") | {"ensembles": ensembles, "measured": measured}


def upgraded_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a scorer's stored tensors to their current names.

    Args:
        state: A state dict of any format. Format 3 kept the outputs of a user's layer as that layer's extra state.

    Returns:
        The same tensors.
    """
    return {_LAYER_OUTPUTS.sub(OUTPUTS + r"\1", name): tensor for name, tensor in state.items()}


def infer_has_scale(scorers: list[Scorer], plan: Json | None) -> None:
    """Set `has_scale` in place, from the loss of a run's training. Only format 4 and later store it.

    Args:
        scorers: Scorers that the run trained.
        plan: The content of its `training.json`, or None if it has none.
    """
    if plan and plan.get("loss") in ("hinge", "listmle"):
        for scorer in scorers:
            scorer.has_scale = not scorer.calibrated


def upgraded_plan(plan: Json) -> Json:
    """Convert the `training.json` of an earlier release.

    Args:
        plan: The stored JSON.

    Returns:
        The plan with the options that release 1.0 lacked, at the values that it implied. The digest of the starting
        weights was computed in another way, and is dropped.
    """
    implied: Json = {
        "weight_decay": None,
        "patience": None,
        "settings": {},
        "keep_damaged": True,
        "may_be_pretrained": plan["arch"] == "gnn",
    }
    return implied | _without(plan, "init")


def upgraded_progress(progress: list[Any], kind: str) -> Json:
    """Convert the progress that a checkpoint of an earlier release stored.

    Args:
        progress: The step, the losses since the last record, and the log's records, which are changed in place.
        kind: The kind of graph that the checkpoint's network scores.

    Returns:
        The same by key, with the names of the network's inputs and outputs.
    """
    step, losses, records = progress
    for record in records:
        # Release 1.0 selected weights by `valid_tau`.
        if "valid_tau" in record and "valid_submitted_tau" not in record:
            record["selection_tau"] = record["valid_tau"]
    return {"step": step, "losses": losses, "records": records, "names": _format_2_defaults(kind)["names"]}


def pretrained_provenance() -> dict[str, frozenset[str]]:
    """Return the `Provenance` fields of the layout weights that `gnn` started from in release 1.1, without `init`."""
    stored = json.loads(Path(__file__).with_name("pretrained.json").read_bytes())
    return {key: frozenset(values) for key, values in stored.items()}


def _format_2_defaults(kind: str) -> Json:
    """Return what format 2 implied: the analytical model of `gnn` and `physical`, and `gnn`'s column names."""
    stored = json.loads(Path(__file__).with_name("format2.json").read_bytes())
    return {"physics": stored["physics"], "names": stored[kind]}


def _without(stored: Json, *keys: str) -> Json:
    return {key: value for key, value in stored.items() if key not in keys}
