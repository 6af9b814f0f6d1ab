"""The sets of tensors that the compiler gives one layout, and the tensors whose layout it cannot choose."""

from collections import defaultdict
from dataclasses import dataclass
from operator import itemgetter
from typing import Self

import numpy as np

from tpugraphs._base.arrays import components
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.tensors import (
    DIMENSIONS,
    MINOR,
    SECOND,
    UNFORCED,
    Tensors,
    cheapest,
    padding,
    pairs_among,
)
from tpugraphs.analytical.layout.traffic import GENERATED
from tpugraphs.analytical.layout.tuples import tuple_links
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import KEEPS_LAYOUT, OPCODE_IDS, opcode_mask
from tpugraphs.graph.program import Program

KEEPS = KEEPS_LAYOUT | opcode_mask("all-to-all", "collective-permute", "copy", "fft", "opt-barrier", "scatter", "sort")
_OPAQUE = opcode_mask("custom-call", "fusion")
_FROM_OUTSIDE = opcode_mask("get-tuple-element", "parameter")


@dataclass(frozen=True)
class Regions:
    """A **region** is a set of nodes that ops which keep a layout join, transposes and loops included.

    A transpose renames dimensions. So a region has dimensions of its own, to which `frames` maps each node's.
    """

    region: np.ndarray  # of each node, and of node -1
    frames: np.ndarray  # (frames, 6): the region's dimension for each of a node's
    frame: np.ndarray  # of each node
    pinned: np.ndarray  # the nodes whose layout is set from outside: arguments, results, and those of opaque ops

    @classmethod
    def of(cls, program: Program, tensors: Tensors, nesting: Nesting) -> Self:
        opcode, rank = program.node_opcode, tensors.rank
        consumers, producers = np.ascontiguousarray(program.edge_index.T)
        carries = ~nesting.is_call & ~GENERATED[opcode][producers] & (rank[producers] > 1)
        alike = carries & (rank[consumers] == rank[producers])
        keeps = alike & KEEPS[opcode][consumers]
        turns = carries & (opcode[consumers] == OPCODE_IDS["transpose"])
        links, handed_on = tuple_links(program, tensors, nesting)
        pairs = np.concatenate([consumers[keeps], links[0]]), np.concatenate([producers[keeps], links[1]])
        piece = components(pairs, len(program) + 1)
        orders = program.node_feat[consumers[turns], columns.DIMENSIONS.values].astype(np.int64)
        turned = np.maximum(rank[consumers[turns]], rank[producers[turns]])
        orders = np.where(turned[:, None] > DIMENSIONS, orders, DIMENSIONS)
        region, frames, frame = _join_transposed(
            piece.max() + 1, piece[consumers[turns]], piece[producers[turns]], orders
        )
        pinned = _pinned(program, nesting, consumers[carries], producers[carries], handed_on)
        return cls(region[piece], frames, frame[piece], np.flatnonzero(pinned & (rank[:-1] > 1)))

    def by_region(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Values for each of these nodes' six dimensions, put in the order of their regions' dimensions."""
        if len(self.frames) == 1:
            return values
        return np.take_along_axis(values, self.frames.argsort(axis=1)[self.frame[nodes]], axis=1)

    def own_cells(self, nodes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The reverse of `region_cells`, where nothing is UNFORCED."""
        own = self.frames.argsort(axis=1)
        return (own[:, MINOR] * MAX_RANK + own[:, SECOND])[self.frame[nodes], cells]

    def region_cells(self, nodes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Cells of these nodes, in their regions' dimensions."""
        if len(self.frames) == 1:
            return cells
        turned = self.frames[:, MINOR] * MAX_RANK + self.frames[:, SECOND]
        return np.where(cells == UNFORCED, UNFORCED, turned[self.frame[nodes], cells])


def _pinned(
    program: Program, nesting: Nesting, consumers: np.ndarray, producers: np.ndarray, handed_on: np.ndarray
) -> np.ndarray:
    """What comes from outside and not round a loop, what is returned, and what an opaque op reads or writes."""
    opcode = program.node_opcode
    is_result = (program.node_feat[:, columns.IS_ROOT] > 0) & nesting.in_entry
    pinned = (_FROM_OUTSIDE | _OPAQUE)[opcode]
    pinned[handed_on] = False
    takes_out = _OPAQUE[opcode] | (is_result & (opcode == OPCODE_IDS["tuple"]))
    pinned[producers[takes_out[consumers]]] = True
    return pinned | is_result


def _join_transposed(
    pieces: int, after: np.ndarray, before: np.ndarray, orders: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join the pieces on the two sides of each transpose. Returns their regions, the frames, and their frames.

    Dimension i after a transpose is dimension `order[i]` before it. Where two paths disagree, the first counts.
    """
    neighbours = defaultdict(list)
    valid = (np.sort(orders, axis=1) == DIMENSIONS).all(axis=1)
    listed = (array[valid].tolist() for array in (after, before, orders, orders.argsort(axis=1)))
    for one, other, order, inverse in zip(*listed, strict=True):
        neighbours[other].append((one, order))
        neighbours[one].append((other, inverse))
    region, frame = np.arange(pieces), np.zeros(pieces, dtype=np.int64)
    identity = tuple(range(MAX_RANK))
    numbers, reached = {identity: 0}, set[int]()
    for start in neighbours:
        waiting = [(start, identity)]
        while waiting:
            piece, mapping = waiting.pop()
            if piece not in reached:
                reached.add(piece)
                region[piece], frame[piece] = start, numbers.setdefault(mapping, len(numbers))
                waiting += [(other, itemgetter(*order)(mapping)) for other, order in neighbours[piece]]
    return region, np.array(list(numbers)), frame


def pinned_cells(tensors: Tensors, nodes: np.ndarray) -> np.ndarray:
    """The layouts that these tensors have from outside: the written one, or for row-major the least padded.

    Row-major is what a program says when it says nothing, and the compiler then picks the layout that pads least.
    """
    rank, written = tensors.rank[nodes], tensors.written[nodes]
    row_major = (rank - 1) * MAX_RANK + rank - 2
    ratios = padding(tensors.sizes[nodes], tensors.element_bytes[nodes], rank)
    least = cheapest(ratios, pairs_among(rank[:, None] > DIMENSIONS), row_major)
    return np.where((written == row_major) | (MINOR[written] == SECOND[written]), least, written)
