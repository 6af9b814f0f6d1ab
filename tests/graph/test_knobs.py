import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpugraphs.graph.knobs import Knobs

OUTPUT_LAYOUTS = [(), (0,), (0, 1), (1, 0), (2, 0)]
VECTORS = np.array([[*order] + [-1] * (18 - len(order)) for order in OUTPUT_LAYOUTS])


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(0, 12), st.integers(1, 40), st.integers(1, 7))
def test_knobs_lose_nothing_and_tie_the_nodes_that_change_together(seed, nodes, configs, num_blocks):
    random = np.random.default_rng(seed)
    group_of_node = random.integers(3, size=nodes)
    option_counts = random.integers(1, 6, 3)
    group_options = random.integers(option_counts, size=(configs, 3))
    node_config_feat = VECTORS[group_options[:, group_of_node]].astype(np.float32)

    knobs = Knobs.from_blocks(np.arange(nodes), np.array_split(node_config_feat, min(num_blocks, configs)))
    np.testing.assert_array_equal(knobs.encode(), node_config_feat)
    assert len(knobs) <= len(set(group_of_node.tolist()))
    last = knobs.options[-1]
    np.testing.assert_array_equal(knobs.options_of(knobs.layouts(last)), last)


def test_a_node_that_leaves_its_group_in_a_later_block_gets_a_separate_knob():
    node_config_feat = VECTORS[np.array([[2, 2], [3, 3], [2, 2], [2, 3]])]
    knobs = Knobs.from_blocks(np.array([7, 9]), [node_config_feat[:3], node_config_feat[3:]])
    assert knobs.options.tolist() == [[0, 0], [1, 1], [0, 0], [0, 1]]
