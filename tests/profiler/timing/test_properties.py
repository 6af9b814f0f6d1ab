"""What must hold of any program's time, on random programs and sizes."""

import math
import random

import pytest

from tests.profiler.timing.programs import array, bf16, jax, seconds
from tpugraphs.analytical.target import HARDWARE

pytestmark = pytest.mark.slow

jnp = jax.numpy
lax = jax.lax
SEEDS = range(3 * len(HARDWARE))
SIZES = (8, 100, 128, 384, 1000, 2048, 8192)

# Each keeps its input's shape and type. `both` combines two tensors, in the order that a test asks for.
STEPS = {
    "activation": lambda x, w, both: jax.nn.gelu(x),
    "exponential": lambda x, w, both: jnp.exp(x),
    "bias": lambda x, w, both: both(jnp.add, x, w[0]),
    "matmul": lambda x, w, both: x @ w,
    "residual": lambda x, w, both: both(jnp.add, x, jnp.tanh(x @ w)),
    "gate": lambda x, w, both: both(jnp.multiply, jax.nn.sigmoid(x @ w), x @ (2 * w)),
    "softmax": lambda x, w, both: jax.nn.softmax(x),
    "row norm": lambda x, w, both: both(jnp.multiply, x, lax.rsqrt(jnp.square(x).sum(-1, keepdims=True))),
    "column norm": lambda x, w, both: both(jnp.maximum, x, x.max(0, keepdims=True)),
}


class RandomProgram:
    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.tpu = list(HARDWARE)[seed % len(HARDWARE)]
        self.rows = draw.choice(SIZES)
        self.width = draw.choice(SIZES)
        self.type = draw.choice(["bfloat16", "float32"])
        self.steps = draw.choices(list(STEPS), k=draw.randint(1, 5))

    def seconds(self, steps=None, swapped=False, unit_axes=(), rows=None):
        steps = steps or self.steps
        shape = [rows or self.rows, self.width]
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
    case = RandomProgram(seed)
    longer = list(case.steps)
    longer.insert(case.random.randint(0, len(longer)), case.random.choice(list(STEPS)))
    assert case.seconds(longer) >= 0.99 * case.seconds(), (vars(case), longer)


@pytest.mark.parametrize("seed", SEEDS)
def test_more_rows_are_never_faster(seed):
    case = RandomProgram(seed)
    assert case.seconds(rows=case.rows * case.random.choice([2, 3, 8])) >= 0.99 * case.seconds(), vars(case)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_operands_and_unit_axes_change_nothing(seed):
    case = RandomProgram(seed)
    axes = case.random.choices(range(3), k=case.random.randint(1, 3))
    variants = [case.seconds(swapped=True), case.seconds(unit_axes=axes)]
    assert variants == pytest.approx([case.seconds()] * 2, rel=0.005), (vars(case), axes)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_unit_axis_in_every_tensor_changes_no_time(seed):
    case = RandomProgram(seed)
    shape = [case.rows, case.width]
    axis = case.random.randint(0, 2)
    shape.insert(axis, 1)

    def normed(x, y, along):
        return x * y / jnp.exp(x).sum(along, keepdims=True)

    without_unit_axis = seconds(case.tpu, lambda x, y: normed(x, y, 1), *[bf16(case.rows, case.width)] * 2)
    with_unit_axis = seconds(case.tpu, lambda x, y: normed(x, y, 1 if axis == 2 else 2), *[bf16(*shape)] * 2)
    assert with_unit_axis == pytest.approx(without_unit_axis), (vars(case), shape)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_time_is_below_the_peaks(seed):
    case = RandomProgram(seed)
    target = HARDWARE[case.tpu].target
    size = jnp.dtype(case.type).itemsize
    matmuls = sum({"matmul": 1, "residual": 1, "gate": 2}.get(step, 0) for step in case.steps)
    weights = sum(step in ("matmul", "residual", "gate") for step in case.steps)
    flops = 2 * case.rows * case.width**2 * matmuls
    elements = (2 * case.rows + weights * case.width) * case.width
    assert case.seconds() >= max(flops / target.flops_per_second, elements * size / target.bytes_per_second)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_scan_costs_about_its_unrolled_form(seed):
    case = RandomProgram(seed)
    layers = 8

    def layer(x, w):
        # Nothing fuses from one iteration into the next, so the layer starts and ends as most do, with a matmul.
        for step in ("matmul", *case.steps[:2], "matmul"):
            x = STEPS[step](x, w, lambda op, one, other: op(one, other))
        return x

    def unrolled(x, weights):
        for w in weights:
            x = layer(x, w)
        return x

    x = array(case.type, case.rows, case.width)
    square = (case.width, case.width)
    scanned = seconds(
        case.tpu,
        lambda x, weights: lax.scan(lambda x, w: (layer(x, w), None), x, weights)[0],
        x,
        array(case.type, layers, *square),
    )
    ratio = scanned / seconds(case.tpu, unrolled, x, [array(case.type, *square)] * layers)
    assert abs(math.log(ratio)) < math.log(1.35), vars(case)
