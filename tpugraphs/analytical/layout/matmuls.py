"""Convolutions and dots as matrix products: their operands, the roles of their dimensions, and their work."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from tpugraphs.analytical.layout.tensors import Tensors
from tpugraphs.analytical.target import Target
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.operands import dot_dimensions, tensor_nodes
from tpugraphs.graph.padding import rounded_up
from tpugraphs.graph.program import Program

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
class Matmuls:
    """One row for each of some nodes. One that is no product, such as a reshape, has no roles and no flops."""

    holders: np.ndarray  # (nodes, 3): the nodes that hold the output, input and kernel, or -1
    roles: np.ndarray  # int8 (nodes, 3, 6)
    flops: np.ndarray
    contracted: np.ndarray  # the size of what is contracted, without a convolution's window
    window: np.ndarray  # the longest side of that window
    batches: np.ndarray  # how many products a dot does side by side, each with a kernel of its own
    output_rows: np.ndarray  # their size, which for a convolution is its batch
    # (nodes, 3). A depthwise convolution contracts no features, so it runs on the vector unit, in the layout of one
    # activation: its output, or for a filter's gradient its input.
    depthwise_activation: np.ndarray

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
        output_rows = np.where(roles[:, OUTPUT] == ROWS, sizes[:, OUTPUT], 1).prod(axis=1)

        activation = np.zeros((len(nodes), 3), dtype=bool)
        is_forward = (rows[:, columns.FEATURE_GROUP_COUNT] > 1) & (contracted[convolutions] == 1)
        is_gradient = (rows[:, columns.BATCH_GROUP_COUNT] > 1) & (output_rows[convolutions] == 1) & ~is_forward
        activation[convolutions, OUTPUT] = is_forward
        activation[convolutions, INPUT] = is_gradient
        return cls(holders, roles, flops.clip(max=_MAX_FLOPS), contracted, window, batches, output_rows, activation)

    @property
    def is_depthwise(self) -> np.ndarray:
        """Of each node."""
        return self.depthwise_activation[:, OUTPUT] | self.depthwise_activation[:, INPUT]

    @property
    def depthwise_filter(self) -> np.ndarray:
        """(nodes, 3): the tensor that is a depthwise convolution's filter, or the gradient of one."""
        is_filter = np.zeros_like(self.depthwise_activation)
        is_filter[:, KERNEL] = self.depthwise_activation[:, OUTPUT]
        is_filter[:, OUTPUT] = self.depthwise_activation[:, INPUT]
        return is_filter

    def priority(self, target: Target) -> np.ndarray:
        """How early the compiler takes up each op's requests: by its FLOPs, with what is contracted padded to the MXU.

        A contracted size of 1 is not padded, as the compiler takes such an op for a depthwise one.

        Args:
            target: The chip.
        """
        depth = np.where(self.contracted > 1, rounded_up(self.contracted, target.matrix_unit), 1)
        return self.flops * depth / self.contracted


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
