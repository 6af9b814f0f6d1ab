import pytest

jax = pytest.importorskip("jax", reason='needs pip install ".[jax]"')

import tpugraphs as tg  # noqa: E402
from tpugraphs import xla  # noqa: E402

SHAPE = jax.ShapeDtypeStruct((16, 16), "bfloat16")


def square(x):
    return x @ x


@pytest.fixture
def config():
    return tg.from_jax(square, SHAPE).config(3)


def test_the_timer_measures_a_config_on_made_up_arrays(config):
    with xla.Timer(square, SHAPE, repeats=5) as timer:
        assert timer(config) > 0
        assert timer.last_error is None


def test_the_timer_warms_up_and_reports_the_median_and_its_noise(config, monkeypatch):
    timer = xla.Timer(square, SHAPE, repeats=5)
    warmup = [100.0, 50.0]
    samples = iter([*warmup, 1.0, 2.0, 4.0, 3.0, 90.0])
    monkeypatch.setattr(timer, "_sample", lambda function, calls: next(samples))
    assert timer(config) == 3.0
    assert timer.noise == pytest.approx((4 - 2) / 3)


def test_the_timer_refuses_a_config_of_another_program():
    other_config = tg.from_jax(lambda x: x @ x @ x, SHAPE).config(0)
    with pytest.raises(tg.InputError, match="another program"):
        xla.Timer(square, SHAPE)(other_config)
