import pytest
from hypothesis import given
from hypothesis import strategies as st

import tpugraphs as tg
from tpugraphs.graph.layouts import NodeLayouts

orders = st.lists(st.integers(0, 5), unique=True, max_size=6)


def slots(*layouts):
    """Pad each layout to six slots."""
    vector = []
    for order in layouts:
        vector += [*order] + [-1] * (6 - len(order))
    return vector


def test_a_physical_shape_starts_with_the_most_minor_dimension():
    assert tg.Layout((1, 0, 2)).physical_shape((2, 4, 6)) == (4, 2, 6)


def test_the_compiler_default_differs_from_the_layout_of_a_vector():
    reshape = NodeLayouts.decode(slots((0, 1), (0,), ()))
    assert reshape.output == tg.Layout((0, 1))
    assert reshape.input == tg.Layout((0,))
    assert reshape.kernel is tg.COMPILER_DEFAULT
    assert reshape.kernel not in (0, -1, reshape.input)


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("element_type", "padded"),
    [("f32", [2, 2, 4, 4, 8, 16]), ("bf16", [4, 4, 4, 4, 8, 16]), ("s8", [8, 8, 8, 8, 8, 16])],
)
def test_a_tensor_of_few_rows_is_padded_to_a_short_tile(element_type, padded):
    shapes = [tg.Layout((1, 0)).padded_shape((rows, 130), element_type) for rows in (1, 2, 3, 4, 5, 9)]
    assert shapes == [(256, rows) for rows in padded]
