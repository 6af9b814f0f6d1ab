"""Rough counts and times of a kernel under each tile config."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tpugraphs.graph.columns import ELEMENT_TYPE, MAX_RANK, SHAPE, ListColumns
from tpugraphs.graph.graphs import TileGraph
from tpugraphs.graph.opcodes import ELEMENT_BYTES, OPCODE_IDS, opcode_mask
from tpugraphs.graph.operands import tensor_nodes
from tpugraphs.graph.padding import LANES, REGISTER_ELEMENTS, SUBLANES
from tpugraphs.graph.program import ConvolutionDimensions, Node, Program
from tpugraphs.graph.tiles import INPUT_BOUNDS, KERNEL_BOUNDS, OUTPUT_BOUNDS
from tpugraphs.nn.baselines.handmade.geometry import BYTES_PER_SECOND, FLOPS_PER_SECOND, Geometry, stack_columns
from tpugraphs.nn.baselines.handmade.tensors import KERNEL

# The names of the parts of a kernel's time, as users see them. "matrix unit" is the MXU.
TIME_PARTS = ("iterations", "first and last tile", "memory", "short transfers", "matrix unit", "filter loads")

# The elements that one vector register holds of each dimension, from major to minor.
_REGISTER_SHAPE = np.array([1, 1, 1, 1, SUBLANES, LANES])
_SECONDS_PER_ITERATION = 3e-7
_SECONDS_PER_TRANSFER = 5e-9
# Of the parameters that have the shape of the tiled tensor, only this many are counted.
_MAX_PARAMETERS = 3
_NOT_TILED = opcode_mask("parameter", "constant")


@dataclass(frozen=True)
class TiledTensor:
    """One tensor and its tile under each config.

    There are always six physical dimensions, from major to minor. The last two count vector registers.

    Attributes:
        dimensions: (6,) logical dimension at each physical position, or -1 before the first.
        extent: (6,) size of the whole tensor.
        bounds: (configs, 6) size of one tile.
    """

    dimensions: np.ndarray
    extent: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, node: Node, config_feat: np.ndarray, bound_columns: ListColumns) -> Self:
        """Tile a node's result.

        Args:
            node: Gives the shape and the layout.
            config_feat: (configs, 24) tile configs in the dataset's encoding.
            bound_columns: Which bounds to apply, such as `OUTPUT_BOUNDS`.

        Returns:
            The tiled tensor. A dimension that the bounds do not reach stays whole.
        """
        dimensions, extent = _physical_dimensions(node)
        listed = config_feat[:, bound_columns.values]
        # Bounds are listed from the most major dimension on. Here they are shifted to end at the most minor one.
        list_index = np.arange(MAX_RANK) + np.count_nonzero(listed, axis=1)[:, None] - MAX_RANK
        bounds = np.where(list_index >= 0, np.take_along_axis(listed, list_index.clip(0), axis=1), np.inf)
        return cls(dimensions, extent, bounds.clip(1, extent))

    def applied_to(self, node: Node) -> Self:
        """Apply the same tiles to another tensor.

        Args:
            node: A node of the same shape, which may have another layout.

        Returns:
            That node's tensor, with the tiles rounded up to whole registers of its layout.
        """
        dimensions, extent = _physical_dimensions(node)
        position_here = (dimensions[:, None] == self.dimensions).argmax(axis=1)
        bounds = np.ceil(self.spans[:, position_here] / _REGISTER_SHAPE).clip(1, extent)
        return type(self)(dimensions, extent, bounds)

    @property
    def spans(self) -> np.ndarray:
        """(configs, 6) size of one tile in elements."""
        return self.bounds * _REGISTER_SHAPE

    @property
    def registers(self) -> np.ndarray:
        """(configs,) registers in one tile."""
        return self.bounds.prod(axis=1)

    @property
    def steps(self) -> np.ndarray:
        """(configs, 6) number of tiles along each dimension."""
        return np.ceil(self.extent / self.bounds)

    @property
    def run(self) -> np.ndarray:
        """(configs,) registers that are contiguous in HBM: from the minor end up to the first dimension that is cut."""
        is_whole_from_minor = self.bounds[:, :0:-1] == self.extent[:0:-1]
        most_minor = np.ones(len(self.bounds))
        is_contiguous = np.cumprod(np.column_stack([most_minor, is_whole_from_minor]), axis=1)[:, ::-1]
        return (self.bounds**is_contiguous).prod(axis=1)

    def positions_of(self, *dimensions: int) -> np.ndarray:
        """Mark the physical positions of some logical dimensions.

        Args:
            *dimensions: Logical dimensions, or -1 for the positions that the tensor does not use.

        Returns:
            (6,) mask.
        """
        return np.isin(self.dimensions, dimensions)


@dataclass(frozen=True)
class TileGeometry:
    """What each config makes a kernel do.

    Attributes:
        output: The tensor that the output bounds tile.
        filter: The convolution's filter, or None if the kernel has no convolution.
        iterations: (configs,) iterations of the kernel's loops.
        passes: (configs,) passes over each output tile. There are several if the filter is cut along what it contracts.
        ragged: (configs,) work done per work needed, since tiles overhang the tensors' edges.
        bytes_moved: (configs,) bytes moved between HBM and VMEM.
        transfers: (configs,) contiguous pieces that are moved.
        working_set: (configs,) bytes in VMEM during one iteration.
        rows: (configs,) registers that stream through the MXU for each piece of the filter.
        flops: (configs,) FLOPs on the MXU, with padding.
        filter_registers: (configs,) registers of the filter in one iteration.
    """

    output: TiledTensor
    filter: TiledTensor | None
    iterations: np.ndarray
    passes: np.ndarray
    ragged: np.ndarray
    bytes_moved: np.ndarray
    transfers: np.ndarray
    working_set: np.ndarray
    rows: np.ndarray
    flops: np.ndarray
    filter_registers: np.ndarray

    @classmethod
    def of(cls, graph: TileGraph) -> Self:
        """Count a kernel's work.

        Args:
            graph: A kernel and its configs.

        Returns:
            The counts under each config.
        """
        program = graph.program
        node = program.node(_tiled_node(program))
        geometry = cls._of_output(graph, node)
        filter_node = int(tensor_nodes(program, np.array([node.id]))[0, KERNEL])
        if node.convolution is None or filter_node < 0:
            return geometry
        tiled_filter = TiledTensor.of(program.node(filter_node), graph.config_feat, KERNEL_BOUNDS)
        return geometry._with_convolution(tiled_filter, node.convolution)

    @classmethod
    def _of_output(cls, graph: TileGraph, node: Node) -> Self:
        """Count the work on the tiled node and on the parameters of its shape, each of which passes through once."""
        program = graph.program
        output = TiledTensor.of(node, graph.config_feat, OUTPUT_BOUNDS)
        num_tiles = output.steps.prod(axis=1)

        shapes = program.node_feat[:, SHAPE.values]
        has_same_shape = (shapes == shapes[node.id]).all(axis=1)
        parameters = np.flatnonzero(has_same_shape & (program.node_opcode == OPCODE_IDS["parameter"]))
        tensors = [output, *(output.applied_to(program.node(parameter)) for parameter in parameters[:_MAX_PARAMETERS])]

        element_bytes = ELEMENT_BYTES[program.node_feat[node.id, ELEMENT_TYPE].argmax()]
        register_bytes = REGISTER_ELEMENTS * max(element_bytes, 1)
        # Tiles that cut through the registers of another layout fetch those again and again.
        fetched = [tensor.extent.prod() * (num_tiles / tensor.steps.prod(axis=1)).clip(1) for tensor in tensors]
        transfers = [registers / tensor.run for registers, tensor in zip(fetched, tensors, strict=True)]
        return cls(
            output=output,
            filter=None,
            iterations=num_tiles,
            passes=np.ones(graph.num_configs),
            ragged=output.registers * num_tiles / output.extent.prod(),
            bytes_moved=np.sum(fetched, axis=0) * register_bytes,
            transfers=np.sum(transfers, axis=0),
            working_set=np.sum([tensor.registers for tensor in tensors], axis=0) * register_bytes,
            rows=output.registers,
            flops=np.zeros(graph.num_configs),
            filter_registers=np.zeros(graph.num_configs),
        )

    def _with_convolution(self, tiled_filter: TiledTensor, roles: ConvolutionDimensions) -> Self:
        """Add the traffic of a convolution's input and filter, and its work on the MXU."""
        output = self.output
        is_column = output.positions_of(roles.output_feature)
        is_filter_column = tiled_filter.positions_of(roles.kernel_output_feature)
        is_contracted = tiled_filter.positions_of(roles.kernel_input_feature)
        passes = tiled_filter.steps[:, ~is_filter_column].prod(axis=1)
        iterations = self.iterations * passes

        rows = output.spans[:, ~is_column].prod(axis=1)
        width = output.spans[:, is_column].prod(axis=1)
        depth = tiled_filter.spans[:, is_contracted].prod(axis=1)
        taps = tiled_filter.bounds[:, ~is_contracted & ~is_filter_column].prod(axis=1)
        padded_depth = np.ceil(depth / LANES) * LANES
        filter_registers = padded_depth * taps * width / REGISTER_ELEMENTS

        # An output tile reads a halo of the input around itself, as wide as the filter's tile.
        is_spatial = ~is_column & ~output.positions_of(roles.output_batch, -1)
        is_window = tiled_filter.positions_of(*roles.kernel_spatial)
        halo = np.ones(len(rows))
        if is_spatial.sum() == is_window.sum():
            halo = (1 + (tiled_filter.bounds[:, is_window] - 1) / output.bounds[:, is_spatial]).prod(axis=1)
        # An element counts as 2 bytes in the input, and as 4 in the filter.
        input_bytes = 2 * rows * halo * depth
        filter_bytes = tiled_filter.registers * 4 * REGISTER_ELEMENTS
        # A filter that fits in one pass stays in VMEM while the rows go by.
        filter_loads = np.where(passes > 1, iterations, output.steps[:, is_column].prod(axis=1))
        filter_overhang = tiled_filter.bounds * tiled_filter.steps / tiled_filter.extent
        return replace(
            self,
            filter=tiled_filter,
            iterations=iterations,
            passes=passes,
            ragged=self.ragged * filter_overhang[:, ~is_filter_column].prod(axis=1),
            bytes_moved=self.bytes_moved + input_bytes * iterations + filter_bytes * filter_loads,
            transfers=self.transfers + filter_loads * tiled_filter.registers / tiled_filter.run,
            working_set=self.working_set + input_bytes + filter_bytes,
            rows=rows / SUBLANES,
            flops=2 * rows * filter_registers * REGISTER_ELEMENTS * iterations,
            filter_registers=filter_registers,
        )


