import itertools

import numpy as np
import pytest

from tpugraphs.features.tables import Tables
from tpugraphs.tuning import minimise as module


def random_tables(seed, density):
    random = np.random.default_rng(seed)
    counts = random.integers(2, 5, size=random.integers(1, 7))
    pairs = [it for it in itertools.combinations(range(len(counts)), 2) if random.random() < density]
    places = [(knob, 0, knob) for knob in range(len(counts))] + [(a, counts[b], b) for a, b in pairs]
    sizes = [*counts, *(counts[a] * counts[b] for a, b in pairs)]
    tables = Tables(np.c_[np.cumsum(sizes) - sizes, places].T, random.normal(size=sum(sizes)))
    return tables, counts, np.array(list(itertools.product(*map(range, counts))))


@pytest.mark.parametrize("density", [0, 0.4, 1])
def test_the_minimum_is_that_of_brute_force(density):
    for seed in range(30):
        tables, counts, every = random_tables(seed, density)
        found = module.minimise(tables, counts, np.random.default_rng(0))
        assert found.tolist() == every[tables.scores(every).argmin()].tolist()


def test_local_search_ends_where_no_single_change_helps(monkeypatch):
    monkeypatch.setattr(module, "_EXACT_CELLS", 1)
    for seed in range(30):
        tables, counts, every = random_tables(seed, 0.8)
        found = module.minimise(tables, counts, np.random.default_rng(0))
        assert tables.scores(found[None])[0] == pytest.approx(
            tables.scores(every[(every != found).sum(axis=1) <= 1]).min()
        )
