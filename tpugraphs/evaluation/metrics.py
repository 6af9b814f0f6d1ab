"""How well scores rank runtimes. A lower score stands for a faster config."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tpugraphs._base.errors import InputError, as_array
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.ordering import ranking

# Kaggle scores a kernel by the fastest of this many top-ranked configs.
TILE_LENGTH = 5
# Bands of the gap between two runtimes, each with its upper end.
GAPS = {"under 0.1%": 1e-3, "0.1% to 1%": 1e-2, "1% to 10%": 0.1, "over 10%": math.inf}


def _checked(scores: ArrayLike, runtimes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    left, right = as_array(scores), as_array(runtimes)
    for name, array in (("scores", left), ("runtimes", right)):
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise InputError(f"the {name} must be finite numbers")
    if left.ndim != 1 or left.shape != right.shape or not len(left):
        raise InputError(f"scores of shape {left.shape} do not pair up with runtimes of shape {right.shape}")
    return left, right


def _ranks(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Dense ranks, which keep int64 values apart that a float would merge, and the pairs that do not tie."""
    _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ranks, (len(values) ** 2 - int(counts @ counts)) // 2


def kendall_tau(scores: ArrayLike, runtimes: ArrayLike) -> float:
    """Kendall's tau-b between scores and runtimes. It is undefined, and NaN, where either is constant.

    >>> round(kendall_tau([0.1, 0.2, 0.4, 0.3], [10, 20, 30, 40]), 3)
    0.667
    """
    from scipy.stats import kendalltau

    (left, left_pairs), (right, right_pairs) = map(_ranks, _checked(scores, runtimes))
    return float(kendalltau(left, right).statistic) if left_pairs and right_pairs else math.nan


def submitted_places(graph: Graph, scores: np.ndarray) -> np.ndarray:
    """Each config's place, from 0, in the row that a submission would hold. No two are equal."""
    places = np.empty(graph.num_configs, dtype=np.int64)
    places[ranking(graph, scores)] = np.arange(graph.num_configs)
    return places


def submitted_tau(graph: Graph, scores: np.ndarray) -> float:
    """Tau of the ranking that would be submitted. Ties in score lift tau-b, and here they earn nothing."""
    return kendall_tau(submitted_places(graph, scores), graph.runtimes)


def ordered_pair_accuracy(scores: ArrayLike, runtimes: ArrayLike) -> float:
    """The share of pairs with different runtimes that the scores order rightly. A tie in score counts half.

    >>> ordered_pair_accuracy([1, 1, 1], [10, 20, 30])
    0.5
    """
    (left, left_pairs), (right, right_pairs) = map(_ranks, _checked(scores, runtimes))
    if not left_pairs or not right_pairs:
        return 0.5 if right_pairs else math.nan
    return (1 + kendall_tau(left, right) * math.sqrt(left_pairs / right_pairs)) / 2


def top_k_slowdown(scores: ArrayLike, runtimes: ArrayLike, k: int = 1) -> float:
    """The least runtime among the `k` best-scored configs, over the least of all, minus 1.

    Where scores tie for the last places, this is the exact mean over all ways to break the tie.

    >>> top_k_slowdown([0.3, 0.1, 0.2], [100, 150, 125], k=2)
    0.25
    >>> top_k_slowdown([0, 0], [100, 200])
    0.5
    """
    scores, runtimes = _checked(scores, runtimes)
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {k}")
    if runtimes.min() <= 0:
        raise InputError("a slowdown needs runtimes above 0; a graph without labels has none")
    k = min(k, len(scores))
    slowdowns = (runtimes.astype(np.float64) - float(runtimes.min())) / float(runtimes.min())
    last = np.partition(scores, k - 1)[k - 1]
    sure, tied = slowdowns[scores < last], np.sort(slowdowns[scores == last])
    # Going from fastest to slowest, each tied config's chance to be picked if none before it was.
    picked = ((k - len(sure)) / np.arange(len(tied), 0, -1)).clip(max=1)
    first = picked * np.cumprod(np.r_[1, 1 - picked[:-1]])
    return float(first @ np.minimum(tied, sure.min(initial=np.inf)))


def sampled_ranks(scores: ArrayLike, runtimes: ArrayLike, most: int = 1500) -> np.ndarray:
    """The ranks by runtime and by score, from 0 to 1, of a seeded sample of configs: (2, sample)."""
    from scipy.stats import rankdata

    scores, runtimes = _checked(scores, runtimes)
    sample = np.random.default_rng(0).permutation(len(scores))[:most]
    return np.array([(rankdata(side)[sample] - 0.5) / len(side) for side in (runtimes, scores)], np.float32)


def tau_lost_by_gap(places: np.ndarray, runtimes: np.ndarray, most: int = 600) -> dict[str, float]:
    """What misordered pairs take from a tau of 1, by how much slower one of the pair truly is: a key of `GAPS`.

    No two `places` are equal. Of many configs, those at evenly spaced places stand for all.

    >>> tau_lost_by_gap(np.array([1, 0, 2, 3]), np.array([1000, 1005, 3000, 2000]))["0.1% to 1%"] * 6
    2.0
    """
    by_place = np.log(runtimes[np.argsort(places)].astype(np.float64))
    sample = by_place[np.linspace(0, len(by_place) - 1, min(most, len(by_place))).round().astype(int)]
    earlier, later = np.triu_indices(len(sample), 1)
    gaps = sample[earlier] - sample[later]
    bands = np.searchsorted(np.log1p(list(GAPS.values())), gaps[gaps > 0], side="right")
    counts = np.bincount(bands, minlength=len(GAPS))
    return {name: 2 * int(count) / max(len(gaps), 1) for name, count in zip(GAPS, counts, strict=True)}
