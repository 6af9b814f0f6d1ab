"""Blending scores that have no common scale, by their ranks among a graph's candidates."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from tpugraphs._base.display import pluralize
from tpugraphs._base.errors import InputError, wrong_type

# Where the leader's scores tie, this multiple of the blended rank, which is at most 1, keeps the configs apart.
_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class _RankTransform:
    """A map from scores to their ranks among fixed candidates, from 0 to 1, interpolated between the candidates.

    Attributes:
        scores: The candidates' distinct scores, in ascending order.
        ranks: The mean rank of each.

    Example:
        >>> _RankTransform.fit(np.array([7.0, 5, 900, 5]))(np.array([5, 6, 7, 900, 1000])).tolist()
        [0.25, 0.4375, 0.625, 0.875, 0.875]
    """

    scores: np.ndarray
    ranks: np.ndarray

    @classmethod
    def fit(cls, candidate_scores: np.ndarray) -> Self:
        scores, counts = np.unique(candidate_scores, return_counts=True)
        return cls(scores, (counts.cumsum() - counts / 2) / len(candidate_scores))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.scores, self.ranks)


@dataclass(frozen=True)
class RankBlend:
    """A score that orders configs by the weighted mean of their ranks under several members.

    The first member is the **leader**. The mean ranks are mapped onto the distribution of its scores of the candidates
    (quantile mapping), so the result is spread like a log runtime if the leader's scores are. Once it is fitted to the
    candidates, the blend scores any config independently of the others.

    Attributes:
        weights: The weight of each member.
        transforms: Each member's map from scores to ranks.
        mean_ranks: The candidates' distinct mean ranks, in ascending order.
        scores: The blended score at each of those.

    Example:
        >>> scores = [np.array([0.0, 0.001, 0.5]), np.array([30.0, 20, 10])]
        >>> RankBlend.fit(scores, [0.25, 0.75])(scores).round(3).tolist()
        [0.5, 0.001, 0.0]
    """

    weights: Sequence[float]
    transforms: Sequence[_RankTransform]
    mean_ranks: np.ndarray
    scores: np.ndarray

    @classmethod
    def fit(cls, member_scores: Sequence[np.ndarray], weights: Sequence[float]) -> Self:
        """Fit a blend to a graph's candidates.

        Args:
            member_scores: Each member's (candidates,) scores, the leader's first.
            weights: Their weights, which add up to 1.

        Returns:
            The blend, to be called on the members' scores of any configs.
        """
        transforms = [_RankTransform.fit(scores) for scores in member_scores]
        blended = _RankTransform.fit(_mean_ranks(member_scores, transforms, weights))
        leader_scores = np.sort(member_scores[0])
        leader_ranks = (np.arange(len(leader_scores)) + 0.5) / len(leader_scores)
        quantiles = np.interp(blended.ranks, leader_ranks, leader_scores)
        tie_breaks = _TIE_BREAK * max(np.ptp(leader_scores), 1) * blended.ranks
        return cls(weights, transforms, blended.scores, quantiles + tie_breaks)

    def __call__(self, member_scores: Sequence[np.ndarray]) -> np.ndarray:
        """Blend the members' scores of some configs.

        Args:
            member_scores: Each member's (configs,) scores, in the order of `fit`.

        Returns:
            (configs,) blended scores.
        """
        mean_ranks = _mean_ranks(member_scores, self.transforms, self.weights)
        return np.interp(mean_ranks, self.mean_ranks, self.scores) + self._extrapolation(member_scores[0])

    def contributions(self, member_scores: Sequence[np.ndarray]) -> list[float]:
        """Split the difference between two configs' blended scores among the members.

        Args:
            member_scores: Each member's (2,) scores of the two configs.

        Returns:
            Each member's part of the second config's score less the first's.
        """
        pairs = zip(self.transforms, member_scores, strict=True)
        rank_changes = np.array([np.diff(transform(scores))[0] for transform, scores in pairs]) * self.weights
        extrapolated = np.diff(self._extrapolation(member_scores[0]))[0]
        interpolated = np.diff(self(member_scores))[0] - extrapolated
        score_per_rank = interpolated / rank_changes.sum() if interpolated and rank_changes.sum() else 0
        contributions = rank_changes * score_per_rank
        contributions[0] += extrapolated
        return contributions.tolist()

    def _extrapolation(self, leader_scores: np.ndarray) -> np.ndarray:
        """Return how far the leader puts each config beyond all candidates, where ranks say nothing."""
        candidate_scores = self.transforms[0].scores
        return leader_scores - leader_scores.clip(candidate_scores[0], candidate_scores[-1])


def _mean_ranks(
    member_scores: Sequence[np.ndarray], transforms: Sequence[_RankTransform], weights: Sequence[float]
) -> np.ndarray:
    ranks = [transform(scores) for transform, scores in zip(transforms, member_scores, strict=True)]
    # Rounding lets means tie that are equal but for the order of their sums.
    return np.average(ranks, axis=0, weights=weights).round(12)


def normalized_weights(weights: Iterable[float] | None, count: int, noun: str) -> np.ndarray:
    """Check a user's weights, and scale them to add up to 1.

    Args:
        weights: Finite numbers of 0 or more and not all 0, or None for equal weights.
        count: How many there must be.
        noun: What they are weights of, for the message, such as "model".

    Returns:
        float64 (count,).

    Raises:
        InputError: The weights are not as described.

    Example:
        >>> normalized_weights([1e308, 1e308, 0], 3, "model").tolist()
        [0.5, 0.5, 0.0]
    """
    if isinstance(weights, str | Mapping) or not isinstance(weights, Iterable | None):
        raise wrong_type("a list of weights", weights)
    values = [1] * count if weights is None else list(weights)
    if len(values) != count:
        raise InputError(
            f"there are {pluralize(count, noun)} and {pluralize(len(values), 'weight')}; give each one weight"
        )
    are_valid = all(isinstance(value, Real) and 0 <= value <= sys.float_info.max for value in values)
    if not are_valid or not any(values):
        raise InputError(f"the weights must be finite numbers of 0 or more, and not all 0; these are {values}")
    # Dividing by the largest first keeps the sum from overflowing.
    relative = np.array(values, dtype=np.float64) / float(max(values))
    return relative / relative.sum()
