"""What the trees read: one row of totals for each config."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.nn.baselines.handmade.geometry import stack
from tpugraphs.nn.baselines.handmade.layout import Forcings
from tpugraphs.nn.baselines.handmade.tile import config_columns


@dataclass(frozen=True)
class ConfigTotals:
    config_x: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> Self:
        if isinstance(graph, TileGraph):
            return cls(stack(list(config_columns(graph))))
        assert isinstance(graph, LayoutGraph)
        it = Forcings.of(graph)
        # Each kind of padding and copy, apart for outputs, inputs and kernels; then the copies between nodes.
        totals = [it.totals(cost * (it.tensor % 3 == slot)) for cost in it.costs.values() for slot in range(3)]
        return cls(stack([*totals, it.clash_totals(it.clash_copies)]))
