"""What the two networks of `gnn` share: the physics that they correct, and trust."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from torch import Tensor

from tpugraphs.features.examples import Example, FeatureSet
from tpugraphs.features.layout import LayoutFeatures
from tpugraphs.features.tile import TileFeatures
from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.scorer import Network, Sample
from tpugraphs.nn.trust import RADII, Places, Trust
from tpugraphs.physics.target import V3, stored_target

# However well it fits the graphs at hand, a network's errors count as this share of the physical model's at least.
_LEAST_DOUBT = 0.2
_CHECKED_GRAPHS, _CHECKED_CONFIGS = 16, 500


class Trusting(Network):
    """A network that corrects a physical model, and leaves the scores to that where it was not taught."""

    arch = "gnn"
    features = FeatureSet("gnn", LayoutFeatures, TileFeatures, (V3,))
    calibrated = True
    gives_seconds = True

    def __init__(self, radius: float | None, **settings: Any) -> None:
        super().__init__(**settings, radius=radius)
        self.trust, self.target = Trust(radius), V3

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"physics": asdict(self.target)}

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        self.target = stored_target(described["physics"])
        super().restore(described, state)

    def features_of(self, graph: Graph) -> Any:
        return self.features.type(graph.kind).of(graph, self.target)

    def to_train(self, configs_a_step: int | None) -> Self:
        """Training reads today's physics, whatever the start was trained with."""
        network = super().to_train(configs_a_step)
        network.target = V3
        return network

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        return self.scores_and_loss(samples)[0]

    def places(self, features: Any) -> Places:
        raise NotImplementedError

    def trusted_scores(self, features: Any, rows: np.ndarray, trusts: np.ndarray) -> np.ndarray:
        """A row of scores for each row of `trusts`, which has a column for each place."""
        raise NotImplementedError

    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        return self.trusted_scores(features, rows, self.trust.of(self.places(features))[None])[0]

    def scores_by_radius(self, features: Any, rows: np.ndarray) -> np.ndarray:
        """The plain scores at each of `RADII`, from one pass."""
        return self.trusted_scores(features, rows, self.trust.by_radius(self.places(features), RADII))

    def with_radius(self, radius: float | None) -> Self:
        """A copy whose trust reaches so far, or for None as far as validation says."""
        network = copy.deepcopy(self)
        network.settings["radius"], network.trust.is_fixed = radius, False
        if radius is not None:
            network.trust.fix(radius)
        return network

    def note_errors(self, examples: Sequence[Example]) -> None:
        """Set `doubts` by a few of the examples that it has just trained on."""
        ratios = defaultdict(list)
        for example in examples[:: 1 + len(examples) // _CHECKED_GRAPHS]:
            labelled = example.read()
            places, rows = self.places(labelled.features), labelled.sample(_CHECKED_CONFIGS)
            both = np.outer([0, 1], np.ones(len(places.opcode)))
            errors = self.trusted_scores(labelled.features, rows, both) - labelled.log_runtimes[rows]
            physical, own = np.abs(errors - np.median(errors, axis=1, keepdims=True)).mean(axis=1)
            ratios[places.group].append(np.clip(own / physical, _LEAST_DOUBT, 1) if physical else 1)
        for group, values in ratios.items():
            self.trust.doubts[group] = float(np.mean(values))

    def doubt(self, graph: Graph) -> float:
        """Half of the gain in sureness is for near twins of the training graphs, and half for all that is trusted."""
        if not self.trust.is_taught:
            return 1.0
        places = self.places(self.features_of(graph.select([0])))
        radius = float(self.trust.radii[places.group])
        trusts = self.trust.by_radius(places, [min(radius, RADII[0]), radius])
        return float(1 - (1 - self.trust.doubts[places.group]) * trusts.mean()) if trusts.size else 1.0
