import io

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import tpugraphs as tg
from scripts.simulate import Builder, layout_graph, tile_graph
from scripts.simulate.kernel_rules import kernel
from tpugraphs.graph.tiles import TileConfig


def test_pyg_edges_run_from_producer_to_consumer():
    graph = layout_graph()
    data = tg.to_pyg(graph)
    assert data.validate()
    assert data.edge_index[:, 0].tolist() == [0, 2]
    np.testing.assert_array_equal(data.node_config_feat, graph.encode())


def test_arrow_tables_say_what_each_config_sets():
    graph = layout_graph()
    nodes, configs, options = (table.to_pylist() for table in tg.to_arrow(graph))
    assert (nodes[2]["opcode"], nodes[2]["consumes"], nodes[2]["configurable"]) == ("dot", [0, 1], True)
    (chosen,) = (row for row in options if row["node"] == 2 and row["option"] == configs[7][f"knob_{row['knob']}"])
    assert tuple(chosen["kernel"]) == graph.config(7)[2].kernel.minor_to_major
    assert tuple(tg.to_arrow(tile_graph()).configs["output"][3].as_py()) == tile_graph().config(3).output


def test_a_kernels_table_has_raw_and_normalized_runtimes():
    graph = tile_graph()
    configs = tg.to_arrow(graph).configs.to_pydict()
    assert configs["runtime"] == configs["runtime_ns"] == graph.config_runtime.tolist()
    assert configs["normalized_runtime"] == (graph.config_runtime / graph.normalizers).tolist()


def test_the_node_columns_are_added_by_name_and_only_on_request():
    graph = layout_graph()
    plain = tg.to_arrow(graph).nodes
    wide = tg.to_arrow(graph, node_columns=True).nodes
    assert plain.column_names[:8] == [
        "node", "opcode", "element_type", "shape", "layout", "is_root", "consumes", "configurable"
    ]  # fmt: skip
    assert (plain.num_columns, wide.num_columns) == (15, 15 + 139)
    assert wide.select(plain.column_names).equals(plain)
    assert (str(wide["is_root"].type), str(wide["shape_0"].type)) == ("bool", "float")
    np.testing.assert_array_equal(np.column_stack([wide[name] for name in tg.NODE_COLUMNS]), graph.program.node_feat)


def test_node_columns_must_be_a_boolean():
    with pytest.raises(tg.InputError, match="node_columns"):
        tg.to_arrow(layout_graph(), node_columns=["shape_0"])


def test_the_dot_columns_are_null_for_other_ops():
    nodes = tg.to_arrow(layout_graph()).nodes.slice(1, 2).to_pydict()
    assert {name: values for name, values in nodes.items() if name.startswith("dot_")} == {
        "dot_lhs_node": [None, 0],
        "dot_rhs_node": [None, 1],
        "dot_lhs_contracting": [None, [1]],
        "dot_rhs_contracting": [None, [0]],
        "dot_lhs_batch": [None, []],
        "dot_rhs_batch": [None, []],
        "dot_is_stated": [None, False],
    }


def test_the_tile_columns_are_null_where_bounds_are_missing_or_do_not_fit():
    builder = Builder()
    builder.add("tanh", (20, 300), builder.add("parameter", (20, 300)))
    graph = kernel(builder, [TileConfig(output=bounds) for bounds in ((1, 2), (), (1, 0, 1), (3, 1))])
    configs = tg.to_arrow(graph).configs.to_pydict()
    assert configs["output"] == [[1, 2], [], [1, 0, 1], [3, 1]]
    assert configs["output_node"] == [1, 1, None, 1]
    assert configs["output_shape"] == [[20, 300], [20, 300], None, [20, 300]]
    assert configs["output_layout"] == [[1, 0], [1, 0], None, [1, 0]]
    assert configs["output_tile_shape"] == [[8, 256], None, None, [20, 128]]
    assert configs["output_tile_counts"] == [[3, 2], None, None, [1, 3]]
    assert configs["kernel_node"] == configs["input_tile_shape"] == [None] * 4


def test_a_tables_types_do_not_depend_on_what_is_null():
    graph = tile_graph()
    schema = tg.to_arrow(graph).configs.schema
    assert tg.to_arrow(graph.select([])).configs.schema == schema
    for name in ("node", "shape", "layout", "tile_shape", "tile_counts"):
        assert schema.field(f"kernel_{name}").type == schema.field(f"output_{name}").type


def test_layout_graphs_of_different_sizes_batch_along_the_nodes():
    graphs = [layout_graph(0, nodes=40, configurable=8), layout_graph(1, nodes=25, configurable=5)]
    (batch,) = DataLoader([tg.to_pyg(graph).clone() for graph in graphs], batch_size=2)
    first, second = (graph.num_nodes for graph in graphs)
    assert batch.node_config_ids.tolist() == [*graphs[0].config(0), *(node + first for node in graphs[1].config(0))]
    assert batch.node_splits.tolist() == [[0, first, first, first + second]]
    np.testing.assert_array_equal(batch.node_config_feat, np.hstack([graph.encode() for graph in graphs]))
    np.testing.assert_array_equal(batch.y.view(2, -1), [graph.runtimes for graph in graphs])
    for key, value in tg.to_pyg(graphs[1]):
        np.testing.assert_array_equal(batch[1][key], value)


def test_kernels_batch_with_any_number_of_configs():
    batch = Batch.from_data_list([tg.to_pyg(tile_graph(configs=count)) for count in (3, 5)])
    assert (batch.config_feat.shape, batch.y.shape) == ((8, 24), (8,))


@pytest.mark.parametrize(
    ("other", "cause"), [(layout_graph(configs=50), "50 and 200 configs.*select"), (tile_graph(), "and tile graphs")]
)
def test_graphs_that_cannot_share_a_batch_are_refused(other, cause):
    for graphs in ([layout_graph(), other], [other, layout_graph()]):
        with pytest.raises(tg.InputError, match=cause):
            Batch.from_data_list(list(map(tg.to_pyg, graphs)))


def test_pyg_data_that_was_saved_and_loaded_still_batches():
    stream = io.BytesIO()
    torch.save(tg.to_pyg(layout_graph()), stream)
    data = torch.load(io.BytesIO(stream.getvalue()), weights_only=False)
    assert Batch.from_data_list([data, data]).node_config_ids[8] == data.node_config_ids[0] + data.num_nodes
