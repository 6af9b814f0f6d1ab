"""Choosing the few configs that are worth measuring.

The best-scored layout configs nearly tie and share most of their options, so if the model is wrong about one of those
options, it is wrong about all of them. The shortlist hedges against that. It draws Monte Carlo samples of the true
runtimes, in each of which every option adds an independent error to the scores. It then greedily picks the config
that most lowers the expected best runtime of the picks so far.

The configs of a tile kernel do not share their errors in that way, and on real kernels sampling does worse than the
order of the scores. So a tile shortlist is the ranking without repeated configs. A submission keeps repeats, because
Kaggle counts each recorded runtime, and two runs of one config can differ by several percent.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from tpugraphs._base.errors import InputError, check_flags, check_signature
from tpugraphs.evaluation.predictors import Predictor, check_predictor, scores_of
from tpugraphs.graph.graphs import Graph, check_graph
from tpugraphs.graph.ordering import config_hashes, ranking

_MONTE_CARLO_SAMPLES = 500
# The greedy search chooses among at most this many configs.
_POOL_SIZE = 2000
# Later picks follow the scores, since by then the best config of nearly every sample has been picked.
_MAX_GREEDY_PICKS = 200
# An option's error in log runtime is a clipped Cauchy variable: mostly about zero, and seldom a gain.
_ERROR_SCALE = 1e-3
_ERROR_BOUNDS = (-0.02, 0.6)
# Among configs that a TPU could hardly tell apart, the one with the more common options is the safer.
_RARITY_WEIGHT = 1e-5
# Scores of an unknown unit count only by their order, as if the median config were this much slower than the best.
_ASSUMED_MEDIAN_SLOWDOWN = 1e-2


@dataclass(frozen=True)
class ScoreUncertainty:
    """What the shortlist may assume of a model's scores, besides their order.

    Attributes:
        is_log_runtime: Whether differences in score estimate differences in log runtime.
        error_scale: A factor on the assumed errors. It is below 1 on a graph like those that the model was trained on.
    """

    is_log_runtime: bool = False
    error_scale: float = 1.0

    @classmethod
    def of(cls, model: Predictor, graph: Graph) -> Self:
        """Ask a model how uncertain its scores of a graph are.

        Args:
            model: Any predictor. Its scores count as log runtimes only if it has a `doubt(graph)` that gives a number.
            graph: The graph that it scores.

        Returns:
            The model's error scale, or the defaults if it states none.

        Raises:
            InputError: If `doubt` returns anything but None or one finite number of 0 or more.
        """
        doubt = getattr(model, "doubt", None)
        if not callable(doubt):
            return cls()
        name = f"{type(model).__name__}.doubt"
        check_signature(doubt, name, "graph")
        scale = doubt(graph)
        if scale is None:
            return cls()
        if not (isinstance(scale, Real) and 0 <= float(scale) < math.inf):
            raise InputError(f"{graph.name}: {name} must give one number of 0 or more, or None, not {scale!r:.60}")
        return cls(is_log_runtime=True, error_scale=float(scale))


def shortlist(model: Predictor, graph: Graph, k: int, search_prior: bool = False) -> np.ndarray:
    """Choose k distinct configs to measure, so that the fastest of them is likely to be near the true best.

    The k best-scored layout configs tend to share their options, and so to be slow together if the model is wrong
    about one. The shortlist starts with one of the best-scored, and each further config covers the case that the
    earlier ones disappoint. For a tile kernel it is the ranking without repeats. It is deterministic, and a longer
    shortlist begins with the shorter one.

    Args:
        model: A `CostModel`, or any object whose `predict(graph)` returns one score for each config, lower for a faster
            one.
        graph: The graph whose configs are the candidates. It needs no labels.
        k: How many configs you can afford to measure.
        search_prior: Whether to score with the search prior, which also uses how often each option occurs among the
            candidates.

    Returns:
        (k,) config indices, in the order in which to measure them. Fewer if the graph has fewer distinct configs.

    Raises:
        InputError: If `k` is below 1, or the model's scores are unusable.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")[0]
        >>> indices = tg.shortlist(tg.load_model(), graph, 3)
        >>> configs_to_measure = [graph.config(index) for index in indices]
        >>> len(configs_to_measure)
        3
    """
    check_predictor(model)
    check_graph(graph)
    check_flags(search_prior=search_prior)
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {k!r}")
    if not graph.num_configs:
        return np.zeros(0, dtype=np.int64)
    scores = scores_of(model, graph, search_prior)
    return shortlist_from_scores(graph, scores, int(k), ScoreUncertainty.of(model, graph))


def shortlist_from_scores(graph: Graph, scores: np.ndarray, k: int, uncertainty: ScoreUncertainty) -> np.ndarray:
    """Choose a shortlist from scores that are already computed.

    Args:
        graph: A graph with at least one config.
        scores: (configs,) predicted costs. Lower is faster.
        k: The length of the shortlist.
        uncertainty: The unit of the scores and the scale of their errors.

    Returns:
        At most k indices of distinct configs, in the order in which to measure them.
    """
    if graph.kind == "tile":
        return _ranking_without_repeats(graph, scores)[:k]
    order, slowdowns = _expected_slowdowns(graph, scores, uncertainty)
    pool = _pool_ranks(len(order))
    errors = _sample_errors(graph.config_rows[order[pool]], uncertainty.error_scale * _ERROR_SCALE)
    samples = (slowdowns[pool, None] + errors).astype(np.float32)  # (pool, samples)
    picked = pool[_greedy_picks(samples, min(k, _MAX_GREEDY_PICKS))]
    return np.concatenate([order[picked], np.delete(order, picked)])[:k]


def _ranking_without_repeats(graph: Graph, scores: np.ndarray) -> np.ndarray:
    """Return the ranking with only the first occurrence of each config."""
    order = ranking(graph, scores)
    _, first_occurrences = np.unique(config_hashes(graph)[order], return_index=True)
    # Tile configs whose bounds the file does not state look alike, but are not repeats.
    is_kept = ~graph.is_fully_specified[order]
    is_kept[first_occurrences] = True
    return order[is_kept]


def _expected_slowdowns(
    graph: Graph, scores: np.ndarray, uncertainty: ScoreUncertainty
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the distinct configs, best first, and their expected slowdowns in log runtime."""
    distinct = _ranking_without_repeats(graph, scores)
    scores = scores[distinct]
    rarity = _rarity(graph, distinct)
    if uncertainty.is_log_runtime:
        slowdowns = scores - scores.min() + uncertainty.error_scale * _RARITY_WEIGHT * rarity
    else:
        fraction_better = np.searchsorted(np.sort(scores), scores) / len(scores)
        slowdowns = _ASSUMED_MEDIAN_SLOWDOWN * fraction_better / (1 - fraction_better)
    order = np.lexsort((rarity, slowdowns))
    return distinct[order], slowdowns[order]


