"""Bayesian linear regression where most effects are exactly zero, and the rest span four decades.

Each effect is in one of a few **states**, which is a Gaussian for its size. Given the states, the posterior is
Gaussian. The states are chosen by greedy ascent of their own posterior, one change at a time, as in Tipping
and Faul's fast marginal likelihood method.
"""

from dataclasses import dataclass

import numpy as np

_MAX_CHANGES = 150
# The noise is lowered by stages, so that large effects are settled before small ones are looked for.
_NOISE_STAGES = (3e-2, 3e-3, 1e-3, 3e-4, 1.5e-4)
# Slow configs add up less exactly, so their noise grows with their slowdown.
_RELATIVE_NOISE = 0.03
# The slowest measurements may be outliers: each gets an effect of its own, with this chance to be large.
_SUSPECTS, _OUTLIER_CHANCE = 16, 0.002


@dataclass(frozen=True)
class States:
    """Arrays of shape (effects, states)."""

    mean: np.ndarray
    variance: np.ndarray
    log_prior: np.ndarray


class _Fit:
    """The posterior at one noise level. A free offset is integrated out by centring."""

    def __init__(self, design: np.ndarray, values: np.ndarray, states: States, noise: float) -> None:
        precision = 1 / (noise**2 + (_RELATIVE_NOISE * (values - np.quantile(values, 0.25))) ** 2)
        root = np.sqrt(precision)
        self.design = (design - precision @ design / precision.sum()) * root[:, None]
        self.values = (values - precision @ values / precision.sum()) * root
        self.norms = (self.design**2).sum(axis=0)
        self.states, self.constant = states, np.log(root).sum() - np.log(precision.sum()) / 2

    def solve(self, chosen: np.ndarray) -> tuple[float, np.ndarray]:
        """The log posterior of these states, and its gain from each single change: (effects, states)."""
        every = np.arange(len(chosen))
        mean, variance = self.states.mean[every, chosen], self.states.variance[every, chosen]
        self.free, self.prior_mean = np.flatnonzero(variance), mean
        self.deviation = np.sqrt(variance[self.free])
        scaled = self.design[:, self.free] * self.deviation
        self.whiten = np.linalg.inv(np.linalg.cholesky(scaled.T @ scaled + np.eye(len(self.free))))
        basis = scaled @ self.whiten.T
        residual = self.values - self.design @ mean
        self.explained = basis.T @ residual
        left = residual - basis @ self.explained
        # What the data say of each effect, with all others integrated out: a precision, and that times a size.
        precision = (self.norms - ((basis.T @ self.design) ** 2).sum(axis=0)).clip(0)
        pull = self.design.T @ left
        shrunk = (self.whiten**2).sum(axis=0)
        precision[self.free] = (1 / shrunk - 1).clip(0) / self.deviation**2
        pull[self.free] = (self.whiten.T @ self.explained) / shrunk / self.deviation
        precision, pull = precision[:, None], (pull + precision * mean)[:, None]

        means, variances = self.states.mean, self.states.variance
        widened = 1 + variances * precision
        fit = (pull - means * precision) ** 2 * variances / widened + means * (2 * pull - means * precision)
        gains = self.states.log_prior + (fit - np.log(widened)) / 2
        evidence = self.constant + np.log(self.whiten.diagonal()).sum() - residual @ left / 2
        return evidence + self.states.log_prior[every, chosen].sum(), gains - gains[every, chosen, None]

    def climb(self, chosen: np.ndarray) -> float:
        """Improve `chosen` in place."""
        posterior, gains = self.solve(chosen)
        for _ in range(_MAX_CHANGES):
            effect, state = np.unravel_index(gains.argmax(), gains.shape)
            if gains[effect, state] < 0.01:
                break
            chosen[effect] = state
            posterior, gains = self.solve(chosen)
        return posterior

    def sizes(self, random: np.random.Generator | None) -> np.ndarray:
        draw = random.standard_normal(len(self.free)) if random else 0
        sizes = self.prior_mean.copy()
        sizes[self.free] += self.deviation * (self.whiten.T @ (self.explained + draw))
        return sizes


def fit_effects(
    design: np.ndarray, values: np.ndarray, states: States, random: np.random.Generator | None = None
) -> np.ndarray:
    """The sizes of the effects, so that `design @ sizes` is `values` up to a constant and noise.

    Without `random` these are the likeliest sizes. With it they are a draw from near the posterior: the states'
    priors are perturbed with Gumbel noise, and the sizes are drawn given the states.
    """
    if random:
        states = States(states.mean, states.variance, states.log_prior + random.gumbel(size=states.mean.shape))
    effects = design.shape[1]
    design, states = _with_outliers(design, values, states)
    chosen = states.log_prior.argmax(axis=1)
    fits = []
    for noise in _NOISE_STAGES:
        fit = _Fit(design, values, states, noise)
        fits.append((fit.climb(chosen), fit))
    return max(fits, key=lambda it: it[0])[1].sizes(random)[:effects]


def _with_outliers(design: np.ndarray, values: np.ndarray, states: States) -> tuple[np.ndarray, States]:
    suspects = np.argsort(-values, kind="stable")[:_SUSPECTS]
    shape = (len(suspects), states.mean.shape[1])
    variance, log_prior = np.zeros(shape), np.full(shape, -np.inf)
    variance[:, 1], log_prior[:, :2] = 1, np.log([1 - _OUTLIER_CHANCE, _OUTLIER_CHANCE])
    more = States(
        np.r_[states.mean, np.zeros(shape)],
        np.r_[states.variance, variance],
        np.r_[states.log_prior, log_prior],
    )
    return np.c_[design, np.arange(len(values))[:, None] == suspects], more
