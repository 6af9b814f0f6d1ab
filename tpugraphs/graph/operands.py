"""Which operand of a node is which, recovered from shapes, as an npz does not hold the order of operands."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.opcodes import ELEMENT_TYPES, ELEMENTWISE, MATMUL_OPCODES, OPCODE_IDS, opcode_mask

if TYPE_CHECKING:
    from tpugraphs.graph.program import Program

# The number of operands whose layout a config can force.
_FORCED_OPERANDS = {"convolution": 2, "dot": 2, "reshape": 1}
_IS_INTEGER_TYPE = np.array([name[0] in "su" for name, _, _ in ELEMENT_TYPES])
_ORDER_IS_IRRELEVANT = ELEMENTWISE | opcode_mask("get-tuple-element", "tuple")


@dataclass(frozen=True)
class DotDimensions:
    """The roles of the dimensions of a dot's operands. Those that are not listed are contracted.

    Attributes:
        batch: The batch dimensions of the left and of the right operand.
        free: The dimensions of the left and of the right operand that only that operand passes on to the output.
    """

    batch: tuple[tuple[int, ...], tuple[int, ...]]
    free: tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class DotDimensionNumbers:
    """A dot's operands, with their contracting and batch dimensions, as in XLA's message of this name.

    The two operands' dimensions pair up by position. The result has the batch dimensions, then the other dimensions of
    the left operand that are not contracted, and then those of the right.

    Attributes:
        lhs_node: The id of the left operand, which a layout config calls the dot's `input`.
        rhs_node: The id of the right operand, which it calls the `kernel`. Both can be the same node.
        lhs_contracting: The dimensions of the left operand that are summed over.
        rhs_contracting: Those of the right operand.
        lhs_batch: The batch dimensions of the left operand.
        rhs_batch: Those of the right operand.
        is_stated: Whether HLO states all this. Otherwise it is recovered from shapes: it fits them, but can confuse
            operands of the same shape, or dimensions of the same size.
    """

    lhs_node: int
    rhs_node: int
    lhs_contracting: tuple[int, ...]
    rhs_contracting: tuple[int, ...]
    lhs_batch: tuple[int, ...]
    rhs_batch: tuple[int, ...]
    is_stated: bool


@lru_cache(maxsize=1 << 14)
def dot_dimensions(output: Shape, left: Shape, right: Shape) -> DotDimensions | None:
    """Infer the roles of a dot's dimensions from its shapes.

    If several answers fit, the likeliest wins: leading batch dimensions, and an ordinary matmul.

    Args:
        output: The result's shape, which is the batch dimensions, then the left free ones, then the right free ones.
        left: The first operand's shape.
        right: The second operand's shape.

    Returns:
        The roles, or None if no dot has these shapes.

    Example:
        >>> dot_dimensions((8, 32, 10), (8, 32, 64), (8, 64, 10)).free
        ((1,), (2,))
        >>> dot_dimensions((32, 10), (64, 10), (32, 64)) is None
        True
    """
    for num_contracted in (*range(1, len(left) + 1), 0):
        num_batch = len(left) + len(right) - 2 * num_contracted - len(output)
        if not 0 <= num_batch <= min(len(left), len(right)) - num_contracted:
            continue
        right_start = len(left) - num_contracted
        right_free_sizes = output[right_start:]
        left_kept = _match_sizes(left, output[:right_start], last_from_end=False)
        right_kept = _match_sizes(right, output[:num_batch] + right_free_sizes, last_from_end=bool(right_free_sizes))
        if left_kept is None or right_kept is None:
            continue
        if _other_sizes(left, left_kept) == _other_sizes(right, right_kept):
            return DotDimensions(
                batch=(left_kept[:num_batch], right_kept[:num_batch]),
                free=(left_kept[num_batch:], right_kept[num_batch:]),
            )
    return None


def _match_sizes(shape: Shape, sizes: Shape, last_from_end: bool) -> tuple[int, ...] | None:
    """Find a different dimension of `shape` for each size.

    Returns:
        For each size the first dimension that fits, or with `last_from_end` the last one for the last size. None if
        some size has no match.
    """
    matched: list[int] = []
    for position, size in enumerate(sizes):
        fitting = [
            dimension for dimension in range(len(shape)) if shape[dimension] == size and dimension not in matched
        ]
        if not fitting:
            return None
        from_end = last_from_end and position == len(sizes) - 1
        matched.append(fitting[-1] if from_end else fitting[0])
    return tuple(matched)


def _other_sizes(shape: Shape, dimensions: tuple[int, ...]) -> list[int]:
    """Return the sizes of all dimensions but these, sorted."""
    return sorted(size for dimension, size in enumerate(shape) if dimension not in dimensions)


def _is_dot_swapped(output: Shape, first: Shape, second: Shape) -> bool:
    """Return whether a dot's shapes fit only if `second` is its left operand."""
    return dot_dimensions(output, first, second) is None and dot_dimensions(output, second, first) is not None


