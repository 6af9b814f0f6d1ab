"""The inputs of the `trees` baseline: one row for each config."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.nn.baselines.handmade.geometry import stack_columns
from tpugraphs.nn.baselines.handmade.layout import ForcedLayouts
from tpugraphs.nn.baselines.handmade.tile import inputs_and_log_times


@dataclass(frozen=True)
class TreeInputs:
    """What the trees read of a graph.

    Attributes:
        config_x: float32 (configs, columns). A tile graph has 31 columns: the inputs and log times of its configs. A
            layout graph has 16: each of five costs summed over outputs, over inputs and over kernels, and then the
            copies between nodes whose layouts disagree.
    """

    config_x: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """Compute the inputs for a graph.

        Args:
            graph: A layout graph or a tile graph.

        Returns:
            One row for each of its configs.
        """
        if isinstance(graph, TileGraph):
            return cls(stack_columns(list(inputs_and_log_times(graph))))
        assert isinstance(graph, LayoutGraph)
        layouts = ForcedLayouts.of(graph)
        totals = [
            layouts.totals(cost * (layouts.tensor % 3 == slot)) for cost in layouts.costs.values() for slot in range(3)
        ]
        return cls(stack_columns([*totals, layouts.clash_totals(layouts.clash_copies)]))
