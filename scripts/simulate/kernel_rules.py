"""Generated kernels for tests and benchmarks of the tile model. They say nothing about accuracy on a TPU."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scripts.simulate.graphs import Builder
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.graph.graphs import TileGraph
from tpugraphs.graph.tiles import TileConfig


def kernel(builder: Builder, configs: Sequence[TileConfig], name: str = "kernel") -> TileGraph:
    """Return an unlabelled tile graph.

    Args:
        builder: Holds the kernel's program.
        configs: The graph's configs.
        name: The graph's name.
    """
    zeros = np.zeros(len(configs), dtype=np.int64)
    encoded = np.stack([config.encode() for config in configs])
    return TileGraph(
        name=name, program=builder.program(), config_runtime=zeros, config_feat=encoded, normalizers=zeros + 1
    )


def neighbour_kernel(seed: int, *, nodes: int = 8, configs: int = 60) -> TileGraph:
    """Generate a chain of ops with the analytical model's runtimes, but for one rule that none of its terms states.

    Where the `tanh` consumes the `multiply`, wide tiles are slow, and elsewhere narrow ones are. Every kernel has one
    of each op, so only a model that knows a node's neighbours can tell which holds.

    Args:
        seed: The random seed.
        nodes: The number of nodes.
        configs: The number of configs.
    """
    random = np.random.default_rng([seed, 3])
    builder = Builder()
    extent = np.r_[random.integers(8, 64, 2), random.integers(2, 17, 2)]
    shape = extent * (1, 1, 8, 128)
    opcodes = random.choice(["add", "maximum", "negate"], nodes - 4).tolist()
    adjacent = bool(random.integers(2))
    place = random.integers(len(opcodes) + 1)
    opcodes[place:place] = ["multiply", "tanh", "add"] if adjacent else ["multiply", "add", "tanh"]
    last = builder.add("parameter", shape)
    for opcode in opcodes:
        last = builder.add(opcode, shape, last)
    bounds = random.integers(1, extent + 1, size=(configs, 4))
    graph = kernel(builder, [TileConfig(output=tuple(row)) for row in bounds.tolist()], f"program{seed}_0")
    covered = bounds[:, -1] / extent[-1]
    rule = np.exp((covered - 0.5) * (1 if adjacent else -1))
    nanoseconds = KernelTime.of(graph).seconds * 1e9 * rule * random.lognormal(0, 0.005, configs)
    return replace(graph, config_runtime=nanoseconds.astype(np.int64), label_source="simulated")
