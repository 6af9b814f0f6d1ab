"""Configurable nodes, their options and candidate configs, for a program that came with none.

The options follow the dataset's, and each node can also be left to the compiler:

- A convolution has 8: each tensor's batch and feature dimensions, or the kernel's two feature dimensions, as the most
  minor in either order.
- A dot has 8: each tensor's last two non-batch dimensions in either order. With an output of rank 2, it has 2 more,
  which force the output alone.
- A reshape has the pairs of layouts under which it moves no data: one for each choice of the two most minor groups of
  dimensions.

Of the dataset's options, these miss the reshapes that place a dimension of size 1 among the minor ones or reorder a
group, and the convolutions that leave the kernel free.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import COMPILER_DEFAULT, LAYOUT_SLOTS, Layout, NodeLayouts, Shape, TensorLayout
from tpugraphs.graph.opcodes import OPCODE_IDS, OPCODES, opcode_mask
from tpugraphs.graph.operands import dot_dimensions, named_tensors
from tpugraphs.graph.program import Program

MAX_CANDIDATES = 1_000_000
_CONFIGURABLE = opcode_mask("convolution", "dot", "reshape")


def check_draw(count: int, seed: int) -> None:
    for what, value in (("the number of candidates", count), ("the seed", seed)):
        if not isinstance(value, int | np.integer):
            raise wrong_kind(f"a whole number for {what}", value)
    if not 1 <= count <= MAX_CANDIDATES:
        raise InputError(f"the number of candidates must be from 1 to {MAX_CANDIDATES:,}, not {count}")
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")


def draw_candidates(
    name: str, program: Program, count: int = 1000, seed: int = 0, *, among: Collection[int] | None = None
) -> LayoutGraph:
    """A graph of up to `count` distinct configs without runtimes. Config 0 leaves all to the compiler.

    Up to half of the others change one knob, and the rest are mixtures. Nodes of one op with the same shapes
    and options, such as those of a repeated layer, are tied. `among` limits the nodes that are offered.
    """
    check_draw(count, seed)
    knobs: dict[object, int] = {}
    encoded: list[list[np.ndarray]] = []  # each knob's options
    node_ids, knob_of_node = [], []
    for node, options in configurable_nodes(program).items():
        shapes = tuple(program.shape(tensor) for tensor in named_tensors(program, node) if tensor >= 0)
        # The dataset lists reshapes between vectors, but a vector has one layout, so they are no choice.
        if (among is None or node in among) and max(map(len, shapes)) > 1:
            knob = knobs.setdefault((program.node_opcode[node], shapes, options), len(knobs))
            if knob == len(encoded):
                encoded.append([option.encode() for option in options])
            node_ids.append(node)
            knob_of_node.append(knob)
    option_counts, slots = list(map(len, encoded)), [option for knob in knob_of_node for option in encoded[knob]]
    configs = _draw(option_counts, count, np.random.default_rng(seed))
    return LayoutGraph(
        name=name,
        program=program,
        config_runtime=np.zeros(len(configs), dtype=np.int64),
        label_source="estimated",
        mandatory=True,
        default_config=0,
        knobs=Knobs(
            node_ids=np.array(node_ids, dtype=np.int64),
            knob_of_node=np.array(knob_of_node, dtype=np.int64),
            option_counts=np.array(option_counts, dtype=np.int64),
            slots=np.array(slots, dtype=np.int8).reshape(-1, LAYOUT_SLOTS),
            options=configs,
        ),
    )


def configurable_nodes(program: Program) -> dict[int, tuple[NodeLayouts, ...]]:
    """The options of each configurable node. The first is always the compiler's default."""
    folded = _spelling_broadcasts(program)
    found = {}
    for node in np.flatnonzero(_CONFIGURABLE[program.node_opcode] & ~folded).tolist():
        opcode = OPCODES[program.node_opcode[node]]
        tensors = named_tensors(program, node)[: 2 if opcode == "reshape" else 3]
        if not all(_has_layout(program, tensor) for tensor in tensors):
            continue
        shapes = [program.shape(tensor) for tensor in tensors]
        if opcode == "convolution":
            options = _convolution_options(program, node, shapes)
        elif opcode == "dot":
            options = _dot_options(program, node, shapes)
        else:
            options = reshape_options(*shapes)
        if len(distinct := tuple(dict.fromkeys([NodeLayouts(), *options]))) > 1:
            found[node] = distinct
    return found


def _spelling_broadcasts(program: Program) -> np.ndarray:
    """The reshapes around a broadcast that changes nothing, which JAX writes and XLA folds away."""
    consumers, producers = program.edge_index.T
    shapes = program.node_feat[:, columns.SHAPE.values]
    idle = program.node_opcode[consumers] == OPCODE_IDS["broadcast"]
    idle[idle] = (shapes[consumers[idle]] == shapes[producers[idle]]).all(axis=1)
    beside = np.zeros(len(program), dtype=bool)
    beside[producers[idle]] = beside[consumers[np.isin(producers, consumers[idle])]] = True
    return beside & (program.node_opcode == OPCODE_IDS["reshape"])


