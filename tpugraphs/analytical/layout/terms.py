"""The named terms of a program's runtime that depend on its layouts.

Runs store these names, and users see them. "matrix unit" is time on the MXU, and "vector unit" is time on the VPU.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tpugraphs.analytical.layout.matmuls import INPUT, KERNEL, OUTPUT
from tpugraphs.analytical.layout.situations import Situations
from tpugraphs.analytical.target import Target

# Now and then the compiler applies a hint that these rules override. A trace of that cost breaks ties against it.
_OVERRIDDEN_WEIGHT = 1e-6
# JAX forces a layout by a copy into it and a copy out of it, which the compiler cancels most of the time.
_DETOUR_WEIGHT = 0.2


@dataclass(frozen=True)
class LayoutTerm:
    """One part of the runtime of a layout config.

    Attributes:
        seconds: Computes the (situations,) seconds in one execution of the program.
        weight: The share of those seconds that counts toward the runtime.
        is_copy: Whether the time is spent on moving data from one layout to another.
        since: The first revision of the analytical model that counts the term.
    """

    seconds: Callable[[Situations], np.ndarray]
    weight: float = 1.0
    is_copy: bool = False
    since: int = 1


LAYOUT_TERMS = {
    "padded traffic": LayoutTerm(lambda batch: batch.region_seconds(batch.regions.traffic)),
    "copies of arguments and results": LayoutTerm(
        lambda batch: batch.region_seconds(batch.regions.copies), is_copy=True
    ),
    "matrix unit": LayoutTerm(lambda batch: batch.mxu_seconds(batch.used[OUTPUT], batch.packs_taps)),
    "reshapes": LayoutTerm(lambda batch: batch.reshape_seconds, is_copy=True),
    "copies of outputs": LayoutTerm(lambda batch: batch.copies[OUTPUT], is_copy=True),
    "copies of operands": LayoutTerm(lambda batch: batch.copies[INPUT] + batch.copies[KERNEL], is_copy=True),
    "overridden outputs": LayoutTerm(lambda batch: batch.overridden[OUTPUT] * batch.is_matmul, _OVERRIDDEN_WEIGHT),
    "overridden operands": LayoutTerm(
        lambda batch: (batch.overridden[INPUT] + batch.overridden[KERNEL]) * batch.is_matmul, _OVERRIDDEN_WEIGHT
    ),
    "overridden reshapes": LayoutTerm(
        lambda batch: batch.overridden.sum(axis=0) * ~batch.is_matmul, _OVERRIDDEN_WEIGHT
    ),
    "detours of outputs": LayoutTerm(lambda batch: batch.detours[OUTPUT], _DETOUR_WEIGHT),
    "detours of inputs": LayoutTerm(lambda batch: batch.detours[INPUT], _DETOUR_WEIGHT),
    "detours of kernels": LayoutTerm(lambda batch: batch.detours[KERNEL], _DETOUR_WEIGHT),
    "vector unit": LayoutTerm(lambda batch: batch.vpu_seconds, since=2),
}


def term_weights(target: Target) -> np.ndarray:
    """Return the weight of each term. A term that is newer than a run's revision has the weight 0.

    Args:
        target: The chip, with the run's revision.

    Returns:
        (terms,) weights, in the order of `LAYOUT_TERMS`.
    """
    return np.array([term.weight if term.since <= target.revision else 0.0 for term in LAYOUT_TERMS.values()])


def term_seconds(situations: Situations) -> np.ndarray:
    """Compute every term, before its weight.

    Args:
        situations: Some sites, each under a config.

    Returns:
        (situations, terms) seconds, in the order of `LAYOUT_TERMS`.
    """
    return np.array([term.seconds(situations) for term in LAYOUT_TERMS.values()]).T
