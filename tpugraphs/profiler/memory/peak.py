"""How much of a device's memory a program needs.

Arguments and results have their buffers for the whole run, and a donated argument shares one with a result of its size.
Any other value is held from the step that writes it to the last that reads it, in one of those buffers if it is idle.
A loop's body is such a program too, with the loop's state for its donated arguments.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tpugraphs.profiler.memory.liveness import Held, held_by
from tpugraphs.profiler.memory.scheduling import order_of
from tpugraphs.profiler.memory.steps import Computation, computations_of
from tpugraphs.profiler.timing.counts import NO_COPY, Counts
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.lowering.kernels import Kernels
from tpugraphs.profiler.timing.lowering.layouts import KEPT

# In place of the step during which a copy is held.
_UNREAD, _RETURNED = -1, -2


class Memory(NamedTuple):
    """In bytes, with padding."""

    least: float  # the arguments and the results, which no order of the kernels can make smaller
    peak: float  # with the constants, and all that is stored between kernels
    nodes: np.ndarray  # that make the buffers which are held at the peak, the largest first
    bytes: np.ndarray  # of each of those. They add up to the peak

    def unpadded_peak(self, kernels: Kernels) -> float:
        """The data in the buffers that are held at the peak."""
        return float(np.minimum(self.bytes, kernels.ops.of_arrays("data_bytes")[self.nodes]).sum())


def memory_of(kernels: Kernels) -> Memory:
    dataflow, copies = kernels.dataflow, _Copies.of(kernels)
    # A value goes by its node's number, and the copies follow.
    nodes, sizes = np.r_[np.arange(len(dataflow)), copies.node], np.r_[_sizes(kernels), copies.bytes]
    size, during = sizes.tolist(), defaultdict[int, list[int]](list)
    for value, step in enumerate(copies.step.tolist(), len(dataflow)):
        during[step].append(value)
    copy_of = {nodes.item(value): value for value in during[_RETURNED]}

    def total(values: list[int]) -> float:
        return sum(size[value] for value in values)

    # By their caller, or -1 for the program itself. A computation comes before its caller's.
    called: dict[int, Held] = defaultdict(lambda: Held([], []))
    for number, computation in sorted(computations_of(kernels).items()):
        computation.results = [copy_of.get(value, value) for value in computation.results]
        for node in computation.steps.keys() & called.keys():
            during[node] += called[node].passing
        order = _as_scheduled(computation, dataflow) if dataflow.is_compiled else order_of(computation, size)
        held, caller = held_by(computation, order, size, during), dataflow.nesting.callers.item(number)
        called[caller] = max(held, called[caller], key=lambda it: total(it.passing) + total(it.fixed) * (caller < 0))

    fixed, passing = called[-1]
    constants = np.flatnonzero(dataflow.is_one_of("constant") & (dataflow.elements > 1) & (dataflow.runs > 0)).tolist()
    values = sorted((it for it in fixed + constants + passing if size[it]), key=size.__getitem__, reverse=True)
    return Memory(float(total(fixed)), float(total(values)), nodes[values], sizes[values])


def _as_scheduled(computation: Computation, dataflow: DataflowGraph) -> list[int]:
    origins = dataflow.program.origins or ()
    return sorted(computation.steps, key=lambda node: (origins[node].turn, node))


class _Copies(NamedTuple):
    """The copies of arguments that are returned, and those into other layouts.

    One of the latter is held while one kernel runs: the one that pays for it, or else its first reader.
    """

    node: np.ndarray
    bytes: np.ndarray
    step: np.ndarray

    @classmethod
    def of(cls, kernels: Kernels) -> "_Copies":
        dataflow, work, (members, crossings) = kernels.dataflow, kernels.work, kernels.fused
        step = np.full(len(dataflow), _UNREAD)
        step[crossings.read[::-1]] = members.leads[crossings.reader[::-1]]
        step[members.node] = members.leads[members.kernel]
        # A result has a buffer already, and so has what an update writes.
        is_extra = ~np.isin(work.cause, (NO_COPY, KEPT)) & ~np.isin(work.node, dataflow.results)
        turned, results = work.node[is_extra], dataflow.value[dataflow.results]
        returned = np.unique(results[dataflow.is_kept[results] & (not dataflow.is_compiled)])
        return cls(
            np.r_[turned, returned],
            np.r_[Counts(*work.counts[is_extra].T).written_bytes, kernels.ops.of_arrays("bytes")[returned]],
            np.r_[step[dataflow.value[turned]], np.full(len(returned), _RETURNED)],
        )


def _sizes(kernels: Kernels) -> np.ndarray:
    """The bytes that each node takes of the main memory, if it is stored."""
    dataflow, ops, nodes = kernels.dataflow, kernels.ops, np.arange(len(kernels.dataflow))
    stated = np.array([(it.tuple_bytes, it.memory_space, len(it.tile)) for it in dataflow.details])
    in_tuples, spaces, tile_ranks = stated[dataflow.detail].T
    size = ops.of_arrays("bytes").copy()
    if dataflow.is_compiled:
        # What has no tiles is not padded. A value that is copied between memories has a node in each.
        is_main = (spaces == 0) & (size > 0) & (dataflow.fusion == nodes)
        size = np.where(tile_ranks > 0, size, ops.of_arrays("data_bytes"))
        size *= np.isin(nodes, dataflow.value[dataflow.stands_for[is_main]])
    # The elements of a tuple are nodes of their own, unless it is only given or returned whole.
    size += in_tuples * (~dataflow.is_opened & ~dataflow.is_one_of("tuple") & (dataflow.is_root | dataflow.is_argument))
    # A weight that is gathered for a product has its whole shape here, but is held in shares. Any other
    # tensor that is gathered is held whole.
    for exchange in dataflow.program.exchanges:
        if exchange.opcode == "all-gather" and dataflow.is_argument[exchange.node]:
            size[exchange.node] = min(size[exchange.node], exchange.bytes)
        elif exchange.opcode == "all-gather":
            value = dataflow.value[dataflow.stands_for[exchange.node]]
            size[value] = max(size[value], exchange.bytes * exchange.devices)
    return size
