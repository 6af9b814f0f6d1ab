import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import Builder
from tests.analytical.layout.programs import (
    COLUMN_MAJOR,
    ROW_MAJOR,
    convolution,
    dot,
    graph_of,
    graph_with_hints,
    situations_of,
    term_changes,
    unpinned,
    with_dimensions,
)
from tpugraphs.analytical.layout.matmuls import OUTPUT
from tpugraphs.analytical.layout.tensors import UNFORCED
from tpugraphs.analytical.target import V3
from tpugraphs.graph.layouts import NodeLayouts


def is_accepted(graph, node, config=1):
    site = graph.knobs.node_ids.tolist().index(node)
    return situations_of(graph, config).accepted[OUTPUT, site] != UNFORCED


def test_a_mandatory_layout_on_an_argument_changes_nothing():
    builder = Builder()
    node = dot(builder, builder.add("parameter", (256, 128)), 256, 128, 384)
    assert term_changes(graph_of(builder, {node: NodeLayouts(input=COLUMN_MAJOR, kernel=COLUMN_MAJOR)})) == {}


@pytest.mark.parametrize(("order", "accepted"), [((0, 3, 2, 1), True), ((2, 1, 3, 0), False)])
def test_a_hint_on_a_reshape_is_ignored_if_the_convolution_after_it_cannot_use_it(order, accepted):
    builder = Builder()
    reshape = builder.add("reshape", (8, 16, 16, 64), unpinned(builder, 8, 256, 64))
    last = convolution(builder, reshape, (8, 16, 16, 128), window=1, depth=64)
    graph = graph_with_hints(builder, last, {reshape: NodeLayouts(tg.Layout(order))})
    assert is_accepted(graph, reshape) == accepted


@pytest.mark.parametrize(("order", "accepted"), [((0, 4, 3, 2, 1), True), ((0, 3, 4, 2, 1), False)])
def test_a_convolution_overrules_a_hint_through_a_reduce(order, accepted):
    builder = Builder()
    reshape = builder.add("reshape", (8, 16, 2, 16, 64), unpinned(builder, 8, 32, 16, 64))
    pooled = with_dimensions(builder, "reduce", (8, 16, 16, 64), reshape, (2,))
    last = convolution(builder, pooled, (8, 16, 16, 128), window=1, depth=64)
    graph = graph_with_hints(builder, last, {reshape: NodeLayouts(tg.Layout(order))})
    assert is_accepted(graph, reshape) == accepted


@pytest.mark.parametrize("into_a_convolution", [False, True])
def test_a_hint_spreads_through_a_broadcast_unless_that_feeds_a_convolution(into_a_convolution):
    builder = Builder()
    shape = (8, 16, 16, 256)
    reshape = builder.add("reshape", (8, 256), unpinned(builder, 8, 256, 1))
    broadcast = with_dimensions(builder, "broadcast", shape, reshape, (0, 3))
    last = builder.add("sort", shape, builder.add("multiply", shape, broadcast, unpinned(builder, *shape)))
    if into_a_convolution:
        last = convolution(builder, last, (8, 16, 16, 128), window=1, depth=256)
    changes = term_changes(graph_with_hints(builder, last, {reshape: NodeLayouts(COLUMN_MAJOR)}))
    # The multiply's result is written and read, and the sum passes over the sorted one, each at 16 times its size.
    expected = 0 if into_a_convolution else 3 * 15 * np.prod(shape) * 4 / V3.bytes_per_second
    assert changes.get("padded traffic", 0) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("rows", "accepted"), [(2**24, True), (2**26, False)])
def test_a_hint_is_ignored_if_it_pads_a_tensor_past_the_size_of_hbm(rows, accepted):
    builder = Builder()
    reshape = builder.add("reshape", (rows, 2), unpinned(builder, 2 * rows))
    graph = graph_with_hints(builder, reshape, {reshape: NodeLayouts(ROW_MAJOR)})
    assert is_accepted(graph, reshape) == accepted


@pytest.mark.parametrize("source", ["gather", "sort"])
def test_after_a_gather_only_a_hint_that_keeps_the_lanes_is_accepted(source):
    builder = Builder()
    reshape = builder.add("reshape", (16, 32, 256), builder.add(source, (512, 256), unpinned(builder, 4096, 256)))
    keeps_lanes = {reshape: NodeLayouts(tg.Layout((2, 1, 0)), ROW_MAJOR)}
    changes_lanes = {reshape: NodeLayouts(tg.Layout((1, 0, 2)), COLUMN_MAJOR)}
    graph = graph_with_hints(builder, reshape, keeps_lanes, changes_lanes)
    assert is_accepted(graph, reshape, config=1)
    assert is_accepted(graph, reshape, config=2) == (source != "gather")


def test_a_hint_on_the_reshape_of_a_weight_is_ignored():
    builder = Builder()
    weight = builder.add("convert", (256, 256), builder.add("parameter", (256, 256)))
    reshape = builder.add("reshape", (16, 16, 256), weight)
    graph = graph_with_hints(builder, reshape, {reshape: NodeLayouts(tg.Layout((1, 0, 2)), COLUMN_MAJOR)})
    assert not is_accepted(graph, reshape)
