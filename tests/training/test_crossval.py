from dataclasses import replace

import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.training import crossval as module


@pytest.fixture
def trained_on(monkeypatch):
    folds, fit = [], module.fit

    def spy(start, examples, *rest):
        folds.append(sorted(it.name for it in examples))
        return fit(start, examples, *rest)

    monkeypatch.setattr(module, "fit", spy)
    return folds


def test_a_program_stays_in_one_fold_under_any_name(trained_on):
    graphs = [layout_graph(0), replace(layout_graph(0), name="twin"), layout_graph(1)]
    assert len(tg.crossval(graphs, steps=1).graphs) == 3
    assert sorted(trained_on) == [["chain0", "twin"], ["chain1"]]


def test_kernels_of_one_program(trained_on):
    kernels = [tile_graph(seed) for seed in (0, 50, 100)]
    with pytest.raises(tg.InputError, match="--by graph"):
        tg.crossval(kernels)
    assert "share a program" in str(tg.crossval(kernels, by="graph", steps=1))
    assert [len(fold) for fold in trained_on] == [2, 2, 2]


def test_a_start_that_has_seen_the_graphs_is_refused():
    graphs = [layout_graph(0), layout_graph(1)]
    with pytest.raises(tg.InputError, match="has trained on chain0"):
        tg.crossval(graphs, init=tg.train(graphs[:1], steps=1))
