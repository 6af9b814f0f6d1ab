"""The analytical model's runtime for each config of a layout or tile graph."""

import numpy as np

from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.revisions import analyse_and_price
from tpugraphs.analytical.target import Target
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph


def seconds_and_terms(graph: Graph, target: Target) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Estimate the runtime of each of a graph's configs, and break it down into terms.

    Args:
        graph: A layout graph or a tile graph.
        target: The chip, and the revision of the rules.

    Returns:
        The (configs,) runtimes in seconds, and the (configs,) seconds of each term by name. The terms of a tile graph
        add up to the runtime. A term of a layout graph is what a config adds to the runtime with no layout forced, so
        it can be negative.
    """
    if isinstance(graph, TileGraph):
        time = KernelTime.of(graph, target)
        return time.seconds, time.terms
    assert isinstance(graph, LayoutGraph)
    _, pricing = analyse_and_price(graph, target)
    added_seconds = pricing.totals(graph.knobs.options)
    seconds = pricing.default_seconds + added_seconds.sum(axis=1)
    return seconds, dict(zip(LAYOUT_TERMS, added_seconds.T, strict=True))
