"""Following tensors through tuples, and so around loops."""

import numpy as np

from tpugraphs._base.arrays import components, row_keys
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.tensors import Tensors
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.program import Program

_PASSES_ON = opcode_mask("call", "conditional", "opt-barrier", "while")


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
        put_slots, taken_slots = (
            row_keys(tensors.sizes[nodes], tensors.element_bytes[nodes]) for nodes in (put, taken)
        )
        _, first, repeats = np.unique(row_keys(put_slots, sources), return_index=True, return_counts=True)
        sources, put_slots, put = (array[first[repeats == 1]] for array in (sources, put_slots, put))

    same_tuple = _same_tuples(program, tensors, nesting)[np.concatenate([sources, tuples])]
    keys = row_keys(np.concatenate([put_slots, taken_slots]), same_tuple)
    _, first, element = np.unique(keys, return_index=True, return_inverse=True)
    members = np.concatenate([put, taken])
    leaders = members[first[element]]
    linked = (first[element] < len(put)) & (tensors.rank[members] == tensors.rank[leaders])
    return np.stack([members[linked], leaders[linked]]), taken[linked[len(put) :]]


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
