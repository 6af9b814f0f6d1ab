"""Which validation's weights are kept, and when validation has stopped improving.

Each function takes `taus`: the selecting graphs' mean tau at each validation so far.
"""

import math

import numpy as np

# How far one graph's tau moves by chance from step to step.
_TAU_NOISE = 0.03
# Validation has reached a plateau after so many in a row that gain less than this on all before.
_PLATEAU_VALIDATIONS = 5
_MIN_GAIN = 0.002


def chance_margin(graphs: int) -> float:
    """Return the difference in a mean tau that may be chance.

    Args:
        graphs: How many graphs the mean is over.

    Returns:
        A difference in tau.
    """
    return _TAU_NOISE / math.sqrt(max(graphs, 1))


def last_best(taus: np.ndarray) -> int:
    """Find the best validation.

    Args:
        taus: (validations,), one at least.

    Returns:
        The index of the last of the best.
    """
    return len(taus) - 1 - int(np.argmax(taus[::-1]))


def last_unless_beaten(taus: np.ndarray, graphs: int) -> int:
    """Prefer the last weights, which know the training graphs best.

    Args:
        taus: (validations,), one at least.
        graphs: How many graphs select.

    Returns:
        The last index, or that of the best if it leads by more than chance.
    """
    return len(taus) - 1 if taus[-1] >= taus.max() - chance_margin(graphs) else last_best(taus)


def validations_since_best(taus: np.ndarray) -> int:
    """Count toward the user's `patience`.

    Args:
        taus: (validations,), one at least.

    Returns:
        How many came after the first of the best.
    """
    return len(taus) - 1 - int(taus.argmax())


def has_plateaued(taus: np.ndarray) -> bool:
    """Tell whether an open-ended training has stopped improving.

    Args:
        taus: (validations,).

    Returns:
        Whether the last few gained next to nothing on those before.
    """
    if len(taus) <= _PLATEAU_VALIDATIONS:
        return False
    return taus[-_PLATEAU_VALIDATIONS:].max() < taus[:-_PLATEAU_VALIDATIONS].max() + _MIN_GAIN
