"""A program: the nodes and edges of an HLO module, as the dataset stores them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral

import numpy as np
import xxhash

from tpugraphs._base.display import some_names
from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.graph import columns
from tpugraphs.graph.details import Details, Exchange
from tpugraphs.graph.layouts import Layout, Shape
from tpugraphs.graph.opcodes import ELEMENT_TYPES, NEWER_ELEMENTWISE, OPCODE_IDS, OPCODES

MAX_TRIPS = 2**62
# In place of a digest, this and a fingerprint stand for every program that has the fingerprint.
BY_FINGERPRINT = "fingerprint-"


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
    """What HLO knows of a node and an npz does not."""

    name: str
    operands: tuple[int, ...]
    source: str = ""
    batch_dimensions: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    contracting_dimensions: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    tuple_index: int = 0  # which element a get-tuple-element takes
    called: tuple[int, ...] = ()  # the root of each computation that it calls: for a loop, the body and the condition
    scope: str = ""  # the modules that it lies in, such as Net/Conv_0
    opcode: str = ""  # as HLO names it, even where the dataset has no number for it
    details: Details = field(default_factory=Details)
    classes: str = ""  # whose `__call__` its stack passes through, such as Block/Linear; the outermost may be missing
    turn: int = 0  # in a compiled module: its place in the order in which its computation runs
    is_backward: bool = False  # whether it belongs to a gradient, or to what a gradient computes anew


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
        return type_name(self.element_type, self.shape)


def type_name(element_type: str, shape: Shape) -> str:
    return f"{element_type}[{','.join(map(str, shape))}]"


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """The arrays of a graph that do not depend on a config. In `edge_index`, [u, v] means u consumes v."""

    node_feat: np.ndarray  # float32 (nodes, 140)
    node_opcode: np.ndarray  # uint8 (nodes,)
    edge_index: np.ndarray  # int64 (edges, 2), sorted and without repeats
    node_splits: np.ndarray | None = None  # int64 (1, splits)
    origins: tuple[Origin, ...] | None = None  # one a node, where the program came from HLO
    trips: Mapping[int, int] = field(default_factory=dict)  # by `while` node, only where known
    jax_version: str | None = None  # where it was traced from a function
    # Where the arrays are one device's share of a sharded program: the fingerprint of that program as a whole.
    written_fingerprint: str | None = None
    written_trips: Mapping[int, int] | None = None  # where `with_trips` has changed them
    devices: int = 1  # that it is sharded over
    exchanges: tuple[Exchange, ...] = ()
    donated: frozenset[int] = frozenset()  # the numbers of the arguments whose memory the results may take

    def __len__(self) -> int:
        return len(self.node_opcode)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is the same for this program under any name, configs or file format, and on any mesh."""
        return self.written_fingerprint or self._array_digest

    @cached_property
    def _array_digest(self) -> str:
        digest = xxhash.xxh3_128()
        for array in (self.node_feat, self.node_opcode, self.edge_index):
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    @cached_property
    def digest(self) -> str:
        """The fingerprint with what it leaves out: trips, operands' order, dots' dimension numbers and sharding.

        Where none of those is known, as in the dataset's files, the two are equal.
        """
        if not self.trips and not self.origins:
            return self.fingerprint
        dataflow = [
            (node.operands, node.called, node.tuple_index, node.batch_dimensions, node.contracting_dimensions)
            for node in self.origins or ()
        ]
        return xxhash.xxh3_128_hexdigest(repr((self._array_digest, sorted(self.trips.items()), dataflow)).encode())

    @property
    def as_written(self) -> "Program":
        """This program before any `with_trips`."""
        return self if self.written_trips is None else self._before_trips

    @cached_property
    def _before_trips(self) -> "Program":
        return replace(self, trips=self.written_trips or {}, written_trips=None)

    def mismatch(self, jax_version: str | None) -> str:
        """Why a config made under that JAX may not fit, as the words that follow "made for another program"."""
        causes = ", or for other shapes or types"
        if self.jax_version is None or jax_version == self.jax_version:
            return causes
        theirs = f"it was made with JAX {jax_version}" if jax_version else "it may be from another JAX version"
        return (
            f"{causes}; {theirs}, and this is JAX {self.jax_version}. "
            "JAX versions can write one function as different programs: use the same version, or tune again"
        )

    @property
    def loops(self) -> list[int]:
        """The `while` nodes."""
        return np.flatnonzero(self.node_opcode == OPCODE_IDS["while"]).tolist()

    @property
    def unknown_loops(self) -> list[int]:
        """The loops whose trips are not known."""
        return [node for node in self.loops if node not in self.trips]

    def with_trips(self, trips: Mapping[int, int] | int) -> "Program":
        """This program with these loops' trips as well, or with one number for every loop."""
        loops = self.loops
        given = trips if isinstance(trips, Mapping) else dict.fromkeys(loops, trips)
        for count in given.values() if isinstance(trips, Mapping) else [trips]:
            if not isinstance(count, Integral) or isinstance(count, bool) or not 0 <= count <= MAX_TRIPS:
                raise InputError(f"a loop's trips are a whole number from 0 to 2**62, not {count!r}")
        if strangers := given.keys() - set(loops):
            known = f"the loops are {some_names(loops)}" if loops else "the program has none"
            raise InputError(f"node {strangers.pop()!r} is not a loop: {known}")
        stated = {int(node): int(count) for node, count in given.items()}
        return replace(self, trips={**self.trips, **stated}, written_trips=self.as_written.trips)

    def with_known_opcodes(self) -> "Program":
        """This program with `exponential` for each newer elementwise op, which is fused and laid out as that is."""
        unknown = np.flatnonzero(self.node_opcode == OPCODE_IDS["unknown"]).tolist()
        newer = [node for node in unknown if self.origins and self.origins[node].opcode in NEWER_ELEMENTWISE]
        if not newer:
            return self
        opcodes = self.node_opcode.copy()
        opcodes[newer] = OPCODE_IDS["exponential"]
        return replace(self, node_opcode=opcodes)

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
        if not isinstance(node, int | np.integer):
            raise wrong_kind("a node's id", node)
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
