"""The check that a user's code is still the code that some stored weights belong to.

A run stores weights and no code. So it also stores what each part of the user's class gave on a small fixed input
when the training ended, and loading runs those parts again. An edit that leaves their outputs alone is no change.

The inputs are the two graphs in `check_graphs/`: small generated programs, with one more node for every opcode that
those lack. They never change, as stored outputs depend on them. No input comes from the analytical model, which may.
"""

import copy
import functools
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from tpugraphs._base.errors import InputError, describe_error
from tpugraphs._base.progress import log
from tpugraphs.data.npz import read_npz
from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.nn.scorer import Scorer, UserPart, seeded

# In a scorer's stored tensors, the outputs' names start so.
OUTPUTS = "outputs/"
# Another machine rounds otherwise. An output may move by these shares of its spread and of its size,
_OF_SPREAD, _OF_SIZE = 1e-4, 1e-6
# and by a few times as much as it does when each weight moves by a hundred roundings of a float32.
_JITTER, _JITTERS = 1e-5, 4


@functools.cache
def check_graph_of(kind: Kind) -> Graph:
    """The fixed graph of one `kind`, "layout" or "tile", on which users' code is run."""
    return read_npz(Path(__file__).with_name("check_graphs") / f"check_{kind}.npz")


def outputs_to_store(scorer: Scorer) -> dict[str, Tensor]:
    """The outputs of the user's code, by the names to store them under.

    Args:
        scorer: Its `recorded_outputs` hold, as the code may have been edited since it was trained. A part that has
            none there, as in a checkpoint or an older run, is run on a copy of the scorer, which is on the CPU.
    """
    if {OUTPUTS + key for key in scorer.user_parts()} <= scorer.recorded_outputs.keys():
        return scorer.recorded_outputs
    outputs, _ = _run_parts(copy.deepcopy(scorer))
    return outputs | scorer.recorded_outputs


def record_outputs(scorer: Scorer) -> None:
    """Set the `recorded_outputs` of a `scorer` that has just been trained, and warn of what a run cannot hold of it."""
    if not scorer.user_parts():
        return
    scorer.recorded_outputs, failures = _run_parts(copy.deepcopy(scorer))
    for failure in failures:
        log.warning("Warning: %s, so loading a run cannot tell whether it was edited", failure)
    if complaint := lost_in_saving(scorer):
        log.warning("Warning: %s", complaint)


def lost_in_saving(scorer: Scorer) -> str | None:
    """In words, how a `scorer` differs from a copy with its settings and its state dict, or None if it does not."""
    outputs, _ = _run_parts(scorer)
    if change := _first_change(scorer, outputs):
        return (
            f"{change[0]} depends on a value that is not in its state dict, so a saved run gives other scores; "
            "keep that value with `register_buffer`"
        )
    return None


def split_outputs(stored: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """A scorer's `stored` tensors, as its state dict and its recorded outputs."""
    outputs = {name: tensor for name, tensor in stored.items() if name.startswith(OUTPUTS)}
    return {name: tensor for name, tensor in stored.items() if name not in outputs}, outputs


def check_outputs_unchanged(scorer: Scorer, recorded: Mapping[str, Tensor]) -> None:
    """Refuse weights that now give other outputs.

    Args:
        scorer: Of the user's class as it is now, with the stored weights.
        recorded: What `outputs_to_store` gave for those. Older runs have fewer outputs, or none.

    Raises:
        InputError: It names the part that has changed.
    """
    if change := _first_change(scorer, recorded):
        part, evidence = change
        raise InputError(
            f"{part} has changed since these weights were trained: {evidence}. Change it back, or train anew in "
            'another folder. To keep the edit, give each member in run.json "check_outputs": false'
        )


@torch.no_grad()
def _first_change(scorer: Scorer, recorded: Mapping[str, Tensor]) -> tuple[str, str] | None:
    """The name of the first part whose output in a copy of the scorer is not as recorded, and what shows that."""
    if not recorded:
        return None
    twin = copy.deepcopy(scorer)
    weights = copy.deepcopy(twin.state_dict())
    for key, part in twin.user_parts().items():
        if (then := recorded.get(OUTPUTS + key)) is None:
            continue
        try:
            now = _output_of(part)
            _jitter(twin)
            rounding = _output_of(part) - now
        except Exception as error:
            return part.name, f"it fails on a small generated graph ({describe_error(error)})"
        if now.shape != then.shape or ((now - then).abs() > _tolerance(now, rounding)).any():
            return part.name, "it gives other outputs"
        twin.load_state_dict(weights)
    return None


def _run_parts(scorer: Scorer) -> tuple[dict[str, Tensor], list[str]]:
    """The outputs, and the errors of the parts that fail. That is no fault: one may look each graph up by its name."""
    outputs, failures = {}, {}
    for key, part in scorer.user_parts().items():
        try:
            outputs[OUTPUTS + key] = _output_of(part)
        except Exception as error:
            failures[part.name] = f"{part.name} fails on a small generated graph ({describe_error(error)})"
    return outputs, list(failures.values())


@torch.no_grad()
def _output_of(part: UserPart) -> Tensor:
    with seeded(0):
        return part.run().float().clone(memory_format=torch.contiguous_format)


def _jitter(scorer: Scorer) -> None:
    with seeded(0):
        for weight in filter(Tensor.is_floating_point, scorer.parameters()):
            weight.mul_(1 + _JITTER * torch.randn_like(weight))


def _tolerance(outputs: Tensor, rounding: Tensor) -> Tensor:
    """For each column of the `outputs`, as a user's columns may have any scale."""
    if not outputs.numel():
        return outputs
    spread, size = outputs.amax(dim=0) - outputs.amin(dim=0), outputs.abs().amax(dim=0)
    return _OF_SPREAD * spread + _OF_SIZE * (1 + size) + _JITTERS * rounding.abs().max()
