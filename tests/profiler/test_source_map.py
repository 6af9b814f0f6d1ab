import pytest

from tests.profiler.timing.programs import f32, jax

# isort: split

import tpugraphs as tg

jnp = jax.numpy


@pytest.mark.slow
def test_modules_without_names_go_by_their_classes():
    nnx = pytest.importorskip("flax.nnx", reason="needs a Flax whose NNX works with this JAX", exc_type=ImportError)

    class Layer(nnx.Module):
        def __init__(self, rngs):
            self.linear = nnx.Linear(256, 256, rngs=rngs)

        def __call__(self, x):
            return self.linear(x)

    class Stack(nnx.Module):
        def __init__(self, rngs):
            self.layers = nnx.List([Layer(rngs), Layer(rngs)])

        def __call__(self, x):
            for layer in self.layers:
                x = nnx.remat(lambda layer, x: layer(x))(layer, x)
            return x

    shape, state = nnx.split(Stack(nnx.Rngs(0)))
    profile = tg.profile(jax.grad(lambda state, x: jnp.square(nnx.merge(shape, state)(x)).sum()), state, f32(1024, 256))
    assert [row.scope for row in profile.scopes if row.scope] == ["Stack/Layer/Linear"]


def test_each_call_of_a_library_function_has_its_callers_line():
    def twice(x, y):
        first = jax.nn.relu(x)
        return first, jax.nn.relu(y)

    start = twice.__code__.co_firstlineno
    lines = tg.profile(twice, f32(1024, 1024), f32(1024, 1024)).lines
    assert {line.source for line in lines} == {f"{__file__}:{start + 1}", f"{__file__}:{start + 2}"}
