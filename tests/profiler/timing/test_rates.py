import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.analytical.target import HARDWARE
from tpugraphs.profiler.timing.chips import shipped_chip
from tpugraphs.profiler.timing.counts import Counts, stack_counts
from tpugraphs.profiler.timing.rates import PEAK_RATES, Rates, kernel_times

V5E = Rates.published(HARDWARE["v5e"])


def seconds_of(**counts):
    times, _ = kernel_times(Counts(*stack_counts([Counts(**counts)]).T), V5E)
    return np.sum(times)


def test_two_units_that_are_equally_busy_take_a_fifth_more_than_one():
    assert seconds_of(hbm_read_bytes=1 / V5E.read) == pytest.approx(1)
    assert seconds_of(hbm_read_bytes=1 / V5E.read, mxu_rows=1 / V5E.row) == pytest.approx(2**0.25)


@pytest.mark.parametrize("tpu", HARDWARE)
def test_more_of_any_count_never_takes_less(tpu):
    rates = shipped_chip(tpu).rates
    counts = 10 ** np.random.default_rng(0).uniform(-2, 7, (len(Counts._fields), 2000))

    def seconds(counts):
        times, waits = kernel_times(Counts(*counts), rates)
        return np.array([np.sum(times, axis=0), np.sum(times, axis=0) + waits])

    for more in 1 + np.eye(len(counts))[..., None]:
        assert (seconds(counts * more) >= seconds(counts) * (1 - 1e-9)).all()


@pytest.mark.parametrize("tpu", HARDWARE)
def test_no_shipped_rate_beats_its_peak(tpu):
    published = Rates.published(HARDWARE[tpu])
    assert all(getattr(shipped_chip(tpu).rates, name) >= 0.999 * getattr(published, name) for name in PEAK_RATES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tpu", "phrases"),
    [
        ("v2", ["published", "No program has been checked"]),
        ("v3", ["published", "on resnet50"]),
        ("v6e", ["fitted to", "on 20 programs"]),
    ],
)
def test_a_profile_says_where_its_rates_come_from(tpu, phrases):
    assert all(phrase in tg.profile(layout_graph(), tpu=tpu).notes[-1] for phrase in phrases)
