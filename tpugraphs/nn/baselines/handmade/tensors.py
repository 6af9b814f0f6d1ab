"""The tensors whose layouts a config can force: their dimensions' roles, their regions, and which of them meet."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from tpugraphs._base.arrays import label_components
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import KEEPS_LAYOUT, OPCODE_IDS, opcode_mask
from tpugraphs.graph.operands import dot_dimensions, tensor_nodes
from tpugraphs.graph.program import Program
from tpugraphs.nn.baselines.handmade.geometry import BYTES_PER_SECOND, FLOPS_PER_SECOND, Geometry

# A dimension's role in a matmul. A convolution's batch is its rows, and its output features are its columns.
OTHER, ROWS, COLUMNS, CONTRACTED = range(4)
# A configurable node's three tensors.
OUTPUT, INPUT, KERNEL = range(3)

# These are generated in whatever layout is wanted, so they tie no layouts together.
_GENERATED = opcode_mask("broadcast", "constant", "iota")
_NO_TRAFFIC = _GENERATED | opcode_mask("bitcast", "get-tuple-element", "parameter", "reshape", "tuple")
# Most other ops are fused with their neighbours, and only this share of their bytes reaches HBM.
_UNFUSED_SHARE = 0.3
# Two tensors meet if at most this many layout-keeping ops lie between them.
_MAX_PAIR_DISTANCE = 8
_MAX_FLOPS = 1e20
_DIMENSIONS = np.arange(MAX_RANK)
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
class KnobTensors:
    """Three consecutive rows for each configurable node: its output, its input and its kernel.

    A region is a set of nodes that are joined by ops which keep a layout. The compiler gives a region one layout where
    it can, so forcing a tensor's layout pads, or copies, much more than that tensor. Here a transpose or a loop ends a
    region. Tables of (6, 6) are indexed by the most minor dimension and then by the second most minor one.

    Attributes:
        node: (tensors,) the configurable node.
        holder: (tensors,) node whose result the tensor is, or -1.
        roles: (tensors, 6) role of each dimension in the matmul.
        region: (tensors,) region of each tensor. Only regions with such a tensor are numbered.
        members: (members,) nodes of all those regions.
        member_region: (members,) region of each member.
        padding: (tensors, 6, 6) bytes stored per byte of data.
        region_bytes: (regions, 6, 6) bytes of all a region's members, with padding.
        allowed: (tensors, 6, 6) marks the layouts that the op can use.
        flops: (tensors,) FLOPs of the configurable node.
        total_seconds: A rough runtime of the whole program.
        links: (2, links) consumers and producers of the edges that keep a layout.
    """

    node: np.ndarray
    holder: np.ndarray
    roles: np.ndarray
    region: np.ndarray
    members: np.ndarray
    member_region: np.ndarray
    padding: np.ndarray
    region_bytes: np.ndarray
    allowed: np.ndarray
    flops: np.ndarray
    total_seconds: float
    links: np.ndarray

    @classmethod
    def of(cls, program: Program, geometry: Geometry, node_ids: np.ndarray) -> Self:
        """Describe the tensors of a program's configurable nodes.

        Args:
            program: The program of a layout graph.
            geometry: The sizes of its tensors.
            node_ids: (configurable nodes,) ids in the program.

        Returns:
            Three rows for each of `node_ids`.
        """
        holders_by_node = tensor_nodes(program, node_ids)
        roles_by_node, flops = _roles_and_flops(program, geometry, holders_by_node)
        holder = holders_by_node.ravel()
        roles = roles_by_node.reshape(-1, MAX_RANK)
        padding = geometry.padding(holder)
        allowed = _allowed_layouts(roles, geometry.rank[holder])

        links = _layout_keeping_edges(program, geometry)
        component = label_components((links[0], links[1]), len(program) + 1)
        used_components, region = np.unique(component[holder], return_inverse=True)
        region_of_component = np.full(len(program) + 1, -1)
        region_of_component[used_components] = np.arange(len(used_components))
        members = np.flatnonzero(region_of_component[component] >= 0)
        member_region = region_of_component[component[members]]

        least_padding = np.where(allowed, padding, np.inf).min(axis=(1, 2))
        matmul_bytes = (geometry.bytes[holder] * least_padding)[np.repeat(flops > 0, 3)].sum()
        unfused_bytes = _UNFUSED_SHARE * geometry.bytes[:-1][~_NO_TRAFFIC[program.node_opcode]].sum()
        return cls(
            node=np.repeat(node_ids, 3),
            holder=holder,
            roles=roles,
            region=region,
            members=members,
            member_region=member_region,
            padding=padding,
            region_bytes=_region_bytes(geometry, members, member_region, len(used_components)),
            allowed=allowed,
            flops=np.repeat(flops, 3),
            total_seconds=(matmul_bytes + unfused_bytes + 1) / BYTES_PER_SECOND + flops.sum() / FLOPS_PER_SECOND,
            links=links,
        )

    def pairs(self, num_nodes: int) -> np.ndarray:
        """Find the tensors that meet, so that a disagreement of their layouts costs a copy.

        An operand meets the last and the first configurable output within 8 layout-keeping ops upstream, and the
        previous reader of the same tensor. So it is the second tensor of at most three pairs.

        Args:
            num_nodes: The number of nodes in the program.

        Returns:
            (2, pairs) tensors.
        """
        tensors = np.arange(len(self.node))
        operands = tensors[(tensors % 3 != OUTPUT) & (self.holder >= 0)]
        last_output = self._upstream_outputs(num_nodes, operands, sign=1)
        first_output = self._upstream_outputs(num_nodes, operands, sign=-1)
        first_output[first_output == last_output] = -1

        readers = operands[np.argsort(self.holder[operands], kind="stable")]
        reads_the_same = self.holder[readers[1:]] == self.holder[readers[:-1]]
        earlier = np.concatenate([last_output, first_output, readers[:-1][reads_the_same]])
        later = np.concatenate([operands, operands, readers[1:][reads_the_same]])
        return np.stack([earlier, later])[:, earlier >= 0]

    def _upstream_outputs(self, num_nodes: int, operands: np.ndarray, sign: int) -> np.ndarray:
        """Return the last (sign 1) or first (sign -1) output within reach upstream of each operand, or -1."""
        outputs = np.arange(OUTPUT, len(self.node), 3)
        nothing = -len(self.node)
        best = np.full(num_nodes, nothing)
        best[self.node[outputs]] = sign * outputs
        consumers, producers = self.links
        for _ in range(_MAX_PAIR_DISTANCE):
            np.maximum.at(best, consumers, best[producers])
        at_operands = best[self.holder[operands]]
        return np.where(at_operands > nothing, sign * at_operands, -1)


def _layout_keeping_edges(program: Program, geometry: Geometry) -> np.ndarray:
    """Return the (2, links) consumers and producers of the edges whose two ends have the same layout."""
    consumers, producers = np.ascontiguousarray(program.edge_index.T)
    keeps_layout = KEEPS_LAYOUT[program.node_opcode][consumers] & ~_GENERATED[program.node_opcode][producers]
    keeps_layout &= (geometry.rank[consumers] == geometry.rank[producers]) & (geometry.rank[consumers] > 1)
    return np.stack([consumers[keeps_layout], producers[keeps_layout]])


def _region_bytes(geometry: Geometry, members: np.ndarray, member_region: np.ndarray, num_regions: int) -> np.ndarray:
    """Return the (regions, 6, 6) padded bytes of each region's members."""
    member_bytes = geometry.bytes[members].astype(np.float32)
    membership = csr_array((member_bytes, (member_region, np.arange(len(members)))), (num_regions, len(members)))
    member_padding = geometry.padding(members).reshape(len(members), MAX_RANK**2)
    return (membership @ member_padding).reshape(-1, MAX_RANK, MAX_RANK)