def dot_dimension_numbers(program: "Program", node: int) -> DotDimensionNumbers | None:
    """Find a dot's operands and the roles of their dimensions.

    Without HLO, the operands are those of `tensor_nodes`, and the roles those of `dot_dimensions`.

    Args:
        program: The program that the dot is in.
        node: The dot's id.

    Returns:
        What HLO states, or else what the shapes suggest. None if the dot lacks operands, if no dot has these shapes,
        or if one of them has more dimensions than an npz holds.
    """
    if program.origins:
        origin = program.origins[node]
        if len(origin.operands) < 2:
            return None
        left, right = origin.operands[:2]
        return DotDimensionNumbers(
            left, right, *origin.contracting_dimensions, *origin.batch_dimensions, is_stated=True
        )

    producers = program.producers(node).tolist()
    if not producers or not all(map(program.has_whole_shape, (node, *producers))):
        return None
    output = program.shape(node)
    left, right = producers[0], producers[-1]
    if _is_dot_swapped(output, program.shape(left), program.shape(right)):
        left, right = right, left
    left_shape = program.shape(left)
    right_shape = program.shape(right)
    roles = dot_dimensions(output, left_shape, right_shape)
    if roles is None:
        return None
    contracting = _contracting_dimensions(roles, left_shape, right_shape)
    return DotDimensionNumbers(left, right, *contracting, *roles.batch, is_stated=False)


def _contracting_dimensions(roles: DotDimensions, left: Shape, right: Shape) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return each operand's contracted dimensions: the left's in ascending order, and the right's to pair with them."""
    left_contracting, unpaired = (
        [dimension for dimension in range(len(shape)) if dimension not in batch + free]
        for shape, batch, free in zip((left, right), roles.batch, roles.free, strict=True)
    )
    right_contracting = []
    for dimension in left_contracting:
        partner = next(candidate for candidate in unpaired if right[candidate] == left[dimension])
        unpaired.remove(partner)
        right_contracting.append(partner)
    return tuple(left_contracting), tuple(right_contracting)


def tensor_nodes(program: "Program", nodes: np.ndarray) -> np.ndarray:
    """Find the nodes that hold the output, the input and the kernel of some nodes.

    This reads only what an npz holds. If the shapes fit both orders of the operands, the lower id is the input.

    Args:
        program: The program that the nodes are in.
        nodes: (nodes,) ids, usually of convolutions, dots and reshapes.

    Returns:
        int64 (nodes, 3) the ids of the node itself, of its input and of its kernel, with -1 for one that it lacks.
    """
    consumers, producers = program.edge_index.T
    start = np.searchsorted(consumers, nodes)
    stop = np.searchsorted(consumers, nodes, side="right")
    has_operands = stop > start
    # The operands with the lowest and the highest id. They are equal if a node takes one tensor twice.
    first = np.full(len(nodes), -1)
    second = np.full(len(nodes), -1)
    first[has_operands] = producers[start[has_operands]]
    second[has_operands] = producers[stop[has_operands] - 1]

    opcodes = program.node_opcode[nodes]
    is_convolution = opcodes == OPCODE_IDS["convolution"]
    is_dot = opcodes == OPCODE_IDS["dot"]
    is_swapped = np.zeros(len(nodes), dtype=bool)

    rows = program.node_feat[nodes[is_convolution]]
    first_shapes = program.node_feat[first[is_convolution], columns.SHAPE.values]
    second_shapes = program.node_feat[second[is_convolution], columns.SHAPE.values]
    fit_in_order = _convolution_fit(rows, first_shapes, second_shapes)
    fit_swapped = _convolution_fit(rows, second_shapes, first_shapes)
    is_swapped[is_convolution] = fit_swapped > fit_in_order

    for i in np.flatnonzero(is_dot):
        is_swapped[i] = _is_dot_swapped(*(program.shape(ids[i]) for ids in (nodes, first, second)))

    inputs = np.where(is_swapped, second, first)
    kernels = np.where(is_swapped, first, second)
    return np.stack([nodes, inputs, np.where(is_convolution | is_dot, kernels, -1)], axis=1)


