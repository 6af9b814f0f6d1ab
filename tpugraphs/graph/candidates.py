"""Configurable nodes, their options and candidate configs, for a program that came with none.

The options follow the dataset's, and each node can also be left to the compiler:

- A convolution has 8. The two most minor dimensions of each tensor, in either order, are its batch and feature
  dimensions, or for the kernel its two feature dimensions.
- A dot has 8: the last two non-batch dimensions of each tensor, in either order. With an output of rank 2 it has 2
  more, which force the output alone.
- A reshape has the pairs of layouts under which it moves no data: one for each choice of the two most minor groups of
  dimensions.

Of the dataset's options, these miss the reshapes that place a dimension of size 1 among the minor ones or reorder a
group, and the convolutions that leave the kernel free.
"""

import itertools
import math
import operator
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tpugraphs._base.errors import InputError, wrong_type
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import COMPILER_DEFAULT, LAYOUT_SLOTS, Layout, NodeLayouts, Shape, TensorLayout
from tpugraphs.graph.opcodes import OPCODE_IDS, OPCODES, opcode_mask
from tpugraphs.graph.operands import dot_dimensions, named_tensors
from tpugraphs.graph.program import Program

_MAX_CANDIDATES = 1_000_000
_CONFIGURABLE = opcode_mask("convolution", "dot", "reshape")


def check_draw(count: int, seed: int) -> None:
    """Check a user's arguments for `draw_candidates`.

    Args:
        count: The number of candidates, which must be from 1 to 1,000,000.
        seed: The random seed, which must be 0 or more.

    Raises:
        InputError: If either is not a whole number in its range.
    """
    for description, value in (("the number of candidates", count), ("the seed", seed)):
        if not isinstance(value, int | np.integer):
            raise wrong_type(f"a whole number for {description}", value)
    if not 1 <= count <= _MAX_CANDIDATES:
        raise InputError(f"the number of candidates must be from 1 to {_MAX_CANDIDATES:,}, not {count}")
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")


def draw_candidates(
    name: str, program: Program, count: int = 1000, seed: int = 0, *, allowed_nodes: Collection[int] | None = None
) -> LayoutGraph:
    """Make a layout graph by drawing random configs for a program.

    Config 0 leaves everything to the compiler. Up to half of the others change one knob, and the rest are mixtures.
    Nodes with the same op, shapes and options, such as those of a repeated layer, are tied into one knob.

    Args:
        name: The name of the new graph.
        program: The program to configure.
        count: The number of distinct configs. If the program has fewer, it gets all of them.
        seed: The random seed.
        allowed_nodes: The ids of the only nodes that may be forced. Default: all configurable nodes.

    Returns:
        A graph with mandatory layouts and no runtimes.

    Raises:
        InputError: If `count` or `seed` is out of range.
    """
    check_draw(count, seed)
    knob_ids: dict[object, int] = {}
    slots_of_knob: list[list[np.ndarray]] = []
    knob_of_node: dict[int, int] = {}
    for node, options in configurable_nodes(program).items():
        if allowed_nodes is not None and node not in allowed_nodes:
            continue
        shapes = tuple(program.shape(tensor) for tensor in named_tensors(program, node) if tensor >= 0)
        # The dataset lists reshapes between vectors, but a vector has one layout, so there is nothing to choose.
        if all(len(shape) <= 1 for shape in shapes):
            continue
        knob = knob_ids.setdefault((program.node_opcode[node], shapes, options), len(knob_ids))
        if knob == len(slots_of_knob):
            slots_of_knob.append([option.encode() for option in options])
        knob_of_node[node] = knob

    option_counts = [len(slots) for slots in slots_of_knob]
    choices = [slots for knob in knob_of_node.values() for slots in slots_of_knob[knob]]
    configs = _draw_configs(option_counts, count, np.random.default_rng(seed))
    return LayoutGraph(
        name=name,
        program=program,
        config_runtime=np.zeros(len(configs), dtype=np.int64),
        label_source="estimated",
        mandatory=True,
        default_config=0,
        knobs=Knobs(
            node_ids=np.array(list(knob_of_node), dtype=np.int64),
            knob_of_node=np.array(list(knob_of_node.values()), dtype=np.int64),
            option_counts=np.array(option_counts, dtype=np.int64),
            slots=np.array(choices, dtype=np.int8).reshape(-1, LAYOUT_SLOTS),
            options=configs,
        ),
    )


