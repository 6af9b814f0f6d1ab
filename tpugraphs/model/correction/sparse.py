"""Bayesian linear regression where most coefficients are exactly zero, and the rest span five orders of magnitude.

Each coefficient has a spike-and-slab prior: a mixture of a point mass at zero and several Gaussians. Given one
**component** of that mixture for each coefficient, the posterior is Gaussian. The components are chosen by greedy
ascent of their marginal posterior, as in Tipping and Faul, "Fast Marginal Likelihood Maximisation for Sparse Bayesian
Models" (2003).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

# The ascent goes in rounds. Each works on the nonzero coefficients and on the most promising others.
_MAX_ROUNDS = 6
_CANDIDATES_PER_ROUND = 48
_MAX_CHANGES_PER_ROUND = 40
# The ascent stops when no change adds this much to the log posterior.
_MIN_GAIN = 0.01
# Distances are capped at this much more than the coefficient. Otherwise the slight chance of a tenfold slowdown would
# be most of every variance.
_TAIL_CUTOFF = 0.1


@dataclass(frozen=True)
class SpikeAndSlab:
    """An independent Gaussian mixture for each coefficient. A component of variance 0 is a spike.

    Attributes:
        mean: (coefficients, components).
        variance: (coefficients, components).
        log_prob: (coefficients, components) log mixture weights, which need not be normalized.
    """

    mean: np.ndarray
    variance: np.ndarray
    log_prob: np.ndarray

    def take(self, indices: np.ndarray) -> Self:
        """Return the mixtures of some coefficients.

        Args:
            indices: Positions of the coefficients to keep.

        Returns:
            Their mixtures, in that order.
        """
        return type(self)(self.mean[indices], self.variance[indices], self.log_prob[indices])

    def perturbed(self, rng: np.random.Generator) -> Self:
        """Add Gumbel noise to `log_prob`, so that the likeliest component is a sample (the Gumbel-max trick).

        Args:
            rng: The source of the noise.

        Returns:
            The same components with noisy weights.
        """
        return type(self)(self.mean, self.variance, self.log_prob + rng.gumbel(size=self.mean.shape))

    def at(self, components: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Look up one component of each coefficient.

        Args:
            components: (coefficients,) index of the component.

        Returns:
            Their means, variances and log probabilities, each (coefficients,).
        """
        index = (np.arange(len(components)), components)
        return self.mean[index], self.variance[index], self.log_prob[index]

    def mean_squared_distance(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each coefficient's expected squared distance from a value, with the far tail cut off.

        Args:
            coefficients: (coefficients,) the values to measure from.

        Returns:
            (coefficients,).
        """
        probs = np.exp(self.log_prob - self.log_prob.max(axis=1, keepdims=True))
        squares = self.variance + (self.mean - coefficients[:, None]) ** 2
        cap = (_TAIL_CUTOFF + np.abs(coefficients[:, None])) ** 2
        return np.average(np.minimum(squares, cap), axis=1, weights=probs)


@dataclass(frozen=True)
class WhitenedData:
    """A regression's data, transformed so that its noise is independent with variance 1.

    The intercept is integrated out by centring. So is the **background**: a small Gaussian part that every coefficient
    has, whatever its component.

    Attributes:
        rows: (rows, coefficients) the whitened design matrix. There may be fewer rows than observations.
        targets: (rows,) the whitened targets.
        mean_row: (coefficients,) the precision-weighted mean of the original rows.
        mean_target: That of the original targets.
        log_jacobian: What the transformation adds to a log likelihood.
        background: (coefficients,) the background's variances.
        unwhitened_rows: `rows` before the background was integrated out: only centred and divided by the noise.
    """

    rows: np.ndarray
    targets: np.ndarray
    mean_row: np.ndarray
    mean_target: float
    log_jacobian: float
    background: np.ndarray
    unwhitened_rows: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, targets: np.ndarray, noise: np.ndarray, background: np.ndarray) -> Self:
        """Centre and whiten a regression's data.

        Args:
            rows: (observations, coefficients) the design matrix.
            targets: (observations,) the observed values.
            noise: (observations,) their standard deviations.
            background: (coefficients,) the variance of the part that each coefficient always has.

        Returns:
            Data with the same likelihood, up to `log_jacobian`.
        """
        precision = noise**-2
        table = np.c_[rows, targets]
        means = precision @ table / precision.sum()
        table = (table - means) / noise[:, None]
        if len(table) > 2 * table.shape[1]:
            table = np.linalg.qr(table, mode="r")  # The same Gram matrix from fewer rows.
        unwhitened_rows = table[:, :-1]
        log_jacobian = -np.log(noise).sum() - np.log(precision.sum()) / 2
        if background.any():
            whitening = _inverse_cholesky((unwhitened_rows * background) @ unwhitened_rows.T)
            table = whitening @ table
            log_jacobian += np.log(whitening.diagonal()).sum()
        return cls(table[:, :-1], table[:, -1], means[:-1], means[-1], log_jacobian, background, unwhitened_rows)

    def take(self, indices: np.ndarray) -> Self:
        """Restrict the data to some coefficients, with all others at zero.

        Args:
            indices: Positions of the coefficients to keep.

        Returns:
            Data of which only `rows` is restricted. That is enough to compare components, and for nothing else.
        """
        return replace(self, rows=self.rows[:, indices])

    def intercept(self, coefficients: np.ndarray) -> float:
        """Recover the intercept that was integrated out.

        Args:
            coefficients: (coefficients,) their fitted values.

        Returns:
            The target of a row of zeros.
        """
        return float(self.mean_target - self.mean_row @ coefficients)


class Posterior:
    """The Gaussian posterior of the coefficients, given one component of the prior for each.

    Args:
        data: The observations.
        prior: The mixture of each coefficient.
        components: (coefficients,) index of each one's component.

    Attributes:
        log_prob: The log marginal likelihood plus the components' log prior, up to a constant.
    """

    def __init__(self, data: WhitenedData, prior: SpikeAndSlab, components: np.ndarray) -> None:
        self.data = data
        self.prior = prior
        self.components = components
        self._prior_mean, self._prior_variance, log_prior = prior.at(components)

        # Only the coefficients that are not in a spike are free. They are solved for in units of their prior std.
        self._free = np.flatnonzero(self._prior_variance)
        self._prior_std = np.sqrt(self._prior_variance[self._free])
        scaled_rows = data.rows[:, self._free] * self._prior_std
        self._inverse_root = _inverse_cholesky(scaled_rows.T @ scaled_rows)  # (free, free)
        self._basis = scaled_rows @ self._inverse_root.T  # (rows, free)

        prior_residual = data.targets - data.rows @ self._prior_mean
        self._projection = self._basis.T @ prior_residual
        self._residual = prior_residual - self._basis @ self._projection
        log_determinant = np.log(self._inverse_root.diagonal()).sum()
        log_likelihood = data.log_jacobian + log_determinant - prior_residual @ self._residual / 2
        self.log_prob = float(log_likelihood + log_prior.sum())

    def coefficients(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return the posterior mean or a sample. The background is always at its mean, given the rest.

        Args:
            rng: The source of a sample, or None for the mean.

        Returns:
            (coefficients,).
        """
        noise = 0 if rng is None else rng.standard_normal(len(self._free))
        coefficients = self._prior_mean.copy()
        coefficients[self._free] += self._prior_std * (self._inverse_root.T @ (self._projection + noise))
        residual = self.data.targets - self.data.rows @ coefficients
        return coefficients + self.data.background * (residual @ self.data.rows)

    @property
    def freedom_used(self) -> float:
        """The effective number of fitted parameters, as a fraction of the data's degrees of freedom."""
        return float((self._basis**2).sum() / max(len(self._basis) - 1, 1))

    @cached_property
    def alternatives(self) -> SpikeAndSlab:
        """Each coefficient's posterior if it alone could change component. `log_prob` is the gain from the change."""
        sparsity, quality = self._sparsity_and_quality()
        mean = self.prior.mean
        shrinkage = 1 + self.prior.variance * sparsity
        surprise = quality - mean * sparsity
        variance = self.prior.variance / shrinkage
        log_evidence = (surprise**2 * variance + mean * (quality + surprise) - np.log(shrinkage)) / 2
        log_prob = self.prior.log_prob + log_evidence
        current = np.take_along_axis(log_prob, self.components[:, None], axis=1)
        return SpikeAndSlab(mean + surprise * variance, variance, log_prob - current)

    def optimized(self) -> "Posterior":
        """Return the posterior after greedy ascent of `log_prob`, by changes of one component at a time."""
        posterior = self
        for _ in range(_MAX_ROUNDS):
            gains = posterior.alternatives.log_prob.max(axis=1)
            if gains.max() < _MIN_GAIN:
                break
            # A change costs little on a working set of a few coefficients.
            promising = np.argsort(-gains, kind="stable")[:_CANDIDATES_PER_ROUND]
            working = np.union1d(posterior._free, promising)
            components = posterior.components.copy()
            components[working] = _ascend(self.data.take(working), self.prior.take(working), components[working])
            posterior = Posterior(self.data, self.prior, components)
        return posterior

    def predictive_variances(self, rows: np.ndarray) -> np.ndarray:
        """Return the variance of `(rows - data.mean_row) @ coefficients`, allowing for the other components too.

        Args:
            rows: (observations, coefficients) rows of the design matrix, not whitened.

        Returns:
            (observations,), without the noise.
        """
        prior_std, basis = self._gaussian_approximation
        scaled = (rows - self.data.mean_row) * prior_std
        prior_variance = (scaled**2).sum(axis=1)
        explained_variance = ((scaled @ basis) ** 2).sum(axis=1)
        return (prior_variance - explained_variance).clip(0)

    def _sparsity_and_quality(self) -> tuple[np.ndarray, np.ndarray]:
        """Return Tipping and Faul's two factors, each (coefficients, 1).

        They are what the data say of a coefficient with all others integrated out: a precision, and that precision
        times the estimate.
        """
        rows = self.data.rows
        projected = self._basis.T @ rows
        sparsity = np.einsum("ij,ij->j", rows, rows) - np.einsum("ij,ij->j", projected, projected)
        quality = self._residual @ rows
        # A free coefficient is already in the fit, so its part is taken out again.
        variance_ratio = (self._inverse_root**2).sum(axis=0)
        sparsity[self._free] = (1 / variance_ratio - 1) / self._prior_std**2
        quality[self._free] = self._projection @ self._inverse_root / variance_ratio / self._prior_std
        sparsity = sparsity.clip(0)
        return sparsity[:, None], (quality + sparsity * self._prior_mean)[:, None]

    @cached_property
    def _gaussian_approximation(self) -> tuple[np.ndarray, np.ndarray]:
        """The std of a Gaussian prior as wide as the `alternatives`, and the directions that the data determine."""
        spread = self.alternatives.mean_squared_distance(self.coefficients())
        prior_std = np.sqrt(self._prior_variance + self.data.background + spread)
        scaled = self.data.unwhitened_rows * prior_std
        root = np.linalg.qr(np.r_[scaled.T, np.eye(len(scaled))], mode="r")
        return prior_std, solve_triangular(root, scaled, trans="T").T


def _inverse_cholesky(gram: np.ndarray) -> np.ndarray:
    """Return the inverse of the lower Cholesky factor of `gram` plus the identity."""
    if not len(gram):
        return gram
    # The jitter is below rounding, but keeps the matrix definite where columns are alike and huge.
    root = np.linalg.cholesky(gram + np.diag(1 + 1e-13 * gram.diagonal()))
    return lapack.dtrtri(root, lower=True)[0]


def _ascend(data: WhitenedData, prior: SpikeAndSlab, components: np.ndarray) -> np.ndarray:
    """Make the best change of one component until none gains enough. `components` is changed in place and returned."""
    for _ in range(_MAX_CHANGES_PER_ROUND):
        gains = Posterior(data, prior, components).alternatives.log_prob
        coefficient, component = divmod(gains.argmax(), gains.shape[1])
        if gains[coefficient, component] < _MIN_GAIN:
            break
        components[coefficient] = component
    return components
