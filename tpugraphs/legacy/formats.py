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
