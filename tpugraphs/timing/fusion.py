"""Which ops run together as one kernel, as the compiler would fuse them.

An op joins its readers' loop if they are all in one. A loop that several read is computed anew in each, if that moves
less than storing it. Then a loop joins the kernel that makes its input, or another that reads the same.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tpugraphs.arrays import row_keys
from tpugraphs.graph import columns
from tpugraphs.timing.counts import Role
from tpugraphs.timing.grouping import Grouping, Loop
from tpugraphs.timing.reads import Reads
from tpugraphs.timing.wiring import Wiring

# On every chip, a vector op on an element takes about as long as moving this much of a byte.
_BYTES_AN_OP = 0.2
# How a reader can take in an operand: as part of its own loop, only by computing it anew, or not at all.
_INLINE, _REPEAT, _STORED = range(3)
# In place of a loop, while none is known: nothing reads the op, or it ends a loop, or so far it is only returned.
_UNREAD, _SHARED, _RETURNED = -1, -2, -3


class Members(NamedTuple):
    """A pair for each op of each kernel. An op that is computed anew is in several."""

    kernel: np.ndarray
    node: np.ndarray
    leads: np.ndarray  # for each kernel, in the order in which they run: the op that it is named after


def fuse(wiring: Wiring, reads: Reads, value_bytes: np.ndarray, vector_ops: np.ndarray) -> Members:
    """`vector_ops` counts each node's ops on single elements."""
    if wiring.is_compiled:
        return _as_compiled(wiring)
    makers = np.where(wiring.is_one_of("parameter", "constant")[wiring.holder], -1, wiring.holder)
    home, is_stored = _homes(wiring, reads, _manners(wiring, reads), makers)
    loops = _loops(wiring, home, is_stored, value_bytes, vector_ops)
    for root, value, size, in_step in _inputs(wiring, reads, home, value_bytes, makers):
        loops[root].read(value, size, in_step, loops.get(value))
    grouping = Grouping(loops, makers.tolist())
    for loop in list(loops.values()):
        grouping.place(loop)
    return _members(list(grouping.loops.values()), home)


def _as_compiled(wiring: Wiring) -> Members:
    nodes = np.flatnonzero(~wiring.has_role(Role.NAME, Role.VIEW) & (wiring.runs > 0))
    leads, kernel = np.unique(wiring.fusion[nodes], return_inverse=True)
    return Members(kernel, nodes, leads)


def _manners(wiring: Wiring, reads: Reads) -> np.ndarray:
    """For each edge. What a product reads is computed once for each of its tiles, so it is no part of its loop."""
    consumers = wiring.consumers
    manner = np.where(wiring.has_role(Role.MAP, Role.REDUCE, Role.UPDATE)[consumers], _INLINE, _STORED)
    manner[wiring.role[consumers] == Role.PRODUCT] = _REPEAT
    manner[reads.is_partial | reads.is_indirect] = _STORED
    return manner


