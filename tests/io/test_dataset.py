import csv
import shutil

import numpy as np
import pyarrow as pa
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.io.atomic import replacing
from tpugraphs.io.export import write_table


def test_kaggles_tree_with_stray_files(dataset, tmp_path):
    shutil.copytree(dataset, tmp_path / "npz_all")
    for stray in (".DS_Store", "._chain5.npz", "notes.txt"):
        (tmp_path / "npz_all/npz/layout/xla/default/train" / stray).write_bytes(b"\0\5\26\7")
    data = tg.Dataset(tmp_path)
    assert data.collections == ["tile:xla", "layout:xla:default", "layout:xla:random", "layout:nlp:default"]
    graphs = data.graphs("layout:xla:default", "train") + data.graphs("layout:nlp:random", "train")
    assert [(it.name, it.collection) for it in graphs] == [(f"chain{i}", "layout:xla:default") for i in (5, 6, 7)]
    with pytest.raises(tg.InputError, match="choose from"):
        data.graphs("layout:xla", "train")


def test_a_folder_without_graphs(tmp_path):
    with pytest.raises(tg.InputError, match="no graphs"):
        tg.Dataset(tmp_path)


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
    (chosen,) = (it for it in options if it["node"] == 2 and it["option"] == configs[7][f"knob_{it['knob']}"])
    assert tuple(chosen["kernel"]) == graph.config(7)[2].kernel.minor_to_major
    assert tuple(tg.to_arrow(tile_graph()).configs["output"][3].as_py()) == tile_graph().config(3).output


def test_names_stay_text_in_csv(tmp_path):
    write_table(pa.table({"name": ["=1+1", 'a,"b"'], "tau": [-0.5, 0.5]}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as stream:
        assert list(csv.reader(stream))[1:] == [["'=1+1", "-0.5"], ['a,"b"', "0.5"]]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "kept") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("kept", "old")]
