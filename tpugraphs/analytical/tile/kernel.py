"""A kernel as a nest of loops, and which of them cut each dimension of each tensor. No config enters here.

A config cuts one tensor, the anchor, into tiles, and a convolution's filter too. Every other tensor is cut as
its neighbours are. An axis is one dimension of the anchor, of the filter or of the convolution's input.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.analytical.tile.dataflow import KernelDataflow
from tpugraphs.graph.columns import DIMENSIONS, MAX_RANK
from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.operands import named_tensors
from tpugraphs.graph.program import ConvolutionDimensions, Node, Program, Window

# The first axis of each tensor that has axes of its own.
ANCHOR, FILTER, INPUT = 0, MAX_RANK, 2 * MAX_RANK
_MAX_SIZE = 2**31
_NO_WINDOW = Window((), (), (), (), (), (), ())

Axes = tuple[tuple[int, ...], ...]  # for each dimension of a tensor, the axes that cut it


@dataclass(frozen=True)
class View:
    """A tensor as the loops see it. Nodes with equal views are cut alike by every config."""

    shape: Shape
    order: tuple[int, ...]  # its dimensions, major to minor
    axes: Axes

    @classmethod
    def of(cls, node: Node, axes: Axes) -> Self:
        order = node.layout.minor_to_major[::-1] if node.layout else range(len(node.shape))
        return cls(tuple(min(max(size, 1), _MAX_SIZE) for size in node.shape), tuple(order), axes)

    @classmethod
    def leading(cls, node: Node, first_axis: int) -> Self:
        """The view of a tensor whose dimensions are axes themselves."""
        return cls.of(node, tuple((first_axis + dimension,) for dimension in range(len(node.shape))))

    @property
    def contracted(self) -> bool:
        """Whether it feeds the convolution, and so is needed in every pass over an output tile."""
        return any(axis >= FILTER for axes in self.axes for axis in axes)


@dataclass(frozen=True)
class Convolution:
    input_node: int
    filter_node: int
    input: View
    filter: View
    roles: ConvolutionDimensions
    window: Window
    output_spatial: tuple[int, ...]

    @classmethod
    def of(cls, program: Program, node: Node) -> Self | None:
        """None unless the node is a convolution whose dimension numbers fit its tensors."""
        roles, (_, input_node, filter_node) = node.convolution, named_tensors(program, node.id)
        if roles is None or filter_node < 0:
            return None
        views = View.leading(program.node(input_node), INPUT), View.leading(program.node(filter_node), FILTER)
        # The columns do not list the output's spatial dimensions, which are taken to be in order.
        spatial = tuple(sorted(set(range(len(node.shape))) - {roles.output_batch, roles.output_feature}))
        listed = (
            (node.shape, (roles.output_batch, roles.output_feature, *spatial)),
            (views[0].shape, (roles.input_batch, roles.input_feature, *roles.input_spatial)),
            (views[1].shape, (roles.kernel_input_feature, roles.kernel_output_feature, *roles.kernel_spatial)),
        )
        window = node.window or _NO_WINDOW
        every = list(range(len(window.size) + 2))
        if any(len(shape) != len(every) or sorted(dimensions) != every for shape, dimensions in listed):
            return None
        return cls(input_node, filter_node, *views, roles, window, spatial)


@dataclass(frozen=True)
class Kernel:
    dataflow: KernelDataflow
    anchor: View
    convolution: Convolution | None
    views: dict[int, View]  # by node, for all but scalars and tuples

    @classmethod
    def of(cls, program: Program) -> Self:
        dataflow = KernelDataflow.of(program)
        node = _anchor(dataflow)
        anchor = View.leading(node, ANCHOR) if node.shape else View((1,), (0,), ((ANCHOR,),))
        convolution = Convolution.of(program, node) if node.convolution else None
        views = {node.id: anchor} if node.shape else {}
        if convolution:
            views |= {convolution.input_node: convolution.input, convolution.filter_node: convolution.filter}
        _spread(views, dataflow, program.node_feat[:, DIMENSIONS.values])
        for apart in dataflow.nodes:
            if apart.shape and apart.id not in views:
                views[apart.id] = View.of(apart, _by_size(anchor, apart.shape))
        return cls(dataflow, anchor, convolution, views)


def _anchor(dataflow: KernelDataflow) -> Node:
    """The node whose result the output bounds tile: the convolution, a reduction's input, or the result."""
    convolutions = [node.id for node in dataflow.nodes if node.convolution]
    reduced = [source for node in dataflow.nodes if node.opcode == "reduce" for source in dataflow.sources[node.id]]
    for candidates in (convolutions, reduced, dataflow.results, range(len(dataflow.nodes))):
        if tensors := [dataflow.nodes[node] for node in candidates if dataflow.nodes[node].shape]:
            return max(tensors, key=lambda node: (math.prod(node.shape), node.id))
    return dataflow.nodes[-1]


