"""`Network`: a scorer that the training loop fits by gradient descent. It may have a gate and a user's parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from tpugraphs._base.errors import check_integer
from tpugraphs.analytical.target import V3
from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.nn.custom.layers import UserConv
from tpugraphs.nn.custom.user_class import NUM_USER_COLUMNS, UserClass
from tpugraphs.nn.features.examples import ExampleSummary, FeatureSet
from tpugraphs.nn.features.layout import LayoutFeatures
from tpugraphs.nn.features.tile import TileFeatures
from tpugraphs.nn.gate import Gate, GateNodes
from tpugraphs.nn.output_check import check_graph_of, check_outputs_unchanged, outputs_to_store
from tpugraphs.nn.recipes import Recipe, default_recipe
from tpugraphs.nn.scorer import Architecture, Scorer, UserCode
from tpugraphs.nn.stored_weights import stored_key

_NODE_UPDATES_A_STEP = 4096
# What the two default networks read.
GNN_FEATURES = FeatureSet("gnn", LayoutFeatures, TileFeatures, (V3,))


@dataclass(frozen=True)
class Sample:
    """Some configs of one graph.

    Attributes:
        features: The graph's features.
        rows: (configs,) the configs, by their rows in the features.
        search_prior: Whether to score them with the search prior, if the network takes one.
    """

    features: Any
    rows: np.ndarray
    search_prior: bool = False


class NodeUpdates(NamedTuple):
    """How many node updates a network needs for configs of one graph. Training budgets its validation by this.

    Attributes:
        shared: Those that all configs share.
        for_each_config: Those that each config adds.
    """

    shared: float
    for_each_config: float

    def of(self, configs: int) -> float:
        """Add up the work.

        Args:
            configs: How many configs are scored.

        Returns:
            The number of node updates.
        """
        return self.shared + configs * self.for_each_config


class NetworkOutput(NamedTuple):
    """What a default network's `forward` returns.

    Attributes:
        scores: A log of a ratio of runtimes for each config. Lower is faster.
        costs: The shares of the runtime that the scores are made of, which `explain` shows.
    """

    scores: Tensor
    costs: Tensor


class Network(Scorer):
    """A scorer that is trained by gradient descent.

    The least that a subclass needs is `arch`, `kind`, `features`, `graphs_a_step`, and a `forward` that takes a list of
    samples and returns all their scores in a row. One whose `forward` takes a batch of its own, as the default
    networks' do, overrides `training_scores` and the way that it scores.

    Args:
        user_class: The user's class that it holds, if any.
        **settings: The keyword arguments that build it again.

    Attributes:
        kind: The kind of graph that it scores.
        graphs_a_step: How many graphs a training step takes.
        min_steps: The least number of steps in the default recipe.
        gate: The gate, or None. A network with one implements `gate_nodes`, `gated_scores` and `graph_openness`.
        num_user_columns: How many columns it reads from the user's `node_features`.
    """

    kind: ClassVar[Kind]
    graphs_a_step: ClassVar[int]
    min_steps: ClassVar[int] = 20

    def __init__(self, user_class: UserClass | None = None, /, **settings: Any) -> None:
        super().__init__(user_class, **settings)
        self.gate: Gate | None = None
        self.num_user_columns = check_integer(NUM_USER_COLUMNS, settings.get(NUM_USER_COLUMNS, 0), 0)
        if user_class and NUM_USER_COLUMNS in settings:
            self.user_columns = user_class.columns(settings, {self.kind: self.num_user_columns})

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(self.parameters()).device

    def tensor(self, array: np.ndarray) -> Tensor:
        """Move an array to the network's device.

        Args:
            array: It may be read-only, as those of the feature cache are.

        Returns:
            A tensor of the same dtype.
        """
        return to_tensor(array, self.device)

    # Scoring

    @override
    def score(self, graph: Graph) -> np.ndarray:
        # Each distinct config is scored once, as in validation, so that rounding never parts two repeats.
        first, group = graph.repeats()
        return super().score(graph.select(first))[group]

    @override
    @torch.inference_mode()
    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        if self.gate:
            return self.gated_scores(features, rows, self.gate.openness(self.gate_nodes(features)))
        size = self.configs_a_step(features)
        samples = (Sample(features, rows[start : start + size]) for start in range(0, len(rows), size))
        return torch.cat([self([sample]) for sample in samples]).cpu().double().numpy()

    # The gate

    def gate_nodes(self, features: Any) -> GateNodes:
        """Return the nodes by which the gate tells whether a graph is familiar.

        Args:
            features: The graph's features.

        Returns:
            For layout its distinct sites, and for tile its workers.
        """
        raise NotImplementedError

    def gated_scores(self, features: Any, rows: np.ndarray, openness: np.ndarray) -> np.ndarray:
        """Score some configs with the gate as given.

        Args:
            features: The graph's features.
            rows: (configs,) the configs, by their rows in the features.
            openness: (gate nodes,) from 0 to 1, or (gates, gate nodes) to try several gates in one pass.

        Returns:
            (configs,) or (gates, configs) logs of seconds, as float64.
        """
        raise NotImplementedError

    def graph_openness(self, features: Any, openness: np.ndarray) -> float:
        """Sum up the gate for a whole graph.

        Args:
            features: The graph's features.
            openness: (gate nodes,) from 0 to 1, with one node at least.

        Returns:
            For layout the mean over the sites, and for tile the least.
        """
        raise NotImplementedError

    @override
    def network_share(self, graph: Graph) -> float | None:
        if not self.gate:
            return None
        features = self.features_of(graph.select([0]))
        openness = self.gate.openness(self.gate_nodes(features))
        return round(self.graph_openness(features, openness), 6) if len(openness) else 1.0

    @override
    def doubt(self, graph: Graph) -> float:
        return self.gate.doubt(self.gate_nodes(self.features_of(graph.select([0])))) if self.gate else 1.0

    @override
    def ungated(self) -> Self:
        if not self.gate:
            return self
        network = self.clone()
        network.gate = Gate()  # One with no reference points is open everywhere.
        return network

    # Training

    def training_scores(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor | float]:
        """Run the forward pass of a training step, with any gate open.

        Args:
            samples: Some configs of each of the step's graphs.

        Returns:
            The scores of all samples in a row, and an auxiliary loss that is added to the sum of their ranking losses.
        """
        return self(samples), 0.0

    def recipe(self, data: Sequence[ExampleSummary], from_scratch: bool) -> Recipe:
        """Return the default hyperparameters.

        Args:
            data: A summary of each training graph.
            from_scratch: Whether these weights were never trained. If they were, the training is a fine-tuning.

        Returns:
            The recipe.
        """
        return default_recipe(len(data), self.min_steps)

    def configs_a_step(self, features: Any) -> int:
        """Return how many configs of one graph a training step can afford.

        Args:
            features: The graph's features.

        Returns:
            A number that may exceed the graph's.
        """
        return 1024

    def work(self, features: Any) -> NodeUpdates:
        """Estimate the work of scoring a graph.

        Args:
            features: The graph's features.

        Returns:
            By default, a guess from how many of its configs a step can afford.
        """
        return NodeUpdates(0, _NODE_UPDATES_A_STEP / self.configs_a_step(features))

    def clone_for_training(self, configs_a_step: int | None) -> Self:
        """Return a copy that is about to be trained.

        It reads today's analytical model, whatever this network was trained with. It also has a new gate: fine-tuning
        makes a network forget its earlier graphs, so their reference points, radius and errors no longer hold.

        Args:
            configs_a_step: The user's number of configs of one graph in a step, or None for the network's own.

        Returns:
            The copy, on the CPU.
        """
        network = self.clone()
        network.target = V3
        if network.gate:
            network.gate = Gate(self.settings["radius"])
        return network

    # Storage

    @override
    def user_code(self) -> dict[str, UserCode]:
        code = {}
        if columns := self.user_columns:
            graph = check_graph_of(self.kind)
            code["node_features"] = UserCode(columns.name, lambda: torch.from_numpy(columns.of(graph)))
        for path, module in self.named_modules():
            if isinstance(module, UserConv):
                code[stored_key(path, self.stored_keys)] = UserCode(module.name, module.trial_outputs)
        return code

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy without the check that opening a pickle makes."""
        network = self.clone()
        network.recorded_outputs = dict(self.recorded_outputs)
        return network

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle what a run stores, as the user's class may have been edited by the time that the pickle is opened."""
        return _unpickle, (self.architecture, self.describe(), self.stored_state_dict(), outputs_to_store(self))


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Turn an array into a contiguous tensor.

    Args:
        array: It is copied if it is read-only, as those of the feature cache are.
        device: Where the tensor goes.

    Returns:
        A tensor of the same dtype.
    """
    array = np.require(array, requirements=["C", "W"])
    if array.size < 2:  # NumPy calls these contiguous whatever their strides, and torch does not.
        array = array.copy()
    return torch.from_numpy(array).to(device)


def _unpickle(
    architecture: Architecture, described: dict[str, Any], state: dict[str, Tensor], outputs: dict[str, Tensor]
) -> Scorer:
    network = architecture.restore(described, state)
    check_outputs_unchanged(network, outputs)
    network.recorded_outputs = outputs
    return network
