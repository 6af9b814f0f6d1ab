"""The programs that are compared with XLA's own figures. Each is a function and its arguments, in f32."""

import tpugraphs.xla  # noqa: F401  # Sets JAX's environment.

# isort: split

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax, nn

from scripts.timing import models
from scripts.timing.models import cnn, conv, decoding, f32, inference, llama, mlp, resnet, s32, training, vit


def with_gradients(function, *arguments):
    def both(*arrays):
        result, backward = jax.vjp(function, *arrays)
        return result, backward(result)

    return both, *arguments


def donating(function, *arguments):
    return jax.jit(function, donate_argnums=0), *arguments


IMAGE = f32(8, 14, 14, 64)
ROWS = f32(512, 1024)
FOR_FLOPS = {
    "matmul": (jnp.matmul, f32(300, 500), f32(500, 70)),
    "matmul at HIGHEST": (partial(jnp.matmul, precision="highest"), ROWS, f32(1024, 256)),
    "matmul with a vector": (jnp.matmul, ROWS, f32(1024)),
    "batched matmul": with_gradients(jnp.matmul, f32(12, 100, 64), f32(12, 64, 30)),
    "convolution": with_gradients(conv, IMAGE, f32(3, 3, 64, 96)),
    "strided": with_gradients(partial(conv, stride=2), f32(8, 15, 15, 3), f32(7, 7, 3, 64)),
    "dilated": with_gradients(partial(conv, rhs_dilation=(4, 4)), IMAGE, f32(3, 3, 64, 64)),
    "grouped": with_gradients(partial(conv, feature_group_count=8), IMAGE, f32(3, 3, 8, 128)),
    "depthwise": with_gradients(partial(conv, stride=2, feature_group_count=64), IMAGE, f32(5, 5, 1, 64)),
    "transposed": with_gradients(partial(lax.conv_transpose, strides=(2, 2), padding="SAME"), IMAGE, f32(4, 4, 64, 32)),
    "attention": with_gradients(models.attention, *[f32(2, 256, 4, 64)] * 3),
    "layer norm": with_gradients(models.norm, ROWS, f32(1024)),
    "batch norm": with_gradients(partial(models.norm, axes=(0, 1, 2)), IMAGE, f32(64)),
    "softmax": (nn.softmax, ROWS),
    "max pooling": with_gradients(models.max_pool, IMAGE),
    "mean pooling": (lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4, IMAGE),
    "elementwise": (lambda x, y: jnp.where(x > y, nn.gelu(x), x * y + 1), ROWS, ROWS),
    "argmax": (partial(jnp.argmax, axis=1), ROWS),
    "sort": (lax.sort, f32(4096)),
    "scatter": (lambda x, rows, y: x.at[rows].add(y), ROWS, s32(256), f32(256, 1024)),
    "cumulative sum": (partial(jnp.cumsum, axis=1), ROWS),
    "Adam": (models.adam, (ROWS,) * 3, ROWS),
    "ResNet-50 step": training(resnet(), f32(32, 224, 224, 3)),
    "ViT step": training(vit(768, 12, 12), f32(32, 224, 224, 3)),
    "Llama step": training(llama(2048, 4, 32_000), s32(4, 1024)),
}

