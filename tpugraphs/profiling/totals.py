"""The physical model's terms under many configs, as a table."""

from typing import TYPE_CHECKING

import numpy as np

from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph, check_graph
from tpugraphs.physics.layout.flow import Flow
from tpugraphs.physics.layout.pricing import Pricing
from tpugraphs.physics.layout.terms import LAYOUT_TERMS
from tpugraphs.physics.target import target_named
from tpugraphs.physics.tile.timing import KernelTime

if TYPE_CHECKING:
    import pyarrow as pa


def physical_totals(graph: Graph, *, tpu: str = "v3") -> "pa.Table":
    """A row for each config: `config`, the physical model's `seconds`, and a column of seconds for each term.

    A kernel's terms add up to `seconds`. A layout term is what the config adds to the time with nothing forced.
    A loop of unknown trips counts once, so the seconds are then those of one trip.
    """
    import pyarrow as pa

    target = target_named(tpu)
    check_graph(graph)
    if isinstance(graph, TileGraph):
        time = KernelTime.of(graph, target)
        seconds, terms = time.seconds, time.terms
    else:
        assert isinstance(graph, LayoutGraph)
        pricing = Pricing.of(Flow.of(graph, target), graph.knobs, graph.obeyed)
        paid = pricing.totals(graph.knobs.options)
        seconds, terms = pricing.default_seconds + paid.sum(axis=1), dict(zip(LAYOUT_TERMS, paid.T, strict=True))
    named = {name.replace(" ", "_"): column for name, column in terms.items()}
    return pa.table({"config": np.arange(graph.num_configs), "seconds": seconds} | named)
