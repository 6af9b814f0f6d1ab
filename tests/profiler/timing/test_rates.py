import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.profiler.timing.chips import chip_named
from tpugraphs.profiler.timing.counts import Counts, Work, table_of
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.fitting import Batch, Measured, fitted
from tpugraphs.profiler.timing.hardware import HARDWARE
from tpugraphs.profiler.timing.rates import PEAKS, Rates, kernel_times

V5E = Rates.published(HARDWARE["v5e"])


def kernel(**counts):
    return Work(table_of([Counts(**counts)]), np.ones(1), np.zeros(1, int), np.full(1, -1))


def timed(work, rates):
    return Batch.of([Measured("v5e", work, 1.0, is_program=False)]).seconds(rates)[0]


def test_two_units_that_are_equally_busy_take_a_fifth_more_than_one():
    assert timed(kernel(read_bytes=1 / V5E.read), V5E) == pytest.approx(1)
    assert timed(kernel(read_bytes=1 / V5E.read, rows=1 / V5E.row), V5E) == pytest.approx(2**0.25)


@pytest.mark.parametrize("tpu", HARDWARE)
def test_more_of_any_count_never_takes_less(tpu):
    rates, counts = chip_named(tpu).rates, 10 ** np.random.default_rng(0).uniform(-2, 7, (len(Counts._fields), 2000))

    def seconds(counts):
        times, waits = kernel_times(Counts(*counts), rates)
        return np.array([np.sum(times, axis=0), np.sum(times, axis=0) + waits])

    for more in 1 + np.eye(len(counts))[..., None]:
        assert (seconds(counts * more) >= seconds(counts) * (1 - 1e-9)).all()


@pytest.mark.parametrize("tpu", HARDWARE)
def test_no_shipped_rate_beats_its_peak(tpu):
    published = Rates.published(HARDWARE[tpu])
    assert all(getattr(chip_named(tpu).rates, name) >= 0.999 * getattr(published, name) for name in PEAKS)


def simulated(rates, count=30):
    draws = 10 ** np.random.default_rng(0).uniform(-5, -2, (count, 2))
    works = [kernel(read_bytes=a / V5E.read, written_bytes=a / V5E.read, rows=b / V5E.row) for a, b in draws]
    return [Measured("v5e", work, timed(work, rates), is_program=False) for work in works]


def test_a_fit_finds_a_simulated_chips_rates_and_moves_no_other():
    true = V5E._replace(read=1.25 * V5E.read, write=1.25 * V5E.write, row=1.6 * V5E.row)
    assert fitted(simulated(true), {"v5e": V5E})["v5e"] == pytest.approx(true, rel=0.02, abs=0)


def test_a_fit_stops_at_the_peaks():
    assert fitted(simulated(V5E._replace(row=V5E.row / 2)), {"v5e": V5E})["v5e"].row / V5E.row == pytest.approx(1, 1e-3)


def test_the_fit_prices_a_program_as_a_profile_does():
    estimate = Estimate.of(graph := layout_graph(), graph.as_written, chip_named("v5e"))
    (seconds,) = Batch.of([Measured("v5e", estimate.kernels.work, 1.0)]).seconds(estimate.chip.rates)
    assert [seconds, tg.profile(graph, tpu="v5e").seconds] == pytest.approx([estimate.seconds] * 2)


@pytest.mark.parametrize(
    ("tpu", "words"),
    [
        ("v2", ["published", "No program has been checked"]),
        ("v3", ["published", "on resnet50"]),
        ("v6e", ["fitted to", "on 20 programs"]),
    ],
)
def test_a_profile_says_where_its_rates_come_from(tpu, words):
    assert all(each in tg.profile(layout_graph(), tpu=tpu).notes[-1] for each in words)
