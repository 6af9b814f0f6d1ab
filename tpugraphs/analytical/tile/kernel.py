"""A kernel as a nest of loops, and which of them cut each dimension of each tensor. No config enters here.

A config cuts one tensor into tiles, which is called the **anchor**, and it cuts a convolution's filter too. Every
other tensor is cut as its neighbours are.

An **axis** is one dimension of the anchor, of the filter or of the convolution's input. Its number is `ANCHOR`,
`FILTER` or `INPUT`, plus the number of the dimension.
"""

from collections import deque
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph.columns import DIMENSIONS, MAX_RANK
from tpugraphs.graph.kernel_dataflow import KernelDataflow
from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.operands import named_tensors
from tpugraphs.graph.program import ConvolutionDimensions, Node, Program, Window
from tpugraphs.graph.tiled_tensors import find_anchor, physical_order

# The first axis of each of the three tensors whose dimensions are axes.
ANCHOR = 0
FILTER = MAX_RANK
INPUT = 2 * MAX_RANK

_MAX_SIZE = 2**31
_NO_WINDOW = Window((), (), (), (), (), (), ())

# For each dimension of a tensor, the axes that cut it.
_AxesByDimension = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class View:
    """A tensor as the loops see it. Nodes with equal views are cut alike by every config.

    Attributes:
        shape: The size of each logical dimension.
        order: The logical dimensions in physical order, from major to minor.
        axes: For each logical dimension, the axes that cut it. With none, it stays whole.
    """

    shape: Shape
    order: tuple[int, ...]
    axes: _AxesByDimension

    @classmethod
    def of(cls, node: Node, axes: _AxesByDimension) -> Self:
        """Build the view of a node's result.

        Args:
            node: Gives the shape and the layout, which is row-major if it has none.
            axes: For each of its dimensions, the axes that cut it.

        Returns:
            The view, with each size clipped to between 1 and 2**31.
        """
        shape = tuple(min(max(size, 1), _MAX_SIZE) for size in node.shape)
        return cls(shape, physical_order(node), axes)

    @classmethod
    def with_new_axes(cls, node: Node, first_axis: int) -> Self:
        """Build the view of a tensor whose dimensions are axes themselves.

        Args:
            node: The anchor, the filter, or the convolution's input.
            first_axis: `ANCHOR`, `FILTER` or `INPUT`, to match.

        Returns:
            A view with one axis for each dimension.
        """
        return cls.of(node, tuple((first_axis + dimension,) for dimension in range(len(node.shape))))

    @property
    def feeds_convolution(self) -> bool:
        """Whether the tensor feeds the convolution, and so is needed in every pass over an output tile."""
        return any(axis >= FILTER for axes in self.axes for axis in axes)


@dataclass(frozen=True)
class Convolution:
    """The convolution whose output is a kernel's anchor.

    Attributes:
        input_node: The node that holds its input.
        filter_node: The node that holds its filter.
        input: The view of the input.
        filter: The view of the filter.
        roles: Its dimension numbers and group counts.
        window: The sizes, strides and dilations of its window.
        output_spatial: The spatial dimensions of its output.
    """

    input_node: int
    filter_node: int
    input: View
    filter: View
    roles: ConvolutionDimensions
    window: Window
    output_spatial: tuple[int, ...]

    @classmethod
    def of(cls, program: Program, node: Node) -> Self | None:
        """Describe a convolution.

        Args:
            program: The kernel's program.
            node: One of its nodes.

        Returns:
            The description, or None unless the node is a convolution whose dimension numbers fit its tensors.
        """
        roles = node.convolution
        _, input_node, filter_node = named_tensors(program, node.id)
        if roles is None or filter_node < 0:
            return None
        input_view = View.with_new_axes(program.node(input_node), INPUT)
        filter_view = View.with_new_axes(program.node(filter_node), FILTER)
        # The node features do not list the output's spatial dimensions, which are taken to be in order.
        output_spatial = tuple(sorted(set(range(len(node.shape))) - {roles.output_batch, roles.output_feature}))
        window = node.window or _NO_WINDOW

        rank = len(window.size) + 2
        for shape, dimensions in (
            (node.shape, (roles.output_batch, roles.output_feature, *output_spatial)),
            (input_view.shape, (roles.input_batch, roles.input_feature, *roles.input_spatial)),
            (filter_view.shape, (roles.kernel_input_feature, roles.kernel_output_feature, *roles.kernel_spatial)),
        ):
            if len(shape) != rank or sorted(dimensions) != list(range(rank)):
                return None
        return cls(input_node, filter_node, input_view, filter_view, roles, window, output_spatial)


