"""What a user's module reads on the plain route: the nodes, the user's own columns, and each config's physics."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tpugraphs._base.errors import whole_number
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.target import V3, Target
from tpugraphs.analytical.tile.timing import TILE_TERMS
from tpugraphs.analytical.totals import seconds_and_terms
from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.features.examples import FeatureSet
from tpugraphs.nn.features.nodes import LayoutNodes, TileNodes
from tpugraphs.nn.features.user_columns import no_columns

# Stored weights depend on these columns, so a later term counts only in the score.
_TERMS = [
    *(("layout", name) for name, term in LAYOUT_TERMS.items() if term.since == 1),
    *(("tile", name) for name, term in TILE_TERMS.items() if term.since == 1),
]
TERM_NAMES = tuple(f"{kind} {name}".replace(" ", "_") for kind, name in _TERMS)


@dataclass(frozen=True)
class Plain:
    graph: Any
    scores: np.ndarray  # (configs,): the log of the physical model's seconds
    terms: np.ndarray  # (configs, terms), as shares of those seconds. The other kind's are 0
    own: np.ndarray = field(default_factory=no_columns)

    @classmethod
    def of(cls, graph: Graph, hops: int | None, target: Target) -> Self:
        nodes: Any = LayoutNodes if graph.kind == "layout" else TileNodes
        seconds, terms = seconds_and_terms(graph, target)
        shares = [terms[name] / seconds if kind == graph.kind else 0 * seconds for kind, name in _TERMS]
        return cls(nodes.of(graph, hops), np.log(seconds).astype(np.float32), np.stack(shares, 1, dtype=np.float32))

    @property
    def node_ids(self) -> np.ndarray:
        return self.graph.nodes.ids

    def x(self, rows: np.ndarray) -> np.ndarray:
        """(configs, nodes, features)."""
        x = self.graph.x(rows)
        return np.dstack([x, np.broadcast_to(self.own, (len(rows), *self.own.shape))]) if self.own.size else x


@dataclass(frozen=True)
class PlainLayout(Plain):
    graph: LayoutNodes


@dataclass(frozen=True)
class PlainTile(Plain):
    graph: TileNodes


def plain_features(hops: int | None, name: str = "hops") -> FeatureSet:
    """For the nodes within `hops` of a configurable one, or with None for all."""
    return FeatureSet("plain", PlainLayout, PlainTile, (None if hops is None else whole_number(name, hops, 0), V3))
