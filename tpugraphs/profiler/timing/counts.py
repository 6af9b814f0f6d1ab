"""What an op asks of a chip, and the register of rules that say so. Counts depend on a chip's shape, not its rates."""

import itertools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tpugraphs.analytical.layout.matmuls import Sides
from tpugraphs.graph.details import Details
from tpugraphs.graph.program import ConvolutionDimensions, Window
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.hardware import Hardware

Amount = Any  # a float, or an array with one for each kernel
NO_COPY = -1


class Counts(NamedTuple):
    """A rule leaves out its operands' and its result's bytes: those count where they cross a kernel's edge."""

    read_bytes: Amount = 0.0  # from high-bandwidth memory
    written_bytes: Amount = 0.0
    near_bytes: Amount = 0.0  # to or from the memory on the chip
    rows: Amount = 0.0  # that stream past one square of the matrix unit, in bf16
    emulated_rows: Amount = 0.0  # those of them whose f16 must be converted on the way
    vector: Amount = 0.0  # ops on whole registers
    transcendentals: Amount = 0.0  # likewise
    shuffles: Amount = 0.0  # registers that move across the lanes
    conversions: Amount = 0.0  # registers to or from f16, where it is emulated
    fetches: Amount = 0.0  # small reads, one after another
    updates: Amount = 0.0  # small writes, each of which reads and rewrites a tile
    launches: Amount = 0.0
    transfers: Amount = 0.0  # waits for high-bandwidth memory: one for a kernel's first read, one for its last write
    link_bytes: Amount = 0.0  # that pass over one link, one way
    hops: Amount = 0.0  # waits for another device
    # The rest take no time of their own.
    part_bytes: Amount = 0.0  # what an op touches of an operand of which it takes a part
    useful_rows: Amount = 0.0  # the `rows` that the data alone would need
    padding_bytes: Amount = 0.0  # that are read or written, and hold no data
    unknown: Amount = 0.0  # ops whose cost cannot be known
    flops: Amount = 0.0  # as XLA counts them: on the data alone, at any precision, and without transcendentals


class Work(NamedTuple):
    """A row for each kernel."""

    counts: np.ndarray  # (kernels, fields of Counts), for one run of it
    runs: np.ndarray
    node: np.ndarray  # that it is named after
    cause: np.ndarray  # of a copy, in `layouts.CAUSES`; and else NO_COPY


def table_of(rows: Sequence[Counts]) -> np.ndarray:
    return np.fromiter(itertools.chain.from_iterable(rows), np.float64).reshape(len(rows), len(Counts._fields))


class Role(IntEnum):
    """How an op takes part in a kernel."""

    NAME = 0  # names memory that exists
    MARK = 1  # stands for its operand, and says something to the compiler
    VIEW = 2  # gives its operand another shape. Whether that moves data depends on the layouts
    GENERATED = 3  # is made on the spot by whoever reads it
    MAP = 4  # works element by element
    SLICE = 5  # reads a part of its first operand
    REDUCE = 6  # takes in the ops before it, and none after it
    PRODUCT = 7  # takes in cheap ops before it, and those after it
    UPDATE = 8  # writes a part of its first operand, in place
    GATHER = 9  # reads parts of its first operand, alone
    SCATTER = 10  # writes parts of its first operand, in place and alone
    ALONE = 11  # is a kernel of its own
    OPAQUE = 12  # and counts its own bytes


class Op(NamedTuple):
    opcode: str
    result: Array
    operands: tuple[Array, ...]
    details: Details
    hardware: Hardware
    window: Window | None = None
    convolution: ConvolutionDimensions | None = None
    batch: Sides | None = None  # a dot's batch dimensions in each operand, where they are stated
    contracting: Sides = ((), ())
    ends_in_broadcast: bool = False  # whether its last operand is one
    called_ops: float = 0  # in the computations that it applies to elements, such as a reduction's one add
    is_compiled: bool = False
    is_fused: bool = False  # by the compiler

    def operand(self, position: int) -> Array:
        """An npz has one edge for a tensor that an op takes twice."""
        return self.operands[min(position, len(self.operands) - 1)] if self.operands else self.result


class Rule(NamedTuple):
    role: Role
    counts: Callable[[Op], Counts]


# By opcode, or for a custom call by its target.
RULES: dict[str, Rule] = {}


def counts(role: Role, *opcodes: str) -> Callable[[Callable[[Op], Counts]], Callable[[Op], Counts]]:
    def register(function: Callable[[Op], Counts]) -> Callable[[Op], Counts]:
        RULES.update(dict.fromkeys(opcodes, Rule(role, function)))
        return function

    return register
