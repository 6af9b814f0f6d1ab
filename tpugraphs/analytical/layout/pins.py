"""The tensors whose layout is set from outside: which layout that is, and how often such a tensor is copied."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.tensors import (
    DIMENSIONS,
    MINOR,
    SECOND,
    UNFORCED,
    Tensors,
    cells_of_dimensions,
    cheapest_cells,
    padding,
)
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import OPCODE_IDS


@dataclass(frozen=True)
class Pins:
    """The **pinned** tensors: arguments, results, and what an opaque op such as a custom call reads or writes.

    A pinned tensor is copied if its region has another layout.

    Attributes:
        analysis: The program that they are in.
        nodes: (pins,) node that holds each tensor.
        cells: (pins,) layout that each has from outside, in its region's dimensions.
        runs: (pins,) how often each would be copied in one execution of the program.
    """

    analysis: ProgramAnalysis
    nodes: np.ndarray
    cells: np.ndarray
    runs: np.ndarray

    @classmethod
    def of(cls, analysis: ProgramAnalysis) -> Self:
        """Find the pinned tensors.

        Args:
            analysis: The program's regions and call structure.

        Returns:
            The pinned tensors of the regions that have a cost.
        """
        all_pinned = analysis.regions.pinned
        nodes = all_pinned[analysis.region[all_pinned] >= 0]
        cells = analysis.regions.region_cells(nodes, outside_cells(analysis, nodes))

        # What a loop carries keeps its layout between iterations, and is copied only on the way in and out.
        nesting = analysis.nesting
        opcode = analysis.program.node_opcode
        source = analysis.tuple_sources[nodes]
        caller = nesting.callers[nesting.computation[source]]
        in_loop = (caller >= 0) & (opcode[caller] == OPCODE_IDS["while"])
        is_carried = in_loop & (opcode[source] == OPCODE_IDS["parameter"])
        return cls(analysis, nodes, cells, nesting.runs[np.where(is_carried, caller, nodes)])

    @property
    def first_in_regions(self) -> np.ndarray:
        """(regions,) cell of each region's first pinned tensor, or `UNFORCED`."""
        cells = np.full(self.analysis.num_regions, UNFORCED)
        # Of several values for one index, NumPy keeps the last.
        cells[self.analysis.region[self.nodes[::-1]]] = self.cells[::-1]
        return cells

    @cached_property
    def at_sites(self) -> np.ndarray:
        """(sites, 3) cell of each site's tensor that is pinned or converted from a pinned one, or `UNFORCED`."""
        analysis = self.analysis
        cells = np.full(len(analysis.program) + 1, UNFORCED)
        cells[self.nodes] = self.cells
        return cells[analysis.convert_sources[analysis.matmuls.holders]]


def outside_cells(analysis: ProgramAnalysis, nodes: np.ndarray) -> np.ndarray:
    """Return the layouts that pinned tensors have from outside.

    The dataset's programs were saved after the layouts of their inputs had been chosen. So there, an input's written
    layout holds even if it is row-major. All other tensors follow `written_or_least_padded`.

    Args:
        analysis: The program, and whether it is a user's, with mandatory layouts.
        nodes: (n,) some of `analysis.regions.pinned`.

    Returns:
        (n,) cells in the nodes' dimensions, and not their regions'.
    """
    cells = written_or_least_padded(analysis.tensors, nodes)
    if analysis.mandatory:
        return cells
    written = analysis.tensors.written[nodes]
    is_infeed = analysis.program.node_opcode[analysis.tuple_sources[nodes]] == OPCODE_IDS["infeed"]
    keeps_written = (is_infeed | analysis.is_argument[nodes]) & (MINOR[written] != SECOND[written])
    return np.where(keeps_written, written, cells)


def written_or_least_padded(tensors: Tensors, nodes: np.ndarray) -> np.ndarray:
    """Return the written layouts of some tensors, with the least padded layout in place of row-major or of none.

    A program that specifies no layout is written as row-major, and the compiler then picks the one that pads least.

    Args:
        tensors: The tensors of all the program's nodes.
        nodes: (n,) nodes whose tensors have at least two dimensions.

    Returns:
        (n,) cells in the nodes' dimensions.
    """
    rank = tensors.rank[nodes]
    written = tensors.written[nodes]
    row_major = (rank - 1) * MAX_RANK + rank - 2
    ratios = padding(tensors.sizes[nodes], tensors.element_bytes[nodes], rank)
    least_padded = cheapest_cells(ratios, cells_of_dimensions(rank[:, None] > DIMENSIONS), row_major)
    is_unspecified = (written == row_major) | (MINOR[written] == SECOND[written])
    return np.where(is_unspecified, least_padded, written)
