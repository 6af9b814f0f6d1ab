"""20 JAX programs with their times on one TPU v6e. They are large: lower them, and do not run them.

The times are the baselines' median device times in benchmark/results.csv of aryatschand/JAXBench (MIT licence) at
commit 999e01e. The programs were written anew from its shapes and operations.
"""

import tpugraphs.xla  # noqa: F401  # Sets JAX's environment.

# isort: split

import jax
import jax.numpy as jnp
from jax import lax, nn

PROGRAMS = {}  # by name: the milliseconds, the function and its arguments


def timed(milliseconds, *arguments):
    def register(function):
        PROGRAMS[function.__name__] = milliseconds, function, arguments
        return function

    return register


def array(*shape, dtype="bfloat16"):
    return jax.ShapeDtypeStruct(shape, dtype)


def vectors(count, size):
    return (array(size),) * count


def conv_inputs(batch, channels, features, *sides):
    return array(batch, channels, *sides), array(features, channels, *[3] * len(sides)), array(features)


LAYER = array(4096, 8192), array(8192, 8192), array(8192)


# Steps that programs share. Casts, transposes and the way a variance is taken are part of what was timed.


def channels_last(x):
    return jnp.moveaxis(x, 1, -1)


def channels_first(x):
    return jnp.moveaxis(x, -1, 1)


def conv(x, kernel, bias):
    """Takes channels first, and gives channels last."""
    sides = "DHW"[5 - x.ndim :]
    layouts = f"N{sides}C", f"{sides}IO", f"N{sides}C"
    kernel = kernel.transpose(*range(2, x.ndim), 1, 0)
    y = lax.conv_general_dilated(channels_last(x), kernel, (1,) * len(sides), "VALID", dimension_numbers=layouts)
    return y + bias.reshape(*[1] * (y.ndim - 1), -1)


def standardise(x, axes):
    """`jnp.var` works in float32, and takes its own mean."""
    return (x - x.mean(axes, keepdims=True)) / jnp.sqrt(x.var(axes, keepdims=True) + 1e-5)


def standardise_by_hand(x, axes):
    centre = x.mean(axes, keepdims=True)
    spread = ((x - centre) ** 2).mean(axes, keepdims=True)
    return (x - centre) / jnp.sqrt(spread + 1e-5)


def affine(x, gain, shift):
    """Along axis 1."""
    if x.ndim > 2:
        gain, shift = (vector.reshape(1, -1, *[1] * (x.ndim - 2)) for vector in (gain, shift))
    return x * gain + shift


def group_norm(x, groups, gain, shift):
    split = x.reshape(len(x), groups, -1, *x.shape[2:])
    return affine(standardise(split, tuple(range(2, split.ndim))).reshape(x.shape), gain, shift)


def stored_norm(x, gain, shift, centre, spread):
    return gain * ((x - centre) / jnp.sqrt(spread + 1e-5)) + shift


def mish(x):
    return x * jnp.tanh(nn.softplus(x))


def pairwise(q, k):
    return jnp.einsum("...ic,...jc->...ij", q, k)


def mix(weights, v):
    return jnp.einsum("...ij,...jc->...ic", weights, v)


def causal(scores, fill, mask_type=bool):
    return jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], mask_type)), scores, fill)


def attend(q, k, v):
    scores = pairwise(q, k) * q.shape[-1] ** -0.5
    return mix(nn.softmax(causal(scores, -1e9, "float32")), v)


# Matmuls and their epilogues


@timed(5.3218, array(8192, 8192), array(8192, 28672))
def wide_matmul(x, w):
    return x @ w


@timed(0.6292, *LAYER)
def dense_relu(x, w, b):
    return nn.relu(x @ w + b)


@timed(0.6599, *LAYER)
def dense_gelu(x, w, b):
    return nn.gelu((x @ w + b) / 10.0)


@timed(0.7829, *LAYER)
def dense_mish_twice(x, w, b):
    return mish(mish(x @ w + b))


@timed(0.6788, *LAYER[:2])
def precise_matmul_row_sum(x, w):
    return (jnp.matmul(x, w.T, precision="highest") / 2.0).sum(1, keepdims=True) * 1.5


@timed(0.7202, *LAYER)
def dense_sigmoid_row_sum(x, w, b):
    return nn.sigmoid(x @ w + b).sum(1, keepdims=True)


@timed(0.8537, *LAYER)
def dense_gelu_softmax(x, w, b):
    return nn.softmax(nn.gelu(x @ w + b))


@timed(0.5503, array(16384, 2048), array(4096, 2048), array(4096), array(1024, 4096), array(1024))
def two_layers_logsumexp(x, w, b, w_out, b_out):
    return nn.logsumexp(nn.sigmoid(x @ w.T + b) @ w_out.T + b_out, 1)


# Convolutions


@timed(2.8542, *conv_inputs(128, 64, 128, 128, 128), *vectors(2, 128))
def conv_instance_norm(x, kernel, b, gain, shift):
    return affine(standardise(channels_first(conv(x, kernel, b)), (2, 3)), gain, shift) / 2.0


