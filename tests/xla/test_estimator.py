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

needs_libtpu = pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason='needs pip install ".[tpu]"')

SHAPES = jax.ShapeDtypeStruct((8, 512), "float32"), jax.ShapeDtypeStruct((512, 512), "float32")


def recurrence(x, weight):
    return jax.lax.scan(lambda state, _: (jnp.tanh(state @ weight), None), x, length=100)[0]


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

connection = Connection(int(sys.argv[2]))
orders = Path(__file__).with_name("orders")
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
    monkeypatch.setattr(compiler, "_WORKER_MODULE", "stand_in")
    monkeypatch.setattr(compiler, "compiler_environment", lambda: {**os.environ, "PYTHONPATH": str(tmp_path)})
    return tmp_path / "orders"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the TPU compiler exists only for Linux")
@pytest.mark.parametrize(
    ("order", "cause", "replaced"),
    [
        ("fail", "failed", False),
        ("crash", "crashed, with status 7", True),
        ("sleep", "took over 0.2 s", True),
        ("spin", "took over 0.2 s", True),
    ],
)
def test_a_failing_worker_loses_only_one_config(orders, order, cause, replaced):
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
def test_a_worker_that_does_not_start_is_reported_with_its_cause(orders):
    orders.write_text("refuse")
    with pytest.raises(InputError, match="does not start: no such topology"):
        xla.Estimator(recurrence, *SHAPES)(tg.from_jax(recurrence, *SHAPES).config(0))


def test_the_estimator_refuses_an_unknown_tpu_or_a_timeout_of_zero():
    with pytest.raises(InputError, match="choose from v3"):
        xla.Estimator(recurrence, *SHAPES, tpu="v1")
    with pytest.raises(InputError, match="timeout"):
        xla.Estimator(recurrence, *SHAPES, timeout=0)


def test_a_missing_compiler_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)
    with pytest.raises(InputError, match=r'pip install "\.\[tpu\]"'):
        xla.Estimator(recurrence, *SHAPES)
