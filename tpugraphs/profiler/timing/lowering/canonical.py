"""What the compiler settles of an HLO module before it makes kernels: which op each is, and what it really reads."""

import itertools
from typing import NamedTuple

import numpy as np

from tpugraphs._base.arrays import followed
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.graph import columns
from tpugraphs.graph.program import Origin, Program
from tpugraphs.profiler.timing.counts import RULES, Role
from tpugraphs.profiler.timing.rules import rule_for

FUSING = ("fusion", "async-start")
_HOST_MEMORY = 5


class CanonicalHlo(NamedTuple):
    names: list[str]  # of each node's rule
    edges: tuple[np.ndarray, np.ndarray]
    stands_for: np.ndarray
    fusion: np.ndarray
    is_compiled: bool

    @classmethod
    def of(cls, program: Program, nesting: Nesting) -> "CanonicalHlo":
        origins = program.origins or ()
        is_compiled = _is_compiled(origins, nesting)
        names = [_opcode(origin, origins, is_compiled) for origin in origins]
        stands_for = _stand_ins(program, nesting, names)
        operands: list[list[int]] = [
            stands_for[list(origin.operands)].tolist() if stands_for[node] == node else []
            for node, origin in enumerate(origins)
        ]
        if not is_compiled:
            _empty_unread_tuples(program, stands_for, names, operands)
            for loop in reversed(program.loops):
                _sink_broadcasts(loop, origins, names, operands)
        consumers = np.arange(len(origins)).repeat(list(map(len, operands)))
        producers = np.array([operand for listed in operands for operand in listed], dtype=np.int64)
        return cls(names, (consumers, producers), stands_for, _fusions(names, nesting), is_compiled)


def _is_compiled(origins: tuple[Origin, ...], nesting: Nesting) -> bool:
    """Only the compiler gives tiles to most arrays, or leaves fusions and few ops that it could fuse."""
    running = (origins[node] for node in np.flatnonzero(nesting.runs).tolist())
    ops = [origin for origin in running if rule_for(origin.opcode).role != Role.NAME]
    unfused = sum(rule_for(op.opcode).role == Role.MAP and bool(op.details.shape) for op in ops)
    tiled, fusions = sum(bool(op.details.tile) for op in ops), sum(op.opcode == "fusion" for op in ops)
    untiled = sum(bool(op.details.shape) and not op.details.tile for op in ops)
    return tiled > untiled or 2 * fusions > unfused


def _opcode(origin: Origin, origins: tuple[Origin, ...], is_compiled: bool) -> str:
    """The name of its rule. A copy to or from the host has none, nor has a fusion that is written by hand.

    A mark on several tensors is a tuple of them.
    """
    if origin.opcode in FUSING and not is_compiled:
        return "unknown"
    if origin.opcode == "copy-done":
        sources = [source for start in origin.operands for source in origins[start].operands]
        if any(it.details.memory_space == _HOST_MEMORY for it in (origin, *(origins[source] for source in sources))):
            return "unknown"
    name = origin.details.target if origin.details.target in RULES else origin.opcode
    holds_several = origin.opcode == "custom-call" and origin.details.tuple_bytes and len(origin.operands) > 1
    return "tuple" if holds_several and rule_for(name).role == Role.MARK else name


def _fusions(names: list[str], nesting: Nesting) -> np.ndarray:
    callers = nesting.callers[nesting.computation]
    fuses = np.array([*(name in FUSING for name in names), False])
    return followed(np.where(fuses[callers], callers, np.arange(len(names))))


def _stand_ins(program: Program, nesting: Nesting, names: list[str]) -> np.ndarray:
    """A mark stands for its operand, a fusion for its root, and a fusion's parameter for the fusion's operand.

    An element that is taken from a tuple in plain sight stands for what was put in.
    """
    origins, numbers = program.origins or (), program.node_feat[:, columns.PARAMETER_NUMBER].astype(np.int64)
    pointers, takes = np.arange(len(origins)), []
    callers = nesting.callers[nesting.computation].tolist()
    for node, origin in enumerate(origins):
        if names[node] in FUSING and origin.called:
            pointers[node] = origin.called[0]
        elif rule_for(names[node]).role == Role.MARK and origin.operands:
            pointers[node] = origin.operands[0]
        elif origin.opcode == "get-tuple-element" and origin.operands:
            takes.append(node)
        elif origin.opcode == "parameter" and callers[node] >= 0 and names[callers[node]] in FUSING:
            pointers[node] = [*origins[callers[node]].operands[numbers[node] :], node][0]
    pointers = followed(pointers)
    for node in takes:
        holder, index = pointers[pointers[origins[node].operands[0]]], origins[node].tuple_index
        if names[holder] == "tuple" and 0 <= index < len(origins[holder].operands):
            pointers[node] = pointers[pointers[origins[holder].operands[index]]]
        elif origins[holder].details.element_type != "tuple":
            pointers[node] = holder
    return followed(pointers)


def _empty_unread_tuples(program: Program, stands_for: np.ndarray, names: list[str], operands: list[list[int]]) -> None:
    """Where all its elements are bypassed, a tuple keeps nothing in memory."""
    roots = stands_for[program.node_feat[:, columns.IS_ROOT] > 0].tolist()
    read = {*roots, *itertools.chain.from_iterable(operands)}
    for node, name in enumerate(names):
        if name == "tuple" and node not in read:
            operands[node] = []


def _sink_broadcasts(loop: int, origins: tuple[Origin, ...], names: list[str], operands: list[list[int]]) -> None:
    """A broadcast that a loop only hands on, such as a mask that JAX has hoisted, is made within it by its readers.

    It becomes an `iota` there, which is made from nothing, and leaves the loop's state.
    """
    if not (operands[loop] and origins[loop].called):
        return
    state, root = operands[loop][0], origins[loop].called[0]
    if names[state] == names[root] == "tuple":
        sunk = set()
        for index, (given, returned) in enumerate(zip(operands[state], operands[root], strict=False)):
            is_taken = names[returned] == "get-tuple-element" and origins[returned].tuple_index == index
            while names[given] in ("reshape", "transpose") and operands[given]:
                given = operands[given][0]
            if is_taken and names[operands[returned][0]] == "parameter" and names[given] in ("broadcast", "iota"):
                names[returned], operands[returned] = "iota", []
                sunk.add(index)
        for holder in (state, root):
            operands[holder] = [operand for index, operand in enumerate(operands[holder]) if index not in sunk]
