"""What the networks that hold a user's class share: its settings, its own columns, and the physics that they read."""

import copy
import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from tpugraphs._base.errors import InputError, check_integer, check_signature, describe_error
from tpugraphs.analytical.target import V3, stored_target
from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.features.user_columns import UserColumns
from tpugraphs.nn.output_check import check_graph_of, check_outputs_unchanged, outputs_to_store
from tpugraphs.nn.scorer import Network, Scorer, UserPart, build, seeded
from tpugraphs.nn.shared import SharedGNN

# The setting that holds the number of the user's columns. Training finds it, and no constructor can have this name.
COLUMNS = "own columns"


class Wrapping(Network):
    """The last argument of its `features` is the chip."""

    wraps: ClassVar[type[nn.Module]]

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.target, self.column_count = V3, check_integer(COLUMNS, settings.get(COLUMNS, 0), 0)
        self.user_columns = self.columns_for(settings, [self]) if COLUMNS in settings else None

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
            raise InputError(f"{cls.arch} cannot be built with the settings {own} ({describe_error(error)})") from error

    @classmethod
    def has_columns(cls) -> bool:
        method = getattr(cls.wraps, "node_features", None)
        return callable(method) and method is not SharedGNN.node_features

    @classmethod
    def columns_for(cls, settings: Mapping[str, Any], trained: Sequence["Wrapping"] = ()) -> UserColumns:
        """The user's method, which must give as many columns as the `trained` networks read."""

        # An instance that is never trained, and always drawn alike, gives the same columns to every seed and step.
        @functools.cache
        def method() -> Any:
            with seeded(0):
                found: Any = cls.instance(settings).node_features
            check_signature(found, "it", "graph")
            return found

        counts = {network.kind: (network.column_count, "the graphs that it was trained on") for network in trained}
        return UserColumns(f"{cls.wraps.__name__}.node_features", lambda graph: method()(graph), counts)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"physics": asdict(self.target)}

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        self.target = stored_target(described["physics"])
        super().restore(described, state)

    def user_parts(self) -> dict[str, UserPart]:
        if not (columns := self.user_columns):
            return {}
        return {
            "node_features": UserPart(columns.name, lambda: torch.from_numpy(columns.of(check_graph_of(self.kind))))
        }

    def features_of(self, graph: Graph) -> Any:
        arguments = (*self.features.arguments[:-1], self.target)
        return replace(self.features, arguments=arguments, user_columns=self.user_columns).of(graph)

    def to_train(self, configs_a_step: int | None, from_scratch: bool) -> Self:
        """Training reads today's physics, whatever the start was trained with."""
        network = super().to_train(configs_a_step, from_scratch)
        network.target = V3
        return network


def subclass(base: type[Wrapping], arch: str, cls: type[nn.Module], **attributes: Any) -> type[Scorer]:
    """`base` around a user's class."""

    def deep_copy(network: Wrapping, memo: Any) -> Scorer:
        """A copy is built anew, as in loading: torch cannot copy a module that keeps a computed tensor."""
        return _rebuilt(type(network), network.describe(), network.state_dict())

    def reduce(network: Wrapping) -> tuple[Any, ...]:
        """A pickle names the user's class, which may have been edited by the time that it is opened."""
        outputs = outputs_to_store(network)
        return _unpickled, (base, cls, attributes, network.describe(), network.state_dict(), outputs)

    copying = {"__deepcopy__": deep_copy, "__reduce__": reduce}
    return type(cls.__name__, (base,), {"arch": arch, "wraps": cls, **copying, **attributes})


def _rebuilt(scorer_class: type[Scorer], described: dict[str, Any], state: dict[str, Tensor]) -> Scorer:
    scorer = build(scorer_class, described["settings"])
    scorer.restore(described, state)
    return scorer


def _unpickled(
    base: type[Wrapping],
    cls: type[nn.Module],
    attributes: dict[str, Any],
    described: dict[str, Any],
    state: dict[str, Tensor],
    outputs: dict[str, Tensor],
) -> Scorer:
    scorer = _rebuilt(subclass(base, described["arch"], cls, **attributes), described, state)
    check_outputs_unchanged(scorer, outputs)
    scorer.recorded_outputs = outputs
    return scorer
