import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_rel

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph

GRAPHS = [layout_graph(seed) for seed in range(5)]


class NoisyOracle:
    def __init__(self, noise):
        self.noise = noise

    def predict(self, graph):
        log_runtimes = np.log(graph.runtimes)
        return log_runtimes + np.random.default_rng(0).normal(0, self.noise * log_runtimes.std(), len(log_runtimes))


def test_the_confidence_interval_is_that_of_a_paired_t_test():
    comparison = tg.compare({"rough": NoisyOracle(2), "fine": NoisyOracle(0.5)}, iter(GRAPHS))
    rough = [row.submitted_tau for row in comparison.reports["rough"].graphs]
    fine = [row.submitted_tau for row in comparison.reports["fine"].graphs]
    row = comparison.differences[1]
    assert (row.model, row.graphs, row.wins, row.losses) == ("fine", 5, 5, 0)
    assert row.score == pytest.approx(np.mean(fine))
    assert row.difference == pytest.approx(np.mean(fine) - np.mean(rough))
    assert (row.low, row.high) == pytest.approx(tuple(ttest_rel(fine, rough).confidence_interval()))
    assert f"{row.low:+.3f} to {row.high:+.3f}" in str(comparison)
    assert comparison.to_arrow()["model"].to_pylist() == ["rough", "fine"]


@pytest.mark.slow
def test_reports_are_paired_by_graph_in_any_order():
    reports = [tg.evaluate(NoisyOracle(2), GRAPHS), tg.evaluate(NoisyOracle(0.5), GRAPHS[::-1])]
    assert tg.compare(reports).differences == tg.compare([NoisyOracle(2), NoisyOracle(0.5)], GRAPHS).differences


def test_models_that_were_evaluated_on_different_graphs_are_refused():
    report = tg.evaluate(NoisyOracle(2), GRAPHS)
    with pytest.raises(tg.InputError, match="not evaluated on the same graphs and configs: chain4"):
        tg.compare([report, NoisyOracle(1)], GRAPHS[:4])


def test_the_kernels_of_one_program_give_no_confidence_interval():
    kernels = [replace(tile_graph(seed), name=f"program_{seed}") for seed in range(4)]
    row = tg.compare([NoisyOracle(9), NoisyOracle(0)], kernels).differences[1]
    assert (row.score, row.graphs) == (1, 4)
    assert math.isnan(row.low)
