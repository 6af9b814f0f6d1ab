"""What the two networks of `gnn` share: the physics that they correct, and trust."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from tpugraphs._base.arrays import signed_log
from tpugraphs._base.errors import InputError, describe_error
from tpugraphs.analytical.target import V3
from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.features.examples import Example, FeatureSet
from tpugraphs.nn.features.layout import LayoutFeatures
from tpugraphs.nn.features.tile import TileFeatures
from tpugraphs.nn.own_layer import OwnLayer
from tpugraphs.nn.scorer import Sample, UserPart, keywords, seeded
from tpugraphs.nn.shared import SharedGNN
from tpugraphs.nn.trust import RADII, Places, Trust
from tpugraphs.nn.wrapping import Wrapping

# However well it fits the graphs at hand, a network's errors count as this share of the physical model's at least.
_LEAST_DOUBT = 0.2
_CHECKED_GRAPHS, _CHECKED_CONFIGS = 16, 500
_SETTINGS = keywords(SharedGNN)


class Trusting(Wrapping):
    """A network that corrects a physical model, and leaves the scores to that where it was not taught.

    Its layers and any further columns are those of the `SharedGNN` that it wraps.
    """

    arch = "gnn"
    wraps = SharedGNN
    features = FeatureSet("gnn", LayoutFeatures, TileFeatures, (V3,))
    calibrated = True
    gives_seconds = True

    def __init__(self, radius: float | None, **settings: Any) -> None:
        super().__init__(**settings, radius=radius)
        self.trust, self.design = Trust(radius), self.instance(self.settings)
        if self.column_count:
            self.own = nn.Linear(self.column_count, settings["width"], bias=False)

    @classmethod
    def takes(cls, given: Iterable[str]) -> list[str]:
        return keywords(cls) + [name for name in keywords(cls.wraps, given) if name not in _SETTINGS]

    @classmethod
    def own_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """It gets a setting of `gnn` only if it has a constructor of its own, which names that."""
        named = keywords(cls.wraps) * (cls.wraps.__init__ is not SharedGNN.__init__)
        return {
            name: it for name, it in super().own_settings(settings).items() if name in named or name not in _SETTINGS
        }

    @classmethod
    def stated_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults that the user's class has with these settings."""
        with seeded(0):
            design = cls.instance(settings)
        stated = {name: getattr(design, name, None) for name in _SETTINGS}
        return cls.own_defaults() | {name: value for name, value in stated.items() if isinstance(value, Real)}

    @property
    def default_radius(self) -> float | None:
        """The radius that the user's class fixes, if it does."""
        others = {name: value for name, value in self.settings.items() if name != "radius"}
        return self.stated_settings(others).get("radius")

    def new_conv(self) -> Any:
        width = self.settings["width"]
        try:
            return self.design.layer(width)
        except Exception as error:
            raise InputError(
                f"{self.wraps.__name__}.layer failed for the width {width} ({describe_error(error)})"
            ) from error

    def own_layer(self, conv: Any) -> OwnLayer:
        return OwnLayer(conv, self.settings["width"], f"{self.wraps.__name__}.layer")

    def user_parts(self) -> dict[str, UserPart]:
        layers = {path: module for path, module in self.named_modules() if isinstance(module, OwnLayer)}
        return super().user_parts() | {path: UserPart(it.name, it.trial_outputs) for path, it in layers.items()}

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        return self.scores_and_loss(samples)[0]

    def places(self, features: Any) -> Places:
        raise NotImplementedError

    def known_by(self, columns: np.ndarray, own: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """The scaled `columns` of these nodes, and then the user's, scaled as those are."""
        return np.hstack([columns, signed_log(own[nodes]) / 4]) if self.column_count else columns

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

    def to_train(self, configs_a_step: int | None, from_scratch: bool) -> Self:
        """The copy has a new gate. Fine-tuning makes a network forget the graphs that it knew, so neither their sites
        nor the radius and the errors that were found for them still hold."""
        network = super().to_train(configs_a_step, from_scratch)
        network.trust = Trust(self.settings["radius"])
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

    def network_share(self, graph: Graph) -> float:
        features = self.features_of(graph.select([0]))
        trusts = self.trust.of(self.places(features))
        return round(self.share_of(features, trusts), 6) if len(trusts) else 1.0

    def share_of(self, features: Any, trusts: np.ndarray) -> float:
        """The network's share in the scores of a whole graph.

        Args:
            features: The graph's.
            trusts: (places,) how far the gate is open at each of its places.
        """
        raise NotImplementedError

    def ungated(self) -> Self:
        network = copy.deepcopy(self)
        network.trust = Trust()  # A gate with no reference points is open everywhere.
        return network

    def doubt(self, graph: Graph) -> float:
        """Half of the gain in sureness is for near twins of the training graphs, and half for all that is trusted.

        A radius that the user fixed is no evidence, so then all of it is for near twins.
        """
        if not self.trust.is_taught:
            return 1.0
        places = self.places(self.features_of(graph.select([0])))
        radius = float(self.trust.radii[places.group])
        near = min(radius, RADII[0])
        trusts = self.trust.by_radius(places, [near, near if self.trust.is_fixed else radius])
        return float(1 - (1 - self.trust.doubts[places.group]) * trusts.mean()) if trusts.size else 1.0
