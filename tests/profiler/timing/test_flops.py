"""Useful FLOPs."""

import itertools
from dataclasses import replace

import pytest

from tests.profiler.timing.programs import bf16, f32, graph_of, jax, s32, totals
from tpugraphs.graph.program import Window
from tpugraphs.profiler.timing.counts import Counts
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.rules.windows import taps_on_data

from scripts.timing import against_xla, xla_programs  # isort: skip  # It needs JAX.

jnp = jax.numpy
lax = jax.lax


@pytest.mark.parametrize(
    ("function", "arguments", "flops"),
    [
        (lambda x: x * x + x, [f32(5)], 10),
        (jnp.exp, [f32(5)], 0),
        (jnp.sum, [f32(5)], 4),
        (lax.sort, [s32(5)], 15),
        (jnp.matmul, [bf16(5, 3), bf16(3, 2)], 60),
        (lambda x, y: jnp.matmul(x, y, precision="highest"), [f32(500, 300), f32(300, 200)], 60e6),
        # Two of the fifteen taps are on padding.
        (lambda x, y: jnp.convolve(x, y, "same"), [f32(5), f32(3)], 26),
        (lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3,), (1,), "VALID"), [f32(5)], 6),
        (lambda x: lax.cumsum(x), [f32(1 << 20)], 127 << 20),
        # The loop's counter takes an add and a comparison.
        (lambda x: lax.fori_loop(0, 7, lambda _, y: y * y, x), [f32(5)], 7 * (5 + 2)),
    ],
)
def test_flops_are_counted_on_the_data_alone(function, arguments, flops):
    assert totals("v5e", function, *arguments).flops == pytest.approx(flops)


def test_an_op_that_two_kernels_compute_counts_once():
    def twice(x, w):
        y = x + x
        return y @ w, y.T @ w

    kernels = against_xla.kernels_of(twice, f32(4096, 4096), f32(4096, 8))
    assert kernels.dataflow.is_one_of("add")[kernels.fused.members.node].sum() == 2
    assert Counts(*kernels.work.counts.T).flops.sum() == 4096**2 * (1 + 2 * 2 * 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["strided", "dilated", "depthwise", "transposed", "attention", "max pooling", "argmax"]
)
def test_flops_match_xlas_cost_analysis(name):
    program = xla_programs.FOR_FLOPS[name]
    expected = against_xla.lowered(*program).cost_analysis()["flops"]
    assert against_xla.flops(*program) == pytest.approx(expected, rel=1e-3)

    graph = graph_of(*program)
    work = Estimate.as_written(replace(graph, program=replace(graph.program, origins=None))).kernels.work
    assert Counts(*(work.runs @ work.counts)).flops == pytest.approx(expected, rel=0.03), "as an npz holds it"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["layer norm", "max pooling", "scatter"])
def test_flops_of_a_compiled_module_match_xlas_cost_analysis(name):
    compiled = against_xla.lowered(*xla_programs.FOR_FLOPS[name]).compile()
    assert against_xla.flops(compiled.as_text()) == pytest.approx(compiled.cost_analysis()["flops"], rel=0.03)


def test_taps_on_data_match_a_brute_force_count():
    steps = (1, 2, 3)
    cases = itertools.product((1, 2, 5), (-1, 0, 4), (0, 3), steps, steps, steps)
    for taps, low, high, stride, dilation, spacing in cases:
        data = range(0, 5 * spacing, spacing)
        starts = range(-low, data[-1] + high - (taps - 1) * dilation + 1, stride)
        hits = sum(start + tap * dilation in data for start in starts for tap in range(taps))
        window = Window((taps,), (stride,), (low,), (high,), (dilation,), (spacing,), (False,))
        assert taps_on_data(window, (5,)) * len(starts) == pytest.approx(hits)
