"""A program: the nodes and edges of an HLO module, as the dataset stores them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from tpugraphs.errors import InputError
from tpugraphs.graph import columns
from tpugraphs.graph.layouts import Layout, Shape
from tpugraphs.graph.opcodes import ELEMENT_TYPES, OPCODES


@dataclass(frozen=True)
class Window:
    """A sliding window, with one entry for each of its dimensions."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding_low: tuple[int, ...]
    padding_high: tuple[int, ...]
    window_dilation: tuple[int, ...]
    base_dilation: tuple[int, ...]
    reversal: tuple[bool, ...]


@dataclass(frozen=True)
class ConvolutionDimensions:
    """Which dimension of each tensor plays which part in a convolution."""

    input_batch: int
    input_feature: int
    input_spatial: tuple[int, ...]
    kernel_input_feature: int
    kernel_output_feature: int
    kernel_spatial: tuple[int, ...]
    output_batch: int
    output_feature: int
    feature_group_count: int
    batch_group_count: int


@dataclass(frozen=True)
class Origin:
    """What HLO knows of a node and an npz does not. Never a feature, so that weights carry over."""

    name: str
    operands: tuple[int, ...]
    source: str = ""
    batch_dimensions: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    contracting_dimensions: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())


@dataclass(frozen=True)
class Node:
    """One instruction. `layout` is the one written in the program, before any config."""

    id: int
    opcode: str
    element_type: str
    shape: Shape
    layout: Layout | None
    is_root: bool
    window: Window | None
    convolution: ConvolutionDimensions | None

    @property
    def type(self) -> str:
        """The result's type in XLA's notation, such as f32[32,64]."""
        return f"{self.element_type}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """The arrays of a graph that do not depend on a config. In `edge_index`, [u, v] means u consumes v."""

    node_feat: np.ndarray  # float32 (nodes, 140)
    node_opcode: np.ndarray  # uint8 (nodes,)
    edge_index: np.ndarray  # int64 (edges, 2), sorted and without repeats
    node_splits: np.ndarray | None = None  # int64 (1, splits)
    origins: tuple[Origin, ...] | None = None  # one a node, where the program came from HLO

    def __len__(self) -> int:
        return len(self.node_opcode)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is the same for this program under any name, configs or file format."""
        digest = xxhash.xxh3_128()
        for array in (self.node_feat, self.node_opcode, self.edge_index):
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def shape(self, node: int) -> Shape:
        sizes = [int(size) for size in self.node_feat[node, columns.SHAPE.values].tolist()]
        while sizes and not sizes[-1]:
            sizes.pop()
        return tuple(sizes)

    def producers(self, node: int) -> np.ndarray:
        """The nodes that this one consumes, by id: an npz has lost their order."""
        start, stop = np.searchsorted(self.edge_index[:, 0], (node, node + 1))
        return self.edge_index[start:stop, 1]

    def node(self, node: int) -> Node:
        """Decode one node's columns."""
        if not 0 <= node < len(self):
            raise InputError(f"there is no node {node}: the nodes are 0 to {len(self) - 1}")
        row, shape = self.node_feat[node], self.shape(node)
        opcode = OPCODES[self.node_opcode[node]]
        # The layout's columns pad with 0, which is also a dimension, so only the rank says where it ends.
        order = columns.LAYOUT.read(row, len(shape))
        window_rank = min(int(row[columns.REVERSED_COUNT] + row[columns.UNREVERSED_COUNT]), columns.MAX_RANK)
        return Node(
            id=int(node),
            opcode=opcode,
            element_type=ELEMENT_TYPES[int(row[columns.ELEMENT_TYPE].argmax())][0],
            shape=shape,
            layout=Layout(order) if shape and sorted(order) == list(range(len(shape))) else None,
            is_root=bool(row[columns.IS_ROOT]),
            window=_window(row, window_rank) if window_rank > 0 else None,
            convolution=_convolution(row, max(window_rank, 0)) if opcode == "convolution" else None,
        )


def _window(row: np.ndarray, rank: int) -> Window:
    return Window(
        size=columns.WINDOW_SIZE.read(row, rank),
        stride=columns.WINDOW_STRIDE.read(row, rank),
        padding_low=columns.WINDOW_PADDING_LOW.read(row, rank),
        padding_high=columns.WINDOW_PADDING_HIGH.read(row, rank),
        window_dilation=columns.WINDOW_DILATION.read(row, rank),
        base_dilation=columns.BASE_DILATION.read(row, rank),
        reversal=tuple(map(bool, columns.WINDOW_REVERSAL.read(row, rank))),
    )


def _convolution(row: np.ndarray, spatial_rank: int) -> ConvolutionDimensions:
    return ConvolutionDimensions(
        input_batch=int(row[columns.INPUT_BATCH]),
        input_feature=int(row[columns.INPUT_FEATURE]),
        input_spatial=columns.INPUT_SPATIAL.read(row, spatial_rank),
        kernel_input_feature=int(row[columns.KERNEL_INPUT_FEATURE]),
        kernel_output_feature=int(row[columns.KERNEL_OUTPUT_FEATURE]),
        kernel_spatial=columns.KERNEL_SPATIAL.read(row, spatial_rank),
        output_batch=int(row[columns.OUTPUT_BATCH]),
        output_feature=int(row[columns.OUTPUT_FEATURE]),
        feature_group_count=int(row[columns.FEATURE_GROUP_COUNT]),
        batch_group_count=int(row[columns.BATCH_GROUP_COUNT]),
    )
