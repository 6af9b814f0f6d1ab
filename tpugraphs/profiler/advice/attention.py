"""Attention that writes its logits to HBM, priced as a fused kernel that keeps them in VMEM.

Such a kernel is FlashAttention (Dao et al., 2022, arXiv:2205.14135). The logits are recognised by their shape: they
are a large result of a matmul, a tensor of the same sizes is exponentiated, and another matmul takes one.
"""

from collections.abc import Iterator

import numpy as np

from tpugraphs.graph.layouts import Shape
from tpugraphs.profiler.advice.rewrites import ProfiledProgram, Rewrite
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import NO_COPY, Counts, Work

# The usual fused kernels work in blocks of this many queries and keys.
_MIN_SEQUENCE_LENGTH = 512
# Logits have a number for each pair of positions, so they are at least this many times as large as queries and keys.
_MIN_LOGITS_RATIO = 2


def stored_attention(profiled: ProfiledProgram) -> Iterator[Rewrite]:
    """Find attention that stores all its logits.

    Args:
        profiled: A program from HLO, with its estimate.

    Yields:
        At most one rewrite, for all such attention in the program. Its gain is an upper bound.
    """

    def result_sizes(node: int) -> Shape:
        return _sorted_sizes(profiled.result_of(node).shape)

    matmuls = profiled.find_ops("dot", "convolution")
    exponentials = profiled.find_ops("exponential")
    softmax_sizes = set(map(result_sizes, exponentials))
    candidates = [node for node in matmuls if _could_make_logits(profiled, node, softmax_sizes)]
    logit_matmuls = _with_logits_in_another_matmul(profiled, candidates, matmuls)
    if not logit_matmuls:
        return

    logit_sizes = set(map(result_sizes, logit_matmuls))
    logit_ops = logit_matmuls + [node for node in exponentials if result_sizes(node) in logit_sizes]
    forward_ops = [node for node in logit_ops if not profiled.origins[node].is_backward]
    # The fused kernel's gradient computes the logits and their exponentials again.
    has_gradient = len(forward_ops) < len(logit_ops)
    work = _fused_work(profiled, logit_sizes, recomputed=forward_ops if has_gradient else [])
    yield Rewrite(
        nodes=sorted(set(logit_matmuls) & set(forward_ops)) or logit_matmuls,
        problem="attention writes all its logits to HBM",
        fix="Use a fused kernel, such as `flash_attention` or `splash_attention` in `jax.experimental.pallas.ops.tpu`",
        seconds=profiled.seconds_of_work(work),
        at_most=True,
    )


def _sorted_sizes(shape: Shape) -> Shape:
    """Return the sizes above 1, sorted. A tensor shares them with its transposes and its views with more unit axes."""
    return tuple(sorted(size for size in shape if size > 1))


def _could_make_logits(profiled: ProfiledProgram, matmul: int, softmax_sizes: set[Shape]) -> bool:
    """Return whether a matmul's result has a softmax's sizes and two long axes, and is larger than its operands."""
    result = profiled.result_of(matmul)
    sizes = _sorted_sizes(result.shape)
    if sizes not in softmax_sizes or len(sizes) < 2 or sizes[-2] < _MIN_SEQUENCE_LENGTH:
        return False
    return all(_MIN_LOGITS_RATIO * operand.elements <= result.elements for operand in profiled.operands_of(matmul))


def _with_logits_in_another_matmul(profiled: ProfiledProgram, candidates: list[int], matmuls: list[int]) -> list[int]:
    """Return the candidates whose logits go into another matmul, as attention's do to weigh its values.

    This excludes the logits of a vocabulary. Only a gradient's matmul takes those, and they have no heads.
    """
    if not candidates:
        return []
    forward_operands: set[Shape] = set()
    backward_operands: set[Shape] = set()
    for node in matmuls:
        operands = backward_operands if profiled.origins[node].is_backward else forward_operands
        operands.update(_sorted_sizes(operand.shape) for operand in profiled.operands_of(node))

    def is_attention(node: int) -> bool:
        sizes = _sorted_sizes(profiled.result_of(node).shape)
        has_heads = all(len(_sorted_sizes(operand.shape)) > 2 for operand in profiled.operands_of(node))
        return sizes in forward_operands or (has_heads and sizes in backward_operands)

    return list(filter(is_attention, candidates))


def _fused_work(profiled: ProfiledProgram, logit_sizes: set[Shape], recomputed: list[int]) -> Work:
    """Return the work with all kernels that touch the logits merged into one, which moves no logits.

    The units of the merged kernel overlap. It also does the work of the `recomputed` ops a second time.
    """
    kernels = profiled.estimate.kernels
    ops = kernels.ops
    kernel_io = kernels.fused.kernel_io
    work = profiled.editable_work()
    num_kernels = len(work.runs)
    logit_bytes = np.array([_logit_bytes(array, logit_sizes) for array in ops.arrays])[ops.array]  # (nodes,)
    logits_read = np.bincount(kernel_io.reader, logit_bytes[kernel_io.read], num_kernels)
    logits_written = np.bincount(kernel_io.writer, logit_bytes[kernel_io.written], num_kernels)

    # Take the logits off each kernel's HBM traffic, and any remainder off its VMEM traffic.
    counts = Counts(*work.counts.T)  # Views, so writing to them edits `work`.
    for hbm_traffic, saved in ((counts.hbm_read_bytes, logits_read), (counts.hbm_write_bytes, logits_written)):
        remainder = (saved - hbm_traffic).clip(0)
        counts.vmem_bytes[:] = (counts.vmem_bytes - remainder).clip(0)
        hbm_traffic[:] = (hbm_traffic - saved).clip(0)

    is_merged = logits_read + logits_written > 0
    copies_logits = (work.cause != NO_COPY) & (logit_bytes[work.node] > 0)
    merged_counts = work.runs[is_merged] @ work.counts[is_merged]
    recomputed_counts = kernels.dataflow.runs[recomputed] @ ops.counts[ops.op[recomputed]]
    work.counts[is_merged | copies_logits] = 0
    fused_kernel = Work((merged_counts + recomputed_counts)[None], np.ones(1), work.node[:1], np.array([NO_COPY]))
    return Work(*map(np.concatenate, zip(work, fused_kernel, strict=True)))


def _logit_bytes(array: Array, logit_sizes: set[Shape]) -> float:
    """Return the bytes of logits that one read or write of a tensor moves, which is 0 for any other tensor."""
    if _sorted_sizes(array.shape) in logit_sizes:
        return array.bytes
    # A scan stacks the logits of its layers, and moves one layer's at a time.
    if array.elements and _sorted_sizes(array.shape[1:]) in logit_sizes:
        return array.bytes / array.shape[0]
    return 0.0
