"""`physical`: the physical model alone, as a baseline. It is an untrained `gnn`, which finds its terms quickly."""

import functools

import numpy as np

from tpugraphs.features.search_prior import SearchPrior
from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.nn.layout import LayoutGnn
from tpugraphs.nn.parts import Part
from tpugraphs.nn.scorer import Scorer, build
from tpugraphs.nn.tile import TileGnn


@functools.cache
def _untrained(kind: Kind) -> Scorer:
    return build(LayoutGnn if kind == "layout" else TileGnn, {"width": 1, "layers": 0})


class Physical(Scorer):
    arch = "physical"
    calibrated = True
    gives_seconds = True
    takes_search_prior = True

    def __init__(self) -> None:
        super().__init__()

    def score(self, graph: Graph) -> np.ndarray:
        return _untrained(graph.kind).score(graph)

    def score_searched(self, graph: Graph, prior: SearchPrior) -> np.ndarray:
        return _untrained(graph.kind).score_searched(graph, prior)

    def parts(self, pair: Graph) -> list[Part]:
        return _untrained(pair.kind).parts(pair)
