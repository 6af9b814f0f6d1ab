import functools
import json

import numpy as np
import pytest

jax = pytest.importorskip("jax", reason='needs pip install ".[jax]"')

import jax.numpy as jnp  # noqa: E402

import tpugraphs as tg  # noqa: E402
from tpugraphs import xla  # noqa: E402

X, W = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((4, 6), (6, 6)))


def layers(x, w, depth=1, activation="tanh", *, train=False, scale=1.0):
    for _ in range(depth):
        x = getattr(jnp, activation)(x @ w)
    return scale * (2 * x if train else x)


def tuned(function, *args, **kwargs):
    return xla.apply(function, tg.from_jax(function, *args, **kwargs).config(8))


@pytest.mark.slow
def test_a_call_is_one_program_however_it_is_written():
    function = tuned(layers, X, W, scale=2.0)
    for result in (function(X, W, scale=2.0), function(X, w=W, scale=2.0), function(scale=2.0, w=W, x=X)):
        np.testing.assert_allclose(result, layers(X, W, scale=2.0), rtol=1e-5)
    np.testing.assert_allclose(function.lower(X, W, scale=2.0).compile()(X, W, scale=2.0), result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [layers, jax.jit(layers, static_argnums=(2, 3), static_argnames="train")], ids=["unjitted", "jitted"]
)
def test_an_argument_is_static_only_if_tracing_needs_that(function):
    applied = tuned(function, X, W, 3, "sin", train=True, scale=1.0)
    for scale in (1.0, 5.0):
        expected = layers(X, W, 3, "sin", train=True, scale=scale)
        np.testing.assert_allclose(applied(X, W, 3, "sin", train=True, scale=scale), expected, atol=1e-4)
    (specialization,) = applied._specializations.values()
    assert specialization.jitted._cache_size() == 1
    with pytest.raises(tg.InputError, match="another program"):
        applied(X, W, 2, "sin", train=True, scale=1.0)


@pytest.mark.slow
def test_an_argument_can_be_declared_static():
    config = tg.from_jax(layers, X, W, scale=3.0, static_argnames="scale").config(1)
    assert config.fingerprint == tg.from_jax(functools.partial(layers, scale=3.0), X, W).program.fingerprint
    result = xla.apply(layers, config, static_argnames=["scale"])(X, W, scale=3.0)
    np.testing.assert_allclose(result, layers(X, W, scale=3.0), rtol=1e-5)
    assert xla.Timer(layers, X, W, 2, train=True)(tg.from_jax(layers, X, W, 2, train=True).config(1)) > 0


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda jitted: jitted, lambda jitted: lambda x, w: jitted(x, w)])
@pytest.mark.parametrize("by_keyword", [False, True])
def test_donated_arguments_stay_donated(wrap, by_keyword):
    function = tuned(wrap(jax.jit(lambda x, w: w - x.T @ x, donate_argnums=1)), X, W)
    x = jnp.array(X)
    w = jnp.array(W)
    result = function(x, w=w) if by_keyword else function(x, w)
    np.testing.assert_allclose(result, W - X.T @ X, atol=1e-5)
    assert (x.is_deleted(), w.is_deleted()) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [False, True])
def test_debug_prints_are_not_in_the_graph_but_still_print(capsys, ordered):
    def body(x, _):
        jax.debug.print("rows {}", x.shape[0] + 0 * x[0, 0], ordered=ordered)
        return x @ W, None

    def quiet(x):
        return jax.lax.scan(lambda x, _: (x @ W, None), x, length=2)[0]

    def loud(x):
        return jax.lax.scan(body, x, length=2)[0]

    assert tg.from_jax(loud, X).program.fingerprint == tg.from_jax(quiet, X).program.fingerprint
    np.testing.assert_allclose(tuned(loud, X)(X), quiet(X), atol=1e-4)
    jax.effects_barrier()
    assert capsys.readouterr().out == "rows 4.0\n" * 2


def test_a_forced_function_uses_the_values_that_a_callback_returns():
    def function(x):
        return jax.pure_callback(np.sin, x, x) @ W

    np.testing.assert_allclose(tuned(function, X)(X), np.sin(X) @ W, atol=1e-5)


def test_the_ops_that_feed_a_callback_stay_in_the_graph():
    def function(x):
        return jax.pure_callback(np.sin, x, x @ W)

    assert tg.from_jax(function, X).num_configs == 11
    np.testing.assert_allclose(tuned(function, X)(X), np.sin(X @ W), atol=1e-5)


