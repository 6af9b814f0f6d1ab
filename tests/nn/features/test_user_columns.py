"""A user's `node_features`: its errors, and when it is called."""

import functools
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.nn.features.cache import cache_folder, examples_of
from tpugraphs.nn.features.user_columns import UserColumns
from tpugraphs.nn.network import GNN_FEATURES


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    graphs = [*map(layout_graph, range(4)), tile_graph(0), tile_graph(1)]
    for graph in graphs:
        write_npz(graph, tmp_path / f"{graph.name}.npz")
    return [tmp_path / f"{graph.name}.npz" for graph in graphs]


def first_values(graphs, function):
    """Return the first value of each graph's columns, as training gets it."""
    features = replace(GNN_FEATURES, user_columns=UserColumns("Mine.node_features", function))
    return [float(example.user_columns[0, 0]) for example in examples_of(graphs, features)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda graph: None, r"must return an array of numbers of shape \(40, any\), not NoneType"),
        (lambda graph: [["a"]] * 40, "not list of <U1"),
        (lambda graph: np.ones(40), r"returned the shape \(40,\); `\[:, None\]`"),
        (lambda graph: np.ones((2, 40)), r"returned the shape \(2, 40\)"),
        (lambda graph: np.where(np.eye(40, 3, -7), np.nan, 0), "gives NaN at node 7, column 0"),
        (lambda graph: np.full((40, 1), 1e300), r"gives 1e\+300 at node 0"),
        (lambda graph: graph.config(0), "failed .*with no configs"),
        (lambda graph: np.random.default_rng().random((40, 1)), "other values each time"),
        (lambda graph: np.ones((40, 1 + int(graph.name[-1]))), "gives 2 columns, and gave 1 for chain0"),
    ],
)
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_mistake_in_node_features_names_the_graph_and_the_method(files, function, cause, in_memory):
    with pytest.raises(tg.InputError, match=rf"^chain\d: Mine\.node_features .*{cause}"):
        first_values([tg.load(file) if in_memory else file for file in files[:2]], function)


def test_node_features_sees_no_labels_and_cannot_change_the_graph(files):
    def prying(graph):
        assert graph.num_configs == len(graph.runtimes) == len(graph.encode()) == 0
        graph.program.node_feat[:] = 7
        value = len(graph.knobs.node_ids) if graph.kind == "layout" else -1
        return torch.full((graph.num_nodes, 1), value).bfloat16()

    graphs = list(map(tg.load, files))
    assert first_values(files, prying) == first_values(graphs, prying) == [8, 8, 8, 8, -1, -1]
    np.testing.assert_array_equal(graphs[0].program.node_feat, tg.load(files[0]).program.node_feat)


def test_an_edit_to_a_table_that_a_cached_loader_read_reaches_the_next_training(files, tmp_path):
    table = tmp_path / "table.json"

    def columns_in_a_new_process():
        @functools.cache
        def load():
            return json.loads(table.read_text())

        load()  # as the constructor of a user's class does, before any graph is seen
        return first_values(files, lambda graph: np.full((graph.num_nodes, 1), load().get(graph.name, 0)))

    # Only the third file's columns change, so that no sample of the files shows it.
    for size in (1, 2):
        table.write_text(json.dumps({"chain2": size}))
        assert columns_in_a_new_process() == [0, 0, size, 0, 0, 0]
    assert {entry.suffix for entry in cache_folder().iterdir()} == {".arrow"}


@pytest.mark.slow
@pytest.mark.parametrize("in_memory", [False, True])
def test_each_training_calls_node_features_once_a_graph_and_again_on_the_first_of_each_kind(
    files, monkeypatch, in_memory
):
    class Counted(tg.pyg.SharedGNN):
        def node_features(self, graph):
            calls[graph.name] += 1
            return np.ones((graph.num_nodes, 1))

    monkeypatch.setattr("tpugraphs.model.registry._registered", {})
    for _ in range(2):
        calls = Counter()
        tg.train([tg.load(file) if in_memory else file for file in files], arch=Counted, steps=3)
        assert [calls[file.stem] for file in files] == [2, 1, 1, 1, 2, 1]


def test_equal_files_with_different_names_get_separate_user_columns(files):
    def last_digit_of_name(graph):
        return np.full((graph.num_nodes, 1), int(graph.name[-1]))

    twin = files[0].with_name("chain7.npz")
    twin.write_bytes(files[0].read_bytes())
    assert first_values([*files[:2], twin], last_digit_of_name) == [0, 1, 7]
