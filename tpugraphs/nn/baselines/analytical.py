"""`physical`: the analytical model alone, as a scorer."""

import functools
from typing import cast

import numpy as np
from typing_extensions import override

from tpugraphs.analytical.target import V3, Target
from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.nn.features.search_prior import SearchPrior
from tpugraphs.nn.layout import LayoutGNN
from tpugraphs.nn.parts import Part
from tpugraphs.nn.scorer import Architecture, Scorer
from tpugraphs.nn.tile import TileGNN


class AnalyticalScorer(Scorer):
    """The analytical model. It runs as an untrained `gnn`, which equals it and shares the work between configs."""

    arch = "physical"
    calibrated = True
    gives_seconds = True
    takes_search_prior = True
    reads_analytical_model = True

    def __init__(self) -> None:
        super().__init__()

    @override
    def score(self, graph: Graph) -> np.ndarray:
        return analytical_network(graph.kind, self.target).score(graph)

    @override
    def score_searched(self, graph: Graph, prior: SearchPrior) -> np.ndarray:
        # With the gate closed, as `gnn` scores a graph that is new to it.
        network = cast(LayoutGNN, analytical_network("layout", self.target))
        features = network.features_of(graph)
        closed = np.zeros(len(network.gate_nodes(features).opcode))
        return network.gated_scores(features, np.arange(graph.num_configs), closed, prior)

    @override
    def parts(self, pair: Graph) -> list[Part]:
        return analytical_network(pair.kind, self.target).parts(pair)


@functools.cache
def analytical_network(kind: Kind, target: Target = V3) -> Scorer:
    """Return an untrained `gnn`, whose scores are the analytical model's.

    Args:
        kind: The kind of graph that it scores.
        target: The chip, and the revision of the analytical model.

    Returns:
        The smallest such network. It is shared, and must not be changed.
    """
    network = Architecture(LayoutGNN if kind == "layout" else TileGNN).build({"width": 1, "layers": 0})
    network.target = target
    return network