@pytest.mark.slow
def test_a_forced_result_is_read_correctly_by_later_ops():
    x = jnp.array(X)
    w = jnp.array(W)
    assert jnp.abs(tuned(jnp.matmul, x, w)(x, w) - x @ w).max() < 1e-5

    def loss(x, w):
        return layers(x, w).sum()

    assert jnp.abs(jax.grad(tuned(loss, x, w))(x, w) - jax.grad(loss)(x, w)).max() < 1e-5


def test_a_ref_is_refused_as_an_argument_and_written_from_a_closure():
    state = jax.new_ref(jnp.array(X))

    def step(w, state=state):
        state[...] = state[...] @ w
        return state[...].sum()

    with pytest.raises(tg.InputError, match=r"is a jax\.Ref"):
        tg.from_jax(step, W, state)
    function = tuned(step, W)
    function(W)
    function(W)
    np.testing.assert_allclose(state[...], X @ W @ W, atol=1e-4)


def test_a_change_in_place_that_would_be_lost_is_refused():
    def step(state, x):
        state["w"] = state["w"] - x.T @ x
        return state["w"].sum()

    with pytest.raises(tg.InputError, match="changes its argument 0 in place"):
        tuned(step, {"w": W}, X)({"w": W}, X)


def test_a_refusal_names_the_jax_version_of_a_saved_config(tmp_path):
    graph = tg.from_jax(layers, X, W)
    other = tg.from_jax(layers, X, W, 2)
    file = tmp_path / "config.json"
    tg.save_config(graph, graph.config(1), file)
    with pytest.raises(tg.InputError, match=r"other shapes or types$"):
        tg.load_config(file, other)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"jax_version": "0.9.1"}))
    assert tg.load_config(file, graph) == graph.config(1)
    for refused in (lambda: tg.load_config(file, other), lambda: xla.apply(layers, tg.load_config(file))(X, W, 2)):
        with pytest.raises(tg.InputError, match=f"made with JAX 0.9.1, and this is JAX {jax.__version__}"):
            refused()


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx", reason="this Flax's NNX does not import with this JAX", exc_type=ImportError)


def nnx_training(nnx):
    optax = pytest.importorskip("optax")
    rngs = nnx.Rngs(0)
    first = nnx.Linear(6, 6, rngs=rngs)
    model = nnx.Sequential(first, nnx.BatchNorm(6, rngs=rngs), nnx.Dropout(0.1, rngs=rngs), first)
    return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)


def nnx_step(nnx):
    def step(model, optimizer, x):
        loss, gradients = nnx.value_and_grad(lambda model: jnp.square(model(x)).mean())(model)
        optimizer.update(model, gradients)
        return loss

    return step


@pytest.mark.slow
@pytest.mark.parametrize("way", ["unjitted", "jitted", "donating", "partial"])
def test_a_forced_nnx_step_updates_its_model_like_the_original(nnx, way):
    step = nnx_step(nnx)
    if way != "unjitted":
        step = nnx.jit(step, donate_argnums=(0, 1) if way == "donating" else ())
    model, optimizer = nnx_training(nnx)
    reference_model, reference_optimizer = nnx_training(nnx)
    function = step
    args = [model, optimizer, X]
    if way == "partial":
        function = functools.partial(step, model, optimizer)
        args = [X]
    graph = tg.from_jax(function, *args)
    assert sum(graph.node(node).opcode == "dot" for node in range(graph.num_nodes)) == 5
    applied = xla.apply(function, graph.config(8))
    losses = [applied(*args) for _ in range(3)]
    expected = [nnx.jit(nnx_step(nnx))(reference_model, reference_optimizer, X) for _ in range(3)]
    np.testing.assert_allclose(losses, expected, rtol=1e-3)
    assert losses[2] < losses[0]
    assert optimizer.step[...] == 3
    np.testing.assert_allclose(model.layers[0].kernel[...], reference_model.layers[0].kernel[...], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["closure", "cached_partial"])
def test_an_nnx_model_that_is_not_an_argument_is_refused_and_left_intact(nnx, way):
    (model, optimizer) = nnx_training(nnx)
    step = nnx.jit(nnx_step(nnx))
    hidden = nnx.cached_partial(step, model, optimizer) if way != "closure" else lambda x: step(model, optimizer, x)
    with pytest.raises(tg.InputError, match="pass it as an argument"):
        tg.from_jax(hidden, X)
    assert np.isfinite(step(model, optimizer, X))
