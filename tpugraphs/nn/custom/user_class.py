"""A class that a user has registered as an architecture."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from torch import nn

from tpugraphs._base.errors import InputError, check_integer, check_signature, describe_error
from tpugraphs.graph.graphs import Kind
from tpugraphs.nn.custom.shared_gnn import SharedGNN
from tpugraphs.nn.features.examples import FeatureSet
from tpugraphs.nn.features.unshared import unshared_feature_set
from tpugraphs.nn.features.user_columns import UserColumns
from tpugraphs.nn.seeding import seeded

# The setting that holds the number of the user's columns. Training finds it, and no argument can have this name.
NUM_USER_COLUMNS = "own columns"


def keyword_names(function: Callable[..., Any], given: Iterable[str] = ()) -> list[str]:
    """List the arguments that a function or a constructor takes by keyword.

    Args:
        function: The callable to inspect.
        given: Further names, which count if it has `**kwargs`.

    Returns:
        The names, in their order.
    """
    parameters = inspect.signature(function).parameters.values()
    by_keyword = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    names = [parameter.name for parameter in parameters if parameter.kind in by_keyword]
    if any(parameter.kind == inspect.Parameter.VAR_KEYWORD for parameter in parameters):
        names += given
    return names


_GNN_SETTINGS = keyword_names(SharedGNN)


@dataclass(frozen=True)
class UserClass:
    """A subclass of `SharedGNN`, or a whole PyG module, under the name of an architecture.

    Attributes:
        arch: The architecture's name.
        module_class: The user's class.
        hops: For a whole module, how far from a configurable node a layout graph is kept, or None for all of it.
        calibrated: For a whole module, whether its scores differ as log runtimes do.
    """

    arch: str
    module_class: type[nn.Module]
    hops: int | None = 1
    calibrated: bool = False

    @classmethod
    def of(cls, arch: str, module_class: type[nn.Module]) -> Self:
        """Read a class's attributes as they are when it is registered.

        Args:
            arch: The architecture's name.
            module_class: The user's class.

        Returns:
            The registered class.
        """
        if issubclass(module_class, SharedGNN):
            return cls(arch, module_class)
        features = unshared_feature_set(getattr(module_class, "hops", 1), f"{module_class.__name__}.hops")
        hops, _ = features.arguments
        return cls(arch, module_class, hops, getattr(module_class, "calibrated", False) is True)

    @property
    def is_shared(self) -> bool:
        """Whether it is a subclass of `SharedGNN`."""
        return issubclass(self.module_class, SharedGNN)

    @property
    def has_columns(self) -> bool:
        """Whether it has a `node_features` of its own."""
        method = getattr(self.module_class, "node_features", None)
        return callable(method) and method is not SharedGNN.node_features

    @property
    def configs_a_step(self) -> int | None:
        """The class attribute of that name, if it has one: its default for the option of `train`."""
        stated = getattr(self.module_class, "configs_a_step", None)
        return None if stated is None else check_integer(f"{self.module_class.__name__}.configs_a_step", stated, 2)

    @property
    def unshared_features(self) -> FeatureSet:
        """What a whole module reads."""
        return unshared_feature_set(self.hops)

    def setting_names(self, given: Iterable[str]) -> list[str]:
        """List the settings that the class adds to those of the network that holds it.

        Args:
            given: The names that the user gave. A constructor with `**kwargs` takes any of them.

        Returns:
            The names of its constructor's arguments.
        """
        names = keyword_names(self.module_class, given)
        return [name for name in names if name not in _GNN_SETTINGS] if self.is_shared else names

    def default_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the class's defaults. A run stores them, so that it still loads after they are edited.

        Args:
            settings: What the user chose, on which a `SharedGNN`'s width and the like may depend.

        Returns:
            The constructor's simple defaults, and those settings of `gnn` that a `SharedGNN` states.
        """
        parameters = inspect.signature(self.module_class).parameters.values()
        defaults = {each.name: each.default for each in parameters if type(each.default) in (bool, int, float, str)}
        if self.is_shared:
            with seeded(0):
                instance = self.instantiate(settings)
            stated = {name: getattr(instance, name, None) for name in _GNN_SETTINGS}
            defaults |= {name: value for name, value in stated.items() if isinstance(value, Real)}
        return defaults

    def arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Pick the settings that go to the user's constructor.

        Args:
            settings: All those of a network.

        Returns:
            Keyword arguments. A `SharedGNN` gets a setting of `gnn` only if a constructor of its own names that.
        """
        withheld = {NUM_USER_COLUMNS}
        if self.is_shared:
            has_constructor = self.module_class.__init__ is not SharedGNN.__init__
            named = keyword_names(self.module_class) if has_constructor else []
            withheld |= set(_GNN_SETTINGS) - set(named)
        return {name: value for name, value in settings.items() if name not in withheld}

    def instantiate(self, settings: Mapping[str, Any]) -> Any:
        """Call the user's constructor.

        Args:
            settings: All those of a network.

        Returns:
            An instance in evaluation mode.

        Raises:
            InputError: The constructor failed.
        """
        arguments = self.arguments(settings)
        try:
            return self.module_class(**copy.deepcopy(arguments)).eval()
        except Exception as error:
            raise InputError(
                f"{self.arch} cannot be built with the settings {arguments} ({describe_error(error)})"
            ) from error

    def columns(self, settings: Mapping[str, Any], trained_counts: Mapping[Kind, int]) -> UserColumns:
        """Bind the user's `node_features` to an instance of its own.

        That instance is never trained and is always seeded alike, so every seed and step gets the same columns.

        Args:
            settings: All those of a network.
            trained_counts: By kind, how many columns the weights that are already trained read.

        Returns:
            The method, with checks of what it gives.
        """

        @functools.cache
        def bound_method() -> Any:
            with seeded(0):
                method = self.instantiate(settings).node_features
            check_signature(method, "it", "graph")
            return method

        counts = {kind: (count, "the graphs that it was trained on") for kind, count in trained_counts.items()}
        return UserColumns(f"{self.module_class.__name__}.node_features", lambda graph: bound_method()(graph), counts)
