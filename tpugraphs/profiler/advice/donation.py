"""What donating a program's arguments would save: copies before updates in place, and memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tpugraphs._base.display import byte_count
from tpugraphs.graph import columns
from tpugraphs.profiler.advice.rewrites import Rewrite, Subject
from tpugraphs.profiler.memory.peak import Memory, memory_of
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.lowering.layouts import KEPT

_HOW = "`jax.jit(..., donate_argnums=...)`"
_LEAST_FREED = 0.05


def undonated_updates(subject: Subject) -> Iterator[Rewrite]:
    work = subject.estimate.kernels.work
    if (copies := work.node[work.cause == KEPT].tolist()) and (donated := _donated(subject)):
        slow = "an argument is copied whole, as the program may not change it"
        yield Rewrite(copies, slow, f"If the caller no longer needs it, donate it with {_HOW}", donated.seconds)


def donation_notes(subject: Subject, memory: Memory) -> list[str]:
    if memory.peak <= subject.estimate.chip.hardware.memory_bytes:
        return []
    if (donated := _donated(subject)) and (peak := memory_of(donated.kernels).peak) < (1 - _LEAST_FREED) * memory.peak:
        return [f"Donating the arguments that the results replace, with {_HOW}, brings the peak to {byte_count(peak)}."]
    return []


def _donated(subject: Subject) -> Estimate | None:
    """With each argument donated that a result of its type could replace. None if there is no such argument."""
    dataflow, program = subject.estimate.kernels.dataflow, subject.graph.program
    if dataflow.is_compiled or not subject.origins:
        return None

    def types(nodes: np.ndarray) -> list[tuple[str, tuple[int, ...]]]:
        return [(subject.array(node).type, subject.array(node).shape) for node in nodes.tolist()]

    unreplaced = Counter(types(dataflow.results)) - Counter(
        types(np.flatnonzero(dataflow.is_argument & ~dataflow.is_kept))
    )
    kept, numbers = np.flatnonzero(dataflow.is_kept), set()
    for node, type in zip(kept.tolist(), types(kept), strict=True):
        if unreplaced[type]:
            unreplaced[type] -= 1
            numbers.add(int(program.node_feat[dataflow.holder[node], columns.PARAMETER_NUMBER]))
    return subject.of_program(replace(program, donated=program.donated | numbers)) if numbers else None
