import pytest

from scripts.simulate import Builder
from tests.analytical.layout.programs import (
    COLUMN_MAJOR,
    COLUMN_MAJOR_CELL,
    ROW_MAJOR,
    ROW_MAJOR_CELL,
    dot,
    extra_bytes,
    graph_of,
    graph_with_hints,
    situations_of,
    unpinned,
)
from tpugraphs.analytical.layout.matmuls import INPUT, KERNEL, OUTPUT
from tpugraphs.graph.layouts import NodeLayouts


def test_a_result_is_copied_back_into_its_pinned_layout():
    builder = Builder()
    node = dot(builder, builder.add("parameter", (256, 128)), 256, 128, 384)
    graph = graph_of(builder, {node: NodeLayouts(COLUMN_MAJOR)})
    assert extra_bytes(graph) == {"copies of arguments and results": 2 * 256 * 384 * 4}


def test_a_weight_arrives_in_its_pinned_layout_whatever_that_of_its_gradient():
    builder = Builder()
    weight = builder.add("parameter", (256, 384))
    activation = unpinned(builder, 64, 256)
    forward = builder.add("dot", (64, 384), activation, builder.add("convert", (256, 384), weight))
    gradient = builder.add("dot", (256, 384), activation, forward)
    update = builder.add("subtract", (256, 384), weight, gradient)
    graph = graph_with_hints(builder, update, {forward: NodeLayouts(), gradient: NodeLayouts(COLUMN_MAJOR)})
    used = situations_of(graph).used
    assert used[KERNEL, 0] == ROW_MAJOR_CELL
    assert used[OUTPUT, 1] == COLUMN_MAJOR_CELL


@pytest.mark.parametrize(("mandatory", "cell"), [(False, ROW_MAJOR_CELL), (True, COLUMN_MAJOR_CELL)])
def test_a_row_major_argument_stays_so_in_the_dataset_and_pads_least_in_a_users_program(mandatory, cell):
    builder = Builder()
    node = dot(builder, builder.add("parameter", (1024, 8)), 1024, 8, 128)
    graph = graph_of(builder, {node: NodeLayouts(ROW_MAJOR)}, mandatory=mandatory)
    assert situations_of(graph).used[INPUT, 0] == cell
