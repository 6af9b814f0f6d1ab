"""All that the physical model finds in a program before it looks at any config."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from tpugraphs._base.arrays import followed
from tpugraphs.analytical.layout.matmuls import PRODUCTS, Matmuls
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.regions import Regions
from tpugraphs.analytical.layout.tensors import CELLS, DIMENSIONS, Tensors, padding
from tpugraphs.analytical.layout.traffic import Traffic
from tpugraphs.analytical.target import V3, Target
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.graph.program import Program

# An npz holds no trip counts. With this one, the work in a loop outweighs that around it, but does not drown it.
UNKNOWN_TRIP_COUNT = 4


@dataclass(frozen=True)
class ProgramAnalysis:
    """The **sites** are where layouts cost time: the configurable nodes in their order, then any other products.

    Arrays by node end with a row for node -1. Dimensions and cells are those of a node's region.
    """

    program: Program
    mandatory: bool  # whether its layouts are mandatory, and not hints
    target: Target
    tensors: Tensors
    nesting: Nesting
    traffic: Traffic
    regions: Regions
    site_nodes: np.ndarray
    configurable: int  # how many of the sites
    matmuls: Matmuls  # of the sites
    # Of layouts that cost the same and are not the written one, that of the last dimensions wins, or else of the first.
    prefers_last: bool = False

    @classmethod
    def of(cls, graph: LayoutGraph, target: Target = V3, unknown_trip_count: int = UNKNOWN_TRIP_COUNT) -> Self:
        """Analyse a graph's program.

        Args:
            graph: Its knobs say which nodes are configurable.
            target: The chip.
            unknown_trip_count: How often a loop runs if the program does not say.
        """
        program, configurable = graph.program.with_known_opcodes(), graph.knobs.node_ids
        tensors = Tensors.of(program)
        nesting = Nesting.of(program, unknown_trip_count)
        others = PRODUCTS[program.node_opcode]
        others[configurable] = False
        sites = np.concatenate([configurable, np.flatnonzero(others)])
        traffic, regions = Traffic.of(program, tensors, nesting), Regions.of(program, tensors, nesting)
        matmuls = Matmuls.of(program, tensors, sites)
        return cls(
            program, graph.mandatory, target, tensors, nesting, traffic, regions, sites, len(configurable), matmuls
        )

    @cached_property
    def pass_seconds(self) -> np.ndarray:
        """To read or write each node's tensor once, without padding."""
        return self.tensors.bytes / self.target.bytes_per_second

    @cached_property
    def traffic_seconds(self) -> np.ndarray:
        """For all reads and writes of each node's tensor in one run of the program, without padding."""
        return self.traffic.passes(self.nesting) * self.pass_seconds

    @cached_property
    def moved(self) -> np.ndarray:
        """The nodes whose traffic depends on a layout."""
        return np.flatnonzero((self.traffic_seconds > 0) & (self.tensors.rank > 1))

    @cached_property
    def region(self) -> np.ndarray:
        """Each node's region, numbered among those that have traffic or a site's tensor, and else -1."""
        used = np.zeros(len(self.regions.region), dtype=bool)
        used[self.regions.region[self.moved]] = used[self.regions.region[self.matmuls.holders]] = True
        return np.where(used, np.cumsum(used) - 1, -1)[self.regions.region]

    @cached_property
    def num_regions(self) -> int:
        return int(self.region.max()) + 1

    @cached_property
    def operand_edges(self) -> np.ndarray:
        """(2, edges): consumers and producers, without the edges to called computations."""
        return np.compress(~self.nesting.is_call, self.program.edge_index.T, axis=1)

    @cached_property
    def tuple_sources(self) -> np.ndarray:
        """For each get-tuple-element, the op whose result it takes apart. Any other node is its own source."""
        return self._sources("get-tuple-element")

    @cached_property
    def convert_sources(self) -> np.ndarray:
        """For each convert, the tensor that its chain of converts starts from. Any other node is its own source."""
        return self._sources("convert")

    def _sources(self, opcode: str) -> np.ndarray:
        consumers, producers = self.operand_edges
        passes_on = np.flatnonzero((self.program.node_opcode == OPCODE_IDS[opcode]).take(consumers))
        sources = np.arange(len(self.program) + 1)
        sources[consumers[passes_on]] = producers[passes_on]
        return followed(sources)

    @cached_property
    def is_argument(self) -> np.ndarray:
        """Of each node: whether it is an argument of the whole program, or an element of one."""
        is_parameter = (self.program.node_opcode == OPCODE_IDS["parameter"]) & self.nesting.in_entry
        return np.append(is_parameter, False)[self.tuple_sources]

    @property
    def site_runs(self) -> np.ndarray:
        """How often each site runs in one run of the program."""
        return self.nesting.runs[self.site_nodes]

    @property
    def fixed_seconds(self) -> float:
        """What no layout bears on: the traffic of vectors, and starting the program and each kernel."""
        launches = 1 + self.nesting.runs[self.traffic.kernels].sum()
        return float(self.traffic_seconds[self.tensors.rank < 2].sum() + launches * self.target.launch_seconds)

    def sum_by_region(self, nodes: np.ndarray, tables: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Add up the rows of the nodes that share a region.

        Args:
            nodes: Each must be in a region.
            tables: (nodes, 36).
            weights: (nodes,) factors on the rows. Default: 1.

        Returns:
            (regions, 36).
        """
        if not len(nodes):
            return np.zeros((self.num_regions, CELLS))
        weights = np.ones(len(nodes)) if weights is None else weights
        members = csc_array((weights, self.region[nodes], np.arange(len(nodes) + 1)), (self.num_regions, len(nodes)))
        return members @ tables

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        return self.regions.by_region(nodes, self.tensors.sizes[nodes])

    def has_dimension(self, nodes: np.ndarray) -> np.ndarray:
        return self.regions.by_region(nodes, self.tensors.rank[nodes, None] > DIMENSIONS)

    def padding(self, nodes: np.ndarray) -> np.ndarray:
        """Bytes stored per byte of data: (nodes, 36)."""
        return padding(self.sizes(nodes), self.tensors.element_bytes[nodes], self.tensors.rank[nodes])

    def written(self, nodes: np.ndarray) -> np.ndarray:
        return self.regions.region_cells(nodes, self.tensors.written[nodes])
