"""What effects and noise are like on a TPU, before anything is measured. Sizes are shares of the runtime."""

from typing import NamedTuple

import numpy as np

from tpugraphs.model.correction.effects import DISAGREEMENT, OPERAND, OPTION, OUTPUT, TWO_LAYOUTS, Effects
from tpugraphs.model.correction.sparse import Mixture

# Repeats of one config on a TPU differ by about this much, so a smaller effect cannot be told from none.
RESOLUTION = 1e-4


class Noise(NamedTuple):
    level: float
    relative: float  # a share of a config's slowdown, as large effects do not add up exactly
    background: float = 0.0  # the spread that many small effects make together

    @property
    def log_chance(self) -> float:
        """Up to a constant. A TPU is quiet, so measurements that say nothing of the noise are taken as exact."""
        return -float(np.log(self.level)) / 2

    def of(self, times: np.ndarray) -> np.ndarray:
        return np.hypot(self.level * np.maximum(times, 1), self.relative * (times - 1))


# Noise is lowered by stages, so that large effects are settled before small ones are looked for.
NOISE_STAGES = (
    Noise(5e-2, 0.08, 0.15),
    Noise(3e-2, 0.08),
    Noise(5e-3, 0.08, 3e-2),
    Noise(1e-2, 0.08),
    Noise(2e-3, 0.08, 1e-2),
    Noise(3e-3, 0.08),
    Noise(5e-4, 0.08, 3e-3),
    Noise(1e-3, 0.08),
    Noise(3e-4, 0.08),
    Noise(3e-4, 0.01),
    Noise(1.5e-4, 0.01),
)
# The slowest measurements may be outliers, and each gets an effect of its own with this doubt.
SUSPECTS, OUTLIER_DOUBT = 16, 0.002

# The chance of an effect where the scorer sees none.
_DOUBT = {OUTPUT: 0.2, OPERAND: 0.05, OPTION: 0.02, TWO_LAYOUTS: 0.005, DISAGREEMENT: 0.005}
# The sizes of such an effect, with their chances. Large ones are slowdowns; small ones go either way.
_SLOWDOWNS = np.array([[2e-3, 1e-2, 5e-2, 0.2, 0.8, 4, 30], [0.16, 0.16, 0.16, 0.16, 0.1, 0.04, 0.002]])
_NUDGES = np.array([[3e-4, 1.5e-3, 1e-2, 8e-2], [0.08, 0.06, 0.05, 0.028]])
# A cost that a scorer does see is more often real than not, but its size is often off by these factors.
_FACTORS = np.array([[1 / 16, 1 / 4, 1, 4, 16], [0.05, 0.11, 0.35, 0.11, 0.05]])
# Less likely than the factor 1, so that the scorer stands where the measurements say nothing.
_FALSE_ALARM = 0.33
_SIZE_MATTERS = 0.15


def doubts(effects: Effects) -> np.ndarray:
    """The chance that each effect is of a size that the scorer did not foresee. It is higher on large tensors."""
    logs = np.log(effects.elements)
    by_kind = np.array([_DOUBT[kind] for kind in sorted(_DOUBT)])
    return by_kind[effects.kind] * np.exp(_SIZE_MATTERS * (logs - logs.sum() / max(len(logs), 1)))


def states(sizes: np.ndarray, doubt: np.ndarray) -> Mixture:
    """An effect is zero, or some multiple of the scorer's size for it, or a slowdown or a nudge of its own."""
    sizes, doubt = sizes[:, None], doubt[:, None].clip(max=0.45)
    foreseen, ones = sizes >= RESOLUTION, np.ones_like(sizes)
    doubt = np.where(foreseen, doubt.clip(max=0.2), doubt)
    multiples = sizes * foreseen * _FACTORS[0]
    mean = np.c_[0 * ones, multiples, ones * _SLOWDOWNS[0], 0 * ones * _NUDGES[0]]
    deviation = np.c_[0 * ones, multiples / 2, ones * _SLOWDOWNS[0] * 0.7, ones * _NUDGES[0]]
    chances = np.c_[
        (1 - doubt) * np.where(foreseen, _FALSE_ALARM, 1),
        (1 - doubt) * foreseen * _FACTORS[1],
        doubt * _SLOWDOWNS[1],
        doubt * _NUDGES[1],
    ]
    with np.errstate(divide="ignore"):
        return Mixture(mean, deviation**2, np.log(chances))
