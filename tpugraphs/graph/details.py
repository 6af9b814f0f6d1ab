"""What a program's time depends on and the dataset's columns do not hold. HLO states it, and no ranker reads it."""

from dataclasses import dataclass
from typing import NamedTuple

from tpugraphs.graph.layouts import Shape


class CostEstimate(NamedTuple):
    """What the author of a Pallas kernel declares of it."""

    flops: float = 0
    transcendentals: float = 0
    bytes_accessed: float = 0
    remote_bytes_transferred: float = 0


@dataclass(frozen=True)
class Details:
    """Of one instruction. Like instructions share one."""

    element_type: str = ""  # as XLA names it, fp8 and int4 too
    shape: Shape = ()  # of any rank
    tuple_bytes: float = 0  # of all the arrays in a tuple
    order: Shape = ()  # the layout, from minor to major; of a layout constraint, the one that it asks for
    tile: Shape = ()  # once it is compiled
    memory_space: int = 0  # once it is compiled: 0 is high-bandwidth memory
    dimensions: Shape = ()  # the op's own list, such as those that it reduces
    strides: Shape = ()  # of a slice
    precision: int = 1  # of a product: how many passes of bf16 it asks for on 32-bit operands
    window_dimensions: Shape = ()  # of a gather's result or a scatter's updates: those that lie within one slice
    dropped_dimensions: Shape = ()  # of their table: those of which a slice takes one element
    batched_dimensions: Shape = ()  # those of them along which each index keeps to its own row
    top: int = 0  # how many a top-k takes
    devices: int = 0  # that take part in a collective, or 0 where the module does not say
    target: str = ""  # of a custom call
    aliased: Shape = ()  # the operands that a custom call changes in place
    estimate: CostEstimate | None = None


class Exchange(NamedTuple):
    """A collective that the shardings imply, and that the compiler will add."""

    node: int  # the tensor that is exchanged
    opcode: str
    devices: int
    bytes: float  # of one device's operand
