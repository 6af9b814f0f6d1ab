"""The kinds of time that layouts bear on, by name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tpugraphs.analytical.layout.matmuls import INPUT, KERNEL, OUTPUT
from tpugraphs.analytical.layout.sites import Situations
from tpugraphs.analytical.target import Target


@dataclass(frozen=True)
class Term:
    seconds: Callable[[Situations], np.ndarray]
    weight: float = 1.0  # the share of them that is paid
    is_copy: bool = False
    since: int = 1  # the first revision of the physics that pays it


LAYOUT_TERMS = {
    "padded traffic": Term(lambda it: it.charged(it.regions.traffic)),
    "copies of arguments and results": Term(lambda it: it.charged(it.regions.copies), is_copy=True),
    "matrix unit": Term(lambda it: it.mxu_seconds(it.used[OUTPUT], it.packs_taps)),
    "reshapes": Term(lambda it: it.reshape_seconds, is_copy=True),
    "copies of outputs": Term(lambda it: it.copies[OUTPUT], is_copy=True),
    "copies of operands": Term(lambda it: it.copies[INPUT] + it.copies[KERNEL], is_copy=True),
    # Now and then the compiler applies a hint that these rules override. A trace of that cost breaks ties against it.
    "overridden outputs": Term(lambda it: it.overridden[OUTPUT] * it.is_matmul, 1e-6),
    "overridden operands": Term(lambda it: (it.overridden[INPUT] + it.overridden[KERNEL]) * it.is_matmul, 1e-6),
    "overridden reshapes": Term(lambda it: it.overridden.sum(axis=0) * ~it.is_matmul, 1e-6),
    # JAX forces a layout by a copy into it and out of it, which the compiler cancels most of the time.
    "detours of outputs": Term(lambda it: it.detours[OUTPUT], 0.2),
    "detours of inputs": Term(lambda it: it.detours[INPUT], 0.2),
    "detours of kernels": Term(lambda it: it.detours[KERNEL], 0.2),
    "vector unit": Term(lambda it: it.vector_seconds, since=2),
}


def term_weights(target: Target) -> np.ndarray:
    """The share of each term that is paid. A run pays nothing for a term that is newer than it.

    Args:
        target: The chip, with the run's revision.
    """
    return np.array([term.weight if term.since <= target.revision else 0.0 for term in LAYOUT_TERMS.values()])


def term_seconds(given: Situations) -> np.ndarray:
    """Before their weights: (situations, terms)."""
    return np.array([term.seconds(given) for term in LAYOUT_TERMS.values()]).T
