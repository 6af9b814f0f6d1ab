"""The geometry of each config over the kernel's tensors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph.columns import ELEMENT_TYPE, MAX_RANK, SHAPE, ListColumns
from tpugraphs.graph.graphs import TileGraph
from tpugraphs.graph.layouts import LANES, SUBLANES
from tpugraphs.graph.opcodes import ELEMENT_BYTES, OPCODE_IDS, opcode_mask
from tpugraphs.graph.operands import tensor_nodes
from tpugraphs.graph.program import Node, Program
from tpugraphs.graph.tiles import INPUT_BOUNDS, KERNEL_BOUNDS, OUTPUT_BOUNDS
from tpugraphs.nn.baselines.handmade.geometry import BYTES_PER_SECOND, FLOPS_PER_SECOND, Geometry, stack

# The parts of a kernel's time, as logs of seconds.
BASES = ("iterations", "first and last tile", "memory", "short transfers", "matrix unit", "filter loads")

_VECTOR = SUBLANES * LANES
_SECONDS_PER_ITERATION = 3e-7
_SECONDS_PER_TRANSFER = 5e-9
_UNITS = np.array([1, 1, 1, 1, SUBLANES, LANES])
_STREAMS = 3
_NOT_TILED = opcode_mask("parameter", "constant")


@dataclass(frozen=True)
class TiledTensor:
    """One tensor under every config. Six dimensions, major to minor; the last two count vector tiles."""

    node: Node
    dimensions: np.ndarray  # (6,): the logical dimension at each place, or -1
    extent: np.ndarray  # (6,)
    bounds: np.ndarray  # (configs, 6)

    @classmethod
    def of(cls, node: Node, config_feat: np.ndarray, part: ListColumns) -> Self:
        dimensions, extent = _places(node)
        listed = config_feat[:, part.values]
        # Bounds are listed from the most major dimension on. Here they are moved to end at the most minor.
        places = np.arange(MAX_RANK) + np.count_nonzero(listed, axis=1)[:, None] - MAX_RANK
        bounds = np.where(places >= 0, np.take_along_axis(listed, places.clip(0), axis=1), np.inf)
        return cls(node, dimensions, extent, bounds.clip(1, extent))

    def over(self, node: Node) -> Self:
        """The same tiles on a tensor of the same shape, which may have another layout."""
        dimensions, extent = _places(node)
        sizes = (self.bounds * _UNITS)[:, (dimensions[:, None] == self.dimensions).argmax(axis=1)]
        return type(self)(node, dimensions, extent, np.ceil(sizes / _UNITS).clip(1, extent))

    @property
    def steps(self) -> np.ndarray:
        return np.ceil(self.extent / self.bounds)

    @property
    def run(self) -> np.ndarray:
        """Vector tiles that lie in a row in memory: from the minor end up to the first dimension that is cut."""
        whole = self.bounds[:, :0:-1] == self.extent[:0:-1]
        joined = np.cumprod(np.c_[np.ones(len(whole)), whole], axis=1)[:, ::-1]
        return (self.bounds**joined).prod(axis=1)

    def at(self, *dimensions: int) -> np.ndarray:
        """A mask of the places of these logical dimensions."""
        return np.isin(self.dimensions, dimensions)


def _places(node: Node) -> tuple[np.ndarray, np.ndarray]:
    order = node.layout.minor_to_major if node.layout else tuple(reversed(range(len(node.shape))))
    dimensions = np.array([-1] * (MAX_RANK - len(order)) + [*reversed(order)])
    return dimensions, np.ceil(np.array([*node.shape, 1], dtype=np.float64).clip(1, 2**31)[dimensions] / _UNITS)


def tiled_node(program: Program) -> int:
    """The node whose result the output bounds tile: the convolution, a reduction's input, or the result."""
    elements = Geometry.of(program).sizes[:-1].astype(np.float64).prod(axis=1)
    candidates = np.flatnonzero(program.node_opcode == OPCODE_IDS["convolution"])
    if not len(candidates):
        consumers, producers = program.edge_index.T
        candidates = producers[program.node_opcode[consumers] == OPCODE_IDS["reduce"]]
    if not len(candidates):
        roots = [node for node in map(program.node, range(len(program))[-1:]) if node.shape]
        candidates = np.array([roots[0].id]) if roots else np.flatnonzero(~_NOT_TILED[program.node_opcode])
    if not len(candidates):
        return len(program) - 1
    return int(max(candidates, key=lambda node: (elements[node], node)))


