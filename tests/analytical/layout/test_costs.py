from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import Builder
from tests.analytical.programs import ROWS_FIRST, TRANSPOSED, dot, graph_of, pricing_of, term_changes
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.analytical.target import TARGETS, V3
from tpugraphs.data.collections import CORPUS
from tpugraphs.graph import columns
from tpugraphs.graph.layouts import NodeLayouts

# The start of a copy, as the bytes that memory moves meanwhile.
LAUNCH = V3.launch_seconds * V3.bytes_per_second


def extra_bytes(graph, config=1, detours=False):
    """What a config adds to the default's time, as the bytes that memory moves meanwhile: detours, or the rest."""
    named = {name: total * V3.bytes_per_second for name, total in term_changes(graph, config).items()}
    return pytest.approx({name: total for name, total in named.items() if ("detours" in name) == detours}, rel=1e-5)


def seconds(graph, target=V3):
    return pricing_of(graph, target).seconds(graph.knobs.options)


def test_a_dot_takes_its_bytes_and_its_flops_and_two_starts():
    builder = Builder()
    node = dot(builder, builder.add("parameter", (256, 512)), 256, 512, 1024)
    graph = graph_of(builder, {node: NodeLayouts(ROWS_FIRST)})
    moved, flops = 4 * (256 * 512 + 512 * 1024 + 256 * 1024), 2 * 256 * 512 * 1024
    np.testing.assert_allclose(seconds(graph), moved / 450e9 + flops / 61.5e12 + 1e-6)
    np.testing.assert_allclose(seconds(graph, TARGETS["v5e"]), moved / 819e9 + flops / 197e12 + 1e-6)


def test_a_layout_spreads_and_pads_its_whole_region():
    builder = Builder()
    first = dot(builder, builder.add("parameter", (64, 256)), 64, 256, 384)
    second = dot(builder, builder.add("tanh", (64, 384), first), 64, 384, 128)
    graph = graph_of(builder, {first: NodeLayouts(TRANSPOSED)}, {second: NodeLayouts(input=TRANSPOSED)})
    # The tanh is fused into the first dot. Its result is written and read, at twice its size.
    for config in (1, 2):
        assert term_changes(graph, config)["padded traffic"] == pytest.approx(2 * 64 * 384 * 4 / V3.bytes_per_second)


def test_two_layouts_that_meet_need_a_copy_unless_the_hint_is_overridden():
    builder = Builder()
    first = dot(builder, builder.add("parameter", (256, 128)), 256, 128, 384)
    second = dot(builder, first, 256, 384, 128)
    config = {first: NodeLayouts(ROWS_FIRST), second: NodeLayouts(input=TRANSPOSED)}
    assert extra_bytes(graph_of(builder, config)) == {"copies of operands": 2 * 256 * 384 * 4 + LAUNCH}
    assert extra_bytes(graph_of(builder, config, mandatory=False)) == {}


@pytest.mark.parametrize(("wanted", "copies"), [(TRANSPOSED, 0), (ROWS_FIRST, 1)])
def test_a_transpose_turns_the_layout_that_passes_through(wanted, copies):
    builder = Builder()
    first = dot(builder, builder.add("parameter", (256, 128)), 256, 128, 384)
    turned = builder.add("transpose", (384, 256), first)
    columns.DIMENSIONS.write(builder.rows[turned], (1, 0))
    second = dot(builder, turned, 384, 256, 128)
    graph = graph_of(builder, {first: NodeLayouts(ROWS_FIRST), second: NodeLayouts(input=wanted)})
    assert extra_bytes(graph) == ({"copies of operands": 2 * 256 * 384 * 4 + LAUNCH} if copies else {})


def test_a_result_is_copied_back_into_its_own_layout():
    builder = Builder()
    node = dot(builder, builder.add("parameter", (256, 128)), 256, 128, 384)
    graph = graph_of(builder, {node: NodeLayouts(TRANSPOSED)})
    assert extra_bytes(graph) == {"copies of arguments and results": 2 * 256 * 384 * 4}


def test_only_a_layout_that_jax_forces_away_from_the_default_makes_a_detour():
    builder = Builder()
    kernel = builder.add("tanh", (128, 384), builder.add("parameter", (128, 384)))
    node = builder.add("dot", (256, 384), builder.add("parameter", (256, 128)), kernel)
    config = {node: NodeLayouts(ROWS_FIRST, ROWS_FIRST, TRANSPOSED)}
    assert extra_bytes(graph_of(builder, config), detours=True) == {"detours of kernels": 2 * 128 * 384 * 4 + LAUNCH}
    assert extra_bytes(graph_of(builder, config, mandatory=False), detours=True) == {}


def test_a_narrow_output_in_the_lanes_idles_the_mxu():
    builder = Builder()
    node = dot(builder, builder.add("parameter", (1024, 128)), 1024, 128, 16)
    graph = graph_of(builder, {node: NodeLayouts(ROWS_FIRST)})
    peak = 2 * 1024 * 128 * 16 / V3.flops_per_second
    # Either 16 of 128 lanes work, or 16 rows stream by in the time of 64 that a square takes to load.
    np.testing.assert_allclose(pricing_of(graph).sites.mxu_seconds[0, 0, [6, 1]] / peak, [8, 4])
    assert ProgramAnalysis.of(graph).matmuls.flops.tolist() == [2 * 1024 * 128 * 16]


