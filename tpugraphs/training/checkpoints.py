"""Checkpoint files: a loop's networks, its optimizer and its progress, with a checksum. Inputs are known by name."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import xxhash
from torch.optim import Optimizer

from tpugraphs._base.atomic import atomic_write
from tpugraphs._base.errors import InputError
from tpugraphs.model.runs import State, stored_state
from tpugraphs.nn.naming import Names, aligned
from tpugraphs.nn.output_check import check_outputs_unchanged, outputs_to_store, split_outputs
from tpugraphs.nn.scorer import Network

Progress = dict[str, Any]


def write_checkpoint(file: Path, networks: dict[str, Network], optimizer: Optimizer, progress: Progress) -> None:
    """The optimizer is that of the one called "network". Its moments are grouped by the number of their parameter."""
    groups = {name: stored_state(network) for name, network in networks.items()} | optimizer.state_dict()["state"]
    groups["network"] |= outputs_to_store(networks["network"])
    tensors = {
        f"{group}/{name}": it.cpu().contiguous() for group, state in groups.items() for name, it in state.items()
    }
    text = json.dumps(progress | {"names": networks["network"].names})
    with atomic_write(file) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"progress": text, "checksum": _checksum(tensors, text)}))


def read_checkpoint(file: Path, networks: dict[str, Network], optimizer: Optimizer) -> Progress:
    """Into the networks and the optimizer."""
    from tpugraphs.model.legacy.formats import upgraded_progress, upgraded_state

    trained = networks["network"]
    try:
        groups, progress = _read(file)
        if isinstance(progress, list):
            progress = upgraded_progress(progress, trained.kind)
        for name in networks.keys() & groups.keys():
            state, outputs = split_outputs(upgraded_state(groups[name]))
            networks[name].load_state_dict(aligned(state, progress["names"], trained.names))
            check_outputs_unchanged(networks[name], outputs)
        moments = {
            number: _aligned_moments(groups[str(number)], parameter, progress["names"], trained.names)
            for number, (parameter, _) in enumerate(trained.named_parameters())
            if str(number) in groups
        }
    except InputError:
        raise
    except (KeyError, ValueError, RuntimeError, safetensors.SafetensorError):
        raise InputError(f"{file}: the checkpoint is damaged; delete it to train this part anew") from None
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return progress


def _aligned_moments(moments: State, parameter: str, stored: Names, own: Names) -> State:
    return {name: aligned({parameter: it}, stored, own)[parameter] if it.ndim else it for name, it in moments.items()}


def _read(file: Path) -> tuple[dict[str, State], Any]:
    with safetensors.safe_open(file, "pt") as opened:
        described = opened.metadata() or {}
        tensors = {key: opened.get_tensor(key).clone() for key in opened.keys()}  # noqa: SIM118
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
