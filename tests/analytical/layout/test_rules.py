"""One small program for each rule about convolutions, reshapes and pinned tensors."""

from dataclasses import replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import Builder
from tests.analytical.programs import ROWS_FIRST, TRANSPOSED, dot, graph_of, pricing_of, term_changes
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import INPUT, KERNEL, OUTPUT
from tpugraphs.analytical.layout.tensors import UNFORCED
from tpugraphs.analytical.target import V3
from tpugraphs.graph import columns
from tpugraphs.graph.layouts import NodeLayouts

FEATURES_MINOR, BATCH_MINOR = tg.Layout((3, 0)), tg.Layout((0, 3))
# Of a kernel with the dimensions [height, width, input features, output features].
OUTPUTS_MINOR, INPUTS_MINOR = tg.Layout((3, 2)), tg.Layout((2, 3))
ROW_SECONDS = 2 * 128**2 / V3.flops_per_second


def computed(builder, *shape):
    """A tensor that is pinned to no layout."""
    return builder.add("tanh", shape, builder.add("iota", shape))


def convolution(builder, image, shape, window, depth, groups=1):
    """With NHWC activations."""
    node = builder.add("convolution", shape, image, computed(builder, window, window, depth, shape[3]))
    row = builder.rows[node]
    row[[columns.INPUT_BATCH, columns.INPUT_FEATURE, columns.OUTPUT_BATCH, columns.OUTPUT_FEATURE]] = 0, 3, 0, 3
    row[[columns.KERNEL_INPUT_FEATURE, columns.KERNEL_OUTPUT_FEATURE]] = 2, 3
    row[[columns.FEATURE_GROUP_COUNT, columns.BATCH_GROUP_COUNT, columns.UNREVERSED_COUNT]] = groups, 1, 2
    columns.INPUT_SPATIAL.write(row, (1, 2))
    columns.KERNEL_SPATIAL.write(row, (0, 1))
    columns.WINDOW_SIZE.write(row, (window, window))
    for field in (columns.WINDOW_STRIDE, columns.WINDOW_DILATION, columns.BASE_DILATION):
        field.write(row, (1, 1))
    return node


def with_dimensions(builder, opcode, shape, operand, dimensions):
    node = builder.add(opcode, shape, operand)
    columns.DIMENSIONS.write(builder.rows[node], dimensions)
    return node


def hinted(builder, last, *configs):
    """The program ends in a sum of `last`, so that no result pins a layout."""
    builder.add("reduce", (), last)
    return graph_of(builder, *configs, mandatory=False)


def situation(graph, config=1):
    return pricing_of(graph).under(graph.knobs.options[config])


def is_accepted(graph, node, config=1):
    return situation(graph, config).accepted[OUTPUT, graph.knobs.node_ids.tolist().index(node)] != UNFORCED


@pytest.mark.parametrize(
    ("batch", "layouts", "packed"),
    [
        (128, (FEATURES_MINOR, BATCH_MINOR, OUTPUTS_MINOR), True),
        (128, (FEATURES_MINOR, FEATURES_MINOR, OUTPUTS_MINOR), False),
        (128, (FEATURES_MINOR, BATCH_MINOR, INPUTS_MINOR), False),
        (128, (BATCH_MINOR, BATCH_MINOR, INPUTS_MINOR), True),
        (128, (BATCH_MINOR, FEATURES_MINOR, OUTPUTS_MINOR), False),
        (8, (FEATURES_MINOR, FEATURES_MINOR, INPUTS_MINOR), True),
    ],
)
def test_a_window_is_packed_only_with_the_input_features_in_the_sublanes(batch, layouts, packed):
    builder = Builder()
    node = convolution(builder, computed(builder, batch, 20, 20, 3), (batch, 14, 14, 128), 7, 3)
    given = situation(hinted(builder, node, {node: NodeLayouts(*layouts)}))
    rows = given.mxu_seconds(given.used[OUTPUT], given.packs_taps) / ROW_SECONDS
    assert rows == pytest.approx([batch * 14 * 14 * (7 if packed else 49)])


def depthwise_block():
    builder = Builder()
    first = convolution(builder, computed(builder, 8, 16, 16, 128), (8, 16, 16, 256), 1, 128)
    second = convolution(builder, first, (8, 14, 14, 256), 3, 1, groups=256)
    third = convolution(builder, second, (8, 14, 14, 256), 1, 256)
    return builder, second, builder.add("add", (8, 14, 14, 256), second, third), third


