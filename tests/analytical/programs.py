"""Small programs with given layouts, and what the analytical model makes of them."""

import numpy as np

import tpugraphs as tg
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.target import V3
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import NodeLayouts

ROWS_FIRST, TRANSPOSED = tg.Layout((1, 0)), tg.Layout((0, 1))


def graph_of(builder, *configs, mandatory=True):
    """Each config maps a node to its layouts. A first one that forces nothing is added."""
    nodes = sorted(set().union(*configs))
    slots = [[config.get(node, NodeLayouts()).encode() for node in nodes] for config in ({}, *configs)]
    return LayoutGraph(
        name="example",
        program=builder.program(),
        config_runtime=np.zeros(len(slots), dtype=np.int64),
        mandatory=mandatory,
        knobs=Knobs.from_blocks(np.array(nodes), [np.array(slots)]),
    )


def pricing_of(graph, target=V3):
    return Pricing.of(ProgramAnalysis.of(graph, target), graph.knobs)


def term_changes(graph, config=1):
    """The seconds that a config adds to each term, before the term's weight. Those that stay are left out."""
    pricing = pricing_of(graph)
    totals = pricing.totals(graph.knobs.options)[config] / pricing.weights
    return {name: total for name, total in zip(LAYOUT_TERMS, totals, strict=True) if abs(total) > 1e-15}


def dot(builder, left, rows, depth, width):
    return builder.add("dot", (rows, width), left, builder.add("parameter", (depth, width)))
