"""Bayesian linear regression where most effects are exactly zero, and the rest span five decades.

Each effect is in one of a few **states**, which is a Gaussian for its size. Given the states, the posterior is
Gaussian. The states are chosen by greedy ascent of their own posterior, as in Tipping and Faul's fast marginal
likelihood method.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

_SHORTLIST, _ROUNDS, _CHANGES = 48, 6, 40
_LEAST_GAIN = 0.01
# Uncut, the slight chance of a tenfold slowdown would be most of every variance.
_TAIL = 0.1


@dataclass(frozen=True)
class Mixture:
    """Arrays of shape (effects, states)."""

    mean: np.ndarray
    variance: np.ndarray
    log_chance: np.ndarray

    def take(self, effects: np.ndarray) -> Self:
        return type(self)(self.mean[effects], self.variance[effects], self.log_chance[effects])

    def perturbed(self, random: np.random.Generator) -> Self:
        """With Gumbel noise on the chances, so that the likeliest state is a draw."""
        return type(self)(self.mean, self.variance, self.log_chance + random.gumbel(size=self.mean.shape))

    def at(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        every = np.arange(len(chosen))
        return self.mean[every, chosen], self.variance[every, chosen], self.log_chance[every, chosen]

    def spread_about(self, sizes: np.ndarray) -> np.ndarray:
        """Each effect's expected squared distance from its size, with the far tail cut off."""
        chances = np.exp(self.log_chance - self.log_chance.max(axis=1, keepdims=True))
        squares = self.variance + (self.mean - sizes[:, None]) ** 2
        return np.average(np.minimum(squares, (_TAIL + np.abs(sizes[:, None])) ** 2), axis=1, weights=chances)


@dataclass(frozen=True)
class Data:
    """Rows and values in units of their noise. A free level is integrated out by centring.

    So is the **background**: a small Gaussian part that every effect has, whatever its state.
    """

    rows: np.ndarray
    values: np.ndarray
    mean_row: np.ndarray
    mean_value: float
    log_scale: float  # what the change of units adds to a log likelihood
    background: np.ndarray  # (effects,): variances
    plain_rows: np.ndarray  # `rows` before the background was integrated out

    @classmethod
    def of(cls, rows: np.ndarray, values: np.ndarray, noise: np.ndarray, background: np.ndarray) -> Self:
        precision, table = noise**-2, np.c_[rows, values]
        means = precision @ table / precision.sum()
        table = (table - means) / noise[:, None]
        if len(table) > 2 * table.shape[1]:
            table = np.linalg.qr(table, mode="r")  # the same products from fewer rows
        plain, log_scale = table[:, :-1], -np.log(noise).sum() - np.log(precision.sum()) / 2
        if background.any():
            whiten = _inverse_root((plain * background) @ plain.T)
            table, log_scale = whiten @ table, log_scale + np.log(whiten.diagonal()).sum()
        return cls(table[:, :-1], table[:, -1], means[:-1], means[-1], log_scale, background, plain)

    def take(self, effects: np.ndarray) -> Self:
        """Enough to weigh the states of these effects, where all others are zero."""
        return replace(self, rows=self.rows[:, effects])

    def level(self, sizes: np.ndarray) -> float:
        return float(self.mean_value - self.mean_row @ sizes)


