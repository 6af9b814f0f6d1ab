"""What the candidates say of each option, where a genetic search made them. It describes the search, not the TPU.

The search keeps what is fast, so a slow option occurs only as often as a mutation brings it back.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.arrays import distinct_rows, numbered, starts_of
from tpugraphs.features.layout import LayoutFeatures
from tpugraphs.graph.knobs import Knobs
from tpugraphs.physics.layout.tensors import CELLS, UNFORCED

POPULARITY_INPUTS = 9

# In even shares: an option that is rarer than the first is suspect, and a layout rarer than the second may be slow.
_SUSPECT, _WEEDED_OUT = 0.4, 0.3
# In log runtime: the cost of a suspect option, by the square of the log of its rarity, and the most that a knob's
# option can cost if the search left it an even share.
_RARITY_COST, _UNNOTICED = 0.1, 1e-3


@dataclass(frozen=True)
class SearchPrior:
    """Each array has a value for each option, numbered through."""

    candidates: Knobs

    @cached_property
    def counts(self) -> np.ndarray:
        """Among the distinct candidates. A last one, which all have, is that of the nodes that never change."""
        knobs = self.candidates
        distinct = knobs.options[distinct_rows(knobs.options)[0]]
        by_knob = zip(distinct.T, knobs.option_counts, strict=True)
        return np.concatenate([*(np.bincount(options, minlength=count) for options, count in by_knob), [len(distinct)]])

    @cached_property
    def shares(self) -> np.ndarray:
        return self.counts.clip(0.5) / self.counts[-1]

    def over_the_knob(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        counts = np.append(self.candidates.option_counts, 1)
        return np.repeat(combine.reduceat(values, starts_of(counts)), counts)

    @cached_property
    def offered(self) -> np.ndarray:
        """How many options of the same knob any candidate has. An even share is one over that."""
        return self.over_the_knob(np.add, self.counts > 0)

    @cached_property
    def costs(self) -> np.ndarray:
        """What an option's rarity alone says that it costs, in log runtime."""
        return _RARITY_COST * np.log(_SUSPECT / (self.shares * self.offered)).clip(0) ** 2 * (self.offered > 1)


@dataclass(frozen=True)
class Popularity:
    """The search prior as `gnn` reads it: a float32 row for each choice. A knob's costs are shared among its sites."""

    inputs: np.ndarray
    room: np.ndarray  # about the most that the choice can cost, or the search would have made it rarer
    suspicion: np.ndarray  # its part of `SearchPrior.costs`

    @classmethod
    def of(cls, prior: SearchPrior, features: LayoutFeatures) -> Self:
        knob = features.knob[features.choice_sites]
        option = starts_of(features.option_counts)[knob] + features.choice_options
        counts, shares, even = prior.counts, prior.shares, prior.shares * prior.offered
        by_layout = _mean_by_layout(features, even[option], counts[option] > 0)
        mutation_rate, most = np.quantile(even[counts > 0], 0.1), prior.over_the_knob(np.maximum, shares)[option]
        inputs = [
            np.log(even[option]) / 2,
            np.log(even[option] / mutation_rate) / 2 - 1,
            np.log(shares[option] / most) / 2,
            *np.log(by_layout.T) / 2,
            most,
            np.full(len(option), np.log(mutation_rate) / 2),
            (features.cells == UNFORCED).all(axis=1),
        ]
        moves, least, sharers = prior.offered[option] > 1, by_layout.min(axis=1), np.bincount(features.knob)[knob]
        room = _UNNOTICED / least * (1 + (_WEEDED_OUT / least) ** 6) / sharers
        suspicion = prior.costs[option] / sharers
        return cls(*(array.astype(np.float32) for array in (np.column_stack(inputs) * moves[:, None], room, suspicion)))


def _mean_by_layout(features: LayoutFeatures, shares: np.ndarray, present: np.ndarray) -> np.ndarray:
    """For each tensor of each choice, the mean share of the options that give it that layout: (choices, 3).

    Such options mostly cost the same, and their mean drifts less than each of them.
    """
    tensors = 3 * features.choice_sites[:, None] + np.arange(3)
    layout = numbered((tensors * (CELLS + 1) + features.cells).ravel())[1]
    totals, options = (np.bincount(layout, np.repeat(values, 3)) for values in (shares, present))
    return (totals / options.clip(1))[layout].reshape(-1, 3)
