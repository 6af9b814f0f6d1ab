"""A kernel's scores as the network sees them, and as measurements correct its last layer."""

from collections.abc import Sequence

import numpy as np

from tpugraphs.baselines.handmade.tile import TileFeatures
from tpugraphs.graph.graphs import TileGraph
from tpugraphs.legacy.tile_head import TileHead
from tpugraphs.nn.scorer import Member

# In log runtime: what the features leave unexplained, and how far the last layer may be off.
_NOISE, _DOUBT = 0.04, 4.0
_DEGREES_OF_FREEDOM = 3


class TileBelief:
    def __init__(self, members: Sequence[Member], graph: TileGraph) -> None:
        features = TileFeatures.of(graph)
        self.prior = np.zeros(graph.num_configs)
        self.layers: list[np.ndarray] = []
        self.times: list[tuple[float, np.ndarray]] = []  # each member's scale, and its weighted times
        for member in members:
            assert isinstance(member.scorer, TileHead)
            scores, times, hidden = member.scorer.outputs(features)
            self.prior += member.scale * scores
            self.layers.append(hidden)
            self.times.append((member.scale, np.exp(times)))

    def given(self, indices: np.ndarray, runtimes: np.ndarray, random: np.random.Generator | None = None) -> np.ndarray:
        """The likeliest scores after these measurements, or with `random` a draw of them."""
        if not len(indices) and not random:
            return self.prior
        hidden = np.concatenate(self.layers, axis=1)
        design = hidden * _DOUBT / np.sqrt(hidden.shape[1])
        # The last column is the kernel's own unit of time, which scores leave open.
        measured = np.c_[design[indices], np.full(len(indices), 100.0)]
        residual = np.log(runtimes) - self.prior[indices]
        residual -= np.median(residual) if len(indices) else 0
        # Noise follows Student's t, so that an outlier is weighed down instead of being fitted.
        left = residual
        for _ in range(6):
            precision = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM * _NOISE**2 + left**2)
            hessian = (measured.T * precision) @ measured + np.eye(measured.shape[1])
            weights = np.linalg.solve(hessian, measured.T @ (precision * residual))
            left = residual - measured @ weights
        if random:
            weights += np.linalg.solve(np.linalg.cholesky(hessian).T, random.standard_normal(len(weights)))
        return self.prior + design @ weights[:-1]
