"""Convolutions and dots as matrix products: their operands, the roles of their dimensions, and their work."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.operands import dot_dimensions, tensor_nodes
from tpugraphs.graph.padding import SUBLANES
from tpugraphs.graph.program import Program
from tpugraphs.physics.layout.tensors import MINOR, Tensors, by_cell
from tpugraphs.physics.target import Target

PRODUCTS = opcode_mask("convolution", "dot")
# A dimension's part in the product. A convolution's batch is its rows, and its output features are its columns.
OTHER, ROWS, COLUMNS, CONTRACTED = range(4)
OUTPUT, INPUT, KERNEL = range(3)

_MAX_FLOPS = 1e20
_CONVOLUTION_ROLES = (
    (OUTPUT, columns.OUTPUT_BATCH, ROWS),
    (OUTPUT, columns.OUTPUT_FEATURE, COLUMNS),
    (INPUT, columns.INPUT_BATCH, ROWS),
    (INPUT, columns.INPUT_FEATURE, CONTRACTED),
    (KERNEL, columns.KERNEL_OUTPUT_FEATURE, COLUMNS),
    (KERNEL, columns.KERNEL_INPUT_FEATURE, CONTRACTED),
)
Sides = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class Products:
    """One row for each of some nodes. One that is no product, such as a reshape, has no roles and no flops."""

    holders: np.ndarray  # (nodes, 3): the nodes that hold the output, input and kernel, or -1
    roles: np.ndarray  # int8 (nodes, 3, 6)
    flops: np.ndarray
    contracted: np.ndarray  # the size of what is contracted, without a convolution's window
    window: np.ndarray  # the longest side of that window
    batches: np.ndarray  # how many products a dot does side by side, each with a kernel of its own

    @classmethod
    def of(cls, program: Program, tensors: Tensors, nodes: np.ndarray) -> Self:
        holders = _holders(program, nodes)
        opcode, sizes = program.node_opcode[nodes], tensors.sizes[holders].astype(np.float64)
        roles = np.zeros((len(nodes), 3, MAX_RANK), dtype=np.int8)
        window, taps = np.ones(len(nodes)), np.ones(len(nodes))

        convolutions = np.flatnonzero(opcode == OPCODE_IDS["convolution"])
        rows = program.node_feat[nodes[convolutions]]
        for tensor, column, role in _CONVOLUTION_ROLES:
            roles[convolutions, tensor, rows[:, column].clip(0, MAX_RANK - 1).astype(np.int64)] = role
        window[convolutions] = rows[:, columns.WINDOW_SIZE.values].max(axis=1, initial=1)
        # The zeros that a dilated input is filled with are skipped.
        taps[convolutions] = rows[:, columns.WINDOW_SIZE.product].clip(1) / rows[:, columns.BASE_DILATION.product].clip(
            1
        )

        dots = np.flatnonzero(opcode == OPCODE_IDS["dot"])
        shapes, ranks = sizes[dots].astype(np.int64).tolist(), tensors.rank[holders[dots]].tolist()
        for dot, padded, rank in zip(dots.tolist(), shapes, ranks, strict=True):
            origin = program.origins[nodes[dot]] if program.origins else None
            stated = (origin.batch_dimensions, origin.contracting_dimensions) if origin else None
            roles[dot] = _dot_roles(
                *(tuple(shape[:length]) for shape, length in zip(padded, rank, strict=True)), stated
            )

        contracted = np.where(roles[:, KERNEL] == CONTRACTED, sizes[:, KERNEL], 1).prod(axis=1)
        flops = 2 * sizes[:, OUTPUT].prod(axis=1) * contracted * taps * PRODUCTS[opcode]
        batched = (roles[:, OUTPUT] == OTHER) & (opcode == OPCODE_IDS["dot"])[:, None]
        batches = np.where(batched, sizes[:, OUTPUT], 1).prod(axis=1)
        return cls(holders, roles, flops.clip(max=_MAX_FLOPS), contracted, window, batches)

    def matrix_seconds(self, sizes: np.ndarray, target: Target) -> np.ndarray:
        """The matrix unit's time for one run, by the cell of an output with these sizes: (nodes, 36).

        It works on whole tiles of the output, and in whole passes over what is contracted, which may be packed with
        one side of the window. A piece of the kernel takes as long to load as its side in rows takes to stream by.
        """
        side = target.matrix_unit
        depth = _rounded_up(_rounded_up(self.contracted, SUBLANES) * self.window, side)
        # A dimension of size 1 is no side of a matrix, and fills no tile.
        lanes, rows = (np.where(sizes > 1, _rounded_up(sizes, unit) / sizes, 1) for unit in (side, SUBLANES))
        streamed = (sizes.prod(axis=1, dtype=np.float64) / self.batches)[:, None] / sizes
        filling = np.maximum(by_cell(lanes, rows), (lanes * side / streamed).take(MINOR, axis=1))
        return filling * (self.flops * depth / (self.contracted * self.window) / target.flops_per_second)[:, None]

    def work(self, target: Target) -> np.ndarray:
        """Flops with what is contracted padded to the matrix unit: how much say a product has in its layouts."""
        return self.flops * _rounded_up(self.contracted, target.matrix_unit) / self.contracted


def _rounded_up(sizes: np.ndarray, unit: int) -> np.ndarray:
    return np.ceil(sizes / unit) * unit


def _holders(program: Program, nodes: np.ndarray) -> np.ndarray:
    """In HLO's own order of operands where that is known, and else as recovered from shapes."""
    holders = tensor_nodes(program, nodes)
    if program.origins:
        for row in np.flatnonzero(holders[:, KERNEL] >= 0).tolist():
            if len(operands := program.origins[nodes[row]].operands) >= 2:
                holders[row, INPUT:] = operands[:2]
    return holders


@lru_cache(maxsize=1 << 14)
def _dot_roles(
    output: tuple[int, ...], left: tuple[int, ...], right: tuple[int, ...], stated: tuple[Sides, Sides] | None
) -> np.ndarray:
    """From the batch and contracting dimensions where HLO states them, and else from the shapes."""
    roles = np.zeros((3, MAX_RANK), dtype=np.int8)
    if stated:
        batch = stated[0]
        free = [set(range(len(shape))) - {*batch[side], *stated[1][side]} for side, shape in enumerate((left, right))]
    elif reading := dot_dimensions(output, left, right):
        batch, free = reading.batch, list(map(set, reading.free))
    else:
        return roles
    for side, (shape, role) in enumerate(((left, ROWS), (right, COLUMNS))):
        for dimension in set(range(len(shape))) - set(batch[side]):
            roles[INPUT + side, dimension] = role if dimension in free[side] else CONTRACTED
    roles[OUTPUT, len(batch[0]) : len(output)] = COLUMNS
    roles[OUTPUT, len(batch[0]) : len(batch[0]) + len(free[0])] = ROWS
    return roles