PICTURES = f32(32, 256, 256, 3)
TOKENS = s32(8, 1024)
# The model of memory was worked out on these.
FOR_MEMORY = {
    "elementwise": (lambda x, y: (jnp.tanh(x) * y + 1, x - y), f32(4096, 4096), f32(4096, 4096)),
    "Adam, donated": donating(models.adam, ([f32(2048, 2048)] * 4,) * 3, [f32(2048, 2048)] * 4),
    "MLP inference": inference(mlp(1024, 6), f32(16384, 1024)),
    "MLP step": training(mlp(1024, 6), f32(8192, 1024)),
    "MLP step, donated": donating(*training(mlp(1024, 6), f32(8192, 1024))),
    "MLP step, remat": donating(*training(mlp(1024, 6, remat=True), f32(8192, 1024))),
    "MLP step, scan": donating(*training(mlp(1024, 6, scan=True), f32(8192, 1024))),
    "MLP step, scan, remat": donating(*training(mlp(1024, 6, scan=True, remat=True), f32(8192, 1024))),
    "wide MLP step, clipped": donating(*training(mlp(4096, 4), f32(256, 4096), clipped=True)),
    "CNN step": donating(*training(cnn(128, 3), f32(64, 64, 64, 128))),
    "ResNet-50 inference": inference(resnet(), PICTURES),
    "ResNet-50 step": donating(*training(resnet(), PICTURES)),
    "ViT step": training(vit(768, 6, 6), PICTURES),
    "ViT step, remat": donating(*training(vit(768, 6, 6, remat=True), PICTURES)),
    "Llama inference": inference(llama(1024, 4, 8192), TOKENS),
    "Llama step": donating(*training(llama(1024, 4, 8192), TOKENS)),
    "Llama step, scan": donating(*training(llama(1024, 8, 8192, scan=True), TOKENS)),
    "Llama step, scan, remat": donating(*training(llama(1024, 8, 8192, scan=True, remat=True), TOKENS)),
    "decoding": decoding(1024, 4, 16, 2048),
    "decoding, donated": donating(*decoding(1024, 4, 16, 2048)),
}


def recurrent(p, sequence):
    """An LSTM."""

    def cell(state, x):
        enter, forget, leave, new = jnp.split(jnp.concatenate([state[0], x], -1) @ p, 4, -1)
        memory = nn.sigmoid(forget) * state[1] + nn.sigmoid(enter) * jnp.tanh(new)
        return (nn.sigmoid(leave) * jnp.tanh(memory), memory), memory

    return lax.scan(cell, (sequence[0], sequence[0]), sequence)[1]


def u_net(p, x):
    skipped = []
    for kernel in p[0]:
        skipped.append(nn.silu(conv(x, kernel)))
        x = conv(skipped[-1], kernel, 2)
    for up, kernel in p[1]:
        x = nn.silu(conv(jnp.concatenate([lax.conv_transpose(x, up, (2, 2), "SAME"), skipped.pop()], -1), kernel))
    return x


def experts(p, x):
    """Each takes every token."""
    hidden = nn.gelu(jnp.einsum("tc,ecd->etd", x, p[1]))
    return jnp.einsum("etc,te->tc", jnp.einsum("etd,edc->etc", hidden, p[2]), nn.softmax(x @ p[0]))


def recommender(p, items):
    return nn.relu(p[0][items].sum(1) @ p[1]) @ p[2]


def accumulated(parameters, batches):
    """A step of SGD on gradients that are summed over small batches."""

    def add(total, x):
        return jax.tree.map(jnp.add, total, jax.grad(lambda p: (DEEP[1](p, x) ** 2).mean())(parameters)), None

    total = lax.scan(add, jax.tree.map(jnp.zeros_like, parameters), batches)[0]
    return jax.tree.map(lambda old, grad: old - 0.1 * grad, parameters, total)


def diffused(field):
    def sweep(_, x):
        return 0.25 * sum(jnp.roll(x, shift, axis) for shift in (1, -1) for axis in (0, 1))

    return lax.fori_loop(0, 100, sweep, field)


DEEP = mlp(2048, 4)
KERNEL = f32(3, 3, 128, 128)
# These were first compared after the model was finished.
HELD_OUT = {
    "LSTM step": donating(*training((f32(2048, 4096), recurrent), f32(64, 256, 1024))),
    "U-Net step": training((([KERNEL] * 3, [(KERNEL, f32(3, 3, 256, 128))] * 3), u_net), f32(16, 128, 128, 128)),
    "experts step": donating(*training(([f32(512, 8), f32(8, 512, 2048), f32(8, 2048, 512)], experts), f32(4096, 512))),
    "recommender step": donating(
        *training(([f32(1 << 20, 128), f32(128, 1024), f32(1024, 128)], recommender), s32(4096, 32))
    ),
    "accumulated gradients": donating(accumulated, DEEP[0], f32(8, 1024, 2048)),
    "stencil in a loop": (diffused, f32(8192, 8192)),
    "ViT inference, scan": inference(vit(1024, 24, 8, scan=True), f32(64, 256, 256, 3)),
    "Llama step, remat, clipped": training(llama(2048, 6, 32_768, remat=True), s32(4, 2048), clipped=True),
}
