import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tpugraphs as tg
from scripts.simulate import Builder
from scripts.simulate.kernel_rules import kernel
from tpugraphs.analytical.target import TARGETS, V3
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.data.tuning_protobuf import read_tuning_data
from tpugraphs.evaluation.metrics import graph_submitted_tau
from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.tiles import TileConfig

REGISTER_BYTES = 4096


def with_layout(builder, node, minor_to_major):
    columns.LAYOUT.write(builder.rows[node], minor_to_major)
    return node


def convolution(inputs, filters, outputs, *configs, stride=1, dilation=1, base_dilation=1, groups=1):
    """Make a kernel of one NHWC convolution, with the batch along the sublanes. Its HWIO filter has the lower id."""
    builder = Builder()
    weights = builder.add("parameter", filters)
    image = with_layout(builder, builder.add("parameter", inputs), (3, 0, 2, 1))
    node = with_layout(builder, builder.add("convolution", outputs, image, weights), (3, 0, 2, 1))
    row = builder.rows[node]
    columns.WINDOW_SIZE.write(row, filters[:2])
    columns.WINDOW_STRIDE.write(row, (stride, stride))
    columns.WINDOW_DILATION.write(row, (dilation, dilation))
    columns.BASE_DILATION.write(row, (base_dilation, base_dilation))
    columns.INPUT_SPATIAL.write(row, (1, 2))
    columns.KERNEL_SPATIAL.write(row, (0, 1))
    row[[columns.INPUT_FEATURE, columns.KERNEL_OUTPUT_FEATURE, columns.OUTPUT_FEATURE]] = 3
    row[columns.KERNEL_INPUT_FEATURE] = 2
    row[columns.UNREVERSED_COUNT] = 2
    row[columns.FEATURE_GROUP_COUNT] = groups
    return kernel(builder, [TileConfig(*config) for config in configs])


def tiles(time):
    """Return the tiles of a convolution's input, filter and output."""
    tiling = time.tiling
    views = (tiling.kernel.convolution.input, tiling.kernel.convolution.filter, tiling.kernel.anchor)
    return [tiling.tiles[view] for view in views]


def test_the_counts_of_a_strided_convolution_match_a_calculation_by_hand():
    # Each config is the bounds of the filter, and those of the output.
    whole_filter = ((3, 3, 32, 1), (4, 8, 1, 1))
    cut_filter = ((1, 3, 16, 3), (8, 3, 1, 3))
    graph = convolution((8, 17, 17, 256), (3, 3, 256, 384), (8, 8, 8, 384), whole_filter, cut_filter, stride=2)
    time = KernelTime.of(graph)
    image, weights, output = tiles(time)
    assert time.tiling.output_tiles.tolist() == [3 * 2, 3]
    assert time.tiling.iterations.tolist() == [6, 3 * 3 * 2]
    # 4 outputs under 3 taps read 9 inputs; 8 under 1 tap read 15; 3 under 3 taps read 7.
    assert image.bounds.T.tolist() == [[9, 17, 1, 2], [15, 7, 1, 1]]
    assert image.fetches.tolist() == [6, 18]
    # A filter tile that holds all it contracts is fetched once, and any other in every iteration.
    assert weights.registers.tolist() == [288, 144]
    assert weights.fetches.tolist() == [3, 18]
    assert output.count.tolist() == [6, 3]
    assert time.matmuls.loads.tolist() == [6 * 9 * 2, 18 * 3 * 3]
    assert time.matmuls.rows.tolist() == [4 * 8 * 8, 8 * 3 * 8]
    assert time.traffic.moved_bytes[0] == (6 * 306 + 3 * 288 + 192) * REGISTER_BYTES
    # Both halves read the middle row, and the input is read again for two more tiles of features.
    assert time.refetched_bytes[0] == (6 * 306 - 17 * 17 * 2) * REGISTER_BYTES
    # Tiles of 3 on a width of 8 do 9/8 of the work.
    flops = 2 * (8 * 8 * 8 * 384) * (3 * 3 * 256)
    np.testing.assert_allclose(time.busy[4] * V3.flops_per_second, [flops, flops * 9 / 8])
    assert time.ragged_bytes[0] == 0 < time.ragged_bytes[1]


