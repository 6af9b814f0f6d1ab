"""Gathers and scatters that work one small piece at a time, priced as the dense ops that can stand for them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tpugraphs.graph.program import Origin
from tpugraphs.profiler.advice.rewrites import Rewrite, Subject
from tpugraphs.profiler.costs import grouped
from tpugraphs.profiler.timing.arrays import REGISTER, Array
from tpugraphs.profiler.timing.counts import Counts
from tpugraphs.profiler.timing.rates import kernel_times

# Each place is compared with the index, converted, multiplied and added.
_OPS_A_CHOICE = 4
# A one-hot product is advised only where it is this much faster.
_ONE_HOT_SPEEDUP = 2
_ONE_HOT = "Multiply by `jax.nn.one_hot` of the indices instead"
_WITHOUT_INDICES = {
    "gather": "Gather whole rows instead, or get the same result with a mask, a slice or a sort",
    "scatter": "Scatter whole rows instead, or get the same result with a mask or a threshold in `jnp.where`",
}


def one_index_a_row(subject: Subject) -> Iterator[Rewrite]:
    """As a loss picks each label's logit. With a one-hot that is a sum or a selection, which can be fused."""
    if nodes := [node for node in subject.running("gather", "scatter") if _takes_one_a_row(subject, node)]:
        origins = list(subject.origins)
        for node in nodes:
            origins[node] = _fusable(origins[node])
        seconds = subject.of_program(replace(subject.graph.program, origins=tuple(origins))).seconds
        slow = "a gather or scatter of scalars, one in each row, needs the whole tensor in memory"
        yield Rewrite(nodes, slow, _ONE_HOT, seconds)


def _takes_one_a_row(subject: Subject, node: int) -> bool:
    is_once = _values(subject, node).elements * _choices(subject, node) == subject.operands(node)[0].elements
    is_compiled = subject.estimate.kernels.dataflow.is_compiled
    return is_once and _is_of_scalars(subject, node) and _sums(subject, node) and not is_compiled


def _fusable(origin: Origin) -> Origin:
    if origin.opcode == "scatter":
        return replace(origin, opcode="select")
    chosen = set(origin.details.dropped_dimensions) - set(origin.details.batched_dimensions)
    return replace(origin, opcode="reduce", details=replace(origin.details, dimensions=tuple(chosen)))


def serial_indexing(subject: Subject) -> Iterator[Rewrite]:
    """Where comparing each index with every place is faster, that is the rewrite. Else the best is one dense pass."""
    others = (node for node in subject.running("gather", "scatter") if not _takes_one_a_row(subject, node))
    serial = {node: kind for node in others if (kind := _serial_kind(subject, node))}
    groups = grouped(serial, lambda node: (subject.origins[node].opcode, serial[node], _one_hot_gains(subject, node)))
    for (opcode, kind, is_one_hot), nodes in groups.items():
        work = subject.work()
        for node in nodes:
            work.counts[subject.kernel_of[node]] = _dense(subject, node, _choices(subject, node) if is_one_hot else 1)
        instead = _ONE_HOT if is_one_hot else _WITHOUT_INDICES[opcode]
        yield Rewrite(nodes, f"a {opcode} of {kind}", instead, subject.seconds_of(work), at_most=not is_one_hot)


def _serial_kind(subject: Subject, node: int) -> str:
    if subject.counts(node).launches:
        return "windows, as from a dynamic slice under `vmap`, becomes a loop"
    return "scalars moves them one at a time" * _is_of_scalars(subject, node)


def _is_of_scalars(subject: Subject, node: int) -> bool:
    values, window = _values(subject, node), subject.origins[node].details.window_dimensions
    return values.elements > 1 and math.prod(map(values.size, window)) == 1


def _sums(subject: Subject, node: int) -> bool:
    """A product cannot stand for a scatter that overwrites, or takes a maximum."""
    return all(subject.origins[root].opcode == "add" for root in subject.origins[node].called)


def _values(subject: Subject, node: int) -> Array:
    """What a gather takes from its table, or a scatter puts there."""
    return subject.array(node) if subject.origins[node].opcode == "gather" else subject.operands(node)[-1]


def _choices(subject: Subject, node: int) -> float:
    """The places that one index can name."""
    table, batched = subject.operands(node)[0], subject.origins[node].details.batched_dimensions
    return table.elements / max(math.prod(map(table.size, batched)), 1)


def _dense(subject: Subject, node: int, choices: float) -> Counts:
    return Counts(
        read_bytes=sum(operand.bytes for operand in subject.operands(node)),
        written_bytes=subject.array(node).bytes,
        vector=_OPS_A_CHOICE * _values(subject, node).elements * choices / REGISTER,
        launches=1,
        transfers=2,
    )


def _one_hot_gains(subject: Subject, node: int) -> bool:
    now = subject.estimate.kernels.work.counts[subject.kernel_of[node]]
    both = Counts(*np.array([now, _dense(subject, node, _choices(subject, node))]).T)
    serial, dense = np.sum(kernel_times(both, subject.estimate.chip.rates)[0], axis=0)
    return bool(_ONE_HOT_SPEEDUP * dense < serial) and _sums(subject, node)
