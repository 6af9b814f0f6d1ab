"""Which validation's weights are kept, and when validation has stopped improving.

The functions take the selecting graphs' mean at each validation so far: `taus`, or the `merits` that select, which for
tile are negative top-5 slowdowns.
"""

import math

import numpy as np

# How far one graph's tau moves by chance from step to step. The same is taken for its top-5 slowdown.
_TAU_NOISE = 0.03
# Validation has reached a plateau once this share of a recipe's steps gains less than this on all before.
_PLATEAU_SHARE = 0.25
_MIN_GAIN = 0.002


def chance_margin(graphs: int) -> float:
    """Return the difference in a mean tau that may be chance.

    Args:
        graphs: How many graphs the mean is over.

    Returns:
        A difference in tau.
    """
    return _TAU_NOISE / math.sqrt(max(graphs, 1))


def last_best(merits: np.ndarray) -> int:
    """Find the best validation.

    Args:
        merits: (validations,), one at least.

    Returns:
        The index of the last of the best.
    """
    return len(merits) - 1 - int(np.argmax(merits[::-1]))


def last_unless_beaten(merits: np.ndarray, graphs: int) -> int:
    """Prefer the last weights, which know the training graphs best.

    Args:
        merits: (validations,), one at least.
        graphs: How many graphs select.

    Returns:
        The last index, or that of the best if it leads by more than chance.
    """
    return len(merits) - 1 if merits[-1] >= merits.max() - chance_margin(graphs) else last_best(merits)


def validations_since_best(merits: np.ndarray) -> int:
    """Count toward the user's `patience`.

    Args:
        merits: (validations,), one at least.

    Returns:
        How many came after the first of the best.
    """
    return len(merits) - 1 - int(merits.argmax())


def has_plateaued(taus: np.ndarray, validations: int) -> bool:
    """Tell whether an open-ended training has stopped improving.

    Args:
        taus: (validations so far,).
        validations: How many there are within the recipe's steps.

    Returns:
        Whether the last few gained next to nothing on those before.
    """
    recent = math.ceil(_PLATEAU_SHARE * validations)
    if len(taus) <= recent:
        return False
    return taus[-recent:].max() < taus[:-recent].max() + _MIN_GAIN
