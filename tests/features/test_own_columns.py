"""A user's `node_features`: its errors, and its cache."""

import importlib
import os
import re
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from safetensors import safe_open
from safetensors.numpy import save_file

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.features.cache import cache_folder
from tpugraphs.features.code_digest import OutOfSight, code_digest
from tpugraphs.features.own_columns import OwnColumns
from tpugraphs.features.sources import examples_of
from tpugraphs.io.npz import write_npz
from tpugraphs.nn.trusting import Trusting


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    graphs = [*map(layout_graph, range(4)), tile_graph(0), tile_graph(1)]
    for graph in graphs:
        write_npz(graph, tmp_path / f"{graph.name}.npz")
    return [tmp_path / f"{graph.name}.npz" for graph in graphs]


def values(graphs, function):
    """The first value of each graph's columns, as training gets it."""
    examples = examples_of(graphs, replace(Trusting.features, own=OwnColumns("Mine.node_features", function)))
    return [float(example.own_columns[0, 0]) for example in examples]


def defined(code):
    """As in a notebook's cell."""
    names = {"__name__": "__main__", "np": np, "os": os, "torch": torch}
    exec(code, names)
    return names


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
def test_a_mistake_names_the_graph_and_the_method(files, function, cause, in_memory):
    with pytest.raises(tg.InputError, match=rf"^chain\d: Mine\.node_features .*{cause}"):
        values([tg.load(file) if in_memory else file for file in files[:2]], function)


def test_it_sees_no_labels_and_cannot_change_the_graph(files):
    def prying(graph):
        assert graph.num_configs == len(graph.runtimes) == len(graph.encode()) == 0
        graph.program.node_feat[:] = 7
        return torch.full((graph.num_nodes, 1), len(graph.knobs.node_ids) if graph.kind == "layout" else -1).bfloat16()

    graphs = list(map(tg.load, files))
    assert values(files, prying) == values(graphs, prying) == [8] * 4 + [-1] * 2
    np.testing.assert_array_equal(graphs[0].program.node_feat, tg.load(files[0]).program.node_feat)


# Only the third file's columns depend on what changes, so that no sample of the files shows it.
CELL = """
SIZES, TABLE = {"chain2": 1}, torch.tensor([1.0])
class Config:
    factor = 1
    @property
    def offset(self): return 0
def helper(name, shift=0): return SIZES[name] * Config.factor * float(TABLE[0]) * helper.by + shift + Config().offset
helper.by = 1
@torch.no_grad()
def columns(graph):
    import scipy.sparse
    print("called")
    return np.full((graph.num_nodes, 1), helper(graph.name) if graph.name in {"chain2", "other"} else 0)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"chain2": 1', '"chain2": 2'),
        ("[1.0]", "[2.0]"),
        ("factor = 1", "factor = 2"),
        ("return 0", "return 1"),
        ("by = 1", "by = 2"),
        ("shift=0", "shift=1"),
        ("return SIZES", "return 2 * SIZES"),
        ("1), helper", "1), 1 + helper"),
    ],
)
def test_columns_are_cached_until_anything_that_the_function_names_changes(files, capsys, old, new):
    for calls in (8, 2):
        assert values(files, defined(CELL)["columns"]) == [0, 0, 1, 0, 0, 0]
        assert capsys.readouterr().out.count("called") == calls
    assert values(files, defined(CELL.replace(old, new))["columns"]) == [0, 0, 2, 0, 0, 0]


def test_a_module_that_it_imports_as_it_runs_counts_too(files, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    code = "def columns(graph):\n import sizes\n return np.full((graph.num_nodes, 1), sizes.of(graph.name))"
    for size in (1, 20):
        (tmp_path / "sizes.py").write_text(f"def of(name): return {size} * (name == 'chain2')")
        importlib.invalidate_caches()
        assert values(files, defined(code)["columns"])[2] == size
        del sys.modules["sizes"]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("np.load(FOLDER + '/value.npy')", "it reads .*value.npy"),
        ("parquet.read_table(FOLDER + '/value.parquet')[0][0].as_py()", "it uses pyarrow"),
        ("safe_open(FOLDER + '/value.safetensors', 'np').get_tensor('value')", "it uses safe.*"),
        ("1 + os.path.exists(FOLDER + '/2')", "it uses `exists`"),
        ("int(os.environ['VALUE'])", "it uses `environ`"),
        ("globals()['VAL' + 'UE']", "it uses `globals`"),
    ],
)
def test_a_function_that_may_depend_on_more_is_never_served_from_the_cache(files, tmp_path, monkeypatch, value, reason):
    names = defined(
        f"def columns(graph): return np.full((graph.num_nodes, 1), {value} if graph.name == 'chain2' else 0)"
    )
    for number in (1, 2):
        np.save(tmp_path / "value.npy", number)
        parquet.write_table(pa.table({"value": [number]}), tmp_path / "value.parquet")
        save_file({"value": np.array([number])}, tmp_path / "value.safetensors")
        (tmp_path / str(number)).touch()
        monkeypatch.setenv("VALUE", str(number))
        names |= {"VALUE": number, "FOLDER": str(tmp_path), "parquet": parquet, "safe_open": safe_open}
        own = OwnColumns("columns", names["columns"])
        assert examples_of(files, replace(Trusting.features, own=own))[2].own_columns[0, 0] == number
        assert re.fullmatch(reason, own.uncached)


def test_a_change_that_nothing_else_shows_drops_all_entries(files, monkeypatch):
    columns = defined("def columns(graph): return np.full((graph.num_nodes, 1), np.patched)")["columns"]
    for size, some in ((1, files), (2, files[:1]), (2, files)):
        monkeypatch.setattr(np, "patched", size, raising=False)
        assert values(some, columns) == [size] * len(some)


def test_a_global_counts_only_where_the_function_reads_it():
    assert len({code_digest(defined(f"name = {it}\ndef of(graph): return graph.name")["of"]) for it in (1, 2)}) == 1


def test_equal_files_of_other_names_have_their_own_columns_and_damaged_entries_are_made_anew(files):
    (twin := files[0].with_name("chain7.npz")).write_bytes(files[0].read_bytes())
    columns = defined("def columns(graph): return np.full((graph.num_nodes, 1), int(graph.name[-1]))")["columns"]
    assert values([*files[:2], twin], columns) == [0, 1, 7]
    entries = list(cache_folder().glob("columns-*/*"))
    assert len(entries) == 3
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-30])
    assert values([*files[:2], twin], columns) == [0, 1, 7]


def test_the_digest_is_the_same_in_every_process_and_there_is_none_of_a_lock():
    code = f"import numpy as np, torch\nfrom {code_digest.__module__} import *\n{CELL}\nprint(code_digest(columns))"
    printed = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "13"
    }
    assert [len(digest.strip()) for digest in printed] == [32]
    lock = threading.Lock()
    with pytest.raises(OutOfSight, match="cannot be compared"):
        code_digest(lambda graph: lock)
