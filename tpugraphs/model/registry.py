"""Architectures by name: the package's, and those that users register.

To ship `gnn` with another layer:

1. Subclass `SharedGNN` in a new file of `nn/baselines/`, and list the file in that folder's `__init__.py`.
2. Add `"NAME": _with_user_class("NAME", TheClass)` to `BUILT_IN`.
3. Name it in the help of `arch` in `training/options.py`, and in the table of architectures in docs/model.md.

To add an architecture that needs other features than a user's PyG module gets:

1. Define a `FeatureSet`. Its dataclasses of arrays are cached as they are. In `nn/features/`, they load no torch in the
   cache's workers, and a change to them renews the cache.
2. Subclass `Network` for layout and for tile, as `nn/baselines/sage.py` does. Keep all state in tensors, and pass the
   constructor's arguments on as settings, so that a run can be saved. `nn/scorer.py` and `nn/network.py` document what
   else it may offer: a recipe, a search prior, seconds, and parts for `explain`.
3. List the pair in `BUILT_IN`, and name it in that help and that table.
4. Compare it with `tpugraphs crossval layout:xla:default --arch NAME`.
"""

import json
from collections.abc import Mapping
from typing import Any

from torch import nn

from tpugraphs._base.errors import InputError, check_flags, wrong_type
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.nn.baselines.analytical import AnalyticalScorer
from tpugraphs.nn.baselines.sage import LayoutSage, TileSage
from tpugraphs.nn.baselines.trees import Trees
from tpugraphs.nn.baselines.untrained import Random, RuleOfThumb
from tpugraphs.nn.custom.shared_gnn import SharedGNN
from tpugraphs.nn.custom.user_class import UserClass
from tpugraphs.nn.layout import LayoutGNN
from tpugraphs.nn.network import Network
from tpugraphs.nn.scorer import Architecture, Scorer
from tpugraphs.nn.tile import TileGNN
from tpugraphs.nn.unshared import UnsharedLayoutNetwork, UnsharedTileNetwork

# What `train` makes and `load_model` gives, unless told otherwise.
DEFAULT = "gnn"
# Stored runs of this one open, and nothing else takes its name.
RETIRED = "tables"


def _pair(layout: type[Scorer], tile: type[Scorer], user_class: UserClass | None = None) -> dict[Kind, Architecture]:
    return {"layout": Architecture(layout, user_class), "tile": Architecture(tile, user_class)}


def _with_user_class(name: str, cls: type[nn.Module]) -> dict[Kind, Architecture]:
    user_class = UserClass.of(name, cls)
    if user_class.is_shared:
        return _pair(LayoutGNN, TileGNN, user_class)
    return _pair(UnsharedLayoutNetwork, UnsharedTileNetwork, user_class)


BUILT_IN: dict[str, dict[Kind, Architecture]] = {
    "gnn": _pair(LayoutGNN, TileGNN),
    "sage": _pair(LayoutSage, TileSage),
    "physical": _pair(AnalyticalScorer, AnalyticalScorer),
    "trees": _pair(Trees, Trees),
    "analytic": _pair(RuleOfThumb, RuleOfThumb),
    "random": _pair(Random, Random),
}
_registered: dict[str, dict[Kind, Architecture]] = {}


