"""`Scorer`, the interface of every architecture, and `Architecture`, which builds one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from torch import Tensor, nn

from tpugraphs._base.errors import InputError, describe_error
from tpugraphs.analytical.target import V3, stored_target
from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.custom.user_class import UserClass, keyword_names
from tpugraphs.nn.features.examples import NO_FEATURES, Example, ExampleSummary, FeatureSet
from tpugraphs.nn.features.search_prior import SearchPrior
from tpugraphs.nn.features.user_columns import UserColumns
from tpugraphs.nn.parts import Part
from tpugraphs.nn.seeding import seeded
from tpugraphs.nn.stored_weights import Names, StoredKeys, align_by_name, check_distinct, stored_key


@dataclass(frozen=True)
class UserCode:
    """A piece of a user's code, bound to an input that never changes.

    Attributes:
        name: The method's name, as the user knows it.
        run: Runs it on that input.
    """

    name: str
    run: Callable[[], Tensor]


class Scorer(nn.Module):
    """Weights that score one kind of graph, layout or tile. Callers ask a scorer what it can do, and never its name.

    All its state is in tensors. Outside the training loop it is in evaluation mode.

    Args:
        user_class: The user's class that it holds, if any.
        **settings: The keyword arguments that build it again. A run stores them as JSON.

    Attributes:
        arch: The name of its architecture.
        features: What it trains on. With none, it learns nothing and overrides `score`.
        calibrated: Whether a difference of scores is already one of log runtimes. If not, training fits a scale.
        gives_seconds: Whether a score is itself a log of seconds. Such a scorer is calibrated.
        has_scale: Whether differences of its scores, once an ensemble weighs them, estimate those of log runtime. A
            calibrated network loses that, and its seconds, if it is trained with a loss that learns only the order.
        takes_search_prior: Whether it has `score_searched`, for which it must be calibrated. If not, the ensemble puts
            the configs with an abandoned option last.
        reads_analytical_model: Whether it does. The last argument of its `features` is then its `target`.
        target: The chip and the revision of the analytical model that it was trained with.
        storable: Whether a run folder can hold it.
        stored_keys: The keys under which a run stores its tensors, where those differ from its state dict's.
        names: The inputs and outputs that a run stores by name.
        user_columns: The user's `node_features`, if it reads any.
        recorded_outputs: What its `user_code` gave when these weights were trained.
        training_summary: How they were trained, as JSON, or None if they were not or a run does not say.
    """

    arch: str
    features: FeatureSet = NO_FEATURES
    calibrated: bool = False
    gives_seconds: ClassVar[bool] = False
    has_scale: bool = True
    takes_search_prior: bool = False
    reads_analytical_model: ClassVar[bool] = False
    storable: ClassVar[bool] = True
    stored_keys: ClassVar[StoredKeys] = {}
    names: ClassVar[Names] = {}

    def __init__(self, user_class: UserClass | None = None, /, **settings: Any) -> None:
        super().__init__()
        check_distinct(self.names)
        self.settings = settings
        self.user_class = user_class
        if user_class:
            self.arch = user_class.arch
        self.user_columns: UserColumns | None = None
        self.target = V3
        self.recorded_outputs: dict[str, Tensor] = {}
        self.training_summary: dict[str, Any] | None = None

    # Scoring

    def features_of(self, graph: Graph) -> Any:
        """Compute what this scorer reads.

        Args:
            graph: A graph with the configs to score.

        Returns:
            The dataclass of arrays that `features` has for the graph's kind.
        """
        arguments = self.features.arguments
        if self.reads_analytical_model:
            arguments = (*arguments[:-1], self.target)
        return replace(self.features, arguments=arguments, user_columns=self.user_columns).of(graph)

    def score(self, graph: Graph) -> np.ndarray:
        """Score every config, without the search prior.

        Args:
            graph: A graph of this scorer's kind.

        Returns:
            (configs,) float64. Lower is faster.
        """
        return self.score_features(self.features_of(graph), np.arange(graph.num_configs))

    def score_searched(self, graph: Graph, prior: SearchPrior) -> np.ndarray:
        """Score every config with the search prior, if the scorer `takes_search_prior`.

        Args:
            graph: A layout graph.
            prior: The prior of candidates that have the graph's knobs.

        Returns:
            (configs,) float64. Lower is faster.
        """
        raise NotImplementedError

    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        """Score some configs from features that are already computed. Both `score` and validation call this.

        Args:
            features: What `features_of` gives.
            rows: (configs,) the configs, by their rows in the features.

        Returns:
            (configs,) float64. Lower is faster.
        """
        raise NotImplementedError

    def doubt(self, graph: Graph) -> float:
        """Return a factor on the usual size of the scorer's errors.

        Args:
            graph: Only its program matters.

        Returns:
            1, or less as far as the scorer can tell that it was trained on such graphs.
        """
        return 1.0

    def network_share(self, graph: Graph) -> float | None:
        """Return how far the gate lets the network count.

        Args:
            graph: Only its program matters.

        Returns:
            A share from 0 to 1, or None if the scorer has no gate.
        """
        return None

    def ungated(self) -> Self:
        """Return the scorer with its gate fully open, if it has one."""
        return self

    def parts(self, pair: Graph) -> list[Part]:
        """Split a difference of scores, for `explain`.

        Args:
            pair: A graph with two configs.

        Returns:
            Parts that add up to the score of config 1 less that of config 0, without the search prior.
        """  # noqa: DOC202
        raise InputError(f"a model of the architecture {self.arch} cannot explain its scores: they do not split")

    # Training

    @classmethod
    def default_settings(cls, data: Sequence[ExampleSummary]) -> dict[str, Any]:
        """Return settings that suit the training data. They override the constructor's, and the user's override them.

        Args:
            data: A summary of each training graph.

        Returns:
            Keyword arguments of the constructor.
        """
        return {}

    def fit(self, examples: Sequence[Example], seed: int) -> None:
        """Learn in place. It is for a scorer that is not a `Network`, such as boosted trees.

        Args:
            examples: The training graphs.
            seed: The seed of all that is random.
        """
        raise NotImplementedError

    # Storage

    @property
    def architecture(self) -> "Architecture":
        """What builds scorers like this one."""
        return Architecture(type(self), self.user_class)

    def describe(self) -> dict[str, Any]:
        """Return what a run stores of the scorer beside its tensors."""
        described = {"arch": self.arch, "settings": self.settings, "has_scale": self.has_scale}
        if self.names:
            described["names"] = self.names
        if self.reads_analytical_model:
            described["physics"] = asdict(self.target)
        if self.training_summary:
            described["training"] = self.training_summary
        return described

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        """Take on what a run stored of a scorer with the same settings.

        Args:
            described: What `describe` gave.
            state: What `stored_state_dict` gave.
        """
        self.has_scale = described.get("has_scale", True)
        self.training_summary = described.get("training")
        if self.reads_analytical_model:
            self.target = stored_target(described["physics"])
        self.load_stored_state_dict(state, described.get("names", {}))

    def stored_state_dict(self) -> dict[str, Tensor]:
        """Return the state dict under the keys that a run stores."""
        return {stored_key(path, self.stored_keys): tensor for path, tensor in self.state_dict().items()}

    def load_stored_state_dict(self, state: dict[str, Tensor], names: Names) -> None:
        """Load the tensors of a run or a checkpoint.

        Args:
            state: What `stored_state_dict` gave.
            names: The scorer's `names` at that time.
        """
        paths = {stored_key(path, self.stored_keys): path for path in self.state_dict()}
        state = align_by_name(state, names, self.names)
        self.load_state_dict({paths.get(key, key): tensor for key, tensor in state.items()})

    def clone(self) -> Self:
        """Return a copy on the CPU, built anew: torch cannot copy a module that keeps a computed tensor."""
        return cast(Self, self.architecture.restore(self.describe(), self.stored_state_dict()))

    def user_code(self) -> dict[str, UserCode]:
        """Return all the user's code that the scorer runs, by the key under which a run stores its output."""
        return {}