def _allowed_layouts(roles: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Mark the (tensors, 6, 6) pairs of minor dimensions that an op can use: for a matmul, those that have a role."""
    is_usable = np.where(roles.any(axis=1, keepdims=True), roles != OTHER, rank[:, None] > _DIMENSIONS)
    allowed = is_usable[:, :, None] & is_usable[:, None, :] & ~np.eye(MAX_RANK, dtype=bool)
    # Every tensor needs one allowed layout, even if it has fewer than two usable dimensions.
    allowed[:, 0, 1] |= is_usable.sum(axis=1) < 2
    return allowed


def _roles_and_flops(program: Program, geometry: Geometry, holders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (nodes, 3, 6) roles and the (nodes,) FLOPs of the nodes whose tensors are the (nodes, 3) `holders`."""
    nodes = holders[:, OUTPUT]
    roles = np.zeros((len(nodes), 3, MAX_RANK), dtype=np.int8)
    sizes = geometry.sizes[holders].astype(np.float64)
    depth = np.zeros(len(nodes))  # multiply-adds for each element of the output

    convolutions = np.flatnonzero(program.node_opcode[nodes] == OPCODE_IDS["convolution"])
    features = program.node_feat[nodes[convolutions]]
    for tensor, column, role in _CONVOLUTION_ROLES:
        dimension = features[:, column].clip(0, MAX_RANK - 1).astype(np.int64)
        roles[convolutions, tensor, dimension] = role
    depth[convolutions] = np.where(roles[convolutions, KERNEL] == COLUMNS, 1, sizes[convolutions, KERNEL]).prod(axis=1)
    depth[convolutions] /= features[:, columns.BASE_DILATION.product].clip(1)

    dots = np.flatnonzero(program.node_opcode[nodes] == OPCODE_IDS["dot"])
    roles_by_shapes: dict[bytes, np.ndarray] = {}
    for dot in dots:
        shapes_key = sizes[dot].tobytes() + geometry.rank[holders[dot]].tobytes()
        if shapes_key not in roles_by_shapes:
            roles_by_shapes[shapes_key] = _dot_roles(*map(program.shape, holders[dot]))
        roles[dot] = roles_by_shapes[shapes_key]
    depth[dots] = np.where(roles[dots, INPUT] == CONTRACTED, sizes[dots, INPUT], 1).prod(axis=1)
    return roles, (2 * depth * sizes[:, OUTPUT].prod(axis=1)).clip(max=_MAX_FLOPS)


def _dot_roles(output: tuple[int, ...], left: tuple[int, ...], right: tuple[int, ...]) -> np.ndarray:
    """Infer one dot's (3, 6) roles from its shapes. They are all `OTHER` if the shapes fit no dot."""
    roles = np.zeros((3, MAX_RANK), dtype=np.int8)
    dimensions = dot_dimensions(output, left, right)
    if not dimensions:
        return roles
    for side, (shape, free_role) in enumerate(((left, ROWS), (right, COLUMNS))):
        roles[INPUT + side, : len(shape)] = CONTRACTED
        roles[INPUT + side, list(dimensions.batch[side])] = OTHER
        roles[INPUT + side, list(dimensions.free[side])] = free_role
    num_batch = len(dimensions.batch[0])
    roles[OUTPUT, num_batch : len(output)] = COLUMNS
    roles[OUTPUT, num_batch : len(output) - len(dimensions.free[1])] = ROWS
    return roles
