"""Blending scores that have no common scale, by their ranks among a graph's candidates."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from tpugraphs._base.display import counted
from tpugraphs._base.errors import InputError, wrong_kind

# Where the leader's scores tie, this share of a blended rank, which is at most 1, keeps the configs apart.
_APART = 1e-4


@dataclass(frozen=True)
class Ranks:
    """The candidates' distinct scores in order, and the mean rank of each, from 0 to 1.

    >>> Ranks.of(np.array([7.0, 5, 900, 5]))(np.array([5, 6, 7, 900, 1000])).tolist()
    [0.25, 0.4375, 0.625, 0.875, 0.875]
    """

    scores: np.ndarray
    ranks: np.ndarray

    @classmethod
    def of(cls, candidates: np.ndarray) -> Self:
        scores, counts = np.unique(candidates, return_counts=True)
        return cls(scores, (counts.cumsum() - counts / 2) / len(candidates))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.scores, self.ranks)


@dataclass(frozen=True)
class Blend:
    """Orders configs by the weighted mean of their ranks under each voter. The first voter is the leader, whose
    scores of the candidates are dealt out in that order, so the result spreads as a log runtime if the leader's does.

    Once it is fitted to the candidates, it scores any config on its own.

    >>> scores = [np.array([0.0, 0.001, 0.5]), np.array([30.0, 20, 10])]
    >>> Blend.of(scores, [0.25, 0.75])(scores).round(3).tolist()
    [0.5, 0.001, 0.0]
    """

    weights: Sequence[float]
    voters: Sequence[Ranks]
    means: np.ndarray  # the candidates' distinct mean ranks, in order
    levels: np.ndarray  # the score for each of those

    @classmethod
    def of(cls, candidates: Sequence[np.ndarray], weights: Sequence[float]) -> Self:
        voters = [Ranks.of(scores) for scores in candidates]
        mean, leader = Ranks.of(_mean_ranks(candidates, voters, weights)), np.sort(candidates[0])
        dealt = np.interp(mean.ranks, (np.arange(len(leader)) + 0.5) / len(leader), leader)
        return cls(weights, voters, mean.scores, dealt + _APART * max(np.ptp(leader), 1) * mean.ranks)

    def __call__(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        within = np.interp(_mean_ranks(scores, self.voters, self.weights), self.means, self.levels)
        return within + self._beyond(scores[0])

    def _beyond(self, leader: np.ndarray) -> np.ndarray:
        """Ranks say nothing of a config that is better or worse than all candidates, so there the leader does."""
        known = self.voters[0].scores
        return leader - leader.clip(known[0], known[-1])

    def shares(self, pair: Sequence[np.ndarray]) -> list[float]:
        """Each voter's part of the second config's score less the first's, from its own scores of the two."""
        moves = np.array([np.diff(ranks(scores))[0] for ranks, scores in zip(self.voters, pair, strict=True)])
        moves, beyond = moves * self.weights, np.diff(self._beyond(pair[0]))[0]
        within = np.diff(self(pair))[0] - beyond
        shares = moves * (within / moves.sum() if within and moves.sum() else 0)
        shares[0] += beyond
        return shares.tolist()


def _mean_ranks(scores: Sequence[np.ndarray], voters: Sequence[Ranks], weights: Sequence[float]) -> np.ndarray:
    """Rounding lets means tie that are equal but for the order of their sums."""
    by_voter = [ranks(own) for ranks, own in zip(voters, scores, strict=True)]
    return np.average(by_voter, axis=0, weights=weights).round(12)


def shares_of(weights: Iterable[float] | None, count: int, noun: str) -> np.ndarray:
    """A user's weights for so many of what `noun` names, as shares that add up to 1.

    >>> shares_of([1e308, 1e308, 0], 3, "model").tolist()
    [0.5, 0.5, 0.0]
    """
    if isinstance(weights, str | Mapping) or not isinstance(weights, Iterable | None):
        raise wrong_kind("a list of weights", weights)
    given = [1] * count if weights is None else list(weights)
    if len(given) != count:
        raise InputError(f"there are {counted(count, noun)} and {counted(len(given), 'weight')}; give each one weight")
    if not all(isinstance(weight, Real) and 0 <= weight <= sys.float_info.max for weight in given) or not any(given):
        raise InputError(f"the weights must be finite numbers of 0 or more, and not all 0; these are {given}")
    relative = np.array(given, dtype=np.float64) / float(max(given))
    return relative / relative.sum()
