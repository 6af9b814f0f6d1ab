"""A Flax network with repeated layers, and the profile of its gradient."""

import pytest

from tests.profiler.timing.programs import f32, jax

# isort: split

import tpugraphs as tg

nn = pytest.importorskip("flax.linen", reason='needs pip install ".[dev]"')

jnp = jax.numpy


class Block(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, x):
        return x + nn.Dense(x.shape[-1], use_bias=False)(nn.relu(nn.Dense(self.hidden, use_bias=False)(x)))


class Net(nn.Module):
    layers: int
    hidden: int
    remat: bool

    @nn.compact
    def __call__(self, x):
        for number in range(self.layers):
            x = (nn.remat(Block) if self.remat else Block)(self.hidden, name=f"layers_{number}")(x)
        return nn.Dense(128, use_bias=False, name="head")(x)


def profile_net(layers=4, hidden=2048, remat=False):
    net = Net(layers, hidden, remat)
    x = f32(4096, 512)
    gradient = jax.grad(lambda weights, x: jnp.square(net.apply(weights, x)).sum(), (0, 1))
    return tg.profile(gradient, jax.eval_shape(net.init, jax.random.key(0), x), x, tpu="v5e")
