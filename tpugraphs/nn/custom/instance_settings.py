"""Finding the arguments with which a user's module was constructed, which torch does not keep."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from tpugraphs._base.errors import InputError
from tpugraphs.nn.custom.user_class import UserClass, keyword_names
from tpugraphs.nn.seeding import seeded

_PLAIN_TYPES = (bool, int, float, str)
# Where the search starts for an argument with no default.
_FIRST_GUESS = 1


def settings_of(module: nn.Module, user_class: UserClass, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Guess a module's settings. The caller must check that they rebuild it.

    Args:
        module: An instance of the class.
        user_class: The class.
        stated: The settings that the user gave, which hold.

    Returns:
        For each argument, the first that there is of: the stated value, Lightning's hyperparameter, the attribute of
        that name, and the value among its layers' sizes and options that rebuilds it best.

    Raises:
        InputError: An argument with no default cannot be found.
    """
    hyperparameters = {
        name: value for name, value in dict(getattr(module, "hparams", {})).items() if not isinstance(value, nn.Module)
    }
    attributes = {
        name: value for name, value in vars(module).items() if isinstance(value, (*_PLAIN_TYPES, list, tuple))
    }
    known = attributes | hyperparameters
    names = keyword_names(user_class.module_class, hyperparameters)
    settings = {name: known[name] for name in names if name in known} | dict(stated)

    parameters = inspect.signature(user_class.module_class).parameters
    defaults = {name: parameters[name].default for name in names if name not in settings}
    required = [name for name, default in defaults.items() if default is inspect.Parameter.empty]
    guesses = {name: value for name, value in defaults.items() if type(value) in _PLAIN_TYPES}
    settings, is_alike = _search(module, user_class, settings, guesses | dict.fromkeys(required, _FIRST_GUESS))
    if not is_alike and (missing := [name for name in required if settings[name] == _FIRST_GUESS]):
        raise InputError(
            f"the argument `{missing[0]}` of {type(module).__name__} cannot be found, so give it in `settings`. If it "
            f"is a network that this module wraps, which a run cannot store, pass that itself, as in "
            f"`as_model(module.{missing[0]})`"
        )
    return settings


def describe_module(module: nn.Module) -> set[str]:
    """List what a constructor's arguments leave behind in a module.

    Args:
        module: Any module.

    Returns:
        Phrases for the shape of each tensor, and for each layer's class and options, as in "drop: Dropout(p=0.1)".
    """
    tensors = (*module.named_parameters(), *module.named_buffers())
    shapes = {f"{name} of shape {tuple(tensor.shape)}" for name, tensor in tensors if not nn.parameter.is_lazy(tensor)}
    layers = {f"{name}: {type(layer).__name__}({layer.extra_repr()})" for name, layer in module.named_modules() if name}
    return shapes | layers


def _search(
    module: nn.Module, user_class: UserClass, known: dict[str, Any], unknown: dict[str, Any]
) -> tuple[dict[str, Any], bool]:
    """Change one unknown setting at a time, while that brings a new instance closer. Say if it then looks the same."""
    wanted = describe_module(module)

    def distance(settings: dict[str, Any]) -> float:
        try:
            # A wrong guess may ask for huge or empty tensors, and those on the meta device take no memory.
            with seeded(0), torch.device("meta"), warnings.catch_warnings(action="ignore"):
                return len(wanted ^ describe_module(user_class.instantiate(settings)))
        except InputError:
            return float("inf")

    best = known | unknown
    least = distance(best)
    values = _values_in(module)
    while least and unknown:
        trials = [best | {name: value} for name in unknown for value in values if type(value) is type(unknown[name])]
        distances = [distance(trial) for trial in trials]
        if min(distances, default=least) >= least:
            break
        least = min(distances)
        best = trials[distances.index(least)]
    return best, least == 0


def _values_in(module: nn.Module) -> list[Any]:
    """Return the plain attributes of a module's layers, such as `out_features`, and the lengths of its lists."""
    values: list[Any] = [True, False]
    for layer in module.modules():
        values += [value for name, value in vars(layer).items() if type(value) in _PLAIN_TYPES and name[0] != "_"]
        if isinstance(layer, nn.ModuleList | nn.Sequential):
            values.append(len(layer))
    return [value for _, value in dict.fromkeys((type(value), value) for value in values)]
