"""One chip's rates, fitted again to a few measurements whose quality is not known."""

from collections.abc import Collection, Sequence

import numpy as np

from tpugraphs.profiler.timing.fitting import USUAL_ERROR, Batch, Measured, fitted
from tpugraphs.profiler.timing.rates import Rates

# Published peaks disagree by a tenth, and the counts can be too high. Beyond this factor, the measurement is at fault.
_BEYOND_PEAKS = 2.0
# A smaller change in a time is lost in the model's own error, and a smaller one in a rate is not worth telling.
_SHOWS, _LEAST_MOVE = 0.05, 0.005
# The usual error counts as this many measurements, so that a few which the fit matches by chance get no more trust.
_USUAL_COUNTS_AS = 2
_WILD_ERROR = np.log(2)
_FAR_OFF, _LEFT_BY_A_COMMON_FACTOR = 2.0, 0.25
_MOST_ROUNDS, _SETTLED = 6, 0.15


def refitted(measured: Sequence[Measured], start: Rates, among: Collection[str] = Rates._fields) -> Rates:
    """Rates of which the measurements say nothing are exactly those of `start`.

    The first fit trusts them as usual. The more they scatter around one fit, the less they move the next.
    """
    if not measured:
        return start
    chip, error = measured[0].chip, USUAL_ERROR
    free = [name for name in _telling(measured, start) if name in among]
    level = _levelled(measured, start, free)
    for _ in range(_MOST_ROUNDS):
        rates = fitted(measured, {chip: level}, free, _BEYOND_PEAKS, error)[chip]
        error, before = scatter(measured, rates), error
        if abs(np.log(error / before)) < _SETTLED:
            break
    return Rates(*(new if abs(new - old) > _LEAST_MOVE * old else old for old, new in zip(start, rates, strict=True)))


def _levelled(measured: Sequence[Measured], rates: Rates, free: Collection[str]) -> Rates:
    """Where nearly all times are far off by one factor, the fit starts from the free rates with that factor on them."""
    factor = float(np.median([it.seconds for it in measured] / Batch.of(measured).seconds(rates)))
    scaled = rates._replace(**{name: getattr(rates, name) * factor for name in free})
    is_common = log_errors(measured, scaled).mean() < _LEFT_BY_A_COMMON_FACTOR * log_errors(measured, rates).mean()
    return scaled if is_common and factor > _FAR_OFF else rates


def log_errors(measured: Sequence[Measured], rates: Rates) -> np.ndarray:
    return np.abs(np.log(Batch.of(measured).seconds(rates) / [it.seconds for it in measured]))


def scatter(measured: Sequence[Measured], rates: Rates) -> float:
    """The standard deviation of the errors in log time, from their mean size."""
    weights = [it.weight for it in measured]
    size = np.average(log_errors(measured, rates).clip(max=_WILD_ERROR), weights=weights)
    return float(np.average([np.sqrt(np.pi / 2) * size, USUAL_ERROR], weights=[sum(weights), _USUAL_COUNTS_AS]))


def _telling(measured: Sequence[Measured], rates: Rates) -> list[str]:
    """The rates of which these measurements say something: were one twice as slow, a measurement would show it."""
    batch = Batch.of(measured)
    now = batch.seconds(rates)
    slower = {name: batch.seconds(rates._replace(**{name: 2 * rate})) for name, rate in rates._asdict().items()}
    return [name for name, seconds in slower.items() if (seconds > now * (1 + _SHOWS)).any()]
