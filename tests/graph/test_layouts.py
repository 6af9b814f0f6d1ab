import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tpugraphs as tg
from tpugraphs.graph.layouts import NodeLayouts
from tpugraphs.graph.tiles import TileConfig

orders = st.lists(st.integers(0, 5), unique=True, max_size=6)
bounds = st.lists(st.integers(1, 15), max_size=6).map(tuple)


def slots(*tensors):
    return [value for tensor in tensors for value in (*tensor, *[-1] * (6 - len(tensor)))]


def test_the_most_minor_dimension_comes_first():
    assert tg.Layout((1, 0, 2)).physical_shape((2, 4, 6)) == (4, 2, 6)


def test_the_default_is_not_dimension_zero():
    reshape = NodeLayouts.decode(slots((0, 1), (0,), ()))
    assert (reshape.output, reshape.input) == (tg.Layout((0, 1)), tg.Layout((0,)))
    assert reshape.kernel is tg.COMPILER_DEFAULT
    assert reshape.kernel not in (0, -1, reshape.input)


def test_alexnets_first_dot(alexnet):
    assert (alexnet.node(125).opcode, alexnet.node(125).type) == ("dot", "f32[32,4096]")
    assert list(alexnet.config(0)[125]) == [tg.Layout((1, 0)), tg.COMPILER_DEFAULT, tg.COMPILER_DEFAULT]
    assert list(alexnet.config(3)[125]) == [tg.Layout((0, 1)), tg.Layout((1, 0)), tg.Layout((0, 1))]


def test_alexnets_first_convolution(alexnet):
    node = alexnet.node(86)
    assert (node.shape, node.layout) == ((32, 54, 54, 64), tg.Layout((3, 2, 1, 0)))
    assert (node.window.size, node.window.stride) == ((11, 11), (4, 4))
    assert (node.convolution.input_feature, node.convolution.kernel_spatial) == (3, (0, 1))


@given(orders, orders, orders)
def test_layouts_encode_to_what_they_were_decoded_from(output, input, kernel):
    vector = slots(output, input, kernel)
    assert NodeLayouts.decode(vector).encode().tolist() == vector


@given(st.lists(st.integers(-2, 6) | st.just(-1) | st.floats(), min_size=17, max_size=19))
def test_any_slots_are_refused_or_kept_exactly(vector):
    try:
        decoded = NodeLayouts.decode(vector)
    except tg.InputError as error:
        assert "slot" in str(error)
    else:
        assert decoded.encode().tolist() == vector


@given(bounds, bounds, bounds)
def test_tile_slots_hold_values_sum_and_product(kernel, output, input):
    config = TileConfig(kernel, output, input)
    row = config.encode()
    assert TileConfig.decode(row) == config
    assert row[14:16].tolist() == [sum(output), np.prod(output) if output else 0]
