"""What the trees read: one row of totals for each config."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.baselines.handmade.geometry import stack
from tpugraphs.baselines.handmade.layout import LayoutFeatures
from tpugraphs.baselines.handmade.tile import TileFeatures
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph


@dataclass(frozen=True)
class ConfigTotals:
    config_x: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> Self:
        if isinstance(graph, TileGraph):
            tile = TileFeatures.of(graph)
            return cls(stack([tile.config_x, tile.config_bases]))
        assert isinstance(graph, LayoutGraph)
        it = LayoutFeatures.of(graph)
        # Each kind of padding and copy, apart for outputs, inputs and kernels; then the copies between nodes.
        totals = [
            it.scores(base * (it.term_tensor % 3 == slot), 0 * it.clash_copy)
            for base in it.term_bases.T
            for slot in range(3)
        ]
        return cls(stack([*totals, it.scores(np.zeros(len(it.live)), it.clash_copy)]))
