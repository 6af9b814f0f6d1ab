"""Trying a user's `SharedGNN` before it is trained, so that nothing in it is wrong or ignored without a word."""

import difflib
from collections.abc import Mapping
from typing import Any

from torch import nn

from tpugraphs._base.errors import InputError
from tpugraphs.nn.own_layer import PLAIN_ROUTE, OwnLayer
from tpugraphs.nn.scorer import seeded
from tpugraphs.nn.shared import SharedGNN
from tpugraphs.nn.sharing_check import check_sharing
from tpugraphs.nn.trusting import Trusting

_METHODS = ("layer", "node_features")


def check_design(scorer: type[Trusting], settings: Mapping[str, Any]) -> None:
    with seeded(0):
        network, twin = scorer(**settings), scorer(**settings)
        _check_names(network.design)
        name = scorer.wraps.__name__
        if not {*network.parameters()}.isdisjoint(twin.parameters()):
            raise InputError(f"{name}.layer must make its conv: one that was made outside the class is every model's")
        layers = [module for module in network.modules() if isinstance(module, OwnLayer)]
        used = {weight for layer in layers for weight in layer.parameters()}
        unused = [key for key, weight in network.design.named_parameters() if weight not in used]
        if unused and settings.get("layers") != 0 and not scorer.has_columns():
            raise InputError(f"{name}.{unused[0]} is of no use: only what `layer` returns is run. {PLAIN_ROUTE}")
        for layer in layers:
            check_sharing(layer)


def _check_names(design: nn.Module) -> None:
    cls = type(design)
    own = [name for name in dir(cls) if getattr(cls, name, None) is not getattr(SharedGNN, name, None)]
    if unused := [name for name in ("forward", "hops") if name in own]:
        raise InputError(f"{cls.__name__}.{unused[0]} is of no use in a SharedGNN. {PLAIN_ROUTE}")
    for method in _METHODS:
        if method in vars(design) or method in dict(design.named_children()):
            raise InputError(f"{cls.__name__}.{method} must be a method of the class, and not set in `__init__`")
        alike = difflib.get_close_matches(method, [name for name in own if callable(getattr(cls, name))], cutoff=0.9)
        if alike and method not in own:
            raise InputError(f"{cls.__name__}.{alike[0]} is never called: the method's name is `{method}`")