def test_a_depthwise_convolution_runs_on_the_vector_unit_in_its_requested_layout():
    builder, depthwise, last, costlier = depthwise_block()
    graph = hinted(builder, last, {depthwise: NodeLayouts(BATCH_MINOR), costlier: NodeLayouts(FEATURES_MINOR)})
    register_ops = 2 * 8 * 14 * 14 * 256 * 9 / 1024
    changes = term_changes(graph)
    assert changes.keys() == {"vector unit", "copies of outputs"}
    # A batch of 8 fills a sixteenth of the lanes.
    assert changes["vector unit"] == pytest.approx(15 * register_ops / V3.vector_ops_per_second)


def test_a_depthwise_filter_takes_any_layout():
    builder, depthwise, last, _ = depthwise_block()
    assert term_changes(hinted(builder, last, {depthwise: NodeLayouts(kernel=INPUTS_MINOR)})).keys() <= {
        "overridden operands"
    }


def test_an_op_that_contracts_one_feature_has_no_more_priority_than_its_flops():
    builder = Builder()
    thin = convolution(builder, computed(builder, 8, 16, 16, 1), (8, 16, 16, 32), 1, 1)
    wider = convolution(builder, computed(builder, 8, 16, 16, 2), (8, 16, 16, 32), 1, 2)
    products = ProgramAnalysis.of(hinted(builder, wider, {thin: NodeLayouts(), wider: NodeLayouts()})).matmuls
    assert (products.priority(V3) / products.flops).tolist() == [1, 64]


def test_a_weight_arrives_in_its_own_layout_whatever_its_gradient_has():
    builder = Builder()
    weight, x = builder.add("parameter", (256, 384)), computed(builder, 64, 256)
    forward = builder.add("dot", (64, 384), x, builder.add("convert", (256, 384), weight))
    gradient = builder.add("dot", (256, 384), x, forward)
    update = builder.add("subtract", (256, 384), weight, gradient)
    given = situation(hinted(builder, update, {forward: NodeLayouts(), gradient: NodeLayouts(TRANSPOSED)}))
    row_major, transposed = 6, 1
    assert (given.used[KERNEL, 0], given.used[OUTPUT, 1]) == (row_major, transposed)


@pytest.mark.parametrize(("mandatory", "cell"), [(False, 6), (True, 1)])
def test_a_row_major_argument_stays_so_in_the_dataset_and_pads_least_in_a_users_program(mandatory, cell):
    builder = Builder()
    node = dot(builder, builder.add("parameter", (1024, 8)), 1024, 8, 128)
    assert situation(graph_of(builder, {node: NodeLayouts(ROWS_FIRST)}, mandatory=mandatory)).used[INPUT, 0] == cell


def test_a_mandatory_layout_on_an_argument_changes_nothing():
    builder = Builder()
    node = dot(builder, builder.add("parameter", (256, 128)), 256, 128, 384)
    assert term_changes(graph_of(builder, {node: NodeLayouts(input=TRANSPOSED, kernel=TRANSPOSED)})) == {}


def test_a_hint_on_a_reshape_holds_on_both_sides():
    builder = Builder()
    first = dot(builder, computed(builder, 256, 128), 256, 128, 384)
    reshape = builder.add("reshape", (2, 128, 384), first)
    config = {first: NodeLayouts(ROWS_FIRST), reshape: NodeLayouts(tg.Layout((1, 2, 0)), TRANSPOSED)}
    given = situation(hinted(builder, reshape, config))
    assert given.copies[INPUT, 1] == pytest.approx(2 * 256 * 384 * 4 / V3.bytes_per_second + V3.launch_seconds)


def test_a_copy_that_keeps_the_lanes_is_cheaper_than_a_transpose():
    builder = Builder()
    first = dot(builder, computed(builder, 128 * 128, 128), 128 * 128, 128, 128)
    cube = builder.add("reshape", (128, 128, 128), first)
    flat = builder.add("reshape", (128 * 128, 128), cube)
    row_major = {cube: NodeLayouts(tg.Layout((2, 1, 0)), ROWS_FIRST)}
    configs = [row_major | {flat: NodeLayouts(ROWS_FIRST, tg.Layout(order))} for order in ((2, 0, 1), (1, 2, 0))]
    graph = hinted(builder, flat, *configs)
    same_lanes, transposed = (situation(graph, config).copies[INPUT, 1] - V3.launch_seconds for config in (1, 2))
    assert same_lanes == pytest.approx(0.75 * transposed) and transposed > 0


