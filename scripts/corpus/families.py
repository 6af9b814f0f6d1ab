"""The corpus's families. Each draws its sizes, and returns a block with the shape of its input.

Blocks are short, as every convolution or dot adds to the time of every compile, and a training step has up
to three for each one that is written here.
"""

from collections.abc import Callable
from random import Random

import jax
import jax.numpy as jnp
from jax import Array, lax

from scripts.corpus.layers import Block, Layers, Program, max_pool, normalize, program, relu, upsample

Drawn = tuple[Block, tuple[int, ...]]

BATCHES = (1, 2, 4, 6, 8, 16, 20, 32, 64, 128)
CHANNELS = (16, 24, 32, 40, 64, 96, 100, 128, 192, 256)
WIDTHS = (48, 64, 100, 128, 200, 256, 384, 512, 768, 1000)
LENGTHS = (16, 32, 49, 64, 100, 128, 196, 256)
# Bounds on the elements of an activation. The compiler unrolls its loops, so large ones compile slowly.
IMAGE_ELEMENTS = (40_000, 220_000)
SEQUENCE_ELEMENTS = (20_000, 250_000)
# Later programs of a family have fewer positions, as a network's deeper layers do, and compile faster.
LARGE_PROGRAMS = 4
SMALL_IMAGE_POSITIONS = 64
SMALL_SEQUENCE_ELEMENTS = 80_000


class Draw(Random):
    """The random choices of one program."""

    small = False


def image(rng: Draw, channels: tuple[int, ...] = CHANNELS, rank: int = 2, scale: float = 1) -> tuple[int, ...]:
    """An even-sided image, signal or volume of a size within bounds."""
    sides = {1: (50, 64, 128, 200, 512), 2: (4, 6, 8, 10, 14, 16, 20, 28, 32, 56, 64), 3: (4, 6, 8, 12, 16)}
    while True:
        batch = rng.choice(BATCHES)
        side = rng.choice(sides[rank])
        features = rng.choice(channels)
        # A first convolution's stride halves the sides.
        if rng.small and side**rank > SMALL_IMAGE_POSITIONS * max(scale, 1) ** 2:
            continue
        padded = max(batch, 4) * side**rank * max(features, 48)
        low, high = (bound * scale * (0.5 if rng.small else 1) for bound in IMAGE_ELEMENTS)
        if low <= padded <= high:
            return (batch, *[side] * rank, features)


def sequence(rng: Draw, widths: tuple[int, ...] = WIDTHS) -> tuple[int, int, int]:
    while True:
        batch = rng.choice(BATCHES)
        length = rng.choice(LENGTHS)
        width = rng.choice(widths)
        high = SMALL_SEQUENCE_ELEMENTS if rng.small else SEQUENCE_ELEMENTS[1]
        if SEQUENCE_ELEMENTS[0] <= batch * length * width <= high:
            return batch, length, width


def plain(rng: Draw, training: bool) -> Drawn:
    features = rng.choices(CHANNELS, k=2)
    size = rng.choice((1, 3, 3))

    def block(net: Layers, x: Array) -> Array:
        return net.conv(relu(net.bias(net.conv(x, features[0], size))), features[1], 3 if size == 1 else 1)

    return block, image(rng, rank=rng.choice((1, 2, 2, 2)))


def stem(rng: Draw, training: bool) -> Drawn:
    """A strided first convolution on a few channels, fed by a parameter."""
    features = rng.choice((16, 32, 48, 64, 96))
    size = rng.choice((3, 3, 5))
    pooled = rng.random() < 0.5

    def block(net: Layers, x: Array) -> Array:
        x = relu(net.bias(net.conv(x, features, size, stride=2)))
        x = max_pool(x) if pooled else x
        return x if training else net.conv(x, 2 * features, 1)

    return block, image(rng, (1, 3, 3, 4), scale=2)


def strided(rng: Draw, training: bool) -> Drawn:
    """A strided convolution, flattened into a classifier."""
    features = rng.choice(CHANNELS[:8])
    classes = rng.choice((10, 100, 128))

    def block(net: Layers, x: Array) -> Array:
        x = relu(net.conv(x, features, stride=2))
        return net.dense(x.reshape(len(x), -1), classes)

    shape = image(rng)
    while shape[1] > 10:
        shape = image(rng)
    return block, shape


