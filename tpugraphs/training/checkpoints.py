"""Checkpoint files: named groups of tensors, the loop's progress, and a checksum of both."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import xxhash

from tpugraphs.io.atomic import replacing
from tpugraphs.model.runs import State


def write_checkpoint(file: Path, groups: dict[str, State], progress: Any) -> None:
    tensors = {f"{group}/{name}": tensor for group, state in groups.items() for name, tensor in state.items()}
    text = json.dumps(progress)
    with replacing(file) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"progress": text, "checksum": _checksum(tensors, text)}))


def read_checkpoint(file: Path) -> tuple[dict[str, State], Any]:
    """Raises ValueError or KeyError for a damaged file."""
    try:
        with safetensors.safe_open(file, "pt") as opened:
            described = opened.metadata() or {}
            tensors = {key: opened.get_tensor(key).clone() for key in opened.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None
    # Release 1.0 wrote the progress alone.
    if described.keys() != {"progress"} and described["checksum"] != _checksum(tensors, described["progress"]):
        raise ValueError("the checksum is wrong")
    groups: dict[str, State] = {}
    for key, tensor in tensors.items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = tensor
    return groups, json.loads(described["progress"])


def _checksum(tensors: State, progress: str) -> str:
    digest = xxhash.xxh3_64(progress.encode())
    for key in sorted(tensors):
        digest.update(key.encode() + tensors[key].reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
