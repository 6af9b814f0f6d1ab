"""What `calibrate` gains on programs that it was not given: python -m scripts.timing.calibrating"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results.recipes import markdown
from tpugraphs.profiler.timing.chips import chip_named
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.fitting import Batch, Measured
from tpugraphs.profiler.timing.hardware import HARDWARE
from tpugraphs.profiler.traces.recordings import recorded


def seconds_on(chip, graph):
    return Estimate.of(graph, graph.as_written, chip).seconds


def simulated(tpu):
    """Its matrix unit is 1.6 times as slow as the shipped chip's, and its memory 1.25 times as fast."""
    chip = chip_named(tpu)
    factors = {"row": 1.6, "emulated_row": 1.6, "read": 0.8, "write": 0.8}
    return replace(chip, rates=chip.rates._replace(**{it: getattr(chip.rates, it) * by for it, by in factors.items()}))


def errors_on_others(tpu, given, others, noise=0.0, seed=0):
    """Of each other program, before and after a calibration on those given, whose times are off by about `noise`."""
    true, rng = simulated(tpu), np.random.default_rng(seed)
    chip = tg.calibrate([(graph, seconds_on(true, graph) * rng.lognormal(0, noise)) for graph in given], tpu)
    works = [Estimate.of(graph, graph.as_written, true).kernels.work for graph in others]
    batch = Batch.of([Measured(tpu, work, 1.0) for work in works])
    estimates = np.array([batch.seconds(it.rates) for it in (chip_named(tpu), chip, true)])
    return np.abs(estimates[:2] / estimates[2] - 1)


def left_out_errors(files):
    """In log time, for each trace of one kernel: of it and of the program, as shipped and calibrated on the others."""
    errors = []
    for file in files:
        trace = recorded(file)
        chips = chip_named(trace.tpu), tg.calibrate([other for other in files if other != file])
        work = Estimate.of(trace.graph, trace.graph.as_written, chips[0]).kernels.work
        kernel = Measured(trace.tpu, work, trace.op_seconds[work.node.item()], is_program=False)
        kernels = [Batch.of([kernel]).seconds(chip.rates)[0] / kernel.seconds for chip in chips]
        errors.append([kernels, [seconds_on(chip, trace.graph) / trace.program.seconds for chip in chips]])
    return np.abs(np.log(errors))


def _simulated_table(draws=5):
    """The programs are the 20 large ones of `whole_programs`: ten are given, and the others are judged."""
    from scripts.timing.whole_programs import PROGRAMS

    graphs, rows = [tg.from_jax(function, *arguments, candidates=1) for _, function, arguments in PROGRAMS.values()], []
    for tpu, noise in itertools.product(HARDWARE, (0.0, 0.02)):
        orders = (np.random.default_rng(seed).permutation(len(graphs)) for seed in range(draws))
        drawn = ([graphs[number] for number in order] for order in orders)
        found = [errors_on_others(tpu, it[:10], it[10:], noise, seed) for seed, it in enumerate(drawn)]
        before, after = np.concatenate(found, axis=1)
        rows.append([tpu, f"{noise:.0%}", *(f"{it:.1%}" for it in (before.mean(), after.mean(), after.max()))])
    return markdown(["simulated chip", "noise", "mean error before", "after", "the worst after"], rows)


def _real_table(folder):
    errors = left_out_errors(sorted(folder.glob("*.xplane.pb")))
    rows = [
        [name, *(f"{it:.1%}" for it in np.expm1(found.mean(axis=0))), int((found[:, 1] > found[:, 0]).sum())]
        for name, found in zip(("kernels", "whole programs"), errors.swapaxes(0, 1), strict=True)
    ]
    return markdown([f"{len(errors)} v4 traces, each left out", "shipped", "calibrated", "traces that got worse"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the real dataset, with the folder `timings`")
    data = parser.parse_args().data
    print(_simulated_table(), flush=True)
    if not (folder := Path(tg.Dataset(data).root) / "timings/traces/v4").is_dir():
        parser.exit(1, f"The table of measured times needs {folder}.\n")
    print(_real_table(folder))
