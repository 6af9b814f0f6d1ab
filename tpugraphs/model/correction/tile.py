"""The correction of a tile graph: a Gaussian process on the scorer's residuals in log runtime, with Student-t noise.

The process is approximated by inducing points (a Nystrom approximation), which makes it a Bayesian linear regression.
Its covariance is exponential in the L1 distance between the configs' log features. It also has linear trends in the
analytical model's quantities and in the score itself, and a free intercept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.graph.graphs import Graph, TileGraph
from tpugraphs.graph.tiles import TILE_SLOTS
from tpugraphs.model.correction.priors import candidate_scales

# The pairs of an amplitude and a noise to choose from, in log runtime: how far the scorer may be off, and how much of
# a runtime no neighbouring config explains.
_HYPERPARAMETERS = ((0.05, 0.01), (0.15, 0.02), (0.15, 0.06), (0.5, 0.04), (0.5, 0.15))
# The scorer's error where nothing is measured, in log runtime.
_UNMEASURED_STD = 0.3
# How far the scorer's differences may be off as a whole, as a fraction of themselves.
_SLOPE_STD = 0.3
# How much the error may follow the log of each analytical quantity, for each unit of amplitude.
_TREND_STD = 1.0
_INTERCEPT_STD = 10.0
# The distance between two configs' features at which their errors are hardly related.
_LENGTH_SCALE = 12.0
_MAX_INDUCING_POINTS = 256
_DEGREES_OF_FREEDOM = 3
_REWEIGHTING_STEPS = 5
_CONFIGS_PER_BLOCK = 1 << 13


@dataclass(frozen=True)
class TileCorrection:
    """A scorer's scores of one kernel, corrected by measurements. Make one with `fit`.

    Attributes:
        process: The fit to the measurements, or None if there are none.
        offset: The median log runtime, so that `exp(score + offset)` is in the measurements' unit.
    """

    process: "_GaussianProcess | None"
    offset: float = 0.0

    @classmethod
    def fit(cls, measured_graph: Graph, scores: np.ndarray, runtimes: np.ndarray) -> Self:
        """Fit the process at each plausible scale, amplitude and noise, and keep the likeliest.

        Args:
            measured_graph: A tile graph with one config for each measurement.
            scores: (measurements,) their uncorrected scores.
            runtimes: (measurements,) their runtimes, in any one unit.

        Returns:
            The correction. With no measurements, it leaves the scores as they are.
        """
        if not len(runtimes):
            return cls(None)
        features = _config_features(measured_graph)
        inducing = _InducingPoints.of(features)
        basis, trends = inducing.project(features)
        log_runtimes = np.log(runtimes)
        typical_score = float(np.median(scores))
        offset = float(np.median(log_runtimes))
        # One or two measurements say nothing of the amplitude.
        hyperparameters = _HYPERPARAMETERS if len(runtimes) > 2 else _HYPERPARAMETERS[1:2]

        fits = []
        for scale, log_prob in candidate_scales(scores, runtimes):
            prior_mean = scale * (scores - typical_score)
            residuals = log_runtimes - offset - prior_mean
            for amplitude, noise in hyperparameters:
                columns = _regression_columns(basis, trends, prior_mean, amplitude)
                log_evidence, weights, covariance = _robust_regression(columns, residuals, noise)
                process = _GaussianProcess(inducing, scale, typical_score, amplitude, noise, weights, covariance)
                fits.append((log_evidence + log_prob, process))
        _, best = max(fits, key=lambda fit: fit[0])
        return cls(best, offset)

    def scores(self, graph: Graph, uncorrected: np.ndarray) -> np.ndarray:
        """Correct the scores of a graph's configs.

        Args:
            graph: Any graph of the measured kernel.
            uncorrected: (configs,) the scorer's scores of it.

        Returns:
            (configs,) scores in log runtime, less `offset`.
        """
        mean, _ = self._predict(graph, uncorrected)
        return mean

    def uncertainty(self, graph: Graph, uncorrected: np.ndarray, error_scale: float = 1.0) -> np.ndarray:
        """Estimate the standard deviation of each corrected score's error.

        Args:
            graph: Any graph of the measured kernel.
            uncorrected: (configs,) the scorer's scores of it.
            error_scale: A factor on the scorer's errors, as `CostModel.doubt` gives. Unless it is 1, the result is at
                most that fraction of the uncertainty without measurements.

        Returns:
            (configs,), in log runtime.
        """
        _, std = self._predict(graph, uncorrected)
        if error_scale == 1:
            return std
        return np.minimum(std, error_scale * _unmeasured_std(uncorrected))

    def _predict(self, graph: Graph, uncorrected: np.ndarray) -> np.ndarray:
        """Return (2, configs): the mean and the standard deviation."""
        if self.process is None:
            return np.stack([uncorrected, _unmeasured_std(uncorrected)])
        features = _config_features(graph)
        blocks = (slice(start, start + _CONFIGS_PER_BLOCK) for start in range(0, len(uncorrected), _CONFIGS_PER_BLOCK))
        return np.hstack([self.process.predict(features[block], uncorrected[block]) for block in blocks])


def overhang_ratio(tiling: Tiling) -> np.ndarray:
    """Return the work done for each unit of work needed, as tiles overhang the edges of their tensors.

    Args:
        tiling: How each config tiles the kernel's loops.

    Returns:
        (configs,), 1 where the tiles divide the tensors exactly.
    """
    return 1 / np.prod([tiling.axes[loop].inside for loop in tiling.loops], axis=0)


@dataclass(frozen=True)
class _InducingPoints:
    """A bounded number of measured configs that stand for the process, so that a fit is linear in the measurements.

    Attributes:
        points: (points, features).
        whitening: (points, points) the inverse of the upper Cholesky factor of their correlation.
    """

    points: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> Self:
        """Pick evenly spaced distinct rows of the (measurements, features) matrix."""
        distinct = np.unique(features, axis=0)
        count = min(len(distinct), _MAX_INDUCING_POINTS)
        points = distinct[np.linspace(0, len(distinct) - 1, count).astype(int)]
        root = np.linalg.cholesky(_correlation(points, points) + 1e-9 * np.eye(count))
        return cls(points, np.linalg.inv(root).T)

    def project(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return configs' (configs, points) basis functions, and their (configs, 4) centred analytical features."""
        basis = _correlation(features, self.points) @ self.whitening
        trends = (features - self.points.mean(axis=0))[:, TILE_SLOTS:]
        return basis, trends


