"""The tensors whose layouts a config sets: their roles, their neighbours, and what they weigh."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from tpugraphs._base.arrays import components
from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import KEEPS_LAYOUT, OPCODE_IDS, opcode_mask
from tpugraphs.graph.operands import dot_dimensions, tensor_nodes
from tpugraphs.graph.program import Program
from tpugraphs.nn.baselines.handmade.geometry import BYTES_PER_SECOND, FLOPS_PER_SECOND, Geometry

# A dimension's part in the matrix product. A convolution's batch is its rows, and its features are columns.
OTHER, ROWS, COLUMNS, CONTRACTED = range(4)
PAIR_DEPTH = 8

# Made on the spot in whatever layout is wanted, so they tie nothing together.
_FREE = opcode_mask("broadcast", "constant", "iota")
_NO_TRAFFIC = _FREE | opcode_mask("bitcast", "get-tuple-element", "parameter", "reshape", "tuple")
# Most other ops are fused with their neighbours, and only this share of their bytes reaches memory.
_UNFUSED_SHARE = 0.3
_DIMENSIONS = np.arange(columns.MAX_RANK)


@dataclass(frozen=True)
class KnobTensors:
    """Three rows for each configurable node: its output, input and kernel.

    A **region** is a set of nodes joined by ops that keep a layout. The compiler gives a region one layout
    where it can, so forcing a tensor's layout pads, or copies, much more than that tensor.
    """

    node: np.ndarray  # the configurable node
    holder: np.ndarray  # the node whose result this tensor is, or -1
    roles: np.ndarray  # (tensors, 6)
    region: np.ndarray
    members: np.ndarray  # the nodes of all regions
    member_region: np.ndarray
    padding: np.ndarray  # (tensors, 6, 6), by most minor and second most minor dimension
    region_bytes: np.ndarray  # (regions, 6, 6), padded
    allowed: np.ndarray  # (tensors, 6, 6): the pairs of minor dimensions that the op can use
    flops: np.ndarray  # of the tensor's node
    total_seconds: float  # of the whole program
    links: np.ndarray  # (2, links): consumer and producer of the edges that keep a layout

    @classmethod
    def of(cls, program: Program, geometry: Geometry, node_ids: np.ndarray) -> Self:
        holders = tensor_nodes(program, node_ids)
        roles, flops = _roles_and_flops(program, geometry, holders)
        holder, roles = holders.ravel(), roles.reshape(-1, columns.MAX_RANK)

        consumers, producers = np.ascontiguousarray(program.edge_index.T)
        keeps = KEEPS_LAYOUT[program.node_opcode][consumers] & ~_FREE[program.node_opcode][producers]
        keeps &= (geometry.rank[consumers] == geometry.rank[producers]) & (geometry.rank[consumers] > 1)
        links = np.stack([consumers[keeps], producers[keeps]])
        size = len(program) + 1
        component = components((links[0], links[1]), size)
        used, region = np.unique(component[holder], return_inverse=True)
        numbers = np.full(size, -1)
        numbers[used] = np.arange(len(used))
        members = np.flatnonzero(numbers[component] >= 0)
        member_region = numbers[component[members]]
        weights = (geometry.bytes[members].astype(np.float32), (member_region, np.arange(len(members))))
        by_member = geometry.padding(members).reshape(len(members), columns.MAX_RANK**2)
        padding = geometry.padding(holder)

        usable = np.where(roles.any(axis=1, keepdims=True), roles > 0, geometry.rank[holder, None] > _DIMENSIONS)
        allowed = usable[:, :, None] & usable[:, None, :] & ~np.eye(columns.MAX_RANK, dtype=bool)
        allowed[:, 0, 1] |= usable.sum(axis=1) < 2
        least = np.where(allowed, padding, np.inf).min(axis=(1, 2))
        traffic = (geometry.bytes[holder] * least)[np.repeat(flops > 0, 3)].sum()
        traffic += _UNFUSED_SHARE * geometry.bytes[:-1][~_NO_TRAFFIC[program.node_opcode]].sum()
        return cls(
            node=np.repeat(node_ids, 3),
            holder=holder,
            roles=roles,
            region=region,
            members=members,
            member_region=member_region,
            padding=padding,
            region_bytes=(csr_array(weights, (len(used), len(members))) @ by_member).reshape(-1, 6, 6),
            allowed=allowed,
            flops=np.repeat(flops, 3),
            total_seconds=(traffic + 1) / BYTES_PER_SECOND + flops.sum() / FLOPS_PER_SECOND,
            links=links,
        )

    def pairs(self, nodes: int) -> np.ndarray:
        """Tensors that meet, as (2, pairs), so that a disagreement of their layouts costs a copy.

        An operand meets the first and the last configurable output within `PAIR_DEPTH` layout-keeping ops
        upstream, and the previous reader of the same tensor: three pairs at the most.
        """
        tensors = np.arange(len(self.node))
        outputs, operands = tensors[::3], tensors[(tensors % 3 > 0) & (self.holder >= 0)]
        consumers, producers = self.links
        sources = []
        for sign in (1, -1):
            nearest = np.full(nodes, -len(tensors))
            nearest[self.node[outputs]] = sign * outputs
            for _ in range(PAIR_DEPTH):
                np.maximum.at(nearest, consumers, nearest[producers])
            found = nearest[self.holder[operands]]
            sources.append(np.where(found > -len(tensors), sign * found, -1))
        sources[1][sources[1] == sources[0]] = -1
        readers = operands[np.argsort(self.holder[operands], kind="stable")]
        same = self.holder[readers[1:]] == self.holder[readers[:-1]]
        pairs = np.stack([np.r_[*sources, readers[:-1][same]], np.r_[operands, operands, readers[1:][same]]])
        return pairs[:, pairs[0] >= 0]


def _roles_and_flops(program: Program, geometry: Geometry, holders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nodes = holders[:, 0]
    roles = np.zeros((len(nodes), 3, columns.MAX_RANK), dtype=np.int8)
    sizes = geometry.sizes[holders].astype(np.float64)
    depth = np.zeros(len(nodes))  # multiply-adds for each element of the output

    convolutions = np.flatnonzero(program.node_opcode[nodes] == OPCODE_IDS["convolution"])
    rows = program.node_feat[nodes[convolutions]]
    for tensor, column, role in (
        (0, columns.OUTPUT_BATCH, ROWS),
        (0, columns.OUTPUT_FEATURE, COLUMNS),
        (1, columns.INPUT_BATCH, ROWS),
        (1, columns.INPUT_FEATURE, CONTRACTED),
        (2, columns.KERNEL_OUTPUT_FEATURE, COLUMNS),
        (2, columns.KERNEL_INPUT_FEATURE, CONTRACTED),
    ):
        roles[convolutions, tensor, rows[:, column].clip(0, columns.MAX_RANK - 1).astype(np.int64)] = role
    depth[convolutions] = np.where(roles[convolutions, 2] == COLUMNS, 1, sizes[convolutions, 2]).prod(axis=1)
    depth[convolutions] /= rows[:, columns.BASE_DILATION.product].clip(1)

    dots = np.flatnonzero(program.node_opcode[nodes] == OPCODE_IDS["dot"])
    read: dict[bytes, np.ndarray] = {}
    for dot in dots:
        key = sizes[dot].tobytes() + geometry.rank[holders[dot]].tobytes()
        if key not in read:
            read[key] = _dot_roles(*map(program.shape, holders[dot]))
        roles[dot] = read[key]
    depth[dots] = np.where(roles[dots, 1] == CONTRACTED, sizes[dots, 1], 1).prod(axis=1)
    return roles, (2 * depth * sizes[:, 0].prod(axis=1)).clip(max=1e20)


def _dot_roles(output: tuple[int, ...], left: tuple[int, ...], right: tuple[int, ...]) -> np.ndarray:
    roles = np.zeros((3, columns.MAX_RANK), dtype=np.int8)
    if dimensions := dot_dimensions(output, left, right):
        for side, (shape, role) in enumerate(((left, ROWS), (right, COLUMNS))):
            roles[1 + side, : len(shape)] = CONTRACTED
            roles[1 + side, list(dimensions.batch[side])] = OTHER
            roles[1 + side, list(dimensions.free[side])] = role
        roles[0, len(dimensions.batch[0]) : len(output)] = COLUMNS
        roles[0, len(dimensions.batch[0]) : len(output) - len(dimensions.free[1])] = ROWS
    return roles