@dataclass(frozen=True)
class Kernel:
    """A fused kernel, with the view of each of its tensors.

    Attributes:
        dataflow: Its graph, with fusions inlined.
        anchor: The view of the tensor that a config's output bounds cut.
        convolution: The convolution that produces the anchor, or None.
        views: The view of each node's result by node id, for all but scalars and tuples.
    """

    dataflow: KernelDataflow
    anchor: View
    convolution: Convolution | None
    views: dict[int, View]

    @classmethod
    def of(cls, program: Program) -> Self:
        """Find a kernel's anchor, and propagate its axes to the other tensors.

        Args:
            program: The program of a tile graph.

        Returns:
            The kernel, which holds for all the graph's configs.
        """
        dataflow = KernelDataflow.of(program)
        anchor_node = find_anchor(dataflow)
        views = {}
        if anchor_node.shape:
            anchor = View.with_new_axes(anchor_node, ANCHOR)
            views[anchor_node.id] = anchor
        else:
            anchor = View(shape=(1,), order=(0,), axes=((ANCHOR,),))
        convolution = Convolution.of(program, anchor_node) if anchor_node.convolution else None
        if convolution:
            views[convolution.input_node] = convolution.input
            views[convolution.filter_node] = convolution.filter

        _propagate_views(views, dataflow, program.node_feat[:, DIMENSIONS.values])
        # A tensor that no path joins to the anchor is matched to it by its sizes.
        for node in dataflow.nodes:
            if node.shape and node.id not in views:
                views[node.id] = View.of(node, _match_by_size(anchor, node.shape))
        return cls(dataflow, anchor, convolution, views)


def _propagate_views(views: dict[int, View], dataflow: KernelDataflow, listed_dimensions: np.ndarray) -> None:
    """Add to `views` each tensor that is joined to one in it, by a breadth-first search in both directions.

    `listed_dimensions` is the (nodes, 6) `dimensions` attribute of each node.
    """
    # For each node: its neighbours, each with the consuming end of their edge.
    neighbours: list[list[tuple[int, Node]]] = [[] for _ in dataflow.nodes]
    for consumer, sources in zip(dataflow.nodes, dataflow.sources, strict=True):
        for source in sources:
            neighbours[consumer.id].append((source, consumer))
            neighbours[source].append((consumer.id, consumer))

    queue = deque(views)
    while queue:
        current = queue.popleft()
        view = views[current]
        for neighbour, consumer in neighbours[current]:
            node = dataflow.nodes[neighbour]
            if neighbour in views or not node.shape:
                continue
            source_node = dataflow.nodes[current] if node is consumer else node
            mapping = _map_dimensions(consumer, source_node, listed_dimensions[consumer.id])
            if mapping is None:
                axes = _match_by_size(view, node.shape)
            else:
                if node is not consumer:
                    mapping = {source_dimension: dimension for dimension, source_dimension in mapping.items()}
                axes = tuple(
                    view.axes[mapping[dimension]] if dimension in mapping else ()
                    for dimension in range(len(node.shape))
                )
            views[neighbour] = View.of(node, axes)
            queue.append(neighbour)


def _map_dimensions(consumer: Node, source: Node, listed: np.ndarray) -> dict[int, int] | None:
    """Map the consumer's dimensions to the source's. Return None where only their sizes can tell."""
    rank = len(consumer.shape)
    source_rank = len(source.shape)
    if consumer.opcode == "broadcast":
        mapping = {int(dimension): position for position, dimension in enumerate(listed[:source_rank])}
    elif consumer.opcode == "transpose":
        mapping = dict(enumerate(map(int, listed[:rank])))
    elif consumer.opcode == "reduce":
        reduced = listed[: max(source_rank - rank, 0)].tolist()
        mapping = dict(enumerate(dimension for dimension in range(source_rank) if dimension not in reduced))
    elif consumer.shape == source.shape or (rank == source_rank and consumer.opcode not in ("reshape", "bitcast")):
        return {dimension: dimension for dimension in range(rank)}
    else:
        return None
    is_in_range = all(0 <= key < rank and 0 <= value < source_rank for key, value in mapping.items())
    return mapping if is_in_range else None


def _match_by_size(reference: View, shape: Shape) -> _AxesByDimension:
    """Return the axes of a tensor whose dimensions can be matched to those of `reference` only by their sizes.

    Dimensions of equal size are cut alike. The largest of the rest takes all the axes that are left.

    >>> _match_by_size(View((32, 5, 5, 256), (0, 1, 2, 3), ((0,), (1,), (2,), (3,))), (32, 6400))
    ((0,), (1, 2, 3))
    """
    unused_sizes = dict(enumerate(reference.shape))
    axes: list[tuple[int, ...]] = [()] * len(shape)
    unmatched = []
    for dimension, size in enumerate(shape):
        match = next((candidate for candidate, unused_size in unused_sizes.items() if unused_size == size), None)
        if match is None:
            unmatched.append(dimension)
        else:
            axes[dimension] = reference.axes[match]
            del unused_sizes[match]
    if unmatched:
        largest = max(unmatched, key=lambda dimension: shape[dimension])
        axes[largest] = tuple(axis for unused in unused_sizes for axis in reference.axes[unused])
    return tuple(axes)
