"""The collectives that the compiler adds for shardings, and those that it joins."""

import numpy as np

from tpugraphs._base.arrays import row_keys
from tpugraphs.profiler.timing.counts import NO_COPY, Counts, Work, table_of
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.lowering.ops import Ops
from tpugraphs.profiler.timing.rules.collectives import exchanging


def exchange_work(ops: Ops) -> Work:
    """A kernel for each exchange. In a resized program it grows with its tensor."""
    dataflow, exchanges = ops.shapes.dataflow, ops.shapes.dataflow.program.exchanges
    nodes = np.array([exchange.node for exchange in exchanges], dtype=np.int64)
    growth = ops.of_arrays("elements")[nodes] / dataflow.elements[nodes].clip(1)
    counts = [
        exchanging(it.opcode, it.bytes * grown, it.devices, ops.shapes.hardware)._replace(launches=1)
        for it, grown in zip(exchanges, growth.tolist(), strict=True)
    ]
    return Work(table_of(counts), dataflow.runs[nodes], nodes, np.full(len(nodes), NO_COPY))


def with_all_reduces_combined(dataflow: DataflowGraph, work: Work) -> Work:
    """All-reduces that do not wait for one another, as those of a step's gradients, share one wait for the others."""
    is_reduced = dataflow.is_one_of("all-reduce")
    is_reduced[[it.node for it in dataflow.program.exchanges if it.opcode == "all-reduce"]] = True
    hops = Counts(*work.counts.T).hops
    rows = np.flatnonzero(is_reduced[work.node] & (hops > 0))
    if len(rows) < 2 or dataflow.is_compiled:
        return work
    earlier, adds = [0] * len(dataflow), is_reduced.tolist()
    for consumer, producer in zip(dataflow.consumers.tolist(), dataflow.producers.tolist(), strict=True):
        earlier[consumer] = max(earlier[consumer], earlier[producer] + adds[producer])
    nodes, counts = work.node[rows], work.counts.copy()
    rounds = row_keys(np.array(earlier)[nodes], dataflow.nesting.computation[nodes], hops[rows])
    _, number, together = np.unique(rounds, return_inverse=True, return_counts=True)
    for name in ("hops", "launches"):
        counts[rows, Counts._fields.index(name)] /= together[number]
    return work._replace(counts=counts)
