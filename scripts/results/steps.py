"""Training steps as people write them. Each returns a function and its arguments."""

import tpugraphs.xla  # noqa: F401  # Sets JAX's environment.

# isort: split

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding, PartitionSpec


def array(*shape, dtype="float32"):
    """Return an abstract array, to trace with.

    Args:
        *shape: Its dimensions.
        dtype: Its element type.
    """
    return jax.ShapeDtypeStruct(shape, dtype)


class Net(nn.Module):
    channels: int
    width: int

    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(self.channels, (3, 3))(x))
        x = nn.avg_pool(x, (2, 2), (2, 2))
        x = nn.relu(nn.Conv(128, (3, 3))(x))
        x = nn.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1)
        x = nn.relu(nn.Dense(self.width)(x))
        return nn.Dense(10)(x)


def convolutional(batch=100, channels=32, width=256):
    """Return a step of Adam on a small Flax CNN, and its arguments.

    Args:
        batch: The batch size.
        channels: The first convolution's output channels.
        width: The hidden dense layer's width.
    """
    net = Net(channels, width)
    optimizer = optax.adam(1e-3)
    images = array(batch, 32, 32, 3)

    def step(weights, state, x, labels):
        def loss(weights):
            return optax.softmax_cross_entropy_with_integer_labels(net.apply(weights, x), labels).mean()

        updates, state = optimizer.update(jax.grad(loss)(weights), state)
        return optax.apply_updates(weights, updates), state

    weights = jax.eval_shape(net.init, jax.random.key(0), images)
    return step, (weights, jax.eval_shape(optimizer.init, weights), images, array(batch, dtype="int32"))


def transformer(batch=8, length=128, width=200, hidden=1024, layers=4, heads=4):
    """Return the gradient function of a scanned, checkpointed transformer, and its arguments.

    Args:
        batch: The batch size.
        length: The sequence length.
        width: The model's width.
        hidden: The MLP's width.
        layers: The number of layers.
        heads: The number of attention heads.
    """

    @jax.checkpoint
    def layer(x, weights):
        with jax.named_scope("attention"):
            parts = jnp.split(x @ weights["qkv"], 3, axis=-1)
            q, k, v = (part.reshape(batch, length, heads, -1) for part in parts)
            attention = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k))
            x = x + jnp.einsum("bhqk,bkhd->bqhd", attention, v).reshape(x.shape) @ weights["out"]
        with jax.named_scope("mlp"):
            return x + jax.nn.gelu(x @ weights["up"]) @ weights["down"], None

    def loss(weights, table, tokens):
        x, _ = jax.lax.scan(layer, table[tokens], weights)
        return jnp.square(x).mean()

    shapes = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, hidden), "down": (hidden, width)}
    weights = {name: array(layers, *shape) for name, shape in shapes.items()}
    return jax.grad(loss), (weights, array(1024, width), array(batch, length, dtype="int32"))


def perceptron(batch=100, width=200, features=784, devices=1):
    """Return a step of gradient descent on a three-layer MLP, and its arguments.

    Args:
        batch: The batch size.
        width: Each layer's width.
        features: The input's width.
        devices: How many devices the batch is sharded over.
    """

    def step(weights, x):
        def loss(weights):
            y = x
            for weight in weights:
                y = jnp.tanh(y @ weight)
            return jnp.square(y).mean()

        return [weight - gradient for weight, gradient in zip(weights, jax.grad(loss)(weights), strict=True)]

    x = array(batch, features)
    if devices > 1:
        mesh = jax.make_mesh((devices,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
        x = jax.device_put(jnp.zeros(x.shape), NamedSharding(mesh, PartitionSpec("data")))
    return step, ([array(features, width), array(width, width), array(width, width)], x)
