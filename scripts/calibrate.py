"""How far the compiler's estimates agree with a real TPU, on a JAX rewrite of the dataset's AlexNet.

TPUGRAPHS_DATA=~/data/tpugraphs python -m scripts.calibrate [--state runs/calibration.json]

Estimates are kept in the state file as they come, so a run that is stopped continues.
"""

import argparse
import json
import os
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

# Before JAX, for the environment that it sets.
from tpugraphs import xla  # isort: split

import jax
import jax.numpy as jnp
from jax import Array, lax

from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import Layout, LayoutConfig
from tpugraphs.graph.operands import named_tensors
from tpugraphs.io.atomic import replacing
from tpugraphs.io.npz import read_npz

FILE = "npz/layout/xla/default/train/alexnet_train_batch_32.npz"
BATCH = 32
# The kernel's shape, the stride, the padding, and whether a pool follows.
CONVOLUTIONS = (
    ((11, 11, 3, 64), 4, "VALID", True),
    ((5, 5, 64, 192), 1, "SAME", True),
    ((3, 3, 192, 384), 1, "SAME", False),
    ((3, 3, 384, 384), 1, "SAME", False),
    ((3, 3, 384, 256), 1, "SAME", True),
)
DENSE = ((6400, 4096), (4096, 4096), (4096, 1000))
# Each gives some of the real graph's nodes another output layout than config 0 does.
CHANGES = {
    "the last four weight gradients": ((262, 270, 277, 285), Layout((2, 3))),
    "the first convolution": ((86,), Layout((0, 3))),
    "the other activations and their gradients": ((95, 103, 110, 116, 239, 241, 243, 246), Layout((0, 3))),
    "the first weight gradient": ((254,), Layout((2, 3))),
}
CONFIGS_BY_RUNTIME = CONFIGS_BY_RANK = 20

Weights = list[tuple[Array, Array]]


@jax.custom_vjp
def matmul(x: Array, weight: Array) -> Array:
    return x @ weight


# JAX would compute the weight's gradient transposed, and the real graph does not.
matmul.defvjp(
    lambda x, weight: (x @ weight, (x, weight)),
    lambda saved, gradient: (
        lax.dot_general(gradient, saved[1], (((1,), (1,)), ((), ()))),
        lax.dot_general(saved[0], gradient, (((0,), (0,)), ((), ()))),
    ),
)


def loss(weights: Weights, x: Array, labels: Array, kept: list[Array]) -> Array:
    for (kernel, bias), (_, stride, padding, pooled) in zip(weights, CONVOLUTIONS, strict=False):
        x = lax.conv_general_dilated(
            x, kernel, (stride, stride), padding, None, None, ("NHWC", "HWIO", "NHWC")
        )
        x = jax.nn.relu(x + bias)
        if pooled:
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")
    x = x.reshape(BATCH, -1)
    for (weight, bias), mask in zip(weights[-3:-1], kept, strict=True):
        x = jnp.where(mask, 2 * jax.nn.relu(matmul(x, weight) + bias), 0)
    logits = matmul(x, weights[-1][0]) + weights[-1][1]
    return -(jax.nn.one_hot(labels, 1000) * jax.nn.log_softmax(logits)).sum() / BATCH


def step(weights: Weights, x: Array, labels: Array, kept: list[Array]) -> Weights:
    return jax.tree.map(
        lambda w, gradient: w - 0.01 * gradient, weights, jax.grad(loss)(weights, x, labels, kept)
    )


def arguments() -> tuple[object, ...]:
    array = jax.ShapeDtypeStruct
    shapes = [*(convolution[0] for convolution in CONVOLUTIONS), *DENSE]
    weights = [(array(shape, "float32"), array(shape[-1:], "float32")) for shape in shapes]
    images, labels = array((BATCH, 224, 224, 3), "float32"), array((BATCH,), "int32")
    return weights, images, labels, [array((BATCH, 4096), "bool")] * 2


