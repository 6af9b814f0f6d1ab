"""Weights by the names of what they read and give, so that a network can gain an input or a term."""

from collections.abc import Mapping

import torch
from torch import Tensor

from tpugraphs._base.errors import InputError

# For "inputs" and "outputs", by linear layer: the names of its last so many.
Names = Mapping[str, Mapping[str, list[str]]]


def check_distinct(own: Names) -> None:
    """A stored weight would go to both."""
    for names in (names for layers in own.values() for names in layers.values()):
        if len(set(names)) < len(names):
            raise ValueError(f"two of a network's inputs or terms are called {max(names, key=names.count)!r}")


def aligned(state: dict[str, Tensor], stored: Names, own: Names) -> dict[str, Tensor]:
    """Tensors that were stored with other names, for a network with its `own`. What is new is zero.

    >>> stored, own = ({"inputs": {"first": list(names)}} for names in ("ab", "bca"))
    >>> aligned({"first.weight": torch.tensor([[9, 1, 2]])}, stored, own)
    {'first.weight': tensor([[9, 2, 0, 1]])}
    """
    state = dict(state)
    for side, layers in own.items():
        axis, parts = (1, ["weight"]) if side == "inputs" else (0, ["weight", "bias"])
        for layer, names in layers.items():
            for key in state.keys() & {f"{layer}.{part}" for part in parts}:
                state[key] = _along(state[key], axis, stored[side][layer], names)
    return state


def _along(tensor: Tensor, axis: int, known: list[str], names: list[str]) -> Tensor:
    if lost := [name for name in known if name not in names]:
        raise InputError(f"it reads {lost[0]!r}, which this version of tpugraphs lacks; use the one that trained it")
    unnamed, named = tensor.split([tensor.shape[axis] - len(known), len(known)], axis)
    with_zeros = torch.cat([named, torch.zeros_like(named.narrow(axis, 0, 1))], axis)
    places = torch.tensor([known.index(name) if name in known else len(known) for name in names], device=tensor.device)
    return torch.cat([unnamed, with_zeros.index_select(axis, places)], axis)
