"""What formats 1 and 2 stored, in the terms of today's."""

from typing import Any

from tpugraphs.graph.program import BY_FINGERPRINT

Json = dict[str, Any]


def upgraded_manifest(manifest: Json) -> Json:
    """An ensemble was always a weighted sum, and a program's measurements were stored under its digest."""
    ensembles = {
        kind: stored | {"weights": [member["scale"] for member in stored["members"]]}
        for kind, stored in manifest["rankers"].items()
    }
    mark = BY_FINGERPRINT * (manifest["format_version"] == 1)
    measured = [{"kind": kind, "digest": mark + key, "trips": [], "tensors": key} for kind, key in manifest["measured"]]
    return manifest | {"ensembles": ensembles, "measured": measured}
