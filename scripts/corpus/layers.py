"""Just enough of a neural network library to write a block in a few lines."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Program = tuple[Callable[..., Any], tuple[Any, ...]]


class Layers:
    """Hands out weights in the order that they are asked for. Given none, it records their shapes."""

    def __init__(self, weights: Sequence[Array] | None = None) -> None:
        self._weights = None if weights is None else iter(weights)
        self.shapes: list[tuple[int, ...]] = []

    def weight(self, like: Array, *shape: int) -> Array:
        self.shapes.append(shape)
        return (jnp.zeros(shape) if self._weights is None else next(self._weights)).astype(like.dtype)

    def dense(self, x: Array, features: int) -> Array:
        return x @ self.weight(x, x.shape[-1], features)

    def bias(self, x: Array) -> Array:
        return x + self.weight(x, x.shape[-1])

    def conv(
        self, x: Array, features: int, size: int = 3, stride: int = 1, groups: int = 1, dilation: int = 1
    ) -> Array:
        """A convolution with features last, over as many spatial dimensions as `x` has."""
        rank = x.ndim - 2
        kernel = self.weight(x, *[size] * rank, x.shape[-1] // groups, features)
        spatial = "DHW"[-rank:]
        return lax.conv_general_dilated(
            x,
            kernel,
            [stride] * rank,
            "SAME",
            rhs_dilation=[dilation] * rank,
            dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
            feature_group_count=groups,
        )

    def conv_transpose(self, x: Array, features: int, size: int) -> Array:
        rank = x.ndim - 2
        return lax.conv_transpose(x, self.weight(x, *[size] * rank, x.shape[-1], features), [2] * rank, "SAME")


def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


def normalize(x: Array, axes: int | tuple[int, ...]) -> Array:
    mean = x.mean(axes, keepdims=True)
    square = (x * x).mean(axes, keepdims=True)
    return (x - mean) * lax.rsqrt(square - mean * mean + 1e-3)


def max_pool(x: Array, size: int = 2) -> Array:
    rank = x.ndim - 2
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, *[size] * rank, 1), (1, *[2] * rank, 1), "VALID")


def upsample(x: Array) -> Array:
    """Nearest neighbours, by a broadcast and a reshape."""
    batch, height, width, features = x.shape
    repeated = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, 2, width, 2, features))
    return repeated.reshape(batch, 2 * height, 2 * width, features)


Block = Callable[[Layers, Array], Array]


def program(block: Block, shape: tuple[int, ...], dtype: str, training: bool) -> Program:
    """A block's forward pass, or a step of gradient descent on it, with the shapes of its arguments.

    A training step keeps its weights in f32 whatever the type of the activations.
    """
    x = jax.ShapeDtypeStruct(shape, dtype)
    recorder = Layers()
    jax.eval_shape(lambda x: block(recorder, x), x)
    weights = [jax.ShapeDtypeStruct(sizes, "float32" if training else dtype) for sizes in recorder.shapes]

    def forward(weights: list[Array], x: Array) -> Array:
        return block(Layers(weights), x)

    def step(weights: list[Array], x: Array) -> list[Array]:
        gradients = jax.grad(lambda weights: jnp.square(forward(weights, x)).mean())(weights)
        return [weight - 0.01 * gradient for weight, gradient in zip(weights, gradients, strict=True)]

    return step if training else forward, (weights, x)
