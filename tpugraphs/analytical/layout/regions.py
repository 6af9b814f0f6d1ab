"""The sets of tensors that the compiler gives one layout, and the tensors whose layout it cannot choose."""

from collections import defaultdict
from dataclasses import dataclass
from operator import itemgetter
from typing import Self

import numpy as np

from tpugraphs._base.arrays import label_components
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.tensors import DIMENSIONS, MINOR, SECOND, UNFORCED, Tensors
from tpugraphs.analytical.layout.traffic import GENERATED
from tpugraphs.analytical.layout.tuples import tuple_links
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import KEEPS_LAYOUT, OPCODE_IDS, opcode_mask
from tpugraphs.graph.program import Program

# The result of one of these has the same layout as its operands of the same rank.
JOINS_REGION = KEEPS_LAYOUT | opcode_mask(
    "all-to-all", "collective-permute", "copy", "fft", "opt-barrier", "scatter", "sort"
)
_OPAQUE = opcode_mask("custom-call", "fusion")
_FROM_OUTSIDE = opcode_mask("get-tuple-element", "parameter")


@dataclass(frozen=True)
class Regions:
    """A partition of the nodes into regions.

    A **region** is a set of nodes that are joined by ops which keep a layout, transposes and loops included. The
    compiler gives it one layout.

    A transpose renumbers dimensions. So a region has a numbering of its own, and a **frame** maps a node's dimensions
    to those of its region. Frame 0 is the identity.

    Attributes:
        region: (nodes + 1,) region of each node, and of node -1. The numbers have gaps.
        frames: (frames, 6) the region's dimension for each of a node's dimensions.
        frame: (nodes + 1,) each node's row of `frames`.
        pinned: The nodes whose layout is set from outside: arguments, results, and what opaque ops read or write.
    """

    region: np.ndarray
    frames: np.ndarray
    frame: np.ndarray
    pinned: np.ndarray

    @classmethod
    def of(cls, program: Program, tensors: Tensors, nesting: Nesting) -> Self:
        """Find the regions of a program.

        Args:
            program: Any program.
            tensors: The tensors of its nodes.
            nesting: Its call structure.

        Returns:
            The regions. A scalar or a vector is a region by itself.
        """
        opcode = program.node_opcode
        rank = tensors.rank
        consumers, producers = np.ascontiguousarray(program.edge_index.T)
        has_layout = ~nesting.is_call & ~GENERATED[opcode][producers] & (rank[producers] > 1)

        # First find the parts of regions, within which all nodes number their dimensions alike.
        keeps_layout = has_layout & (rank[consumers] == rank[producers]) & JOINS_REGION[opcode][consumers]
        same_element, traced_elements = tuple_links(program, tensors, nesting)
        joined = (
            np.concatenate([consumers[keeps_layout], same_element[0]]),
            np.concatenate([producers[keeps_layout], same_element[1]]),
        )
        part = label_components(joined, len(program) + 1)

        # Then join the parts across transposes.
        is_transposed = has_layout & (opcode[consumers] == OPCODE_IDS["transpose"])
        transposes = consumers[is_transposed]
        operands = producers[is_transposed]
        permutations = program.node_feat[transposes, columns.DIMENSIONS.values].astype(np.int64)
        permuted_rank = np.maximum(rank[transposes], rank[operands])
        permutations = np.where(permuted_rank[:, None] > DIMENSIONS, permutations, DIMENSIONS)
        region, frames, frame = _join_across_transposes(part.max() + 1, part[transposes], part[operands], permutations)

        is_pinned = _is_pinned(program, nesting, consumers[has_layout], producers[has_layout], traced_elements)
        return cls(region[part], frames, frame[part], np.flatnonzero(is_pinned & (rank[:-1] > 1)))

    def by_region(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Reorder values for each dimension, from the nodes' numbering of dimensions to their regions'.

        Args:
            nodes: (n,) node ids.
            values: (n, 6) a value for each of a node's dimensions.

        Returns:
            (n, 6) the same values, for each of the region's dimensions.
        """
        if len(self.frames) == 1:
            return values
        return np.take_along_axis(values, self.frames.argsort(axis=1)[self.frame[nodes]], axis=1)

    def region_cells(self, nodes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Convert cells from the nodes' numbering of dimensions to their regions'.

        Args:
            nodes: Node ids, in an array that broadcasts with `cells`.
            cells: A cell of each node, or `UNFORCED`, which stays as it is.

        Returns:
            The cells of the regions.
        """
        if len(self.frames) == 1:
            return cells
        converted = self.frames[:, MINOR] * MAX_RANK + self.frames[:, SECOND]
        return np.where(cells == UNFORCED, UNFORCED, converted[self.frame[nodes], cells])

    def node_cells(self, nodes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Convert cells from the regions' numbering of dimensions to the nodes', as the inverse of `region_cells`.

        Args:
            nodes: Node ids, in an array that broadcasts with `cells`.
            cells: A cell of each node's region. The result for `UNFORCED` has no meaning.

        Returns:
            The cells of the nodes.
        """
        inverse_frames = self.frames.argsort(axis=1)
        converted = inverse_frames[:, MINOR] * MAX_RANK + inverse_frames[:, SECOND]
        return converted[self.frame[nodes], cells]


def _is_pinned(
    program: Program, nesting: Nesting, consumers: np.ndarray, producers: np.ndarray, traced_elements: np.ndarray
) -> np.ndarray:
    """Mark what comes from outside and not round a loop, what is returned, and what an opaque op reads or writes."""
    opcode = program.node_opcode
    is_result = (program.node_feat[:, columns.IS_ROOT] > 0) & nesting.in_entry
    is_pinned = (_FROM_OUTSIDE | _OPAQUE)[opcode]
    is_pinned[traced_elements] = False
    pins_operands = _OPAQUE[opcode] | (is_result & (opcode == OPCODE_IDS["tuple"]))
    is_pinned[producers[pins_operands[consumers]]] = True
    return is_pinned | is_result


def _join_across_transposes(
    num_parts: int, result_parts: np.ndarray, operand_parts: np.ndarray, permutations: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join the parts on the two sides of each transpose, by a depth-first search.

    Dimension `i` of a transpose's result is dimension `permutation[i]` of its operand. Where two paths give a part
    different frames, the first one counts.

    Returns:
        The (parts,) region of each part, the (frames, 6) distinct frames, and the (parts,) frame of each part.
    """
    is_valid = (np.sort(permutations, axis=1) == DIMENSIONS).all(axis=1)
    inverses = permutations.argsort(axis=1)
    valid_rows = (array[is_valid].tolist() for array in (result_parts, operand_parts, permutations, inverses))
    neighbours = defaultdict(list)
    for result_part, operand_part, permutation, inverse in zip(*valid_rows, strict=True):
        neighbours[operand_part].append((result_part, permutation))
        neighbours[result_part].append((operand_part, inverse))

    region = np.arange(num_parts)
    frame = np.zeros(num_parts, dtype=np.int64)
    identity = tuple(range(MAX_RANK))
    frame_numbers = {identity: 0}
    visited: set[int] = set()
    for start in neighbours:
        stack = [(start, identity)]
        while stack:
            part, mapping = stack.pop()
            if part in visited:
                continue
            visited.add(part)
            region[part] = start
            frame[part] = frame_numbers.setdefault(mapping, len(frame_numbers))
            stack += [(neighbour, itemgetter(*permutation)(mapping)) for neighbour, permutation in neighbours[part]]
    return region, np.array(list(frame_numbers)), frame
