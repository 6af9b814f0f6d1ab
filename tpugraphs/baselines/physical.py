"""`physical`: the physical model alone, as a baseline. It is an untrained `gnn`, which finds its terms quickly."""

import functools

import numpy as np
import torch

from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.nn.layout import LayoutGnn
from tpugraphs.nn.parts import Part
from tpugraphs.nn.scorer import Network, Scorer
from tpugraphs.nn.tile import TileGnn


@functools.cache
def _untrained(kind: Kind) -> Network:
    with torch.random.fork_rng(devices=[]):
        return (LayoutGnn if kind == "layout" else TileGnn)(width=1, layers=0).eval()


class _Physical(Scorer):
    arch = "physical"
    calibrated = True
    gives_seconds = True

    def __init__(self) -> None:
        super().__init__()

    def score(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        return _untrained(self.kind).score(graph, search_prior)

    def parts(self, pair: Graph) -> list[Part]:
        return _untrained(self.kind).parts(pair)


class LayoutPhysical(_Physical):
    kind = "layout"
    takes_search_prior = True


class TilePhysical(_Physical):
    kind = "tile"
