"""Counting each measured program, fitting without each kind in turn, and the factors that are left."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from scripts.timing.sources import KERNELS, NEVER_FITTED, Source
from tpugraphs._base.errors import RankingWarning
from tpugraphs.profiler.memory.peak import memory_of
from tpugraphs.profiler.timing.counts import Counts, Work
from tpugraphs.profiler.timing.fitting import Batch, Measured, fitted_to_all
from tpugraphs.profiler.timing.hardware import HARDWARE
from tpugraphs.profiler.timing.lowering.kernels import Kernels

# A thousand shapes of one op say little more than 25 do.
_MOST_COUNTED = 25


class Counted(NamedTuple):
    source: Source
    work: Work
    roofline: float  # the whole program's FLOPs, or its arguments and results, at the peak
    kernel_roofline: float  # the same for each of the model's kernels, summed

    @property
    def kind(self):
        return self.source.chip, self.source.kind

    @property
    def share(self):
        """The kernels of a trace count by their time."""
        return self.source.seconds * self.source.occurrences if self.source.table == KERNELS else 1.0

    def measured(self, weight=1.0):
        return Measured(self.source.chip, self.work, self.source.seconds, weight, self.source.is_program)


def counted(source, graph=None):
    with warnings.catch_warnings(action="ignore", category=RankingWarning):
        graph = graph or source.graph()
    hardware = HARDWARE[source.chip]
    kernels = Kernels.of(graph, graph.as_written, hardware)
    counts, runs, byte = Counts(*kernels.work.counts.T), kernels.work.runs, 1 / hardware.target.bytes_per_second
    multiplying = counts.useful_rows * hardware.row_seconds
    moving = (counts.read_bytes + counts.written_bytes + counts.near_bytes) * byte
    outside = moving @ runs if kernels.dataflow.is_compiled else memory_of(kernels).least * byte
    rooflines = max(multiplying @ runs, outside), np.maximum(multiplying, moving) @ runs
    return Counted(source._replace(graph=None), kernels.work, *rooflines)


def to_fit(rows):
    """By kind. Programs of a kind weigh the root of their number, and kernels the root of their share of the time."""
    groups, traced = defaultdict(list), defaultdict(float)
    for row in rows:
        counts = Counts(*row.work.counts.T)
        if row.source.table not in NEVER_FITTED and counts.launches.any() and not counts.unknown.any():
            groups[row.kind, row.source.table].append(row)
            traced[row.source.chip, row.source.table] += row.share
    weighted = defaultdict(list)
    for (kind, table), group in groups.items():
        total = sum(row.share for row in group)
        number = _MOST_COUNTED * total / traced[kind[0], table] if table == KERNELS else min(total, _MOST_COUNTED)
        weighted[kind] += [row.measured(np.sqrt(number) * row.share / total) for row in group]
    return dict(weighted)


def rates_without(kinds, left_out=None):
    return fitted_to_all([each for kind, measured in kinds.items() if kind != left_out for each in measured])


def estimates(rows, rates):
    """`rates` has those for each row's kind."""
    seconds, by_kind = np.zeros(len(rows)), defaultdict(list)
    for number, row in enumerate(rows):
        by_kind[row.kind].append(number)
    for kind, numbers in by_kind.items():
        seconds[numbers] = Batch.of([rows[number].measured() for number in numbers]).seconds(rates[kind][kind[0]])
    return seconds


def factors(rows, seconds):
    ratios = np.maximum(seconds, 1e-12) / [row.source.seconds for row in rows]
    return np.maximum(ratios, 1 / ratios)


def median(rows, values):
    return float(np.quantile(values, 0.5, weights=[row.share for row in rows], method="inverted_cdf"))
