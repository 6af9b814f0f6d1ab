"""What scores one kind of graph. Callers ask a scorer what it can do, never its name."""

import copy
import inspect
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from tpugraphs._base.errors import InputError
from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.nn.features.examples import NO_FEATURES, Example, ExampleSummary, FeatureSet
from tpugraphs.nn.features.search_prior import SearchPrior
from tpugraphs.nn.naming import Names, aligned, check_distinct
from tpugraphs.nn.parts import Part

_MAX_STEPS = 20_000


@dataclass(frozen=True)
class Sample:
    """Some configs of one graph, by their rows in its features."""

    features: Any
    rows: np.ndarray
    # Whether to score them with the search prior, if the network takes one.
    search_prior: bool = False


@dataclass(frozen=True)
class UserPart:
    """A piece of a user's code, bound to an input that never changes."""

    name: str  # as the user knows it
    run: Callable[[], Tensor]


class Scorer(nn.Module):
    """Its state is all in tensors, and `settings` holds the keyword arguments that build it again.

    Outside the training loop it is in evaluation mode.
    """

    arch: str
    # The user's class that it wraps, whose arguments are then settings.
    wraps: ClassVar[type[nn.Module] | None] = None
    # What it trains on. With none, it learns nothing and overrides `score`.
    features: ClassVar[FeatureSet] = NO_FEATURES
    # Whether a difference of scores is already one of log runtimes. If not, training fits a scale.
    calibrated: ClassVar[bool] = False
    # Whether a score is itself a log of seconds. Such a scorer is calibrated.
    gives_seconds: ClassVar[bool] = False
    # Whether differences of its scores, once an ensemble weighs them, estimate those of log runtime. That is lost
    # where a calibrated network is trained with a loss that learns only the order, and with it any seconds.
    has_scale: bool = True
    # Whether it has `score_searched`, for which it must be calibrated. If not, the prior's costs are added for it.
    takes_search_prior: bool = False
    # Whether a run folder can hold it.
    storable: ClassVar[bool] = True
    # The inputs and outputs that it has by name.
    names: ClassVar[Names] = {}

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        check_distinct(self.names)
        self.settings = settings
        # What its `user_parts` gave when these weights were trained.
        self.recorded_outputs: dict[str, Tensor] = {}

    def describe(self) -> dict[str, Any]:
        """What a run stores of it, beside its tensors."""
        described = {"arch": self.arch, "settings": self.settings, "has_scale": self.has_scale}
        return described | ({"names": self.names} if self.names else {})

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        """Take on what a run stored of a scorer with these settings."""
        self.has_scale = described.get("has_scale", True)
        self.load_state_dict(aligned(state, described.get("names", {}), self.names))

    @classmethod
    def takes(cls, given: Iterable[str]) -> list[str]:
        """The names of its settings. Where a user's class takes `**kwargs`, any that are given will do."""
        return keywords(cls.wraps or cls, given)

    @classmethod
    def has_columns(cls) -> bool:
        """Whether it reads those of a user's `node_features`."""
        return False

    @classmethod
    def default_settings(cls, data: Sequence[ExampleSummary]) -> dict[str, Any]:
        """Settings that follow from the training data. The user's go over these, and these over the constructor's."""
        return {}

    def user_parts(self) -> dict[str, UserPart]:
        """All the code of the user's that it runs, by the key under which a run stores its output."""
        return {}

    def features_of(self, graph: Graph) -> Any:
        return self.features.of(graph)

    def score(self, graph: Graph) -> np.ndarray:
        """One float64 for each config, lower for a faster one."""
        return self.score_features(self.features_of(graph), np.arange(graph.num_configs))

    def score_searched(self, graph: Graph, prior: SearchPrior) -> np.ndarray:
        """With the search prior of candidates that have the graph's knobs."""
        raise NotImplementedError

    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        """The scores of some configs. Both `score` and validation come here."""
        raise NotImplementedError

    def fit(self, examples: Sequence[Example], seed: int) -> None:
        """Learn in place, where the way is not a `Network`'s."""
        raise NotImplementedError

    def doubt(self, graph: Graph) -> float:
        """A factor on its errors on this graph. It is below 1 as far as it was taught such graphs, if it can tell."""
        return 1.0

    def network_share(self, graph: Graph) -> float | None:
        """How far its gate lets the network count on `graph`, from 0 to 1, or None if it has no gate."""
        return None

    def ungated(self) -> Self:
        """The scorer with its gate fully open, if it has one."""
        return self

    def parts(self, pair: Graph) -> list[Part]:
        """Split the plain score of config 1 less that of config 0."""
        raise InputError(f"a model of the architecture {self.arch} cannot explain its scores: they do not split")