def depthwise(rng: Draw, training: bool) -> Drawn:
    features = rng.choice(CHANNELS)
    stride = rng.choice((1, 1, 2))

    def block(net: Layers, x: Array) -> Array:
        return net.conv(relu(net.conv(x, x.shape[-1], 3, stride, groups=x.shape[-1])), features, 1)

    return block, image(rng)


def grouped(rng: Draw, training: bool) -> Drawn:
    groups = rng.choice((2, 4, 8))
    features = rng.choice((32, 64, 96, 128, 256))

    def block(net: Layers, x: Array) -> Array:
        x = relu(net.conv(x, features, groups=groups))
        return x if training else net.conv(x, features // 2, 1)

    return block, image(rng, (32, 64, 96, 128, 256), scale=0.5)


def transposed(rng: Draw, training: bool) -> Drawn:
    features = rng.choice(CHANNELS[:8])
    size = rng.choice((2, 2, 3))
    last = rng.choice((3, 21, 64))

    def block(net: Layers, x: Array) -> Array:
        x = relu(net.bias(net.conv_transpose(x, features, size)))
        return x if training else net.conv(x, last, 1)

    return block, image(rng, scale=0.4)


def volume(rng: Draw, training: bool) -> Drawn:
    """A 3-D convolution."""
    features = rng.choice(CHANNELS[:8])
    size = rng.choice((2, 3))
    last = rng.choice((4, 32, 128))

    def block(net: Layers, x: Array) -> Array:
        x = relu(net.bias(net.conv(x, features, size)))
        return x if training else net.conv(x, last, 1)

    return block, image(rng, (4, 16, 32, 64, 128), rank=3, scale=0.6)


def residual(rng: Draw, training: bool) -> Drawn:
    features = rng.choice(CHANNELS)
    size = rng.choice((1, 3))

    def block(net: Layers, x: Array) -> Array:
        y = net.conv(x, features, size)
        y = relu(y if training else normalize(y, (0, 1, 2)))
        return relu(x + net.conv(y, x.shape[-1], 1))

    return block, image(rng)


def excite(rng: Draw, training: bool) -> Drawn:
    """Squeeze and excite, most often at batch 1."""
    shape = image(rng, (48, 96, 144, 240, 288, 480))
    single = rng.random() < 0.6
    features = rng.choice(CHANNELS)
    reduced = rng.choice((4, 12, 20))

    def block(net: Layers, x: Array) -> Array:
        gate = net.conv(jax.nn.silu(net.conv(x.mean((1, 2), keepdims=True), reduced, 1)), x.shape[-1], 1)
        x = x * jax.nn.sigmoid(gate)
        return x if training else net.conv(x, features, 1)

    return block, (1, *shape[1:]) if single else shape


def pyramid(rng: Draw, training: bool) -> Drawn:
    """Two levels of a feature pyramid, joined by nearest-neighbour upsampling."""
    features = rng.choice((48, 64, 128, 256))

    def block(net: Layers, x: Array) -> Array:
        return net.conv(x, features, 1) + upsample(net.conv(x, features, 1, stride=2))

    return block, image(rng)


def detection(rng: Draw, training: bool) -> Drawn:
    """A head whose anchors move from the features to the positions."""
    anchors = rng.choice((3, 6, 9))
    values = rng.choice((1, 4, 4, 21))
    size = rng.choice((1, 1, 3))

    def block(net: Layers, x: Array) -> Array:
        x = net.bias(net.conv(x, anchors * values, size))
        return jax.nn.sigmoid(x.reshape(len(x), -1, values))

    return block, image(rng, (64, 96, 128, 256))


def dilated(rng: Draw, training: bool) -> Drawn:
    """Parallel branches of different reach, concatenated."""
    features = rng.choices(CHANNELS[:8], k=2)
    dilation = rng.choice((2, 3))

    def block(net: Layers, x: Array) -> Array:
        branches = net.conv(x, features[0], 1), net.conv(x, features[1], dilation=dilation)
        return relu(jnp.concatenate(branches, axis=-1))

    return block, image(rng)


def mlp(rng: Draw, training: bool) -> Drawn:
    widths = [*rng.choices(WIDTHS, k=1 if training else 2), rng.choice((2, 10, 91, 128, 1000))]

    def block(net: Layers, x: Array) -> Array:
        for width in widths[:-1]:
            x = relu(net.bias(net.dense(x, width)))
        return net.dense(x, widths[-1])

    return block, (rng.choice((*BATCHES, 200, 256, 512)), rng.choice(WIDTHS))


def feedforward(rng: Draw, training: bool) -> Drawn:
    """A transformer layer's second half, with or without its tokens flattened."""
    shape = sequence(rng, WIDTHS[:7])
    ratio = rng.choice((0.5, 2, 2))
    flat = rng.random() < 0.5

    def block(net: Layers, x: Array) -> Array:
        y = net.dense(x.reshape(-1, shape[2]) if flat else x, int(ratio * shape[2]))
        return x + net.dense(relu(y), shape[2]).reshape(shape)

    return block, shape


def attention(rng: Draw, training: bool) -> Drawn:
    """Heads split from a projection, which attend to each other."""
    shape = sequence(rng, WIDTHS[:7])
    heads = rng.choice((2, 3, 4))
    depth = rng.choice((16, 32, 64))

    def block(net: Layers, x: Array) -> Array:
        y = net.dense(x, heads * depth).reshape(*shape[:2], heads, depth)
        keys = lax.stop_gradient(y)
        scores = jnp.einsum("bqhd,bkhd->bhqk", y, keys)
        return scores if training else jnp.einsum("bhqk,bkhd->bhqd", jax.nn.softmax(scores), keys)

    return block, shape


def transformer(rng: Draw, training: bool) -> Drawn:
    """A layer of one attention head and a projection, each with its skip connection."""
    shape = sequence(rng, WIDTHS[:7])

    def block(net: Layers, x: Array) -> Array:
        weights = jax.nn.softmax(jnp.einsum("bqd,bkd->bqk", x, x) * shape[2] ** -0.5)
        x = x + jnp.einsum("bqk,bkd->bqd", weights, x)
        return x + relu(net.dense(x, shape[2]))

    return block, shape


def experts(rng: Draw, training: bool) -> Drawn:
    """A batch of matmuls, one for each expert."""
    shape = sequence(rng, WIDTHS[:7])
    count = rng.choice((2, 4, 8))
    width = rng.choice(WIDTHS[:6])

    def block(net: Layers, x: Array) -> Array:
        x = x.reshape(count, -1, shape[2])
        x = relu(jnp.einsum("etd,edf->etf", x, net.weight(x, count, shape[2], width)))
        return x if training else jnp.einsum("etf,efd->etd", x, net.weight(x, count, width, shape[2]))

    return block, (count, shape[0] * shape[1] // count, shape[2])


def recurrent(rng: Draw, training: bool) -> Drawn:
    """A simple or gated cell: scanned over time, or one step of it when training."""
    width = rng.choice(WIDTHS[:8])
    gated = rng.random() < 0.6

    def block(net: Layers, x: Array) -> Array:
        inward, around = (net.weight(x, size, (1 + gated) * width) for size in (x.shape[-1], width))

        def cell(state: Array, step: Array) -> tuple[Array, None]:
            sums = step @ inward + state @ around
            if gated:
                return state + jax.nn.sigmoid(sums[:, width:]) * (jnp.tanh(sums[:, :width]) - state), None
            return jnp.tanh(sums), None

        state = net.weight(x, x.shape[1], width)
        return (cell(state, x[0]) if training else lax.scan(cell, state, x))[0]

    return block, (1 if training else rng.choice((4, 10, 32)), rng.choice(BATCHES), rng.choice(WIDTHS[:8]))


FAMILIES: dict[str, Callable[[Draw, bool], Drawn]] = {
    family.__name__: family
    for family in (
        plain, mlp, stem, transformer, depthwise, detection, dilated, feedforward, residual, excite,
        attention, pyramid, volume, recurrent, strided, transposed, experts, grouped,
    )
}  # fmt: skip
# These have no convolution, compile faster, and so get more configs.
DOT_FAMILIES = ("mlp", "transformer", "feedforward", "attention", "recurrent", "experts")
# The slower a family compiles, the fewer programs it has.
PROGRAM_COUNTS = (
    dict.fromkeys(FAMILIES, 9)
    | dict.fromkeys(("attention", "depthwise", "grouped", "pyramid", "residual", "volume"), 7)
    | dict.fromkeys(("excite", "experts", "mlp", "recurrent", "strided"), 12)
)
VALID_FAMILIES = ("transformer", "dilated")


def draw_program(family: str, number: int) -> Program:
    """The same program for the same name. Within a family, forward passes and training steps alternate."""
    rng = Draw(f"{family}_{number}")
    rng.small = number >= LARGE_PROGRAMS
    training = (number + list(FAMILIES).index(family)) % 2 == 1
    block, shape = FAMILIES[family](rng, training)
    return program(block, shape, rng.choice(("float32", "bfloat16")), training)
