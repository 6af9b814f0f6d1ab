"""Dots and convolutions seen as matmuls: their operands, the roles of their dimensions, and their FLOPs.

A matmul multiplies an input of [rows, contracted] by a kernel of [contracted, columns]. In a convolution, the batch is
the rows, the output features are the columns, and the input features are contracted. As in the dataset, `KERNEL`
names the second operand of either op, which has nothing to do with a fused kernel.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from tpugraphs.analytical.layout.tensors import Tensors
from tpugraphs.analytical.target import Target
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import MATMUL_OPCODES, OPCODE_IDS
from tpugraphs.graph.operands import dot_dimensions, tensor_nodes
from tpugraphs.graph.padding import rounded_up
from tpugraphs.graph.program import Program

# The role of a dimension. `OTHER` is that of a convolution's spatial dimensions, and of a dot's batch dimensions.
OTHER, ROWS, COLUMNS, CONTRACTED = range(4)
# An op's three tensors.
OUTPUT, INPUT, KERNEL = range(3)
# Some dimensions of a dot's left operand, and some of its right one.
Sides = tuple[tuple[int, ...], tuple[int, ...]]

_MAX_FLOPS = 1e20
# A tensor, the column of the node features that names one of its dimensions, and the role of that dimension.
_CONVOLUTION_ROLES = (
    (OUTPUT, columns.OUTPUT_BATCH, ROWS),
    (OUTPUT, columns.OUTPUT_FEATURE, COLUMNS),
    (INPUT, columns.INPUT_BATCH, ROWS),
    (INPUT, columns.INPUT_FEATURE, CONTRACTED),
    (KERNEL, columns.KERNEL_OUTPUT_FEATURE, COLUMNS),
    (KERNEL, columns.KERNEL_INPUT_FEATURE, CONTRACTED),
)


@dataclass(frozen=True)
class Matmuls:
    """Some ops, each described as a matmul. Any op but a dot or a convolution, such as a reshape, has 0 FLOPs.

    Attributes:
        holders: (ops, 3) nodes that hold the output, the input and the kernel, or -1.
        roles: int8 (ops, 3, 6) role of each dimension of those tensors. An op with no matmul has only `OTHER`.
        flops: (ops,) floating-point operations each time that the op runs, without padding.
        contracted: (ops,) size of what is contracted, without a convolution's window.
        window: (ops,) longest side of a convolution's window, and otherwise 1.
        batches: (ops,) how many matmuls a dot does side by side, each with a separate kernel.
        output_rows: (ops,) size of the output's rows, which for a convolution is its batch.
        depthwise_activation: (ops, 3) marks the tensor in whose layout a depthwise convolution works. Such a
            convolution contracts no features, so it runs on the VPU. The tensor is its output, or its input if it
            computes a filter's gradient.
    """

    holders: np.ndarray
    roles: np.ndarray
    flops: np.ndarray
    contracted: np.ndarray
    window: np.ndarray
    batches: np.ndarray
    output_rows: np.ndarray
    depthwise_activation: np.ndarray

    @classmethod
    def of(cls, program: Program, tensors: Tensors, nodes: np.ndarray) -> Self:
        """Describe some of a program's nodes.

        Args:
            program: Any program.
            tensors: The tensors of its nodes, from which all sizes are taken.
            nodes: (ops,) ids of the nodes to describe.

        Returns:
            One row for each of `nodes`.
        """
        holders = _holders(program, nodes)
        opcode = program.node_opcode[nodes]
        sizes = tensors.sizes[holders].astype(np.float64)  # (ops, 3, 6)
        is_dot = opcode == OPCODE_IDS["dot"]
        convolutions = np.flatnonzero(opcode == OPCODE_IDS["convolution"])
        features = program.node_feat[nodes[convolutions]]

        roles = np.zeros((len(nodes), 3, MAX_RANK), dtype=np.int8)
        for tensor, column, role in _CONVOLUTION_ROLES:
            dimension = features[:, column].clip(0, MAX_RANK - 1).astype(np.int64)
            roles[convolutions, tensor, dimension] = role
        roles[is_dot] = _roles_of_dots(program, tensors, nodes[is_dot], holders[is_dot])

        window = np.ones(len(nodes))
        window[convolutions] = features[:, columns.WINDOW_SIZE.values].max(axis=1, initial=1)
        # The taps that meet the zeros in a dilated input are skipped.
        base_dilation = features[:, columns.BASE_DILATION.product].clip(1)
        taps = np.ones(len(nodes))
        taps[convolutions] = features[:, columns.WINDOW_SIZE.product].clip(1) / base_dilation

        contracted = np.where(roles[:, KERNEL] == CONTRACTED, sizes[:, KERNEL], 1).prod(axis=1)
        flops = (2 * sizes[:, OUTPUT].prod(axis=1) * contracted * taps * MATMUL_OPCODES[opcode]).clip(max=_MAX_FLOPS)
        is_batch_dimension = (roles[:, OUTPUT] == OTHER) & is_dot[:, None]
        batches = np.where(is_batch_dimension, sizes[:, OUTPUT], 1).prod(axis=1)
        output_rows = np.where(roles[:, OUTPUT] == ROWS, sizes[:, OUTPUT], 1).prod(axis=1)

        is_forward = (features[:, columns.FEATURE_GROUP_COUNT] > 1) & (contracted[convolutions] == 1)
        is_gradient = (features[:, columns.BATCH_GROUP_COUNT] > 1) & (output_rows[convolutions] == 1) & ~is_forward
        depthwise_activation = np.zeros((len(nodes), 3), dtype=bool)
        depthwise_activation[convolutions, OUTPUT] = is_forward
        depthwise_activation[convolutions, INPUT] = is_gradient
        return cls(holders, roles, flops, contracted, window, batches, output_rows, depthwise_activation)

    @property
    def is_depthwise(self) -> np.ndarray:
        """(ops,) whether each op is a depthwise convolution, or computes the gradient of the filter of one."""
        return self.depthwise_activation[:, OUTPUT] | self.depthwise_activation[:, INPUT]

    @property
    def depthwise_filter(self) -> np.ndarray:
        """(ops, 3) marks the tensor that is a depthwise convolution's filter, or the gradient of one."""
        is_filter = np.zeros_like(self.depthwise_activation)
        is_filter[:, KERNEL] = self.depthwise_activation[:, OUTPUT]
        is_filter[:, OUTPUT] = self.depthwise_activation[:, INPUT]
        return is_filter

    def priority(self, target: Target) -> np.ndarray:
        """Return how early the compiler considers the layouts that are forced on each op.

        The priority is the op's FLOPs, with the contracted size padded to the side of the MXU. A contracted size of 1
        is not padded, because the compiler treats such an op as depthwise.

        Args:
            target: The chip, for the size of its MXU.

        Returns:
            (ops,) priorities. The highest comes first.
        """
        padded_depth = np.where(self.contracted > 1, rounded_up(self.contracted, target.matrix_unit), 1)
        return self.flops * padded_depth / self.contracted


