"""The physical model's time for each config of a graph of either kind."""

import numpy as np

from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.revisions import flow_and_pricing
from tpugraphs.analytical.target import Target
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph


def seconds_and_terms(graph: Graph, target: Target) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A kernel's terms add up to its seconds. A layout term is what a config adds to the time with nothing forced."""
    if isinstance(graph, TileGraph):
        time = KernelTime.of(graph, target)
        return time.seconds, time.terms
    assert isinstance(graph, LayoutGraph)
    _, pricing = flow_and_pricing(graph, target)
    paid = pricing.totals(graph.knobs.options)
    return pricing.default_seconds + paid.sum(axis=1), dict(zip(LAYOUT_TERMS, paid.T, strict=True))
