"""What the candidates themselves say, where a genetic search made them. It describes the search, not the TPU.

The search keeps what is fast, so a slow option occurs only as often as a mutation brings it back. Among the
options that it keeps, counts are mostly drift, and say nothing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.knobs import Knobs

# In log runtime: the cost of an option for each factor of e that it is rarer than `_RARE`.
WEIGHT = 0.1
# Shares of the candidates, in units of an even share among a knob's options.
_RARE, _KEPT = 0.3, 0.5
_DISPLACED_DEFAULT = 0.01


@dataclass(frozen=True)
class SearchPrior:
    """Each array has one value for each option of each knob."""

    rarity: np.ndarray
    displaced: np.ndarray  # a cost for forcing nothing, where the search started there and moved away
    kept: np.ndarray  # whether the option is too common to be slow

    @classmethod
    def of(cls, knobs: Knobs) -> Self:
        total = knobs.option_counts.sum()
        counts = np.zeros(total)
        for start, count, options in zip(knobs.option_starts, knobs.option_counts, knobs.options.T, strict=True):
            counts[start : start + count] = np.bincount(options, minlength=count)
        # Options that no candidate has are no part of the search, as in a graph made by `select`.
        knob = np.repeat(np.arange(len(knobs)), knobs.option_counts)
        share = counts.clip(0.5) / len(knobs.options)
        relative = share * np.bincount(knob, counts > 0, len(knobs))[knob]
        forces = (knobs.slots[:, 1::MAX_RANK] >= 0).any(axis=1)
        forced = np.bincount(knobs.choice_options, forces, total + 1)[:-1] > 0
        has_choice = np.bincount(knob, forced, len(knobs))[knob] > 0
        return cls(
            rarity=np.log(_RARE / relative).clip(0),
            displaced=_DISPLACED_DEFAULT * (~forced & has_choice) * (1 - 2 * share).clip(0),
            kept=relative > _KEPT,
        )

    @property
    def costs(self) -> np.ndarray:
        return WEIGHT * self.rarity + self.displaced


def add_search_prior(scores: np.ndarray, knobs: Knobs, share: float, candidates: int | None = None) -> None:
    """Add this share of each config's cost to `scores`, as the first `candidates` configs price it."""
    costs = share * SearchPrior.of(knobs.with_options(knobs.options[:candidates])).costs
    for start, options in zip(knobs.option_starts, knobs.options.T, strict=True):
        scores += costs[start:].take(options)
