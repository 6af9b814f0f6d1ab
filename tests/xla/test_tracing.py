import warnings

import numpy as np
import pytest

jax = pytest.importorskip("jax", reason='needs pip install ".[jax]"')

import jax.numpy as jnp  # noqa: E402
from jax import lax  # noqa: E402

import tpugraphs as tg  # noqa: E402
from tpugraphs import xla  # noqa: E402
from tpugraphs._base.errors import InputError  # noqa: E402
from tpugraphs.data.hlo.module import read_module  # noqa: E402
from tpugraphs.graph.candidates import draw_candidates  # noqa: E402
from tpugraphs.graph.layouts import Layout, LayoutConfig, NodeLayouts  # noqa: E402
from tpugraphs.graph.operands import named_tensors  # noqa: E402


@jax.jit
def layer(x, weight):
    return jax.nn.relu(x @ weight)


@jax.custom_jvp
def matmul(x, weight):
    return x @ weight


@matmul.defjvp
def matmul_jvp(values, tangents):
    return matmul(*values), tangents[0] @ values[1] + values[0] @ tangents[1]


def loss(weights, x):
    square = weights["square"]
    x = lax.conv(x, weights["kernel"], (1, 1), "SAME").reshape(4, 18)
    x = layer(layer(x, square), square)
    x = jax.checkpoint(lambda x: jnp.tanh(matmul(x, square)))(x)
    x, _ = lax.scan(lambda state, _: (jnp.tanh(state @ square), None), x, length=3)
    return jnp.square(lax.cond(x.sum() > -100, lambda: x @ square, lambda: x)).sum()


def step(weights, x):
    value, gradients = jax.value_and_grad(loss)(weights, x)
    return {"loss": value, "weights": jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)}


def random(*shape):
    return 0.3 * np.random.default_rng(0).standard_normal(shape, np.float32)


ARGS = {"kernel": random(2, 5, 3, 3), "square": random(18, 18)}, random(4, 5, 3, 3)


@pytest.fixture(scope="module")
def graph():
    return tg.from_jax(step, *ARGS, candidates=30)


def nodes_of(program, *opcodes):
    return [node for node in range(len(program)) if program.node(node).opcode in opcodes]


def test_every_dot_and_convolution_of_a_nested_step_is_offered(graph):
    wanted = nodes_of(graph.program, "dot", "convolution")
    assert len(wanted) > 15
    assert set(wanted) <= set(graph.knobs.node_ids.tolist())
    assert not nodes_of(graph.program, "call")
    assert len(nodes_of(graph.program, "while")) == len(nodes_of(graph.program, "conditional")) == 2
    assert all("test_tracing.py:" in graph.program.origins[node].source for node in wanted)


def test_shape_structs_give_the_same_graph_as_arrays(graph):
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), ARGS)
    assert tg.from_jax(step, *shapes, candidates=1).program.fingerprint == graph.program.fingerprint


def test_dumped_text_gives_the_same_program(graph):
    name, program = read_module(xla.parse_text(jax.jit(step).lower(*ARGS).as_text("hlo")))
    assert (name, program.fingerprint) == ("jit_step", graph.program.fingerprint)
    assert draw_candidates(name, program, 50).num_configs == 50


@pytest.mark.slow
@pytest.mark.parametrize("index", [0, 16, 29])
def test_forcing_a_config_does_not_change_the_results(graph, index):
    results = xla.apply(step, graph.config(index))(*ARGS)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), results, step(*ARGS))


def constraints(function, args):
    """By the position of each dot, convolution or reshape: the layouts on its output and operands."""
    lowered = jax.jit(function).trace(*args).lower(lowering_platforms=("tpu",))
    program = read_module(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())[1]
    calls = [node for node in nodes_of(program, "custom-call") if "layout" in program.origins[node].name]
    # Constraints change no order, so dots and convolutions keep their places among each other.
    found = []
    for node in nodes_of(program, "dot", "convolution", "reshape"):
        after = [call for call in calls if program.origins[call].operands == (node,)]
        tensors = [after[0] if after else None, *program.origins[node].operands]
        found.append([program.node(tensor).layout if tensor in calls else None for tensor in tensors])
    return found, len(calls)


