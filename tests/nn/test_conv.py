import numpy as np
import pytest
import torch
from torch_geometric.nn import SimpleConv

from scripts.simulate import layout_graph
from tests.nn.test_layout import relation_conv
from tpugraphs.nn.conv import RelationConv, SparseConv, TileConv, TileEdges, block_adjacency
from tpugraphs.nn.features.layout import LayoutFeatures


@pytest.fixture(scope="module")
def block():
    (states,) = LayoutFeatures.of(layout_graph()).states(np.arange(9), 2)
    return states.shared.blocks[0]


def random_rows(rows, width=4):
    return torch.tensor(np.random.default_rng(0).normal(size=(rows, width)), requires_grad=True)


def assert_same_values_and_gradients(actual, expected, x):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), x) for output in (actual, expected)))


def test_the_fast_product_with_a_block_has_the_values_and_gradients_of_pyg(block):
    x = random_rows(block.num_sources)
    actual = SparseConv().propagate(block_adjacency(block, like=x), x=(x, None))
    edges = torch.tensor(block.edge_index), torch.tensor(block.edge_weight).double()
    expected = SimpleConv()((x, None), *edges, (block.num_sources, len(block.root)))
    assert_same_values_and_gradients(actual, expected, x)


def test_relation_conv_on_a_list_of_edges_is_r_gcn():
    conv = RelationConv(4).double()
    x = random_rows(5)
    edge_index = torch.tensor([[0, 1, 2, 2, 3, 3], [2, 2, 3, 0, 2, 2]])
    edge_type = torch.tensor([0, 1, 0, 2, 0, 0])
    assert_same_values_and_gradients(conv(x, edge_index, edge_type), relation_conv(conv, x, edge_index, edge_type), x)


def test_relation_conv_gives_the_same_on_a_block_as_on_its_list_of_edges(block):
    conv = RelationConv(4).double()
    x = random_rows(block.num_sources // block.num_relations)
    (chunk,) = block.chunks(10**6)
    listed = conv((x[chunk.sources], x[chunk.root]), torch.tensor(chunk.edge_index), torch.tensor(chunk.edge_type))
    torch.testing.assert_close(listed, conv(x, block))


@pytest.mark.parametrize("fast_kernel", [False, True])
def test_relation_conv_multiplies_by_the_adjacency_that_a_pyg_hook_gives_it(block, fast_kernel):
    def triple_edges(module, inputs):
        adj_t, size, keywords = inputs
        tripled = 3 * adj_t
        if fast_kernel:
            tripled.block = adj_t.block
        return tripled, size, keywords

    conv = RelationConv(4).double()
    x = random_rows(block.num_sources // block.num_relations)
    before = conv(x, block)
    conv.register_propagate_forward_pre_hook(triple_edges)
    torch.testing.assert_close(conv(x, block), 3 * before)


def test_tile_conv_takes_the_means_of_producers_and_of_consumers():
    conv = TileConv(1)
    for linear, weight in ((conv.root, 0), (conv.producers, 1), (conv.consumers, 10)):
        torch.nn.init.constant_(linear.weight, weight)
    torch.nn.init.zeros_(conv.root.bias)
    x = torch.tensor([1.0, 3.0, 5.0]).view(3, 1, 1)
    node_2_reads_0_and_1 = TileEdges(np.array([[2, 2], [0, 1]]), np.array([False, False]), nodes=3, configs=1)
    expected = x + torch.nn.functional.silu(torch.tensor([50.0, 50.0, 2.0])).view(3, 1, 1)
    torch.testing.assert_close(conv(x, node_2_reads_0_and_1), expected)
