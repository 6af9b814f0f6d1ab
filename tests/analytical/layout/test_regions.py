import pytest

from scripts.simulate import Builder
from tests.analytical.layout.programs import (
    COLUMN_MAJOR,
    LAUNCH_BYTES,
    ROW_MAJOR,
    dot,
    extra_bytes,
    graph_of,
    term_changes,
    with_dimensions,
)
from tpugraphs.analytical.target import V3
from tpugraphs.graph.layouts import NodeLayouts


def test_a_forced_layout_spreads_and_pads_its_whole_region():
    builder = Builder()
    first = dot(builder, builder.add("parameter", (64, 256)), 64, 256, 384)
    second = dot(builder, builder.add("tanh", (64, 384), first), 64, 384, 128)
    graph = graph_of(builder, {first: NodeLayouts(COLUMN_MAJOR)}, {second: NodeLayouts(input=COLUMN_MAJOR)})
    # The tanh is fused into the first dot. Its result is written and read, at twice its size.
    for config in (1, 2):
        assert term_changes(graph, config)["padded traffic"] == pytest.approx(2 * 64 * 384 * 4 / V3.bytes_per_second)


@pytest.mark.parametrize(("input_layout", "is_copied"), [(COLUMN_MAJOR, False), (ROW_MAJOR, True)])
def test_a_transpose_permutes_the_layout_that_passes_through(input_layout, is_copied):
    builder = Builder()
    first = dot(builder, builder.add("parameter", (256, 128)), 256, 128, 384)
    transposed = with_dimensions(builder, "transpose", (384, 256), first, (1, 0))
    second = dot(builder, transposed, 384, 256, 128)
    graph = graph_of(builder, {first: NodeLayouts(ROW_MAJOR), second: NodeLayouts(input=input_layout)})
    expected = {"copies of operands": 2 * 256 * 384 * 4 + LAUNCH_BYTES} if is_copied else {}
    assert extra_bytes(graph) == expected
