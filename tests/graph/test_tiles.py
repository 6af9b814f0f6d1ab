import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tpugraphs.graph.tiles import TileConfig

bounds = st.lists(st.integers(1, 15), max_size=6).map(tuple)


@given(bounds, bounds, bounds)
def test_tile_slots_hold_the_bounds_with_their_sum_and_product(kernel, output, input):
    config = TileConfig(kernel, output, input)
    row = config.encode()
    assert TileConfig.decode(row) == config
    assert row[14:16].tolist() == [sum(output), np.prod(output) if output else 0]
