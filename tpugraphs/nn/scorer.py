"""What an architecture provides for one kind of graph. Callers ask a scorer what it can do, never its name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from tpugraphs.correction.measurements import Measurements
from tpugraphs.errors import InputError
from tpugraphs.features.examples import NO_FEATURES, Example, FeatureSet, Summary
from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.nn.parts import Part

_MAX_STEPS = 20_000


@dataclass(frozen=True)
class Sample:
    """Some configs of one graph, by their rows in its features."""

    features: Any
    rows: np.ndarray
    # Whether a genetic search made the candidates: in training, whether they are of a `default` collection, and
    # in scoring, whether the search prior was asked for.
    searched: bool = False


@dataclass(frozen=True)
class Member:
    """`scale` turns this scorer's scores into its share of an ensemble's log runtime."""

    scorer: "Scorer"
    scale: float = 1.0


class Posterior(Protocol):
    """What a model believes of one graph's configs, given its measurements."""

    def scores(self) -> np.ndarray: ...

    def deviation(self) -> np.ndarray: ...

    def offset(self) -> float:
        """What turns a score into a log runtime in the measurements' unit."""

    def parts(self) -> list[Part]:
        """The score of the graph's config 1 less that of its config 0, split."""


class Scorer(nn.Module):
    """Its state is all in tensors, and `settings` holds the keyword arguments that build it again.

    Outside the training loop it is in evaluation mode.
    """

    arch: str
    kind: ClassVar[Kind]
    # What it trains on. With none, it learns nothing and overrides `score`.
    features: ClassVar[FeatureSet] = NO_FEATURES
    # Whether a difference of scores is already one of log runtimes. If not, training fits a scale.
    calibrated: ClassVar[bool] = False
    # Whether a score is itself a log of seconds. Such a scorer is calibrated.
    gives_seconds: ClassVar[bool] = False
    # Whether it applies the search prior itself, for which it must be calibrated. If not, it is never asked to.
    takes_search_prior: bool = False
    # Whether a run folder can hold it.
    storable: ClassVar[bool] = True
    # If a config's score may depend on those beside it: how many it was trained beside, or 0 for its own choice.
    batch: int | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings

    @classmethod
    def default_settings(cls, data: Sequence[Summary]) -> dict[str, Any]:
        """Settings that follow from the training data. The user's go over these, and these over the constructor's."""
        return {}

    def score(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """One float64 for each config, lower for a faster one."""
        return self.score_features(self.features.of(graph), np.arange(graph.num_configs), search_prior)

    def score_features(self, features: Any, rows: np.ndarray, search_prior: bool = False) -> np.ndarray:
        """The scores of some configs. Both `score` and validation come here."""
        raise NotImplementedError

    def fit(self, examples: Sequence[Example], seed: int) -> None:
        """Learn in place, where the way is not a `Network`'s."""
        raise NotImplementedError

    def doubt(self, graph: Graph) -> float:
        """A factor on its errors on this graph. It is below 1 as far as it was taught such graphs, if it can tell."""
        return 1.0

    def parts(self, pair: Graph) -> list[Part]:
        """Split the plain score of config 1 less that of config 0."""
        raise InputError(f"a model of the architecture {self.arch} cannot explain its scores: they do not split")

    @classmethod
    def own_posterior(
        cls, members: Sequence[Member], graph: Graph, measured: Measurements | None, search_prior: bool
    ) -> Posterior | None:
        """A correction and a search prior of its own, for members all of this class. None takes the general ones."""
        return None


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
    # Whether the untrained start is validated too, and kept if no later step is as good.
    start_competes: bool = False
    selects_by: Literal["valid_tau", "valid_submitted_tau"] = "valid_tau"
    # Whether the rate stays level and falls only at the end. Programs can then be held out until that end.
    settles: bool = False
    # Whether validation may ask for more steps than these. It is for a recipe that settles.
    open_ended: bool = False


class Network(Scorer):
    """A scorer that the training loop fits by gradient descent."""

    graphs_a_step: ClassVar[int]
    least_steps: ClassVar[int] = 20

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        """The scores of all samples, one after another."""
        raise NotImplementedError

    def recipe(self, data: Sequence[Summary], from_scratch: bool) -> Recipe:
        """More graphs earn more epochs. A handful should move good starting weights only a little."""
        return Recipe(steps=int(np.clip(2.5 * len(data) ** 1.5, self.least_steps, _MAX_STEPS)))

    def configs_a_step(self, features: Any) -> int:
        """How many configs of one graph a training step can afford."""
        return 1024

    def with_batches_of(self, configs: int | None) -> Self:
        """This network, about to be trained with the user's `configs_a_step`. Few need to remember that."""
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        """AdamW's groups. Each may have its own `weight_decay`, and a `pace`: a factor on the learning rate."""
        return [{"params": list(self.parameters())}]

    def own_loss(self) -> Tensor | float:
        """Added to the sum of the losses of the samples that `forward` has just scored."""
        return 0.0

    def penalty(self, start: Self) -> Tensor | float:
        """Added to each step's loss. `start` has the weights that training began with."""
        return 0.0

    def score(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """Each distinct config is scored once, as in validation, so that rounding never parts two repeats."""
        first, group = graph.repeats()
        return super().score(graph.select(first), search_prior)[group]

    @torch.inference_mode()
    def score_features(self, features: Any, rows: np.ndarray, search_prior: bool = False) -> np.ndarray:
        step = self.configs_a_step(features)
        chunks = (Sample(features, rows[start : start + step], search_prior) for start in range(0, len(rows), step))
        return torch.cat([self([chunk]) for chunk in chunks]).cpu().double().numpy()

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on this network's device. Arrays from the cache are read-only, and are copied."""
        array = np.require(array, requirements=["C", "W"])
        if array.size < 2:  # NumPy calls these contiguous whatever their strides, and torch does not.
            array = array.copy()
        return torch.from_numpy(array).to(next(self.parameters()).device)


def whole_number(name: str, value: object, least: int, most: int = 2**32 - 1) -> int:
    """Check a setting or an option."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)
