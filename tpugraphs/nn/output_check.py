"""The check that a user's code is still the code that some stored weights belong to.

A run stores weights and no code. So it also stores what each part of the user's class gives on a small fixed input,
and loading runs those parts again. An edit that leaves their outputs alone, such as a new name, is no change.

The inputs are the two graphs in `check_graphs/`: small generated programs, with one more node for every opcode that
those lack. They never change, as stored outputs depend on them. No input comes from the analytical model, which may.
"""

import copy
import functools
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from tpugraphs.errors import InputError, cause_of
from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.io.npz import read_npz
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


def record_outputs(scorer: Scorer) -> tuple[dict[str, Tensor], list[str]]:
    """Run each part of the user's class on its fixed input.

    Args:
        scorer: A copy of it is run, on the CPU, so nothing in it changes. The package's own have no such parts.

    Returns:
        The outputs, by the names to store them under, and the errors of the parts that failed on their input. That is
        no fault of theirs: `node_features` may look each graph up by its name.
    """
    if not scorer.user_parts():
        return {}, []
    outputs, failures = {}, []
    for key, part in copy.deepcopy(scorer).user_parts().items():
        try:
            outputs[OUTPUTS + key] = _output_of(part)
        except Exception as error:
            failures.append(f"{part.name} fails on a small generated graph ({cause_of(error)})")
    return outputs, failures


def split_outputs(stored: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """A scorer's `stored` tensors, as its state dict and its recorded outputs."""
    outputs = {name: tensor for name, tensor in stored.items() if name.startswith(OUTPUTS)}
    return {name: tensor for name, tensor in stored.items() if name not in outputs}, outputs


def check_outputs_unchanged(scorer: Scorer, recorded: Mapping[str, Tensor]) -> None:
    """Refuse weights that now give other outputs.

    Args:
        scorer: Of the user's class as it is now, with the stored weights.
        recorded: What `record_outputs` gave when those were stored. Older runs have fewer outputs, or none.

    Raises:
        InputError: It names the part that has changed.
    """
    if not recorded:
        return
    parts, jittered_parts = copy.deepcopy(scorer).user_parts(), _jittered(scorer).user_parts()
    for key, part in parts.items():
        if (then := recorded.get(OUTPUTS + key)) is None:
            continue
        try:
            now = _output_of(part)
            rounding = _output_of(jittered_parts[key]) - now
        except Exception as error:
            raise _changed(part, f"it fails on an input that it took ({cause_of(error)})") from error
        if now.shape != then.shape or ((now - then).abs() > _tolerance(now, rounding)).any():
            raise _changed(part, "it gives other outputs")


def _changed(part: UserPart, evidence: str) -> InputError:
    return InputError(
        f"{part.name} has changed since these weights were saved: {evidence}. "
        "Change it back, or train anew in another folder"
    )


@torch.no_grad()
def _output_of(part: UserPart) -> Tensor:
    with seeded(0):
        return part.run().float().clone(memory_format=torch.contiguous_format)


@torch.no_grad()
def _jittered(scorer: Scorer) -> Scorer:
    twin = copy.deepcopy(scorer)
    with seeded(0):
        for weight in filter(Tensor.is_floating_point, twin.parameters()):
            weight.mul_(1 + _JITTER * torch.randn_like(weight))
    return twin


def _tolerance(outputs: Tensor, rounding: Tensor) -> Tensor:
    """For each column of the `outputs`, as a user's columns may have any scale."""
    if not outputs.numel():
        return outputs
    spread, size = outputs.amax(dim=0) - outputs.amin(dim=0), outputs.abs().amax(dim=0)
    return _OF_SPREAD * spread + _OF_SIZE * (1 + size) + _JITTERS * rounding.abs().max()