def twins(real: LayoutGraph, rewrite: LayoutGraph) -> dict[int, int]:
    """For each real configurable node but a scalar's reshape, the rewrite's node with the same shapes."""

    def by_shapes(graph: LayoutGraph) -> dict[object, list[int]]:
        nodes: dict[object, list[int]] = defaultdict(list)
        for node in graph.knobs.node_ids.tolist():
            shapes = [graph.program.shape(it) for it in named_tensors(graph.program, node) if it >= 0]
            if all(shapes):
                nodes[graph.node(node).opcode, *shapes].append(node)
        return nodes

    # Where two nodes have the same shapes, the forward one comes first in both.
    ours = by_shapes(rewrite)
    return {a: b for key, nodes in by_shapes(real).items() for a, b in zip(nodes, ours[key], strict=True)}


def spread_configs(real: LayoutGraph) -> dict[str, dict[int, float]]:
    """Distinct configs with their mean runtimes. Most are close to the fastest, so two samples are taken."""
    indices, runtimes = real.distinct()
    order = np.argsort(runtimes, kind="stable")
    by_rank = order[((np.arange(CONFIGS_BY_RANK) + 0.5) * len(order) / CONFIGS_BY_RANK).astype(int)].tolist()
    by_runtime: list[int] = []
    for target in np.geomspace(runtimes.min(), runtimes.max(), CONFIGS_BY_RUNTIME):
        distance = np.abs(np.log(runtimes / target))
        distance[by_rank + by_runtime] = np.inf
        by_runtime.append(int(distance.argmin()))
    samples = {"even in log runtime": by_runtime, "even in rank": by_rank, "both": by_runtime + by_rank}
    return {name: {int(indices[i]): float(runtimes[i]) for i in chosen} for name, chosen in samples.items()}


def measured_ratio(real: LayoutGraph, nodes: tuple[int, ...], layout: Layout) -> float:
    """The median runtime, over config 0's, where just these convolutions' outputs differ from it."""
    knobs, matches = real.knobs, np.ones(real.num_configs, dtype=bool)
    choices = knobs.choices(knobs.options)
    for position, node in enumerate(knobs.node_ids.tolist()):
        if real.node(node).opcode == "convolution":
            minor = knobs.slots[choices[:, position], 0]
            matches &= minor == (layout.minor_to_major[0] if node in nodes else minor[0])
    return float(np.median(real.runtimes[matches]) / real.runtimes[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, default=Path("runs/calibration.json"))
    state = parser.parse_args().state
    state.parent.mkdir(parents=True, exist_ok=True)
    cycles: dict[str, float] = json.loads(state.read_text()) if state.exists() else {}
    real = read_npz(Path(os.environ.get("TPUGRAPHS_DATA", "~/data/tpugraphs")) / FILE)
    assert isinstance(real, LayoutGraph)
    rewrite = xla.from_jax(step, *arguments(), count=1)
    twin, samples = twins(real, rewrite), spread_configs(real)

    wanted = {str(index): dict(real.config(index)) for index in (0, *samples["both"])}
    for name, (nodes, layout) in CHANGES.items():
        wanted[name] = wanted["0"] | {node: replace(wanted["0"][node], output=layout) for node in nodes}
    with xla.Estimator(step, *arguments()) as estimator:
        for name in ("0", *CHANGES, *wanted):
            if name not in cycles:
                layouts = {ours: wanted[name][node] for node, ours in twin.items()}
                estimate = estimator(LayoutConfig(layouts, rewrite.program.fingerprint))
                print(f"{name}: {estimate or estimator.last_error}", file=sys.stderr)
                if estimate:
                    cycles[name] = estimate
                    with replacing(state) as scratch:
                        Path(scratch).write_text(json.dumps(cycles))

    print(f"{len(twin)} of {len(real.knobs.node_ids)} configurable nodes matched")
    for name, change in CHANGES.items():
        estimated = cycles.get(name, np.nan) / cycles["0"]
        print(f"{name}, {change[1]}: measured {measured_ratio(real, *change):.2f}, estimated {estimated:.2f}")
    for name, sample in samples.items():
        pairs = np.array([(cycles[str(i)], runtime) for i, runtime in sample.items() if str(i) in cycles])
        low, high = np.array([pairs[:, 1].min(), pairs[:, 1].max()]) / real.runtimes[0]
        tau = kendalltau(*pairs.T).statistic
        print(f"{name}: tau {tau:.2f} on {len(pairs)} configs, {low:.2f} to {high:.2f} times config 0")


if __name__ == "__main__":
    main()
