"""Attention that stores its logits, priced as a fused kernel that keeps them on the chip."""

from collections.abc import Iterator

import numpy as np

from tpugraphs.graph.layouts import Shape
from tpugraphs.profiler.advice.rewrites import Rewrite, Subject
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import NO_COPY, Counts, Work

# The usual kernels work in blocks of this many queries and keys.
_SHORTEST = 512
# Logits have a number for each pair of positions, and so are larger than the queries and keys.
_LEAST_GROWTH = 2


def stored_attention(subject: Subject) -> Iterator[Rewrite]:
    matmuls, exponentials = subject.running("dot", "convolution"), subject.running("exponential")
    softened = {_sides(subject.array(node).shape) for node in exponentials}
    candidates = [node for node in matmuls if _makes_logits(subject, node, softened)]
    if makers := _weighing_values(subject, candidates, matmuls):
        logits = {_sides(subject.array(node).shape) for node in makers}
        own = makers + [node for node in exponentials if _sides(subject.array(node).shape) in logits]
        forward = [node for node in own if not subject.origins[node].is_backward]
        # The kernel's gradient computes the logits and their exponentials anew.
        work = _as_one_kernel(subject, logits, again=forward if len(forward) < len(own) else [])
        yield Rewrite(
            sorted(set(makers) & set(forward)) or makers,
            "attention writes all its logits to memory",
            "Use a fused kernel, such as `flash_attention` or `splash_attention` in `jax.experimental.pallas.ops.tpu`",
            subject.seconds_of(work),
            at_most=True,
        )


def _sides(shape: Shape) -> Shape:
    """The same for a tensor, its transposes, and its views with more axes of size 1."""
    return tuple(sorted(size for size in shape if size > 1))


def _makes_logits(subject: Subject, node: int, softened: set[Shape]) -> bool:
    result = subject.array(node)
    sides = _sides(result.shape)
    is_long = sides in softened and len(sides) > 1 and sides[-2] >= _SHORTEST
    return is_long and all(_LEAST_GROWTH * it.elements <= result.elements for it in subject.operands(node))


def _weighing_values(subject: Subject, makers: list[int], matmuls: list[int]) -> list[int]:
    """Those whose logits another product takes. Only a gradient takes a vocabulary's, which have no heads either."""
    taken = {
        (_sides(operand.shape), subject.origins[node].is_backward)
        for node in (matmuls if makers else ())
        for operand in subject.operands(node)
    }

    def is_taken(node: int) -> bool:
        sides, has_heads = (
            _sides(subject.array(node).shape),
            all(len(_sides(it.shape)) > 2 for it in subject.operands(node)),
        )
        return (sides, False) in taken or (has_heads and (sides, True) in taken)

    return list(filter(is_taken, makers))


def _as_one_kernel(subject: Subject, logits: set[Shape], again: list[int]) -> Work:
    """All that touches the logits works side by side, and moves none of them."""
    kernels, work = subject.estimate.kernels, subject.work()
    ops, crossings, counts = kernels.ops, kernels.fused.crossings, Counts(*work.counts.T)
    size = np.array([_bytes_of_logits(array, logits) for array in ops.arrays])[ops.array]
    read = np.bincount(crossings.reader, size[crossings.read], len(work.runs))
    written = np.bincount(crossings.writer, size[crossings.written], len(work.runs))
    for moved, spared in ((counts.read_bytes, read), (counts.written_bytes, written)):
        counts.near_bytes[:] = (counts.near_bytes - (spared - moved).clip(0)).clip(0)
        moved[:] = (moved - spared).clip(0)
    joined, is_copy = read + written > 0, (work.cause != NO_COPY) & (size[work.node] > 0)
    together = work.runs[joined] @ work.counts[joined] + kernels.dataflow.runs[again] @ ops.counts[ops.op[again]]
    work.counts[joined | is_copy] = 0
    one = Work(together[None], np.ones(1), work.node[:1], np.array([NO_COPY]))
    return Work(*map(np.concatenate, zip(work, one, strict=True)))


def _bytes_of_logits(array: Array, logits: set[Shape]) -> float:
    """A scan stacks those of its layers, and moves one layer's at a time."""
    if _sides(array.shape) in logits:
        return array.bytes
    return array.bytes / array.shape[0] if array.elements and _sides(array.shape[1:]) in logits else 0.0
