"""Which dimensions of a program's tensors are one size by necessity, and what else changes with it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tpugraphs._base.arrays import components, row_keys
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import COLUMNS, CONTRACTED, INPUT, KERNEL, OTHER, OUTPUT, PRODUCTS, ROWS
from tpugraphs.analytical.layout.tuples import tuple_links
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import ELEMENTWISE, OPCODE_IDS, OPCODES
from tpugraphs.graph.program import Program
from tpugraphs.profiler.advice.pairing import LONGEST_SHIFT, Dimensions, Pairing, matched, pairing

_ALL_EQUAL = Pairing([(dimension, dimension) for dimension in range(MAX_RANK)])


@dataclass(frozen=True)
class Tie:
    """Two lists of axes that change together: in proportion, or by the same amount."""

    results: Dimensions
    operands: Dimensions
    in_proportion: bool


@dataclass
class _Links:
    """Pairings as they apply to nodes. A **place** numbers a dimension: six times its node, plus its index."""

    equal: list[np.ndarray] = field(default_factory=lambda: [np.zeros((2, 0), dtype=np.int64)])
    fixed: list[np.ndarray] = field(default_factory=lambda: [np.zeros(0, dtype=np.int64)])
    ties: list[tuple[np.ndarray, int, bool]] = field(default_factory=list)  # places, and how many are a result's

    def add(self, found: Pairing, results: np.ndarray, operands: np.ndarray) -> None:
        results, operands = MAX_RANK * results, MAX_RANK * operands

        def places(ours: Dimensions, theirs: Dimensions) -> np.ndarray:
            sides = ((results, ours), (operands, theirs))
            return np.array([firsts + dimension for firsts, side in sides for dimension in side])

        if found.equal:
            self.equal.append(
                (np.array([results, operands])[:, None] + np.array(found.equal).T[..., None]).reshape(2, -1)
            )
        self.fixed += [places((one,), (other,)).ravel() for one, other in found.fixed]
        self.ties += [(places(ours, theirs), len(ours), True) for ours, theirs in found.scaled]
        self.ties += [(places((one,), (other,)), 1, False) for one, other in found.shifted]


@dataclass(frozen=True)
class Axes:
    """An **axis** is a set of dimensions that must be equal. A batch of 32 and 32 channels are two axes."""

    of_node: np.ndarray  # (nodes + 1, 6)
    sizes: np.ndarray  # of each axis
    fixed: np.ndarray  # of each axis: whether it is an image's side or a loop's trips, which are not followed
    ties: list[Tie]  # in the program's order

    @classmethod
    def of(cls, program: Program, analysis: ProgramAnalysis) -> Self:
        links, sizes = _Links(), analysis.tensors.sizes.astype(np.int64)
        for found in itertools.chain(_of_ops(program, analysis, sizes), _of_products(program, analysis, sizes)):
            links.add(*found)
        same_element, _ = tuple_links(program, analysis.tensors, analysis.nesting)
        links.add(_ALL_EQUAL, *same_element)
        pairs = np.concatenate(links.equal, axis=1)
        ours, theirs = sizes.take(pairs)
        first, second = pairs.compress((ours == theirs) & (ours > 1), axis=1)
        # Most places are of size 1, or beyond a tensor's rank. Those are all axis 0.
        wide, axis = np.flatnonzero(sizes > 1), np.zeros(sizes.size, dtype=np.int64)
        number = np.cumsum(sizes > 1) - 1
        axis[wide] = 1 + components((number[first], number[second]), len(wide))
        axis_sizes, fixed = np.ones(axis.max() + 1, dtype=np.int64), np.zeros(axis.max() + 1, dtype=bool)
        axis_sizes[axis], fixed[axis[np.concatenate(links.fixed)]] = sizes.ravel(), True
        ties = sorted(
            (place, tuple(tied[:split]), tuple(tied[split:]), in_proportion)
            for places, split, in_proportion in links.ties
            for place, tied in zip(places[0].tolist(), axis[places].T.tolist(), strict=True)
        )
        distinct = dict.fromkeys(tie[1:] for tie in ties)
        return cls(axis.reshape(sizes.shape), axis_sizes, fixed, list(itertools.starmap(Tie, distinct)))

    def changed(self, chosen: Iterable[int], size: int) -> dict[int, int] | None:
        """The new size of these axes and of all that follow them, or None if one of those cannot."""
        sides = defaultdict(list)
        for tie in self.ties:
            for ours, theirs in ((tie.results, tie.operands), (tie.operands, tie.results)):
                # One part of a concatenation changes the whole, but not the other parts.
                is_shift = abs(self.sizes[ours[0]] - self.sizes[theirs[0]]) <= LONGEST_SHIFT
                if tie.in_proportion or ours is tie.operands or is_shift:
                    for axis in ours:
                        sides[axis].append((theirs, tie.in_proportion))
        new = dict.fromkeys(chosen, size)
        waiting = list(new)
        for axis in waiting:
            for theirs, in_proportion in sides[axis]:
                if new.keys().isdisjoint(theirs):
                    if not (follower := self._follower(axis, new[axis], theirs, in_proportion)):
                        return None
                    new[follower[0]] = follower[1]
                    waiting.append(follower[0])
        return new

    def _follower(self, axis: int, size: int, others: Dimensions, in_proportion: bool) -> tuple[int, int] | None:
        """The most minor of the others that can take the change, such as a head's width, and its new size."""
        old = int(self.sizes[axis])
        for other in reversed(others):
            theirs = int(self.sizes[other])
            new, rest = divmod(theirs * size, old) if in_proportion else (theirs + size - old, 0)
            if new > 0 and not rest and not self.fixed[other]:
                return other, new
        return None

    def resized(self, new: dict[int, int]) -> np.ndarray:
        """Each node's sizes, with these in place of their axes'."""
        sizes = self.sizes.astype(np.float32)
        sizes[list(new)] = list(new.values())
        return sizes[self.of_node]


