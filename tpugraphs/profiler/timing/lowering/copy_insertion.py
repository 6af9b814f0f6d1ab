"""Where a buffer may not be written over or shared, so that the compiler copies it first."""

import numpy as np

from tpugraphs.profiler.timing.counts import Role
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph


def copied_for_updates(dataflow: DataflowGraph) -> np.ndarray:
    """The updates in place that get a copy, and the arguments that are copied for those within a loop or a branch.

    An update needs one if the old value is an argument that is not donated, is handed on too, or is updated twice.
    """
    updates = np.flatnonzero(
        dataflow.has_role(Role.UPDATE, Role.SCATTER) & (dataflow.runs > 0) & (not dataflow.is_compiled)
    )
    old = dataflow.value[dataflow.first_operand[updates]]
    is_handed_on = np.isin(old, dataflow.value[dataflow.producers[dataflow.is_one_of("tuple")[dataflow.consumers]]])
    is_copied = dataflow.is_kept[old] | is_handed_on | _is_repeat(old)
    outside = {_given_for(dataflow, node) for node in old[~is_copied].tolist()}
    return np.r_[updates[is_copied], sorted(node for node in outside if dataflow.is_kept[node])].astype(np.int64)


def _given_for(dataflow: DataflowGraph, node: int) -> int:
    """What a loop or a conditional was given, for what arrives within it. Any other node stands for itself."""
    origins, nesting = dataflow.program.origins, dataflow.nesting
    while origins and origins[dataflow.holder[node]].opcode == "parameter":
        if (caller := int(nesting.callers[nesting.computation[node]])) < 0 or not dataflow.operand_counts[caller]:
            break
        # A conditional's first operand chooses the branch, and each branch has one of the rest.
        branches, operands = nesting.computation[list(origins[caller].called)].tolist(), dataflow.operands(caller)
        given = operands[-len(branches) :][min(branches.index(nesting.computation[node]), len(operands) - 1)]
        if dataflow.holder[node] != node and origins[given].opcode == "tuple":
            given = dataflow.stands_for[[*origins[given].operands[origins[node].tuple_index :], given][0]]
        node = int(dataflow.value[given])
    return node


def copied_results(dataflow: DataflowGraph) -> np.ndarray:
    """Each result has a buffer of its own. These would be an argument that is not donated, or an earlier result."""
    values = dataflow.value[dataflow.results]
    return dataflow.results[(dataflow.is_kept[values] | _is_repeat(values)) & (not dataflow.is_compiled)]


def _is_repeat(values: np.ndarray) -> np.ndarray:
    """True for all but the first of each value."""
    return ~np.isin(np.arange(len(values)), np.unique(values, return_index=True)[1])
