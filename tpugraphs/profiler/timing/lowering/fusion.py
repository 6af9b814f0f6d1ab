"""Fusion: which ops run together as one kernel, as the compiler would group them.

First, an op joins the loop of its readers if they are all in the same one. A **loop** here is a group of ops that run
over the same elements and end in one root, not a `while`. `multi_output_fusion.py` then merges and duplicates loops.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tpugraphs._base.arrays import row_keys
from tpugraphs.graph import columns
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.lowering.multi_output_fusion import FusedLoop, merge_loops
from tpugraphs.profiler.timing.lowering.reads import Reads
from tpugraphs.profiler.timing.rules.registry import Role

# On every chip, a VPU op on one element takes about as long as moving this much of a byte.
_BYTES_PER_OP = 0.2
# How a consumer can fuse with an operand: as part of its own loop, only by recomputing it, or not at all.
_INLINE, _RECOMPUTE, _STORE = range(3)
# In place of a node's loop, while none is known:
_UNREAD = -1  # nothing reads it
_ROOT = -2  # it ends a loop
_RETURNED = -3  # so far it is only returned


class KernelMembers(NamedTuple):
    """The ops of each kernel, as a list of pairs. An op that is recomputed is in several kernels.

    Attributes:
        kernel: (pairs,) the kernel's index.
        node: (pairs,) the op.
        leads: (kernels,) the node that each kernel is named after, in the order in which the kernels run.
    """

    kernel: np.ndarray
    node: np.ndarray
    leads: np.ndarray


def fuse(dataflow: DataflowGraph, reads: Reads, value_bytes: np.ndarray, element_ops: np.ndarray) -> KernelMembers:
    """Group a program's ops into kernels.

    Args:
        dataflow: The program. If it is compiled, its own fusions are the kernels.
        reads: What each edge reads.
        value_bytes: (nodes,) the cost of writing or reading each node's output, in HBM bytes.
        element_ops: (nodes,) the cost of computing each node, in VPU ops on single elements.

    Returns:
        The ops of each kernel. Views, references and dead ops are in none.
    """
    if dataflow.is_compiled:
        return _compiled_members(dataflow)
    # The op that makes each value, or -1 if the value is there from the start.
    makers = np.where(
        dataflow.is_one_of("parameter", "constant")[dataflow.enclosing_tuple], -1, dataflow.enclosing_tuple
    )
    loop_root, is_stored = _assign_loops(dataflow, reads, makers)
    loops = _make_loops(dataflow, loop_root, is_stored, value_bytes, element_ops)
    for root, value, size, is_elementwise in _loop_inputs(dataflow, reads, loop_root, value_bytes, makers):
        loops[root].add_input(value, size, is_elementwise, loops.get(value))
    return _kernel_members(merge_loops(loops, makers.tolist()), loop_root)


def _compiled_members(dataflow: DataflowGraph) -> KernelMembers:
    nodes = np.flatnonzero(~dataflow.has_role(Role.REFERENCE, Role.VIEW) & (dataflow.runs > 0))
    leads, kernel = np.unique(dataflow.fusion[nodes], return_inverse=True)
    return KernelMembers(kernel, nodes, leads)


def _fusion_modes(dataflow: DataflowGraph, reads: Reads) -> np.ndarray:
    """Return _INLINE, _RECOMPUTE or _STORE for each edge."""
    can_inline = dataflow.has_role(Role.ELEMENTWISE, Role.REDUCE, Role.UPDATE)
    mode = np.where(can_inline[dataflow.consumers], _INLINE, _STORE)
    # A fused operand of a matmul is computed once for each of the matmul's tiles, so it is no part of its loop.
    mode[dataflow.role[dataflow.consumers] == Role.MATMUL] = _RECOMPUTE
    mode[reads.is_partial | reads.is_indirect] = _STORE
    return mode


def _assign_loops(dataflow: DataflowGraph, reads: Reads, makers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each node the root of its loop, or _UNREAD if it never runs; and whether it has to be stored."""
    consumers = dataflow.consumers
    mode = _fusion_modes(dataflow, reads)
    is_control_flow = dataflow.is_one_of("while", "conditional", "call")
    is_stored = dataflow.is_live_out | dataflow.has_role(Role.OPAQUE) | is_control_flow
    # An npz that was made by hand may not be in topological order.
    is_stored[reads.value[reads.value >= consumers]] = True
    is_inlined = (mode == _INLINE) & dataflow.has_role(Role.ELEMENTWISE, Role.SLICE)[reads.value]
    is_read = (reads.value >= 0) & (makers[reads.value] >= 0) & (dataflow.role[consumers] != Role.VIEW)
    # A loop can write one result on its way to another, as an optimizer's step does. So being returned ends no loop.
    is_returned = is_read & (dataflow.is_root & dataflow.is_one_of("tuple"))[consumers]

    initial = np.full(len(dataflow), _UNREAD)
    initial[reads.value[is_returned]] = _RETURNED
    initial[is_stored] = _ROOT
    root_of = initial.tolist()
    # Going backwards, all the readers of a value are placed before the value's own operands are.
    edges = np.flatnonzero(is_read & ~is_returned)[::-1]
    backwards = zip(consumers[edges].tolist(), reads.value[edges].tolist(), is_inlined[edges].tolist(), strict=True)
    for consumer, value, inlines in backwards:
        root = root_of[consumer]
        if root == _UNREAD:
            continue
        if root < 0:
            root = consumer
        root_of[value] = root if inlines and root_of[value] in (_UNREAD, root, _RETURNED) else _ROOT

    loop_root = np.array(root_of)
    is_stored[reads.value[is_read & (mode == _STORE) & (loop_root[consumers] != _UNREAD)]] = True
    is_own_root = (loop_root == _ROOT) | (loop_root == _RETURNED)
    loop_root = np.where(is_own_root, np.arange(len(dataflow)), loop_root)
    is_idle = dataflow.has_role(Role.REFERENCE, Role.VIEW) | (dataflow.runs == 0)
    return np.where(is_idle | is_idle[loop_root], _UNREAD, loop_root), is_stored


