import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


def test_repeated_configs_are_merged_without_shifting_indices():
    graph = tile_graph().select([5, 9, 5])
    first, means = graph.distinct()
    assert sorted(first.tolist()) == [0, 1]
    np.testing.assert_allclose(means, graph.runtimes[first])
    assert graph.num_configs == 3


@pytest.mark.parametrize("index", [-1, 200, 1.5])
def test_a_bad_config_index_is_refused_with_the_graphs_name(index):
    with pytest.raises(tg.InputError, match="chain0"):
        layout_graph().config(index)


def test_the_layouts_of_alexnets_first_dot_are_decoded(alexnet):
    node = alexnet.node(125)
    assert node.opcode == "dot"
    assert node.type == "f32[32,4096]"
    assert list(alexnet.config(0)[125]) == [tg.Layout((1, 0)), tg.COMPILER_DEFAULT, tg.COMPILER_DEFAULT]
    assert list(alexnet.config(3)[125]) == [tg.Layout((0, 1)), tg.Layout((1, 0)), tg.Layout((0, 1))]


def test_the_window_of_alexnets_first_convolution_is_decoded(alexnet):
    node = alexnet.node(86)
    assert node.shape == (32, 54, 54, 64)
    assert node.layout == tg.Layout((3, 2, 1, 0))
    assert node.window.size == (11, 11)
    assert node.window.stride == (4, 4)
    assert node.convolution.input_feature == 3
    assert node.convolution.kernel_spatial == (0, 1)