@dataclass(frozen=True)
class _GaussianProcess:
    """The fitted process, as the posterior of the weights of `_regression_columns`.

    Attributes:
        inducing: Its inducing points.
        scale: The factor that turns a difference of scores into one of log runtimes.
        typical_score: The score whose prior mean is 0.
        amplitude: The prior standard deviation of the process, in log runtime.
        noise: The scale of the Student-t noise, in log runtime.
        weights: (columns,) the posterior mean.
        covariance: (columns, columns) the posterior covariance.
    """

    inducing: _InducingPoints
    scale: float
    typical_score: float
    amplitude: float
    noise: float
    weights: np.ndarray
    covariance: np.ndarray

    def predict(self, features: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return (2, configs): the mean and the standard deviation."""
        basis, trends = self.inducing.project(features)
        prior_mean = self.scale * (scores - self.typical_score)
        columns = _regression_columns(basis, trends, prior_mean, self.amplitude)
        mean = (prior_mean + columns @ self.weights).round(12)

        weight_variance = ((columns @ self.covariance) * columns).sum(axis=1)
        # The part of the process that the inducing points do not capture.
        missed_variance = self.amplitude**2 * (1 - (basis**2).sum(axis=1)).clip(0)
        noise_variance = self.noise**2 * _DEGREES_OF_FREEDOM / (_DEGREES_OF_FREEDOM - 2)
        return np.stack([mean, np.sqrt(weight_variance + missed_variance + noise_variance)])


def _config_features(graph: Graph) -> np.ndarray:
    """Return (configs, 28): the logs of each config's 24 slots, and of four quantities of the analytical model."""
    assert isinstance(graph, TileGraph)
    time = KernelTime.of(graph)
    analytical = np.c_[time.tiling.iterations, overhang_ratio(time.tiling), time.traffic.moved_bytes + 1, time.seconds]
    return np.log(np.c_[1 + np.abs(graph.config_feat), analytical])


def _correlation(features: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.exp(-cdist(features, others, "cityblock") / _LENGTH_SCALE)


def _unmeasured_std(scores: np.ndarray) -> np.ndarray:
    return np.hypot(_UNMEASURED_STD, _SLOPE_STD * (scores - np.median(scores)))


def _regression_columns(basis: np.ndarray, trends: np.ndarray, prior_mean: np.ndarray, amplitude: float) -> np.ndarray:
    """Return (configs, columns), scaled so that every weight has a standard normal prior."""
    intercept = np.full(len(prior_mean), _INTERCEPT_STD)
    return np.c_[amplitude * basis, amplitude * _TREND_STD * trends, _SLOPE_STD * prior_mean, intercept]


def _robust_regression(columns: np.ndarray, targets: np.ndarray, noise: float) -> tuple[float, np.ndarray, np.ndarray]:
    """Fit a linear regression with Student-t noise, by iteratively reweighted least squares.

    Returns:
        A variational lower bound on the log evidence, and the weights' posterior mean and covariance.
    """
    squared_errors = np.full(len(targets), noise**2)
    for _ in range(_REWEIGHTING_STEPS):
        precision = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM * noise**2 + squared_errors)
        covariance = np.linalg.inv((columns.T * precision) @ columns + np.eye(columns.shape[1]))
        weights = covariance @ (columns.T @ (precision * targets))
        squared_errors = (targets - columns @ weights) ** 2 + ((columns @ covariance) * columns).sum(axis=1)
    misfit = np.log(noise) + (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(squared_errors / noise**2 / _DEGREES_OF_FREEDOM)
    kl_divergence = (weights @ weights + covariance.trace() - np.linalg.slogdet(covariance)[1]) / 2
    return -misfit.sum() - kl_divergence, weights, covariance
