"""The correction of a kernel: a Gaussian process on what the scorer leaves unexplained, with heavy-tailed noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.graph.graphs import Graph, TileGraph
from tpugraphs.graph.tiles import TILE_SLOTS
from tpugraphs.model.correction.scales import scales

# In log runtime: how far a scorer may be off, each with the noise that no neighbouring config explains.
_SPREADS = ((0.05, 0.01), (0.15, 0.02), (0.15, 0.06), (0.5, 0.04), (0.5, 0.15))
_UNMEASURED_SPREAD = 0.3
# How far the scorer's differences may be off as a whole, as a share of themselves.
_SLOPE = 0.3
# How much the error may follow the log of each physical quantity, for each unit of spread.
_TRENDS = 1.0
_FREE_LEVEL = 10.0
# The distance between two configs' points at which their errors are hardly related.
_REACH = 12.0
_ANCHORS = 256
_DEGREES_OF_FREEDOM, _REWEIGHTINGS = 3, 5
_CONFIGS_AT_ONCE = 1 << 13


def raggedness(tiling: Tiling) -> np.ndarray:
    """The work done for each unit needed, as tiles overhang the tensors' edges."""
    return 1 / np.prod([tiling.axes[loop].inside for loop in tiling.loops], axis=0)


def _points(graph: Graph) -> np.ndarray:
    """Each config's place: the logs of its bounds, then of what they make of the kernel."""
    assert isinstance(graph, TileGraph)
    time = KernelTime.of(graph)
    physical = np.c_[time.tiling.iterations, raggedness(time.tiling), time.traffic.moved_bytes + 1, time.seconds]
    return np.log(np.c_[1 + np.abs(graph.config_feat), physical])


@dataclass(frozen=True)
class _Features:
    """The process, seen through a bounded number of measured configs, so that a fit is linear in the rest."""

    anchors: np.ndarray
    whiten: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        distinct = np.unique(points, axis=0)
        anchors = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _ANCHORS)).astype(int)]
        root = np.linalg.cholesky(_likeness(anchors, anchors) + 1e-9 * np.eye(len(anchors)))
        return cls(anchors, np.linalg.inv(root).T)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a config has in common with the anchors, and its physical quantities against theirs."""
        return _likeness(points, self.anchors) @ self.whiten, (points - self.anchors.mean(axis=0))[:, TILE_SLOTS:]


def _likeness(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.exp(-cdist(points, others, "cityblock") / _REACH)


def _unmeasured(scores: np.ndarray) -> np.ndarray:
    return np.hypot(_UNMEASURED_SPREAD, _SLOPE * (scores - np.median(scores)))


def _columns(near: np.ndarray, physical: np.ndarray, prior: np.ndarray, spread: float) -> np.ndarray:
    return np.c_[spread * near, spread * _TRENDS * physical, _SLOPE * prior, np.full(len(prior), _FREE_LEVEL)]


def _regress(columns: np.ndarray, values: np.ndarray, noise: float) -> tuple[float, np.ndarray, np.ndarray]:
    """A bound on the log evidence, the weights' mean and their covariance. Noise follows Student's t."""
    squares = np.full(len(values), noise**2)
    for _ in range(_REWEIGHTINGS):
        precision = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM * noise**2 + squares)
        covariance = np.linalg.inv((columns.T * precision) @ columns + np.eye(columns.shape[1]))
        weights = covariance @ (columns.T @ (precision * values))
        squares = (values - columns @ weights) ** 2 + ((columns @ covariance) * columns).sum(axis=1)
    misfit = np.log(noise) + (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(squares / noise**2 / _DEGREES_OF_FREEDOM)
    divergence = (weights @ weights + covariance.trace() - np.linalg.slogdet(covariance)[1]) / 2
    return -misfit.sum() - divergence, weights, covariance


@dataclass(frozen=True)
class _Process:
    features: _Features
    scale: float
    typical_score: float
    spread: float
    noise: float
    weights: np.ndarray
    covariance: np.ndarray

    def predict(self, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The mean and the standard deviation: (2, configs)."""
        (near, physical), prior = self.features(points), self.scale * (scores - self.typical_score)
        columns = _columns(near, physical, prior, self.spread)
        beyond_anchors = self.spread**2 * (1 - (near**2).sum(axis=1)).clip(0)
        noise = self.noise**2 * _DEGREES_OF_FREEDOM / (_DEGREES_OF_FREEDOM - 2)
        variance = ((columns @ self.covariance) * columns).sum(axis=1) + beyond_anchors + noise
        return np.stack([(prior + columns @ self.weights).round(12), np.sqrt(variance)])


@dataclass(frozen=True)
class TileCorrection:
    process: _Process | None
    offset: float = 0.0

    @classmethod
    def of(cls, told: Graph, scores: np.ndarray, runtimes: np.ndarray) -> Self:
        """For a graph of the measured configs, with the scorer's scores of them."""
        if not len(runtimes):
            return cls(None)
        points, logs, fits = _points(told), np.log(runtimes), []
        features = _Features.of(points)
        shared, typical, offset = features(points), float(np.median(scores)), float(np.median(logs))
        for scale, log_chance in scales(scores, runtimes):
            prior = scale * (scores - typical)
            # One or two measurements say nothing of the spread.
            for spread, noise in _SPREADS if len(logs) > 2 else _SPREADS[1:2]:
                evidence, *posterior = _regress(_columns(*shared, prior, spread), logs - offset - prior, noise)
                fits.append((evidence + log_chance, _Process(features, scale, typical, spread, noise, *posterior)))
        return cls(max(fits, key=lambda fit: fit[0])[1], offset)

    def _predict(self, graph: Graph, scores: np.ndarray) -> np.ndarray:
        if not self.process:
            return np.stack([scores, _unmeasured(scores)])
        blocks = (slice(start, start + _CONFIGS_AT_ONCE) for start in range(0, len(scores), _CONFIGS_AT_ONCE))
        points = _points(graph)
        return np.hstack([self.process.predict(points[block], scores[block]) for block in blocks])

    def scores(self, graph: Graph, prior_scores: np.ndarray) -> np.ndarray:
        return self._predict(graph, prior_scores)[0]

    def deviation(self, graph: Graph, prior_scores: np.ndarray, doubt: float = 1.0) -> np.ndarray:
        deviation = self._predict(graph, prior_scores)[1]
        return deviation if doubt == 1 else np.minimum(deviation, doubt * _unmeasured(prior_scores))
