import itertools
import math

import numpy as np
import pytest
from scipy.stats import kendalltau

import tpugraphs as tg


def cases(sizes):
    for seed, (size, dtype, levels) in enumerate(
        itertools.product(sizes, (np.float32, np.float64, np.uint8, np.int64), (1, 3, 200))
    ):
        random = np.random.default_rng(seed)
        # As float32, or summed as int32, these runtimes would merge or overflow.
        yield (
            random.integers(levels, size=size).astype(dtype),
            2**36 + random.integers(4 + seed % 2 * 99, size=size),
        )


def test_tau_and_pair_accuracy_against_all_pairs():
    for scores, runtimes in cases((1, 2, 5, 40, 300)):
        left, right = (np.sign(np.subtract.outer(it, it)) for it in (scores.astype(float), runtimes))
        tau, accuracy = tg.kendall_tau(scores, runtimes), tg.ordered_pair_accuracy(scores, runtimes)
        if left.any() and right.any():
            assert tau == pytest.approx((left * right).sum() / math.sqrt(abs(left).sum() * abs(right).sum()))
            assert tau == pytest.approx(kendalltau(scores, runtimes).statistic)
        else:
            assert math.isnan(tau)
        expected = ((left * right)[right != 0].mean() + 1) / 2 if right.any() else math.nan
        assert accuracy == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("k", [1, 2, 9])
def test_top_k_is_the_mean_over_all_ways_to_break_ties(k):
    for scores, runtimes in cases((1, 3, 5)):
        orders = (np.lexsort((ties, scores)) for ties in itertools.permutations(range(len(scores))))
        expected = np.mean([(runtimes[order[:k]].min() - runtimes.min()) / runtimes.min() for order in orders])
        assert tg.top_k_slowdown(scores, runtimes, k) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(("scores", "runtimes"), [([1, 2], [1]), ([], []), ([1, math.nan], [1, 2]), ([1, 2], [0, 0])])
def test_unusable_arrays(scores, runtimes):
    with pytest.raises(tg.InputError):
        tg.top_k_slowdown(scores, runtimes)
