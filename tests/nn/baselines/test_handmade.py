from dataclasses import replace

import numpy as np

import tpugraphs as tg
from scripts.simulate import Builder, layout_graph, tile_graph
from tpugraphs.graph import columns
from tpugraphs.graph.operands import named_tensors, tensor_nodes
from tpugraphs.graph.tiles import TileConfig
from tpugraphs.nn.baselines.handmade.layout import ForcedLayouts
from tpugraphs.nn.baselines.handmade.tile import TileGeometry


def test_tile_bounds_follow_the_physical_dimension_order():
    builder = Builder()
    builder.add("tanh", (32, 26, 26, 192))
    columns.LAYOUT.write(builder.rows[0], (3, 0, 2, 1))
    configs = np.stack([TileConfig(output=bounds).encode() for bounds in ((2, 26, 4, 2), (5, 26, 4, 1))])
    geometry = TileGeometry.of(replace(tile_graph(configs=2), program=builder.program(), config_feat=configs))
    assert geometry.iterations.tolist() == [13, 12]
    np.testing.assert_allclose(geometry.ragged, [1, 30 / 26])
    assert geometry.output.run.tolist() == [2 * 26 * 4 * 2, 1]


def test_the_least_padded_layout_has_no_padding_cost():
    graph = layout_graph()
    layouts = ForcedLayouts.of(graph)
    on_first_output = layouts.tensor == 0
    minor_dimensions = np.column_stack([layouts.minor, layouts.second])[on_first_output]
    ratios = [tg.Layout(dimensions).padding_ratio(graph.node(2).shape) for dimensions in minor_dimensions]
    assert (layouts.costs["padding"][on_first_output] > 0).tolist() == [ratio > min(ratios) for ratio in ratios]


def test_in_a_chain_each_output_meets_only_the_next_input():
    graph = layout_graph(nodes=600, configurable=300, knobs=300, configs=2)
    assert ForcedLayouts.of(graph).tensors.pairs(600).T.tolist() == [[3 * i, 3 * i + 4] for i in range(299)]


def test_operand_order_is_recovered_from_shapes(real_data, alexnet):
    graph = tg.load(real_data / "pb/module_tuning_data_layout.pb")
    from_shapes = tensor_nodes(graph.program, graph.knobs.node_ids).tolist()
    assert from_shapes == [named_tensors(graph.program, node) for node in graph.knobs.node_ids]
    _, input_node, kernel_node = named_tensors(alexnet.program, 239)
    assert kernel_node < input_node
