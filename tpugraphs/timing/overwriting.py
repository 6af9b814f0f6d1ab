"""Where a buffer may not be written over or shared, so that the compiler copies it first."""

import numpy as np

from tpugraphs.timing.counts import Role
from tpugraphs.timing.wiring import Wiring


def copied_for_updates(wiring: Wiring) -> np.ndarray:
    """The updates in place that get a copy, and the arguments that are copied for those within a loop or a branch.

    An update needs one if the old value is an argument that is not donated, is handed on too, or is updated twice.
    """
    updates = np.flatnonzero(wiring.has_role(Role.UPDATE, Role.SCATTER) & (wiring.runs > 0) & (not wiring.is_compiled))
    old = wiring.value[wiring.first_operand[updates]]
    is_handed_on = np.isin(old, wiring.value[wiring.producers[wiring.is_one_of("tuple")[wiring.consumers]]])
    is_copied = wiring.is_kept[old] | is_handed_on | _is_repeat(old)
    outside = {_given_for(wiring, node) for node in old[~is_copied].tolist()}
    return np.r_[updates[is_copied], sorted(node for node in outside if wiring.is_kept[node])].astype(np.int64)


def _given_for(wiring: Wiring, node: int) -> int:
    """What a loop or a conditional was given, for what arrives within it. Any other node stands for itself."""
    origins, nesting = wiring.program.origins, wiring.nesting
    while origins and origins[wiring.holder[node]].opcode == "parameter":
        if (caller := int(nesting.callers[nesting.computation[node]])) < 0 or not wiring.operand_counts[caller]:
            break
        # A conditional's first operand chooses the branch, and each branch has one of the rest.
        branches, operands = nesting.computation[list(origins[caller].called)].tolist(), wiring.operands(caller)
        given = operands[-len(branches) :][min(branches.index(nesting.computation[node]), len(operands) - 1)]
        if wiring.holder[node] != node and origins[given].opcode == "tuple":
            given = wiring.stands_for[[*origins[given].operands[origins[node].tuple_index :], given][0]]
        node = int(wiring.value[given])
    return node


def copied_results(wiring: Wiring) -> np.ndarray:
    """Each result has a buffer of its own. These would be an argument that is not donated, or an earlier result."""
    values = wiring.value[wiring.results]
    return wiring.results[(wiring.is_kept[values] | _is_repeat(values)) & (not wiring.is_compiled)]


def _is_repeat(values: np.ndarray) -> np.ndarray:
    """True for all but the first of each value."""
    return ~np.isin(np.arange(len(values)), np.unique(values, return_index=True)[1])
