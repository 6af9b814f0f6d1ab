"""Between a scorer's scores, log runtimes and times."""

import numpy as np

# Past these log ratios a time goes on along the tangent, so that scores of any scale keep their order.
_LOWEST, _HIGHEST = -3.0, 5.0
# A scorer whose spread is this far from that of the measurements may not be in log runtime at all.
_OFF_SCALE = 4
_LOG_CHANCE_OFF_SCALE = -3.0
# One whose correlation with them is below this may be best left out.
_CONTRARY = -0.3
_LOG_CHANCE_USELESS = -8.0


def to_times(logs: np.ndarray) -> np.ndarray:
    near = np.clip(logs, _LOWEST, _HIGHEST)
    return np.exp(near) * (1 + logs - near)


def to_logs(times: np.ndarray) -> np.ndarray:
    """The inverse of `to_times`.

    >>> to_logs(to_times(np.array([-9.0, 0.5, 900.0]))).round(9).tolist()
    [-9.0, 0.5, 900.0]
    """
    near = np.clip(times, np.exp(_LOWEST), np.exp(_HIGHEST))
    return np.log(near) + times / near - 1


def scales(scores: np.ndarray, runtimes: np.ndarray) -> list[tuple[float, float]]:
    """The factors that may turn these scores into log runtimes, each with the log of its chance."""
    logs, factors = np.log(runtimes), [(1.0, 0.0)]
    if logs.std() > 1e-9 and scores.std() > 1e-12:
        ratio = float(logs.std() / scores.std())
        if not 1 / _OFF_SCALE < ratio < _OFF_SCALE:
            factors.append((ratio, _LOG_CHANCE_OFF_SCALE))
        if np.corrcoef(scores, logs)[0, 1] < _CONTRARY:
            factors.append((0.0, _LOG_CHANCE_USELESS))
    return factors
