"""`physical`: the physical model alone, as a baseline. It is an untrained `gnn`, which finds its terms quickly."""

import functools
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tpugraphs.analytical.target import V3, Target, stored_target
from tpugraphs.graph.graphs import Graph, Kind
from tpugraphs.nn.features.search_prior import SearchPrior
from tpugraphs.nn.layout import LayoutGnn
from tpugraphs.nn.parts import Part
from tpugraphs.nn.scorer import Scorer, build
from tpugraphs.nn.tile import TileGnn
from tpugraphs.nn.trusting import Trusting


@functools.cache
def _untrained(kind: Kind, target: Target) -> Scorer:
    network = build(LayoutGnn if kind == "layout" else TileGnn, {"width": 1, "layers": 0})
    assert isinstance(network, Trusting)
    network.target = target
    return network


class Physical(Scorer):
    arch = "physical"
    calibrated = True
    gives_seconds = True
    takes_search_prior = True

    def __init__(self) -> None:
        super().__init__()
        self.target = V3

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"physics": asdict(self.target)}

    def restore(self, described: Mapping[str, Any], state: dict[str, torch.Tensor]) -> None:
        self.target = stored_target(described["physics"])

    def score(self, graph: Graph) -> np.ndarray:
        return _untrained(graph.kind, self.target).score(graph)

    def score_searched(self, graph: Graph, prior: SearchPrior) -> np.ndarray:
        """With the gate closed, as `gnn` scores a graph that is new to it."""
        network = _untrained("layout", self.target)
        assert isinstance(network, LayoutGnn)
        features = network.features_of(graph)
        closed = np.zeros((1, len(network.places(features).opcode)))
        return network.trusted_scores(features, np.arange(graph.num_configs), closed, prior)[0]

    def parts(self, pair: Graph) -> list[Part]:
        return _untrained(pair.kind, self.target).parts(pair)
