import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import Builder
from tests.analytical.layout.programs import (
    COLUMN_MAJOR_CELL,
    ROW_MAJOR,
    ROW_MAJOR_CELL,
    convolution,
    dot,
    graph_of,
    graph_with_hints,
    pricing_of,
    situations_of,
    term_changes,
    unpinned,
)
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import OUTPUT
from tpugraphs.analytical.target import V3
from tpugraphs.graph.layouts import NodeLayouts

# Layouts of an NHWC activation.
FEATURES_MINOR = tg.Layout((3, 0))
BATCH_MINOR = tg.Layout((0, 3))
# Layouts of an HWIO kernel.
OUTPUTS_MINOR = tg.Layout((3, 2))
INPUTS_MINOR = tg.Layout((2, 3))
ROW_SECONDS = 2 * 128**2 / V3.flops_per_second


def test_a_narrow_output_in_the_lanes_idles_the_mxu():
    builder = Builder()
    node = dot(builder, builder.add("parameter", (1024, 128)), 1024, 128, 16)
    graph = graph_of(builder, {node: NodeLayouts(ROW_MAJOR)})
    peak_seconds = 2 * 1024 * 128 * 16 / V3.flops_per_second
    mxu_seconds = pricing_of(graph).sites.mxu_seconds[0, 0, [ROW_MAJOR_CELL, COLUMN_MAJOR_CELL]]
    # Either 16 of 128 lanes work, or 16 rows stream by in the time of 64 that a square takes to load.
    np.testing.assert_allclose(mxu_seconds / peak_seconds, [8, 4])
    assert ProgramAnalysis.of(graph).matmuls.flops.tolist() == [2 * 1024 * 128 * 16]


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
def test_taps_are_packed_only_with_the_input_features_in_the_sublanes_or_a_small_batch(batch, layouts, packed):
    builder = Builder()
    node = convolution(builder, unpinned(builder, batch, 20, 20, 3), (batch, 14, 14, 128), window=7, depth=3)
    situations = situations_of(graph_with_hints(builder, node, {node: NodeLayouts(*layouts)}))
    rows = situations.mxu_seconds(situations.used[OUTPUT], situations.packs_taps) / ROW_SECONDS
    assert rows == pytest.approx([batch * 14 * 14 * (7 if packed else 49)])


def depthwise_block():
    """Return a builder, its depthwise convolution, a costlier convolution in the same region, and its last node."""
    builder = Builder()
    first = convolution(builder, unpinned(builder, 8, 16, 16, 128), (8, 16, 16, 256), window=1, depth=128)
    depthwise = convolution(builder, first, (8, 14, 14, 256), window=3, depth=1, groups=256)
    costlier = convolution(builder, depthwise, (8, 14, 14, 256), window=1, depth=256)
    last = builder.add("add", (8, 14, 14, 256), depthwise, costlier)
    return builder, depthwise, costlier, last


def test_a_depthwise_convolution_runs_on_the_vpu_in_its_hinted_layout():
    builder, depthwise, costlier, last = depthwise_block()
    config = {depthwise: NodeLayouts(BATCH_MINOR), costlier: NodeLayouts(FEATURES_MINOR)}
    changes = term_changes(graph_with_hints(builder, last, config))
    assert changes.keys() == {"vector unit", "copies of outputs"}
    # A batch of 8 fills a sixteenth of the lanes.
    register_ops = 2 * 8 * 14 * 14 * 256 * 9 / 1024
    assert changes["vector unit"] == pytest.approx(15 * register_ops / V3.vector_ops_per_second)


def test_a_depthwise_convolution_takes_its_filter_in_any_layout():
    builder, depthwise, _, last = depthwise_block()
    graph = graph_with_hints(builder, last, {depthwise: NodeLayouts(kernel=INPUTS_MINOR)})
    assert term_changes(graph).keys() <= {"overridden operands"}


def test_the_priority_of_an_op_that_contracts_one_feature_is_its_unpadded_flops():
    builder = Builder()
    thin = convolution(builder, unpinned(builder, 8, 16, 16, 1), (8, 16, 16, 32), window=1, depth=1)
    wider = convolution(builder, unpinned(builder, 8, 16, 16, 2), (8, 16, 16, 32), window=1, depth=2)
    graph = graph_with_hints(builder, wider, {thin: NodeLayouts(), wider: NodeLayouts()})
    matmuls = ProgramAnalysis.of(graph).matmuls
    assert (matmuls.priority(V3) / matmuls.flops).tolist() == [1, 64]
