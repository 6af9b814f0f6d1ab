"""A program's time on a chip."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.analytical.target import V3
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import NodeLayouts
from tpugraphs.profiler.timing.chips import Chip, chip_named
from tpugraphs.profiler.timing.counts import Counts, Work
from tpugraphs.profiler.timing.lowering.kernels import Kernels
from tpugraphs.profiler.timing.rates import Rates, Times, kernel_times


@dataclass(frozen=True)
class Estimate:
    kernels: Kernels
    chip: Chip

    @classmethod
    def of(cls, graph: LayoutGraph, config: Mapping[int, NodeLayouts], chip: Chip) -> Self:
        return cls(Kernels.of(graph, config, chip.hardware), chip)

    @classmethod
    def as_written(cls, graph: LayoutGraph) -> Self:
        """On the chip that the dataset was measured on."""
        return cls.of(graph, graph.as_written, chip_named(V3.name))

    @cached_property
    def times(self) -> Times:
        return run_times(self.kernels.work, self.chip.rates)

    @cached_property
    def seconds(self) -> float:
        return self.chip.rates.program + float(np.sum(self.times))


def run_times(work: Work, rates: Rates) -> Times:
    """Of all the runs of each kernel in one run of the program, which pays for one prefetch."""
    once, waits = kernel_times(Counts(*work.counts.T), rates)
    times, waits = Times(*(part * work.runs for part in once)), waits * work.runs.clip(max=1)
    if len(waits):
        times.memory[waits.argmax()] += waits.max()
    return times
