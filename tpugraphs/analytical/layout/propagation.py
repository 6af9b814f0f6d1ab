"""How a layout passes between regions through a broadcast or a reduce, which add and remove dimensions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.analytical.layout.regions import JOINS_REGION, Regions
from tpugraphs.analytical.layout.tensors import CELLS, DIMENSIONS, MINOR, SECOND
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.graph.program import Program


@dataclass(frozen=True)
class DimensionLinks:
    """Pairs of tensors, in which the *narrow* one has a subset of the *wide* one's dimensions.

    Attributes:
        narrow: (links,) node of lower rank, such as a reduce or the operand of a broadcast.
        wide: (links,) node of higher rank.
        dimensions: (links, 6) the wide tensor's dimension for each of the narrow one's.
    """

    narrow: np.ndarray
    wide: np.ndarray
    dimensions: np.ndarray

    @classmethod
    def of_reduces(cls, program: Program, rank: np.ndarray, operand_edges: np.ndarray) -> Self:
        """Link each reduce to its operand.

        Args:
            program: Any program.
            rank: (nodes + 1,) rank of each node's tensor.
            operand_edges: (2, edges) consumers and their operands.

        Returns:
            The links of the reduces whose result has at least two dimensions.
        """
        consumers, producers = operand_edges
        is_reduce = (program.node_opcode == OPCODE_IDS["reduce"]) & (rank[:-1] > 1)
        edges = np.flatnonzero(is_reduce.take(consumers))
        edges = edges[rank[producers[edges]] > rank[consumers[edges]]]
        reduces = consumers[edges]
        operands = producers[edges]

        # The list of reduced dimensions is padded with zeros. The difference of the ranks gives its length.
        listed = program.node_feat[reduces, columns.DIMENSIONS.values]
        is_listed = (rank[operands] - rank[reduces])[:, None] > DIMENSIONS
        is_reduced = ((listed[:, :, None] == DIMENSIONS) & is_listed[:, :, None]).any(axis=1)
        kept_dimensions_first = is_reduced.argsort(axis=1, kind="stable")
        return cls(reduces, operands, kept_dimensions_first)

    @classmethod
    def of_broadcasts(cls, program: Program, rank: np.ndarray, operand_edges: np.ndarray) -> Self:
        """Link each broadcast's operand to the ops that read the broadcast, in whose layout it is generated.

        Args:
            program: Any program.
            rank: (nodes + 1,) rank of each node's tensor.
            operand_edges: (2, edges) consumers and their operands.

        Returns:
            The links of the broadcasts whose operand has at least two dimensions.
        """
        opcode = program.node_opcode
        consumers, producers = operand_edges
        input_edges = np.flatnonzero((opcode == OPCODE_IDS["broadcast"]).take(consumers))
        input_edges = input_edges[rank[producers[input_edges]] > 1]
        broadcast_operand = np.full(len(opcode), -1)
        broadcast_operand[consumers[input_edges]] = producers[input_edges]

        output_edges = np.flatnonzero((broadcast_operand >= 0).take(producers))
        readers = consumers[output_edges]
        broadcasts = producers[output_edges]
        keeps_layout = JOINS_REGION[opcode[readers]] & (rank[readers] == rank[broadcasts])
        broadcasts = broadcasts[keeps_layout]
        dimensions = program.node_feat[broadcasts, columns.DIMENSIONS.values].clip(0, MAX_RANK - 1).astype(np.int64)
        return cls(broadcast_operand[broadcasts], readers[keeps_layout], dimensions)

    def select(self, rows: np.ndarray) -> Self:
        """Keep some of the links.

        Args:
            rows: The indices of the links to keep, or a mask.

        Returns:
            The selected links, in the order of `rows`.
        """
        return type(self)(self.narrow[rows], self.wide[rows], self.dimensions[rows])

    def wide_cells(self, regions: Regions) -> np.ndarray:
        """Map each cell of the narrow tensor's region to the wide one's cell that has the same two dimensions.

        Args:
            regions: The regions of the program.

        Returns:
            (links, 36) cells of the wide tensors' regions.
        """
        narrow_cells = regions.node_cells(self.narrow[:, None], np.arange(CELLS))
        minor = np.take_along_axis(self.dimensions, MINOR[narrow_cells], axis=1)
        second = np.take_along_axis(self.dimensions, SECOND[narrow_cells], axis=1)
        return regions.region_cells(self.wide[:, None], minor * MAX_RANK + second)