class Posterior:
    """The Gaussian posterior of the sizes, with each effect in its `chosen` state."""

    def __init__(self, data: Data, states: Mixture, chosen: np.ndarray) -> None:
        self.data, self.states, self.chosen = data, states, chosen
        self._mean, self._variance, log_chance = states.at(chosen)
        self._free = np.flatnonzero(self._variance)
        self._deviation = np.sqrt(self._variance[self._free])
        scaled = data.rows[:, self._free] * self._deviation
        self._whiten = _inverse_root(scaled.T @ scaled)
        self._basis = scaled @ self._whiten.T
        residual = data.values - data.rows @ self._mean
        self._explained = self._basis.T @ residual
        self._left = residual - self._basis @ self._explained
        likelihood = data.log_scale + np.log(self._whiten.diagonal()).sum() - residual @ self._left / 2
        self.log_chance = float(likelihood + log_chance.sum())

    def sizes(self, random: np.random.Generator | None = None) -> np.ndarray:
        """The mean, or with `random` a draw. The background is always at its mean, given the rest."""
        draw = random.standard_normal(len(self._free)) if random else 0
        sizes = self._mean.copy()
        sizes[self._free] += self._deviation * (self._whiten.T @ (self._explained + draw))
        rows = self.data.rows
        return sizes + self.data.background * ((self.data.values - rows @ sizes) @ rows)

    @property
    def freedom_used(self) -> float:
        """The sizes that the data settle, as a share of the data's degrees of freedom."""
        return float((self._basis**2).sum() / max(len(self._basis) - 1, 1))

    def _evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """What the data say of each effect, with all others integrated out: a precision, and that times a size."""
        rows, free = self.data.rows, self._free
        projected = self._basis.T @ rows
        precision = np.einsum("ij,ij->j", rows, rows) - np.einsum("ij,ij->j", projected, projected)
        pull = self._left @ rows
        shrunk = (self._whiten**2).sum(axis=0)
        precision[free] = (1 / shrunk - 1) / self._deviation**2
        pull[free] = self._explained @ self._whiten / shrunk / self._deviation
        precision = precision.clip(0)
        return precision[:, None], (pull + precision * self._mean)[:, None]

    @cached_property
    def alternatives(self) -> Mixture:
        """Each effect's own posterior, were it free to change state. Chances are relative to its present one's."""
        (precision, pull), mean, variance = self._evidence(), self.states.mean, self.states.variance
        widened, surprise = 1 + variance * precision, pull - mean * precision
        narrowed = variance / widened
        gains = self.states.log_chance + (surprise**2 * narrowed + mean * (pull + surprise) - np.log(widened)) / 2
        present = np.take_along_axis(gains, self.chosen[:, None], axis=1)
        return Mixture(mean + surprise * narrowed, narrowed, gains - present)

    def climbed(self) -> "Posterior":
        """After changes of one state at a time. Each round tries a shortlist, so a change costs little."""
        posterior = self
        for _ in range(_ROUNDS):
            gains = posterior.alternatives.log_chance.max(axis=1)
            if gains.max() < _LEAST_GAIN:
                break
            listed = np.union1d(posterior._free, np.argsort(-gains, kind="stable")[:_SHORTLIST])
            chosen = posterior.chosen.copy()
            chosen[listed] = _climb(self.data.take(listed), self.states.take(listed), chosen[listed])
            posterior = Posterior(self.data, self.states, chosen)
        return posterior

    def variances(self, rows: np.ndarray) -> np.ndarray:
        """Of `(rows - data.mean_row) @ sizes`, allowing for the other states that each effect may be in."""
        deviation, basis = self._doubts
        scaled = (rows - self.data.mean_row) * deviation
        return ((scaled**2).sum(axis=1) - ((scaled @ basis) ** 2).sum(axis=1)).clip(0)

    @cached_property
    def _doubts(self) -> tuple[np.ndarray, np.ndarray]:
        """A Gaussian prior that is as wide as those other states, and the directions that the data settle."""
        deviation = np.sqrt(self._variance + self.data.background + self.alternatives.spread_about(self.sizes()))
        scaled = self.data.plain_rows * deviation
        root = np.linalg.qr(np.r_[scaled.T, np.eye(len(scaled))], mode="r")
        return deviation, solve_triangular(root, scaled, trans="T").T


def _inverse_root(gram: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor of `gram` plus the identity."""
    if not len(gram):
        return gram
    # The second term is below rounding, but keeps the matrix definite where effects are alike and huge.
    root = np.linalg.cholesky(gram + np.diag(1 + 1e-13 * gram.diagonal()))
    return lapack.dtrtri(root, lower=True)[0]


def _climb(data: Data, states: Mixture, chosen: np.ndarray) -> np.ndarray:
    for _ in range(_CHANGES):
        gains = Posterior(data, states, chosen).alternatives.log_chance
        effect, state = divmod(gains.argmax(), gains.shape[1])
        if gains[effect, state] < _LEAST_GAIN:
            break
        chosen[effect] = state
    return chosen
