"""What a node's state can depend on, and the distinct values that this takes among some configs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.arrays import starts_of

# A **facet** is what one tensor shows of a knob: its options, with those that give the tensor one layout merged.
# The first facets are the whole knobs. A **scope** is a set of facets.
Scope = frozenset[int]

# Codes are renumbered before they pass this many, or a few times the configs, so that a table can list them all.
_CODES = 1 << 13


@dataclass(frozen=True)
class Facets:
    knob: np.ndarray
    starts: np.ndarray  # of each facet's row in `values`
    values: np.ndarray  # for each option of the facet's knob, the facet's value
    counts: np.ndarray  # of each facet's values


@dataclass(frozen=True)
class Settings:
    """A **setting** is one value for each facet of a scope. Only those that some config has are listed."""

    counts: np.ndarray  # (scopes,)
    of_config: np.ndarray  # (scopes, configs): each config's setting
    examples: np.ndarray  # scope by scope, a config that has each setting
    starts: np.ndarray  # of each scope in `examples`

    @classmethod
    def of(cls, scopes: Sequence[Scope], facets: Facets, by_knob: np.ndarray) -> Self:
        """`by_knob` holds the options as (knobs, configs)."""
        configs, counts = np.arange(by_knob.shape[1]), facets.counts.tolist()
        values = {
            facet: facets.values[facets.starts[facet] :].take(by_knob[facets.knob[facet]])
            for facet in frozenset().union(*scopes)
        }
        limit = max(_CODES, 4 * len(configs))
        of_config = np.empty((len(scopes), len(configs)), dtype=np.int32)
        examples = []
        for row, scope in zip(of_config, scopes, strict=True):
            codes, size = np.zeros_like(configs), 1
            for facet in sorted(scope):
                if size * counts[facet] > limit:
                    size = len(_renumber(codes, size, configs, row))
                    codes[:] = row
                codes *= counts[facet]
                codes += values[facet]
                size *= counts[facet]
            examples.append(_renumber(codes, size, configs, row))
        found = np.array([len(listed) for listed in examples])
        return cls(found, of_config, np.concatenate(examples), starts_of(found))


def _renumber(codes: np.ndarray, size: int, configs: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Number the codes that occur from 0 up, into `out`, without a sort. Returns a config that has each."""
    table = np.full(size, -1, dtype=np.int32)
    table[codes] = configs
    present = (table >= 0).nonzero()[0]
    examples = table[present]
    table[present] = configs[: len(present)]
    table.take(codes, out=out, mode="clip")
    return examples