def inputs_and_log_times(graph: TileGraph) -> tuple[np.ndarray, np.ndarray]:
    """Compute the hand-made inputs and times of each tile config.

    Args:
        graph: A kernel and its configs.

    Returns:
        The float32 (configs, 25) inputs, each scaled to vary by about 1, and the float32 (configs, 6) natural logs of
        the seconds of `TIME_PARTS`.
    """
    geometry = TileGeometry.of(graph)
    output = geometry.output
    seconds = [
        geometry.iterations * _SECONDS_PER_ITERATION,
        geometry.working_set / BYTES_PER_SECOND / 2,
        geometry.bytes_moved / BYTES_PER_SECOND / 2,
        geometry.transfers * _SECONDS_PER_TRANSFER,
        geometry.flops / FLOPS_PER_SECOND,
        # Loading a piece of the filter stalls the MXU for about as long as streaming 128 rows.
        geometry.iterations * geometry.filter_registers * REGISTER_ELEMENTS * 2 * LANES / FLOPS_PER_SECOND,
    ]
    time_shares = np.stack(seconds, axis=1) / np.sum(seconds, axis=0)[:, None]
    covered_share = output.bounds / output.extent
    inputs = [
        time_shares,
        np.log(geometry.iterations) / 6,
        1 / geometry.iterations,
        np.log(geometry.passes) / 3,
        geometry.passes > 1,
        np.log(geometry.ragged) * 2,
        np.log(geometry.working_set / 2**20) / 3,
        np.log(geometry.bytes_moved / output.extent.prod() / REGISTER_ELEMENTS / 4) / 3,
        np.log(geometry.rows) / 4,
        np.log1p(geometry.filter_registers) / 6,
        np.log(output.bounds[:, -2:]) / 2,
        np.log(covered_share[:, -2:]) / 2,
        np.log(covered_share[:, :-2].prod(axis=1)) / 4,
        np.log(output.run) / 4,
        np.full(graph.num_configs, geometry.filter is not None),
        np.log(graph.config_feat[:, INPUT_BOUNDS.product].clip(1)) / 6,
        graph.config_feat[:, OUTPUT_BOUNDS.product] > 0,
        graph.config_feat[:, INPUT_BOUNDS.product] > 0,
    ]
    return stack_columns(inputs), stack_columns([np.log(part + 1e-12) for part in seconds])


