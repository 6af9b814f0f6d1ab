"""What each op reads, past views, and past the broadcasts that it makes for itself."""

from typing import NamedTuple

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.padding import LANES
from tpugraphs.profiler.timing.counts import Role
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph


class Reads(NamedTuple):
    """For each edge."""

    value: np.ndarray  # what the edge's consumer reads, or -1 if nothing
    is_indirect: np.ndarray  # whether by way of a broadcast, or of a reshape that cuts the rows anew
    is_partial: np.ndarray  # whether it touches only a part

    @classmethod
    def of(cls, dataflow: DataflowGraph) -> "Reads":
        takes_parts = dataflow.has_role(Role.SLICE, Role.UPDATE, Role.GATHER, Role.SCATTER)
        is_partial, value = (
            takes_parts[dataflow.consumers] & (dataflow.position == 0),
            dataflow.value[dataflow.producers],
        )
        # A ragged product of fewer rows than groups reads only some of the groups' matrices.
        for node in np.flatnonzero(dataflow.is_one_of("ragged-dot") & (dataflow.operand_counts == 3)).tolist():
            rows, matrices, groups = map(dataflow.program.shape, dataflow.operands(node))
            is_partial[dataflow.starts[node] + 1] = len(matrices) > len(rows) and rows[:1] < groups[:1]
        if dataflow.is_compiled:
            return cls(value, np.zeros_like(is_partial), is_partial)
        # A part of a slice is a part of what that is sliced from.
        takes = (
            is_partial
            & dataflow.has_role(Role.SLICE, Role.GATHER)[dataflow.consumers]
            & (dataflow.role[value] == Role.SLICE)
        )
        value[takes] = dataflow.behind(dataflow.has_role(Role.VIEW, Role.SLICE))[value[takes]]
        generates = dataflow.has_role(Role.GENERATED, Role.MAP, Role.SLICE, Role.REDUCE, Role.PRODUCT, Role.UPDATE)
        is_changed = is_partial & (dataflow.role == Role.UPDATE)[dataflow.consumers]
        is_cut = (
            dataflow.behind((dataflow.role == Role.VIEW) & ~_cuts_rows(dataflow))[dataflow.producers]
            != dataflow.value[dataflow.producers]
        )
        is_spread = generates[dataflow.consumers] & ~is_changed & ~is_cut & (dataflow.role[value] == Role.GENERATED)
        source = dataflow.behind(dataflow.has_role(Role.VIEW, Role.GENERATED))[value]
        source[dataflow.role[source] == Role.GENERATED] = -1
        return cls(np.where(is_spread, source, value), is_spread | is_cut, is_partial)


def _cuts_rows(dataflow: DataflowGraph) -> np.ndarray:
    """The reshapes that change the last dimension, other than between whole tiles. No kernel works across one."""
    reshapes = np.flatnonzero(dataflow.is_one_of("reshape"))
    lengths = []
    for nodes in (reshapes, dataflow.first_operand[reshapes]):
        sizes = dataflow.program.node_feat[nodes, columns.SHAPE.values][:, ::-1]
        lengths.append(np.take_along_axis(sizes, (sizes > 1).argmax(axis=1, keepdims=True), axis=1)[:, 0].clip(1))
    cuts = np.zeros(len(dataflow), dtype=bool)
    cuts[reshapes] = (lengths[0] != lengths[1]) & (np.mod(lengths, LANES) > 0).any(axis=0)
    return cuts
