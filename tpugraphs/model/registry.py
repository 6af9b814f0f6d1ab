"""The architectures by name: those of the package, and those that users register."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tpugraphs.errors import InputError, wrong_kind
from tpugraphs.features.examples import NO_FEATURES, FeatureSet
from tpugraphs.graph.graphs import KINDS, Kind
from tpugraphs.nn.scorer import Network, Scorer

# What `train` makes and `load_model` gives, unless told otherwise.
DEFAULT = "gnn"

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Architecture:
    """A scorer for each kind of graph. Both have the same `arch` and `features`."""

    layout: type[Scorer]
    tile: type[Scorer]
    # The user's class that the scorers wrap, whose arguments are then the settings.
    wraps: type | None = None

    def __post_init__(self) -> None:
        for scorer in (self.layout, self.tile):
            if issubclass(scorer, Network) and not self.learns:
                raise TypeError(f"{scorer.__name__} is a network, and names no features to train on")
            if (scorer.arch, scorer.features) != (self.name, self.features):
                raise TypeError(f"the two scorers of {self.name} differ in their name or their features")

    @property
    def name(self) -> str:
        return self.layout.arch

    @property
    def features(self) -> FeatureSet:
        return self.layout.features

    @property
    def learns(self) -> bool:
        return self.features != NO_FEATURES

    @property
    def is_network(self) -> bool:
        """Whether the loop trains it, so that it can be validated on the way, and fine-tuned."""
        return issubclass(self.layout, Network)

    def scorer(self, kind: Kind) -> type[Scorer]:
        return self.layout if kind == "layout" else self.tile

    def weights(self, which: str) -> Path | None:
        """The package's run of `shipped` or of `pretrained` weights, if this architecture has one."""
        folder = _PACKAGE / "weights" / self.name / which
        return folder if self.name in _built_in() and folder.is_dir() else None

    def settings_for(self, kind: Kind, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the user's settings that this kind's scorer takes, as they will be stored."""
        taken = {each: _keywords(self.wraps or self.scorer(each), settings) for each in KINDS}
        known = list(dict.fromkeys(taken["layout"] + taken["tile"]))
        if unknown := [name for name in settings if name not in known]:
            raise InputError(f"{self.name} has no setting {unknown[0]!r}: it takes {', '.join(known) or 'none'}")
        return {name: _storable(name, value) for name, value in settings.items() if name in taken[kind]}

    def build(self, kind: Kind, settings: Mapping[str, Any], seed: int = 0) -> Scorer:
        """An untrained scorer. Drawing its weights leaves the caller's random numbers alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.scorer(kind)(**settings).eval()


def _keywords(constructor: Callable[..., Any], given: Mapping[str, Any]) -> list[str]:
    """The names that a constructor takes. With `**kwargs`, any given will do."""
    parameters = inspect.signature(constructor).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return names + list(given) * any(each.kind == each.VAR_KEYWORD for each in parameters)


def _storable(name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda number: number.item()))
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the setting {name} is saved as JSON, which cannot hold {value!r}") from None


_registered: dict[str, Architecture] = {}


@functools.cache
def _built_in() -> dict[str, Architecture]:
    from tpugraphs.baselines import physical, sage, trees, untrained
    from tpugraphs.legacy.scorers import LayoutTables, TileTables
    from tpugraphs.nn.layout import LayoutGnn
    from tpugraphs.nn.tile import TileGnn

    pairs = [
        (LayoutTables, TileTables),
        (sage.LayoutSage, sage.TileSage),
        (trees.LayoutTrees, trees.TileTrees),
        (untrained.LayoutAnalytic, untrained.TileAnalytic),
        (untrained.LayoutRandom, untrained.TileRandom),
        (LayoutGnn, TileGnn),
        (physical.LayoutPhysical, physical.TilePhysical),
    ]
    return {layout.arch: Architecture(layout, tile) for layout, tile in pairs}


def architectures() -> dict[str, Architecture]:
    return _built_in() | _registered


def add(architecture: Architecture, overwrite: bool = False) -> None:
    name = architecture.name
    if name in _built_in():
        raise InputError(f"{name!r} is one of the package's own architectures; choose another name")
    if name in _registered and not overwrite:
        raise InputError(f"the architecture {name!r} is already registered; overwrite=True replaces it")
    _registered[name] = architecture


def named(name: str) -> Architecture:
    if not isinstance(name, str):
        raise wrong_kind("the name of an architecture, or the class of a PyG module", name)
    if name not in (known := architectures()):
        raise InputError(f"there is no architecture {name!r}: choose from {', '.join(known)}, or register your own")
    return known[name]