def _physical_dimensions(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """Return the `dimensions` and the `extent` of a `TiledTensor` for a node's result."""
    minor_to_major = node.layout.minor_to_major if node.layout else tuple(reversed(range(len(node.shape))))
    dimensions = np.array([-1] * (MAX_RANK - len(minor_to_major)) + [*reversed(minor_to_major)])
    # The appended 1 is the size of dimension -1.
    sizes = np.array([*node.shape, 1], dtype=np.float64).clip(1, 2**31)[dimensions]
    return dimensions, np.ceil(sizes / _REGISTER_SHAPE)


def _tiled_node(program: Program) -> int:
    """Return the node that the output bounds tile: the largest convolution, else input of a reduce, else result."""
    last_node = len(program) - 1
    candidates = np.flatnonzero(program.node_opcode == OPCODE_IDS["convolution"])
    if not len(candidates):
        consumers, producers = program.edge_index.T
        candidates = producers[program.node_opcode[consumers] == OPCODE_IDS["reduce"]]
    if not len(candidates):
        if program.node(last_node).shape:
            return last_node
        candidates = np.flatnonzero(~_NOT_TILED[program.node_opcode])
    if not len(candidates):
        return last_node
    elements = Geometry.of(program).sizes[:-1].astype(np.float64).prod(axis=1)
    return int(max(candidates, key=lambda node: (elements[node], node)))
