"""Searching the configs that a graph does not list, by moves of one knob that are scored in batches."""

from collections.abc import Callable

import numpy as np

from tpugraphs.graph.knobs import Knobs
from tpugraphs.model.correction.probing import best_options

_ROUNDS = 8
_MOVES_A_ROUND = 2048


def descend(
    knobs: Knobs, start: np.ndarray, cost: Callable[[np.ndarray], np.ndarray], random: np.random.Generator
) -> np.ndarray:
    """The rows of options that a descent from `start` looked at, the cheapest first.

    `cost` takes rows of options. Each round makes its best move, or all its good moves if they do better together.
    """
    centre = start.astype(knobs.options.dtype)
    seen, costs = [centre[None]], [cost(centre[None])]
    least = costs[0][0]
    for _ in range(_ROUNDS if len(knobs) else 0):
        options = random.permutation(knobs.option_counts.sum())[:_MOVES_A_ROUND]
        near = knobs.moves(centre, options)
        found = cost(near)
        together = _all_good_moves(knobs, centre, options, found - least)[None]
        seen.append(np.r_[near, together])
        costs.append(np.r_[found, cost(together)])
        if costs[-1].min() >= least - 1e-9:
            break
        centre, least = seen[-1][costs[-1].argmin()], costs[-1].min()
    return np.concatenate(seen)[np.argsort(np.concatenate(costs), kind="stable")]


def _all_good_moves(knobs: Knobs, centre: np.ndarray, options: np.ndarray, changes: np.ndarray) -> np.ndarray:
    by_option = np.full(knobs.option_counts.sum(), np.inf)
    by_option[options] = changes
    by_option[knobs.option_starts + centre] = -1e-9
    return best_options(knobs, by_option).astype(centre.dtype)