@pytest.mark.parametrize(
    ("options", "inputs", "span", "rows"),
    [({}, 18, 6, 128), ({"dilation": 4}, 24, 12, 128), ({"base_dilation": 2}, 9, 3, 32)],
)
def test_the_halo_follows_the_dilations(options, inputs, span, rows):
    config = (3, 3, 16, 1), (4, 4, 1, 1)
    time = KernelTime.of(convolution((8, inputs, inputs, 128), (3, 3, 128, 128), (8, 16, 16, 128), config, **options))
    assert tiles(time)[0].bounds.T.tolist() == [[span, span, 1, 1]]
    assert time.matmuls.rows.tolist() == [rows]


def test_a_depthwise_tile_reads_only_the_features_that_it_writes():
    config = (3, 3, 1, 2), (8, 8, 1, 2)
    time = KernelTime.of(convolution((8, 10, 10, 512), (3, 3, 1, 512), (8, 8, 8, 512), config, groups=512))
    assert tiles(time)[0].bounds.T.tolist() == [[10, 10, 1, 2]]
    assert time.refetched_bytes.tolist() == [0]


def test_a_kernel_is_bound_by_the_unit_that_is_busy_for_longest():
    configs = ((3, 3, 32, 2), (8, 16, 4, 2)), ((1, 1, 32, 2), (1, 1, 1, 2)), ((3, 3, 32, 2), (1, 1, 1, 2))
    graph = convolution((32, 18, 18, 256), (3, 3, 256, 256), (32, 16, 16, 256), *configs)
    time = KernelTime.of(graph)
    assert time.bound.tolist() == ["matrix unit", "memory", "matrix unit"]
    # With 8 rows for each square of the filter, the MXU mostly waits.
    assert time.terms["filter loads"][2] == pytest.approx(15 * time.terms["matrix unit"][2], rel=1e-3)
    assert (KernelTime.of(graph, TARGETS["v5p"]).seconds < time.seconds).all()


def test_one_iteration_hides_nothing_and_many_hide_the_faster_unit():
    builder = Builder()
    builder.add("tanh", (1024, 1024), builder.add("parameter", (1024, 1024)))
    time = KernelTime.of(kernel(builder, [TileConfig(output=(128, 8)), TileConfig(output=(1, 8))]))
    hbm_seconds = 2 * 4 * 2**20 / 450e9
    vpu_seconds = 1024 * 8 / 1.88e9
    assert time.seconds[0] == pytest.approx(0.5e-6 + 0.15e-6 + hbm_seconds + vpu_seconds)
    assert time.seconds[1] == pytest.approx(0.5e-6 + 128 * 0.15e-6 + hbm_seconds, rel=0.01)


def test_every_parameter_and_result_of_a_fusion_counts_once():
    builder = Builder()
    shape = (16, 200)
    inner = [builder.add("parameter", shape) for _ in range(5)]
    total = builder.add("add", shape, *inner)
    root = builder.add("tuple", (), total, builder.add("reduce", (200,), total))
    builder.rows[root][columns.IS_ROOT] = 1
    builder.add("fusion", (), root, *(builder.add("parameter", shape) for _ in inner))
    time = KernelTime.of(kernel(builder, [TileConfig(output=(1, 2))]))
    assert time.traffic.moved_bytes.tolist() == [(6 * 16 + 1) * 256 * 4]
    assert time.padding_bytes == (6 * 16 + 1) * 56 * 4


def test_a_reduction_is_tiled_over_its_input_in_physical_order():
    builder = Builder()
    builder.add("reduce", (192,), with_layout(builder, builder.add("parameter", (32, 26, 26, 192)), (3, 0, 2, 1)))
    columns.DIMENSIONS.write(builder.rows[1], (0, 1, 2))
    tiling = KernelTime.of(kernel(builder, [TileConfig(output=(2, 26, 4, 2)), TileConfig(output=(5, 26, 4, 1))])).tiling
    assert tiling.iterations.tolist() == [13, 12]
    assert tiling.tiles[tiling.kernel.anchor].run.tolist() == [2 * 26 * 4 * 2, 1]
    assert tiling.kernel.views[1].axes == ((3,),)