@dataclass(frozen=True)
class Recipe:
    """How a network is trained. The user's options go over the first three."""

    steps: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    # The difference that the loss takes for a near tie, as a share of the labels' noise.
    resolution: float = 1.0
    # The decay of a moving average of the weights, which is then what is validated and kept. 0 is for none.
    averaging: float = 0.0
    # The weight of the squared distance from the starting weights, in each step's loss.
    shrinkage: float = 0.0
    # Whether the rate stays level and falls only at the end. Programs can then be held out until that end. Such a
    # training starts from a model that is worth validating, and is validated by the tau of a submission.
    settles: bool = False
    # Whether validation may ask for more steps than these. It is for a recipe that settles.
    open_ended: bool = False


class Network(Scorer):
    """A scorer that the training loop fits by gradient descent."""

    kind: ClassVar[Kind]
    graphs_a_step: ClassVar[int]
    least_steps: ClassVar[int] = 20

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        """The scores of all samples, one after another."""
        raise NotImplementedError

    def recipe(self, data: Sequence[ExampleSummary], from_scratch: bool) -> Recipe:
        """More graphs earn more epochs. A handful should move good starting weights only a little."""
        return Recipe(steps=int(np.clip(2.5 * len(data) ** 1.5, self.least_steps, _MAX_STEPS)))

    def configs_a_step(self, features: Any) -> int:
        """How many configs of one graph a training step can afford."""
        return 1024

    def to_train(self, configs_a_step: int | None, from_scratch: bool) -> Self:
        """A copy that is about to be trained.

        Args:
            configs_a_step: The user's number of configs of one graph in a step, or None for the network's own.
            from_scratch: Whether these weights were never trained. If they were, the training is a fine-tuning.
        """
        return copy.deepcopy(self)

    def scores_and_loss(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor | float]:
        """For a step of training: the scores, and what is added to the sum of the samples' losses."""
        return self(samples), 0.0

    def score(self, graph: Graph) -> np.ndarray:
        """Each distinct config is scored once, as in validation, so that rounding never parts two repeats."""
        first, group = graph.repeats()
        return super().score(graph.select(first))[group]

    @torch.inference_mode()
    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        step = self.configs_a_step(features)
        chunks = (Sample(features, rows[start : start + step]) for start in range(0, len(rows), step))
        return torch.cat([self([chunk]) for chunk in chunks]).cpu().double().numpy()

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on this network's device. Arrays from the cache are read-only, and are copied."""
        array = np.require(array, requirements=["C", "W"])
        if array.size < 2:  # NumPy calls these contiguous whatever their strides, and torch does not.
            array = array.copy()
        return torch.from_numpy(array).to(next(self.parameters()).device)


def build(scorer: type[Scorer], settings: Mapping[str, Any], seed: int = 0) -> Scorer:
    """An untrained scorer. Drawing its weights leaves the caller's random numbers alone."""
    with seeded(seed):
        return scorer(**settings).eval()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's, NumPy's and Python's generators for a block, as a user's class may draw from any of them."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def keywords(constructor: Callable[..., Any], given: Iterable[str] = ()) -> list[str]:
    """The names that a constructor takes, and with `**kwargs` those given."""
    parameters = inspect.signature(constructor).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return names + list(given) * any(each.kind == each.VAR_KEYWORD for each in parameters)