Paired = tuple[Pairing, np.ndarray, np.ndarray]


def _alike(rows: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
    """Each distinct row, and where it occurs."""
    keys = row_keys(rows)
    order = keys.argsort()
    for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else ():
        yield rows[members[0]].tolist(), members


def _of_ops(program: Program, analysis: ProgramAnalysis, sizes: np.ndarray) -> Iterator[Paired]:
    rank, opcode = analysis.tensors.rank, program.node_opcode
    results, operands = program.edge_index.T
    kept = ~analysis.nesting.is_call & ~PRODUCTS[opcode][results] & (rank[results] > 0) & (rank[operands] > 0)
    elementwise = ELEMENTWISE[opcode][results] & (rank[results] == rank[operands])
    yield _ALL_EQUAL, results[kept & elementwise], operands[kept & elementwise]
    results, operands = results[kept & ~elementwise], operands[kept & ~elementwise]
    listed = program.node_feat[results, columns.DIMENSIONS.values].astype(np.int64)
    rows = np.column_stack([sizes[results], sizes[operands], listed, opcode[results], rank[results], rank[operands]])
    for (*lists, op, ours, theirs), edges in _alike(rows):
        result, operand = tuple(lists[:ours]), tuple(lists[MAX_RANK:][:theirs])
        yield pairing(OPCODES[op], result, operand, tuple(lists[-MAX_RANK:])), results[edges], operands[edges]


def _of_products(program: Program, analysis: ProgramAnalysis, sizes: np.ndarray) -> Iterator[Paired]:
    sites = np.flatnonzero(PRODUCTS[program.node_opcode[analysis.site_nodes]])
    holders, roles = analysis.matmuls.holders[sites], analysis.matmuls.roles[sites]
    is_dot = program.node_opcode[holders[:, OUTPUT]] == OPCODE_IDS["dot"]
    for _, members in _alike(np.column_stack([*sizes[holders.T], *roles.swapaxes(0, 1), is_dot])):
        first = members[0]
        shapes = list(map(tuple, sizes[holders[first]].tolist()))
        for found, one, other in _product_pairings(shapes, roles[first].tolist(), is_dot[first]):
            yield found, holders[members, one], holders[members, other]


def _product_pairings(
    shapes: list[Dimensions], roles: list[list[int]], is_dot: bool
) -> Iterator[tuple[Pairing, int, int]]:
    """Pairings between two of a product's output, input and kernel."""

    def playing(tensor: int, role: int) -> Dimensions:
        return tuple(place for place in range(MAX_RANK) if roles[tensor][place] == role and shapes[tensor][place] > 1)

    shared = [(OUTPUT, INPUT, ROWS), (OUTPUT, KERNEL, COLUMNS), (INPUT, KERNEL, CONTRACTED)]
    for one, other, role in shared + [(OUTPUT, INPUT, OTHER), (OUTPUT, KERNEL, OTHER)] * bool(is_dot):
        ours, theirs = playing(one, role), playing(other, role)
        if equal := matched(shapes[one], ours, shapes[other], theirs):
            yield Pairing(equal), one, other
        elif ours and theirs:  # A grouped convolution.
            yield Pairing(scaled=[(ours, theirs)]), one, other
        elif (channels := playing(INPUT, role)) and not is_dot and playing(OUTPUT, COLUMNS):  # A depthwise one.
            equal = matched(shapes[OUTPUT], playing(OUTPUT, COLUMNS), shapes[INPUT], channels)
            yield Pairing(equal, [] if equal else [(playing(OUTPUT, COLUMNS), channels)]), OUTPUT, INPUT
    heads, width = playing(KERNEL, COLUMNS), playing(KERNEL, CONTRACTED)
    if len(heads) == 2 and len(width) == 1 and math.prod(shapes[KERNEL]) == shapes[KERNEL][width[0]] ** 2:
        # A projection that splits the model's width into heads, with no reshape to show it.
        yield Pairing(scaled=[(heads, width)]), KERNEL, KERNEL
    for tensor in () if is_dot else (OUTPUT, INPUT, KERNEL):
        yield Pairing(fixed=[(side, side) for side in playing(tensor, OTHER)]), tensor, tensor