def _holders(program: Program, nodes: np.ndarray) -> np.ndarray:
    """Find each node's output, input and kernel: by HLO's order of operands if known, and else from the shapes."""
    holders = tensor_nodes(program, nodes)
    if program.origins:
        for row in np.flatnonzero(holders[:, KERNEL] >= 0).tolist():
            operands = program.origins[nodes[row]].operands
            if len(operands) >= 2:
                holders[row, INPUT:] = operands[:2]
    return holders


def _roles_of_dots(program: Program, tensors: Tensors, dots: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """Return the (dots, 3, 6) roles of the dimensions of some dots."""
    roles = np.zeros((len(dots), 3, MAX_RANK), dtype=np.int8)
    padded_shapes = tensors.sizes[holders].astype(np.int64).tolist()
    ranks = tensors.rank[holders].tolist()
    for row, dot in enumerate(dots.tolist()):
        shapes = (tuple(shape[:rank]) for shape, rank in zip(padded_shapes[row], ranks[row], strict=True))
        origin = program.origins[dot] if program.origins else None
        dimension_numbers = (origin.batch_dimensions, origin.contracting_dimensions) if origin else None
        roles[row] = _dot_roles(*shapes, dimension_numbers)
    return roles


@lru_cache(maxsize=1 << 14)
def _dot_roles(
    output: tuple[int, ...],
    left: tuple[int, ...],
    right: tuple[int, ...],
    dimension_numbers: tuple[Sides, Sides] | None,
) -> np.ndarray:
    """Return one dot's (3, 6) roles: from its batch and contracting dimensions if known, and else from its shapes."""
    roles = np.zeros((3, MAX_RANK), dtype=np.int8)
    if dimension_numbers:
        batch, contracting = dimension_numbers
        free = [set(range(len(shape))) - {*batch[side], *contracting[side]} for side, shape in enumerate((left, right))]
    else:
        inferred = dot_dimensions(output, left, right)
        if not inferred:
            return roles
        batch = inferred.batch
        free = [set(dimensions) for dimensions in inferred.free]

    for side, (shape, free_role) in enumerate(((left, ROWS), (right, COLUMNS))):
        for dimension in set(range(len(shape))) - set(batch[side]):
            roles[INPUT + side, dimension] = free_role if dimension in free[side] else CONTRACTED
    # The output has the batch dimensions, then the left operand's free ones, and then the right operand's.
    num_batch = len(batch[0])
    roles[OUTPUT, num_batch : len(output)] = COLUMNS
    roles[OUTPUT, num_batch : num_batch + len(free[0])] = ROWS
    return roles
