"""The configs that a tuner may propose, and the one to try next under a draw of the model's beliefs."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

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

# A config as the bytes of its row in `Graph.config_rows`.
Key = bytes

# In log runtime, for each knob. Where the model sees no difference, stay with the best config so far.
_STAY, _TIE_BREAK = 2e-5, 1e-7
# Early proposals mostly follow the likeliest costs, and later ones a draw. This many trials in, half do each.
_GREEDY_TRIALS = 16
# For tile, how many standard deviations of doubt count in a config's favour, at the most.
_OPTIMISM = 1.0


class Space(ABC):
    """`graph` starts with the `listed` configs that may be proposed. Any after them are only to be told of."""

    def __init__(self, graph: Graph, listed: int, model: CostModel) -> None:
        self.graph, self.model = graph, model.among(graph.select(np.arange(listed)))
        self.rows = np.ascontiguousarray(graph.config_rows)
        self.indices = {row.tobytes(): index for index, row in reversed(list(enumerate(self.rows)))}
        distinct = np.array([index for index in self.indices.values() if index < listed])
        distinct = distinct[np.argsort(config_hashes(graph)[distinct])]
        self.offered = graph.select(distinct)
        self.tried: set[Key] = set()
        self._places = {self.rows[index].tobytes(): place for place, index in enumerate(distinct)}
        self._untried = np.ones(len(distinct), dtype=bool)

    def mark_tried(self, key: Key) -> None:
        self.tried.add(key)
        if key in self._places:
            self._untried[self._places[key]] = False

    def _rows_of(self, keys: Sequence[Key]) -> np.ndarray:
        return np.frombuffer(b"".join(keys), self.rows.dtype).reshape(len(keys), self.rows.shape[1])

    def _best_offered(self, costs: np.ndarray) -> Key:
        return self.offered.config_rows[np.where(self._untried, costs, np.inf).argmin()].tobytes()

    @abstractmethod
    def key(self, config: Config) -> Key: ...

    @abstractmethod
    def config(self, key: Key) -> Config: ...

    @abstractmethod
    def learn(self, keys: Sequence[Key], runtimes: np.ndarray) -> None:
        """Correct the model by these measurements, in place of any earlier ones."""

    @abstractmethod
    def propose(self, best: Key | None, random: np.random.Generator) -> Key | None:
        """Something not yet tried, or None if nothing is left. `best` is the fastest so far."""


class TileSpace(Space):
    @cached_property
    def _keys(self) -> dict[Config, Key]:
        return {self.graph.config(index): key for key, index in self.indices.items()}

    @cached_property
    def _prior(self) -> np.ndarray:
        return self.model.prior_scores(self.graph)

    def key(self, config: Config) -> Key:
        assert isinstance(config, TileConfig)
        if config not in self._keys:
            raise InputError(f"{self.graph.name}: the tile config ({config}) is not among this kernel's")
        return self._keys[config]

    def config(self, key: Key) -> Config:
        return self.graph.config(self.indices[key])

    def learn(self, keys: Sequence[Key], runtimes: np.ndarray) -> None:
        told = [self.indices[key] for key in keys]
        correction = TileCorrection.of(self.graph.select(told), self._prior[told], runtimes)
        prior = self._prior[[self.indices[key] for key in self._places]]
        self._scores = correction.scores(self.offered, prior)
        self._doubt = correction.deviation(self.offered, prior) * bool(keys)

    def propose(self, best: Key | None, random: np.random.Generator) -> Key | None:
        if not self._untried.any():
            return None
        return self._best_offered(self._scores - random.uniform(0, _OPTIMISM) * self._doubt)


class LayoutSpace(Space):
    graph: LayoutGraph

    def __init__(
        self, graph: LayoutGraph, listed: int, model: CostModel, listed_only: bool, search_prior: bool
    ) -> None:
        super().__init__(graph, listed, model)
        self.knobs, self.listed_only, self.search_prior = graph.knobs, listed_only, search_prior
        self._scored: dict[Key, float] = {}

    def key(self, config: Config) -> Key:
        assert isinstance(config, LayoutConfig)
        return self.knobs.options_of(config).tobytes()

    def config(self, key: Key) -> Config:
        return self.graph.config_from_options(self._rows_of([key])[0])

    def _score(self, graph: Graph) -> np.ndarray:
        return self.model.prior_scores(graph, self.search_prior)

    @cached_property
    def _probes(self) -> Probes:
        return Probes.of(self.graph, self._score)

    @cached_property
    def _offered_scores(self) -> np.ndarray:
        return self._score(self.offered)

    def _scores_of(self, keys: Sequence[Key]) -> np.ndarray:
        """One config at a time, so that a resumed tuner has the very same numbers."""
        for key in keys:
            if key in self._places:
                self._scored[key] = self._offered_scores[self._places[key]]
            elif key not in self._scored:
                self._scored[key] = self._score(with_options(self.graph, self._rows_of([key])))[0]
        return np.array([self._scored[key] for key in keys])

    def learn(self, keys: Sequence[Key], runtimes: np.ndarray) -> None:
        self._correction = LayoutCorrection.of(self._probes, self._rows_of(keys), self._scores_of(keys), runtimes)

    def propose(self, best: Key | None, random: np.random.Generator) -> Key | None:
        counts = self.knobs.option_counts
        if not self._untried.any() if self.listed_only else len(self.tried) >= math.prod(counts.tolist()):
            return None
        greedy = best is None or random.random() * (1 + len(self.tried) / _GREEDY_TRIALS) < 1
        belief = self._correction if greedy else self._correction.drawn(random)
        centre = self._probes.centre if best is None else self._rows_of([best])[0]
        nudges = random.uniform(0, _TIE_BREAK, counts.sum())
        if best is not None:
            nudges[self.knobs.option_starts + centre] -= _STAY
        if self.listed_only:
            scores = belief.scores(self.offered, self._offered_scores)
            return self._best_offered(scores + self.knobs.totals(nudges, self.offered.config_rows))

        def cost(options: np.ndarray) -> np.ndarray:
            graph = with_options(self.graph, options)
            return belief.scores(graph, self._score(graph)) + self.knobs.totals(nudges, options)

        # Where the descent saw only what was tried, some neighbour of a tried config is new.
        rows = itertools.chain(descend(self.knobs, centre, cost, random), self._neighbours(self.tried))
        return next((row.tobytes() for row in rows if row.tobytes() not in self.tried), None)

    def _neighbours(self, keys: Collection[Key]) -> Iterator[np.ndarray]:
        for row in self._rows_of(sorted(keys)):
            yield from self.knobs.moves(row)