@pytest.mark.slow
def test_each_forced_layout_is_on_the_tensor_that_the_config_names(graph):
    program = graph.program
    configurable = nodes_of(program, "dot", "convolution", "reshape")
    for node, layouts in graph.config_from_options(graph.knobs.option_counts // 2).items():
        config = LayoutConfig({node: layouts}, program.fingerprint)
        found, count = constraints(xla.apply(step, config), ARGS)
        ranks = [len(program.shape(tensor)) for tensor in named_tensors(program, node) if tensor >= 0]
        expected = [layout.completed(rank) for layout, rank in zip(layouts, ranks, strict=False)]
        assert found[configurable.index(node)] == expected
        assert count == len(expected)


def test_a_node_that_cannot_be_forced_alone_is_not_offered():
    def unrolled(x):
        return lax.scan(lambda state, _: (state @ x, None), x, length=4, unroll=2)[0]

    with pytest.warns(UserWarning, match="2 where .* unrolled scan"):
        graph = tg.from_jax(unrolled, random(4, 4))
    dots = nodes_of(graph.program, "dot")
    assert (len(dots), graph.num_configs) == (2, 1)
    config = LayoutConfig({dots[0]: NodeLayouts(Layout((0, 1)))}, graph.program.fingerprint)
    with pytest.raises(InputError, match="cannot be forced"):
        xla.apply(unrolled, config)(random(4, 4))


@pytest.mark.slow
def test_closures_scalars_and_keys_are_traced():
    weight = random(6, 6)

    def noisy(key, x, scale):
        return scale * (x @ weight) + jax.random.normal(key, x.shape)

    args = jax.random.key(0), random(3, 6), 0.5
    with warnings.catch_warnings(action="ignore"):
        config = tg.from_jax(noisy, *args).config(8)
        np.testing.assert_allclose(xla.apply(noisy, config)(*args), noisy(*args), atol=1e-5)


def test_a_config_is_refused_for_another_program_or_other_shapes(graph):
    with pytest.raises(InputError, match="another program"):
        xla.apply(loss, graph.config(1))(*ARGS)
    config = tg.from_jax(layer, random(2, 3), random(3, 4)).config(1)
    with pytest.raises(InputError, match="another program"):
        xla.apply(layer, config)(random(5, 3), random(3, 4))


def test_an_untraceable_function_or_an_invalid_config_is_refused():
    with pytest.raises(InputError, match=r"cannot trace.*contracting"):
        tg.from_jax(layer, random(2, 3), random(4, 4))
    with pytest.raises(InputError, match="expected a layout config"):
        xla.apply(layer, 3)
    graph = tg.from_jax(layer, random(2, 3), random(3, 4))
    config = LayoutConfig({graph.knobs.node_ids[0]: NodeLayouts(Layout((3, 0)))}, graph.program.fingerprint)
    with pytest.raises(InputError, match="rank 2"):
        xla.apply(layer, config)(random(2, 3), random(3, 4))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("HloModule m\nENTRY e { a = f32[2] add(b, c) }", "does not exist"),
        ("", "cut off"),
        ("module @jit_f {}", "StableHLO"),
    ],
)
def test_bad_hlo_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        xla.parse_text(text)


def test_compiled_hlo_gets_a_warning(tmp_path):
    compiled = jax.jit(lambda x: jnp.tanh(x @ x) + 1).lower(random(4, 4)).compile()
    (tmp_path / "compiled.txt").write_text(compiled.as_text())
    with pytest.warns(UserWarning, match="seems compiled"):
        tg.load(tmp_path / "compiled.txt")
