import gzip
import importlib.util
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tpugraphs as tg
from tpugraphs.graph.damage import damaged_runtimes

CASES = Path(__file__).parents[1] / "fixtures/cases"
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason='needs pip install ".[jax]"')


def load_text(tmp_path, text):
    (tmp_path / "module.txt").write_bytes(text.encode())
    return tg.load_all(tmp_path / "module.txt")


def entry(*lines):
    return "HloModule m\n\nENTRY main {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def test_a_file_padded_with_minus_one_is_that_padded_with_zero(tmp_path):
    with np.load(CASES / "minus_one_padding.npz") as arrays:
        np.savez(tmp_path / "zeros.npz", **{**arrays, "node_feat": arrays["node_feat"].clip(0)})
    ours, clean = tg.load(CASES / "minus_one_padding.npz"), tg.load(tmp_path / "zeros.npz")
    np.testing.assert_array_equal(ours.program.node_feat, clean.program.node_feat)


def test_undirected_edges_are_refused(cli):
    assert "has a cycle" in cli("inspect", CASES / "undirected_edges.npz", "--config", 1, status=2).err


def test_a_kernel_without_edges_takes_the_physical_models_time(model):
    graph = tg.load(CASES / "kernel_without_edges.npz")
    np.testing.assert_allclose(model.predict_runtime(graph), tg.physical_totals(graph)["seconds"], rtol=1e-3)


def test_repeats_that_disagree_are_damage():
    graph = tg.load(CASES / "damaged_runtimes.npz")
    assert graph.repeat_spread() == pytest.approx(3.6)
    assert "3.6-fold" in damaged_runtimes(graph)
    assert damaged_runtimes(graph.select(graph.repeats()[0])) is None


@needs_jax
def test_four_rows_are_not_padded(cli):
    output = json.loads(cli("inspect", CASES / "four_rows.hlo", "--config", 1, "--json").out)["tensors"][0]
    assert (output["type"], output["padded"], output["padding_ratio"]) == ("f32[4,128]", [128, 4], 1.0)


@needs_jax
def test_a_vectors_reshape_has_one_config():
    assert tg.load(CASES / "vector_reshape.hlo").num_configs == 1


@needs_jax
def test_what_older_xla_printed_is_read(tmp_path):
    graph = tg.load(CASES / "api_version.hlo")
    assert (graph.node(2).opcode, graph.num_configs) == ("custom-call", 11)
    metadata = 'metadata={op_name="a, api_version=(" creation_pass_id=3 size_of_generated_code_in_bytes=9}'
    (graph,) = load_text(tmp_path, entry(f"a = f32[2] parameter(0), {metadata}, outer_dimension_partitions={{2,1}}"))
    assert graph.node(0).type == "f32[2]"


@needs_jax
def test_a_fault_in_text_is_quoted_with_its_line(tmp_path):
    text = entry("a = f32[20,2] constant({\n...\n})", "b = f32[20,2] negate(a), colour=red")
    with pytest.raises(tg.InputError, match=r"line 7 of the module, `b = .*colour"):
        load_text(tmp_path, text)


@needs_jax
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_pytorch_dump_gives_each_of_its_graphs(tmp_path, line_end):
    dump = (CASES / "torch_xla_dump.hlo").read_text()
    newer = dump.replace("64", "32").replace("## END_GRAPH", "Graph Hash: 5d1f\n\n## END_GRAPH")
    graphs = load_text(tmp_path, (dump + newer + dump).replace("\n", line_end))
    assert [(graph.name, graph.node(2).shape[0]) for graph in graphs] == [
        ("module_0", 64), ("module_1", 32), ("module_2", 64)
    ]  # fmt: skip
    with pytest.raises(tg.InputError, match="holds 3 graphs"):
        tg.load(tmp_path / "module.txt")
    with pytest.raises(tg.InputError, match="graph 1: the HLO text is cut off"):
        load_text(tmp_path, dump + dump[:-60])


@needs_jax
def test_text_that_ends_before_its_entry_is_refused(tmp_path):
    text = "HloModule m\n\nfirst {\n  ROOT a = f32[] parameter(0)\n}\n\nENTRY main {\n  b = f32[] parameter(0)\n"
    for cut in (text, text[: text.index("ENTRY") + 3]):
        with pytest.raises(tg.InputError, match="cut off"):
            load_text(tmp_path, cut)


@needs_jax
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_a_constants_size_takes_no_memory(tmp_path):
    huge = "f32[800000,800000]{1,0}"
    lines = [
        f"a = {huge} constant({{...}})",
        f"b = ({huge}, s32[]) constant(( {{ ... }}, 4 ))",
        f'c = f32[2] custom-call(), custom_call_target="x", literal={huge} {{...}}',
        f"d = {huge} constant(0)",
        f"ROOT t = ({huge}, ({huge}, s32[]), f32[2], {huge}) tuple(a, b, c, d)",
    ]
    (tmp_path / "huge.hlo").write_text(entry(*lines))
    code = (
        "import resource as r, sys, tpugraphs as tg; r.setrlimit(r.RLIMIT_DATA, (2 << 30,) * 2);"
        "graph = tg.load(sys.argv[1]); print(*(graph.node(node).opcode for node in range(4)), graph.node(0).type)"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "huge.hlo"], capture_output=True, text=True)
    assert done.stdout == "constant constant custom-call constant f32[800000,800000]\n", done.stderr


@needs_jax
def test_deep_nesting_is_refused_by_name(tmp_path):
    def nested(depth):
        return entry(f"a = {'(' * depth}f32[2]{')' * depth} parameter(0)")

    assert load_text(tmp_path, nested(70))[0].num_nodes == 1
    deep_type = "tuple<" * 30_000 + "tensor<f32>" + ">" * 30_000
    for text in (nested(30_000), f"module {{\nfunc.func private @f({deep_type})\n}}"):
        with pytest.raises(tg.InputError, match="nest over 80 deep"):
            load_text(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.npz", gzip.compress(b"HloModule m"), "compressed file"),
        ("a.npz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.npy", b"\x93NUMPY\x01\x00", "one NumPy array"),
        ("a.pkl", pickle.dumps({"node_feat": 1}), "a pickle"),
        ("a.parquet", b"PAR1\x15\x04", "Parquet"),
        ("a.npz", b"a.npz".ljust(257, b"\0") + b"ustar\0", "a tar: unpack it"),
        ("a.pb", b"\x89PNG\r\n\x1a\n" + bytes(20), "type png"),
        ("a.dot", b"digraph G {", "before_optimizations.txt"),
        ("a.csv", b"ID,TopConfigs\n", "submission"),
        ("a.json", b'{\n "format": "tpugraphs config",', "saved config"),
        ("a.txt", b"[ScheduleSyncTensorsGraph]\n\n## BEGIN_GRAPH\nIR {\n", "XLA_SAVE_TENSORS_FMT=hlo"),
        ("a.txt", b"{ lambda ; a:f32[2]. let", "jaxpr"),
        ("a.onnx", b"\x08\x07\x12\x07pytorch", "not an HLO module"),
        ("a.txt", b"some notes", "not HLO or StableHLO text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_named(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tg.InputError, match=kind):
        tg.load(tmp_path / name)
