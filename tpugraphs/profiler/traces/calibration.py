"""A chip's rates, fitted to a user's own measurements and judged on those left out."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tpugraphs._base.atomic import PathLike
from tpugraphs.graph.graphs import Graph
from tpugraphs.profiler.timing.calibrations import Calibration, Error
from tpugraphs.profiler.timing.chips import Chip, chip_of
from tpugraphs.profiler.timing.fitting import Measured
from tpugraphs.profiler.timing.rates import PEAKS, Rates
from tpugraphs.profiler.timing.refitting import log_errors, refitted, scatter
from tpugraphs.profiler.traces.evidence import Evidence, Timed

_FEWEST_PROGRAMS, _MOST_FOLDS = 3, 10
# In log time: a loss on programs left out that is too small to count, and the scatter of a fit that explains its times.
_NO_HARM, _EXPLAINED = 0.005, 0.15
_STANDARD_ERRORS = 2
_OF_THE_START = ("program", "prefetch")

# For each program, its mean error in log time as a whole and of its kernels; NaN where that was not measured.
Misses = np.ndarray
_JUDGED = ("whole programs", "kernels")


def calibrate(
    measured: PathLike | Iterable[PathLike | tuple[Graph | PathLike, float]], tpu: str | PathLike | Chip | None = None
) -> Chip:
    """Fit a chip's rates to XProf's traces, or to (graph, seconds) pairs, which need `tpu`.

    The fit starts from `tpu`: a name, a chip or its file. It moves only the rates that the measurements say something
    of, and is kept only if it does no harm to programs left out of it. Give the result to `profile` as `tpu`.
    """
    evidence = Evidence(measured, None if tpu is None else chip_of(tpu))
    chip, programs, notes = evidence.start, evidence.programs, []
    judged = [program for program in programs if not program.is_minor]
    folds = min(len(judged), _MOST_FOLDS) if len(judged) >= _FEWEST_PROGRAMS else 0
    fits = _fits(programs, chip)
    by_fold = [_fits([it for it in programs if it not in judged[fold::folds]], chip) for fold in range(folds)] or [fits]
    misses = [_misses(judged, rates) for rates in zip(*by_fold, strict=True)]
    helping = (_helps(misses[-1], *it, programs) for it in zip(misses, fits, strict=True))
    chosen = next((number for number, helps in enumerate(helping) if helps), -1) if folds else 0
    if chosen:
        notes.append(_refusal(_errors(misses[-1], misses[0]), fits[chosen] == chip.rates))
    notes += _of_peaks(chip, fits[chosen]) + evidence.notes
    errors = _errors(misses[-1], misses[chosen])
    done = Calibration(chip.rates, chip.calibration is None, len(programs), folds, errors, tuple(notes))
    return replace(chip, rates=fits[chosen], calibration=done)


def _fits(programs: Sequence[Timed], chip: Chip) -> tuple[Rates, Rates, Rates]:
    """Three choices: all rates fitted, only those of a program's start, and none."""
    starts = [start for program in programs for start in program.starts]
    kernels = refitted(_to_fit(programs), chip.rates)
    return refitted(starts, kernels, _OF_THE_START), refitted(starts, chip.rates, _OF_THE_START), chip.rates


def _to_fit(programs: Sequence[Timed]) -> list[Measured]:
    return [measured for program in programs for measured in program.to_fit]


def _misses(programs: Sequence[Timed], by_fold: Sequence[Rates]) -> Misses:
    def mean(measured: list[Measured], rates: Rates) -> float:
        weights = [it.weight for it in measured]
        return float(np.average(log_errors(measured, rates), weights=weights)) if measured else np.nan

    with_rates = zip(programs, itertools.cycle(by_fold))
    return np.array([[mean(program.wholes, rates), mean(program.kernels, rates)] for program, rates in with_rates])


def _helps(before: Misses, after: Misses, rates: Rates, programs: Sequence[Timed]) -> bool:
    """Where the times scatter in a way that no rates explain, a small gain is luck, and the next program would lose."""
    gains = np.nanmean(before - after, axis=1)
    luck = _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
    is_explained = scatter(_to_fit(programs), rates) <= _EXPLAINED
    return bool(gains.mean() >= (-_NO_HARM if is_explained else luck))


def _errors(before: Misses, after: Misses) -> tuple[Error, ...]:
    return tuple(
        Error(of, count, *(float(np.expm1(np.nanmean(it[:, column]))) for it in (before, after)))
        for column, of in enumerate(_JUDGED)
        if (count := int(np.isfinite(before[:, column]).sum()))
    )


def _refusal(errors: tuple[Error, ...], keeps_all: bool) -> str:
    found = " and ".join(f"{error.after:.1%} on {error.of}" for error in errors)
    kept = "they stay as they were" if keeps_all else "only those of a program's start moved"
    return f"A fit of all the rates was not clearly better on the programs left out, with {found}. So {kept}."


def _of_peaks(chip: Chip, rates: Rates) -> list[str]:
    published = Rates.published(chip.hardware)
    faster = ", ".join(name for name in PEAKS if getattr(rates, name) < 0.95 * getattr(published, name))
    return [f"Faster than the published peak: {faster}. Check that the times are of this chip."] * bool(faster)