@pytest.mark.parametrize(("order", "accepted"), [((0, 3, 2, 1), True), ((2, 1, 3, 0), False)])
def test_a_hint_on_a_reshape_is_ignored_if_the_convolution_after_it_cannot_use_it(order, accepted):
    builder = Builder()
    reshape = builder.add("reshape", (8, 16, 16, 64), computed(builder, 8, 256, 64))
    last = convolution(builder, reshape, (8, 16, 16, 128), 1, 64)
    assert is_accepted(hinted(builder, last, {reshape: NodeLayouts(tg.Layout(order))}), reshape) == accepted


@pytest.mark.parametrize(("order", "accepted"), [((0, 4, 3, 2, 1), True), ((0, 3, 4, 2, 1), False)])
def test_a_convolution_overrules_a_hint_through_a_reduce(order, accepted):
    builder = Builder()
    reshape = builder.add("reshape", (8, 16, 2, 16, 64), computed(builder, 8, 32, 16, 64))
    pooled = with_dimensions(builder, "reduce", (8, 16, 16, 64), reshape, (2,))
    last = convolution(builder, pooled, (8, 16, 16, 128), 1, 64)
    assert is_accepted(hinted(builder, last, {reshape: NodeLayouts(tg.Layout(order))}), reshape) == accepted


@pytest.mark.parametrize("into_a_convolution", [False, True])
def test_a_hint_spreads_through_a_broadcast_unless_a_convolution_lies_there(into_a_convolution):
    builder, shape = Builder(), (8, 16, 16, 256)
    reshape = builder.add("reshape", (8, 256), computed(builder, 8, 256, 1))
    spread = with_dimensions(builder, "broadcast", shape, reshape, (0, 3))
    last = builder.add("sort", shape, builder.add("multiply", shape, spread, computed(builder, *shape)))
    if into_a_convolution:
        last = convolution(builder, last, (8, 16, 16, 128), 1, 256)
    added = term_changes(hinted(builder, last, {reshape: NodeLayouts(TRANSPOSED)})).get("padded traffic", 0)
    # The product is written and read, and the sum passes over the sorted one, each at 16 times its size.
    expected = 0 if into_a_convolution else 3 * 15 * np.prod(shape) * 4 / V3.bytes_per_second
    assert added == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("rows", "accepted"), [(2**24, True), (2**26, False)])
def test_a_hint_is_ignored_if_it_pads_a_tensor_past_the_hbm(rows, accepted):
    builder = Builder()
    reshape = builder.add("reshape", (rows, 2), computed(builder, 2 * rows))
    assert is_accepted(hinted(builder, reshape, {reshape: NodeLayouts(ROWS_FIRST)}), reshape) == accepted


@pytest.mark.parametrize("source", ["gather", "sort"])
def test_after_a_gather_only_a_hint_that_keeps_the_lanes_is_accepted(source):
    builder = Builder()
    reshape = builder.add("reshape", (16, 32, 256), builder.add(source, (512, 256), computed(builder, 4096, 256)))
    keeps, turns = NodeLayouts(tg.Layout((2, 1, 0)), ROWS_FIRST), NodeLayouts(tg.Layout((1, 0, 2)), TRANSPOSED)
    graph = hinted(builder, reshape, {reshape: keeps}, {reshape: turns})
    assert [is_accepted(graph, reshape, config) for config in (1, 2)] == [True, source != "gather"]


def test_a_hint_on_the_reshape_of_a_weight_is_ignored():
    builder = Builder()
    reshape = builder.add(
        "reshape", (16, 16, 256), builder.add("convert", (256, 256), builder.add("parameter", (256, 256)))
    )
    assert not is_accepted(hinted(builder, reshape, {reshape: NodeLayouts(tg.Layout((1, 0, 2)), TRANSPOSED)}), reshape)


def test_an_overridden_hint_counts_only_if_it_would_pad_badly():
    def overridden(rows):
        builder = Builder()
        first = dot(builder, computed(builder, rows, 128), rows, 128, 384)
        second = dot(builder, first, rows, 384, 128)
        return term_changes(
            hinted(builder, second, {first: NodeLayouts(ROWS_FIRST), second: NodeLayouts(input=TRANSPOSED)})
        )

    assert overridden(64) == {}
    assert overridden(8).keys() == {"overridden operands"}


def test_a_score_does_not_depend_on_the_other_options_that_a_graph_offers(real_data):
    graph = tg.load(real_data / "npz/layout/xla/default/train/mask_rcnn_batch_16_bf16_img1024.npz").select(
        range(0, 4000, 800)
    )
    alone = [tg.physical_totals(graph.alone(graph.config(index)))["seconds"][0].as_py() for index in range(5)]
    np.testing.assert_allclose(alone, tg.physical_totals(replace(graph, default_config=None))["seconds"], rtol=1e-9)
