"""What formats 1 and 2 stored, in the terms of today's."""

import json
from pathlib import Path
from typing import Any

from tpugraphs.graph.program import BY_FINGERPRINT

Json = dict[str, Any]


def as_then(kind: str) -> Json:
    """The physics that `gnn` and `physical` had in format 2, and the names of `gnn`'s inputs and outputs."""
    stored = json.loads(Path(__file__).with_name("format2.json").read_bytes())
    return {"physics": stored["physics"], "names": stored[kind]}


def upgraded_manifest(manifest: Json) -> Json:
    """An ensemble was always a weighted sum, and a program's measurements were stored under its digest."""
    ensembles = {
        kind: stored
        | {
            "members": [member | as_then(kind) for member in stored["members"]],
            "weights": [member["scale"] for member in stored["members"]],
        }
        for kind, stored in manifest["rankers"].items()
    }
    mark = BY_FINGERPRINT * (manifest["format_version"] == 1)
    measured = [{"kind": kind, "digest": mark + key, "trips": [], "tensors": key} for kind, key in manifest["measured"]]
    return manifest | {"ensembles": ensembles, "measured": measured}


def upgraded_plan(plan: Json) -> Json:
    """Release 1.0 had fewer options. The digest of the start was made in another way, and is dropped."""
    unsaid: Json = {"weight_decay": None, "patience": None, "settings": {}, "keep_damaged": True}
    unsaid["may_be_pretrained"] = plan["arch"] == "gnn"
    return unsaid | {key: value for key, value in plan.items() if key != "init"}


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
