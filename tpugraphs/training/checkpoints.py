"""Checkpoint files: a trainer's networks, its optimizer and its progress, in one safetensors file with a checksum."""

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
from tpugraphs.nn.network import Network
from tpugraphs.nn.output_check import check_outputs_unchanged, outputs_to_store, split_outputs
from tpugraphs.nn.stored_weights import Names, align_by_name, stored_key

# The step, the records and the schedule, as JSON.
Progress = dict[str, Any]


def write_checkpoint(file: Path, networks: dict[str, Network], optimizer: Optimizer, progress: Progress) -> None:
    """Replace a checkpoint, whole or not at all.

    Args:
        file: The checkpoint's path.
        networks: Each set of weights, by the name to store it under.
        optimizer: That of the one called "network". Its moments are stored by the number of their parameter.
        progress: What else the trainer needs to resume.
    """
    groups = {name: stored_state(network) for name, network in networks.items()} | optimizer.state_dict()["state"]
    groups["network"] |= outputs_to_store(networks["network"])
    tensors = {
        f"{group}/{key}": tensor.cpu().contiguous() for group, state in groups.items() for key, tensor in state.items()
    }
    text = json.dumps(progress | {"names": networks["network"].names})
    with atomic_write(file) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"progress": text, "checksum": _checksum(tensors, text)}))


def read_checkpoint(file: Path, networks: dict[str, Network], optimizer: Optimizer) -> Progress:
    """Load a checkpoint into networks and an optimizer.

    Args:
        file: The checkpoint's path.
        networks: They get the weights that were stored under their names.
        optimizer: That of the one called "network". It gets the stored moments.

    Returns:
        The stored progress.

    Raises:
        InputError: The file is damaged, or the user's code has changed since it was written.
    """
    from tpugraphs.model.legacy.formats import upgraded_progress, upgraded_state

    trained = networks["network"]
    try:
        groups, progress = _read(file)
        if isinstance(progress, list):
            progress = upgraded_progress(progress, trained.kind)
        for name in networks.keys() & groups.keys():
            state, outputs = split_outputs(upgraded_state(groups[name]))
            networks[name].load_stored_state_dict(state, progress["names"])
            check_outputs_unchanged(networks[name], outputs)
        moments = {
            number: _align_moments(groups[str(number)], path, trained, progress["names"])
            for number, (path, _) in enumerate(trained.named_parameters())
            if str(number) in groups
        }
    except InputError:
        raise
    except (KeyError, ValueError, RuntimeError, safetensors.SafetensorError):
        raise InputError(f"{file}: the checkpoint is damaged; delete it to train this part anew") from None
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return progress


def _align_moments(moments: State, path: str, network: Network, stored_names: Names) -> State:
    """Reorder one parameter's moments as its weights are, where the network has gained inputs or terms."""
    key = stored_key(path, network.stored_keys)
    return {
        name: align_by_name({key: moment}, stored_names, network.names)[key] if moment.ndim else moment
        for name, moment in moments.items()
    }


def _read(file: Path) -> tuple[dict[str, State], Any]:
    with safetensors.safe_open(file, "pt") as opened:
        metadata = opened.metadata() or {}
        tensors = {key: opened.get_tensor(key).clone() for key in opened.keys()}  # noqa: SIM118
    # Release 1.0 wrote the progress alone.
    if metadata.keys() != {"progress"} and metadata["checksum"] != _checksum(tensors, metadata["progress"]):
        raise ValueError("the checksum is wrong")
    groups: dict[str, State] = {}
    for key, tensor in tensors.items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = tensor
    return groups, json.loads(metadata["progress"])


def _checksum(tensors: State, progress: str) -> str:
    digest = xxhash.xxh3_64(progress.encode())
    for key in sorted(tensors):
        digest.update(key.encode() + tensors[key].reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
