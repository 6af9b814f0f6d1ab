from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph


def column(data, name):
    return data.x[:, tg.pyg.FEATURE_NAMES.index(name)]


def test_feature_names_are_distinct_and_as_many_as_stored_weights_expect():
    assert len(set(tg.pyg.FEATURE_NAMES)) == tg.pyg.NUM_FEATURES == 400


def test_a_layout_config_is_written_onto_its_nodes(layout_file):
    graph = tg.load(layout_file)
    loader = tg.pyg.loader([layout_file], configs=5)
    assert isinstance(loader, DataLoader)
    (batch,) = loader
    assert batch.x.shape[1] == tg.pyg.NUM_FEATURES
    first = tg.pyg.FEATURE_NAMES.index("output_layout_0_is_0")
    for data in batch.to_data_list():
        configurable = column(data, "configurable") == 1
        assert data.node_id[configurable].tolist() == graph.knobs.node_ids.tolist()
        one_hot = data.x[configurable, first : first + 108].view(-1, 18, 6)
        slots = torch.where(one_hot.any(dim=2), one_hot.argmax(dim=2), -1)
        np.testing.assert_array_equal(slots, graph.select(data.config_id).encode()[0])
        assert not data.x[~configurable, first:].any()
        shapes = np.array([graph.node(node).shape for node in graph.knobs.node_ids])
        minor = np.where(slots[:, 0] < 0, 0, shapes[np.arange(len(shapes)), slots[:, 0]])
        np.testing.assert_allclose(column(data, "output_minor_size")[configurable], np.log1p(minor) / 2, rtol=1e-6)
    np.testing.assert_allclose(batch.y, np.log(graph.runtimes / graph.runtimes.min())[batch.config_id], atol=1e-3)


def test_a_tile_config_is_on_every_node():
    kernel = tile_graph()
    (batch,) = tg.pyg.loader([kernel], configs=3)
    bounds = [kernel.config(index).output[0] for index in batch.config_id.tolist()]
    np.testing.assert_allclose(column(batch, "output_bounds_0"), np.log1p(bounds).repeat(6) / 2, rtol=1e-6)
    assert column(batch, "opcode_parameter").tolist() == [1, 0, 0, 0, 0, 0] * 3


@pytest.mark.parametrize(("hops", "nodes"), [(0, [2]), (1, [0, 1, 2, 3, 4]), (None, [0, 1, 2, 3, 4, 5])])
def test_pruning_keeps_the_nodes_within_hops_and_their_edges_in_both_directions(hops, nodes):
    graph = layout_graph(nodes=6, configurable=1, knobs=1)
    (batch,) = tg.pyg.loader([graph], configs=1, hops=hops)
    assert batch.node_id.tolist() == nodes
    kept = [
        [producer, consumer]
        for consumer, producer in graph.program.edge_index.tolist()
        if {consumer, producer} <= {*nodes}
    ]
    edges = batch.node_id[batch.edge_index.T]
    assert edges[batch.edge_attr[:, 0] == 1].tolist() == edges[batch.edge_attr[:, 0] == -1].flip(1).tolist() == kept


@pytest.mark.slow
def test_epochs_draw_anew_and_workers_change_nothing(layout_file):
    def epochs(**options):
        loader = tg.pyg.loader([tile_graph(), layout_file], configs=8, **options)
        return [{int(batch.graph_id[0]): batch.config_id.tolist() for batch in loader} for _ in range(2)]

    first, second = epochs()
    assert first != second
    assert epochs(num_workers=1) == [first, second] != epochs(seed=1)
    assert max(first[0] + second[0]) < 60 < max(first[1] + second[1])


def test_without_resampling_every_config_of_an_unlabelled_graph_comes_in_order():
    graph = replace(layout_graph(configs=10), config_runtime=np.zeros(10, np.int64))
    loader = tg.pyg.loader([graph], configs=4, resample=False)
    assert len(loader) == 3
    assert [batch.config_id.tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


@pytest.mark.parametrize("options", [{"configs": 0}, {"hops": -1}, {"batch_size": 4}, {"threads": 2}])
def test_a_bad_loader_option_is_refused_by_name(options):
    with pytest.raises(tg.InputError, match=next(iter(options))):
        tg.pyg.loader([tile_graph()], **options)


def test_a_batch_has_the_analytical_score_and_terms_of_each_config():
    for graph in (layout_graph(configs=9), tile_graph(configs=9)):
        (batch,) = tg.pyg.loader([graph], resample=False)
        totals = tg.physical_totals(graph).to_pydict()
        np.testing.assert_allclose(batch.physical_score, np.log(totals["seconds"]), rtol=1e-6)
        terms = [totals.get(name.removeprefix(f"{graph.kind}_"), [0] * 9) for name in tg.pyg.TERM_NAMES]
        np.testing.assert_allclose(batch.physical_terms.T, np.divide(terms, totals["seconds"]), rtol=1e-6)
    assert len(tg.pyg.TERM_NAMES) == 19


def test_the_users_node_features_are_appended_to_x(layout_file):
    def node_features(graph):
        return np.outer(range(graph.num_nodes), [1, 1000])

    for graph in (layout_file, tile_graph()):
        (default_batch,) = tg.pyg.loader([graph], configs=3)
        (batch,) = tg.pyg.loader([graph], configs=3, node_features=node_features)
        assert batch.x[:, -2:].tolist() == np.outer(batch.node_id, [1, 1000]).tolist()
        assert batch.x[:, :-2].equal(default_batch.x)
