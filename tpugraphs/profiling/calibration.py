"""A chip's rates, fitted to a user's own measurements and judged on those left out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tpugraphs.graph.graphs import Graph
from tpugraphs.io.atomic import PathLike
from tpugraphs.profiling.evidence import Evidence, Timed
from tpugraphs.timing.calibrations import Calibration, Error
from tpugraphs.timing.chips import Chip, chip_of
from tpugraphs.timing.fitting import USUAL_ERROR, Batch, Measured, fitted, telling
from tpugraphs.timing.rates import PEAKS, Rates

_FEWEST_PROGRAMS, _MOST_FOLDS = 3, 10
# Published peaks disagree by a tenth, and the counts can be too high. Beyond this factor, the measurement is at fault.
_BEYOND_PEAKS = 2.0
# How far the rates go from the start toward the fit, in their logs: the first that does no harm to programs left out.
_STEPS = (1.0, 0.5, 0.0)
_NO_HARM = 0.002
_LEAST_MOVE = 0.005
# The usual error counts as this many measurements, so that a few which the fit matches by chance get no more trust.
_USUAL_COUNTS_AS = 2
_OF_THE_START = {"program", "prefetch"}


def calibrate(
    measured: PathLike | Iterable[PathLike | tuple[Graph | PathLike, float]], tpu: str | PathLike | Chip | None = None
) -> Chip:
    """Fit a chip's rates to XProf's traces, or to (graph, seconds) pairs, which need `tpu`.

    The fit starts from `tpu`: a name, a chip or its file. It moves only the rates that the measurements say something
    of, and only as far as programs that are left out of it get no worse. Give the result to `profile` as `tpu`.
    """
    evidence = Evidence(measured, None if tpu is None else chip_of(tpu))
    chip, programs = evidence.start, evidence.programs
    fit, folds = _fit(programs, chip), min(len(programs), _MOST_FOLDS) * (len(programs) >= _FEWEST_PROGRAMS)
    without = [_fit([it for i, it in enumerate(programs) if i % folds != fold], chip) for fold in range(folds)] or [fit]
    misses = {step: _misses(programs, [_toward(chip.rates, rates, step) for rates in without]) for step in _STEPS}
    step = next(step for step in _STEPS if not folds or _mean(misses[step]) <= _mean(misses[0]) + _NO_HARM)
    rates = _toward(chip.rates, fit, step)
    errors = tuple(Error(of, len(it), _factor(it), _factor(misses[step][of])) for of, it in misses[0].items())
    notes = (*_of_step(step, misses[1]), *_of_peaks(chip, rates), *evidence.notes)
    done = Calibration(chip.rates, chip.calibration is None, len(programs), folds, errors, notes)
    return replace(chip, rates=rates, calibration=done)


def _fit(programs: Sequence[Timed], chip: Chip) -> Rates:
    """The more the measurements scatter around a first fit, the less they move the second."""
    measured, starts = [it for each in programs for it in each.to_fit], [it for each in programs for it in each.starts]
    start, free = {chip.name: chip.rates}, telling(measured, chip.rates)
    first = fitted(measured, start, free, _BEYOND_PEAKS)[chip.name]
    second = fitted(measured, start, free, _BEYOND_PEAKS, _scatter(measured, first))
    if starts:
        second = fitted(starts, second, _OF_THE_START.intersection(telling(starts, second[chip.name])))
    return second[chip.name]


def _scatter(measured: Sequence[Measured], rates: Rates) -> float:
    """The standard deviation of the errors in log time, from their median, which a few wild ones do not move."""
    sizes, weights = _log_errors(measured, rates), np.array([it.weight for it in measured])
    order = np.argsort(sizes)
    median = sizes[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]
    return float(np.average([1.48 * median, USUAL_ERROR], weights=[weights.sum(), _USUAL_COUNTS_AS]))


def _toward(start: Rates, fit: Rates, step: float) -> Rates:
    factors = [(new / old) ** step if old else 1.0 for old, new in zip(start, fit, strict=True)]
    return Rates(*(old * it if abs(it - 1) > _LEAST_MOVE else old for old, it in zip(start, factors, strict=True)))


def _misses(programs: Sequence[Timed], by_fold: Sequence[Rates]) -> dict[str, list[float]]:
    """Each program's mean error in log time, as a whole and of its kernels, under the rates of its fold."""
    misses: dict[str, list[float]] = {"whole programs": [], "kernels": []}
    for number, program in enumerate(programs):
        for found, measured in zip(misses.values(), (program.wholes, program.kernels), strict=True):
            if measured:
                errors = _log_errors(measured, by_fold[number % len(by_fold)])
                found.append(float(np.average(errors, weights=[it.weight for it in measured])))
    return {of: found for of, found in misses.items() if found}


def _log_errors(measured: Sequence[Measured], rates: Rates) -> np.ndarray:
    return np.abs(np.log(Batch.of(measured).seconds(rates) / [it.seconds for it in measured]))


def _mean(misses: dict[str, list[float]]) -> float:
    return float(np.concatenate(list(misses.values())).mean())


def _factor(misses: list[float]) -> float:
    return float(np.expm1(np.mean(misses)))


def _of_step(step: float, of_the_fit: dict[str, list[float]]) -> list[str]:
    errors = " and ".join(f"{_factor(found):.1%} on {of}" for of, found in of_the_fit.items())
    outcome = "go only half of the way, which was chosen on those same programs" if step else "stay as they were"
    return [f"The full fit did worse on the programs left out, with {errors}. So the rates {outcome}."] * (step < 1)


def _of_peaks(chip: Chip, rates: Rates) -> list[str]:
    published = Rates.published(chip.hardware)
    faster = [name for name in PEAKS if getattr(rates, name) < 0.95 * getattr(published, name)]
    return [f"Faster than the published peak: {', '.join(faster)}. Check that the times are of this chip."] * bool(
        faster
    )