def test_a_copy_fetches_again_the_registers_that_its_tiles_cut():
    builder = Builder()
    shape = (32, 5, 5, 256)
    with_layout(builder, builder.add("copy", shape, builder.add("parameter", shape)), (3, 0, 2, 1))
    time = KernelTime.of(kernel(builder, [TileConfig(output=(5, width, 4, 2)) for width in (5, 2, 1)]))
    assert (time.refetched_bytes / (32 * 5 * 2 * REGISTER_BYTES)).tolist() == [0, 2, 4]


@pytest.mark.slow
@given(st.lists(st.integers(1, 4), min_size=4, max_size=4), st.sets(st.integers(0, 3), min_size=1))
def test_tile_counts_and_fetches_match_a_simulation_of_the_loops(bounds, kept):
    builder = Builder()
    shape = (4, 3, 32, 384)
    kept = sorted(kept)
    small = builder.add("parameter", [shape[dimension] for dimension in kept])
    columns.DIMENSIONS.write(builder.rows[builder.add("broadcast", shape, small)], kept)
    tiling = KernelTime.of(kernel(builder, [TileConfig(output=tuple(bounds))])).tiling
    extent = (4, 3, 4, 3)
    loops = [range(math.ceil(size / bound)) for size, bound in zip(extent, bounds, strict=True)]
    needed = [tuple(iteration[dimension] for dimension in kept) for iteration in itertools.product(*loops)]
    tile = tiling.tiles[tiling.kernel.views[small]]
    assert tile.count[0] == len(set(needed))
    assert tile.fetches[0] == len(list(itertools.groupby(needed)))


def test_a_config_without_bounds_gets_a_tile_that_fits_vmem():
    builder = Builder()
    builder.add("negate", (100, 64, 2048))
    tiling = KernelTime.of(kernel(builder, [TileConfig()])).tiling
    assert tiling.tiles[tiling.kernel.anchor].bounds.T.tolist() == [[2, 8, 16]]


@pytest.mark.parametrize("seed", range(60))
def test_any_kernel_takes_a_finite_time(seed):
    random = np.random.default_rng(seed)
    builder = Builder()
    likely = ["convolution", "reduce", "broadcast", "transpose", "reshape", "fusion", "tuple", "parameter"]
    for node in range(random.integers(1, 9)):
        shape = random.choice([0, 1, 3, 200, 2**31], random.integers(7))
        operands = random.integers(node, size=random.integers(3)) if node else ()
        opcode = str(random.choice(likely if random.random() < 0.8 else OPCODES))
        builder.add(opcode, shape, *operands)
        first_attribute = columns.DIMENSIONS.start
        builder.rows[node][first_attribute:] = random.integers(-2, 4, columns.COUNT - first_attribute)
        builder.rows[node][columns.IS_ROOT] = random.random() < 0.2
    bounds = [[random.choice([1, 7, 60000], random.integers(7)).tolist() for _ in range(3)] for _ in range(5)]
    time = KernelTime.of(kernel(builder, [TileConfig(), *(TileConfig(*parts) for parts in bounds)]))
    assert np.isfinite(time.seconds).all()
    assert (time.busy >= 0).all()
    assert (time.seconds > 0).all()


def test_real_kernels_are_timed_within_30_percent_and_ranked_well(real_data):
    for file in real_data.glob("npz/tile/xla/*/*.npz"):
        assert (KernelTime.of(tg.load(file)).seconds < 1).all()
    taus = []
    for graph in read_tuning_data((real_data / "pb/op_tuning_data.pb").read_bytes(), "kernel")[:8]:
        seconds = KernelTime.of(graph).seconds
        assert np.median(np.abs(np.log(seconds * 1e9 / graph.config_runtime))) < np.log(1.3)
        taus.append(graph_submitted_tau(graph, seconds))
        # An npz has no names and no order of operands, and gives the same times.
        without_hlo = replace(graph, program=replace(graph.program, origins=None))
        np.testing.assert_array_equal(KernelTime.of(without_hlo).seconds, seconds)
    assert np.mean(taus) > 0.86
