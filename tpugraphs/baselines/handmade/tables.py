"""Scores as sums of look-ups in tables over knobs and pairs of knobs."""

from dataclasses import dataclass

import numpy as np

_LOOK_UPS_AT_ONCE = 1 << 16


def exact(costs: np.ndarray) -> np.ndarray:
    """Round to multiples of 2^-40, whose sums do not depend on their order. Equal costs then tie exactly."""
    return np.round(np.asarray(costs, dtype=np.float64) * 2.0**40) / 2.0**40


def cell_indices(places: np.ndarray, by_knob: np.ndarray) -> np.ndarray:
    """The cell that each config reads in each table, (tables, configs), from options as (knobs, configs)."""
    start, first, stride, second = places
    return by_knob[first] * stride[:, None] + by_knob[second] + start[:, None]


@dataclass(frozen=True)
class Tables:
    """There is a table for each knob, then one for each pair of knobs that meet.

    A config reads cell `start + options[first] * stride + options[second]` of each. A knob's own table has
    stride 0, and these tables' cells come first, one for each option.
    """

    places: np.ndarray  # (4, tables): start, first knob, stride, second knob
    cells: np.ndarray
    constant: float = 0.0

    def scores(self, options: np.ndarray) -> np.ndarray:
        """One score for each row of (configs, knobs)."""
        scores = np.full(len(options), self.constant)
        if not self.places.size:
            return scores
        places = self.places[:, np.logical_or.reduceat(self.cells != 0, self.places[0])]
        by_knob = np.ascontiguousarray(options.T)
        step = 1 + _LOOK_UPS_AT_ONCE // max(len(options), 1)
        for start in range(0, places.shape[1], step):
            scores += self.cells.take(cell_indices(places[:, start : start + step], by_knob)).sum(axis=0)
        return scores
