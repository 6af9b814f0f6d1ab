"""What the candidates say of each option, where a genetic search made them. It describes the search, not the TPU.

The search keeps what is fast, so a slow option occurs only as often as a mutation brings it back.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import distinct_rows, numbered, starts_of
from tpugraphs.analytical.layout.choices import Choices
from tpugraphs.analytical.layout.matmuls import INPUT, KERNEL, OUTPUT
from tpugraphs.analytical.layout.tensors import CELLS, UNFORCED
from tpugraphs.graph.knobs import Knobs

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


class _Shares:
    """How common each choice is. All but `share` and `most` count in even shares."""

    def __init__(self, prior: SearchPrior, choices: Choices) -> None:
        even, present = prior.shares * prior.offered, prior.counts > 0
        self.share, self.even = prior.shares[choices.option], even[choices.option]
        self.most = prior.over_the_knob(np.maximum, prior.shares)[choices.option]
        self.mutation_rate = np.full(len(self.even), np.quantile(even[present], 0.1))
        self.forces_nothing = (choices.cells == UNFORCED).all(axis=1)
        # The options that give a tensor one layout mostly cost the same, and their mean drifts less than each of them.
        tensors = 3 * choices.site[:, None] + np.arange(3)
        layout = numbered((tensors * (CELLS + 1) + choices.cells).ravel())[1]
        totals, options = (np.bincount(layout, np.repeat(each, 3)) for each in (self.even, present[choices.option]))
        self.by_layout = (totals / options.clip(1))[layout].reshape(-1, 3).T


PRIOR_INPUTS: dict[str, Callable[[_Shares], np.ndarray]] = {
    "share": lambda it: np.log(it.even) / 2,
    "over the mutation rate": lambda it: np.log(it.even / it.mutation_rate) / 2 - 1,
    "over the commonest": lambda it: np.log(it.share / it.most) / 2,
    "share of the output's layout": lambda it: np.log(it.by_layout[OUTPUT]) / 2,
    "share of the input's layout": lambda it: np.log(it.by_layout[INPUT]) / 2,
    "share of the kernel's layout": lambda it: np.log(it.by_layout[KERNEL]) / 2,
    "share of the commonest": lambda it: it.most,
    "mutation rate": lambda it: np.log(it.mutation_rate) / 2,
    "forces nothing": lambda it: it.forces_nothing,
}


@dataclass(frozen=True)
class Popularity:
    """The search prior as `gnn` reads it: a float32 row for each choice. A knob's costs are shared among its sites."""

    inputs: np.ndarray
    # About the most that the choice can cost, or the search would have made it rarer; and its part of `costs`.
    bounds: np.ndarray

    @classmethod
    def of(cls, prior: SearchPrior, choices: Choices) -> Self:
        shares, sharers = _Shares(prior, choices), np.bincount(choices.knob)[choices.knob[choices.site]]
        inputs = np.column_stack([column(shares) for column in PRIOR_INPUTS.values()])
        moves, least = prior.offered[choices.option] > 1, shares.by_layout.min(axis=0)
        room = _UNNOTICED / least * (1 + (_WEEDED_OUT / least) ** 6)
        bounds = np.column_stack([room, prior.costs[choices.option]]) / sharers[:, None]
        return cls((inputs * moves[:, None]).astype(np.float32), bounds.astype(np.float32))
