"""A graph's scores under `tables`, as its measurements correct them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tpugraphs.baselines.handmade.search_prior import SearchPrior
from tpugraphs.correction.measurements import Measurements
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.legacy.layout_belief import LayoutBelief
from tpugraphs.legacy.splitting import layout_parts, tile_parts
from tpugraphs.legacy.tile_belief import TileBelief
from tpugraphs.nn.parts import Part
from tpugraphs.nn.scorer import Member

_DRAWS = 24


class _Posterior(ABC):
    """`joint` has the graph's own configs, which are `listed` many, and then the measured ones."""

    def __init__(self, graph: Graph, measured: Measurements | None) -> None:
        self.joint = measured.appended_to(graph) if measured else graph
        self.listed = graph.num_configs
        self.runtimes = measured.runtimes if measured else np.zeros(0)

    @abstractmethod
    def _joint_scores(self, random: np.random.Generator | None = None) -> np.ndarray:
        """The likeliest scores, or with `random` a draw of them."""

    @cached_property
    def _likeliest(self) -> np.ndarray:
        return self._joint_scores()

    def scores(self) -> np.ndarray:
        return self._likeliest[: self.listed]

    def deviation(self) -> np.ndarray:
        random = np.random.default_rng(0)
        draws = np.stack([self._joint_scores(random)[: self.listed] for _ in range(_DRAWS)])
        return (draws - np.median(draws, axis=1, keepdims=True)).std(axis=0)

    def offset(self) -> float:
        return float(np.median(np.log(self.runtimes) - self._likeliest[self.listed :]))


class LayoutPosterior(_Posterior):
    def __init__(
        self, members: Sequence[Member], graph: Graph, measured: Measurements | None, search_prior: bool
    ) -> None:
        super().__init__(graph, measured)
        assert isinstance(self.joint, LayoutGraph)
        knobs = self.joint.knobs
        search = SearchPrior.of(knobs.with_options(knobs.options[: self.listed])) if search_prior else None
        self.belief = LayoutBelief(members, self.joint, search)
        self.known = knobs.options[self.listed :]

    def _joint_scores(self, random: np.random.Generator | None = None) -> np.ndarray:
        sizes = self.belief.given(self.known, self.runtimes, random)
        return self.belief.tables(sizes).scores(self.joint.config_rows)

    def parts(self) -> list[Part]:
        return layout_parts(self.belief, self.belief.given(self.known, self.runtimes))


class TilePosterior(_Posterior):
    def __init__(self, members: Sequence[Member], graph: Graph, measured: Measurements | None) -> None:
        super().__init__(graph, measured)
        assert isinstance(self.joint, TileGraph)
        self.belief = TileBelief(members, self.joint)
        self.known = np.arange(self.listed, self.joint.num_configs)

    def _joint_scores(self, random: np.random.Generator | None = None) -> np.ndarray:
        return self.belief.given(self.known, self.runtimes, random)

    def parts(self) -> list[Part]:
        return tile_parts(self.belief, self._likeliest)
