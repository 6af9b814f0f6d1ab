"""Rates fitted to measured times."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import least_squares

from tpugraphs.profiler.timing.counts import Counts, Work
from tpugraphs.profiler.timing.hardware import HARDWARE
from tpugraphs.profiler.timing.rates import PEAKS, Rates, kernel_times

# In log time. An error beyond this counts by its size and not its square, so one odd choice of tiles moves little.
USUAL_ERROR = 0.1
# How far a rate is expected to lie from where the fit starts, in its log. A peak is known better than a round figure.
_SPREADS = np.array([0.25 if name in PEAKS else 0.7 for name in Rates._fields])
# Most kernels read as much as they write, and say little of which is slower. The two are the first of the rates.
_READS_FROM_WRITES = 0.15


class Measured(NamedTuple):
    chip: str
    work: Work
    seconds: float
    weight: float = 1.0
    is_program: bool = True  # or else one kernel within a program
    has_kernels: bool = True  # or else the time of a program outside its kernels


@dataclass(frozen=True)
class Batch:
    """Measurements on one chip, with all their kernels in one table."""

    counts: Counts
    runs: np.ndarray
    owner: np.ndarray
    is_program: np.ndarray
    has_kernels: np.ndarray

    @classmethod
    def of(cls, measured: Sequence[Measured]) -> Self:
        counts = np.concatenate([each.work.counts for each in measured])
        owner = np.arange(len(measured)).repeat([len(each.work.runs) for each in measured])
        runs = np.concatenate([each.work.runs for each in measured])
        kinds = np.array([(each.is_program, each.has_kernels) for each in measured])
        return cls(Counts(*counts.T.copy()), runs, owner, *kinds.T)

    def seconds(self, rates: Rates) -> np.ndarray:
        times, waits = kernel_times(self.counts, rates)
        prefetch = np.zeros(len(self.is_program))
        np.maximum.at(prefetch, self.owner, waits * self.runs.clip(max=1))
        kernels = np.bincount(self.owner, np.sum(times, axis=0) * self.runs, len(prefetch))
        return kernels * self.has_kernels + (rates.program + prefetch) * self.is_program


def fitted(
    measured: Sequence[Measured],
    start: Mapping[str, Rates],
    free: Collection[str] = Rates._fields,
    beyond_peaks: float = 1.0,
    usual_error: float = USUAL_ERROR,
) -> dict[str, Rates]:
    """`start`, with one factor on each `free` rate of all its chips, up to `beyond_peaks` times the published speed."""
    by_chip = {chip: found for chip in start if (found := [each for each in measured if each.chip == chip])}
    batches = {chip: Batch.of(found) for chip, found in by_chip.items()}
    ordered = [each for found in by_chip.values() for each in found]
    seconds, weights = np.array([(each.seconds, each.weight) for each in ordered]).reshape(-1, 2).T
    is_free = np.array([name in free for name in Rates._fields])

    def of_all(free_logs: np.ndarray) -> np.ndarray:
        logs = np.zeros(len(is_free))
        logs[is_free] = free_logs
        return logs

    def scaled(logs: np.ndarray) -> dict[str, Rates]:
        return {chip: Rates(*(np.array(rates) * np.exp(logs)).tolist()) for chip, rates in start.items()}

    def residuals(free_logs: np.ndarray) -> np.ndarray:
        rates = scaled(logs := of_all(free_logs))
        errors = np.log(np.concatenate([batch.seconds(rates[chip]) for chip, batch in batches.items()]) / seconds)
        errors /= usual_error
        softened = errors * np.sqrt(2 / (np.sqrt(1 + errors**2) + 1))
        apart = (logs[0] - logs[1]) / _READS_FROM_WRITES * is_free[:2].all()
        return np.concatenate([softened * np.sqrt(weights), logs / _SPREADS, [apart]])

    if not ordered or not is_free.any():
        return dict(start)
    rooms = [max(_room(name, chip, rates) for chip, rates in start.items()) for name in Rates._fields]
    lowest = np.array(rooms)[is_free] - np.log(beyond_peaks)
    first = np.maximum(0, lowest + 0.01)
    return scaled(of_all(least_squares(residuals, first, bounds=(lowest, np.inf), ftol=1e-5).x))


def _room(name: str, chip: str, rates: Rates) -> float:
    """The log of the lowest factor that keeps a rate within its peak."""
    return (
        float(np.log(getattr(Rates.published(HARDWARE[chip]), name) / getattr(rates, name)))
        if name in PEAKS
        else -np.inf
    )


def fitted_to_all(measured: Sequence[Measured]) -> dict[str, Rates]:
    """First what all chips reach of their published rates, and from there each chip's own."""
    typical = fitted(measured, {name: Rates.published(hardware) for name, hardware in HARDWARE.items()})
    return {chip: fitted(measured, {chip: rates})[chip] for chip, rates in typical.items()}