def _convolution_fit(rows: np.ndarray, inputs: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Count the shape rules that hold for convolutions with these rows of `node_feat` and (n, 6) operand shapes."""

    def size(shapes: np.ndarray, column: int) -> np.ndarray:
        """Return each shape's size in the dimension that a column of the convolution names."""
        dimensions = rows[:, column].clip(0, columns.MAX_RANK - 1).astype(np.int64)
        return shapes[np.arange(len(rows)), dimensions]

    outputs = rows[:, columns.SHAPE.values]
    feature_groups = rows[:, columns.FEATURE_GROUP_COUNT].clip(1)
    batch_groups = rows[:, columns.BATCH_GROUP_COUNT].clip(1)
    rules = [
        size(kernels, columns.KERNEL_OUTPUT_FEATURE) == size(outputs, columns.OUTPUT_FEATURE),
        size(kernels, columns.KERNEL_INPUT_FEATURE) * feature_groups == size(inputs, columns.INPUT_FEATURE),
        size(inputs, columns.INPUT_BATCH) == size(outputs, columns.OUTPUT_BATCH) * batch_groups,
    ]
    for spatial in range(columns.KERNEL_SPATIAL.length):
        window_size = rows[:, columns.WINDOW_SIZE.start + spatial]
        rules.append(size(kernels, columns.KERNEL_SPATIAL.start + spatial) == window_size)
    return np.sum(rules, axis=0)


def named_tensors(program: "Program", node: int) -> list[int]:
    """Find the nodes that hold one node's output, input and kernel.

    Unlike `tensor_nodes`, this uses the true order of the operands if the program came from HLO.

    Args:
        program: The program that the node is in.
        node: Its id.

    Returns:
        The ids of the node itself, of its input and of its kernel, with -1 for one that it lacks.
    """
    if program.origins and program.origins[node].opcode in _FORCED_OPERANDS:
        origin = program.origins[node]
        operands = origin.operands[: _FORCED_OPERANDS[origin.opcode]]
        return [node, *operands, -1, -1][:3]
    return tensor_nodes(program, np.array([node]))[0].tolist()


def ordered_edges(program: "Program", is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List edges with each node's operands in their likely order.

    Data precedes indices, and larger tensors precede smaller ones. But the input of a matmul or convolution precedes
    its kernel, and a scatter has its table, its indices and then its updates. Elementwise ops and tuples keep the order
    of the ids.

    Args:
        program: The program, of which only what an npz holds is read.
        is_selected: bool (edges,) the rows of `edge_index` to list.

    Returns:
        The consumer and the producer of each selected edge, sorted by consumer.
    """
    consumers, producers = np.ascontiguousarray(program.edge_index.compress(is_selected, axis=0).T)
    to_sort = np.flatnonzero(~_ORDER_IS_IRRELEVANT[program.node_opcode][consumers])
    producers[to_sort] = _sort_operands(program, consumers[to_sort], producers[to_sort])
    return consumers, producers


def _sort_operands(program: "Program", consumers: np.ndarray, producers: np.ndarray) -> np.ndarray:
    """Return the producers, with those of each consumer in the order that `ordered_edges` describes."""
    node_feat = program.node_feat
    opcodes = program.node_opcode[consumers]
    # The operand with the lower priority comes first.
    is_index = _IS_INTEGER_TYPE[node_feat[producers, columns.ELEMENT_TYPE].argmax(axis=1)]
    priority = np.where(is_index, 2, 1)

    of_matmul = MATMUL_OPCODES[opcodes]
    matmul_inputs = tensor_nodes(program, consumers[of_matmul])[:, 1]
    priority[of_matmul] = np.where(producers[of_matmul] == matmul_inputs, 0, 1)

    of_scatter = opcodes == OPCODE_IDS["scatter"]
    shapes = node_feat[:, columns.SHAPE.values]
    is_table = (shapes[consumers[of_scatter]] == shapes[producers[of_scatter]]).all(axis=1)
    priority[of_scatter] = np.where(is_table, 0, np.where(is_index[of_scatter], 1, 2))

    sizes = node_feat[producers, columns.SHAPE.product]
    return producers[np.lexsort((-sizes, priority, consumers))]
