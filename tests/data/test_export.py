import io

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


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
    kernel = tile_graph()
    configs = tg.to_arrow(kernel).configs.to_pydict()
    assert configs["runtime"] == configs["runtime_ns"] == kernel.config_runtime.tolist()
    assert configs["normalized_runtime"] == (kernel.config_runtime / kernel.normalizers).tolist()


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
