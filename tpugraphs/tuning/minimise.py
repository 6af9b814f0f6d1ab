"""The options with the least sum of tables."""

import math

import numpy as np

from tpugraphs.features.tables import Tables

_EXACT_CELLS = 1 << 16
_RESTARTS, _SWEEPS = 4, 50

# A table, with the knobs along its axes in ascending order.
Factor = tuple[tuple[int, ...], np.ndarray]


def minimise(tables: Tables, counts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One option for each knob: the very best where that is cheap to find, and else a local minimum."""
    factors: list[Factor] = []
    for start, first, stride, second in tables.places.T.tolist():
        knobs = (first, second) if stride else (second,)
        table = tables.cells[start:][: counts[list(knobs)].prod()].reshape(counts[list(knobs)])
        if not stride or table.any():
            factors.append((knobs, table))
    exact = eliminate(factors, counts)
    if exact is not None:
        return exact
    alone = np.array([table.argmin() for _, table in factors[: len(counts)]])
    starts = [alone, *(random.integers(counts) for _ in range(_RESTARTS))]
    found = np.stack([descend(factors, start) for start in starts])
    return found[tables.scores(found).argmin()]


def _by_knob(factors: list[Factor], knobs: int) -> list[list[Factor]]:
    touching: list[list[Factor]] = [[] for _ in range(knobs)]
    for factor in factors:
        for knob in factor[0]:
            touching[knob].append(factor)
    return touching


def eliminate(factors: list[Factor], counts: np.ndarray) -> np.ndarray | None:
    """Variable elimination, least connected knobs first. None if a table on the way would be too large."""
    touching = _by_knob(factors, len(counts))
    steps, gone = [], set[int]()
    for knob in sorted(range(len(counts)), key=lambda it: len(touching[it])):
        mine = [factor for factor in touching[knob] if gone.isdisjoint(factor[0])]
        axes = sorted({it for knobs, _ in mine for it in knobs})
        if math.prod(counts[axes].tolist()) > _EXACT_CELLS:
            return None
        total = sum(table.reshape([counts[it] if it in knobs else 1 for it in axes]) for knobs, table in mine)
        rest = tuple(it for it in axes if it != knob)
        steps.append((knob, rest, np.argmin(total, axis=axes.index(knob))))
        for other in rest:
            touching[other].append((rest, np.min(total, axis=axes.index(knob))))
        gone.add(knob)
    options = np.zeros(len(counts), dtype=np.int64)
    for knob, rest, best in reversed(steps):
        options[knob] = best[tuple(options[list(rest)])]
    return options


def descend(factors: list[Factor], start: np.ndarray) -> np.ndarray:
    """Give each knob in turn its best option, until none changes."""
    options, touching = start.copy(), _by_knob(factors, len(start))
    for _ in range(_SWEEPS):
        before = options.copy()
        for knob, mine in enumerate(touching):
            costs = sum(
                table[tuple(slice(None) if it == knob else options[it] for it in knobs)] for knobs, table in mine
            )
            options[knob] = np.argmin(costs)
        if np.array_equal(before, options):
            break
    return options
