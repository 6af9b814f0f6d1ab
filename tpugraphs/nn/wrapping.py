"""What the networks that hold a user's class share: its settings, its own columns, and the physics that they read."""

import copy
import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from tpugraphs.errors import InputError, cause_of, check_takes, whole_number
from tpugraphs.features.own_columns import OwnColumns
from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.scorer import Network, Scorer, build, seeded
from tpugraphs.nn.shared import SharedGNN
from tpugraphs.physics.target import V3, stored_target

# The setting that holds the number of the user's columns. Training finds it, and no constructor can have this name.
COLUMNS = "own columns"


class Wrapping(Network):
    """The last argument of its `features` is the chip."""

    wraps: ClassVar[type[nn.Module]]

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.target, self.column_count = V3, whole_number(COLUMNS, settings.get(COLUMNS, 0), 0)
        self.own_columns = self.columns_for(settings, [self]) if COLUMNS in settings else None

    @classmethod
    def own_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those that go to the user's constructor."""
        return {name: value for name, value in settings.items() if name != COLUMNS}

    @classmethod
    def own_defaults(cls) -> dict[str, Any]:
        """They are stored too, so that a run still loads after they are edited."""
        parameters = inspect.signature(cls.wraps).parameters.values()
        return {each.name: each.default for each in parameters if type(each.default) in (bool, int, float, str)}

    @classmethod
    def instance(cls, settings: Mapping[str, Any]) -> Any:
        """Of the user's class."""
        own = cls.own_settings(settings)
        try:
            return cls.wraps(**copy.deepcopy(own)).eval()
        except Exception as error:
            raise InputError(f"{cls.arch} cannot be built with the settings {own} ({cause_of(error)})") from error

    @classmethod
    def has_columns(cls) -> bool:
        method = getattr(cls.wraps, "node_features", None)
        return callable(method) and method is not SharedGNN.node_features

    @classmethod
    def columns_for(cls, settings: Mapping[str, Any], trained: Sequence["Wrapping"] = ()) -> OwnColumns:
        """The user's method, which must give as many columns as the `trained` networks read."""
        name, wraps, own = f"{cls.wraps.__name__}.node_features", cls.wraps, cls.own_settings(settings)

        # An instance that is never trained, and always drawn alike, gives the same columns to every seed and step.
        # This names `wraps`, and does not call `instance`, so that the cache's digest reaches the user's code.
        @functools.cache
        def method() -> Any:
            with seeded(0):
                found: Any = wraps(**copy.deepcopy(own)).eval().node_features
            check_takes(found, "it", "graph")
            return found

        counts = {network.kind: (network.column_count, "the graphs that it was trained on") for network in trained}
        return OwnColumns(name, lambda graph: method()(graph), counts, (getattr(wraps, "layer", None), wraps.forward))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"physics": asdict(self.target)}

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        self.target = stored_target(described["physics"])
        super().restore(described, state)

    def features_of(self, graph: Graph) -> Any:
        arguments = (*self.features.arguments[:-1], self.target)
        return replace(self.features, arguments=arguments, own=self.own_columns).of(graph)

    def to_train(self, configs_a_step: int | None) -> Self:
        """Training reads today's physics, whatever the start was trained with."""
        network = super().to_train(configs_a_step)
        network.target = V3
        return network


def subclass(base: type[Wrapping], arch: str, cls: type[nn.Module], **attributes: Any) -> type[Scorer]:
    """`base` around a user's class."""

    def reduce(network: Wrapping) -> tuple[Any, ...]:
        """A copy is built anew, as in loading: torch cannot copy a module that keeps a computed tensor."""
        return _rebuilt, (base, cls, attributes, network.describe(), network.state_dict())

    return type(cls.__name__, (base,), {"arch": arch, "wraps": cls, "__reduce__": reduce, **attributes})


def _rebuilt(
    base: type[Wrapping], cls: type[nn.Module], attributes: dict[str, Any], described: dict[str, Any], state: Any
) -> Scorer:
    scorer = build(subclass(base, described["arch"], cls, **attributes), described["settings"])
    scorer.restore(described, state)
    return scorer
