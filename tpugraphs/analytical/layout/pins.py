"""The tensors whose layout is set from outside: which layout that is, and how often a copy of one is made."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.regions import pinned_cells
from tpugraphs.analytical.layout.tensors import MINOR, SECOND, UNFORCED
from tpugraphs.graph.opcodes import OPCODE_IDS


@dataclass(frozen=True)
class Pins:
    """One row for each **pinned** tensor: an argument, a result, or what an opaque op reads or writes."""

    nodes: np.ndarray
    cells: np.ndarray  # in their regions' dimensions
    runs: np.ndarray  # how often it is copied in one run of the program, if its region has another layout

    @classmethod
    def of(cls, analysis: ProgramAnalysis) -> Self:
        """Find the pinned tensors in the regions that have a cost.

        Args:
            analysis: Of the program.
        """
        nodes = analysis.regions.pinned[analysis.region[analysis.regions.pinned] >= 0]
        cells = analysis.regions.region_cells(nodes, outside_cells(analysis, nodes))
        # What a loop carries keeps its layout from trip to trip, and is copied on the way in and out.
        nesting = analysis.nesting
        opcode = analysis.program.node_opcode
        source = analysis.tuple_sources[nodes]
        caller = nesting.callers[nesting.computation[source]]
        in_a_loop = (caller >= 0) & (opcode[caller] == OPCODE_IDS["while"])
        is_carried = in_a_loop & (opcode[source] == OPCODE_IDS["parameter"])
        return cls(nodes, cells, nesting.runs[np.where(is_carried, caller, nodes)])

    def first_in_regions(self, analysis: ProgramAnalysis) -> np.ndarray:
        """The layout of each region's first pinned tensor, or UNFORCED.

        Args:
            analysis: Of the program.
        """
        first = np.full(analysis.num_regions, UNFORCED)
        first[analysis.region[self.nodes[::-1]]] = self.cells[::-1]
        return first

    def at_sites(self, analysis: ProgramAnalysis) -> np.ndarray:
        """The layout of each site's tensors that are pinned, or converted from one that is: (sites, 3), or UNFORCED.

        Args:
            analysis: Of the program.
        """
        cells = np.full(len(analysis.program) + 1, UNFORCED)
        cells[self.nodes] = self.cells
        return cells[analysis.convert_sources[analysis.matmuls.holders]]


def outside_cells(analysis: ProgramAnalysis, nodes: np.ndarray) -> np.ndarray:
    """The layouts that pinned tensors have from outside, in their own dimensions.

    The dataset's programs were saved after the layouts of their inputs had been chosen. So there, even a row-major one
    is meant.

    Args:
        analysis: Of the program.
        nodes: Some of `analysis.regions.pinned`.
    """
    cells = pinned_cells(analysis.tensors, nodes)
    if analysis.mandatory:
        return cells
    written = analysis.tensors.written[nodes]
    is_infeed = analysis.program.node_opcode[analysis.tuple_sources[nodes]] == OPCODE_IDS["infeed"]
    is_meant = (is_infeed | analysis.is_argument[nodes]) & (MINOR[written] != SECOND[written])
    return np.where(is_meant, written, cells)