@pytest.mark.parametrize(("source", "moves"), [((8, 32, 128), False), ((256, 2, 64), True)])
def test_a_reshape_is_free_where_its_tiles_stay(source, moves):
    builder = Builder()
    node = builder.add("reshape", (256, 128), builder.add("parameter", source))
    pricing = pricing_of(graph_of(builder, {node: NodeLayouts(ROWS_FIRST)}))
    assert (pricing.default_terms[0, list(LAYOUT_TERMS).index("reshapes")] > 0) == moves


LOOP = """HloModule loop
body {{
  state = (s32[], f32[32,256], f32[256,256]) parameter(0)
  x = f32[32,256] get-tuple-element(state), index=1
  w = f32[256,256] get-tuple-element(state), index=2
  y = f32[32,256] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  i = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  next = s32[] add(i, one)
  ROOT out = (s32[], f32[32,256], f32[256,256]) tuple(next, y, w)
}}
condition {{
  carried = (s32[], f32[32,256], f32[256,256]) parameter(0)
  counter = s32[] get-tuple-element(carried), index=0
  limit = s32[] constant({trips})
  ROOT more = pred[] compare(counter, limit), direction=LT
}}
ENTRY main {{
  a = f32[32,256] parameter(0)
  b = f32[256,256] parameter(1)
  zero = s32[] constant(0)
  start = (s32[], f32[32,256], f32[256,256]) tuple(zero, a, b)
  loop = (s32[], f32[32,256], f32[256,256]) while(start), condition=condition, body=body
  ROOT last = f32[32,256] get-tuple-element(loop), index=1
}}"""


def looped(tmp_path, trips):
    pytest.importorskip("jax", reason='needs pip install ".[jax]"')
    (tmp_path / "loop.hlo").write_text(LOOP.format(trips=trips))
    return tg.load(tmp_path / "loop.hlo")


def test_a_loop_counts_its_trips_or_else_four(tmp_path):
    once, twice, often = (seconds(looped(tmp_path, trips))[0] for trips in (1, 2, 1000))
    assert often - once == pytest.approx(999 * (twice - once))
    assert twice > 1.5 * once
    graph = looped(tmp_path, 1000)
    assert seconds(replace(graph, program=replace(graph.program, trips={}, origins=None)))[0] == pytest.approx(
        once + 3 * (twice - once)
    )


@pytest.mark.parametrize("from_hlo", [True, False])
def test_a_layout_goes_round_a_loop_and_is_copied_outside_it(tmp_path, from_hlo):
    graph = looped(tmp_path, 1000)
    graph = graph if from_hlo else replace(graph, program=replace(graph.program, origins=None))
    (node,) = graph.knobs.node_ids
    config = next(i for i in range(graph.num_configs) if graph.config(i)[node] == NodeLayouts(TRANSPOSED))
    size = 32 * 256 * 4
    assert extra_bytes(graph, config) == {
        "padded traffic": 1000 * 2 * 3 * size,
        # With the 32 rows in the lanes, two squares stream 256 rows each. Else four wait 64 rows each to load.
        "matrix unit": 1000 * 256 * 2 * 128**2 / V3.flops_per_second * V3.bytes_per_second,
        "copies of arguments and results": 2 * (1 + 4) * size,
    }


def test_tensors_within_a_fusion_never_reach_memory():
    def fusion(ops):
        builder = Builder()
        last = builder.add("parameter", (256, 256))
        for _ in range(ops):
            last = builder.add("sort", (256, 256), last)
        builder.rows[last][columns.IS_ROOT] = 1
        node = dot(builder, builder.add("fusion", (256, 256), builder.add("parameter", (256, 256)), last), 256, 256, 8)
        return seconds(graph_of(builder, {node: NodeLayouts(ROWS_FIRST)}))[0]

    assert fusion(1) == fusion(20)


def test_a_slice_reads_no_more_than_it_gives():
    def sliced(rows):
        builder = Builder()
        node = dot(
            builder, builder.add("dynamic-slice", (128, 256), builder.add("parameter", (rows, 256))), 128, 256, 8
        )
        return seconds(graph_of(builder, {node: NodeLayouts(ROWS_FIRST)}))[0]

    assert sliced(256) == sliced(1 << 20)


def test_resnet50_is_within_a_third_of_its_measured_time(real_data):
    graph = tg.load(real_data / "npz/layout/xla/default/train/resnet50.8x8.fp16.npz").select([0])
    assert 1 / 1.3 < seconds(graph)[0] / (graph.runtimes[0] * 1e-9) < 1.3


@pytest.mark.parametrize("mandatory", [False, True])
def test_moves_of_one_knob_cost_what_they_do_as_whole_configs(mandatory):
    corpus = tg.Dataset(Path(__file__).parents[3] / "data").graphs(CORPUS, "train")
    for graph in corpus[::12]:
        pricing, centre = pricing_of(replace(graph, mandatory=mandatory)), graph.knobs.options[-1]
        np.testing.assert_allclose(pricing.move_seconds(centre), pricing.seconds(graph.knobs.moves(centre)), rtol=1e-6)


def test_a_tensor_that_a_loop_carries_is_copied_once_where_its_element_is_unknown(tmp_path):
    """An npz does not say which element of a tuple is which, and here two have the same shape."""
    pytest.importorskip("jax", reason='needs pip install ".[jax]"')

    def copied(trips):
        (tmp_path / "loop.hlo").write_text(LOOP.format(trips=trips).replace("[32,", "[256,"))
        graph = tg.load(tmp_path / "loop.hlo")
        graph = replace(graph, program=replace(graph.program, origins=None))
        (node,) = graph.knobs.node_ids
        return term_changes(graph.alone({node: NodeLayouts(input=TRANSPOSED)}), 0)["copies of arguments and results"]

    assert copied(1000) == pytest.approx(copied(1))