@dataclass(frozen=True)
class Architecture:
    """What builds the scorers of one architecture for one kind of graph.

    Attributes:
        scorer_class: The package's class.
        user_class: The user's class that its instances hold, if any.
    """

    scorer_class: type[Scorer]
    user_class: UserClass | None = None

    @property
    def name(self) -> str:
        """The name that `arch` takes and that runs store."""
        return self.user_class.arch if self.user_class else self.scorer_class.arch

    @property
    def features(self) -> FeatureSet:
        """What it trains on, but for a user's columns."""
        if self.user_class and not self.user_class.is_shared:
            return self.user_class.unshared_features
        return self.scorer_class.features

    @property
    def has_user_columns(self) -> bool:
        """Whether the user's class has `node_features`."""
        return self.user_class is not None and self.user_class.has_columns

    @property
    def configs_a_step(self) -> int | None:
        """How many configs of a graph the user's class asks for in a step, if it says."""
        return self.user_class.configs_a_step if self.user_class else None

    def setting_names(self, given: Iterable[str]) -> list[str]:
        """List the settings that it takes.

        Args:
            given: The names that the user gave. A user's constructor with `**kwargs` takes any of them.

        Returns:
            The package's settings, and then the user's.
        """
        return keyword_names(self.scorer_class) + (self.user_class.setting_names(given) if self.user_class else [])

    def build(self, settings: Mapping[str, Any], seed: int = 0) -> Scorer:
        """Make an untrained scorer. The caller's random numbers are left alone.

        Args:
            settings: Keyword arguments of its constructor.
            seed: The seed of its initial weights.

        Returns:
            The scorer, in evaluation mode.
        """
        arguments = [self.user_class] if self.user_class else []
        with seeded(seed):
            return self.scorer_class(*arguments, **settings).eval()

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> Scorer:
        """Make a scorer with stored weights.

        Args:
            described: What `Scorer.describe` gave.
            state: What `Scorer.stored_state_dict` gave.

        Returns:
            The scorer, in evaluation mode.

        Raises:
            InputError: The weights do not fit.
        """
        scorer = self.build(described["settings"])
        try:
            scorer.restore(described, state)
        except RuntimeError as error:
            raise InputError(
                f"the weights do not fit {self.name}: its class has changed, or the run is damaged "
                f"({describe_error(error)})"
            ) from None
        return scorer
