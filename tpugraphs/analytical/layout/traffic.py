"""Which tensors pass through memory, once the compiler has fused what it can."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.tensors import Tensors
from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import ELEMENTWISE, opcode_mask
from tpugraphs.graph.program import Program

# Made on the spot, in whatever layout is wanted.
GENERATED = opcode_mask("broadcast", "constant", "iota")
# These only name memory that exists. Whether a reshape moves data depends on the layouts, and is priced with them.
_NAMES = opcode_mask(
    "after-all", "bitcast", "call", "conditional", "get-tuple-element", "opt-barrier", "parameter", "reshape",
    "transpose", "tuple", "while",
)  # fmt: skip
_SLICES = opcode_mask("dynamic-slice", "gather", "slice")
_IN_PLACE = opcode_mask("dynamic-update-slice", "scatter")
_FUSIBLE = (ELEMENTWISE | opcode_mask("concatenate", "dynamic-slice", "pad", "reverse", "slice")) & ~opcode_mask(
    "all-reduce"
)
_REDUCE = opcode_mask("reduce")
# A chain of fused ops is followed for up to two to the power of this.
_DOUBLINGS = 4


@dataclass(frozen=True)
class Traffic:
    """One entry for each time that an op reads or writes a whole tensor."""

    ops: np.ndarray
    tensors: np.ndarray  # the node that holds it
    kernels: np.ndarray  # the ops that end a fused kernel, by writing an array

    @classmethod
    def of(cls, program: Program, tensors: Tensors, nesting: Nesting) -> Self:
        opcode = program.node_opcode
        consumers, producers = np.compress(~nesting.is_call, program.edge_index, axis=0).T
        stored = _stored(program, consumers, producers)
        writers = np.flatnonzero(stored & ~(_NAMES | _IN_PLACE)[opcode])

        size = tensors.bytes
        updated = _IN_PLACE[opcode][consumers] & (size[consumers] == size[producers])
        reads = stored[producers] & ~(_NAMES | GENERATED)[opcode][consumers] & ~updated
        readers, read = consumers[reads], producers[reads]
        read = np.where(_SLICES[opcode][readers] & (size[read] > size[readers]), readers, read)
        reductions, reduced = _reduction_passes(program, tensors, stored, consumers, producers)
        return cls(
            ops=np.concatenate([writers, readers, reductions]),
            tensors=np.concatenate([writers, read, reduced]),
            kernels=writers[tensors.rank[writers] > 0],
        )

    def passes(self, nesting: Nesting) -> np.ndarray:
        """How often each node's tensor crosses to or from memory in one run of the program."""
        return np.bincount(self.tensors, nesting.runs[self.ops], len(nesting.runs) + 1)


def _stored(program: Program, consumers: np.ndarray, producers: np.ndarray) -> np.ndarray:
    """A cheap op is computed anew within each reader that can take it in. A costly one takes in its only reader."""
    opcode, nodes = program.node_opcode, len(program)
    readers = np.bincount(producers, minlength=nodes)
    apart = np.bincount(producers[~(_FUSIBLE | _REDUCE)[opcode][consumers]], minlength=nodes)
    is_root = program.node_feat[:, columns.IS_ROOT] > 0
    return ((apart > 0) | (~_FUSIBLE[opcode] & (readers > 1)) | _NAMES[opcode] | is_root) & ~GENERATED[opcode]


def _reduction_passes(
    program: Program, tensors: Tensors, stored: np.ndarray, consumers: np.ndarray, producers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A reduction of fused ops is a further pass over the tensor that they start from. Those of one share it."""
    opcode = program.node_opcode
    carries = ~GENERATED[opcode][producers] & (tensors.rank[producers] > 0)
    fused = carries & _FUSIBLE[opcode][consumers] & ~stored[consumers] & ~_SLICES[opcode][consumers]
    source = np.arange(len(program))
    source[consumers[fused]] = producers[fused]
    for _ in range(_DOUBLINGS):
        source = source[source]
    reducing = carries & _REDUCE[opcode][consumers] & ~stored[producers]
    reduced, first = np.unique(source[producers[reducing]], return_index=True)
    return consumers[reducing][first], reduced
