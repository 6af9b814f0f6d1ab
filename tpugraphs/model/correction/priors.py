"""The correction's Bayesian priors: over a scorer's scale, a TPU's noise, and the sizes of layout effects.

Times and sizes are fractions of a typical config's runtime.
"""

from typing import NamedTuple

import numpy as np

from tpugraphs.model.correction.effects import DISAGREEMENT, OPERAND_LAYOUT, OPTION, OUTPUT_LAYOUT, TWO_LAYOUTS, Effects
from tpugraphs.model.correction.sparse import SpikeAndSlab

# Repeats of one config on a TPU differ by about this much, so a smaller effect cannot be detected.
RESOLUTION = 1e-4

# A scorer whose spread is this factor away from the measurements' may not be in log runtime at all.
_OFF_SCALE_FACTOR = 4
_OFF_SCALE_LOG_PROB = -3.0
# A scorer whose correlation with the measurements is below this may be best ignored.
_USELESS_CORRELATION = -0.3
_USELESS_LOG_PROB = -8.0


def candidate_scales(scores: np.ndarray, runtimes: np.ndarray) -> list[tuple[float, float]]:
    """List the factors that may turn a scorer's scores into log runtimes.

    Args:
        scores: (measurements,) uncorrected scores of the measured configs.
        runtimes: (measurements,) their runtimes, in any one unit.

    Returns:
        Pairs of a factor and its log prior probability. The factor 1 is always there. The ratio of the spreads is
        added if that is far from 1, and 0 if the scores run against the runtimes.
    """
    log_runtimes = np.log(runtimes)
    scales = [(1.0, 0.0)]
    if log_runtimes.std() > 1e-9 and scores.std() > 1e-12:
        ratio = float(log_runtimes.std() / scores.std())
        if not 1 / _OFF_SCALE_FACTOR < ratio < _OFF_SCALE_FACTOR:
            scales.append((ratio, _OFF_SCALE_LOG_PROB))
        if np.corrcoef(scores, log_runtimes)[0, 1] < _USELESS_CORRELATION:
            scales.append((0.0, _USELESS_LOG_PROB))
    return scales


class NoiseModel(NamedTuple):
    """One hypothesis about the noise in a layout graph's measurements.

    Attributes:
        level: The relative standard deviation of a measurement.
        relative: A further one, as a fraction of a config's slowdown, since large effects do not add up exactly.
        background: The standard deviation that many small effects make together.
    """

    level: float
    relative: float
    background: float = 0.0

    @property
    def log_prob(self) -> float:
        """The log prior, up to a constant. A TPU is quiet, so without evidence of noise the lowest level wins."""
        return -float(np.log(self.level)) / 2

    def std(self, times: np.ndarray) -> np.ndarray:
        """Return the standard deviation of a measurement, without the background.

        Args:
            times: (configs,) times, where a typical config's is 1.

        Returns:
            (configs,), in the same unit.
        """
        return np.hypot(self.level * np.maximum(times, 1), self.relative * (times - 1))


# The fit anneals through these, so that large effects are found before small ones are looked for.
NOISE_STAGES = (
    NoiseModel(5e-2, 0.08, 0.15),
    NoiseModel(3e-2, 0.08),
    NoiseModel(5e-3, 0.08, 3e-2),
    NoiseModel(1e-2, 0.08),
    NoiseModel(2e-3, 0.08, 1e-2),
    NoiseModel(3e-3, 0.08),
    NoiseModel(5e-4, 0.08, 3e-3),
    NoiseModel(1e-3, 0.08),
    NoiseModel(3e-4, 0.08),
    NoiseModel(3e-4, 0.01),
    NoiseModel(1.5e-4, 0.01),
)
# This many of the slowest measurements may be outliers. Each gets a column to itself, with this slab weight.
OUTLIER_CANDIDATES = 16
OUTLIER_SLAB_WEIGHT = 0.002

_SLAB_WEIGHT_BY_CATEGORY = {
    OUTPUT_LAYOUT: 0.2,
    OPERAND_LAYOUT: 0.05,
    OPTION: 0.02,
    TWO_LAYOUTS: 0.005,
    DISAGREEMENT: 0.005,
}
# A slab weight grows as this power of the number of elements in the effect's tensors.
_ELEMENTS_EXPONENT = 0.15
_MAX_SLAB_WEIGHT = 0.45
_MAX_SLAB_WEIGHT_IF_PREDICTED = 0.2

# An effect that the scorer did not predict is a slowdown of about one of these sizes ...
_SLOWDOWN_MEANS = np.array([2e-3, 1e-2, 5e-2, 0.2, 0.8, 4, 30])
_SLOWDOWN_PROBS = np.array([0.16, 0.16, 0.16, 0.16, 0.1, 0.04, 0.002])
# ... or a small change of either sign.
_SMALL_CHANGE_STDS = np.array([3e-4, 1.5e-3, 1e-2, 8e-2])
_SMALL_CHANGE_PROBS = np.array([0.08, 0.06, 0.05, 0.028])
# A cost that the scorer does predict is more often real than not, but its size is often off by these factors.
_FACTORS = np.array([1 / 16, 1 / 4, 1, 4, 16])
_FACTOR_PROBS = np.array([0.05, 0.11, 0.35, 0.11, 0.05])
# This is below the probability of the factor 1, so that the scorer stands where the measurements say nothing.
_FALSE_ALARM_PROB = 0.33


def slab_weights(effects: Effects) -> np.ndarray:
    """Return each effect's prior probability of a size that the scorer did not predict.

    Args:
        effects: Their categories set the weight, and it is higher on larger tensors.

    Returns:
        (effects,) weights, which `size_prior` caps.
    """
    log_elements = np.log(effects.elements)
    mean_log_elements = log_elements.sum() / max(len(log_elements), 1)
    by_category = np.array([weight for _, weight in sorted(_SLAB_WEIGHT_BY_CATEGORY.items())])
    return by_category[effects.categories] * np.exp(_ELEMENTS_EXPONENT * (log_elements - mean_log_elements))


def size_prior(predicted_sizes: np.ndarray, weights: np.ndarray) -> SpikeAndSlab:
    """Build the prior over the effects' sizes.

    Args:
        predicted_sizes: (effects,) the scorer's size of each effect.
        weights: (effects,) the probability of a size that it did not predict, as from `slab_weights`.

    Returns:
        A mixture with these components, in order: the spike at zero, multiples of the predicted size, slowdowns, and
        small changes of either sign.
    """
    sizes = predicted_sizes[:, None]
    is_predicted = sizes >= RESOLUTION
    weights = weights[:, None].clip(max=_MAX_SLAB_WEIGHT)
    weights = np.where(is_predicted, weights.clip(max=_MAX_SLAB_WEIGHT_IF_PREDICTED), weights)

    ones = np.ones_like(sizes)
    spike = np.zeros_like(sizes)
    multiples = sizes * is_predicted * _FACTORS
    slowdowns = ones * _SLOWDOWN_MEANS
    small_change_stds = ones * _SMALL_CHANGE_STDS
    mean = np.c_[spike, multiples, slowdowns, np.zeros_like(small_change_stds)]
    std = np.c_[spike, multiples / 2, slowdowns * 0.7, small_change_stds]
    probs = np.c_[
        (1 - weights) * np.where(is_predicted, _FALSE_ALARM_PROB, 1),
        (1 - weights) * is_predicted * _FACTOR_PROBS,
        weights * _SLOWDOWN_PROBS,
        weights * _SMALL_CHANGE_PROBS,
    ]
    with np.errstate(divide="ignore"):
        return SpikeAndSlab(mean, std**2, np.log(probs))
