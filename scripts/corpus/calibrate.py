"""How far the compiler's estimates agree with a real TPU, on a JAX rewrite of the dataset's AlexNet.

TPUGRAPHS_DATA=~/data/tpugraphs python -m scripts.corpus.calibrate [--trunks 10] [--state runs/calibration.json]

The convolutions (the trunk) take minutes to compile, and the dense layers (the head) seconds. So the two are
compiled apart, and configs share their trunks' settings unless `--trunks` is 40. Estimates are kept in the
state file as they come, so a run that is stopped continues.
"""

import argparse
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import kendalltau

# Before JAX, for the environment that it sets.
from tpugraphs import xla  # isort: split

import jax
import jax.numpy as jnp
from jax import Array, lax

import tpugraphs as tg
from tpugraphs._base.atomic import atomic_write
from tpugraphs.data.npz import read_npz
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import Layout, LayoutConfig, NodeLayouts
from tpugraphs.graph.operands import named_tensors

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
# Each gives some of the real graph's nodes another output layout than the default.
CHANGES = {
    "the last four weight gradients": ((262, 270, 277, 285), Layout((2, 3))),
    "the first convolution": ((86,), Layout((0, 3))),
    "the other activations and their gradients": ((95, 103, 110, 116, 239, 241, 243, 246), Layout((0, 3))),
    "the first weight gradient": ((254,), Layout((2, 3))),
}
CONFIGS = 40

Weights = list[tuple[Array, Array]]


@jax.custom_vjp
def matmul(x: Array, weight: Array) -> Array:
    """Return `x @ weight`, with a weight gradient that is not transposed.

    Args:
        x: (batch, inputs) activations.
        weight: (inputs, outputs) weights.
    """
    return x @ weight


# JAX would compute the weight's gradient transposed, and the real graph does not.
matmul.defvjp(
    lambda x, weight: (x @ weight, (x, weight)),
    lambda saved, gradient: (
        lax.dot_general(gradient, saved[1], (((1,), (1,)), ((), ()))),
        lax.dot_general(saved[0], gradient, (((0,), (0,)), ((), ()))),
    ),
)


def descend(weights: Weights, gradients: Weights) -> Weights:
    """Return the weights after one step of SGD.

    Args:
        weights: Each layer's weight and bias.
        gradients: Their gradients.
    """
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, gradients)


def trunk(weights: Weights, images: Array, gradient: Array) -> tuple[Array, Weights]:
    """Run the convolutions' part of a training step, and return the features and the new weights.

    Args:
        weights: Each convolution's kernel and bias.
        images: (batch, 224, 224, 3) inputs.
        gradient: The gradient of the features.
    """

    def forward(weights: Weights) -> Array:
        x = images
        numbers = ("NHWC", "HWIO", "NHWC")
        for (kernel, bias), (_, stride, padding, pooled) in zip(weights, CONVOLUTIONS, strict=True):
            x = lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=numbers)
            x = jax.nn.relu(x + bias)
            if pooled:
                x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")
        return x

    features, backward = jax.vjp(forward, weights)
    return features, descend(weights, *backward(gradient))


def head(weights: Weights, features: Array, labels: Array, kept: list[Array]) -> tuple[Array, Weights]:
    """Run the dense layers' part of a training step, and return the features' gradient and the new weights.

    Args:
        weights: Each layer's weight and bias.
        features: The trunk's output.
        labels: (batch,) classes.
        kept: Dropout's mask for each hidden layer.
    """

    def loss(weights: Weights, x: Array) -> Array:
        x = x.reshape(BATCH, -1)
        for (weight, bias), mask in zip(weights[:-1], kept, strict=True):
            x = jnp.where(mask, 2 * jax.nn.relu(matmul(x, weight) + bias), 0)
        logits = matmul(x, weights[-1][0]) + weights[-1][1]
        return -(jax.nn.one_hot(labels, 1000) * jax.nn.log_softmax(logits)).sum() / BATCH

    gradients, gradient = jax.grad(loss, (0, 1))(weights, features)
    return gradient, descend(weights, gradients)


