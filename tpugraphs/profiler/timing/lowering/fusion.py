"""Which ops run together as one kernel, as the compiler would fuse them.

An op joins its readers' loop if they are all in one. A loop that several read is computed anew in each, if that moves
less than storing it. Then a loop joins the kernel that makes its input, or another that reads the same.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tpugraphs._base.arrays import row_keys
from tpugraphs.graph import columns
from tpugraphs.profiler.timing.counts import Role
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.lowering.multi_output_fusion import Grouping, Loop
from tpugraphs.profiler.timing.lowering.reads import Reads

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


def fuse(dataflow: DataflowGraph, reads: Reads, value_bytes: np.ndarray, vector_ops: np.ndarray) -> Members:
    """`vector_ops` counts each node's ops on single elements."""
    if dataflow.is_compiled:
        return _as_compiled(dataflow)
    makers = np.where(dataflow.is_one_of("parameter", "constant")[dataflow.holder], -1, dataflow.holder)
    home, is_stored = _homes(dataflow, reads, _manners(dataflow, reads), makers)
    loops = _loops(dataflow, home, is_stored, value_bytes, vector_ops)
    for root, value, size, in_step in _inputs(dataflow, reads, home, value_bytes, makers):
        loops[root].read(value, size, in_step, loops.get(value))
    grouping = Grouping(loops, makers.tolist())
    for loop in list(loops.values()):
        grouping.place(loop)
    return _members(list(grouping.loops.values()), home)


def _as_compiled(dataflow: DataflowGraph) -> Members:
    nodes = np.flatnonzero(~dataflow.has_role(Role.NAME, Role.VIEW) & (dataflow.runs > 0))
    leads, kernel = np.unique(dataflow.fusion[nodes], return_inverse=True)
    return Members(kernel, nodes, leads)


def _manners(dataflow: DataflowGraph, reads: Reads) -> np.ndarray:
    """For each edge. What a product reads is computed once for each of its tiles, so it is no part of its loop."""
    consumers = dataflow.consumers
    manner = np.where(dataflow.has_role(Role.MAP, Role.REDUCE, Role.UPDATE)[consumers], _INLINE, _STORED)
    manner[dataflow.role[consumers] == Role.PRODUCT] = _REPEAT
    manner[reads.is_partial | reads.is_indirect] = _STORED
    return manner


def _homes(
    dataflow: DataflowGraph, reads: Reads, manner: np.ndarray, makers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the root of its loop, or _UNREAD where it never runs; and whether it has to be stored."""
    is_needed = dataflow.is_wanted | dataflow.has_role(Role.OPAQUE) | dataflow.is_one_of("while", "conditional", "call")
    # An npz that is made by hand may be in any order.
    is_needed[reads.value[reads.value >= dataflow.consumers]] = True
    is_inlined = (manner == _INLINE) & dataflow.has_role(Role.MAP, Role.SLICE)[reads.value]
    is_read = (reads.value >= 0) & (makers[reads.value] >= 0) & (dataflow.role[dataflow.consumers] != Role.VIEW)
    # A loop can write a result on its way to another, as an optimizer's step does.
    returns, states = (
        is_read & (dataflow.is_root & dataflow.is_one_of("tuple"))[dataflow.consumers],
        np.full(len(dataflow), _UNREAD),
    )
    states[reads.value[returns]], states[is_needed] = _RETURNED, _SHARED
    edges, home = np.flatnonzero(is_read & ~returns)[::-1], states.tolist()
    backwards = (array[edges].tolist() for array in (dataflow.consumers, reads.value, is_inlined))
    for consumer, value, inlines in zip(*backwards, strict=True):
        if (loop := home[consumer]) != _UNREAD:
            loop = consumer if loop < 0 else loop
            home[value] = loop if inlines and home[value] in (_UNREAD, loop, _RETURNED) else _SHARED
    homes = np.array(home)
    is_needed[reads.value[is_read & (manner == _STORED) & (homes[dataflow.consumers] != _UNREAD)]] = True
    homes = np.where(homes < _UNREAD, np.arange(len(dataflow)), homes)
    is_idle = dataflow.has_role(Role.NAME, Role.VIEW) | (dataflow.runs == 0)
    return np.where(is_idle | is_idle[homes], _UNREAD, homes), is_needed


def _loops(
    dataflow: DataflowGraph, home: np.ndarray, is_stored: np.ndarray, value_bytes: np.ndarray, vector_ops: np.ndarray
) -> dict[int, Loop]:
    """By their roots, in order."""
    nodes, callers = np.flatnonzero(home >= 0), dataflow.nesting.callers[dataflow.nesting.computation]
    roots = np.flatnonzero(home == np.arange(len(dataflow)))
    work = np.bincount(home[nodes], vector_ops[nodes] * _BYTES_AN_OP, len(dataflow))
    has_exponential = np.bincount(home[nodes], dataflow.is_one_of("exponential")[nodes], len(dataflow)) > 0
    reduced = (
        row_keys(dataflow.program.node_feat[roots, columns.DIMENSIONS.values]) * dataflow.is_one_of("reduce")[roots]
    )
    is_maximum = np.isin(np.arange(len(dataflow)), callers[dataflow.is_one_of("maximum")]) & dataflow.is_one_of(
        "reduce"
    )
    fields = (it[roots].tolist() for it in (dataflow.role, value_bytes, work, is_stored, is_maximum, has_exponential))
    return {loop.root: loop for loop in map(Loop, roots.tolist(), *fields, reduced.tolist())}


def _inputs(
    dataflow: DataflowGraph, reads: Reads, home: np.ndarray, value_bytes: np.ndarray, makers: np.ndarray
) -> Iterator[tuple[int, int, float, bool]]:
    """Each loop's root with a value that it reads, the bytes of that, and whether it reads it element by element."""
    consumers, reader = dataflow.consumers, home[dataflow.consumers]
    domain = np.where(dataflow.role == Role.REDUCE, dataflow.elements[dataflow.first_operand], dataflow.elements)
    updating = (dataflow.role[consumers] == Role.UPDATE) & (dataflow.position == 1)
    domain[consumers[updating]] = dataflow.elements[dataflow.producers[updating]]
    steps = dataflow.has_role(Role.MAP, Role.REDUCE, Role.UPDATE) & ~dataflow.is_one_of("reduce-window")
    is_direct = steps[consumers] & ~reads.is_partial & ~reads.is_indirect
    in_step = is_direct & (dataflow.elements[reads.value] == domain[reader]) & (domain[reader] > 1)
    whole = value_bytes[reads.value]
    read = np.where(reads.is_partial, np.minimum(value_bytes[consumers], whole), whole)
    matters = (reads.value >= 0) & ((makers >= 0) | (dataflow.elements > 1))[reads.value]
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
