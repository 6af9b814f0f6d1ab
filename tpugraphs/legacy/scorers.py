"""The two networks, joined with their correction."""

from collections.abc import Sequence

import numpy as np

from tpugraphs.baselines.handmade.sets import TABLES
from tpugraphs.correction.measurements import Measurements
from tpugraphs.graph.graphs import Graph
from tpugraphs.legacy.layout_head import LayoutHead
from tpugraphs.legacy.posteriors import LayoutPosterior, TilePosterior
from tpugraphs.legacy.tile_head import TileHead
from tpugraphs.nn.parts import Part
from tpugraphs.nn.scorer import Member, Network, Posterior, Scorer


class _Tables(Network):
    arch = "tables"
    features = TABLES
    calibrated = True

    def score(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """Finding the repeats would take longer than scoring them."""
        return Scorer.score(self, graph)

    def parts(self, pair: Graph) -> list[Part]:
        return self.own_posterior([Member(self)], pair, None, False).parts()

    @classmethod
    def own_posterior(
        cls, members: Sequence[Member], graph: Graph, measured: Measurements | None, search_prior: bool
    ) -> Posterior:
        if cls.kind == "tile":
            return TilePosterior(members, graph, measured)
        return LayoutPosterior(members, graph, measured, search_prior)


class LayoutTables(_Tables, LayoutHead):
    kind = "layout"
    graphs_a_step = 4


class TileTables(_Tables, TileHead):
    kind = "tile"
    graphs_a_step = 16
