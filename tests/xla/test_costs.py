import importlib.util
import os
import sys

import pytest

jax = pytest.importorskip("jax", reason='needs pip install ".[jax]"')

import jax.numpy as jnp  # noqa: E402

import tpugraphs as tg  # noqa: E402
from tpugraphs import xla  # noqa: E402
from tpugraphs._base.errors import InputError  # noqa: E402
from tpugraphs.xla import compiler  # noqa: E402
from tpugraphs.xla.compiler import CompileError  # noqa: E402
from tpugraphs.xla.cycles import BYTES_PER_CYCLE, estimated_cycles  # noqa: E402

needs_libtpu = pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason='needs pip install ".[tpu]"')

SHAPES = jax.ShapeDtypeStruct((8, 512), "float32"), jax.ShapeDtypeStruct((512, 512), "float32")


def recurrence(x, weight):
    return jax.lax.scan(lambda state, _: (jnp.tanh(state @ weight), None), x, length=100)[0]


def estimate(cycles):
    return f'backend_config={{"window_config":{{"estimated_cycles":"{cycles}"}}}}'


def test_loops_count_by_trip_branches_by_their_mean_and_reshapes_as_copies():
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
    dear {{
      b = f32[4,100] parameter(0)
      ROOT c = f32[4,100] abs(b), {estimate(60)}
    }}
    ENTRY main {{
      flat = f32[400]{{0:T(256)}} parameter(0)
      flag = pred[] parameter(1)
      square = f32[4,100]{{1,0:T(8,128)}} reshape(flat)
      chosen = f32[4,100] conditional(flag, square, square), true_computation=cheap, false_computation=dear
      two = s32[] constant(2)
      start = (s32[], f32[4,100]) tuple(two, chosen)
      ROOT loop = (s32[], f32[4,100]) while(start), condition=condition, body=body
    }}"""
    reshape = 4 * (512 + 8 * 128) / BYTES_PER_CYCLE
    assert estimated_cycles(xla.parse_text(text)) == pytest.approx(reshape + 60 / 2 + 5 * 101)


@needs_libtpu
def test_the_tpu_compiler_estimates_a_loop():
    graph = tg.from_jax(recurrence, *SHAPES)
    with xla.Estimator(recurrence, *SHAPES) as estimator:
        default = estimator(graph.config(0))
        # Each of the 100 trips reads a weight of half a megabyte at least.
        assert default > 100 * 500
        assert estimator(graph.config(8)) > default

        with pytest.raises(CompileError, match="failed"):
            estimator._compiler.cycles("module {}")


STAND_IN = """
import os, sys, time
from multiprocessing.connection import Connection
from pathlib import Path

connection, orders = Connection(int(sys.argv[2])), Path(__file__).with_name("orders")
connection.send("no such topology" if orders.read_text() == "refuse" else None)
while module := connection.recv():
    if orders.read_text() == "crash":
        os._exit(7)
    if orders.read_text() == "sleep":
        time.sleep(600)
    while orders.read_text() == "spin":
        pass
    connection.send("the compile failed: no" if orders.read_text() == "fail" else 1 + module.count("@LayoutConstraint"))
"""


@pytest.fixture
def orders(tmp_path, monkeypatch):
    """The file that tells a stand-in for the compiler's worker what to do. Its cycles count the forced layouts."""
    (tmp_path / "stand_in.py").write_text(STAND_IN)
    (tmp_path / "orders").write_text("")
    monkeypatch.setattr(compiler, "WORKER", "stand_in")
    monkeypatch.setattr(compiler, "compiler_environment", lambda: {**os.environ, "PYTHONPATH": str(tmp_path)})
    return tmp_path / "orders"


@pytest.mark.skipif(sys.platform != "linux", reason="the TPU compiler exists only for Linux")
@pytest.mark.parametrize(
    ("order", "cause", "replaced"),
    [("fail", "failed", False), ("crash", "crashed, with status 7", True), ("sleep", "took over 0.2 s", True),
     ("spin", "took over 0.2 s", True)],
)  # fmt: skip
def test_a_failing_worker_loses_one_config(orders, order, cause, replaced):
    graph = tg.from_jax(recurrence, *SHAPES)
    with xla.Estimator(recurrence, *SHAPES) as estimator:
        assert estimator(graph.config(0)) == 1
        first = estimator._compiler.process

        orders.write_text(order)
        estimator._compiler.timeout = 0.2 if "took" in cause else 60
        assert estimator(graph.config(0)) is None
        assert cause in estimator.last_error
        assert (first.poll() is not None) == replaced

        orders.write_text("")
        estimator._compiler.timeout = 60
        assert (estimator(graph.config(8)), estimator.last_error) == (4, None)
        last = estimator._compiler.process
    assert last.poll() is not None


@pytest.mark.skipif(sys.platform != "linux", reason="the TPU compiler exists only for Linux")
def test_a_worker_that_does_not_start_is_named(orders):
    orders.write_text("refuse")
    with pytest.raises(InputError, match="does not start: no such topology"):
        xla.Estimator(recurrence, *SHAPES)(tg.from_jax(recurrence, *SHAPES).config(0))


def test_a_bad_version_or_timeout_is_refused():
    with pytest.raises(InputError, match="choose from v3"):
        xla.Estimator(recurrence, *SHAPES, tpu="v1")
    with pytest.raises(InputError, match="timeout"):
        xla.Estimator(recurrence, *SHAPES, timeout=0)


def test_a_missing_compiler_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)
    with pytest.raises(InputError, match=r'pip install "\.\[tpu\]"'):
        xla.Estimator(recurrence, *SHAPES)


def test_the_timer_warms_up_and_reports_the_median_and_its_noise(monkeypatch):
    def square(x):
        return x @ x

    shape = jax.ShapeDtypeStruct((16, 16), "bfloat16")
    config = tg.from_jax(square, shape).config(3)
    with xla.Timer(square, shape, repeats=5) as timer:
        assert timer(config) > 0
        assert timer.last_error is None
    timer, samples = xla.Timer(square, shape, repeats=5), iter([100.0, 50.0, 1.0, 2.0, 4.0, 3.0, 90.0])
    monkeypatch.setattr(timer, "_sample", lambda function, calls: next(samples))
    assert timer(config) == 3.0
    assert timer.noise == pytest.approx((4 - 2) / 3)
    with pytest.raises(InputError, match="another program"):
        timer(tg.from_jax(recurrence, *SHAPES).config(0))
