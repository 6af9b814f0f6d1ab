"""The check that a user's code is still the code that some stored weights belong to.

A run stores weights and no code. So it also stores what each method of the user's class gave on a small fixed input
when the training ended, and loading runs those methods again. An edit that leaves their outputs alone is no change.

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
from tpugraphs.nn.scorer import Scorer, UserCode
from tpugraphs.nn.seeding import seeded

# Among a scorer's stored tensors, the keys of the outputs start with this.
OUTPUTS = "outputs/"
# Another machine rounds otherwise. So an output may move by these shares of its spread and of its size,
_TOLERANCE_OF_SPREAD = 1e-4
_TOLERANCE_OF_SIZE = 1e-6
# and by a few times as much as it does when each weight moves by a hundred roundings of a float32.
_JITTER = 1e-5
_TOLERANCE_OF_JITTER = 4


@functools.cache
def check_graph_of(kind: Kind) -> Graph:
    """Load the fixed graph on which users' code is run.

    Args:
        kind: "layout" or "tile".

    Returns:
        The graph. It is shared, and must not be changed.
    """
    return read_npz(Path(__file__).with_name("check_graphs") / f"check_{kind}.npz")


def outputs_to_store(scorer: Scorer) -> dict[str, Tensor]:
    """Return the outputs of the user's code.

    Args:
        scorer: Its `recorded_outputs` hold, as the code may have been edited since it was trained. A method that has
            none there, as in a checkpoint or an older run, is run on a copy of the scorer, which is on the CPU.

    Returns:
        The outputs, by the keys to store them under.
    """
    if {OUTPUTS + key for key in scorer.user_code()} <= scorer.recorded_outputs.keys():
        return scorer.recorded_outputs
    outputs, _ = _run_user_code(scorer.clone())
    return outputs | scorer.recorded_outputs


def record_outputs(scorer: Scorer) -> None:
    """Set a scorer's `recorded_outputs`, and warn of what a run cannot hold of it.

    Args:
        scorer: One that has just been trained.
    """
    if not scorer.user_code():
        return
    scorer.recorded_outputs, failures = _run_user_code(scorer.clone())
    for failure in failures:
        log.warning("Warning: %s, so loading a run cannot tell whether it was edited", failure)
    if complaint := lost_in_saving(scorer):
        log.warning("Warning: %s", complaint)


def lost_in_saving(scorer: Scorer) -> str | None:
    """Look for state that a run would not hold.

    Args:
        scorer: It is compared with a copy that has only its settings and its state dict.

    Returns:
        A sentence that names the method that differs, or None.
    """
    outputs, _ = _run_user_code(scorer)
    if change := _first_change(scorer, outputs):
        method, _ = change
        return (
            f"{method} depends on a value that is not in its state dict, so a saved run gives other scores; "
            "keep that value with `register_buffer`"
        )
    return None


def split_outputs(stored: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Part a scorer's weights from its recorded outputs.

    Args:
        stored: All the tensors that a run has for the scorer.

    Returns:
        Its stored state dict, and the outputs.
    """
    outputs = {key: tensor for key, tensor in stored.items() if key.startswith(OUTPUTS)}
    return {key: tensor for key, tensor in stored.items() if key not in outputs}, outputs


def check_outputs_unchanged(scorer: Scorer, recorded: Mapping[str, Tensor]) -> None:
    """Refuse weights that now give other outputs.

    Args:
        scorer: It has the user's class as it is now, and the stored weights.
        recorded: What `outputs_to_store` gave for those. Older runs have fewer outputs, or none.

    Raises:
        InputError: It names the method that has changed.
    """
    if change := _first_change(scorer, recorded):
        method, evidence = change
        raise InputError(
            f"{method} has changed since these weights were trained: {evidence}. Change it back, or train anew in "
            'another folder. To keep the edit, give each member in run.json "check_outputs": false'
        )


@torch.no_grad()
def _first_change(scorer: Scorer, recorded: Mapping[str, Tensor]) -> tuple[str, str] | None:
    """Return the first method whose output in a copy of the scorer is not as recorded, and what shows that."""
    if not recorded:
        return None
    twin = scorer.clone()
    weights = copy.deepcopy(twin.state_dict())
    for key, code in twin.user_code().items():
        expected = recorded.get(OUTPUTS + key)
        if expected is None:
            continue
        try:
            output = _output_of(code)
            _jitter_weights(twin)
            jitter = _output_of(code) - output
        except Exception as error:
            return code.name, f"it fails on a small generated graph ({describe_error(error)})"
        if output.shape != expected.shape or ((output - expected).abs() > _tolerance(output, jitter)).any():
            return code.name, "it gives other outputs"
        twin.load_state_dict(weights)
    return None


def _run_user_code(scorer: Scorer) -> tuple[dict[str, Tensor], list[str]]:
    """Return the outputs, and the errors of the methods that fail. One may rightly look each graph up by its name."""
    outputs = {}
    failures = {}
    for key, code in scorer.user_code().items():
        try:
            outputs[OUTPUTS + key] = _output_of(code)
        except Exception as error:
            failures[code.name] = f"{code.name} fails on a small generated graph ({describe_error(error)})"
    return outputs, list(failures.values())


@torch.no_grad()
def _output_of(code: UserCode) -> Tensor:
    with seeded(0):
        return code.run().float().clone(memory_format=torch.contiguous_format)


def _jitter_weights(scorer: Scorer) -> None:
    with seeded(0):
        for weight in filter(Tensor.is_floating_point, scorer.parameters()):
            weight.mul_(1 + _JITTER * torch.randn_like(weight))


def _tolerance(output: Tensor, jitter: Tensor) -> Tensor:
    """Return how far each column of an output may move. A user's columns may have any scale."""
    if not output.numel():
        return output
    spread = output.amax(dim=0) - output.amin(dim=0)
    size = output.abs().amax(dim=0)
    return _TOLERANCE_OF_SPREAD * spread + _TOLERANCE_OF_SIZE * (1 + size) + _TOLERANCE_OF_JITTER * jitter.abs().max()
