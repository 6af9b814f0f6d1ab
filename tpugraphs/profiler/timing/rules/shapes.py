"""Ops that name data, or move it to places that are known beforehand."""

import math

from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.profiler.timing.arrays import NO_DIMENSION, REGISTER, Array
from tpugraphs.profiler.timing.counts import Counts, Op, Role, counts

_NAMES = (
    "add-dependency", "after-all", "all-gather-done", "all-reduce-done", "AllocateBuffer", "call",
    "collective-permute-done", "conditional", "constant", "domain", "get-dimension-size", "get-tuple-element",
    "opt-barrier", "parameter", "partition-id", "replica-id", "rng-get-and-update-state", "tuple", "while",
)  # fmt: skip
# A prefetch counts as a read by the kernel that waits for it, and an asynchronous call as what it calls.
_MARKS = (
    "async-done", "async-start", "async-update", "copy-done", "copy-start", "fusion", "set-dimension-size",
    "AssumeGatherIndicesInBound", "AsyncCollectiveDone", "AsyncCollectiveStart", "LayoutConstraint", "Sharding",
    "SPMDFullToShardShape", "SPMDShardToFullShape", "xla.sdy.FuncResultSharding", "xla.sdy.GlobalToLocalShape",
    "xla.sdy.LocalToGlobalShape", "xla.sdy.PropagationBarrier", "xla.sdy.ShardingGroup",
)  # fmt: skip


@counts(Role.NAME, *_NAMES)
@counts(Role.MARK, *_MARKS)
@counts(Role.VIEW, "bitcast")
@counts(Role.GENERATED, "broadcast", "iota")
def _nothing(op: Op) -> Counts:
    return Counts()


def moving(source: Array, result: Array, keeps_lanes: bool) -> Counts:
    """A register is transposed in one shuffle, narrow types packed. Rows change tiles' heights two at a time."""
    registers = max(source.bytes, result.bytes) / (4 * REGISTER)
    is_regrouped = NO_DIMENSION not in (source.rows, result.rows) and source.tile_height != result.tile_height
    regrouping = min(source.registers, result.registers) * SUBLANES / 2 * is_regrouped
    return Counts(vector=registers, shuffles=regrouping if keeps_lanes else registers)


@counts(Role.VIEW, "copy", "dynamic-reshape", "reshape", "transpose")
def _rearranged(op: Op) -> Counts:
    """Only in a compiled module is this an op of a kernel. Before that, layouts decide where copies are."""
    source, result = op.operand(0), op.result
    if op.opcode == "transpose":
        return moving(source, result, op.details.dimensions[result.lanes :][:1] == (source.lanes,))
    return moving(source, result, source.stride(source.lanes) == result.stride(result.lanes))


@counts(Role.MAP, "concatenate", "pad")
def _joined(op: Op) -> Counts:
    """A piece that does not end with a tile shifts the lanes of the next."""
    lanes, piece = op.result.lanes, op.operand(0)
    shifts = piece.size(lanes) != op.result.size(lanes) and any(
        it.size(lanes) % LANES for it in op.operands if it.shape
    )
    return Counts(vector=op.result.registers, shuffles=op.result.registers * shifts)


@counts(Role.MAP, "reverse")
def _reverse(op: Op) -> Counts:
    """Whole rows change places at no cost. No instruction reverses within a row, so each is rewritten alone.

    The compiler does not choose a layout that would avoid this, so before it has chosen, the last axis is the lanes.
    """
    array = op.result
    lanes = array.lanes if op.is_compiled else Array.of(array.type, array.shape, (), op.hardware.tile_words).lanes
    length = max(array.size(lanes), 1)
    rows = array.elements / length * math.ceil(length / LANES)
    return Counts(vector=array.registers, updates=rows * (lanes in op.details.dimensions))
