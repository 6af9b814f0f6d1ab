"""The configs that a tuner may propose, and the rule that picks the next one.

A tile config is picked from the graph's list, by a lower confidence bound on its score. A layout config is picked by
Thompson sampling: it is the best config under a draw from the correction's posterior.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from typing_extensions import override

from tpugraphs._base.errors import InputError
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.graph.tiles import TileConfig
from tpugraphs.model.correction.layout import LayoutCorrection
from tpugraphs.model.correction.probing import Probes, with_options
from tpugraphs.model.correction.tile import TileCorrection
from tpugraphs.model.cost_model import CostModel
from tpugraphs.tuning.descent import descend

# A hashable form of a config: the bytes of its row in `Graph.config_rows`.
ConfigKey = bytes

# In log runtime, for each knob. Where the model sees no difference, a knob stays as in the best config so far, and
# other ties are broken at random.
_INCUMBENT_BONUS = 2e-5
_TIE_BREAK = 1e-7
# Early layout proposals mostly follow the posterior mean, and later ones a draw. After this many trials, half do each.
_GREEDY_TRIALS = 16
# The most standard deviations of uncertainty that count in a tile config's favour.
_MAX_OPTIMISM = 1.0


class SearchSpace(ABC):
    """The configs of one program that a tuner may propose, and which of them it has tried.

    Args:
        graph: The user's configs, followed by any others that have been measured.
        num_listed: The number of the user's configs. Only those count as candidates.
        model: The model whose uncorrected scores are the prior.

    Attributes:
        rows: The graph's `config_rows`.
        indices: The first index in `graph` of each distinct config.
        candidates: A graph of the distinct listed configs, in an order that does not depend on the file's.
        tried: The configs that were proposed or measured.
    """

    def __init__(self, graph: Graph, num_listed: int, model: CostModel) -> None:
        self.graph = graph
        self.model = model.with_candidates(graph.select(np.arange(num_listed)))
        self.rows = np.ascontiguousarray(graph.config_rows)
        self.indices: dict[ConfigKey, int] = {}
        for index in reversed(range(len(self.rows))):
            self.indices[self.rows[index].tobytes()] = index

        listed = np.array([index for index in self.indices.values() if index < num_listed])
        self._candidate_indices = listed[np.argsort(config_hashes(graph)[listed])]
        self.candidates = graph.select(self._candidate_indices)
        self._candidate_positions = {
            self.rows[index].tobytes(): position for position, index in enumerate(self._candidate_indices)
        }
        self.tried: set[ConfigKey] = set()
        self._is_untried = np.ones(len(listed), dtype=bool)

    @abstractmethod
    def key(self, config: Config) -> ConfigKey:
        """Encode a config.

        Args:
            config: A config of the graph's program.

        Returns:
            Its key.

        Raises:
            InputError: The config is outside the space.
        """

    @abstractmethod
    def config(self, key: ConfigKey) -> Config:
        """Decode a config.

        Args:
            key: A result of `key` or `propose`.

        Returns:
            The config, as users see it.
        """

    @abstractmethod
    def fit(self, keys: Sequence[ConfigKey], runtimes: np.ndarray) -> None:
        """Correct the model by measurements, in place of any earlier ones. This must be called before `propose`.

        Args:
            keys: The measured configs. There may be none.
            runtimes: (measurements,) their runtimes, in any one unit.
        """

    @abstractmethod
    def propose(self, best: ConfigKey | None, rng: np.random.Generator) -> ConfigKey | None:
        """Pick the next config to measure, without marking it as tried.

        Args:
            best: The fastest config so far, or None if no trial has succeeded.
            rng: The source of the exploration.

        Returns:
            An untried config, or None if none is left.
        """

    def mark_tried(self, key: ConfigKey) -> None:
        """Keep a config from being proposed again.

        Args:
            key: A config that was proposed or measured.
        """
        self.tried.add(key)
        if key in self._candidate_positions:
            self._is_untried[self._candidate_positions[key]] = False

    def _cheapest_untried(self, costs: np.ndarray) -> ConfigKey:
        """Return the untried candidate with the lowest of the (candidates,) costs."""
        position = np.where(self._is_untried, costs, np.inf).argmin()
        return self.candidates.config_rows[position].tobytes()


class TileSpace(SearchSpace):
    """The listed configs of a tile graph."""

    @override
    def key(self, config: Config) -> ConfigKey:
        assert isinstance(config, TileConfig)
        if config not in self._keys:
            raise InputError(f"{self.graph.name}: the tile config ({config}) is not among this kernel's")
        return self._keys[config]

    @override
    def config(self, key: ConfigKey) -> Config:
        return self.graph.config(self.indices[key])

    @override
    def fit(self, keys: Sequence[ConfigKey], runtimes: np.ndarray) -> None:
        measured = [self.indices[key] for key in keys]
        correction = TileCorrection.fit(self.graph.select(measured), self._uncorrected_scores[measured], runtimes)
        uncorrected = self._uncorrected_scores[self._candidate_indices]
        self._scores = correction.scores(self.candidates, uncorrected)
        # With no measurements, the model's best config comes first.
        self._uncertainty = correction.uncertainty(self.candidates, uncorrected) if keys else np.zeros(len(uncorrected))

    @override
    def propose(self, best: ConfigKey | None, rng: np.random.Generator) -> ConfigKey | None:
        if not self._is_untried.any():
            return None
        optimism = rng.uniform(0, _MAX_OPTIMISM)
        return self._cheapest_untried(self._scores - optimism * self._uncertainty)

    @cached_property
    def _keys(self) -> dict[Config, ConfigKey]:
        return {self.graph.config(index): key for key, index in self.indices.items()}

    @cached_property
    def _uncorrected_scores(self) -> np.ndarray:
        return self.model.uncorrected_scores(self.graph)


class LayoutSpace(SearchSpace):
    """Every combination of the options of a layout graph's knobs, or only the listed configs.

    Args:
        graph: The user's configs, followed by any others that have been measured.
        num_listed: The number of the user's configs.
        model: The model whose uncorrected scores are the prior.
        listed_only: Whether to propose only the user's configs.
        search_prior: Whether to score with the search prior of the user's configs.
    """

    graph: LayoutGraph

    def __init__(
        self, graph: LayoutGraph, num_listed: int, model: CostModel, listed_only: bool, search_prior: bool
    ) -> None:
        super().__init__(graph, num_listed, model)
        self.knobs = graph.knobs
        self.listed_only = listed_only
        self.search_prior = search_prior
        self._unlisted_scores: dict[ConfigKey, float] = {}

    @override
    def key(self, config: Config) -> ConfigKey:
        assert isinstance(config, LayoutConfig)
        return self.knobs.options_of(config).tobytes()

    @override
    def config(self, key: ConfigKey) -> Config:
        return self.graph.config_from_options(self._options_of([key])[0])

    @override
    def fit(self, keys: Sequence[ConfigKey], runtimes: np.ndarray) -> None:
        probes = self._probes
        scores = np.array([self._score_one(key) for key in keys])
        self._correction = LayoutCorrection.fit(probes, self._options_of(keys), scores, runtimes)

    @override
    def propose(self, best: ConfigKey | None, rng: np.random.Generator) -> ConfigKey | None:
        if self._is_exhausted():
            return None
        is_greedy = best is None or rng.random() * (1 + len(self.tried) / _GREEDY_TRIALS) < 1
        correction = self._correction if is_greedy else self._correction.sample(rng)
        start = self._probes.centre if best is None else self._options_of([best])[0]
        tie_breaks = rng.uniform(0, _TIE_BREAK, self.knobs.option_counts.sum())
        if best is not None:
            tie_breaks[self.knobs.option_starts + start] -= _INCUMBENT_BONUS

        if self.listed_only:
            scores = correction.scores(self.candidates, self._candidate_scores)
            return self._cheapest_untried(scores + self.knobs.totals(tie_breaks, self.candidates.config_rows))

        def cost(options: np.ndarray) -> np.ndarray:
            graph = with_options(self.graph, options)
            return correction.scores(graph, self._score(graph)) + self.knobs.totals(tie_breaks, options)

        # Where the descent saw only configs that were tried, some neighbour of a tried config is new.
        for row in itertools.chain(descend(self.knobs, start, cost, rng), self._neighbours_of_tried()):
            if row.tobytes() not in self.tried:
                return row.tobytes()
        return None

    def _is_exhausted(self) -> bool:
        if self.listed_only:
            return not self._is_untried.any()
        return len(self.tried) >= math.prod(self.knobs.option_counts.tolist())

    def _options_of(self, keys: Sequence[ConfigKey]) -> np.ndarray:
        """Decode keys to (configs, knobs) options."""
        return np.frombuffer(b"".join(keys), self.rows.dtype).reshape(len(keys), self.rows.shape[1])

    def _neighbours_of_tried(self) -> Iterator[np.ndarray]:
        for row in self._options_of(sorted(self.tried)):
            yield from self.knobs.moves(row)

    def _score(self, graph: Graph) -> np.ndarray:
        return self.model.uncorrected_scores(graph, self.search_prior)

    def _score_one(self, key: ConfigKey) -> float:
        """Return a config's uncorrected score. An unlisted one is scored alone, so that resuming changes no bit."""
        if key in self._candidate_positions:
            return self._candidate_scores[self._candidate_positions[key]]
        if key not in self._unlisted_scores:
            self._unlisted_scores[key] = self._score(with_options(self.graph, self._options_of([key])))[0]
        return self._unlisted_scores[key]

    @cached_property
    def _candidate_scores(self) -> np.ndarray:
        return self._score(self.candidates)

    @cached_property
    def _probes(self) -> Probes:
        return Probes.of(self.graph, self._score)