def array(*shape: int, dtype: str = "float32") -> jax.ShapeDtypeStruct:
    """Return an abstract array, to trace with.

    Args:
        *shape: Its dimensions.
        dtype: Its element type.
    """
    return jax.ShapeDtypeStruct(shape, dtype)


def nodes_by_shapes(graph: LayoutGraph) -> dict[object, list[int]]:
    """Group the configurable nodes by their opcode and their tensors' shapes.

    Args:
        graph: The real graph, or a part's.
    """
    nodes: dict[object, list[int]] = defaultdict(list)
    for node in graph.knobs.node_ids.tolist():
        shapes = [graph.program.shape(tensor) for tensor in named_tensors(graph.program, node) if tensor >= 0]
        nodes[graph.node(node).opcode, *shapes].append(node)
    return nodes


class Part:
    """The trunk or the head, which estimates its share of the real graph's configs."""

    def __init__(self, real: LayoutGraph, state: Path, function: Callable[..., Any], *args: Any) -> None:
        self.state = state
        self.graph = tg.from_jax(function, *args, candidates=1)
        self.estimator = xla.Estimator(function, *args)
        # Where two nodes have the same shapes, the forward one comes first in both graphs.
        real_nodes = nodes_by_shapes(real)
        self.twins = {
            real_node: node
            for key, nodes in nodes_by_shapes(self.graph).items()
            for real_node, node in zip(real_nodes[key], nodes, strict=True)
        }

    def cycles(self, changes: Mapping[int, NodeLayouts]) -> float:
        """Return the compiler's estimate with some layouts forced, or NaN if there is none.

        Args:
            changes: The layouts to force, by node of the real graph.
        """
        layouts = {node: changes[real_node] for real_node, node in self.twins.items() if real_node in changes}
        key = "; ".join([self.graph.name, *(f"{node}: {forced}" for node, forced in layouts.items())])
        known = json.loads(self.state.read_text()) if self.state.exists() else {}
        if key not in known:
            known[key] = self.estimator(LayoutConfig(layouts, self.graph.program.fingerprint))
            print(f"{self.graph.name}: {known[key] or self.estimator.last_error}", file=sys.stderr)
            with atomic_write(self.state) as scratch:
                Path(scratch).write_text(json.dumps(known))
        return known[key] or np.nan


