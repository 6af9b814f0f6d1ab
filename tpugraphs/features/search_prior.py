"""What the candidates say of each option, where a genetic search made them. It describes the search, not the TPU.

The search keeps what is fast, so a slow option occurs only as often as a mutation brings it back.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.arrays import numbered, starts_of
from tpugraphs.features.layout import LayoutFeatures
from tpugraphs.physics.layout.tensors import CELLS, UNFORCED

POPULARITY_INPUTS = 9

# In even shares: an option that is rarer than the first is suspect, and a layout rarer than the second may be slow.
_SUSPECT, _WEEDED_OUT = 0.4, 0.3
# In log runtime: the cost of a suspect option, by the square of the log of its rarity, and the most that a knob's
# option can cost if the search left it an even share.
_RARITY_COST, _UNNOTICED = 0.1, 1e-3


@dataclass(frozen=True)
class Popularity:
    """One row for each choice, of float32. A knob's costs are shared out among its sites."""

    inputs: np.ndarray
    room: np.ndarray  # about the most that the choice can cost, or the search would have made it rarer
    suspicion: np.ndarray  # what its rarity alone says that it costs

    @classmethod
    def of(cls, features: LayoutFeatures) -> Self:
        by_knob = zip(features.by_knob(slice(None)), features.option_counts, strict=True)
        counts = np.concatenate([np.bincount(options, minlength=count) for options, count in by_knob])
        starts, knob = starts_of(features.option_counts), features.knob[features.choice_sites]
        option = starts[knob] + features.choice_options
        # Shares count in units of an even share among the options that any candidate has.
        offered, shares = np.add.reduceat(counts > 0, starts), counts.clip(0.5) / len(features.options)
        even = shares * np.repeat(offered, features.option_counts)
        by_layout = _mean_by_layout(features, even[option], counts[option] > 0)
        mutation_rate, most = np.quantile(even[counts > 0], 0.1), np.maximum.reduceat(shares, starts)[knob]
        inputs = [
            np.log(even[option]) / 2,
            np.log(even[option] / mutation_rate) / 2 - 1,
            np.log(shares[option] / most) / 2,
            *np.log(by_layout.T) / 2,
            most,
            np.full(len(option), np.log(mutation_rate) / 2),
            (features.cells == UNFORCED).all(axis=1),
        ]
        moves, least, sharers = offered[knob] > 1, by_layout.min(axis=1), np.bincount(features.knob)[knob]
        room = _UNNOTICED / least * (1 + (_WEEDED_OUT / least) ** 6) / sharers
        suspicion = _RARITY_COST * np.log(_SUSPECT / even[option]).clip(0) ** 2 * moves / sharers
        return cls(*(array.astype(np.float32) for array in (np.column_stack(inputs) * moves[:, None], room, suspicion)))


def _mean_by_layout(features: LayoutFeatures, shares: np.ndarray, present: np.ndarray) -> np.ndarray:
    """For each tensor of each choice, the mean share of the options that give it that layout: (choices, 3).

    Such options mostly cost the same, and their mean drifts less than each of them.
    """
    tensors = 3 * features.choice_sites[:, None] + np.arange(3)
    layout = numbered((tensors * (CELLS + 1) + features.cells).ravel())[1]
    totals, options = (np.bincount(layout, np.repeat(values, 3)) for values in (shares, present))
    return (totals / options.clip(1))[layout].reshape(-1, 3)
