"""Which tensors pass through HBM, once the compiler has fused what it can."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.tensors import Tensors
from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import ELEMENTWISE, opcode_mask
from tpugraphs.graph.program import Program

# The results of these are generated where they are read, in whatever layout the reader wants.
GENERATED = opcode_mask("broadcast", "constant", "iota")
# These only refer to memory that exists. Whether a reshape moves data depends on the layouts, and is priced with them.
_ALIASING = opcode_mask(
    "after-all",
    "bitcast",
    "call",
    "conditional",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "reshape",
    "transpose",
    "tuple",
    "while",
)
_SLICES = opcode_mask("dynamic-slice", "gather", "slice")
_IN_PLACE = opcode_mask("dynamic-update-slice", "scatter")
_CHEAP_MOVES = opcode_mask("concatenate", "dynamic-slice", "pad", "reverse", "slice")
_FUSIBLE = (ELEMENTWISE | _CHEAP_MOVES) & ~opcode_mask("all-reduce")
_REDUCE = opcode_mask("reduce")
# Rounds of pointer jumping. A chain of fused ops is followed for up to 2 ** _POINTER_JUMPS ops.
_POINTER_JUMPS = 4


@dataclass(frozen=True)
class Traffic:
    """The accesses to HBM: one for each time that an op reads or writes a whole tensor.

    Attributes:
        ops: (accesses,) node that reads or writes.
        tensors: (accesses,) node that holds the tensor.
        kernels: (kernels,) nodes that end a fused kernel by writing an array.
    """

    ops: np.ndarray
    tensors: np.ndarray
    kernels: np.ndarray

    @classmethod
    def of(cls, program: Program, tensors: Tensors, nesting: Nesting) -> Self:
        """Estimate which ops fuse, and list the reads and writes that remain.

        Args:
            program: A program before fusion, or one that has fusion nodes already.
            tensors: The tensors of its nodes.
            nesting: Its call structure.

        Returns:
            The writes, then the reads, and then the extra passes of reductions.
        """
        opcode = program.node_opcode
        consumers, producers = nesting.operand_edges(program)
        is_stored = _is_stored(program, consumers, producers)
        writers = np.flatnonzero(is_stored & ~(_ALIASING | _IN_PLACE)[opcode])

        size = tensors.bytes
        updates_in_place = _IN_PLACE[opcode][consumers] & (size[consumers] == size[producers])
        is_read = is_stored[producers] & ~(_ALIASING | GENERATED)[opcode][consumers] & ~updates_in_place
        readers = consumers[is_read]
        read_tensors = producers[is_read]
        # A slice reads only as much as it returns.
        reads_a_part = _SLICES[opcode][readers] & (size[read_tensors] > size[readers])
        read_tensors = np.where(reads_a_part, readers, read_tensors)

        reductions, reduced_tensors = _reduction_passes(program, tensors, is_stored, consumers, producers)
        return cls(
            ops=np.concatenate([writers, readers, reductions]),
            tensors=np.concatenate([writers, read_tensors, reduced_tensors]),
            kernels=writers[tensors.rank[writers] > 0],
        )

    def passes(self, nesting: Nesting) -> np.ndarray:
        """Count how often each node's tensor is read from or written to HBM in one execution of the program.

        Args:
            nesting: Says how often each op runs.

        Returns:
            (nodes + 1,) counts.
        """
        return np.bincount(self.tensors, weights=nesting.runs[self.ops], minlength=len(nesting.runs) + 1)


def _is_stored(program: Program, consumers: np.ndarray, producers: np.ndarray) -> np.ndarray:
    """Return a mask of the nodes whose results exist in HBM.

    A cheap op is recomputed inside each reader that can fuse it. A costly op fuses only with a single reader.
    """
    opcode = program.node_opcode
    num_readers = np.bincount(producers, minlength=len(program))
    reader_fuses = (_FUSIBLE | _REDUCE)[opcode][consumers]
    has_unfused_reader = np.bincount(producers[~reader_fuses], minlength=len(program)) > 0
    is_costly_and_shared = ~_FUSIBLE[opcode] & (num_readers > 1)
    is_root = program.node_feat[:, columns.IS_ROOT] > 0
    return (has_unfused_reader | is_costly_and_shared | _ALIASING[opcode] | is_root) & ~GENERATED[opcode]


def _reduction_passes(
    program: Program, tensors: Tensors, is_stored: np.ndarray, consumers: np.ndarray, producers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the reductions that make an extra pass over HBM, and the tensor that each passes over.

    A reduction of fused ops reads the tensor that their chain starts from. All reductions of one tensor share a pass.
    """
    opcode = program.node_opcode
    carries_array = ~GENERATED[opcode][producers] & (tensors.rank[producers] > 0)
    is_fused = carries_array & _FUSIBLE[opcode][consumers] & ~is_stored[consumers] & ~_SLICES[opcode][consumers]
    chain_start = np.arange(len(program))
    chain_start[consumers[is_fused]] = producers[is_fused]
    for _ in range(_POINTER_JUMPS):
        chain_start = chain_start[chain_start]
    reduces_a_chain = carries_array & _REDUCE[opcode][consumers] & ~is_stored[producers]
    reduced_tensors, first_edge = np.unique(chain_start[producers[reduces_a_chain]], return_index=True)
    return consumers[reduces_a_chain][first_edge], reduced_tensors
