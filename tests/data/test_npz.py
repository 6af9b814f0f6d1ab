import contextlib
import io
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import layout_graph, tile_graph
from tpugraphs.data.npz import write_npz
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import damaged_runtimes


def arrays_of(path):
    with np.load(path) as archive:
        return dict(archive)


def test_every_real_file_encodes_back_exactly(real_data):
    files = sorted(real_data.glob("npz/**/*.npz"))
    assert files
    for file in files:
        graph = tg.load(file)
        arrays = arrays_of(file)
        np.testing.assert_array_equal(graph.config_runtime, arrays["config_runtime"])
        assert np.array_equal(graph.encode(), arrays.get("node_config_feat", arrays.get("config_feat")))
        if graph.kind == "tile":
            assert np.array_equal([graph.config(i).encode() for i in range(graph.num_configs)], graph.encode())


def retyped(integers, floats):
    def change(array):
        if array.dtype.kind == "U":
            return array
        if array.dtype.kind in "iu":
            return array.astype(integers)
        if floats is not None:
            return array.astype(floats)
        return array.astype(np.int8) if np.abs(array).max() < 128 else array

    return change


@pytest.mark.slow
@pytest.mark.parametrize("make", [layout_graph, tile_graph])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("unchanged.npz", np.asarray),
        ("fortran.npz", lambda array: np.asfortranarray(array) if array.ndim else array),
        ("narrow.npz", retyped(np.int32, None)),
        ("floats.npz", retyped(np.float64, np.float64)),
        ("big-endian.npz", retyped(">u8", ">f4")),
        ("données de José (copie).npz", np.asarray),
    ],
)
def test_a_file_saved_again_gives_the_same_scores(tmp_path, model, make, name, change):
    graph = make()
    write_npz(graph, tmp_path / "clean.npz")
    arrays = {key: change(array) for key, array in arrays_of(tmp_path / "clean.npz").items()}
    np.savez(
        tmp_path / name,
        **arrays,
        notes=np.array({"by": "me"}, dtype=object),
        node_splits=[0, graph.num_nodes],
    )
    again = tg.load(tmp_path / name)
    assert again.name == name.removesuffix(".npz")
    np.testing.assert_array_equal(again.runtimes, graph.runtimes)
    np.testing.assert_allclose(model.predict(again), model.predict(graph), atol=1e-7)


def put(value, at=0):
    def change(array):
        array = array.astype(np.float64)
        array.flat[at] = value
        return array

    return change


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("node_opcode", None, "node_opcode is missing"),
        ("node_feat", lambda array: array.astype(object), "object array"),
        ("node_feat", put(np.nan, 141), "nan at node 1, column 1"),
        ("node_feat", lambda array: array[:, :139], "node_feat has shape"),
        ("node_feat", lambda array: np.log1p(np.abs(array)), "if it was scaled"),
        ("edge_index", lambda array: array[:, ::-1], "edge_index is reversed"),
        ("edge_index", lambda edges: np.r_[edges, edges[:, ::-1]], "has a cycle"),
        ("edge_index", lambda edges: np.r_[edges, [[5, 5]]], "cycle through node 5"),
        ("edge_index", put(40), "edge_index holds 40"),
        ("node_config_feat", put(6), "slot holds 6"),
        ("node_config_feat", put(0.5), "slot holds 0.5"),
        ("node_config_feat", put(-1), "followed by -1"),
        ("node_config_ids", put(-3), "node_config_ids holds -3"),
        ("config_runtime", lambda array: array[1:], "needs"),
        ("config_runtime", put(0, 4), "config 4 has runtime 0"),
        ("label_source", lambda _: np.array("guessed"), "label_source"),
    ],
)
def test_bad_arrays_exit_2_with_the_file_and_the_cause(layout_file, cli, key, change, cause):
    arrays = arrays_of(layout_file)
    value = arrays.pop(key)
    if change:
        arrays[key] = change(value)
    np.savez(layout_file, **arrays)
    (line,) = cli("inspect", layout_file, status=2).err.splitlines()
    assert str(layout_file) in line
    assert cause in line


@pytest.mark.parametrize(("kept", "cause"), [(0, "empty"), (900, "cut off")])
def test_an_empty_or_truncated_npz_is_refused(layout_file, kept, cause):
    layout_file.write_bytes(layout_file.read_bytes()[:kept])
    with pytest.raises(tg.InputError, match=cause):
        tg.load(layout_file)