def spread_configs(real: LayoutGraph, trunks: int) -> list[list[tuple[int, float]]]:
    """Return, for each of some settings of the trunk, distinct configs that have it, with their mean runtimes.

    Most configs are close to the fastest. So half of the settings are evenly spaced in log runtime, and half by the
    rank of their configs.

    Args:
        real: The dataset's AlexNet graph.
        trunks: How many settings to choose.
    """
    knobs = real.knobs
    each = -(-CONFIGS // trunks)
    convolutions = [real.node(node).opcode == "convolution" for node in knobs.node_ids]
    indices, runtimes = real.distinct()
    columns = knobs.options[indices][:, np.unique(knobs.knob_of_node[convolutions])]
    _, setting, counts = np.unique(columns, axis=0, return_inverse=True, return_counts=True)
    by_runtime = np.geomspace(runtimes.min(), runtimes.max(), trunks // 2)
    by_rank = np.quantile(runtimes, middles(trunks - trunks // 2))
    groups = []
    available = counts >= each
    for target in (*by_runtime, *by_rank):
        nearest = setting[np.where(available[setting], np.abs(np.log(runtimes / target)), np.inf).argmin()]
        available[nearest] = False
        members = np.flatnonzero(setting == nearest)
        chosen = members[np.argsort(runtimes[members])][(middles(each) * len(members)).astype(int)]
        groups.append([(int(indices[i]), float(runtimes[i])) for i in chosen])
    return groups


def middles(parts: int) -> np.ndarray:
    """Return the midpoints of equal parts of the interval from 0 to 1.

    Args:
        parts: How many parts.
    """
    return (np.arange(parts) + 0.5) / parts


def measured_ratio(real: LayoutGraph, nodes: tuple[int, ...], layout: Layout) -> float:
    """Return the median runtime, over config 0's, where just these convolutions' outputs differ from it.

    Args:
        real: The dataset's AlexNet graph.
        nodes: The convolutions that differ.
        layout: Their output layout.
    """
    knobs = real.knobs
    matches = np.ones(real.num_configs, dtype=bool)
    choices = knobs.choices(knobs.options)
    for position, node in enumerate(knobs.node_ids.tolist()):
        if real.node(node).opcode == "convolution":
            minor = knobs.slots[choices[:, position], 0]
            matches &= minor == (layout.minor_to_major[0] if node in nodes else minor[0])
    return float(np.median(real.runtimes[matches]) / real.runtimes[0])


def changed_nodes(real: LayoutGraph, index: int) -> dict[int, NodeLayouts]:
    """Return all the layouts of each node that differs from config 0, which spells out the compiler's choices.

    Args:
        real: The dataset's AlexNet graph.
        index: The config's index.
    """
    default = real.config(0)
    return {node: layouts for node, layouts in real.config(index).items() if layouts != default[node]}


def changed_outputs(real: LayoutGraph, index: int) -> dict[int, NodeLayouts]:
    """Return just the output layouts that differ from config 0.

    Args:
        real: The dataset's AlexNet graph.
        index: The config's index.
    """
    default = real.config(0)
    changed = changed_nodes(real, index)
    return {
        node: NodeLayouts(layouts.output) for node, layouts in changed.items() if layouts.output != default[node].output
    }


def main() -> None:
    """Print the compiler's estimates beside the measured runtimes, and their tau."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trunks", type=int, default=10, help="settings of the convolutions to compile")
    parser.add_argument("--state", type=Path, default=Path("runs/calibration.json"))
    options = parser.parse_args()
    options.state.parent.mkdir(parents=True, exist_ok=True)
    real = read_npz(Path(os.environ.get("TPUGRAPHS_DATA", "~/data/tpugraphs")) / FILE)
    assert isinstance(real, LayoutGraph)

    kernels = [(array(*shape), array(shape[-1])) for shape, *_ in CONVOLUTIONS]
    matrices = [(array(*shape), array(shape[-1])) for shape in DENSE]
    features = array(BATCH, 5, 5, 256)
    masks = [array(BATCH, 4096, dtype="bool")] * 2
    parts = (
        Part(real, options.state, trunk, kernels, array(BATCH, 224, 224, 3), features),
        Part(real, options.state, head, matrices, features, array(BATCH, dtype="int32"), masks),
    )
    print(f"{sum(len(part.twins) for part in parts)} of {len(real.knobs.node_ids)} configurable nodes matched")

    def estimated_ratio(changes: Mapping[int, NodeLayouts]) -> float:
        return sum(part.cycles(changes) for part in parts) / sum(part.cycles({}) for part in parts)

    for name, (nodes, layout) in CHANGES.items():
        estimated = estimated_ratio(dict.fromkeys(nodes, NodeLayouts(layout)))
        print(f"{name}, {layout}: measured {measured_ratio(real, nodes, layout):.2f}, estimated {estimated:.2f}")

    groups = spread_configs(real, options.trunks)
    for reading in (changed_outputs, changed_nodes):
        rows = []
        for number, group in enumerate(groups):
            for index, runtime in group:
                rows.append((number, runtime / real.runtimes[0], estimated_ratio(reading(real, index))))
                print(f"config {index}: measured {rows[-1][1]:.4f}, estimated {rows[-1][2]:.4f}")
        trunks, measured, estimates = np.array([row for row in rows if np.isfinite(row[2])]).T
        for name, kept in (("all", trunks >= 0), ("within 1% of the default", measured < 1.01)):
            tau = kendalltau(estimates[kept], measured[kept]).statistic
            counts = f"{kept.sum()} configs with {len(set(trunks[kept]))} trunks"
            print(f"forcing {reading.__name__.replace('_', ' ')}, {name}: tau {tau:.2f} on {counts}")


if __name__ == "__main__":
    main()
