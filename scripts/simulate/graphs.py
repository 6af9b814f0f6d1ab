"""Generated graphs with simulated labels, for tests and benchmarks. They say nothing about accuracy."""

import itertools
from collections.abc import Sequence

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LayoutGraph, TileGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import Layout, NodeLayouts
from tpugraphs.graph.opcodes import ELEMENT_TYPES, OPCODE_IDS
from tpugraphs.graph.program import Program
from tpugraphs.graph.tiles import OUTPUT_BOUNDS, TILE_SLOTS

_F32 = columns.ELEMENT_TYPE.start + [name for name, _, _ in ELEMENT_TYPES].index("f32")
_ORDERS = (Layout((1, 0)), Layout((0, 1)))
_DOT_OPTIONS = [NodeLayouts(*layouts) for layouts in itertools.product(_ORDERS, repeat=3)]
_RESHAPE_OPTIONS = [NodeLayouts(order, order) for order in _ORDERS]


class Builder:
    """Builds a program of f32 tensors, one node at a time."""

    def __init__(self) -> None:
        self.rows: list[np.ndarray] = []
        self.opcodes: list[int] = []
        self.edges: set[tuple[int, int]] = set()

    def add(self, opcode: str, shape: Sequence[int], *operands: int) -> int:
        """Append a row-major node, and return its id.

        Args:
            opcode: The HLO opcode's name.
            shape: The output's dimensions.
            *operands: The ids of the nodes that it reads.
        """
        row = np.zeros(columns.COUNT, dtype=np.float32)
        row[_F32] = 1
        columns.SHAPE.write(row, [int(size) for size in shape])
        columns.LAYOUT.write(row, range(len(shape))[::-1])
        self.edges |= {(len(self.rows), operand) for operand in operands}
        self.rows.append(row)
        self.opcodes.append(OPCODE_IDS[opcode])
        return len(self.rows) - 1

    def program(self) -> Program:
        """Return the program, with the last node as its root."""
        self.rows[-1][columns.IS_ROOT] = 1
        edges = np.array(sorted(self.edges), dtype=np.int64).reshape(-1, 2)
        return Program(np.stack(self.rows), np.array(self.opcodes, dtype=np.uint8), edges)


def is_dot(knob: int) -> bool:
    """Return whether a knob of a chain is a dot's. The others are reshapes'.

    Args:
        knob: The knob's index.
    """
    return knob % 3 != 2


def chain_knobs(node_ids: Sequence[int], knobs: int, configs: int, drift: float, seed: int) -> Knobs:
    """Draw the configs of a chain, whose nodes take the knobs in turn.

    Args:
        node_ids: The configurable nodes.
        knobs: The number of knobs.
        configs: The number of configs.
        drift: The fraction of configs in which a knob's option is drawn at random. In the others it is the first.
        seed: The random seed.
    """
    knob_of_node = np.arange(len(node_ids)) % knobs
    choices = [_DOT_OPTIONS if is_dot(knob) else _RESHAPE_OPTIONS for knob in range(knobs)]
    counts = np.array([len(offered) for offered in choices])
    random = np.random.default_rng([seed, 1])
    options = random.integers(counts, size=(configs, knobs), dtype=np.uint8) * (random.random((configs, knobs)) < drift)
    options[0] = 0
    encoded = [np.stack([option.encode() for option in offered]) for offered in (_RESHAPE_OPTIONS, _DOT_OPTIONS)]
    slots = np.concatenate([encoded[int(is_dot(knob))] for knob in knob_of_node])
    return Knobs(np.array(node_ids), knob_of_node, counts, slots, options)


def layout_graph(
    seed: int = 0,
    *,
    nodes: int = 40,
    configurable: int = 8,
    knobs: int = 4,
    configs: int = 200,
    drift: float = 1.0,
) -> LayoutGraph:
    """Generate a chain of dots and reshapes, with simulated runtimes.

    Args:
        seed: The random seed.
        nodes: The least number of nodes.
        configurable: The number of configurable nodes.
        knobs: The number of knobs.
        configs: The number of configs.
        drift: The fraction of configs in which a knob's option is drawn at random. In the others it is the first.
    """
    random = np.random.default_rng([seed, 0])
    builder = Builder()
    knob_of_node = np.arange(configurable) % knobs
    shape = (int(random.choice([8, 24, 32, 100])), 256)
    last = builder.add("parameter", shape)
    node_ids = []
    for knob in knob_of_node:
        if is_dot(knob):
            weight = builder.add("parameter", (shape[1], width := int(random.integers(1, 40)) * 24))
            shape = (shape[0], width)
            last = builder.add("dot", shape, last, weight)
        else:
            last = builder.add("reshape", shape, last)
        node_ids.append(last)
        while len(builder.rows) < nodes * len(node_ids) / configurable:
            last = builder.add("add", shape, last, max(last - 1, node_ids[-1]))
    program = builder.program()

    drawn = chain_knobs(node_ids, knobs, configs, drift, seed)
    counts = drawn.option_counts
    options = drawn.options
    # A config costs the padding of its outputs, plus a little that no feature shows, plus noise.
    costs = random.exponential(2e-3, (knobs, counts.max()))
    for node, knob in zip(node_ids, knob_of_node, strict=True):
        padding = [
            _ORDERS[option * 2 // counts[knob]].padding_ratio(program.shape(node)) for option in range(counts[knob])
        ]
        costs[knob, : counts[knob]] += np.array(padding) / configurable / 8
    logs = sum(costs[knob, options[:, knob]] for knob in range(knobs)) + random.normal(0, 1e-4, configs)
    return LayoutGraph(
        name=f"chain{seed}",
        program=program,
        config_runtime=(1e7 * np.exp(logs - logs.min())).astype(np.int64),
        label_source="simulated",
        default_config=0,
        knobs=drawn,
    )


def tile_graph(seed: int = 0, *, nodes: int = 6, configs: int = 60) -> TileGraph:
    """Generate an elementwise kernel, whose simulated time is its iterations' overhead and its ragged work.

    Args:
        seed: The random seed.
        nodes: The number of nodes.
        configs: The number of configs.
    """
    random = np.random.default_rng([seed, 2])
    builder = Builder()
    extent = np.r_[random.integers(8, 64, 2), random.integers(2, 17, 2)]
    shape = extent * (1, 1, 8, 128)
    last = builder.add("parameter", shape)
    for _ in range(nodes - 1):
        last = builder.add(str(random.choice(["add", "tanh", "multiply"])), shape, last)
    bounds = random.integers(1, extent + 1, size=(configs, 4))
    features = np.zeros((configs, TILE_SLOTS), dtype=np.float32)
    features[:, OUTPUT_BOUNDS.values] = np.pad(bounds, ((0, 0), (0, 2)))
    features[:, OUTPUT_BOUNDS.product - 1] = bounds.sum(1)
    features[:, OUTPUT_BOUNDS.product] = bounds.prod(1)
    steps = np.ceil(extent / bounds).prod(axis=1)
    runtimes = ((1500 + 6 * bounds.prod(axis=1)) * steps * random.lognormal(0, 0.01, configs)).astype(np.int64)
    return TileGraph(
        name=f"program{seed % 50}_{seed}",
        program=builder.program(),
        config_runtime=runtimes,
        label_source="simulated",
        config_feat=features,
        normalizers=np.full(configs, np.median(runtimes), dtype=np.int64),
    )