@pytest.mark.slow
def test_damaged_bytes_give_an_input_error_or_the_same_graph(layout_file):
    clean = layout_file.read_bytes()
    graph = tg.load(layout_file)
    random = np.random.default_rng(0)
    refused = 400
    for _ in range(refused):
        data = bytearray(clean)
        for position in random.integers(len(data), size=random.integers(1, 4)):
            data[position] = random.integers(256)
        layout_file.write_bytes(data)
        with contextlib.suppress(tg.InputError):
            assert np.array_equal(tg.load(layout_file).encode(), graph.encode())
            refused -= 1
    assert refused > 200


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
@pytest.mark.parametrize(("nodes", "cause"), [(10**10, "above the limit"), (10**7, "not what the archive holds")])
def test_a_header_with_a_false_shape_is_refused_under_a_memory_cap(tmp_path, nodes, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (nodes, 140)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("node_feat.npy", header.getvalue())
    code = "import resource as r; r.setrlimit(r.RLIMIT_DATA, (1 << 30,) * 2); import tpugraphs.cli as c; c.main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "inspect", tmp_path / "huge.npz"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert cause in done.stderr


def test_config_0_is_the_default_only_in_a_labelled_default_file(real_data, tmp_path):
    folder = real_data / "npz/layout/xla"
    default, random = (folder / search / "valid/unet_3d.4x4.bf16.npz" for search in ("default", "random"))
    assert tg.load(default).default_config == 0
    assert tg.load(random).default_config is None
    assert tg.load(next(folder.glob("default/test/*.npz"))).default_config is None
    assert tg.load(shutil.copy(random, tmp_path / "copy.npz")).default_config is None
    (tmp_path / "link.npz").symlink_to(default)
    assert tg.load(tmp_path / "link.npz").default_config == 0


def test_a_config_that_forces_nothing_is_the_default_wherever_it_is(tmp_path):
    graph = tg.load(min(Path(tg.__file__).parent.glob("data/demo/npz/layout/**/*.npz")))
    assert graph.default_config == 0
    write_npz(graph.select([2, 1, 0]), tmp_path / "reordered.npz")
    arrays = arrays_of(tmp_path / "reordered.npz")
    del arrays["default_config_feat"]
    np.savez(tmp_path / "reordered.npz", **arrays)
    assert tg.load(tmp_path / "reordered.npz").default_config == 2


@pytest.mark.parametrize("make", [layout_graph, tile_graph])
@pytest.mark.parametrize("known", [True, False])
def test_a_written_file_keeps_its_default_in_any_folder(tmp_path, make, known):
    graph = make()
    graph = replace(graph.select(np.sort(graph.repeats()[0])), default_config=3 if known else None)
    file = tmp_path / "npz/layout/xla/default/train/written.npz"
    write_npz(graph, file)
    assert tg.load(file).default_config == graph.default_config


def test_a_real_file_padded_with_minus_one_is_the_same_program(alexnet, tmp_path):
    write_npz(alexnet.select([0, 1]), tmp_path / "copy.npz")
    arrays = arrays_of(tmp_path / "copy.npz")
    assert (arrays["node_feat"][:, columns.WINDOW_PADDING_HIGH.values] == -1).any()
    for node, row in enumerate(arrays["node_feat"]):
        rank = len(alexnet.node(node).shape)
        window = alexnet.node(node).window
        row[columns.SHAPE.values][rank:] = row[columns.LAYOUT.values][rank:] = -1
        for part in (columns.WINDOW_SIZE, columns.WINDOW_PADDING_LOW, columns.WINDOW_PADDING_HIGH):
            row[part.values][len(window.size) if window else 0 :] = -1
    np.savez(tmp_path / "copy.npz", **arrays)
    assert tg.load(tmp_path / "copy.npz").program.fingerprint == alexnet.program.fingerprint


def test_no_real_graph_seems_damaged(real_data):
    files = [*real_data.glob("npz/**/*.npz"), *real_data.glob("pb/*.pb")]
    graphs = [graph for file in files for graph in tg.load_all(file)]
    assert len(graphs) > 30
    assert not any(map(damaged_runtimes, graphs))
