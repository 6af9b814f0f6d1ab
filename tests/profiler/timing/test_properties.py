"""What must hold of any program's time, on random programs and sizes."""

import math
import random

import pytest

from tests.profiler.timing.programs import array, bf16, jax, seconds
from tpugraphs.profiler.timing.hardware import HARDWARE

jnp, lax = jax.numpy, jax.lax
SEEDS = range(3 * len(HARDWARE))
SIZES = (8, 100, 128, 384, 1000, 2048, 8192)

# Each keeps its input's shape and type. `both` combines two tensors, in the order that a test asks for.
STEPS = {
    "activation": lambda x, w, both: jax.nn.gelu(x),
    "exponential": lambda x, w, both: jnp.exp(x),
    "bias": lambda x, w, both: both(jnp.add, x, w[0]),
    "product": lambda x, w, both: x @ w,
    "residual": lambda x, w, both: both(jnp.add, x, jnp.tanh(x @ w)),
    "gate": lambda x, w, both: both(jnp.multiply, jax.nn.sigmoid(x @ w), x @ (2 * w)),
    "softmax": lambda x, w, both: jax.nn.softmax(x),
    "row norm": lambda x, w, both: both(jnp.multiply, x, lax.rsqrt(jnp.square(x).sum(-1, keepdims=True))),
    "column norm": lambda x, w, both: both(jnp.maximum, x, x.max(0, keepdims=True)),
}


class Drawn:
    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.tpu = list(HARDWARE)[seed % len(HARDWARE)]
        self.rows, self.width = draw.choice(SIZES), draw.choice(SIZES)
        self.type, self.steps = draw.choice(["bfloat16", "float32"]), draw.choices(list(STEPS), k=draw.randint(1, 5))

    def seconds(self, steps=None, swapped=False, unit_axes=(), rows=None):
        steps, shape = steps or self.steps, [rows or self.rows, self.width]
        for axis in unit_axes:
            shape.insert(axis, 1)

        def both(op, one, other):
            return op(other, one) if swapped else op(one, other)

        def program(x, weights):
            x = x.reshape(-1, self.width)
            for step, w in zip(steps, weights, strict=True):
                x = STEPS[step](x, w, both)
            return x.reshape(shape)

        return seconds(self.tpu, program, array(self.type, *shape), [array(self.type, *[self.width] * 2)] * len(steps))


@pytest.mark.parametrize("seed", SEEDS)
def test_one_more_step_is_never_faster(seed):
    drawn = Drawn(seed)
    longer = list(drawn.steps)
    longer.insert(drawn.random.randint(0, len(longer)), drawn.random.choice(list(STEPS)))
    assert drawn.seconds(longer) >= 0.99 * drawn.seconds(), (vars(drawn), longer)


@pytest.mark.parametrize("seed", SEEDS)
def test_more_rows_are_never_faster(seed):
    drawn = Drawn(seed)
    assert drawn.seconds(rows=drawn.rows * drawn.random.choice([2, 3, 8])) >= 0.99 * drawn.seconds(), vars(drawn)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_operands_and_unit_axes_change_nothing(seed):
    drawn = Drawn(seed)
    axes = drawn.random.choices(range(3), k=drawn.random.randint(1, 3))
    assert [drawn.seconds(swapped=True), drawn.seconds(unit_axes=axes)] == pytest.approx(
        [drawn.seconds()] * 2, rel=0.005
    ), (
        vars(drawn),
        axes,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_unit_axes_change_nothing_within_ops_either(seed):
    drawn = Drawn(seed)
    shape = [drawn.rows, drawn.width]
    shape.insert(axis := drawn.random.randint(0, 2), 1)

    def normed(x, y, along):
        return x * y / jnp.exp(x).sum(along, keepdims=True)

    plain = seconds(drawn.tpu, lambda x, y: normed(x, y, 1), *[bf16(drawn.rows, drawn.width)] * 2)
    padded = seconds(drawn.tpu, lambda x, y: normed(x, y, 1 if axis == 2 else 2), *[bf16(*shape)] * 2)
    assert padded == pytest.approx(plain), (vars(drawn), shape)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_time_is_below_the_peaks(seed):
    drawn = Drawn(seed)
    target, size = HARDWARE[drawn.tpu].target, jnp.dtype(drawn.type).itemsize
    products = sum({"product": 1, "residual": 1, "gate": 2}.get(step, 0) for step in drawn.steps)
    weights = sum(step in ("product", "residual", "gate") for step in drawn.steps)
    flops, elements = 2 * drawn.rows * drawn.width**2 * products, (2 * drawn.rows + weights * drawn.width) * drawn.width
    assert drawn.seconds() >= max(flops / target.flops_per_second, elements * size / target.bytes_per_second)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_scan_costs_about_its_unrolled_form(seed):
    drawn, layers = Drawn(seed), 8

    def layer(x, w):
        # Nothing fuses from one trip into the next, so the layer starts and ends as most do, with a product.
        for step in ("product", *drawn.steps[:2], "product"):
            x = STEPS[step](x, w, lambda op, one, other: op(one, other))
        return x

    def unrolled(x, weights):
        for w in weights:
            x = layer(x, w)
        return x

    x, square = array(drawn.type, drawn.rows, drawn.width), (drawn.width, drawn.width)
    scanned = seconds(
        drawn.tpu,
        lambda x, weights: lax.scan(lambda x, w: (layer(x, w), None), x, weights)[0],
        x,
        array(drawn.type, layers, *square),
    )
    ratio = scanned / seconds(drawn.tpu, unrolled, x, [array(drawn.type, *square)] * layers)
    assert abs(math.log(ratio)) < math.log(1.35), vars(drawn)
