import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


def configs_ranked_by_equal_scores(graph):
    return graph.encode()[tg.ranking(graph, np.zeros(graph.num_configs))]


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
def test_ties_are_broken_by_content_and_not_by_position(make):
    graph = make()
    shuffled = graph.select(np.random.default_rng(0).permutation(graph.num_configs))
    np.testing.assert_array_equal(configs_ranked_by_equal_scores(graph), configs_ranked_by_equal_scores(shuffled))