@timed(1.3322, *conv_inputs(128, 8, 64, 256, 256))
def thin_conv_gelu_pool(x, kernel, b):
    return nn.gelu(conv(x, kernel, b)).mean((1, 2))


@timed(2.4173, *conv_inputs(16, 32, 64, 32, 64, 64))
def volume_conv_mish_tanh(x, kernel, b):
    y = conv(x, kernel, b)
    return channels_first(jnp.tanh(y * jnp.tanh(jnp.log(1 + jnp.exp(y)))))


# Attention


@timed(22.9762, *[array(4, 64, 4096, 128)] * 3)
def causal_attention(q, k, v):
    return attend(q, k, v)


@timed(
    19.8843,
    array(4, 2048, 7168),
    *(array(7168, 1536), array(1536, 128 * 192)),
    *(array(7168, 512 + 64), array(512, 128 * 128), array(512, 128 * 128)),
    array(128 * 128, 7168),
)
def latent_attention(x, q_in, q_out, latent_in, k_out, v_out, w):
    rates = 1.0 / 10000 ** (jnp.arange(0, 64, 2, dtype="float32") / 64)
    phase = jnp.outer(jnp.arange(2048, dtype="float32"), rates)
    cos, sin = (wave(phase).astype(x.dtype)[None, :, None] for wave in (jnp.cos, jnp.sin))

    def heads(y):
        return y.reshape(4, 2048, 128, -1)

    def with_position(content, pairs):
        re = pairs[..., ::2]
        im = pairs[..., 1::2]
        turned = jnp.stack([re * cos - im * sin, re * sin + im * cos], -1)
        return jnp.concatenate([content, heads(turned)], -1)

    q = heads(x @ q_in @ q_out)
    packed = x @ latent_in
    latent = packed[..., :512]
    common = packed[..., 512:]
    q = with_position(q[..., :128], q[..., 128:])
    k = with_position(heads(latent @ k_out), jnp.broadcast_to(common[:, :, None], (4, 2048, 128, 64)))
    y = attend(*(tensor.swapaxes(1, 2) for tensor in (q, k, heads(latent @ v_out))))
    return y.swapaxes(1, 2).reshape(4, 2048, -1) @ w


@timed(
    7.7828,
    array(64, 64, 128),
    *[array(16384, 16, 8, 128)] * 2,
    *(array(*shape, dtype="int32") for shape in [(64,), (64, 256), (65,)]),
)
def paged_decoding(tokens, k_pool, v_pool, lengths, table, starts):
    """Timed with every sequence full, and with its pages in order."""

    def step(row):
        q = lax.dynamic_slice(tokens, (starts[row], 0, 0), (1, 64, 128))
        pages = table[row]
        k, v = (pool[pages].reshape(4096, 8, 128).repeat(8, 1) for pool in (k_pool, v_pool))
        scores = jnp.einsum("inc,jnc->nij", q, k) * 128**-0.5
        weights = nn.softmax(jnp.where((jnp.arange(4096) < lengths[row])[None, None], scores, -1e30))
        return jnp.einsum("nij,jnc->inc", weights, v).squeeze(0)

    return jax.vmap(step)(jnp.arange(64))


# Experts


@timed(1.2445, array(8, 1024, 4096), array(8, 4096, 14336))
def matmul_per_expert(x, w):
    return mix(x, w)


# State spaces, in their quadratic form


@timed(12.2, *[array(4, 16, 4096, 256)] * 3)
def fixed_decay_mixing(q, k, v):
    log_rate = jnp.log(1.0 - jnp.exp2(-5.0 - jnp.arange(16, dtype="float32")))
    steps = jnp.arange(4096, dtype="float32")
    lag = steps[:, None] - steps[None]
    fade = jnp.exp(log_rate[:, None, None] * lag[None]) * (lag >= 0).astype("float32")[None]
    scores = pairwise(q.astype("float32"), k.astype("float32")) * fade[None]
    return mix((scores / jnp.maximum(abs(scores).sum(-1, keepdims=True), 1.0)).astype(v.dtype), v)


# Norms


@timed(1.1385, array(8, 4096, 8192), array(8192))
def rms_norm(x, gain):
    wide = x.astype("float32")
    return (wide * lax.rsqrt(lax.square(wide).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype) * gain


@timed(1.1193, array(8192, 4096), array(4096, 4096), *vectors(3, 4096))
def swish_group_norm(x, w, b, gain, shift):
    y = x @ w
    return group_norm(nn.sigmoid(y) * y + b, 64, gain, shift)


@timed(3.7396, array(16384, 8192), array(8192, 8192), *vectors(3, 8192))
def dense_batch_norm_gelu(x, w, b, gain, shift):
    return nn.relu(nn.gelu(affine(standardise_by_hand(x @ w.T + b, 0), gain, shift)))


@timed(0.9111, *LAYER, *vectors(4, 8192), array(1))
def dense_stored_norm_softmax(x, w, b, gain, shift, centre, spread, sharpness):
    return nn.softmax(sharpness * stored_norm(x @ w + b, gain, shift, centre, spread))
