"""Architectures by name: the package's, and those that users register. Each is a scorer's class for each kind.

To add an architecture that needs other features than a user's PyG module gets:

1. Define a `FeatureSet`. Its dataclasses of arrays are cached as they are. In `features/`, they load no torch in the
   cache's workers, and a change to them renews the cache.
2. Subclass `Network` for layout and for tile, with `arch`, `kind`, `features`, `graphs_a_step` and `forward`. Keep all
   state in tensors, and pass the constructor's arguments on as settings, so that a run can be saved. `nn/scorer.py`
   documents what else a scorer may offer: its recipe, a search prior, seconds, and parts for `explain`.
3. List the pair in `BUILT_IN`.
4. Compare it with `tpugraphs crossval layout:xla:default --arch NAME`.
"""

import json
from collections.abc import Mapping
from typing import Any

from torch import nn

from tpugraphs._base.errors import InputError, check_flags, wrong_type
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.nn.baselines.physical import Physical
from tpugraphs.nn.baselines.sage import LayoutSage, TileSage
from tpugraphs.nn.baselines.trees import Trees
from tpugraphs.nn.baselines.untrained import Analytic, Random
from tpugraphs.nn.custom import plain_scorers
from tpugraphs.nn.layout import LayoutGnn
from tpugraphs.nn.scorer import Network, Scorer
from tpugraphs.nn.shared import SharedGNN
from tpugraphs.nn.tile import TileGnn
from tpugraphs.nn.wrapping import subclass

# What `train` makes and `load_model` gives, unless told otherwise.
DEFAULT = "gnn"
# Stored runs of this one open, and nothing else takes its name.
RETIRED = "tables"

BUILT_IN: dict[str, dict[Kind, type[Scorer]]] = {
    "gnn": {"layout": LayoutGnn, "tile": TileGnn},
    "sage": {"layout": LayoutSage, "tile": TileSage},
    **{scorer.arch: dict.fromkeys(KINDS, scorer) for scorer in (Physical, Trees, Analytic, Random)},
}
_registered: dict[str, dict[Kind, type[Scorer]]] = {}


def names() -> list[str]:
    return [*BUILT_IN, *_registered]


def scorer_class(name: str, kind: Kind = "layout") -> type[Scorer]:
    """Both kinds' classes have the same `features`, and both are networks or neither is."""
    if not isinstance(name, str):
        raise wrong_type("the name of an architecture, or the class of a PyG module", name)
    if name == RETIRED:
        raise InputError(
            f"{RETIRED} is no longer trained or shipped: {DEFAULT}, the default, replaces it. "
            "A finished run of it still loads by its folder. Use release 1.1 to finish one, or to save its weights"
        )
    if name not in names():
        raise InputError(f"there is no architecture {name!r}: choose from {', '.join(names())}, or register your own")
    return (BUILT_IN | _registered)[name][kind]


def is_network(name: str) -> bool:
    """Whether the loop trains it, so that it can be validated on the way, and fine-tuned."""
    return issubclass(scorer_class(name), Network)


def register(name: str, cls: type[nn.Module], *, overwrite: bool = False) -> None:
    """Make `cls` the architecture `name`, for layout and for tile.

    It is a subclass of `pyg.SharedGNN`, or a module whose `forward(batch)` gives one number for each graph of a batch
    from `pyg.loader`, lower for a faster config. Its constructor's arguments are settings. Register it again in each
    process that loads its runs.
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
    if issubclass(cls, SharedGNN):
        _registered[name] = {network.kind: subclass(network, name, cls) for network in (LayoutGnn, TileGnn)}
    else:
        _registered[name] = plain_scorers(name, cls)


def path_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__name__}"


def name_of(arch: str | type) -> str:
    """A checked name, or the one that a class is registered under. A new class is registered as MODULE:CLASS."""
    if not isinstance(arch, type):
        return scorer_class(arch).arch
    for name, scorers in (BUILT_IN | _registered).items():
        if scorers["layout"].wraps is arch:
            return name
    register(path_of(arch), arch, overwrite=True)
    return path_of(arch)


def settings_for(name: str, kind: Kind, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the user's settings that this kind's scorer takes, as they will be stored."""
    taken = {each: scorer_class(name, each).takes(settings) for each in KINDS}
    known = list(dict.fromkeys(taken["layout"] + taken["tile"]))
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(f"{name} has no setting {unknown[0]!r}: it takes {', '.join(known) or 'none'}")
    return {setting: _storable(setting, value) for setting, value in settings.items() if setting in taken[kind]}


def _storable(name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda number: number.item()))
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the setting {name} is saved as JSON, which cannot hold {value!r}") from None
