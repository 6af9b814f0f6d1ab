import doctest
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import tpugraphs as tg

CASES = Path(__file__).parents[1] / "fixtures/cases"
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason='needs pip install ".[jax]"')


def load_text(tmp_path, text):
    (tmp_path / "module.txt").write_bytes(text.encode())
    return tg.load_all(tmp_path / "module.txt")


def entry_module(*lines):
    return "HloModule m\n\nENTRY main {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


@needs_jax
def test_attributes_that_older_xla_printed_are_ignored(tmp_path):
    graph = tg.load(CASES / "api_version.hlo")
    assert (graph.node(2).opcode, graph.num_configs) == ("custom-call", 11)
    metadata = 'metadata={op_name="a, api_version=(" creation_pass_id=3 size_of_generated_code_in_bytes=9}'
    (graph,) = load_text(
        tmp_path, entry_module(f"a = f32[2] parameter(0), {metadata}, outer_dimension_partitions={{2,1}}")
    )
    assert graph.node(0).type == "f32[2]"


@needs_jax
def test_a_syntax_error_in_hlo_text_is_quoted_with_its_line(tmp_path):
    text = entry_module("a = f32[20,2] constant({\n...\n})", "b = f32[20,2] negate(a), colour=red")
    with pytest.raises(tg.InputError, match=r"line 7 of the module, `b = .*colour"):
        load_text(tmp_path, text)


@needs_jax
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_pytorch_dump_gives_each_of_its_graphs(tmp_path, line_end):
    dump = (CASES / "torch_xla_dump.hlo").read_text()
    newer = dump.replace("64", "32").replace("## END_GRAPH", "Graph Hash: 5d1f\n\n## END_GRAPH")
    graphs = load_text(tmp_path, (dump + newer + dump).replace("\n", line_end))
    assert [graph.name for graph in graphs] == ["module_0", "module_1", "module_2"]
    assert [graph.node(2).shape[0] for graph in graphs] == [64, 32, 64]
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


@pytest.mark.slow
@needs_jax
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_a_huge_constant_loads_under_a_memory_cap(tmp_path):
    huge = "f32[800000,800000]{1,0}"
    lines = [
        f"a = {huge} constant({{...}})",
        f"b = ({huge}, s32[]) constant(( {{ ... }}, 4 ))",
        f'c = f32[2] custom-call(), custom_call_target="x", literal={huge} {{...}}',
        f"d = {huge} constant(0)",
        f"ROOT t = ({huge}, ({huge}, s32[]), f32[2], {huge}) tuple(a, b, c, d)",
    ]
    (tmp_path / "huge.hlo").write_text(entry_module(*lines))
    code = (
        "import resource as r, sys, tpugraphs as tg; r.setrlimit(r.RLIMIT_DATA, (2 << 30,) * 2);"
        "graph = tg.load(sys.argv[1]); print(*(graph.node(node).opcode for node in range(4)), graph.node(0).type)"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "huge.hlo"], capture_output=True, text=True)
    assert done.stdout == "constant constant custom-call constant f32[800000,800000]\n", done.stderr


@needs_jax
def test_deeply_nested_text_is_refused_with_the_limit(tmp_path):
    def nested(depth):
        return entry_module(f"a = {'(' * depth}f32[2]{')' * depth} parameter(0)")

    assert load_text(tmp_path, nested(70))[0].num_nodes == 1
    deep_type = "tuple<" * 30_000 + "tensor<f32>" + ">" * 30_000
    for text in (nested(30_000), f"module {{\nfunc.func private @f({deep_type})\n}}"):
        with pytest.raises(tg.InputError, match="nest over 80 deep"):
            load_text(tmp_path, text)


@needs_jax
def test_the_example_in_the_docstring_of_from_jax_runs():
    # JAX is optional, so the docstring marks its example to be skipped.
    source = tg.from_jax.__doc__.replace("# doctest: +SKIP", "")
    example = doctest.DocTestParser().get_doctest(source, {}, "from_jax", None, 0)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted > 1
    assert results.failed == 0


@needs_jax
@pytest.mark.parametrize(("text", "line"), [("HloModule m\n", 1), ("HloModule m\n\nENTRY main {\n", 3)])
def test_the_error_for_truncated_text_names_its_last_line(tmp_path, text, line):
    with pytest.raises(tg.InputError, match=f"cut off.*at line {line}$"):
        load_text(tmp_path, text)
