"""Ways of writing a program that are known to be slow on a TPU, each with its usual rewrite."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tpugraphs.display import some_names
from tpugraphs.profiling.advice import Advice, Proposal
from tpugraphs.profiling.attention import stored_attention
from tpugraphs.profiling.costs import grouped
from tpugraphs.profiling.donation import undonated_updates
from tpugraphs.profiling.ledger import Ledger
from tpugraphs.profiling.places import Place, Places
from tpugraphs.profiling.rewrites import Pattern, Rewrite, Subject
from tpugraphs.timing.arrays import REGISTER, Array
from tpugraphs.timing.counts import Counts
from tpugraphs.timing.rates import kernel_times

_MOST_NAMED = 3
_NARROWER = {"f64": "f32", "s64": "s32", "u64": "u32", "c128": "c64"}
# Each element is compared with the index, selected, and added.
_OPS_A_CHOICE = 3
# A one-hot product is advised only where it is this much faster.
_ONE_HOT_SPEEDUP = 2
_WITHOUT_INDICES = {
    "gather": "Gather whole rows instead, or get the same result with a mask, a slice or a sort",
    "scatter": "Scatter whole rows instead, or get the same result with a mask or a threshold in `jnp.where`",
}


def pattern_advice(subject: Subject, ledger: Ledger, places: Places) -> list[Proposal]:
    """An npz has neither lines nor the details that these look at."""
    if not subject.origins:
        return []
    # An op that is fused into another's kernel counts for as much as that.
    proposals, seconds, (members, _) = [], ledger.node_seconds.copy(), ledger.kernels.fused
    seconds[members.node] = seconds[members.leads[members.kernel]]
    for rewrite in (found for pattern in _PATTERNS for found in pattern(subject)):
        nodes = sorted(set(rewrite.nodes), key=lambda node: (-seconds[node], node))
        sources = dict.fromkeys(places.of_node[node].source for node in nodes)
        where = [str(Place(source)) for source in sources if source] or [f"node {node}" for node in nodes]
        within = "In the gradient of" if all(subject.origins[node].is_backward for node in nodes) else "At"
        change = f"{within} {some_names(where, _MOST_NAMED)}, {rewrite.slow}. {rewrite.instead}"
        gain = 1 - rewrite.seconds / subject.estimate.seconds
        advice = Advice(change, rewrite.seconds, gain, nodes=tuple(nodes), at_most=rewrite.at_most, is_rewrite=True)
        proposals.append(Proposal(advice, {}))
    return proposals


def _high_precision(subject: Subject) -> Iterator[Rewrite]:
    products = subject.running("dot", "convolution", "ragged-dot")
    passes = {node: subject.origins[node].details.precision for node in products}
    wide = [node for node in products if passes[node] > 1 and any(it.type == "f32" for it in subject.operands(node))]
    if wide:
        name = "HIGH" if max(map(passes.__getitem__, wide)) <= 3 else "HIGHEST"
        yield Rewrite(
            wide,
            f"f32 is multiplied at {name} precision, in several passes of the matrix unit",
            "If inputs rounded to bf16 will do, use the default `precision`, which still sums in f32",
            subject.seconds_with(lambda details: replace(details, precision=1)),
        )


def _emulated_types(subject: Subject) -> Iterator[Rewrite]:
    kinds = [(_NARROWER, "types of 64 bits are emulated", "Use 32 bits, or leave `jax_enable_x64` off")]
    if subject.estimate.chip.hardware.emulates_f16:
        kinds.append(({"f16": "bf16"}, "f16 is emulated on this chip", "Use bfloat16"))
    for types, slow, instead in kinds:
        arrays = {node: subject.array(node) for node in subject.kernel_of}
        if nodes := [node for node, array in arrays.items() if array.type in types and array.elements >= REGISTER]:
            yield Rewrite(nodes, slow, instead, _seconds_in(subject, types))


def _seconds_in(subject: Subject, types: dict[str, str]) -> float:
    return subject.seconds_with(lambda it: replace(it, element_type=types.get(it.element_type, it.element_type)))


def _serial_indexing(subject: Subject) -> Iterator[Rewrite]:
    """Where comparing each index with every place is faster, that is the rewrite. Else the best is one dense pass."""
    serial = {node: kind for node in subject.running("gather", "scatter") if (kind := _serial_kind(subject, node))}
    groups = grouped(serial, lambda node: (subject.origins[node].opcode, serial[node], _one_hot_gains(subject, node)))
    for (opcode, kind, is_one_hot), nodes in groups.items():
        work = subject.work()
        for node in nodes:
            work.counts[subject.kernel_of[node]] = _dense(subject, node, is_one_hot)
        instead = "Multiply by `jax.nn.one_hot` of the indices instead" if is_one_hot else _WITHOUT_INDICES[opcode]
        yield Rewrite(nodes, f"a {opcode} of {kind}", instead, subject.seconds_of(work), at_most=not is_one_hot)


def _serial_kind(subject: Subject, node: int) -> str:
    details, values = subject.origins[node].details, _values(subject, node)
    if subject.counts(node).launches:
        return "windows, as from a dynamic slice under `vmap`, becomes a loop"
    is_scalar = math.prod(map(values.size, details.window_dimensions)) == 1
    return "scalars moves them one at a time" * (is_scalar and values.elements > 1)


def _values(subject: Subject, node: int) -> Array:
    """What a gather takes from its table, or a scatter puts there."""
    return subject.array(node) if subject.origins[node].opcode == "gather" else subject.operands(node)[-1]


def _dense(subject: Subject, node: int, is_one_hot: bool) -> Counts:
    operands, values = subject.operands(node), _values(subject, node)
    # An index chooses within its own row, along the leading dimensions that the table and the values share.
    pairs = zip(operands[0].shape[:-1], values.shape, strict=False)
    rows = math.prod(size for size, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    choices = operands[0].elements / max(rows, 1) if is_one_hot else 1
    return Counts(
        read_bytes=sum(operand.bytes for operand in operands),
        written_bytes=subject.array(node).bytes,
        vector=_OPS_A_CHOICE * values.elements * choices / REGISTER,
        launches=1,
        transfers=2,
    )


def _one_hot_gains(subject: Subject, node: int) -> bool:
    now = subject.estimate.kernels.work.counts[subject.kernel_of[node]]
    both = Counts(*np.array([now, _dense(subject, node, is_one_hot=True)]).T)
    serial, dense = np.sum(kernel_times(both, subject.estimate.chip.rates)[0], axis=0)
    return bool(_ONE_HOT_SPEEDUP * dense < serial)


def _reversed_lanes(subject: Subject) -> Iterator[Rewrite]:
    if nodes := [node for node in subject.running("reverse") if subject.counts(node).updates]:
        work = subject.work()
        Counts(*work.counts.T).updates[[subject.kernel_of[node] for node in nodes]] = 0
        instead = "Keep that axis further out, or multiply by a reversed identity matrix"
        yield Rewrite(nodes, "the last axis is reversed row by row", instead, subject.seconds_of(work), at_most=True)


_PATTERNS: tuple[Pattern, ...] = (
    _high_precision, _emulated_types, _serial_indexing, _reversed_lanes, stored_attention, undonated_updates,
)  # fmt: skip
