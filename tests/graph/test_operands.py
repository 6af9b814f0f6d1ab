from dataclasses import astuple, replace

import numpy as np
import pytest

import tpugraphs as tg
from scripts.simulate import Builder, layout_graph
from tpugraphs.graph.operands import DotDimensionNumbers, tensor_nodes


def hlo_dot(folder, output, left, right, dimensions):
    """Load a module whose node 2 is a dot. Its left operand is node 1, and its right operand node 0."""
    pytest.importorskip("jax")
    (folder / "dot.hlo").write_text(f"""HloModule m
ENTRY main {{
  b = f32[{right}] parameter(0)
  a = f32[{left}] parameter(1)
  d = f32[{output}] dot(a, b), {dimensions}
  ROOT t = (f32[{right}], f32[{output}]) tuple(b, d)
}}""")
    return tg.load(folder / "dot.hlo", candidates=2)


def as_npz(graph):
    return replace(graph, program=replace(graph.program, origins=None))


def contracting(left, right):
    return f"lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}"


def batch(left, right):
    return f", lhs_batch_dims={{{left}}}, rhs_batch_dims={{{right}}}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "left", "right", "dimensions", "expected"),
    [
        ("2,5", "2,3", "3,5", contracting(1, 0), ((1,), (0,), (), ())),
        ("2,5", "3,2", "5,3", contracting(0, 1), ((0,), (1,), (), ())),
        ("2,5", "2,3,4", "4,3,5", contracting("1,2", "1,0"), ((1, 2), (1, 0), (), ())),
        ("2,5", "2", "5", contracting("", ""), ((), (), (), ())),
        ("2,4,3,6", "2,3,4,5", "2,6,4,5", contracting(3, 3) + batch("0,2", "0,2"), ((3,), (3,), (0, 2), (0, 2))),
        ("7,2,5", "2,7,3", "7,3,5", contracting(2, 1) + batch(1, 0), ((2,), (1,), (1,), (0,))),
    ],
)
def test_distinct_sizes_recover_what_hlo_states(tmp_path, output, left, right, dimensions, expected):
    graph = hlo_dot(tmp_path, output, left, right, dimensions)
    assert graph.node(2).dot == DotDimensionNumbers(1, 0, *expected, is_stated=True)
    assert as_npz(graph).node(2).dot == DotDimensionNumbers(1, 0, *expected, is_stated=False)
    assert graph.node(1).dot is None


@pytest.mark.slow
def test_equal_sizes_are_recovered_as_an_ordinary_matmul_unless_hlo_states_otherwise(tmp_path):
    graph = hlo_dot(tmp_path, "4,4", "4,4", "4,4", contracting(0, 1))
    assert astuple(graph.node(2).dot) == (1, 0, (0,), (1,), (), (), True)
    assert astuple(as_npz(graph).node(2).dot) == (0, 1, (1,), (0,), (), (), False)


def test_one_node_can_be_both_operands():
    builder = Builder()
    builder.add("dot", (2, 2), builder.add("parameter", (2, 3)))
    assert astuple(builder.program().node(1).dot) == (0, 0, (1,), (1,), (), (), False)


@pytest.mark.parametrize(
    ("output", "operands"),
    [((2, 5), [(2, 3), (4, 5)]), ((2, 5), []), ((2, 2), [(2, 3, 3, 3, 3, 3, 7), (2, 3, 3, 3, 3, 3, 7)])],
    ids=["shapes that do not fit", "no operands", "seven dimensions"],
)
def test_dimensions_that_cannot_be_recovered_are_none(output, operands):
    builder = Builder()
    node = builder.add("dot", output, *(builder.add("parameter", shape) for shape in operands))
    graph = replace(layout_graph(), program=builder.program())
    assert graph.node(node).dot is None
    assert tg.describe(graph, node=node).tables[0].rows[-1] == ("dot dimensions", "cannot be recovered from the shapes")


@pytest.mark.slow
def test_a_dots_description_names_its_operands_and_the_source_of_their_dimensions(tmp_path):
    graph = hlo_dot(tmp_path, "7,2,5", "2,7,3", "7,3,5", contracting(2, 1) + batch(1, 0))
    description = tg.describe(graph, node=2)
    rows = dict(description.tables[0].rows)
    assert rows["lhs"] == "node 1, f32[2,7,3], contracting [2], batch [1]"
    assert rows["rhs"] == "node 0, f32[7,3,5], contracting [1], batch [0]"
    assert rows["dot dimensions"] == "as HLO states them"
    assert description.facts["node"]["dot"]["lhs_contracting"] == (2,)
    assert dict(tg.describe(as_npz(graph), node=2).tables[0].rows)["dot dimensions"] == "recovered from the shapes"


@pytest.mark.slow
def test_each_real_nlp_dot_has_the_models_operands_and_dimensions_that_give_its_shape(real_data):
    graphs = [tg.load(file) for file in real_data.glob("npz/layout/nlp/*/test/*.npz")]
    dots = [(graph, node) for graph in graphs for node in map(graph.node, range(graph.num_nodes)) if node.dot]
    assert len(dots) == 835
    for graph, node in dots:
        dot = node.dot
        assert tensor_nodes(graph.program, np.array([node.id])).tolist() == [[node.id, dot.lhs_node, dot.rhs_node]]
        left = np.array(graph.node(dot.lhs_node).shape)
        right = np.array(graph.node(dot.rhs_node).shape)
        left_paired = [*dot.lhs_batch, *dot.lhs_contracting]
        right_paired = [*dot.rhs_batch, *dot.rhs_contracting]
        assert left[left_paired].tolist() == right[right_paired].tolist()
        free = (*np.delete(left, left_paired), *np.delete(right, right_paired))
        assert node.shape == (*left[list(dot.lhs_batch)], *free)
