import math

import pytest

import tpugraphs as tg
from scripts.simulate import Builder, layout_graph
from scripts.simulate.kernel_rules import kernel
from tpugraphs.analytical.tile.kernel import Kernel
from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.graph import columns
from tpugraphs.graph.tiled_tensors import TensorTile
from tpugraphs.graph.tiles import TileConfig


def reduction(*configs, shape=(32, 26, 26, 192), layout=(3, 0, 2, 1)):
    """Make a kernel that reduces node 0 to its last dimension."""
    builder = Builder()
    source = builder.add("parameter", shape)
    columns.LAYOUT.write(builder.rows[source], layout)
    builder.add("reduce", shape[-1:], source)
    return kernel(builder, configs)


def test_a_reductions_tile_is_over_its_input_in_logical_order_and_in_elements():
    tiles = reduction(TileConfig(output=(2, 26, 3, 2))).tiles(0)
    assert tiles.output == TensorTile(0, (32, 26, 26, 192), tg.Layout((3, 0, 2, 1)), (24, 2, 26, 192), (2, 13, 1, 1))
    assert (tiles.input, tiles.kernel) == (None, None)


def test_a_vectors_bound_counts_1024_elements():
    builder = Builder()
    builder.add("tanh", (5000,), builder.add("parameter", (5000,)))
    assert kernel(builder, [TileConfig(output=(2,))]).tiles(0).output == TensorTile(
        1, (5000,), tg.Layout((0,)), (2048,), (3,)
    )


def test_a_convolutions_three_tensors_get_their_own_bounds():
    builder = Builder()
    weights = builder.add("parameter", (256, 384))
    rows = builder.add("parameter", (32, 256))
    node = builder.add("convolution", (32, 384), rows, weights)
    builder.rows[node][[columns.INPUT_FEATURE, columns.KERNEL_OUTPUT_FEATURE, columns.OUTPUT_FEATURE]] = 1
    builder.add("reduce", (32,), builder.add("tanh", (32, 384), node))
    graph = kernel(builder, [TileConfig((16, 2), (1, 2), (1, 1)), TileConfig((33, 2), (1, 2))])
    row_major = tg.Layout((1, 0))
    assert graph.tiles(0) == (
        TensorTile(2, (32, 384), row_major, (8, 256), (4, 2)),
        TensorTile(1, (32, 256), row_major, (8, 128), (4, 2)),
        TensorTile(0, (256, 384), row_major, (128, 256), (2, 2)),
    )
    assert graph.tiles(1) == (graph.tiles(0).output, TensorTile(1, (32, 256), row_major, None, None), None)


@pytest.mark.parametrize("bounds", [(26, 4, 2), (1, 1, 26, 4, 2), (2, 26, 5, 2), (2, 0, 4, 2)])
def test_bounds_that_do_not_fit_are_matched_to_no_tensor(bounds):
    assert reduction(TileConfig(output=bounds)).tiles(0).output is None


@pytest.mark.parametrize(
    ("shape", "layout", "bounds"),
    [((8, 128), (0, 0), (1, 1)), ((2,) * 7, range(7), (1,) * 7), ((), (), (1,))],
    ids=["no layout", "seven dimensions", "scalar"],
)
def test_a_tensor_whose_physical_shape_is_unknown_is_none(shape, layout, bounds):
    assert reduction(TileConfig(output=bounds), shape=shape, layout=layout).tiles(0).output is None


def test_selected_configs_have_their_own_tiles():
    graph = reduction(TileConfig(output=(1, 1, 1, 1)), TileConfig(output=(2, 3, 1, 1)))
    assert graph.tiles(0).output.tile_shape == (8, 1, 1, 128)
    assert graph.select([1]).tiles(0).output.tile_shape == (8, 2, 3, 128)


def test_a_layout_graph_and_a_missing_config_have_no_tiles():
    with pytest.raises(tg.InputError, match="only a tile graph has tiles"):
        layout_graph().tiles(0)
    with pytest.raises(tg.InputError, match="there is no config -1"):
        reduction(TileConfig()).tiles(-1)


def test_a_configs_description_has_the_tile_beside_the_shape_and_names_unmatched_bounds():
    description = tg.describe(reduction(TileConfig(output=(2, 26, 4, 1), input=(1, 1))), 0)
    table = description.tables[1]
    assert table.rows == [("output", 0, "{3,0,2,1}", [32, 26, 26, 192], [32, 2, 26, 128], [1, 13, 1, 2])]
    assert table.notes[-1] == "The input bounds cannot be matched to a tensor."
    assert description.facts["tiles"]["output"]["tile_shape"] == (32, 2, 26, 128)
    assert description.facts["tiles"]["input"] is None


@pytest.mark.slow
def test_all_real_bounds_fit_and_agree_with_the_table_and_the_analytical_model(real_data):
    graphs = [*map(tg.load, real_data.glob("npz/tile/xla/*/*.npz")), *tg.load_all(real_data / "pb/op_tuning_data.pb")]
    assert len(graphs) == 20
    for graph in graphs:
        output_tiles = Tiling.of(Kernel.of(graph.program), graph.config_feat).output_tiles
        for index, row in enumerate(tg.to_arrow(graph).configs.to_pylist()):
            config = graph.config(index)
            tiles = graph.tiles(index)
            for name, bounds in vars(config).items():
                assert row[name] == list(bounds)
                assert row[f"{name}_tile_shape"] == (list(getattr(tiles, name).tile_shape) if bounds else None)
            if config.output:
                assert math.prod(tiles.output.tile_counts) == output_tiles[index]
            if config.kernel:
                # The two lists of bounds each set the tile's output features, so they check one another.
                roles = graph.node(tiles.output.node).convolution
                features = tiles.output.tile_shape[roles.output_feature]
                assert tiles.kernel.tile_shape[roles.kernel_output_feature] == features
