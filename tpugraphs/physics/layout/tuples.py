"""Following tensors through tuples, and so around loops."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.program import Program
from tpugraphs.physics.layout.nesting import Nesting
from tpugraphs.physics.layout.tensors import Tensors

_PASSES_ON = opcode_mask("call", "conditional", "opt-barrier", "while")
_SHAPE_MARKS = np.random.default_rng(0).integers(2**62, size=columns.MAX_RANK + 1)


def tuple_links(program: Program, tensors: Tensors, nesting: Nesting) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of nodes that hold the same element of a tuple, as (2, pairs), and those among them that take it out.

    An npz does not say which element is which, so there only an element whose shape is unique in its tuple is found.
    """
    opcode = program.node_opcode
    consumers, producers = program.edge_index.T
    takes = np.flatnonzero((opcode[consumers] == OPCODE_IDS["get-tuple-element"]) & (tensors.rank[consumers] > 1))
    puts = np.flatnonzero((opcode[consumers] == OPCODE_IDS["tuple"]) & (tensors.rank[producers] > 1))
    if not len(takes) or not len(puts) or not _PASSES_ON[opcode].any():
        return np.zeros((2, 0), dtype=np.int64), takes[:0]
    tuples, taken, sources, put = producers[takes], consumers[takes], consumers[puts], producers[puts]
    if origins := program.origins:
        elements = [(node, *element) for node in np.unique(sources) for element in enumerate(origins[node].operands)]
        sources, put_slots, put = np.array(elements).T
        taken_slots = np.array([origins[node].tuple_index for node in taken])
    else:
        put_slots, taken_slots = (_shape_keys(tensors, nodes) for nodes in (put, taken))
        _, first, repeats = np.unique(put_slots + sources, return_index=True, return_counts=True)
        sources, put_slots, put = (array[first[repeats == 1]] for array in (sources, put_slots, put))

    same_tuple = _same_tuples(program, tensors, nesting) * _SHAPE_MARKS[0]
    put_keys, taken_keys = put_slots + same_tuple[sources], taken_slots + same_tuple[tuples]
    _, first, element = np.unique(np.concatenate([put_keys, taken_keys]), return_index=True, return_inverse=True)
    members = np.concatenate([put, taken])
    leaders = members[first[element]]
    linked = (first[element] < len(put)) & (tensors.rank[members] == tensors.rank[leaders])
    return np.stack([members[linked], leaders[linked]]), taken[linked[len(put) :]]


def _shape_keys(tensors: Tensors, nodes: np.ndarray) -> np.ndarray:
    return np.column_stack([tensors.sizes[nodes], tensors.element_bytes[nodes]]).astype(np.int64) @ _SHAPE_MARKS


def _same_tuples(program: Program, tensors: Tensors, nesting: Nesting) -> np.ndarray:
    """A number for each node, shared by a loop, its operand, and its body's parameter and root."""
    opcode = program.node_opcode
    consumers, producers = program.edge_index.T
    is_tuple = tensors.element_bytes[:-1] == 0
    passed = _PASSES_ON[opcode][consumers] & is_tuple[producers]
    # A conditional's operands are its branches' arguments, and not what it returns.
    passed &= nesting.is_call | (opcode[consumers] != OPCODE_IDS["conditional"])
    parameters = np.flatnonzero((opcode == OPCODE_IDS["parameter"]) & is_tuple)
    callers = nesting.callers[nesting.computation[parameters]]
    looped = (callers >= 0) & (opcode[callers] == OPCODE_IDS["while"])
    pairs = np.r_[consumers[passed], callers[looped]], np.r_[producers[passed], parameters[looped]]
    return components(pairs, len(program))


def components(pairs: tuple[np.ndarray, np.ndarray], nodes: int) -> np.ndarray:
    """A number for each node, the same for those that a path of pairs joins."""
    graph = csr_array((np.ones(len(pairs[0])), pairs), (nodes, nodes))
    return connected_components(graph, directed=False)[1].astype(np.int64)
