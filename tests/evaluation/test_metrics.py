import itertools
import math
import pydoc

import numpy as np
import pytest
from scipy.stats import kendalltau

import tpugraphs as tg
from tpugraphs.evaluation.metrics import submitted_tau


def random_scores_and_runtimes(sizes):
    dtypes = (np.float32, np.float64, np.uint8, np.int64)
    distinct_score_counts = (1, 3, 200)
    for seed, (size, dtype, distinct_scores) in enumerate(itertools.product(sizes, dtypes, distinct_score_counts)):
        rng = np.random.default_rng(seed)
        scores = rng.integers(distinct_scores, size=size).astype(dtype)
        distinct_runtimes = 103 if seed % 2 else 4
        # As float32 these runtimes would merge, and summed as int32 they would overflow.
        yield scores, 2**36 + rng.integers(distinct_runtimes, size=size)


def pairwise_signs(values):
    return np.sign(np.subtract.outer(values, values))


def test_tau_and_opa_equal_their_definitions_over_all_pairs():
    for scores, runtimes in random_scores_and_runtimes((1, 2, 5, 40, 300)):
        score_signs = pairwise_signs(scores.astype(float))
        runtime_signs = pairwise_signs(runtimes)
        agreement = score_signs * runtime_signs

        tau = tg.kendall_tau(scores, runtimes)
        if score_signs.any() and runtime_signs.any():
            assert tau == pytest.approx(agreement.sum() / math.sqrt(abs(score_signs).sum() * abs(runtime_signs).sum()))
            assert tau == pytest.approx(kendalltau(scores, runtimes).statistic)
        else:
            assert math.isnan(tau)

        expected_opa = (agreement[runtime_signs != 0].mean() + 1) / 2 if runtime_signs.any() else math.nan
        assert tg.ordered_pair_accuracy(scores, runtimes) == pytest.approx(expected_opa, nan_ok=True)


@pytest.mark.parametrize("k", [1, 2, 9])
def test_top_k_slowdown_is_the_mean_over_all_ways_to_break_ties(k):
    for scores, runtimes in random_scores_and_runtimes((1, 3, 5)):
        orders = (np.lexsort((tie_breakers, scores)) for tie_breakers in itertools.permutations(range(len(scores))))
        expected = np.mean([(runtimes[order[:k]].min() - runtimes.min()) / runtimes.min() for order in orders])
        assert tg.top_k_slowdown(scores, runtimes, k) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(("hashes", "expected"), [([1, 2, 3], 1), ([3, 2, 1], -1)])
def test_hashes_decide_the_submitted_tau_of_tied_scores(hashes, expected):
    assert submitted_tau(np.zeros(3), np.array([10, 20, 30]), np.array(hashes)) == pytest.approx(expected)


def test_a_repeated_index_ties_with_itself_in_the_submitted_tau():
    tau = submitted_tau(np.zeros(3), np.array([10, 20, 30]), np.array([1, 2, 3]), indices=np.array([0, 0, 2]))
    assert tau == pytest.approx(1)


@pytest.mark.parametrize(("scores", "runtimes"), [([1, 2], [1]), ([], []), ([1, math.nan], [1, 2]), ([1, 2], [0, 0])])
def test_top_k_slowdown_refuses_unusable_arrays(scores, runtimes):
    with pytest.raises(tg.InputError):
        tg.top_k_slowdown(scores, runtimes)


@pytest.mark.parametrize("name", ["kendall_tau", "ordered_pair_accuracy", "top_k_slowdown", "write_submission"])
def test_help_does_not_expand_the_array_like_annotation(name):
    assert "numpy._typing" not in pydoc.render_doc(getattr(tg, name))
