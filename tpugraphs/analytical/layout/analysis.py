"""Everything that the analytical model finds in a program before it looks at any config.

A **site** is a node whose layouts the analytical model prices. The sites are the configurable nodes, in the order of
`graph.knobs.node_ids`, followed by any other dots and convolutions. Whatever a config changes is charged to some site.

Each site has three tensors: its output, its input and its kernel. Arrays that have a row for each *tensor* number them
as `3 * site + OUTPUT`, `3 * site + INPUT` and `3 * site + KERNEL`. A reshape has no kernel, and node -1 stands in.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from tpugraphs._base.arrays import follow_pointers
from tpugraphs.analytical.layout.matmuls import Matmuls
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.propagation import DimensionLinks
from tpugraphs.analytical.layout.regions import Regions
from tpugraphs.analytical.layout.tensors import CELLS, DIMENSIONS, Tensors, padding
from tpugraphs.analytical.layout.traffic import Traffic
from tpugraphs.analytical.target import V3, Target
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.opcodes import MATMUL_OPCODES, OPCODE_IDS
from tpugraphs.graph.program import Program

# An npz holds no trip counts. With this one, the work in a loop outweighs that around it, but does not drown it.
UNKNOWN_TRIP_COUNT = 4


@dataclass(frozen=True)
class ProgramAnalysis:
    """The facts about a program that do not depend on a config.

    Arrays by node end with a row for node -1. The methods give dimensions and cells in the numbering of a node's
    region, which differs from the node's if the region has a transpose.

    Attributes:
        program: The program, with `exponential` in place of each elementwise op that is newer than the dataset.
        mandatory: Whether forced layouts are mandatory, and not hints.
        target: The chip.
        tensors: The shape and the written layout of each node's result.
        nesting: The computations, and how often each node runs.
        traffic: The reads and writes of HBM.
        regions: The sets of nodes that share a layout.
        site_nodes: (sites,) node id of each site.
        num_configurable: How many of the sites are configurable. They come first.
        matmuls: The tensors, dimension roles and FLOPs of each site.
        prefers_last: How to break a tie between layouts that cost the same and are not the written one. If true, the
            shape's last dimensions become the most minor, and otherwise its first.
    """

    program: Program
    mandatory: bool
    target: Target
    tensors: Tensors
    nesting: Nesting
    traffic: Traffic
    regions: Regions
    site_nodes: np.ndarray
    num_configurable: int
    matmuls: Matmuls
    prefers_last: bool = False

    @classmethod
    def of(cls, graph: LayoutGraph, target: Target = V3, unknown_trip_count: int = UNKNOWN_TRIP_COUNT) -> Self:
        """Analyse a graph's program.

        Args:
            graph: Gives the program, its configurable nodes, and whether its layouts are mandatory.
            target: The chip whose rates convert bytes and FLOPs to seconds.
            unknown_trip_count: The trip count to assume for a loop if the program does not state one.

        Returns:
            The analysis, which holds for all the graph's configs.
        """
        program = graph.program.with_known_opcodes()
        tensors = Tensors.of(program)
        nesting = Nesting.of(program, unknown_trip_count)
        configurable_nodes = graph.knobs.node_ids
        is_other_matmul = MATMUL_OPCODES[program.node_opcode]
        is_other_matmul[configurable_nodes] = False
        site_nodes = np.concatenate([configurable_nodes, np.flatnonzero(is_other_matmul)])
        return cls(
            program=program,
            mandatory=graph.mandatory,
            target=target,
            tensors=tensors,
            nesting=nesting,
            traffic=Traffic.of(program, tensors, nesting),
            regions=Regions.of(program, tensors, nesting),
            site_nodes=site_nodes,
            num_configurable=len(configurable_nodes),
            matmuls=Matmuls.of(program, tensors, site_nodes),
        )

    @cached_property
    def pass_seconds(self) -> np.ndarray:
        """(nodes + 1,) seconds to read or write each node's tensor once, without padding."""
        return self.tensors.bytes / self.target.bytes_per_second

    @cached_property
    def traffic_seconds(self) -> np.ndarray:
        """(nodes + 1,) seconds of all reads and writes of each node's tensor in one execution, without padding."""
        return self.traffic.passes(self.nesting) * self.pass_seconds

    @cached_property
    def traffic_nodes(self) -> np.ndarray:
        """The nodes whose HBM traffic depends on their layout."""
        return np.flatnonzero((self.traffic_seconds > 0) & (self.tensors.rank > 1))

    @property
    def site_runs(self) -> np.ndarray:
        """(sites,) how often each site runs in one execution of the program."""
        return self.nesting.runs[self.site_nodes]

    @property
    def fixed_seconds(self) -> float:
        """The seconds that no layout changes: the traffic of vectors, and launching the program and each kernel."""
        launches = 1 + self.nesting.runs[self.traffic.kernels].sum()
        return float(self.traffic_seconds[self.tensors.rank < 2].sum() + launches * self.target.launch_seconds)

    @cached_property
    def region(self) -> np.ndarray:
        """(nodes + 1,) each node's region, or -1. Only regions with traffic or a site's tensor get a number."""
        any_region = self.regions.region
        has_cost = np.zeros(len(any_region), dtype=bool)
        has_cost[any_region[self.traffic_nodes]] = True
        has_cost[any_region[self.matmuls.holders]] = True
        return np.where(has_cost, np.cumsum(has_cost) - 1, -1)[any_region]

    @cached_property
    def num_regions(self) -> int:
        """The number of regions that `region` counts."""
        return int(self.region.max()) + 1

    @cached_property
    def operand_edges(self) -> np.ndarray:
        """(2, edges) consumers and producers, without the edges to called computations."""
        return self.nesting.operand_edges(self.program)

    @cached_property
    def broadcast_links(self) -> DimensionLinks:
        """The links from each broadcast's operand to the ops that read the broadcast."""
        return DimensionLinks.of_broadcasts(self.program, self.tensors.rank, self.operand_edges)

    @cached_property
    def tuple_sources(self) -> np.ndarray:
        """(nodes + 1,) the op whose result each get-tuple-element takes apart. Any other node maps to itself."""
        return self._chain_starts("get-tuple-element")

    @cached_property
    def convert_sources(self) -> np.ndarray:
        """(nodes + 1,) the tensor that each chain of converts starts from. Any other node maps to itself."""
        return self._chain_starts("convert")

    @cached_property
    def is_argument(self) -> np.ndarray:
        """(nodes + 1,) whether each node is an argument of the whole program, or an element of one."""
        is_entry_parameter = (self.program.node_opcode == OPCODE_IDS["parameter"]) & self.nesting.in_entry
        return np.append(is_entry_parameter, False)[self.tuple_sources]

    def sum_by_region(self, nodes: np.ndarray, tables: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Add up the rows of the nodes that share a region.

        Args:
            nodes: (n,) node ids, none of which has the region -1.
            tables: (n, 36) a value for each node in each cell.
            weights: (n,) factors on the rows. Default: 1.

        Returns:
            (regions, 36) sums.
        """
        if not len(nodes):
            return np.zeros((self.num_regions, CELLS))
        if weights is None:
            weights = np.ones(len(nodes))
        one_entry_per_column = np.arange(len(nodes) + 1)
        membership = csc_array((weights, self.region[nodes], one_entry_per_column), (self.num_regions, len(nodes)))
        return membership @ tables

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        """Return the sizes of some nodes' tensors, in the order of their regions' dimensions.

        Args:
            nodes: (n,) node ids.

        Returns:
            float32 (n, 6) sizes, with 1 for a dimension that a tensor lacks.
        """
        return self.regions.by_region(nodes, self.tensors.sizes[nodes])

    def has_dimension(self, nodes: np.ndarray) -> np.ndarray:
        """Mark which of their regions' dimensions some nodes' tensors have.

        Args:
            nodes: (n,) node ids.

        Returns:
            (n, 6) mask.
        """
        return self.regions.by_region(nodes, self.tensors.rank[nodes, None] > DIMENSIONS)

    def padding(self, nodes: np.ndarray) -> np.ndarray:
        """Return the bytes stored per byte of data, for some nodes' tensors in each cell of their regions.

        Args:
            nodes: (n,) node ids.

        Returns:
            float32 (n, 36) ratios of at least 1.
        """
        return padding(self.sizes(nodes), self.tensors.element_bytes[nodes], self.tensors.rank[nodes])

    def written(self, nodes: np.ndarray) -> np.ndarray:
        """Return the layouts that the program's text gives some nodes.

        Args:
            nodes: (n,) node ids.

        Returns:
            (n,) cells of the nodes' regions.
        """
        return self.regions.region_cells(nodes, self.tensors.written[nodes])

    def _chain_starts(self, opcode: str) -> np.ndarray:
        """Follow each node back through ops of one opcode, to the first node that has another."""
        consumers, producers = self.operand_edges
        edges = np.flatnonzero((self.program.node_opcode == OPCODE_IDS[opcode]).take(consumers))
        previous = np.arange(len(self.program) + 1)
        previous[consumers[edges]] = producers[edges]
        return follow_pointers(previous)