def configurable_nodes(program: Program) -> dict[int, tuple[NodeLayouts, ...]]:
    """Find the nodes whose layouts can be forced, and list the options of each.

    Args:
        program: The program to search for convolutions, dots and reshapes.

    Returns:
        Two or more distinct options by node id. The first always leaves the node to the compiler.
    """
    is_candidate = _CONFIGURABLE[program.node_opcode] & ~_folded_reshapes(program)
    options_of_node = {}
    for node in np.flatnonzero(is_candidate).tolist():
        options = tuple(dict.fromkeys([NodeLayouts(), *_node_options(program, node)]))
        if len(options) > 1:
            options_of_node[node] = options
    return options_of_node


def _node_options(program: Program, node: int) -> list[NodeLayouts]:
    """Return the options of a convolution, dot or reshape, other than the compiler's default."""
    opcode = OPCODES[program.node_opcode[node]]
    tensors = named_tensors(program, node)
    if opcode == "reshape":
        tensors = tensors[:2]
    if not all(_can_have_layout(program, tensor) for tensor in tensors):
        return []
    shapes = [program.shape(tensor) for tensor in tensors]
    if opcode == "convolution":
        return _convolution_options(program, node, shapes)
    if opcode == "dot":
        return _dot_options(program, node, shapes)
    return reshape_options(*shapes)


def _folded_reshapes(program: Program) -> np.ndarray:
    """Return a mask of the reshapes next to a broadcast that changes nothing. JAX writes those, and XLA folds them."""
    consumers, producers = program.edge_index.T
    shapes = program.node_feat[:, columns.SHAPE.values]
    broadcasts, operands = program.edge_index[program.node_opcode[consumers] == OPCODE_IDS["broadcast"]].T
    is_identity = (shapes[broadcasts] == shapes[operands]).all(axis=1)

    is_adjacent = np.zeros(len(program), dtype=bool)
    is_adjacent[operands[is_identity]] = True
    is_adjacent[consumers[np.isin(producers, broadcasts[is_identity])]] = True
    return is_adjacent & (program.node_opcode == OPCODE_IDS["reshape"])


def _can_have_layout(program: Program, node: int) -> bool:
    """Return whether a tensor exists, has elements, and has no more dimensions than a config can list."""
    if node < 0:
        return False
    num_elements = program.node_feat[node, columns.SHAPE.product]
    # Above rank 6, the sum of all sizes exceeds that of the listed ones. The tolerance allows for float32.
    sum_of_sizes = program.node_feat[node, columns.SHAPE.sum]
    return bool(num_elements > 0 and math.isclose(sum_of_sizes, sum(program.shape(node)), rel_tol=2e-7))


def _both_orders(dimensions: Sequence[int], rank: int) -> list[TensorLayout]:
    """Return both layouts whose most minor pair is the last two of these dimensions, or the default without two."""
    valid = sorted({dimension for dimension in dimensions if 0 <= dimension < rank})
    if len(valid) < 2:
        return [COMPILER_DEFAULT]
    second_last, last = valid[-2:]
    return [Layout((last, second_last)), Layout((second_last, last))]


def _combinations(layouts_by_tensor: list[list[TensorLayout]]) -> list[NodeLayouts]:
    return [NodeLayouts(*layouts) for layouts in itertools.product(*layouts_by_tensor)]


def _convolution_options(program: Program, node: int, shapes: list[Shape]) -> list[NodeLayouts]:
    roles = program.node(node).convolution
    assert roles is not None
    output_rank, input_rank, kernel_rank = map(len, shapes)
    outputs = _both_orders((roles.output_batch, roles.output_feature), output_rank)
    inputs = _both_orders((roles.input_batch, roles.input_feature), input_rank)
    kernels = _both_orders((roles.kernel_input_feature, roles.kernel_output_feature), kernel_rank)
    return _combinations([outputs, inputs, kernels])


