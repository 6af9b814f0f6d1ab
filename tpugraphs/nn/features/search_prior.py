"""The search prior: what the candidates of a genetic search reveal about each option.

The search keeps what is fast, so a slow option occurs only as often as a mutation brings it back. This describes the
search and not the TPU, so it is of no use on other candidates.

An option's **share** is the fraction of the distinct candidates that have it. Its **relative share** is that times the
number of its knob's options that occur at all, so it is 1 if the search favours none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import distinct_rows, group_by_key, segment_starts
from tpugraphs.analytical.layout.choices import Choices
from tpugraphs.analytical.layout.matmuls import INPUT, KERNEL, OUTPUT
from tpugraphs.analytical.layout.tensors import CELLS, UNFORCED
from tpugraphs.graph.knobs import Knobs

# An option whose relative share is below this is suspected of being slow.
_SUSPECT_SHARE = 0.4
# The cost in log runtime of a suspect option, per square of the log of how far its share is below that.
_RARITY_COST = 0.1
# A suspect option counts as abandoned if its relative share is under this many times the mutation rate.
_ABANDONED_OVER_MUTATION_RATE = 3
# A layout whose relative share is below this may have been weeded out, so next to nothing bounds its cost.
_WEEDED_OUT_SHARE = 0.3
# The most that an option can cost, in log runtime, if the search has left it a relative share of 1.
_UNNOTICED_COST = 1e-3


@dataclass(frozen=True)
class SearchPrior:
    """How common each option is among a search's candidates, and the cost that its rarity suggests.

    Each array has a value for each flat option. It ends with one more, for the nodes that never change, which counts as
    an option that every candidate has.

    Attributes:
        candidates: The knobs, with the configs that the search tried.
    """

    candidates: Knobs

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of distinct candidates that have each option."""
        knobs = self.candidates
        first, _ = distinct_rows(knobs.options)
        counts = [
            np.bincount(options, minlength=num_options)
            for options, num_options in zip(knobs.options[first].T, knobs.option_counts, strict=True)
        ]
        return np.concatenate([*counts, [len(first)]])

    @cached_property
    def shares(self) -> np.ndarray:
        """The fraction of the distinct candidates that have each option. One that none has counts as half a one."""
        return self.counts.clip(0.5) / self.counts[-1]

    @cached_property
    def offered(self) -> np.ndarray:
        """For each option, how many options of its knob occur among the candidates."""
        return self.reduce_by_knob(np.add, self.counts > 0)

    @cached_property
    def relative_shares(self) -> np.ndarray:
        """Each option's share, over the share that it would have if its knob's options were equally common."""
        return self.shares * self.offered

    @cached_property
    def costs(self) -> np.ndarray:
        """The cost in log runtime that each option's rarity alone suggests. It is 0 unless the option is suspect."""
        log_rarity = np.log(_SUSPECT_SHARE / self.relative_shares).clip(0)
        return _RARITY_COST * log_rarity**2 * (self.offered > 1)

    @cached_property
    def mutation_rate(self) -> float:
        """The relative share that mutation alone keeps up, estimated as the lowest decile of all options."""
        return float(np.quantile(self.relative_shares[self.counts > 0], 0.1))

    def has_abandoned_option(self, configs: Knobs) -> np.ndarray:
        """Find the configs that have an option which the search abandoned: one about as rare as a mutation.

        Args:
            configs: The candidates, or other configs of the same knobs.

        Returns:
            bool (configs,).
        """
        threshold = min(_ABANDONED_OVER_MUTATION_RATE * self.mutation_rate, _SUSPECT_SHARE)
        is_abandoned = (self.relative_shares < threshold) & (self.offered > 1)
        return configs.totals(is_abandoned.astype(np.int32)) > 0

    def reduce_by_knob(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Combine the values of each knob's options, and give the result to all of them.

        Args:
            operation: Such as `np.add` or `np.maximum`.
            values: A value for each option, like `counts`.

        Returns:
            An array of the same length.
        """
        option_counts = np.append(self.candidates.option_counts, 1)
        return np.repeat(operation.reduceat(values, segment_starts(option_counts)), option_counts)


class _ChoiceShares:
    """What the functions of `PRIOR_INPUTS` read. Each array has a value for each choice of each site.

    Attributes:
        share: The share of the choice's option.
        largest_share: The share of the commonest option of the same knob.
        relative_share: The relative share of the choice's option.
        mutation_rate: The prior's, for every choice.
        forces_nothing: Whether the choice leaves all three tensors to the compiler.
        by_layout: (3, choices) for each tensor, the mean relative share of the options that give it the same layout.
    """

    def __init__(self, prior: SearchPrior, choices: Choices) -> None:
        occurs = prior.counts > 0
        self.share = prior.shares[choices.option]
        self.largest_share = prior.reduce_by_knob(np.maximum, prior.shares)[choices.option]
        self.relative_share = prior.relative_shares[choices.option]
        self.mutation_rate = np.full(len(self.share), prior.mutation_rate)
        self.forces_nothing = (choices.cells == UNFORCED).all(axis=1)

        # The options that give a tensor one layout mostly cost the same, and their mean drifts less than each of them.
        tensors = 3 * choices.site[:, None] + np.arange(3)
        _, groups = group_by_key((tensors * (CELLS + 1) + choices.cells).ravel())
        group_shares = np.bincount(groups, np.repeat(self.relative_share, 3))
        group_options = np.bincount(groups, np.repeat(occurs[choices.option], 3))
        self.by_layout = (group_shares / group_options.clip(1))[groups].reshape(-1, 3).T


# The layout network's inputs from the search prior. Each is (choices,). Runs store these names, so they never change.
PRIOR_INPUTS: dict[str, Callable[[_ChoiceShares], np.ndarray]] = {
    "share": lambda choice: np.log(choice.relative_share) / 2,
    "over the mutation rate": lambda choice: np.log(choice.relative_share / choice.mutation_rate) / 2 - 1,
    "over the commonest": lambda choice: np.log(choice.share / choice.largest_share) / 2,
    "share of the output's layout": lambda choice: np.log(choice.by_layout[OUTPUT]) / 2,
    "share of the input's layout": lambda choice: np.log(choice.by_layout[INPUT]) / 2,
    "share of the kernel's layout": lambda choice: np.log(choice.by_layout[KERNEL]) / 2,
    "share of the commonest": lambda choice: choice.largest_share,
    "mutation rate": lambda choice: np.log(choice.mutation_rate) / 2,
    "forces nothing": lambda choice: choice.forces_nothing,
}


@dataclass(frozen=True)
class Popularity:
    """The search prior as the layout network reads it, with a row for each choice of each site.

    Attributes:
        inputs: float32 (choices, `PRIOR_INPUTS`). They are 0 if the candidates all have the same option of that knob.
        bounds: float32 (choices, 2) two costs in log runtime, each divided equally among the knob's sites. The first,
            the cap, is about the most that the choice can cost, or the search would have made it rarer. The second, the
            rarity cost, is `SearchPrior.costs`.
    """

    inputs: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, prior: SearchPrior, choices: Choices) -> Self:
        """Spread the prior of each option over the sites of its knob.

        Args:
            prior: The statistics of the candidates.
            choices: The sites' choices, for the same knobs.

        Returns:
            The network's inputs and bounds.
        """
        shares = _ChoiceShares(prior, choices)
        knob_varies = prior.offered[choices.option] > 1
        inputs = np.column_stack([compute(shares) for compute in PRIOR_INPUTS.values()]) * knob_varies[:, None]

        rarest_layout = shares.by_layout.min(axis=0)
        cap = _UNNOTICED_COST / rarest_layout * (1 + (_WEEDED_OUT_SHARE / rarest_layout) ** 6)
        rarity_cost = prior.costs[choices.option]
        sites_of_knob = np.bincount(choices.knob)[choices.knob[choices.site]]
        bounds = np.column_stack([cap, rarity_cost]) / sites_of_knob[:, None]
        return cls(inputs.astype(np.float32), bounds.astype(np.float32))
