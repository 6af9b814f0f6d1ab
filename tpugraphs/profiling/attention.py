"""Attention that stores its logits, priced as a fused kernel that keeps them on the chip."""

from collections.abc import Iterator

import numpy as np

from tpugraphs.graph.layouts import Shape
from tpugraphs.profiling.rewrites import Rewrite, Subject
from tpugraphs.timing.arrays import Array
from tpugraphs.timing.counts import NO_COPY, Counts, Work

# The usual kernels work in blocks of this many queries and keys.
_SHORTEST = 512
# Logits have a number for each pair of positions, and so are far larger than the queries and keys.
_LEAST_GROWTH = 4


def stored_attention(subject: Subject) -> Iterator[Rewrite]:
    exponentials = subject.running("exponential")
    softened = {_sides(subject.array(node).shape) for node in exponentials}
    makers = [node for node in subject.running("dot", "convolution") if _makes_logits(subject, node, softened)]
    if makers:
        logits = {_sides(subject.array(node).shape) for node in makers}
        own = makers + [node for node in exponentials if _sides(subject.array(node).shape) in logits]
        forward = [node for node in own if not subject.origins[node].is_backward]
        # The kernel's gradient computes the logits and their exponentials anew.
        work = _with_again(subject, _without_traffic(subject, logits), forward if len(forward) < len(own) else [])
        yield Rewrite(
            sorted(set(makers) & set(forward)) or makers,
            "attention writes all its logits to memory",
            "Use a fused kernel, such as `splash_attention` or `flash_attention` in `jax.experimental.pallas.ops.tpu`",
            subject.seconds_of(work),
            at_most=True,
        )


def _sides(shape: Shape) -> Shape:
    """The same for a tensor, its transposes, and its views with more axes of size 1."""
    return tuple(sorted(size for size in shape if size > 1))


def _makes_logits(subject: Subject, node: int, softened: set[Shape]) -> bool:
    """Both operands have a batch of heads, so neither is a weight."""
    result = subject.array(node)
    sides = _sides(result.shape)
    if sides not in softened or len(sides) < 3 or sides[-2] < _SHORTEST:
        return False
    operands = subject.operands(node)
    return all(len(_sides(it.shape)) > 2 and _LEAST_GROWTH * it.elements <= result.elements for it in operands)


def _without_traffic(subject: Subject, logits: set[Shape]) -> Work:
    kernels, work = subject.estimate.kernels, subject.work()
    crossings, counts = kernels.fused.crossings, Counts(*work.counts.T)
    size = np.array([_bytes_of_logits(array, logits) for array in kernels.ops.arrays])[kernels.ops.array]
    for moved, kernel, value in (
        (counts.read_bytes, crossings.reader, crossings.read),
        (counts.written_bytes, crossings.writer, crossings.written),
    ):
        spared = np.bincount(kernel, size[value], len(moved))
        counts.near_bytes[:] = (counts.near_bytes - (spared - moved).clip(0)).clip(0)
        moved[:] = (moved - spared).clip(0)
    work.counts[(work.cause != NO_COPY) & (size[work.node] > 0)] = 0
    return work


def _bytes_of_logits(array: Array, logits: set[Shape]) -> float:
    """A scan stacks those of its layers, and moves one layer's at a time."""
    if _sides(array.shape) in logits:
        return array.bytes
    return array.bytes / array.shape[0] if array.elements and _sides(array.shape[1:]) in logits else 0.0


def _with_again(subject: Subject, work: Work, nodes: list[int]) -> Work:
    ops, rows = subject.estimate.kernels.ops, [subject.kernel_of[node] for node in nodes]
    again = Work(ops.counts[ops.op[nodes]], work.runs[rows], work.node[rows], work.cause[rows])
    return Work(*map(np.concatenate, zip(work, again, strict=True)))