def _rarity(graph: Graph, distinct: np.ndarray) -> np.ndarray:
    """Return how unusual each config's options are: their negative log frequency, relative to the most usual config."""
    options = graph.config_rows[distinct]  # (distinct configs, knobs)
    rarity = np.zeros(len(distinct))
    for knob_options in options.T:
        rarity -= np.log(np.bincount(knob_options)[knob_options])
    rarity -= rarity.min()
    if not graph.labelled and graph.default_config is not None:
        # In a user's program, the safest config is the one that forces no layout.
        is_default = (options == graph.config_rows[graph.default_config]).all(axis=1)
        rarity[is_default] = -1e-3
    return rarity


def _pool_ranks(num_configs: int) -> np.ndarray:
    """Return the ranks that the greedy search may pick: all of the best, and ever fewer of the worse."""
    size = min(num_configs, _POOL_SIZE)
    skipped_before = (np.linspace(0, 1, size) ** 2 * (num_configs - size)).astype(np.int64)
    return np.arange(size) + skipped_before


def _sample_errors(options: np.ndarray, scale: float) -> np.ndarray:
    """Draw the (configs, samples) errors in log runtime of configs with these (configs, knobs) options."""
    rng = np.random.default_rng(0)
    errors = np.zeros((len(options), _MONTE_CARLO_SAMPLES), dtype=np.float32)
    for knob_options in options.T:
        _, first_config, option_of_config = np.unique(knob_options, return_index=True, return_inverse=True)
        if len(first_config) == 1:
            continue
        draws = scale * rng.standard_cauchy((len(first_config), _MONTE_CARLO_SAMPLES))
        draws = draws.clip(*_ERROR_BOUNDS).astype(np.float32)
        # Options take their draws in order of first use, because their numbers depend on the order of the file.
        draw_of_option = first_config.argsort().argsort()
        errors += draws[draw_of_option[option_of_config]]
    return errors


def _greedy_picks(samples: np.ndarray, count: int) -> list[int]:
    """Return row 0 of (configs, samples), and then each time the row that most lowers the mean of the column minima.

    >>> _greedy_picks(np.array([[0.0, 9], [1, 9], [5, 2]]), 3)
    [0, 2, 1]
    """
    picked = [0]
    best_so_far = samples[0]
    for _ in range(min(count, len(samples)) - 1):
        improvement = (best_so_far - samples).clip(0).sum(axis=1)
        improvement[picked] = -1
        pick = int(improvement.argmax())
        picked.append(pick)
        best_so_far = np.minimum(best_so_far, samples[pick])
    return picked
