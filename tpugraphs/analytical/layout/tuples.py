"""Follows tensors through tuples, and so around loops."""

from typing import NamedTuple

import numpy as np

from tpugraphs._base.arrays import label_components, row_keys
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.tensors import Tensors
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.program import Program

_FORWARDS_TUPLES = opcode_mask("call", "conditional", "opt-barrier", "while")


class _TupleElements(NamedTuple):
    """Nodes that are put into tuples, or taken out of them. Each array has one entry for each such node."""

    nodes: np.ndarray
    tuples: np.ndarray  # the node that holds the tuple
    positions: np.ndarray  # the index in the tuple, or a key of the element's shape where the index is unknown


def tuple_links(program: Program, tensors: Tensors, nesting: Nesting) -> tuple[np.ndarray, np.ndarray]:
    """Find the pairs of nodes that hold the same element of a tuple.

    An npz does not say which element is which, so there an element is found only if its shape is unique in its tuple.

    Args:
        program: Any program.
        tensors: The tensors of its nodes.
        nesting: Its call structure.

    Returns:
        The (2, pairs) nodes, and the get-tuple-element nodes that are in some pair.
    """
    opcode = program.node_opcode
    consumers, producers = program.edge_index.T
    get_edges = np.flatnonzero((opcode[consumers] == OPCODE_IDS["get-tuple-element"]) & (tensors.rank[consumers] > 1))
    put_edges = np.flatnonzero((opcode[consumers] == OPCODE_IDS["tuple"]) & (tensors.rank[producers] > 1))
    if not len(get_edges) or not len(put_edges) or not _FORWARDS_TUPLES[opcode].any():
        return np.zeros((2, 0), dtype=np.int64), get_edges[:0]
    packed = _packed_elements(program, tensors, nodes=producers[put_edges], tuples=consumers[put_edges])
    unpacked = _unpacked_elements(program, tensors, nodes=consumers[get_edges], tuples=producers[get_edges])

    # Link each node to the first one that has the same position in the same tuple, if that one is put into it.
    nodes, tuples, positions = (np.concatenate(field) for field in zip(packed, unpacked, strict=True))
    element_keys = row_keys(positions, _tuple_groups(program, tensors, nesting)[tuples])
    _, first_of_element, element = np.unique(element_keys, return_index=True, return_inverse=True)
    first = first_of_element[element]
    num_packed = len(packed.nodes)
    is_linked = (first < num_packed) & (tensors.rank[nodes] == tensors.rank[nodes[first]])
    return np.stack([nodes[is_linked], nodes[first[is_linked]]]), unpacked.nodes[is_linked[num_packed:]]


def _packed_elements(program: Program, tensors: Tensors, nodes: np.ndarray, tuples: np.ndarray) -> _TupleElements:
    """Find the positions of the operands of tuple nodes. Without HLO, drop those whose shape repeats in a tuple."""
    origins = program.origins
    if origins:
        rows = [
            (operand, tuple_node, position)
            for tuple_node in np.unique(tuples)
            for position, operand in enumerate(origins[tuple_node].operands)
        ]
        return _TupleElements(*np.array(rows).T)
    shape_keys = _shape_keys(tensors, nodes)
    _, first, counts = np.unique(row_keys(shape_keys, tuples), return_index=True, return_counts=True)
    unique = first[counts == 1]
    return _TupleElements(nodes[unique], tuples[unique], shape_keys[unique])


def _unpacked_elements(program: Program, tensors: Tensors, nodes: np.ndarray, tuples: np.ndarray) -> _TupleElements:
    """Find the positions that get-tuple-element nodes read."""
    origins = program.origins
    if origins:
        return _TupleElements(nodes, tuples, np.array([origins[node].tuple_index for node in nodes]))
    return _TupleElements(nodes, tuples, _shape_keys(tensors, nodes))


def _shape_keys(tensors: Tensors, nodes: np.ndarray) -> np.ndarray:
    return row_keys(tensors.sizes[nodes], tensors.element_bytes[nodes])


def _tuple_groups(program: Program, tensors: Tensors, nesting: Nesting) -> np.ndarray:
    """Label the nodes that hold the same tuple, such as a loop, its operand, and its body's parameter and root."""
    opcode = program.node_opcode
    consumers, producers = program.edge_index.T
    is_tuple = tensors.element_bytes[:-1] == 0
    is_forwarded = _FORWARDS_TUPLES[opcode][consumers] & is_tuple[producers]
    # A conditional's operands are its branches' arguments, and not what it returns.
    is_forwarded &= nesting.is_call | (opcode[consumers] != OPCODE_IDS["conditional"])

    parameters = np.flatnonzero((opcode == OPCODE_IDS["parameter"]) & is_tuple)
    callers = nesting.callers[nesting.computation[parameters]]
    in_loop = (callers >= 0) & (opcode[callers] == OPCODE_IDS["while"])
    forwarders = np.concatenate([consumers[is_forwarded], callers[in_loop]])
    forwarded = np.concatenate([producers[is_forwarded], parameters[in_loop]])
    return label_components((forwarders, forwarded), len(program))
