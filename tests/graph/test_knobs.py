import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.graph.knobs import Knobs

VECTORS = np.array([[*order, *[-1] * (18 - len(order))] for order in ((), (0,), (0, 1), (1, 0), (2, 0))])


@given(st.integers(0, 10**6), st.integers(0, 12), st.integers(1, 40), st.integers(1, 7))
def test_knobs_lose_nothing_and_tie_what_moves_together(seed, nodes, configs, blocks):
    random = np.random.default_rng(seed)
    groups = random.integers(3, size=nodes)
    array = VECTORS[random.integers(random.integers(1, 6, 3), size=(configs, 3))[:, groups]].astype(np.float32)
    knobs = Knobs.from_blocks(np.arange(nodes), np.array_split(array, min(blocks, configs)))
    np.testing.assert_array_equal(knobs.encode(), array)
    assert len(knobs) <= len(set(groups.tolist()))
    np.testing.assert_array_equal(knobs.options_of(knobs.layouts(knobs.options[-1])), knobs.options[-1])


def test_a_node_that_leaves_its_group_late_gets_its_own_knob():
    array = VECTORS[np.array([[2, 2], [3, 3], [2, 2], [2, 3]])]
    knobs = Knobs.from_blocks(np.array([7, 9]), [array[:3], array[3:]])
    assert knobs.options.tolist() == [[0, 0], [1, 1], [0, 0], [0, 1]]


def test_repeats_are_merged_without_shifting_indices():
    graph = tile_graph().select([5, 9, 5])
    first, means = graph.distinct()
    assert sorted(first.tolist()) == [0, 1]
    np.testing.assert_allclose(means, graph.runtimes[first])
    assert graph.num_configs == 3


@pytest.mark.parametrize("index", [-1, 200, 1.5])
def test_a_config_that_is_not_there(index):
    with pytest.raises(tg.InputError, match="chain0"):
        layout_graph().config(index)


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_ties_are_broken_by_content_and_not_by_position(make):
    graph = make()
    shuffled = graph.select(np.random.default_rng(0).permutation(graph.num_configs))
    ranked = [it.encode()[tg.ranking(it, np.zeros(it.num_configs))] for it in (graph, shuffled)]
    np.testing.assert_array_equal(*ranked)