def _homes(wiring: Wiring, reads: Reads, manner: np.ndarray, makers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the root of its loop, or _UNREAD where it never runs; and whether it has to be stored."""
    is_needed = wiring.is_wanted | wiring.has_role(Role.OPAQUE) | wiring.is_one_of("while", "conditional", "call")
    # An npz that is made by hand may be in any order.
    is_needed[reads.value[reads.value >= wiring.consumers]] = True
    is_inlined = (manner == _INLINE) & wiring.has_role(Role.MAP, Role.SLICE)[reads.value]
    is_read = (reads.value >= 0) & (makers[reads.value] >= 0) & (wiring.role[wiring.consumers] != Role.VIEW)
    # A loop can write a result on its way to another, as an optimizer's step does.
    returns, states = (
        is_read & (wiring.is_root & wiring.is_one_of("tuple"))[wiring.consumers],
        np.full(len(wiring), _UNREAD),
    )
    states[reads.value[returns]], states[is_needed] = _RETURNED, _SHARED
    edges, home = np.flatnonzero(is_read & ~returns)[::-1], states.tolist()
    backwards = (array[edges].tolist() for array in (wiring.consumers, reads.value, is_inlined))
    for consumer, value, inlines in zip(*backwards, strict=True):
        if (loop := home[consumer]) != _UNREAD:
            loop = consumer if loop < 0 else loop
            home[value] = loop if inlines and home[value] in (_UNREAD, loop, _RETURNED) else _SHARED
    homes = np.array(home)
    is_needed[reads.value[is_read & (manner == _STORED) & (homes[wiring.consumers] != _UNREAD)]] = True
    homes = np.where(homes < _UNREAD, np.arange(len(wiring)), homes)
    is_idle = wiring.has_role(Role.NAME, Role.VIEW) | (wiring.runs == 0)
    return np.where(is_idle | is_idle[homes], _UNREAD, homes), is_needed


def _loops(
    wiring: Wiring, home: np.ndarray, is_stored: np.ndarray, value_bytes: np.ndarray, vector_ops: np.ndarray
) -> dict[int, Loop]:
    """By their roots, in order."""
    nodes, callers = np.flatnonzero(home >= 0), wiring.nesting.callers[wiring.nesting.computation]
    roots = np.flatnonzero(home == np.arange(len(wiring)))
    work = np.bincount(home[nodes], vector_ops[nodes] * _BYTES_AN_OP, len(wiring))
    has_exponential = np.bincount(home[nodes], wiring.is_one_of("exponential")[nodes], len(wiring)) > 0
    reduced = row_keys(wiring.program.node_feat[roots, columns.DIMENSIONS.values]) * wiring.is_one_of("reduce")[roots]
    is_maximum = np.isin(np.arange(len(wiring)), callers[wiring.is_one_of("maximum")]) & wiring.is_one_of("reduce")
    fields = (it[roots].tolist() for it in (wiring.role, value_bytes, work, is_stored, is_maximum, has_exponential))
    return {loop.root: loop for loop in map(Loop, roots.tolist(), *fields, reduced.tolist())}


def _inputs(
    wiring: Wiring, reads: Reads, home: np.ndarray, value_bytes: np.ndarray, makers: np.ndarray
) -> Iterator[tuple[int, int, float, bool]]:
    """Each loop's root with a value that it reads, the bytes of that, and whether it reads it element by element."""
    consumers, reader = wiring.consumers, home[wiring.consumers]
    domain = np.where(wiring.role == Role.REDUCE, wiring.elements[wiring.first_operand], wiring.elements)
    updating = (wiring.role[consumers] == Role.UPDATE) & (wiring.position == 1)
    domain[consumers[updating]] = wiring.elements[wiring.producers[updating]]
    steps = wiring.has_role(Role.MAP, Role.REDUCE, Role.UPDATE) & ~wiring.is_one_of("reduce-window")
    is_direct = steps[consumers] & ~reads.is_partial & ~reads.is_indirect
    in_step = is_direct & (wiring.elements[reads.value] == domain[reader]) & (domain[reader] > 1)
    whole = value_bytes[reads.value]
    read = np.where(reads.is_partial, np.minimum(value_bytes[consumers], whole), whole)
    matters = (reads.value >= 0) & ((makers >= 0) | (wiring.elements > 1))[reads.value]
    edges = np.flatnonzero((reader >= 0) & matters & (home[reads.value] != reader))
    return zip(*(it[edges].tolist() for it in (reader, reads.value, read, in_step)), strict=True)


def _members(loops: list[Loop], home: np.ndarray) -> Members:
    hosts = np.array([loop.host for loop in loops], dtype=np.int64).repeat([1 + len(loop.repeats) for loop in loops])
    parts = np.array([part for loop in loops for part in (loop.root, *loop.repeats)], dtype=np.int64)
    (leads, kernel), nodes = np.unique(hosts, return_inverse=True), np.flatnonzero(home >= 0)
    has_loop = csr_array((np.ones(len(parts)), (kernel, parts)), (len(leads), len(home)))
    has_op = csr_array((np.ones(len(nodes)), (home[nodes], nodes)), (len(home), len(home)))
    kernels, ops = np.array((has_loop @ has_op).nonzero(), dtype=np.int64)
    return Members(kernels, ops, leads)
