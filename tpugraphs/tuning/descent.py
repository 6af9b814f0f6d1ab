"""Greedy local search over layout configs, by changes of one knob that are scored in batches."""

from collections.abc import Callable

import numpy as np

from tpugraphs.graph.knobs import Knobs
from tpugraphs.model.correction.probing import best_options

_MAX_ROUNDS = 8
_MOVES_PER_ROUND = 2048
# A smaller fall in cost is rounding.
_MIN_IMPROVEMENT = 1e-9


def descend(
    knobs: Knobs, start: np.ndarray, cost: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Search for cheap configs near a given one. They need not be listed in any graph.

    Each round scores moves of one knob from the current config. It then makes the best move, or the best improving move
    of every knob at once if those do better together. The search stops when a round finds no improvement.

    Args:
        knobs: The knobs to set.
        start: (knobs,) the options of the first config.
        cost: A function from (configs, knobs) options to (configs,) costs.
        rng: It picks the moves to score, where there are too many for one round.

    Returns:
        (configs, knobs) the options of every config that was scored, the cheapest first. A config may repeat.
    """
    current = start.astype(knobs.options.dtype)
    if not len(knobs):
        return current[None]
    visited = [current[None]]
    visited_costs = [cost(current[None])]
    current_cost = visited_costs[0][0]
    for _ in range(_MAX_ROUNDS):
        options = rng.permutation(knobs.option_counts.sum())[:_MOVES_PER_ROUND]
        neighbours = knobs.moves(current, options)
        neighbour_costs = cost(neighbours)
        combined = _combine_improving_moves(knobs, current, options, neighbour_costs - current_cost)[None]
        configs = np.r_[neighbours, combined]
        costs = np.r_[neighbour_costs, cost(combined)]
        visited.append(configs)
        visited_costs.append(costs)
        if costs.min() >= current_cost - _MIN_IMPROVEMENT:
            break
        current = configs[costs.argmin()]
        current_cost = costs.min()
    order = np.argsort(np.concatenate(visited_costs), kind="stable")
    return np.concatenate(visited)[order]


def _combine_improving_moves(
    knobs: Knobs, current: np.ndarray, options: np.ndarray, cost_changes: np.ndarray
) -> np.ndarray:
    """Return `current` with each knob set to whichever of `options` lowered the cost most, if any did."""
    change_by_option = np.full(knobs.option_counts.sum(), np.inf)
    change_by_option[options] = cost_changes
    change_by_option[knobs.option_starts + current] = -_MIN_IMPROVEMENT
    return best_options(knobs, change_by_option).astype(current.dtype)
