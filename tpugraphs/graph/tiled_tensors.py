"""Which tensors a tile config cuts, and the size of their tiles in elements.

A config's *bounds* are in physical order, and the last two count vector registers of 8 sublanes by 128 lanes. The
config does not say which node's tensor they belong to. This file finds that node and converts the bounds, both for
users and for the analytical model. Where bounds are missing or do not fit, that model assumes a tile, and users get
None.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tpugraphs.graph.kernel_dataflow import KernelDataflow
from tpugraphs.graph.layouts import Layout, Shape
from tpugraphs.graph.operands import named_tensors
from tpugraphs.graph.padding import LANES, REGISTER_ELEMENTS, SUBLANES
from tpugraphs.graph.program import Node, Program
from tpugraphs.graph.tiles import INPUT_BOUNDS, KERNEL_BOUNDS, OUTPUT_BOUNDS


@dataclass(frozen=True)
class TensorTile:
    """One tensor of a fused kernel, and the tile that a config gives it.

    `shape`, `tile_shape` and `tile_counts` are all in logical order, as `node.shape` is.

    Attributes:
        node: The id of the node whose result is the tensor.
        shape: The tensor's size along each dimension, in elements.
        layout: The order of its dimensions in memory, from minor to major.
        tile_shape: The tile's size along each dimension, in elements and without padding, so at most `shape`. It is
            None if the config has no bounds for the tensor, and leaves its tile to the compiler.
        tile_counts: The number of tiles along each dimension, of which the last may be partial. It is None if
            `tile_shape` is.
    """

    node: int
    shape: Shape
    layout: Layout
    tile_shape: Shape | None
    tile_counts: tuple[int, ...] | None


class ConfigTiles(NamedTuple):
    """The tensors that a tile config has bounds for.

    Each is None if the fused kernel has no such tensor, or if the config's bounds do not fit it.

    Attributes:
        output: The tensor that the output bounds cut: a convolution's output, or else a reduction's input, or else the
            fused kernel's result. Of several, it is the largest.
        input: That convolution's input.
        kernel: That convolution's filter.
    """

    output: TensorTile | None
    input: TensorTile | None
    kernel: TensorTile | None


@dataclass(frozen=True, eq=False)
class TensorTiles:
    """One tensor's tile under each config of a graph.

    Attributes:
        node: The id of the node whose result is the tensor.
        shape: The tensor's logical shape.
        layout: Its layout.
        is_matched: bool (configs,) whether the config has no bounds for the tensor, or bounds that fit it.
        has_tile: bool (configs,) whether it has bounds that fit: one for each dimension, and none beyond its end.
        tile_shapes: int64 (configs, rank) each tile's size in elements, in logical order. Valid where `has_tile`.
        tile_counts: int64 (configs, rank) the number of tiles along each dimension. Valid where `has_tile`.
    """

    node: int
    shape: Shape
    layout: Layout
    is_matched: np.ndarray
    has_tile: np.ndarray
    tile_shapes: np.ndarray
    tile_counts: np.ndarray

    @classmethod
    def of(cls, program: Program, node_id: int, listed_bounds: np.ndarray) -> Self | None:
        """Apply each config's bounds to a tensor.

        Args:
            program: The program of a tile graph.
            node_id: The node whose result is the tensor.
            listed_bounds: (configs, 6) the tensor's bounds, padded with 0.

        Returns:
            The tiles, or None if the node's columns do not hold an array's whole shape and its layout.
        """
        node = program.node(node_id)
        if node.layout is None or not program.has_whole_shape(node_id) or min(node.shape) < 1:
            return None
        rank = len(node.shape)
        order = physical_order(node)
        sizes = np.array([node.shape[dimension] for dimension in order], dtype=np.float64)[:, None]
        bounds = listed_bounds[:, :rank].T  # (rank, configs)

        is_within_tensor = (bounds >= 1) & (bounds <= np.ceil(sizes / register_shape(rank)))
        has_tile = is_within_tensor.all(axis=0) & ~listed_bounds[:, rank:].any(axis=1)
        is_matched = has_tile | ~listed_bounds.any(axis=1)
        tile_shapes = bounds_to_elements(bounds, sizes, order).T.astype(np.int64)
        tile_counts = -(-np.array(node.shape) // tile_shapes)
        return cls(node.id, node.shape, node.layout, is_matched, has_tile, tile_shapes, tile_counts)

    def for_config(self, index: int) -> TensorTile | None:
        """Pick out one config's tile.

        Args:
            index: The config's index, which is not checked.

        Returns:
            The tensor and its tile, or None if the config's bounds do not fit the tensor.
        """
        if not self.is_matched[index]:
            return None
        if not self.has_tile[index]:
            return TensorTile(self.node, self.shape, self.layout, tile_shape=None, tile_counts=None)
        tile_shape = tuple(self.tile_shapes[index].tolist())
        tile_counts = tuple(self.tile_counts[index].tolist())
        return TensorTile(self.node, self.shape, self.layout, tile_shape, tile_counts)


def tiled_tensors(program: Program, config_feat: np.ndarray) -> dict[str, TensorTiles | None]:
    """Match the bounds of all configs to a fused kernel's tensors.

    Args:
        program: The program of a tile graph.
        config_feat: (configs, 24) its configs in the dataset's encoding.

    Returns:
        The tiles of "output", "input" and "kernel", with None for a tensor that is not there or cannot be read.
    """
    anchor = find_anchor(KernelDataflow.of(program))
    _, input_node, filter_node = named_tensors(program, anchor.id) if anchor.convolution else (anchor.id, -1, -1)
    nodes_and_slots = {
        "output": (anchor.id, OUTPUT_BOUNDS),
        "input": (input_node, INPUT_BOUNDS),
        "kernel": (filter_node, KERNEL_BOUNDS),
    }
    return {
        name: TensorTiles.of(program, node, config_feat[:, slots.values]) if node >= 0 else None
        for name, (node, slots) in nodes_and_slots.items()
    }


def find_anchor(dataflow: KernelDataflow) -> Node:
    """Find the anchor, which is the tensor that a config's output bounds cut.

    Args:
        dataflow: A fused kernel.

    Returns:
        The largest convolution, or else the largest input of a reduce, or else the largest result.
    """
    convolutions = [node.id for node in dataflow.nodes if node.convolution]
    reduced = [source for node in dataflow.nodes if node.opcode == "reduce" for source in dataflow.sources[node.id]]
    for candidates in (convolutions, reduced, dataflow.results, range(len(dataflow.nodes))):
        tensors = [dataflow.nodes[node] for node in candidates if dataflow.nodes[node].shape]
        if tensors:
            return max(tensors, key=lambda node: (math.prod(node.shape), node.id))
    return dataflow.nodes[-1]


def physical_order(node: Node) -> tuple[int, ...]:
    """List a tensor's dimensions in the order of its bounds.

    Args:
        node: The node whose result is the tensor. Without a layout, it counts as row-major.

    Returns:
        The logical dimensions, from major to minor.
    """
    return node.layout.minor_to_major[::-1] if node.layout else tuple(range(len(node.shape)))


def register_shape(rank: int) -> np.ndarray:
    """Return the unit of each bound, which is what one vector register holds of that dimension.

    Args:
        rank: The tensor's number of dimensions, from 1.

    Returns:
        float64 (rank, 1) elements, from major to minor. A vector fills a whole register.

    Example:
        >>> register_shape(3).ravel().tolist(), register_shape(1).ravel().tolist()
        ([1.0, 8.0, 128.0], [1024.0])
    """
    sizes = [REGISTER_ELEMENTS] if rank == 1 else [1] * (rank - 2) + [SUBLANES, LANES]
    return np.array(sizes, dtype=np.float64)[:, None]


def bounds_to_elements(bounds: np.ndarray, sizes: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
    """Convert bounds to the elements that a tile covers of each logical dimension.

    Args:
        bounds: (rank, configs) from major to minor. A bound below 1 counts as 1.
        sizes: (rank, 1) the tensor's sizes in elements, from major to minor.
        order: The logical dimensions, from major to minor.

    Returns:
        float64 (rank, configs) elements in logical order, which are at most the tensor's sizes.
    """
    physical_spans = np.minimum(np.floor(bounds).clip(1) * register_shape(len(order)), sizes)
    return physical_spans[np.argsort(order)]
