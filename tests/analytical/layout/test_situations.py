import pytest

import tpugraphs as tg
from scripts.simulate import Builder
from tests.analytical.layout.programs import (
    COLUMN_MAJOR,
    LAUNCH_BYTES,
    ROW_MAJOR,
    dot,
    extra_bytes,
    graph_of,
    graph_with_hints,
    pricing_of,
    situations_of,
    term_changes,
    unpinned,
)
from tpugraphs.analytical.layout.matmuls import INPUT
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.target import V3
from tpugraphs.graph.layouts import NodeLayouts


def test_two_mandatory_layouts_that_meet_need_a_copy_but_a_hint_is_overridden():
    builder = Builder()
    first = dot(builder, builder.add("parameter", (256, 128)), 256, 128, 384)
    second = dot(builder, first, 256, 384, 128)
    config = {first: NodeLayouts(ROW_MAJOR), second: NodeLayouts(input=COLUMN_MAJOR)}
    assert extra_bytes(graph_of(builder, config)) == {"copies of operands": 2 * 256 * 384 * 4 + LAUNCH_BYTES}
    assert extra_bytes(graph_of(builder, config, mandatory=False)) == {}


def test_an_overridden_hint_counts_only_if_it_would_pad_badly():
    def changes_with(rows):
        builder = Builder()
        first = dot(builder, unpinned(builder, rows, 128), rows, 128, 384)
        second = dot(builder, first, rows, 384, 128)
        config = {first: NodeLayouts(ROW_MAJOR), second: NodeLayouts(input=COLUMN_MAJOR)}
        return term_changes(graph_with_hints(builder, second, config))

    assert changes_with(rows=64) == {}
    assert changes_with(rows=8).keys() == {"overridden operands"}


def test_only_a_mandatory_layout_that_differs_from_the_default_makes_a_detour():
    builder = Builder()
    kernel = builder.add("tanh", (128, 384), builder.add("parameter", (128, 384)))
    node = builder.add("dot", (256, 384), builder.add("parameter", (256, 128)), kernel)
    config = {node: NodeLayouts(ROW_MAJOR, ROW_MAJOR, COLUMN_MAJOR)}
    copy_bytes = 2 * 128 * 384 * 4 + LAUNCH_BYTES
    assert extra_bytes(graph_of(builder, config), detours=True) == {"detours of kernels": copy_bytes}
    assert extra_bytes(graph_of(builder, config, mandatory=False), detours=True) == {}


@pytest.mark.parametrize(("operand_shape", "moves_data"), [((8, 32, 128), False), ((256, 2, 64), True)])
def test_a_reshape_is_free_if_both_sides_have_the_same_tiles(operand_shape, moves_data):
    builder = Builder()
    node = builder.add("reshape", (256, 128), builder.add("parameter", operand_shape))
    pricing = pricing_of(graph_of(builder, {node: NodeLayouts(ROW_MAJOR)}))
    reshape_seconds = pricing.default_terms[0, list(LAYOUT_TERMS).index("reshapes")]
    assert (reshape_seconds > 0) == moves_data


def test_a_hint_on_a_reshape_holds_on_both_sides():
    builder = Builder()
    first = dot(builder, unpinned(builder, 256, 128), 256, 128, 384)
    reshape = builder.add("reshape", (2, 128, 384), first)
    config = {first: NodeLayouts(ROW_MAJOR), reshape: NodeLayouts(tg.Layout((1, 2, 0)), COLUMN_MAJOR)}
    situations = situations_of(graph_with_hints(builder, reshape, config))
    assert situations.copies[INPUT, 1] == pytest.approx(2 * 256 * 384 * 4 / V3.bytes_per_second + V3.launch_seconds)


def test_a_copy_that_keeps_the_lanes_is_cheaper_than_a_transpose():
    builder = Builder()
    first = dot(builder, unpinned(builder, 128 * 128, 128), 128 * 128, 128, 128)
    cube = builder.add("reshape", (128, 128, 128), first)
    flat = builder.add("reshape", (128 * 128, 128), cube)
    row_major_cube = {cube: NodeLayouts(tg.Layout((2, 1, 0)), ROW_MAJOR)}
    keeps_lanes = row_major_cube | {flat: NodeLayouts(ROW_MAJOR, tg.Layout((2, 0, 1)))}
    changes_lanes = row_major_cube | {flat: NodeLayouts(ROW_MAJOR, tg.Layout((1, 2, 0)))}
    graph = graph_with_hints(builder, flat, keeps_lanes, changes_lanes)

    same_lanes_seconds = situations_of(graph, 1).copies[INPUT, 1] - V3.launch_seconds
    transpose_seconds = situations_of(graph, 2).copies[INPUT, 1] - V3.launch_seconds
    assert transpose_seconds > 0
    assert same_lanes_seconds == pytest.approx(0.75 * transpose_seconds)
