"""What crosses the edges of the kernels, and whether it stays on the chip on its way."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.profiler.timing.counts import Counts, Role
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.lowering.fusion import Members
from tpugraphs.profiler.timing.lowering.ops import Ops
from tpugraphs.profiler.timing.lowering.reads import Reads

_NEAR_SPEEDUP = 3


@dataclass(frozen=True)
class Crossings:
    """Which kernel reads and writes which value. No size bears on that, once the kernels are known."""

    reader: np.ndarray  # a kernel, for each value that it reads
    read: np.ndarray
    is_whole: np.ndarray
    part_of: np.ndarray  # for each op that reads a part: which of those reads it adds to
    part_op: np.ndarray
    writer: np.ndarray  # a kernel, for each value that it writes
    written: np.ndarray
    live: np.ndarray  # the values that some kernel makes or reads

    @classmethod
    def of(cls, dataflow: DataflowGraph, reads: Reads, members: Members) -> Self:
        size, edges = len(dataflow), dataflow.edges_of(members.node)
        kernel, value = members.kernel.repeat(dataflow.operand_counts[members.node]), reads.value[edges]
        held = np.append(np.sort(members.kernel * size + members.node), -1)
        crosses = (value >= 0) & (held[held[:-1].searchsorted(kernel * size + value)] != kernel * size + value)
        edges, pairs = edges[crosses], (kernel * size + value)[crosses]
        distinct, number = np.unique(pairs, return_inverse=True)
        role, is_partial = dataflow.role[dataflow.consumers[edges]], reads.is_partial[edges]
        is_whole = np.bincount(number, ~is_partial & (role != Role.OPAQUE), len(distinct)) > 0
        takes_part = is_partial & ~np.isin(role, (Role.UPDATE, Role.SCATTER))

        is_needed = dataflow.is_wanted.copy()
        is_needed[distinct % size] = True
        is_needed[
            reads.value[(dataflow.role[dataflow.consumers] == Role.NAME) & (dataflow.runs[dataflow.consumers] > 0)]
        ] = True
        written, first = np.unique(members.node, return_index=True)
        writes = is_needed[written] & (dataflow.role[written] != Role.OPAQUE)
        parts = number[takes_part], dataflow.consumers[edges[takes_part]]
        writers, live = members.kernel[first[writes]], np.r_[written, distinct % size]
        return cls(*np.divmod(distinct, size), is_whole, *parts, writers, written[writes], live)


def weighed_by_place(dataflow: DataflowGraph, size: np.ndarray, room: float) -> np.ndarray:
    """Each node's bytes, as many as would take as long from high-bandwidth memory, before the kernels are known."""
    may_stay = (size <= room) & (dataflow.role != Role.NAME)
    return np.where(may_stay, size / _NEAR_SPEEDUP, size)


def stays_near(
    dataflow: DataflowGraph, crossings: Crossings, size: np.ndarray, room: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each read and each write, whether the value is in the memory on the chip. `size` is each node's bytes.

    A value stays there while it fits beside all that is written before it is read. Arguments, results, and what is
    updated in place never do.
    """
    kernels = max(crossings.reader.max(initial=0), crossings.writer.max(initial=0))
    may_stay = (size <= room) & ~dataflow.has_role(Role.UPDATE, Role.SCATTER)
    may_stay[dataflow.value[dataflow.results]] = False
    may_stay[dataflow.value[dataflow.first_operand[dataflow.has_role(Role.UPDATE, Role.SCATTER)]]] = False
    writer = np.full(len(dataflow), -1)
    writer[crossings.written] = crossings.writer
    written_so_far = np.cumsum(np.bincount(crossings.writer, np.minimum(size, room)[crossings.written], kernels + 1))
    between = (written_so_far[crossings.reader - 1] - written_so_far[writer[crossings.read]]).clip(0)
    is_carried = _carried(dataflow, size * may_stay, room) & may_stay
    is_fresh = (writer[crossings.read] >= 0) & (size[crossings.read] + between <= room)
    reads = (may_stay[crossings.read] & is_fresh) | is_carried[crossings.read]

    must_leave = np.zeros(len(dataflow), dtype=bool)
    must_leave[dataflow.value[dataflow.producers[dataflow.is_one_of("tuple")[dataflow.consumers]]]] = True
    must_leave &= ~is_carried
    must_leave[crossings.read[~reads]] = True
    return reads, (may_stay & ~must_leave)[crossings.written]


def _carried(dataflow: DataflowGraph, size: np.ndarray, room: float) -> np.ndarray:
    """What one trip of a loop hands to the next, as it leaves and as it arrives, if all of that fits."""
    nesting, handed_on = dataflow.nesting, np.zeros(len(dataflow), dtype=bool)
    handed_on[dataflow.value[dataflow.producers[(dataflow.is_root & (nesting.depth > 0))[dataflow.consumers]]]] = True
    arrives = dataflow.is_one_of("get-tuple-element") & dataflow.is_one_of("parameter")[dataflow.first_operand]
    changes = (handed_on != arrives) & (nesting.depth > 0)
    state = np.bincount(nesting.computation, size * (changes & handed_on))
    return changes & (state <= room)[nesting.computation]


def moved_by(ops: Ops, crossings: Crossings, near: tuple[np.ndarray, np.ndarray], kernels: int) -> Counts:
    """The bytes of each kernel, and its conversions of them. `near` is what `stays_near` gives."""
    dataflow, size, part = ops.shapes.dataflow, ops.of_arrays("bytes"), ops.counted("part_bytes")
    # Slices that overlap are read once. A gather may fetch one row many times.
    parts = np.bincount(crossings.part_of, part[crossings.part_op], len(crossings.read))
    is_gathered = np.bincount(crossings.part_of, dataflow.role[crossings.part_op] == Role.GATHER, len(parts)) > 0
    read = np.where(is_gathered, parts, np.minimum(parts, size[crossings.read]))
    read = np.where(crossings.is_whole, size[crossings.read], read)
    in_tuples = np.array([details.tuple_bytes for details in dataflow.details])[dataflow.detail]
    written = np.where(dataflow.has_role(Role.UPDATE, Role.SCATTER), part, size + in_tuples)[crossings.written]

    def by_kernel(of_reads: np.ndarray | float, of_writes: np.ndarray | float) -> np.ndarray:
        reading = np.bincount(crossings.reader, read * of_reads, kernels)
        return reading + np.bincount(crossings.writer, written * of_writes, kernels)

    padding = (size - ops.of_arrays("data_bytes")) / size.clip(1)
    is_f16 = np.array([array.type == "f16" for array in ops.arrays])[ops.array] & ops.shapes.hardware.emulates_f16
    registers_a_byte = is_f16 * ops.of_arrays("registers") / size.clip(1)
    return Counts(
        read_bytes=by_kernel(~near[0], 0),
        written_bytes=by_kernel(0, ~near[1]),
        near_bytes=by_kernel(*near),
        conversions=by_kernel(registers_a_byte[crossings.read], registers_a_byte[crossings.written]),
        padding_bytes=by_kernel(padding[crossings.read], padding[crossings.written]),
    )