def register(name: str, cls: type[nn.Module], *, overwrite: bool = False) -> None:
    """Make your class an architecture, for layout and for tile.

    A run stores only the name, so register the class again in each process that loads its runs.

    Args:
        name: What `arch` takes, and what runs store. It is not empty, and has no `+`.
        cls: A subclass of `pyg.SharedGNN`, or a module whose `forward(batch)` gives one number for each graph of a
            batch from `pyg.loader`, lower for a faster config. Its constructor's arguments are its settings.
        overwrite: Whether to replace a class that you registered under this name, as when a notebook's cell runs again.

    Raises:
        InputError: The name is taken or malformed, or `cls` is not a subclass of `torch.nn.Module`.

    Example:
        >>> from torch_geometric.nn import SAGEConv
        >>> import tpugraphs as tg
        >>> class MaxSage(tg.pyg.SharedGNN):
        ...     def layer(self, width):
        ...         return SAGEConv(width, width, aggr="max")
        >>> tg.register("max-sage", MaxSage, overwrite=True)
    """
    if not isinstance(name, str):
        raise wrong_type("a name for the architecture", name)
    if not name.strip() or "+" in name:
        raise InputError(f"an architecture's name is not empty and has no +, which stands for ensembles: {name!r}")
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise wrong_type(f"a subclass of torch.nn.Module to register as {name!r}", cls)
    check_flags(overwrite=overwrite)
    if name in (*BUILT_IN, RETIRED):
        raise InputError(f"{name!r} is one of the package's own architectures; choose another name")
    if name in _registered and not overwrite:
        raise InputError(f"the architecture {name!r} is already registered; overwrite=True replaces it")
    _registered[name] = _with_user_class(name, cls)


def names() -> list[str]:
    """List the package's architectures, and then the user's."""
    return [*BUILT_IN, *_registered]


def architecture(name: str, kind: Kind = "layout") -> Architecture:
    """Look an architecture up.

    Args:
        name: Its name.
        kind: The kind of graph. Both kinds have the same `features`, and both are networks or neither is.

    Returns:
        What builds its scorers for that kind.

    Raises:
        InputError: There is no such architecture.
    """
    if not isinstance(name, str):
        hint = "; pass its class, or give a trained one to `tg.pyg.as_model`" if isinstance(name, nn.Module) else ""
        raise wrong_type("the name of an architecture, or the class of a PyG module", name, hint)
    if name == RETIRED:
        raise InputError(
            f"{RETIRED} is no longer trained or shipped: {DEFAULT}, the default, replaces it. "
            "A finished run of it still loads by its folder. Use release 1.1 to finish one, or to save its weights"
        )
    if name not in names():
        raise InputError(f"there is no architecture {name!r}: choose from {', '.join(names())}, or register your own")
    return (BUILT_IN | _registered)[name][kind]


def is_network(name: str) -> bool:
    """Tell whether an architecture is trained in steps, so that it can be validated on the way and fine-tuned.

    Args:
        name: Its name.

    Returns:
        False for trees, and for scorers that learn nothing.
    """
    return issubclass(architecture(name).scorer_class, Network)


def path_of(cls: type) -> str:
    """Return the name that a class gets if the user gives it none.

    Args:
        cls: A user's class.

    Returns:
        MODULE:CLASS.
    """
    return f"{cls.__module__}:{cls.__name__}"


def name_of(arch: str | type) -> str:
    """Turn what `arch` takes into a name.

    Args:
        arch: A name, which is checked, or a class. One that is not yet registered is registered as MODULE:CLASS.

    Returns:
        The architecture's name.
    """
    if not isinstance(arch, type):
        return architecture(arch).name
    if arch is SharedGNN:
        return DEFAULT
    user_classes = [by_kind["layout"].user_class for by_kind in (BUILT_IN | _registered).values()]
    if its_names := [each.arch for each in user_classes if each and each.module_class is arch]:
        return min(its_names, key=lambda name: name == path_of(arch))  # A name that the user gave comes first.
    register(path_of(arch), arch, overwrite=True)
    return path_of(arch)


def settings_for(name: str, kind: Kind, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Check a user's settings, and pick those for one kind of graph.

    Args:
        name: The architecture's name.
        kind: The kind of graph.
        settings: Settings for either kind.

    Returns:
        Those that this kind's scorer takes, as they will be read back from JSON.

    Raises:
        InputError: Neither kind takes one of them, or JSON cannot hold its value.
    """
    taken = {each: architecture(name, each).setting_names(settings) for each in KINDS}
    known = list(dict.fromkeys(taken["layout"] + taken["tile"]))
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(f"{name} has no setting {unknown[0]!r}: it takes {', '.join(known) or 'none'}")
    return {setting: _through_json(setting, value) for setting, value in settings.items() if setting in taken[kind]}


def _through_json(name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda number: number.item()))
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the setting {name} is saved as JSON, which cannot hold {value!r}") from None