def _make_loops(
    dataflow: DataflowGraph,
    loop_root: np.ndarray,
    is_stored: np.ndarray,
    value_bytes: np.ndarray,
    element_ops: np.ndarray,
) -> dict[int, FusedLoop]:
    """Return the loops by their roots, in program order and as yet without inputs."""
    num_nodes = len(dataflow)
    nodes = np.flatnonzero(loop_root >= 0)
    roots = np.flatnonzero(loop_root == np.arange(num_nodes))
    compute_bytes = np.bincount(loop_root[nodes], element_ops[nodes] * _BYTES_PER_OP, num_nodes)
    has_exponential = np.bincount(loop_root[nodes], dataflow.is_one_of("exponential")[nodes], num_nodes) > 0
    is_reduce = dataflow.is_one_of("reduce")
    callers = dataflow.nesting.callers[dataflow.nesting.computation]
    is_maximum = is_reduce & np.isin(np.arange(num_nodes), callers[dataflow.is_one_of("maximum")])
    reduced_dims_key = row_keys(dataflow.program.node_feat[roots, columns.DIMENSIONS.values]) * is_reduce[roots]
    loops = map(
        FusedLoop,
        roots.tolist(),
        dataflow.role[roots].tolist(),
        value_bytes[roots].tolist(),
        compute_bytes[roots].tolist(),
        is_stored[roots].tolist(),
        is_maximum[roots].tolist(),
        has_exponential[roots].tolist(),
        reduced_dims_key.tolist(),
    )
    return {loop.root: loop for loop in loops}


def _loop_inputs(
    dataflow: DataflowGraph, reads: Reads, loop_root: np.ndarray, value_bytes: np.ndarray, makers: np.ndarray
) -> Iterator[tuple[int, int, float, bool]]:
    """Return, for each edge into a loop: its root, the value, the bytes read, and whether it reads elementwise."""
    consumers = dataflow.consumers
    reader = loop_root[consumers]
    # A loop runs over its output, but a reduction over its input, and an update over the new data.
    extent = np.where(dataflow.role == Role.REDUCE, dataflow.elements[dataflow.first_operand], dataflow.elements)
    is_new_data = (dataflow.role[consumers] == Role.UPDATE) & (dataflow.position == 1)
    extent[consumers[is_new_data]] = dataflow.elements[dataflow.producers[is_new_data]]

    streams = dataflow.has_role(Role.ELEMENTWISE, Role.REDUCE, Role.UPDATE) & ~dataflow.is_one_of("reduce-window")
    is_direct = streams[consumers] & ~reads.is_partial & ~reads.is_indirect
    is_elementwise = is_direct & (dataflow.elements[reads.value] == extent[reader]) & (extent[reader] > 1)
    whole_bytes = value_bytes[reads.value]
    size = np.where(reads.is_partial, np.minimum(value_bytes[consumers], whole_bytes), whole_bytes)

    is_scalar_input = (makers < 0) & ~(dataflow.elements > 1)
    matters = (reads.value >= 0) & ~is_scalar_input[reads.value]
    edges = np.flatnonzero((reader >= 0) & matters & (loop_root[reads.value] != reader))
    return zip(*(column[edges].tolist() for column in (reader, reads.value, size, is_elementwise)), strict=True)


def _kernel_members(loops: list[FusedLoop], loop_root: np.ndarray) -> KernelMembers:
    """Join the loops of each kernel, including the recomputed ones, with the ops of each loop."""
    num_nodes = len(loop_root)
    roots = np.array([root for loop in loops for root in (loop.root, *loop.recomputed)], dtype=np.int64)
    hosts = np.array([loop.host for loop in loops], dtype=np.int64)
    leads, kernel = np.unique(hosts.repeat([1 + len(loop.recomputed) for loop in loops]), return_inverse=True)
    nodes = np.flatnonzero(loop_root >= 0)
    kernel_has_loop = csr_array((np.ones(len(roots)), (kernel, roots)), (len(leads), num_nodes))
    loop_has_op = csr_array((np.ones(len(nodes)), (loop_root[nodes], nodes)), (num_nodes, num_nodes))
    kernels, ops = np.array((kernel_has_loop @ loop_has_op).nonzero(), dtype=np.int64)
    return KernelMembers(kernels, ops, leads)
