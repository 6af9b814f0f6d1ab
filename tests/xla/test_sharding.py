import re
import warnings

import numpy as np
import pytest

jax = pytest.importorskip("jax", reason='needs pip install ".[jax]"')

import jax.numpy as jnp  # noqa: E402
from jax import lax  # noqa: E402
from jax.sharding import AxisType, NamedSharding, PartitionSpec  # noqa: E402

import tpugraphs as tg  # noqa: E402
from tpugraphs import xla  # noqa: E402

ROWS = PartitionSpec("data")
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((44, 5, 5, 3), np.float32)
WEIGHTS = [0.1 * RANDOM.standard_normal(shape, np.float32) for shape in ((3, 3, 3, 4), (100, 100))]


def loss(weights, x):
    x = lax.conv_general_dilated(x, weights[0], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    x = jax.nn.gelu(x * x + x * x - jnp.square(x).mean(-1, keepdims=True)).reshape(len(x), -1)
    return jnp.square(lax.scan(lambda state, _: (jnp.tanh(state @ weights[1]), None), x, length=3)[0]).mean()


def step(weights, x):
    return jax.tree.map(lambda weight, gradient: weight - gradient, weights, jax.grad(loss)(weights, x))


def mesh_of(axis_type):
    return jax.make_mesh((4,), ("data",), axis_types=(axis_type,))


def placed(mesh, value, spec):
    return jax.device_put(value, NamedSharding(mesh, spec))


def matmul_shapes(graph):
    """The shapes of each convolution's and dot's output and operands."""
    program = graph.program
    nodes = [node for node in range(len(program)) if program.node(node).opcode in ("convolution", "dot")]
    return sorted([program.shape(tensor) for tensor in (node, *program.origins[node].operands)] for node in nodes)


def sizes(graph):
    return {size for node in range(graph.num_nodes) for size in graph.program.shape(node)}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*add collectives")
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_data_parallel_step_has_one_devices_shapes(axis_type):
    mesh = mesh_of(axis_type)
    args = placed(mesh, WEIGHTS, PartitionSpec()), placed(mesh, X, ROWS)
    with jax.set_mesh(mesh):
        graph = tg.from_jax(step, *args, candidates=40)
        results = xla.apply(step, graph.config(39))(*args)
    one_device = tg.from_jax(step, WEIGHTS, X[:11])
    assert matmul_shapes(graph) == matmul_shapes(one_device)
    assert sizes(graph) == sizes(one_device)
    assert len(graph.knobs.node_ids) == len(one_device.knobs.node_ids)
    np.testing.assert_allclose(results[1], step(WEIGHTS, X)[1], atol=1e-5)


@pytest.mark.slow
def test_shardings_may_be_on_the_jit_on_shapes_or_in_a_file(tmp_path):
    replicated, rows = (NamedSharding(mesh_of(AxisType.Auto), spec) for spec in (PartitionSpec(), ROWS))
    jitted = jax.jit(step, in_shardings=(replicated, rows), out_shardings=replicated)
    (tmp_path / "step.mlir").write_text(jitted.lower(WEIGHTS, X).as_text())
    for graph in (
        tg.from_jax(jitted, WEIGHTS, X),
        tg.from_jax(step, WEIGHTS, jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=rows)),
        tg.load(tmp_path / "step.mlir"),
    ):
        assert matmul_shapes(graph) == matmul_shapes(tg.from_jax(step, WEIGHTS, X[:11]))
    (tmp_path / "step.hlo").write_text(jitted.lower(WEIGHTS, X).as_text("hlo"))
    with pytest.warns(UserWarning, match="all devices together"):
        tg.load(tmp_path / "step.hlo")


def test_a_sharded_weight_is_multiplied_whole_or_in_part_as_the_partitioner_does():
    mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(AxisType.Auto,) * 2)
    x = placed(mesh, np.ones((64, 16), np.float32), ROWS)
    for spec, expected in (
        (PartitionSpec(None, "model"), [(32, 4), (32, 16), (16, 4)]),
        (ROWS, [(32, 8), (32, 16), (16, 8)]),
    ):
        assert matmul_shapes(tg.from_jax(jnp.dot, x, placed(mesh, np.ones((16, 8), np.float32), spec))) == [expected]


def test_a_config_saved_without_a_mesh_loads_for_the_sharded_program(tmp_path):
    whole = tg.from_jax(step, WEIGHTS, X)
    tg.save_config(whole, whole.config(7), tmp_path / "config.json")
    sharded = tg.from_jax(step, WEIGHTS, placed(mesh_of(AxisType.Auto), X, ROWS))
    assert tg.load_config(tmp_path / "config.json", sharded) == sharded.config(7)
    assert sharded.program.digest != whole.program.digest


@pytest.mark.slow
def test_apply_warns_exactly_when_a_forced_layout_adds_a_collective():
    def matmul(x, w):
        return x @ w

    args = placed(mesh_of(AxisType.Auto), WEIGHTS[1], ROWS), WEIGHTS[1]
    graph = tg.from_jax(matmul, *args)
    for index in (0, 8):
        applied = xla.apply(matmul, graph.config(index))
        with warnings.catch_warnings(record=True, action="always") as caught:
            applied(*args)
        gathers = re.search(" all-gather", applied.lower(*args).compile().as_text())
        assert any("add collectives" in str(warning.message) for warning in caught) == bool(gathers)


def test_a_warning_counts_the_nodes_that_cannot_be_forced_and_says_why():
    def twice(x):
        return x @ WEIGHTS[1] @ WEIGHTS[1]

    x = np.ones((8, 100), np.float32)
    mapped = jax.shard_map(twice, mesh=mesh_of(AxisType.Auto), in_specs=ROWS, out_specs=ROWS)
    for function, argument, place, rows in (
        (mapped, x, "a shard_map", 2),
        (jax.pmap(twice), x.reshape(4, 2, 100), "a shard_map or pmap", 2),
        (jax.export.export(jax.jit(twice), platforms=["tpu"])(x).call, x, "an exported call", 8),
        (jax.export.export(jax.jit(twice), platforms=["cpu"])(x).call, x, "an exported call", 8),
    ):
        with pytest.warns(UserWarning, match=f"on 2 convolution or dot nodes.*2 inside {place}"):
            graph = tg.from_jax(function, argument)
        assert graph.num_configs == 1
        assert [shapes[0] for shapes in matmul_shapes(graph)] == [(rows, 100)] * 2
