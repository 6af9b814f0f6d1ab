"""How a layout passes between regions through a broadcast or a reduce, which add and remove dimensions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.regions import KEEPS
from tpugraphs.analytical.layout.tensors import CELLS, DIMENSIONS, MINOR, SECOND
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import OPCODE_IDS


@dataclass(frozen=True)
class Links:
    """Pairs of tensors, of which the **narrow** one has some of the **wide** one's dimensions."""

    narrow: np.ndarray  # nodes
    wide: np.ndarray  # nodes
    dimensions: np.ndarray  # (links, 6): the wide tensor's dimension for each of the narrow one's

    @classmethod
    def of_reduces(cls, analysis: ProgramAnalysis) -> Self:
        """From each reduce to its operand.

        Args:
            analysis: Of the program.
        """
        rank = analysis.tensors.rank
        results, operands = analysis.operand_edges
        is_reduce = (analysis.program.node_opcode == OPCODE_IDS["reduce"]) & (rank[:-1] > 1)
        chosen = np.flatnonzero(is_reduce.take(results))
        chosen = chosen[rank[operands[chosen]] > rank[results[chosen]]]
        results, operands = results[chosen], operands[chosen]
        listed = analysis.program.node_feat[results, columns.DIMENSIONS.values]
        is_listed = (rank[operands] - rank[results])[:, None] > DIMENSIONS
        is_reduced = ((listed[:, :, None] == DIMENSIONS) & is_listed[:, :, None]).any(axis=1)
        return cls(results, operands, is_reduced.argsort(axis=1, kind="stable"))

    @classmethod
    def of_broadcasts(cls, analysis: ProgramAnalysis) -> Self:
        """From each broadcast's operand to the ops that read the broadcast, and have it made in their own layout.

        Args:
            analysis: Of the program.
        """
        rank = analysis.tensors.rank
        opcode = analysis.program.node_opcode
        consumers, producers = analysis.operand_edges
        spreads = np.flatnonzero((opcode == OPCODE_IDS["broadcast"]).take(consumers))
        spreads = spreads[rank[producers[spreads]] > 1]
        operand_of = np.full(len(opcode), -1)
        operand_of[consumers[spreads]] = producers[spreads]
        reads = np.flatnonzero((operand_of >= 0).take(producers))
        reads = reads[KEEPS[opcode[consumers[reads]]] & (rank[consumers[reads]] == rank[producers[reads]])]
        broadcasts = producers[reads]
        listed = analysis.program.node_feat[broadcasts, columns.DIMENSIONS.values]
        return cls(operand_of[broadcasts], consumers[reads], listed.clip(0, MAX_RANK - 1).astype(np.int64))

    def select(self, rows: np.ndarray) -> Self:
        """Some of the links.

        Args:
            rows: Their indices, or a mask.
        """
        return type(self)(self.narrow[rows], self.wide[rows], self.dimensions[rows])

    def wide_cells(self, analysis: ProgramAnalysis) -> np.ndarray:
        """For each cell of the narrow tensor's region, the cell of the wide one's that has the same two dimensions.

        Args:
            analysis: Of the program.

        Returns:
            (links, 36).
        """
        own = analysis.regions.own_cells(self.narrow[:, None], np.arange(CELLS))
        minor = np.take_along_axis(self.dimensions, MINOR[own], axis=1)
        second = np.take_along_axis(self.dimensions, SECOND[own], axis=1)
        return analysis.regions.region_cells(self.wide[:, None], minor * MAX_RANK + second)
