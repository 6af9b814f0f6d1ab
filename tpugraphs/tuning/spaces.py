"""The configs that a tuner may propose, and the one to try next under a draw of the model's beliefs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection

import numpy as np

from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph, TileGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.graph.tiles import TileConfig
from tpugraphs.models.cost_model import CostModel
from tpugraphs.tuning.minimise import minimise

# A config as the bytes of its row in `Graph.config_rows`.
Key = bytes

# In log runtime. Where the tables see no difference, stay with the best config so far.
_STAY, _TIE_BREAK = 2e-5, 1e-7
_DRAWS = 4


class Space(ABC):
    """`graph` starts with the `listed` configs that may be proposed. Any after them are only to be told of."""

    def __init__(self, graph: Graph, listed: int) -> None:
        self.graph = graph
        self.rows = np.ascontiguousarray(graph.config_rows)
        self.indices = {row.tobytes(): index for index, row in reversed(list(enumerate(self.rows)))}
        distinct = np.array([index for index in self.indices.values() if index < listed])
        self.distinct = distinct[np.argsort(config_hashes(graph)[distinct])]

    def untried(self, tried: Collection[Key]) -> np.ndarray:
        return self.distinct[~np.isin(self.distinct, [self.indices.get(key, -1) for key in tried])]

    @abstractmethod
    def key(self, config: Config) -> Key: ...

    @abstractmethod
    def config(self, key: Key) -> Config: ...

    @abstractmethod
    def propose(
        self, keys: list[Key], runtimes: np.ndarray, tried: Collection[Key], random: np.random.Generator
    ) -> Key | None:
        """Something not yet `tried`, given the `runtimes` of `keys`, or None if nothing is left."""


class TileSpace(Space):
    def __init__(self, graph: TileGraph, listed: int, model: CostModel) -> None:
        self.belief, self.known, self.known_runtimes = model._tile_belief(graph)
        super().__init__(graph, listed)
        self.keys = {graph.config(index): key for key, index in self.indices.items()}

    def key(self, config: Config) -> Key:
        assert isinstance(config, TileConfig)
        if config not in self.keys:
            raise InputError(f"{self.graph.name}: the tile config ({config}) is not among this kernel's")
        return self.keys[config]

    def config(self, key: Key) -> Config:
        return self.graph.config(self.indices[key])

    def propose(
        self, keys: list[Key], runtimes: np.ndarray, tried: Collection[Key], random: np.random.Generator
    ) -> Key | None:
        if not len(left := self.untried(tried)):
            return None
        measured = np.r_[self.known, [self.indices[key] for key in keys]].astype(np.int64)
        times = np.r_[self.known_runtimes, runtimes]
        draws = (
            [self.belief.given(measured, times, random) for _ in range(_DRAWS)]
            if keys
            else [self.belief.given(measured, times)]
        )
        return self.rows[left[np.mean(draws, axis=0)[left].argmin()]].tobytes()


class LayoutSpace(Space):
    def __init__(
        self, graph: LayoutGraph, listed: int, model: CostModel, listed_only: bool, search_prior: bool
    ) -> None:
        self.belief, self.known, self.known_runtimes = model._layout_belief(graph, search_prior)
        super().__init__(self.belief.graph, listed)
        self.knobs, self.listed_only = self.belief.graph.knobs, listed_only

    def _options(self, key: Key) -> np.ndarray:
        return np.frombuffer(key, self.rows.dtype)

    def key(self, config: Config) -> Key:
        assert isinstance(config, LayoutConfig)
        return self.knobs.options_of(config).tobytes()

    def config(self, key: Key) -> Config:
        return self.belief.graph.config_from_options(self._options(key))

    def propose(
        self, keys: list[Key], runtimes: np.ndarray, tried: Collection[Key], random: np.random.Generator
    ) -> Key | None:
        counts = self.knobs.option_counts
        left = self.untried(tried) if self.listed_only else np.zeros(0, dtype=np.int64)
        if not len(left) if self.listed_only else len(tried) >= math.prod(counts.tolist()):
            return None
        options = np.vstack([self.known, *map(self._options, keys)])
        times = np.r_[self.known_runtimes, runtimes]
        nudges = random.uniform(0, _TIE_BREAK, counts.sum())
        if len(times):
            nudges[self.knobs.option_starts + options[times.argmin()]] -= _STAY
        for _ in range(_DRAWS):
            tables = self.belief.tables(self.belief.given(options, times, random)).plus(nudges)
            if self.listed_only:
                return self.rows[left[tables.scores(self.rows[left]).argmin()]].tobytes()
            best = minimise(tables, counts, random).astype(self.rows.dtype)
            if best.tobytes() not in tried:
                return best.tobytes()
        # The draws keep finding what was tried. Some neighbour of a tried config is new, if anything is.
        for centre in (best, *map(self._options, sorted(tried))):
            near = np.tile(centre, (counts.sum(), 1))
            knob = np.repeat(np.arange(len(counts)), counts)
            near[np.arange(len(near)), knob] = np.arange(len(near)) - self.knobs.option_starts[knob]
            for row in near[np.argsort(tables.scores(near))]:
                if row.tobytes() not in tried:
                    return row.tobytes()
        return None
