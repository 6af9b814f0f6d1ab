"""What `calibrate` gains on programs that it was not given: python -m scripts.timing.calibrating"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results.recipes import markdown
from tpugraphs.analytical.target import HARDWARE
from tpugraphs.profiler.timing.chips import shipped_chip
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.fitting import MeasuredTime, MeasurementBatch
from tpugraphs.profiler.traces.recordings import read_recording


def seconds_on(chip, graph):
    """Return a program's estimated time, with its layouts as written.

    Args:
        chip: The chip to estimate for.
        graph: The program.
    """
    return Estimate.of(graph, graph.as_written, chip).seconds


def simulated(tpu):
    """Return a chip whose MXU is 1.6 times as slow as the shipped chip's, and whose HBM is 1.25 times as fast.

    Args:
        tpu: The TPU's generation, such as "v5e".
    """
    chip = shipped_chip(tpu)
    factors = {"row": 1.6, "emulated_row": 1.6, "read": 0.8, "write": 0.8}
    scaled = {name: getattr(chip.rates, name) * factor for name, factor in factors.items()}
    return replace(chip, rates=chip.rates._replace(**scaled))


def errors_on_others(tpu, fitted, others, noise=0.0, seed=0):
    """Return the (2, others) relative errors before and after calibrating to a simulated chip.

    Args:
        tpu: The TPU's generation, such as "v5e".
        fitted: The graphs to calibrate on.
        others: The held-out graphs.
        noise: The standard deviation of the noise in the log times of `fitted`.
        seed: The random seed.
    """
    true = simulated(tpu)
    rng = np.random.default_rng(seed)
    chip = tg.calibrate([(graph, seconds_on(true, graph) * rng.lognormal(0, noise)) for graph in fitted], tpu)
    works = [Estimate.of(graph, graph.as_written, true).kernels.work for graph in others]
    batch = MeasurementBatch.of([MeasuredTime(tpu, work, 1.0) for work in works])
    estimates = np.array([batch.seconds(candidate.rates) for candidate in (shipped_chip(tpu), chip, true)])
    return np.abs(estimates[:2] / estimates[2] - 1)


def held_out_errors(files):
    """Return the leave-one-out errors in log time on traces of one kernel each.

    The shape is (traces, 2, 2): of the kernel and of the program, as shipped and as calibrated on the other traces.

    Args:
        files: The traces.
    """
    errors = []
    for file in files:
        trace = read_recording(file)
        chips = shipped_chip(trace.tpu), tg.calibrate([other for other in files if other != file])
        work = Estimate.of(trace.graph, trace.graph.as_written, chips[0]).kernels.work
        kernel = MeasuredTime(trace.tpu, work, trace.op_seconds[work.node.item()], is_program=False)
        kernels = [MeasurementBatch.of([kernel]).seconds(chip.rates)[0] / kernel.seconds for chip in chips]
        errors.append([kernels, [seconds_on(chip, trace.graph) / trace.program.seconds for chip in chips]])
    return np.abs(np.log(errors))


def _simulated_table(draws=5):
    """Calibrate on ten of the 20 large programs of `whole_programs`, and evaluate on the others."""
    from scripts.timing.whole_programs import PROGRAMS

    graphs = [tg.from_jax(function, *arguments, candidates=1) for _, function, arguments in PROGRAMS.values()]
    rows = []
    for tpu, noise in itertools.product(HARDWARE, (0.0, 0.02)):
        errors = []
        for seed in range(draws):
            shuffled = [graphs[index] for index in np.random.default_rng(seed).permutation(len(graphs))]
            errors.append(errors_on_others(tpu, shuffled[:10], shuffled[10:], noise, seed))
        before, after = np.concatenate(errors, axis=1)
        rows.append([tpu, f"{noise:.0%}", f"{before.mean():.1%}", f"{after.mean():.1%}", f"{after.max():.1%}"])
    return markdown(["simulated chip", "noise", "mean error before", "after", "the worst after"], rows)


def _real_table(folder):
    errors = held_out_errors(sorted(folder.glob("*.xplane.pb")))
    rows = []
    for name, pairs in zip(("kernels", "whole programs"), errors.swapaxes(0, 1), strict=True):
        shipped, calibrated = np.expm1(pairs.mean(axis=0))
        got_worse = int((pairs[:, 1] > pairs[:, 0]).sum())
        rows.append([name, f"{shipped:.1%}", f"{calibrated:.1%}", got_worse])
    return markdown([f"{len(errors)} v4 traces, each held out", "shipped", "calibrated", "traces that got worse"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the real dataset, with the folder `timings`")
    data = parser.parse_args().data
    print(_simulated_table(), flush=True)
    folder = Path(tg.Dataset(data).root) / "timings/traces/v4"
    if not folder.is_dir():
        parser.exit(1, f"The table of measured times needs {folder}.\n")
    print(_real_table(folder))
