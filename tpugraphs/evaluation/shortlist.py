"""Choosing the few configs to measure.

The best-scored configs nearly tie and share their options, so if one of those is wrong, all are. Here many
**worlds** are drawn, in each of which every option adds an error of its own to the scores. Each pick is the config
that most lowers the best runtime so far, in the mean over the worlds.

A kernel's configs do not share their errors in that way, and on real kernels the worlds did worse than the scores'
own order. So for tile, the list is that order without repeats. A submission keeps the five best-scored, repeats too:
on a real kernel whose repeats differ by some percent, dropping them left a slowdown of 4.6% in place of none.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from tpugraphs._base.errors import InputError, check_flags, check_takes
from tpugraphs.evaluation.predictors import Predictor, check_predictor, scores_of
from tpugraphs.graph.graphs import Graph, check_graph
from tpugraphs.graph.ordering import config_hashes, ranking

_WORLDS, _POOL = 500, 2000
# Further picks than these follow the scores, as by then nearly every world has its best config.
_MOST_PICKED = 200
# In log runtime, an option's error is Cauchy's, of this scale and within these bounds: mostly none, seldom a gain.
_SCALE, _BOUNDS = 1e-3, (-0.02, 0.6)
# Among configs that a TPU could hardly tell apart, the one with the commoner options is the safer.
_RARITY = 1e-5
# Scores of an unknown unit count by their order, as if the median config were this much slower than the best.
_MEDIAN_SLOWDOWN = 1e-2


@dataclass(frozen=True)
class Belief:
    """What is known of some scores besides their order."""

    is_log_runtime: bool = False
    doubt: float = 1.0  # a factor on their errors, which is less on a graph that the model was taught

    @classmethod
    def of(cls, model: Predictor, graph: Graph) -> Self:
        """Only a model that says how much it doubts a graph is taken to score in log runtime."""
        if not callable(doubt := getattr(model, "doubt", None)):
            return cls()
        check_takes(doubt, name := f"{type(model).__name__}.doubt", "graph")
        if (known := doubt(graph)) is not None and not (isinstance(known, Real) and 0 <= float(known) < math.inf):
            raise InputError(f"{graph.name}: {name} must give one number of 0 or more, or None, not {known!r:.60}")
        return cls() if known is None else cls(True, float(known))


def shortlist(model: Predictor, graph: Graph, k: int, search_prior: bool = False) -> np.ndarray:
    """The indices of `k` distinct configs, to measure in this order, or of all if there are fewer.

    `model` is anything with `predict(graph)`. A longer list begins with the shorter one.
    """
    check_predictor(model)
    check_graph(graph)
    check_flags(search_prior=search_prior)
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {k!r}")
    if not graph.num_configs:
        return np.zeros(0, dtype=np.int64)
    return picks(graph, scores_of(model, graph, search_prior), int(k), Belief.of(model, graph))


def picks(graph: Graph, scores: np.ndarray, k: int, belief: Belief) -> np.ndarray:
    """As `shortlist`, for the scores at hand."""
    if graph.kind == "tile":
        return _without_repeats(graph, scores)[:k]
    order, costs = _distinct_by_cost(graph, scores, belief)
    pool = _pool(len(order))
    worlds = costs[pool, None] + _errors(graph.config_rows[order[pool]], belief.doubt * _SCALE)
    picked = pool[_greedy(worlds.astype(np.float32), min(k, _MOST_PICKED))]
    return np.concatenate([order[picked], np.delete(order, picked)])[:k]


def _without_repeats(graph: Graph, scores: np.ndarray) -> np.ndarray:
    """The ranking, with each config only where it first comes."""
    order = ranking(graph, scores)
    is_kept = ~graph.is_stated[order]
    is_kept[np.unique(config_hashes(graph)[order], return_index=True)[1]] = True
    return order[is_kept]


def _distinct_by_cost(graph: Graph, scores: np.ndarray, belief: Belief) -> tuple[np.ndarray, np.ndarray]:
    """One index for each distinct config, the likeliest best first, and their expected slowdowns."""
    distinct = _without_repeats(graph, scores)
    scores, rarity = scores[distinct], _rarity(graph, distinct)
    if belief.is_log_runtime:
        costs = scores - scores.min() + belief.doubt * _RARITY * rarity
    else:
        better = np.searchsorted(np.sort(scores), scores) / len(scores)
        costs = _MEDIAN_SLOWDOWN * better / (1 - better)
    order = np.lexsort((rarity, costs))
    return distinct[order], costs[order]


def _rarity(graph: Graph, distinct: np.ndarray) -> np.ndarray:
    """Minus the log of how many configs share each option, summed. In a user's program, forcing nothing is safest."""
    rarity = np.zeros(len(distinct))
    for options in graph.config_rows[distinct].T:
        rarity -= np.log(np.bincount(options)[options])
    rarity -= rarity.min()
    if not graph.labelled and graph.default_config is not None:
        rarity[(graph.config_rows[distinct] == graph.config_rows[graph.default_config]).all(axis=1)] = -1e-3
    return rarity


def _pool(count: int) -> np.ndarray:
    """The places that may be picked: all of the first, and ever fewer of the later ones."""
    size = min(count, _POOL)
    return np.arange(size) + (np.linspace(0, 1, size) ** 2 * (count - size)).astype(np.int64)


def _errors(rows: np.ndarray, scale: float) -> np.ndarray:
    """(configs, worlds). An option draws by the first of these rows that has it, not by its number in the file."""
    random, errors = np.random.default_rng(0), np.zeros((len(rows), _WORLDS), dtype=np.float32)
    for options in rows.T:
        _, first, option = np.unique(options, return_index=True, return_inverse=True)
        if len(first) > 1:
            drawn = (scale * random.standard_cauchy((len(first), _WORLDS))).clip(*_BOUNDS).astype(np.float32)
            errors += drawn[first.argsort().argsort()[option]]
    return errors


def _greedy(worlds: np.ndarray, count: int) -> list[int]:
    """Row 0, and then each time the row that most lowers the mean of the columns' least so far.

    >>> _greedy(np.array([[0.0, 9], [1, 9], [5, 2]]), 3)
    [0, 2, 1]
    """
    picked, best = [0], worlds[0]
    for _ in range(min(count, len(worlds)) - 1):
        gains = (best - worlds).clip(0).sum(axis=1)
        gains[picked] = -1
        picked.append(int(gains.argmax()))
        best = np.minimum(best, worlds[picked[-1]])
    return picked
