"""Builders of small programs with forced layouts, and shortcuts to what the analytical model makes of them."""

from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.target import V3
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import NodeLayouts

# Layouts of a matrix, and their cells.
ROW_MAJOR = tg.Layout((1, 0))
COLUMN_MAJOR = tg.Layout((0, 1))
ROW_MAJOR_CELL = 6
COLUMN_MAJOR_CELL = 1
# The time to launch a copy, as the bytes that HBM moves meanwhile.
LAUNCH_BYTES = V3.launch_seconds * V3.bytes_per_second


def unpinned(builder, *shape):
    """Add a tensor whose layout is not set from outside."""
    return builder.add("tanh", shape, builder.add("iota", shape))


def dot(builder, left, rows, depth, width):
    """Add a dot of `left` with a new parameter."""
    return builder.add("dot", (rows, width), left, builder.add("parameter", (depth, width)))


def convolution(builder, image, shape, window, depth, groups=1):
    """Add a convolution with NHWC activations and an HWIO kernel."""
    node = builder.add("convolution", shape, image, unpinned(builder, window, window, depth, shape[3]))
    row = builder.rows[node]
    row[[columns.INPUT_BATCH, columns.OUTPUT_BATCH]] = 0
    row[[columns.INPUT_FEATURE, columns.OUTPUT_FEATURE, columns.KERNEL_OUTPUT_FEATURE]] = 3
    row[columns.KERNEL_INPUT_FEATURE] = 2
    row[columns.FEATURE_GROUP_COUNT] = groups
    row[columns.BATCH_GROUP_COUNT] = 1
    row[columns.UNREVERSED_COUNT] = 2
    columns.INPUT_SPATIAL.write(row, (1, 2))
    columns.KERNEL_SPATIAL.write(row, (0, 1))
    columns.WINDOW_SIZE.write(row, (window, window))
    for field in (columns.WINDOW_STRIDE, columns.WINDOW_DILATION, columns.BASE_DILATION):
        field.write(row, (1, 1))
    return node


def with_dimensions(builder, opcode, shape, operand, dimensions):
    """Add an op that has a `dimensions` attribute, such as a transpose."""
    node = builder.add(opcode, shape, operand)
    columns.DIMENSIONS.write(builder.rows[node], dimensions)
    return node


def graph_of(builder, *configs, mandatory=True):
    """Make a graph of configs that each map nodes to their layouts. Config 0 is added, and forces nothing."""
    nodes = sorted(set().union(*configs))
    slots = [[config.get(node, NodeLayouts()).encode() for node in nodes] for config in ({}, *configs)]
    return LayoutGraph(
        name="example",
        program=builder.program(),
        config_runtime=np.zeros(len(slots), dtype=np.int64),
        mandatory=mandatory,
        knobs=Knobs.from_blocks(np.array(nodes), [np.array(slots)]),
    )


def graph_with_hints(builder, last, *configs):
    """Make a graph whose layouts are hints. The program ends in a sum of `last`, so that no result pins a layout."""
    builder.add("reduce", (), last)
    return graph_of(builder, *configs, mandatory=False)


def without_hlo(graph):
    """Drop what only HLO states, such as the order of operands and the indices into tuples."""
    return replace(graph, program=replace(graph.program, origins=None))


def pricing_of(graph, target=V3):
    return Pricing.of(ProgramAnalysis.of(graph, target), graph.knobs)


def seconds(graph, target=V3):
    return pricing_of(graph, target).seconds(graph.knobs.options)


def situations_of(graph, config=1):
    return pricing_of(graph).under(graph.knobs.options[config])


def term_changes(graph, config=1):
    """Return the seconds that a config adds to each term that it changes, before the term's weight."""
    pricing = pricing_of(graph)
    totals = pricing.totals(graph.knobs.options)[config] / pricing.weights
    return {name: total for name, total in zip(LAYOUT_TERMS, totals, strict=True) if abs(total) > 1e-15}


def extra_bytes(graph, config=1, detours=False):
    """Return `term_changes` as the bytes that HBM moves meanwhile: only the detours, or only the other terms."""
    changes = term_changes(graph, config)
    in_bytes = {
        name: change * V3.bytes_per_second for name, change in changes.items() if ("detours" in name) == detours
    }
    return pytest.approx(in_bytes, rel=1e-5)
