import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph
from tpugraphs.analytical.target import HARDWARE
from tpugraphs.profiler.timing.chips import shipped_chip
from tpugraphs.profiler.timing.counts import NO_COPY, Counts, Work, stack_counts
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.fitting import MeasuredTime, MeasurementBatch, fit_rates
from tpugraphs.profiler.timing.rates import Rates

V5E = Rates.published(HARDWARE["v5e"])


def simulated(rates, count=30):
    """The times of random kernels on a chip with these rates."""
    measured = []
    for hbm_seconds, mxu_seconds in 10 ** np.random.default_rng(0).uniform(-5, -2, (count, 2)):
        size = hbm_seconds / V5E.read
        counts = Counts(hbm_read_bytes=size, hbm_write_bytes=size, mxu_rows=mxu_seconds / V5E.row)
        work = Work(stack_counts([counts]), np.ones(1), np.zeros(1, int), np.full(1, NO_COPY))
        kernel = MeasuredTime("v5e", work, 1.0, is_program=False)
        measured.append(kernel._replace(seconds=MeasurementBatch.of([kernel]).seconds(rates)[0]))
    return measured


def test_a_fit_finds_a_simulated_chips_rates_and_moves_no_other():
    true = V5E._replace(read=1.25 * V5E.read, write=1.25 * V5E.write, row=1.6 * V5E.row)
    assert fit_rates(simulated(true), {"v5e": V5E})["v5e"] == pytest.approx(true, rel=0.02, abs=0)


def test_a_fit_stops_at_the_peaks():
    assert fit_rates(simulated(V5E._replace(row=V5E.row / 2)), {"v5e": V5E})["v5e"].row / V5E.row == pytest.approx(
        1, 1e-3
    )


def test_the_fit_prices_a_program_as_a_profile_does():
    graph = layout_graph()
    estimate = Estimate.of(graph, graph.as_written, shipped_chip("v5e"))
    (seconds,) = MeasurementBatch.of([MeasuredTime("v5e", estimate.kernels.work, 1.0)]).seconds(estimate.chip.rates)
    assert [seconds, tg.profile(graph, tpu="v5e").seconds] == pytest.approx([estimate.seconds] * 2)
