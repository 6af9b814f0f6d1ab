"""Ways of writing a program that are known to be slow on a TPU, each with its usual rewrite."""

from collections.abc import Iterator
from dataclasses import replace

from tpugraphs._base.display import some_names
from tpugraphs.profiler.advice.attention import stored_attention
from tpugraphs.profiler.advice.donation import undonated_updates
from tpugraphs.profiler.advice.indexing import one_index_a_row, serial_indexing
from tpugraphs.profiler.advice.proposals import Advice, Proposal
from tpugraphs.profiler.advice.rewrites import Pattern, Rewrite, Subject
from tpugraphs.profiler.places import Place
from tpugraphs.profiler.timing.arrays import REGISTER
from tpugraphs.profiler.timing.counts import Counts

_MOST_NAMED = 3
# Not u64, in which JAX counts its random numbers whatever the user asks for.
_NARROWER = {"f64": "f32", "s64": "s32", "c128": "c64"}
# Less is within the time that a kernel takes to start.
_LEAST_SAVED = 1e-6


def pattern_advice(subject: Subject) -> list[Proposal]:
    """An npz has neither lines nor the details that these look at."""
    if not subject.origins:
        return []
    proposals, op_costs = [], subject.op_costs
    # An op that is fused into another's kernel counts for as much as that.
    seconds, (members, _) = op_costs.node_seconds.copy(), op_costs.kernels.fused
    seconds[members.node] = seconds[members.leads[members.kernel]]
    rewrites = (found for pattern in _PATTERNS for found in pattern(subject))
    for rewrite in (found for found in rewrites if found.seconds <= op_costs.seconds - _LEAST_SAVED):
        nodes = sorted(set(rewrite.nodes), key=lambda node: (-seconds[node], node))
        where = [str(Place(source)) for source in subject.places.sources(nodes)] or [f"node {node}" for node in nodes]
        within = "In the gradient of" if all(subject.origins[node].is_backward for node in nodes) else "At"
        change = f"{within} {some_names(where, _MOST_NAMED)}, {rewrite.slow}. {rewrite.instead}"
        gain = 1 - rewrite.seconds / subject.estimate.seconds
        advice = Advice(change, rewrite.seconds, gain, nodes=tuple(nodes), at_most=rewrite.at_most, is_rewrite=True)
        proposals.append(Proposal(advice, {}))
    return proposals


def _high_precision(subject: Subject) -> Iterator[Rewrite]:
    matmuls = subject.running("dot", "convolution", "ragged-dot")
    passes = {node: subject.origins[node].details.precision for node in matmuls}
    wide = [node for node in matmuls if passes[node] > 1 and any(it.type == "f32" for it in subject.operands(node))]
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
    arrays = {node: subject.array(node) for node in subject.kernel_of}
    for types, slow, instead in kinds:
        if nodes := [node for node, array in arrays.items() if array.type in types and array.elements >= REGISTER]:
            yield Rewrite(nodes, slow, instead, _seconds_in(subject, types))


def _seconds_in(subject: Subject, types: dict[str, str]) -> float:
    return subject.seconds_with(lambda it: replace(it, element_type=types.get(it.element_type, it.element_type)))


def _reversed_lanes(subject: Subject) -> Iterator[Rewrite]:
    if nodes := [node for node in subject.running("reverse") if subject.counts(node).updates]:
        work = subject.work()
        Counts(*work.counts.T).updates[[subject.kernel_of[node] for node in nodes]] = 0
        instead = "Keep that axis further out, where a reverse is free"
        yield Rewrite(nodes, "the last axis is reversed row by row", instead, subject.seconds_of(work), at_most=True)


_PATTERNS: tuple[Pattern, ...] = (
    _high_precision,
    _emulated_types,
    one_index_a_row,
    serial_indexing,
    _reversed_lanes,
    stored_attention,
    undonated_updates,
)