@dataclass(frozen=True)
class TileGeometry:
    """What each config makes the kernel do. Every array has one value a config."""

    output: TiledTensor
    kernel: TiledTensor | None
    iterations: np.ndarray
    passes: np.ndarray  # over each output tile, as the filter is cut along what it contracts
    ragged: np.ndarray  # work done per work needed, as tiles overhang the tensor's edges
    bytes_moved: np.ndarray
    transfers: np.ndarray  # of contiguous pieces
    working_set: np.ndarray  # bytes in one iteration
    rows: np.ndarray  # vector tiles streamed through the matrix unit for each piece of the filter
    flops: np.ndarray
    filter_tiles: np.ndarray  # vector tiles of the filter in one iteration

    @classmethod
    def of(cls, graph: TileGraph) -> Self:
        program = graph.program
        node = program.node(tiled_node(program))
        output = TiledTensor.of(node, graph.config_feat, OUTPUT_BOUNDS)
        tile, tiles = output.bounds.prod(axis=1), output.steps.prod(axis=1)
        ones = np.ones(graph.num_configs)
        ragged = tile * tiles / output.extent.prod()
        # The result, and each parameter of its shape, passes through once.
        shapes = program.node_feat[:, SHAPE.values]
        alike = (shapes == shapes[node.id]).all(axis=1) & (program.node_opcode == OPCODE_IDS["parameter"])
        streams = [output, *(output.over(program.node(it)) for it in np.flatnonzero(alike)[:_STREAMS])]
        vector_bytes = _VECTOR * max(ELEMENT_BYTES[program.node_feat[node.id, ELEMENT_TYPE].argmax()], 1)
        # Tiles that cut through the vector tiles of another layout fetch those again and again.
        fetched = [it.extent.prod() * (tiles / it.steps.prod(axis=1)).clip(1) for it in streams]
        moved = np.sum(fetched, axis=0) * vector_bytes
        held = np.sum([it.bounds.prod(axis=1) for it in streams], axis=0) * vector_bytes
        transfers = np.sum([count / it.run for count, it in zip(fetched, streams, strict=True)], axis=0)
        filter_node = int(tensor_nodes(program, np.array([node.id]))[0, 2])
        if node.convolution is None or filter_node < 0:
            return cls(output, None, tiles, ones, ragged, moved, transfers, held, tile, 0 * ones, 0 * ones)

        roles = node.convolution
        kernel = TiledTensor.of(program.node(filter_node), graph.config_feat, KERNEL_BOUNDS)
        columns, filter_columns = output.at(roles.output_feature), kernel.at(roles.kernel_output_feature)
        passes = kernel.steps[:, ~filter_columns].prod(axis=1)
        iterations = tiles * passes
        rows = (output.bounds * _UNITS)[:, ~columns].prod(axis=1)
        width = (output.bounds * _UNITS)[:, columns].prod(axis=1)
        contracted = kernel.at(roles.kernel_input_feature)
        depth = np.ceil((kernel.bounds * _UNITS)[:, contracted].prod(axis=1) / LANES) * LANES
        taps = kernel.bounds[:, ~contracted & ~filter_columns]
        filter_tiles = depth * taps.prod(axis=1) * width / _VECTOR

        # An output tile reads a halo of the input around itself, as wide as the piece of the filter.
        spatial = ~columns & ~output.at(roles.output_batch, -1)
        window = kernel.at(*roles.kernel_spatial)
        halo = ones
        if spatial.sum() == window.sum():
            halo = (1 + (kernel.bounds[:, window] - 1) / output.bounds[:, spatial]).prod(axis=1)
        input_bytes = 2 * rows * halo * (kernel.bounds * _UNITS)[:, contracted].prod(axis=1)
        filter_bytes = kernel.bounds.prod(axis=1) * 4 * _VECTOR
        # A filter that fits in one pass stays in vector memory while the rows go by.
        filter_loads = np.where(passes > 1, iterations, output.steps[:, columns].prod(axis=1))
        return cls(
            output=output,
            kernel=kernel,
            iterations=iterations,
            passes=passes,
            ragged=ragged * (kernel.bounds * kernel.steps / kernel.extent)[:, ~filter_columns].prod(axis=1),
            bytes_moved=moved + input_bytes * iterations + filter_bytes * filter_loads,
            transfers=transfers + filter_loads * kernel.bounds.prod(axis=1) / kernel.run,
            working_set=held + input_bytes + filter_bytes,
            rows=rows / SUBLANES,
            flops=2 * rows * filter_tiles * _VECTOR * iterations,
            filter_tiles=filter_tiles,
        )


def config_columns(graph: TileGraph) -> tuple[np.ndarray, np.ndarray]:
    """For each config, some facts of its geometry, and the logs of the seconds of `BASES`."""
    it = TileGeometry.of(graph)
    output, kernel = it.output, it.kernel
    seconds = [
        it.iterations * _SECONDS_PER_ITERATION,
        it.working_set / BYTES_PER_SECOND / 2,
        it.bytes_moved / BYTES_PER_SECOND / 2,
        it.transfers * _SECONDS_PER_TRANSFER,
        it.flops / FLOPS_PER_SECOND,
        # Loading a piece of the filter stalls the matrix unit about as long as streaming 128 rows.
        it.iterations * it.filter_tiles * _VECTOR * 2 * LANES / FLOPS_PER_SECOND,
    ]
    shares = np.stack(seconds, axis=1) / np.sum(seconds, axis=0)[:, None]
    covered = output.bounds / output.extent
    given = [graph.config_feat[:, part.product] > 0 for part in (OUTPUT_BOUNDS, INPUT_BOUNDS)]
    features = [
        shares,
        np.log(it.iterations) / 6,
        1 / it.iterations,
        np.log(it.passes) / 3,
        it.passes > 1,
        np.log(it.ragged) * 2,
        np.log(it.working_set / 2**20) / 3,
        np.log(it.bytes_moved / output.extent.prod() / _VECTOR / 4) / 3,
        np.log(it.rows) / 4,
        np.log1p(it.filter_tiles) / 6,
        np.log(output.bounds[:, -2:]) / 2,
        np.log(covered[:, -2:]) / 2,
        np.log(covered[:, :-2].prod(axis=1)) / 4,
        np.log(output.run) / 4,
        np.full(graph.num_configs, kernel is not None),
        np.log(graph.config_feat[:, INPUT_BOUNDS.product].clip(1)) / 6,
        *given,
    ]
    return stack(features), stack([np.log(part + 1e-12) for part in seconds])
