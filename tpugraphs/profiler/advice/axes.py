"""Which dimensions of a program's tensors must have one size, and which others change with it.

An **axis** is a set of dimensions, across the whole program, that must be equal. A batch of 32 and 32 channels are two
axes. Axes are the connected components of the equalities that each op implies (pairing.py).

A dimension has the **flat index** `MAX_RANK * node + dimension`, its position in a raveled (nodes, MAX_RANK) array.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tpugraphs._base.arrays import label_components, row_keys
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import COLUMNS, CONTRACTED, INPUT, KERNEL, OTHER, OUTPUT, ROWS
from tpugraphs.analytical.layout.tuples import tuple_links
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.opcodes import ELEMENTWISE, MATMUL_OPCODES, OPCODE_IDS, OPCODES
from tpugraphs.graph.program import Program
from tpugraphs.profiler.advice.pairing import MAX_SHIFT, Dimensions, Pairing, match_by_size, pair_dimensions

_ALL_EQUAL = Pairing([(dim, dim) for dim in range(MAX_RANK)])
# A pairing, and the (edges,) result nodes and (edges,) operand nodes that it holds for.
_PairedEdges = tuple[Pairing, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class AxisTie:
    """Two groups of axes that change together.

    Attributes:
        results: The axes on the side of an op's result.
        operands: The axes on the side of its operand.
        in_proportion: Whether the groups change by the same factor. If not, each has one axis, and they change by the
            same amount.
    """

    results: tuple[int, ...]
    operands: tuple[int, ...]
    in_proportion: bool


@dataclass(frozen=True)
class AxisGraph:
    """The axes of a program, and the ties between them.

    Attributes:
        of_node: (nodes + 1, 6) the axis of each dimension of each node. Axis 0 holds all dimensions of size 1 or
            beyond a tensor's rank. The last row serves the node id -1, which stands for a missing tensor.
        sizes: (axes,) the size of each axis.
        is_fixed: (axes,) whether an axis is an image's side or a loop's trip count, which are never resized.
        ties: The distinct ties, in the program's order.
    """

    of_node: np.ndarray
    sizes: np.ndarray
    is_fixed: np.ndarray
    ties: list[AxisTie]

    @classmethod
    def of(cls, program: Program, analysis: ProgramAnalysis) -> Self:
        """Find the axes of a program.

        Args:
            program: Gives the ops and their edges.
            analysis: Gives the tensors' sizes, and the roles of the dimensions of every matmul and convolution.

        Returns:
            Its axes and their ties.
        """
        sizes = analysis.tensors.sizes.astype(np.int64)
        constraints = _DimensionConstraints()
        for edges in itertools.chain(_op_edges(program, analysis, sizes), _matmul_edges(program, analysis, sizes)):
            constraints.add(*edges)
        same_tuple_element, _ = tuple_links(program, analysis.tensors, analysis.nesting)
        constraints.add(_ALL_EQUAL, *same_tuple_element)

        axis_of_dim = constraints.number_axes(sizes.ravel())
        num_axes = axis_of_dim.max() + 1
        axis_sizes = np.ones(num_axes, dtype=np.int64)
        axis_sizes[axis_of_dim] = sizes.ravel()
        is_fixed = np.zeros(num_axes, dtype=bool)
        is_fixed[axis_of_dim[np.concatenate(constraints.fixed_dims)]] = True
        return cls(axis_of_dim.reshape(sizes.shape), axis_sizes, is_fixed, constraints.axis_ties(axis_of_dim))

    def propagate_size(self, axes: Iterable[int], size: int) -> dict[int, int] | None:
        """Give some axes a new size, and follow the ties to all axes that must change with them.

        Args:
            axes: The axes to resize.
            size: Their new size.

        Returns:
            The new size of each axis that changes, or None if some tied axis cannot take the change.
        """
        tied_groups = self._tied_groups()
        new_sizes = dict.fromkeys(axes, size)
        queue = list(new_sizes)
        for axis in queue:  # Breadth first: the queue grows within the loop.
            for group, in_proportion in tied_groups[axis]:
                if new_sizes.keys().isdisjoint(group):
                    follower = self._choose_follower(axis, new_sizes[axis], group, in_proportion)
                    if follower is None:
                        return None
                    follower_axis, follower_size = follower
                    new_sizes[follower_axis] = follower_size
                    queue.append(follower_axis)
        return new_sizes

    def node_sizes(self, new_sizes: dict[int, int]) -> np.ndarray:
        """Return the sizes of every node's dimensions after some axes are resized.

        Args:
            new_sizes: The new size of each axis that changes.

        Returns:
            (nodes + 1, 6) float32 sizes.
        """
        sizes = self.sizes.astype(np.float32)
        sizes[list(new_sizes)] = list(new_sizes.values())
        return sizes[self.of_node]

    def _tied_groups(self) -> dict[int, list[tuple[tuple[int, ...], bool]]]:
        """Return, for each axis, the groups of which one axis must change with it, and whether in proportion."""
        groups = defaultdict(list)
        for tie in self.ties:
            # A part of a concatenation changes the whole, but a change of the whole does not reach the other parts.
            is_shift = abs(self.sizes[tie.results[0]] - self.sizes[tie.operands[0]]) <= MAX_SHIFT
            if tie.in_proportion or is_shift:
                for axis in tie.results:
                    groups[axis].append((tie.operands, tie.in_proportion))
            for axis in tie.operands:
                groups[axis].append((tie.results, tie.in_proportion))
        return groups

    def _choose_follower(
        self, axis: int, new_size: int, group: tuple[int, ...], in_proportion: bool
    ) -> tuple[int, int] | None:
        """Return the group's most minor axis that can take the change, such as a head's width, and its new size."""
        old_size = int(self.sizes[axis])
        for candidate in reversed(group):
            candidate_size = int(self.sizes[candidate])
            if in_proportion:
                resized, remainder = divmod(candidate_size * new_size, old_size)
            else:
                resized = candidate_size + new_size - old_size
                remainder = 0
            if resized > 0 and not remainder and not self.is_fixed[candidate]:
                return candidate, resized
        return None


class _TiedDimensions(NamedTuple):
    """One tie, at each of several edges."""

    flat_dims: np.ndarray  # (dimensions of the tie, edges), with the result's dimensions first
    num_result_dims: int
    in_proportion: bool


class _DimensionConstraints:
    """Collects the pairings of a program's edges, as relations between flat indices."""

    def __init__(self) -> None:
        self.equal_dims: list[np.ndarray] = [np.zeros((2, 0), dtype=np.int64)]  # Each is (2, pairs).
        self.fixed_dims: list[np.ndarray] = [np.zeros(0, dtype=np.int64)]
        self.tied_dims: list[_TiedDimensions] = []

    def add(self, pairing: Pairing, results: np.ndarray, operands: np.ndarray) -> None:
        """Record a pairing that holds between each node of `results` and the matching node of `operands`."""
        result_starts = MAX_RANK * results
        operand_starts = MAX_RANK * operands

        def flat_dims(result_dims: Dimensions, operand_dims: Dimensions) -> np.ndarray:
            of_results = [result_starts + dim for dim in result_dims]
            of_operands = [operand_starts + dim for dim in operand_dims]
            return np.array(of_results + of_operands)

        if pairing.equal:
            starts = np.array([result_starts, operand_starts])  # (2, edges)
            dims = np.array(pairing.equal).T  # (2, pairs)
            self.equal_dims.append((starts[:, None, :] + dims[:, :, None]).reshape(2, -1))
        for result_dim, operand_dim in pairing.fixed:
            self.fixed_dims.append(flat_dims((result_dim,), (operand_dim,)).ravel())
        for result_dims, operand_dims in pairing.scaled:
            tied = flat_dims(result_dims, operand_dims)
            self.tied_dims.append(_TiedDimensions(tied, len(result_dims), in_proportion=True))
        for result_dim, operand_dim in pairing.shifted:
            tied = flat_dims((result_dim,), (operand_dim,))
            self.tied_dims.append(_TiedDimensions(tied, 1, in_proportion=False))

    def number_axes(self, flat_sizes: np.ndarray) -> np.ndarray:
        """Return the axis of each flat index, given the size of each."""
        pairs = np.concatenate(self.equal_dims, axis=1)
        first_sizes, second_sizes = flat_sizes.take(pairs)
        first, second = pairs.compress((first_sizes == second_sizes) & (first_sizes > 1), axis=1)
        # Most dimensions have size 1, or are beyond a tensor's rank. They are all axis 0, and stay out of the search.
        is_real = flat_sizes > 1
        real_dims = np.flatnonzero(is_real)
        position_in_real = np.cumsum(is_real) - 1
        axis_of_dim = np.zeros(len(flat_sizes), dtype=np.int64)
        axis_of_dim[real_dims] = 1 + label_components(
            (position_in_real[first], position_in_real[second]), len(real_dims)
        )
        return axis_of_dim

    def axis_ties(self, axis_of_dim: np.ndarray) -> list[AxisTie]:
        """Return the distinct ties between axes, in the order of the first result that has each."""
        ordered = sorted(
            (first_dim, tuple(axes[:num_result_dims]), tuple(axes[num_result_dims:]), in_proportion)
            for flat_dims, num_result_dims, in_proportion in self.tied_dims
            for first_dim, axes in zip(flat_dims[0].tolist(), axis_of_dim[flat_dims].T.tolist(), strict=True)
        )
        distinct = dict.fromkeys(tie[1:] for tie in ordered)
        return [AxisTie(*tie) for tie in distinct]


