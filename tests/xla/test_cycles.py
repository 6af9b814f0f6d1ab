import pytest

pytest.importorskip("jax", reason='needs pip install ".[jax]"')

from tpugraphs import xla
from tpugraphs.xla.cycles import BYTES_PER_CYCLE, estimated_cycles


def estimate(cycles):
    return f'backend_config={{"window_config":{{"estimated_cycles":"{cycles}"}}}}'


def test_cycles_count_loops_by_trip_count_branches_by_their_mean_and_reshapes_as_copies():
    text = f"""HloModule compiled
    body {{
      state = (s32[], f32[4,100]) parameter(0)
      i = s32[] get-tuple-element(state), index=0
      x = f32[4,100] get-tuple-element(state), index=1
      y = f32[4,100] tanh(x), {estimate(100)}
      ROOT next = (s32[], f32[4,100]) tuple(i, y)
    }}
    condition {{
      carried = (s32[], f32[4,100]) parameter(0)
      counter = s32[] get-tuple-element(carried), index=0
      limit = s32[] constant(7)
      ROOT more = pred[] compare(counter, limit), direction=LT, {estimate(1)}
    }}
    cheap {{ ROOT a = f32[4,100] parameter(0) }}
    costly {{
      b = f32[4,100] parameter(0)
      ROOT c = f32[4,100] abs(b), {estimate(60)}
    }}
    ENTRY main {{
      flat = f32[400]{{0:T(256)}} parameter(0)
      flag = pred[] parameter(1)
      square = f32[4,100]{{1,0:T(8,128)}} reshape(flat)
      chosen = f32[4,100] conditional(flag, square, square), true_computation=cheap, false_computation=costly
      two = s32[] constant(2)
      start = (s32[], f32[4,100]) tuple(two, chosen)
      ROOT loop = (s32[], f32[4,100]) while(start), condition=condition, body=body
    }}"""
    reshape = 4 * (512 + 8 * 128) / BYTES_PER_CYCLE
    assert estimated_cycles(xla.parse_text(text)) == pytest.approx(reshape + 60 / 2 + 5 * 101)