def _dot_options(program: Program, node: int, shapes: list[Shape]) -> list[NodeLayouts]:
    if program.origins:
        left_batch, right_batch = program.origins[node].batch_dimensions
    else:
        inferred = dot_dimensions(*shapes)
        left_batch, right_batch = inferred.batch if inferred else ((), ())
    output_batch = tuple(range(len(left_batch)))

    layouts_by_tensor = []
    for shape, batch in zip(shapes, (output_batch, left_batch, right_batch), strict=True):
        dimensions = [dimension for dimension in range(len(shape)) if dimension not in batch]
        if len(dimensions) < 2:
            dimensions += batch[-1:]
        layouts_by_tensor.append(_both_orders(dimensions, len(shape)))

    options = _combinations(layouts_by_tensor)
    if len(shapes[0]) == 2:
        options += [NodeLayouts(output=layout) for layout in layouts_by_tensor[0]]
    return options


def reshape_options(output: Shape, source: Shape) -> list[NodeLayouts]:
    """List pairs of layouts under which a reshape moves no data.

    A group is a run of dimensions that the reshape merges or splits. Dimensions of size 1 are made the most major.

    Args:
        output: The shape after the reshape.
        source: The shape before it.

    Returns:
        One option for each ordered choice of the two most minor groups, or none if the shapes differ in size.

    Example:
        >>> for option in reshape_options((32, 6400), (32, 5, 5, 256)):
        ...     print(option)
        output {1,0}, input {3,2,1,0}
        output {0,1}, input {0,3,2,1}
    """
    if math.prod(output) != math.prod(source):
        return []
    # A group ends wherever both shapes have covered the same number of elements.
    group_ends = sorted((set(_elements_covered(output)) & set(_elements_covered(source))) - {1})
    row_major = list(reversed(range(len(group_ends))))

    options = []
    for minor_groups in itertools.permutations(row_major, min(len(row_major), 2)):
        group_order = [*minor_groups, *(group for group in row_major if group not in minor_groups)]
        layouts = (_layout_of_groups(shape, group_ends, group_order) for shape in (output, source))
        options.append(NodeLayouts(*layouts))
    return options


def _elements_covered(shape: Shape) -> list[int]:
    """Return the number of elements in the dimensions up to and including each one."""
    return list(itertools.accumulate(shape, operator.mul))


def _layout_of_groups(shape: Shape, group_ends: list[int], group_order: list[int]) -> TensorLayout:
    """Return the layout that has its groups in this order from minor to major, and is row-major within each."""
    if not shape:
        return COMPILER_DEFAULT
    covered = _elements_covered(shape)

    def position(dimension: int) -> tuple[int, int]:
        if shape[dimension] == 1:
            return len(group_order), -dimension
        group = sum(end < covered[dimension] for end in group_ends)
        return group_order.index(group), -dimension

    return Layout(tuple(sorted(range(len(shape)), key=position)))


def _draw_configs(option_counts: list[int], count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `count` distinct configs as uint8 (configs, knobs), of which the first is all 0."""
    if math.prod(option_counts) <= count:
        return np.array(list(itertools.product(*map(range, option_counts))), dtype=np.uint8)
    # A dict serves as a set that keeps its order.
    configs: dict[bytes, None] = {}
    proposals = _propose_configs(np.array(option_counts), count, rng)
    while len(configs) < count:
        configs[next(proposals).astype(np.uint8).tobytes()] = None
    return np.array([np.frombuffer(config, np.uint8) for config in configs])


def _propose_configs(option_counts: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield configs without end, in an order that shows every option early. They may repeat."""
    num_knobs = len(option_counts)

    def random_mixture() -> np.ndarray:
        is_changed = rng.permutation(num_knobs) < rng.integers(min(num_knobs, 2), num_knobs + 1)
        return np.where(is_changed, rng.integers(option_counts), 0)

    yield np.zeros(num_knobs)

    # Up to half of the configs change one knob. The knobs take turns, for as long as they have unused options.
    unused = [rng.permutation(np.arange(1, num_options)).tolist() for num_options in option_counts]
    turns = []
    for turn in range(1, option_counts.max()):
        turns += [knob for knob in rng.permutation(num_knobs) if turn < option_counts[knob]]
    for knob in turns[: count // 2]:
        config = np.zeros(num_knobs, dtype=np.int64)
        config[knob] = unused[knob].pop()
        yield config

    # The first mixtures take up the options that are still unused.
    while any(unused):
        config = random_mixture()
        for knob, options in enumerate(unused):
            if options:
                config[knob] = options.pop()
        yield config

    while True:
        yield random_mixture()
