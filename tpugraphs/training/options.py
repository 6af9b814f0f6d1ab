"""What a user says about a training, checked once."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from tpugraphs.errors import InputError, check_takes, wrong_kind
from tpugraphs.features.examples import FeatureSet
from tpugraphs.graph.graphs import KINDS
from tpugraphs.model import registry
from tpugraphs.nn.scorer import Network, Recipe, whole_number
from tpugraphs.training.losses import Loss, check_loss

# A line of the metrics.
Record = dict[str, Any]
Callback = Callable[[Record], object]


@dataclass(frozen=True)
class Options:
    """What None stands for follows from the architecture and the amount of data."""

    arch: str
    seed: int = 0
    steps: int | None = None
    loss: Loss = "pairwise"
    learning_rate: float | None = None
    configs_a_step: int | None = None  # for each graph
    weight_decay: float | None = None
    patience: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    keep_damaged: bool = False
    hold_out: float | None = None  # the share of programs that select, where no validation graph does

    def __post_init__(self) -> None:
        if not isinstance(self.settings, Mapping):
            raise wrong_kind("settings as a dict, such as {'width': 16}", self.settings)
        for kind in KINDS:
            registry.settings_for(self.arch, kind, self.settings)
        check_loss(self.loss)
        whole_number("seed", self.seed, 0)
        for name, least in (("steps", 1), ("configs_a_step", 2), ("patience", 1)):
            if (value := getattr(self, name)) is not None:
                whole_number(name, value, least)
        rate, decay = self.learning_rate, self.weight_decay
        if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < 10):
            raise InputError(f"the learning rate must lie between 0 and 10, not {rate!r}")
        if decay is not None and not (isinstance(decay, Real) and 0 <= float(decay) < math.inf):
            raise InputError(f"weight_decay must be a number of 0 or more, not {decay!r}")

    @property
    def features(self) -> FeatureSet:
        return registry.scorer_class(self.arch).features

    @property
    def is_network(self) -> bool:
        """Whether the loop trains it, so that it can be validated on the way, and fine-tuned."""
        return issubclass(registry.scorer_class(self.arch), Network)

    def over(self, recipe: Recipe) -> Recipe:
        """The architecture's recipe, with what the user chose."""
        chosen = {name: getattr(self, name) for name in ("steps", "learning_rate", "weight_decay")}
        recipe = replace(recipe, open_ended=recipe.open_ended and self.steps is None)
        return replace(recipe, **{name: value for name, value in chosen.items() if value is not None})


def checked_callbacks(callbacks: Iterable[Callback] | None) -> list[Callback]:
    if not isinstance(callbacks, Iterable | None):
        raise wrong_kind("a list of callbacks", callbacks)
    listed = [] if callbacks is None else list(callbacks)
    for callback in listed:
        if not callable(callback):
            raise wrong_kind("a callback, which is a function of one event", callback)
        check_takes(callback, "a callback", "event")
    return listed
