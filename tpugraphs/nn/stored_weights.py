"""The names under which a run stores weights, which stay the same from release to release.

Two things let old weights load into today's networks. A tensor is stored under a fixed key, whatever its module is
called in the code. And a linear layer's inputs and outputs are stored by name, so a network can gain new ones.
"""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from tpugraphs._base.errors import InputError

# From a pattern for the start of a module's path to the start of its stored key. The first match holds. A path that
# none matches is stored as it is.
StoredKeys = Mapping[str, str]
# For "inputs" and for "outputs", by the stored key of a linear layer: the names of its last so many.
Names = Mapping[str, Mapping[str, list[str]]]

_GNN_KEYS: StoredKeys = {
    r"gate\.error_scales": "trust.doubts",
    r"gate": "trust",
    r"user_module": "design",
    r"embedding\.user_columns": "own",
    r"embedding\.(opcodes|columns|mix)": r"\1",
}
LAYOUT_KEYS: StoredKeys = {
    **_GNN_KEYS,
    r"embedding\.site_inputs": "situations",
    r"embedding\.prior_inputs": "popularity",
    r"convs\.(\d+)\.root": r"layers.\1.own",
    r"convs": "layers",
    r"head\.for_hints": "heads.0",
    r"head\.for_mandatory": "heads.1",
}
TILE_KEYS: StoredKeys = {
    **_GNN_KEYS,
    r"(node|worker)_convs\.(\d+)\.root": r"\1_rounds.\2.own",
    r"(node|worker)_convs\.(\d+)\.layer\.root": r"\1_rounds.\2.layer.own",
    r"(node|worker)_convs": r"\1_rounds",
    r"tile_embedding": "geometry",
    r"head\.mlp": "head",
    r"head\.output": "last",
}


def stored_key(path: str, keys: StoredKeys) -> str:
    """Return the key under which a run stores a tensor or a module.

    Args:
        path: Its key in the network's state dict.
        keys: The network's table of keys.

    Returns:
        The stored key.

    Example:
        >>> stored_key("head.for_hints.bias", LAYOUT_KEYS)
        'heads.0.bias'
    """
    for pattern, stored in keys.items():
        if match := re.match(pattern + r"\b", path):
            return match.expand(stored) + path[match.end() :]
    return path


def check_distinct(names: Names) -> None:
    """Refuse two inputs or outputs of one name, as a stored weight would go to both.

    Args:
        names: A network's names.
    """
    for layers in names.values():
        for listed in layers.values():
            if len(set(listed)) < len(listed):
                raise ValueError(f"two of a network's inputs or terms are called {max(listed, key=listed.count)!r}")


def align_by_name(state: dict[str, Tensor], stored: Names, current: Names) -> dict[str, Tensor]:
    """Reorder stored weights for a network whose inputs and outputs have changed. What is new gets zeros.

    Args:
        state: Tensors by their stored keys.
        stored: The names that the network had when they were stored.
        current: The names that it has now.

    Returns:
        The tensors, by the same keys.

    Raises:
        InputError: A stored name no longer exists.

    Example:
        >>> stored = {"inputs": {"first": ["a", "b"]}}
        >>> current = {"inputs": {"first": ["b", "c", "a"]}}
        >>> align_by_name({"first.weight": torch.tensor([[9, 1, 2]])}, stored, current)
        {'first.weight': tensor([[9, 2, 0, 1]])}
    """
    state = dict(state)
    for side, layers in current.items():
        axis = 1 if side == "inputs" else 0
        for layer, names in layers.items():
            keys = {f"{layer}.weight"} if side == "inputs" else {f"{layer}.weight", f"{layer}.bias"}
            for key in state.keys() & keys:
                state[key] = _reorder(state[key], axis, stored[side][layer], names)
    return state


def _reorder(tensor: Tensor, axis: int, stored: list[str], current: list[str]) -> Tensor:
    if lost := [name for name in stored if name not in current]:
        raise InputError(f"it reads {lost[0]!r}, which this version of tpugraphs lacks; use the one that trained it")
    unnamed, named = tensor.split([tensor.shape[axis] - len(stored), len(stored)], axis)
    with_zeros = torch.cat([named, torch.zeros_like(named.narrow(axis, 0, 1))], axis)
    order = [stored.index(name) if name in stored else len(stored) for name in current]
    return torch.cat([unnamed, with_zeros.index_select(axis, torch.tensor(order, device=tensor.device))], axis)