def _distinct_rows(rows: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield each distinct row, with the indices at which it occurs."""
    if not len(rows):
        return
    keys = row_keys(rows)
    order = keys.argsort()
    group_starts = np.flatnonzero(np.diff(keys[order])) + 1
    for indices in np.split(order, group_starts):
        yield rows[indices[0]].tolist(), indices


def _op_edges(program: Program, analysis: ProgramAnalysis, sizes: np.ndarray) -> Iterator[_PairedEdges]:
    """Yield the pairings of all edges, except those of calls, of scalars, and into matmuls and convolutions."""
    rank = analysis.tensors.rank
    opcode = program.node_opcode
    results, operands = program.edge_index.T
    is_paired = (
        ~analysis.nesting.is_call & ~MATMUL_OPCODES[opcode][results] & (rank[results] > 0) & (rank[operands] > 0)
    )
    is_elementwise = ELEMENTWISE[opcode][results] & (rank[results] == rank[operands])
    yield _ALL_EQUAL, results[is_paired & is_elementwise], operands[is_paired & is_elementwise]

    # The other edges are paired once for each distinct combination of op and shapes.
    results = results[is_paired & ~is_elementwise]
    operands = operands[is_paired & ~is_elementwise]
    op_dimensions = program.node_feat[results, columns.DIMENSIONS.values].astype(np.int64)
    rows = np.column_stack(
        [sizes[results], sizes[operands], op_dimensions, opcode[results], rank[results], rank[operands]]
    )
    for (*values, opcode_id, result_rank, operand_rank), edges in _distinct_rows(rows):
        result_shape = tuple(values[:result_rank])
        operand_shape = tuple(values[MAX_RANK : MAX_RANK + operand_rank])
        pairing = pair_dimensions(OPCODES[opcode_id], result_shape, operand_shape, tuple(values[-MAX_RANK:]))
        yield pairing, results[edges], operands[edges]


def _matmul_edges(program: Program, analysis: ProgramAnalysis, sizes: np.ndarray) -> Iterator[_PairedEdges]:
    """Yield the pairings of all matmuls and convolutions, once for each distinct combination of shapes and roles."""
    sites = np.flatnonzero(MATMUL_OPCODES[program.node_opcode[analysis.site_nodes]])
    tensor_ids = analysis.matmuls.holders[sites]  # (sites, 3): the nodes of the output, the input and the kernel
    roles = analysis.matmuls.roles[sites]  # (sites, 3, 6)
    is_dot = program.node_opcode[tensor_ids[:, OUTPUT]] == OPCODE_IDS["dot"]
    rows = np.column_stack([*sizes[tensor_ids.T], *roles.swapaxes(0, 1), is_dot])
    for _, alike in _distinct_rows(rows):
        site = alike[0]
        shapes = list(map(tuple, sizes[tensor_ids[site]].tolist()))
        for pairing, first, second in _pair_matmul(shapes, roles[site].tolist(), is_dot[site]):
            yield pairing, tensor_ids[alike, first], tensor_ids[alike, second]


def _pair_matmul(shapes: list[Shape], roles: list[list[int]], is_dot: bool) -> Iterator[tuple[Pairing, int, int]]:
    """Yield the pairings of one matmul or convolution, each with the two of OUTPUT, INPUT and KERNEL that it joins."""

    def dims_with(tensor: int, role: int) -> Dimensions:
        return tuple(dim for dim in range(MAX_RANK) if roles[tensor][dim] == role and shapes[tensor][dim] > 1)

    shared_roles = [(OUTPUT, INPUT, ROWS), (OUTPUT, KERNEL, COLUMNS), (INPUT, KERNEL, CONTRACTED)]
    if is_dot:  # Its batch dimensions.
        shared_roles += [(OUTPUT, INPUT, OTHER), (OUTPUT, KERNEL, OTHER)]
    output_features = dims_with(OUTPUT, COLUMNS)
    for first, second, role in shared_roles:
        first_dims = dims_with(first, role)
        second_dims = dims_with(second, role)
        equal = match_by_size(shapes[first], first_dims, shapes[second], second_dims)
        if equal:
            yield Pairing(equal), first, second
        elif first_dims and second_dims:  # A grouped convolution.
            yield Pairing(scaled=[(first_dims, second_dims)]), first, second
        elif not is_dot and output_features and dims_with(INPUT, role):  # A depthwise convolution.
            channels = dims_with(INPUT, role)
            equal = match_by_size(shapes[OUTPUT], output_features, shapes[INPUT], channels)
            yield Pairing(equal) if equal else Pairing(scaled=[(output_features, channels)]), OUTPUT, INPUT

    # A square projection that splits the model's width into heads, with no reshape to show it.
    heads = dims_with(KERNEL, COLUMNS)
    width = dims_with(KERNEL, CONTRACTED)
    if len(heads) == 2 and len(width) == 1 and math.prod(shapes[KERNEL]) == shapes[KERNEL][width[0]] ** 2:
        yield Pairing(scaled=[(heads, width)]), KERNEL, KERNEL

    if not is_dot:  # A convolution's spatial dimensions.
        for tensor in (OUTPUT, INPUT, KERNEL):
            yield Pairing(fixed=[(dim, dim) for dim in dims_with(tensor, OTHER)]), tensor, tensor