def _has_layout(program: Program, node: int) -> bool:
    """Whether a tensor has elements, and no more dimensions than a config can list."""
    if node < 0:
        return False
    size, total = program.node_feat[node, [columns.SHAPE.product, columns.SHAPE.product - 1]]
    return bool(size > 0 and math.isclose(total, sum(program.shape(node)), rel_tol=2e-7))


def _either_order(dimensions: Sequence[int], rank: int) -> list[TensorLayout]:
    """The last two of these dimensions as the two most minor, both ways round."""
    pair = sorted({dimension for dimension in dimensions if 0 <= dimension < rank})[-2:]
    return [Layout((pair[1], pair[0])), Layout(tuple(pair))] if len(pair) == 2 else [COMPILER_DEFAULT]


def _convolution_options(program: Program, node: int, shapes: list[Shape]) -> list[NodeLayouts]:
    parts = program.node(node).convolution
    assert parts is not None
    pairs = (
        (parts.output_batch, parts.output_feature),
        (parts.input_batch, parts.input_feature),
        (parts.kernel_input_feature, parts.kernel_output_feature),
    )
    orders = [_either_order(pair, len(shape)) for pair, shape in zip(pairs, shapes, strict=True)]
    return list(itertools.starmap(NodeLayouts, itertools.product(*orders)))


def _dot_options(program: Program, node: int, shapes: list[Shape]) -> list[NodeLayouts]:
    if program.origins:
        batch = program.origins[node].batch_dimensions
    else:
        reading = dot_dimensions(*shapes)
        batch = reading.batch if reading else ((), ())
    orders = []
    for shape, batched in zip(shapes, (range(len(batch[0])), *batch), strict=True):
        others = [dimension for dimension in range(len(shape)) if dimension not in batched]
        orders.append(_either_order(others if len(others) > 1 else [*batched[-1:], *others], len(shape)))
    options = list(itertools.starmap(NodeLayouts, itertools.product(*orders)))
    return options + [NodeLayouts(output) for output in orders[0] if len(shapes[0]) == 2]


def reshape_options(output: Shape, source: Shape) -> list[NodeLayouts]:
    """Pairs of layouts under which a reshape moves no data, one for each choice of the two minor groups.

    A group is a run of dimensions that the reshape merges or splits. Those of size 1 are the most major.

    >>> for option in reshape_options((32, 6400), (32, 5, 5, 256)):
    ...     print(option)
    output {1,0}, input {3,2,1,0}
    output {0,1}, input {0,3,2,1}
    """
    if math.prod(output) != math.prod(source):
        return []
    # A group ends wherever both shapes have covered the same number of elements.
    covered = [list(itertools.accumulate(shape, lambda a, b: a * b)) for shape in (output, source)]
    ends = sorted((set(covered[0]) & set(covered[1])) - {1})
    groups = list(reversed(range(len(ends))))

    def layout(shape: Shape, totals: list[int], order: list[int]) -> TensorLayout:
        def place(dimension: int) -> tuple[int, int]:
            if shape[dimension] == 1:
                return len(order), -dimension
            return order.index(sum(end < totals[dimension] for end in ends)), -dimension

        return Layout(tuple(sorted(range(len(shape)), key=place))) if shape else COMPILER_DEFAULT

    options = []
    for minor in itertools.permutations(groups, min(len(groups), 2)):
        order = [*minor, *(group for group in groups if group not in minor)]
        options.append(NodeLayouts(layout(output, covered[0], order), layout(source, covered[1], order)))
    return options


def _draw(option_counts: list[int], count: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct rows of options, of which the first is all 0."""
    if math.prod(option_counts) <= count:
        return np.array(list(itertools.product(*map(range, option_counts))), dtype=np.uint8)
    rows: dict[bytes, None] = {}
    proposals = _proposals(np.array(option_counts), count, rng)
    while len(rows) < count:
        rows[next(proposals).astype(np.uint8).tobytes()] = None
    return np.array([np.frombuffer(row, np.uint8) for row in rows])


def _proposals(option_counts: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The default, single changes, mixtures that hold the options still unseen, then mixtures without end."""
    knobs = len(option_counts)

    def mixture() -> np.ndarray:
        changed = rng.permutation(knobs) < rng.integers(min(knobs, 2), knobs + 1)
        return rng.integers(option_counts) * changed

    yield np.zeros(knobs)
    unseen = [rng.permutation(np.arange(1, options)).tolist() for options in option_counts]
    turns = [
        knob for turn in range(1, option_counts.max()) for knob in rng.permutation(knobs) if turn < option_counts[knob]
    ]
    for knob in turns[: count // 2]:
        yield (np.arange(knobs) == knob) * unseen[knob].pop()
    while any(unseen):
        row = mixture()
        for knob, options in enumerate(unseen):
            if options:
                row[knob] = options.pop()
        yield row
    while True:
        yield mixture()