def _spread(views: dict[int, View], dataflow: KernelDataflow, listed_dimensions: np.ndarray) -> None:
    """Give a view to each tensor that is joined to one that has a view, the nearest first."""
    links: list[list[tuple[int, Node]]] = [[] for _ in dataflow.nodes]
    for consumer, sources in zip(dataflow.nodes, dataflow.sources, strict=True):
        for source in sources:
            links[consumer.id].append((source, consumer))
            links[source].append((consumer.id, consumer))
    waiting = deque(views)
    while waiting:
        known = waiting.popleft()
        for other, consumer in links[known]:
            node = dataflow.nodes[other]
            if other in views or not node.shape:
                continue
            consumed = dataflow.nodes[known] if node is consumer else node
            pairs = _paired(consumer, consumed, listed_dimensions[consumer.id])
            if pairs is None:
                axes = _by_size(views[known], node.shape)
            else:
                partner = pairs if node is consumer else {theirs: ours for ours, theirs in pairs.items()}
                axes = tuple(
                    views[known].axes[partner[dimension]] if dimension in partner else ()
                    for dimension in range(len(node.shape))
                )
            views[other] = View.of(node, axes)
            waiting.append(other)


def _paired(consumer: Node, source: Node, listed: np.ndarray) -> dict[int, int] | None:
    """Which of the source's dimensions each of the consumer's is, or None where only their sizes can tell."""
    rank, source_rank = len(consumer.shape), len(source.shape)
    if consumer.opcode == "broadcast":
        pairs = {int(dimension): place for place, dimension in enumerate(listed[:source_rank])}
    elif consumer.opcode == "transpose":
        pairs = dict(enumerate(map(int, listed[:rank])))
    elif consumer.opcode == "reduce":
        reduced = listed[: max(source_rank - rank, 0)].tolist()
        pairs = dict(enumerate(dimension for dimension in range(source_rank) if dimension not in reduced))
    elif consumer.shape == source.shape or (rank == source_rank and consumer.opcode not in ("reshape", "bitcast")):
        return {dimension: dimension for dimension in range(rank)}
    else:
        return None
    return pairs if all(0 <= ours < rank and 0 <= theirs < source_rank for ours, theirs in pairs.items()) else None


def _by_size(known: View, shape: Shape) -> Axes:
    """Dimensions of equal size are cut alike. The largest of the rest takes the axes that are left.

    >>> _by_size(View((32, 5, 5, 256), (0, 1, 2, 3), ((0,), (1,), (2,), (3,))), (32, 6400))
    ((0,), (1, 2, 3))
    """
    left = dict(enumerate(known.shape))
    axes: list[tuple[int, ...]] = [()] * len(shape)
    unmatched = []
    for dimension, size in enumerate(shape):
        partner = next((theirs for theirs, their_size in left.items() if their_size == size), None)
        if partner is None:
            unmatched.append(dimension)
        else:
            axes[dimension] = known.axes[partner]
            del left[partner]
    if unmatched:
        axes[max(unmatched, key=shape.__getitem__)] = tuple(axis for theirs in left for axis in known.axes[theirs])
    return tuple(axes)
