"""Loops involve `nesting`, `tuples` and `pins` together."""

from dataclasses import replace

import pytest

import tpugraphs as tg
from tests.analytical.layout.programs import COLUMN_MAJOR, extra_bytes, seconds, term_changes, without_hlo
from tpugraphs.analytical.target import V3
from tpugraphs.graph.layouts import NodeLayouts

LOOP = """HloModule loop
body {{
  state = (s32[], f32[{rows},256], f32[256,256]) parameter(0)
  x = f32[{rows},256] get-tuple-element(state), index=1
  w = f32[256,256] get-tuple-element(state), index=2
  y = f32[{rows},256] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  i = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  next = s32[] add(i, one)
  ROOT out = (s32[], f32[{rows},256], f32[256,256]) tuple(next, y, w)
}}
condition {{
  carried = (s32[], f32[{rows},256], f32[256,256]) parameter(0)
  counter = s32[] get-tuple-element(carried), index=0
  limit = s32[] constant({trip_count})
  ROOT more = pred[] compare(counter, limit), direction=LT
}}
ENTRY main {{
  a = f32[{rows},256] parameter(0)
  b = f32[256,256] parameter(1)
  zero = s32[] constant(0)
  start = (s32[], f32[{rows},256], f32[256,256]) tuple(zero, a, b)
  loop = (s32[], f32[{rows},256], f32[256,256]) while(start), condition=condition, body=body
  ROOT last = f32[{rows},256] get-tuple-element(loop), index=1
}}"""


def load_loop(tmp_path, trip_count, rows=32):
    pytest.importorskip("jax", reason='needs pip install ".[jax]"')
    (tmp_path / "loop.hlo").write_text(LOOP.format(trip_count=trip_count, rows=rows))
    return tg.load(tmp_path / "loop.hlo")


def test_a_loop_costs_its_trip_count_or_four_iterations_if_that_is_unknown(tmp_path):
    once, twice, often = (seconds(load_loop(tmp_path, trip_count))[0] for trip_count in (1, 2, 1000))
    assert often - once == pytest.approx(999 * (twice - once))
    assert twice > 1.5 * once

    graph = load_loop(tmp_path, 1000)
    without_trip_count = replace(graph, program=replace(graph.program, trips={}, origins=None))
    assert seconds(without_trip_count)[0] == pytest.approx(once + 3 * (twice - once))


@pytest.mark.parametrize("from_hlo", [True, False])
def test_a_layout_goes_round_a_loop_and_is_copied_outside_it(tmp_path, from_hlo):
    graph = load_loop(tmp_path, 1000)
    if not from_hlo:
        graph = without_hlo(graph)
    (node,) = graph.knobs.node_ids
    config = next(i for i in range(graph.num_configs) if graph.config(i)[node] == NodeLayouts(COLUMN_MAJOR))
    size = 32 * 256 * 4
    assert extra_bytes(graph, config) == {
        "padded traffic": 1000 * 2 * 3 * size,
        # With the 32 rows in the lanes, two squares stream 256 rows each. Otherwise four wait 64 rows each to load.
        "matrix unit": 1000 * 256 * 2 * 128**2 / V3.flops_per_second * V3.bytes_per_second,
        "copies of arguments and results": 2 * (1 + 4) * size,
    }


def test_a_tensor_that_a_loop_carries_is_copied_once_even_if_its_tuple_index_is_unknown(tmp_path):
    def copy_seconds(trip_count):
        # An npz does not say which element of a tuple is which, and with 256 rows two have the same shape.
        graph = without_hlo(load_loop(tmp_path, trip_count, rows=256))
        (node,) = graph.knobs.node_ids
        forced = graph.with_single_config({node: NodeLayouts(input=COLUMN_MAJOR)})
        return term_changes(forced, 0)["copies of arguments and results"]

    assert copy_seconds(1000) == pytest.approx(copy_seconds(1))
