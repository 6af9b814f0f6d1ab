"""The inputs of the `tables` networks: for a node, for a tensor and for a forced layout.

Stored weights read these columns by position, so their order and their values must never change. Each is scaled to
vary by about 1.
"""

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.graph.program import Program
from tpugraphs.nn.baselines.handmade.geometry import BYTES_PER_SECOND, Geometry, stack_columns
from tpugraphs.nn.baselines.handmade.layout import ForcedLayouts, is_weight_gradient
from tpugraphs.nn.baselines.handmade.tensors import COLUMNS, CONTRACTED, OUTPUT, ROWS, KnobTensors

# The number of columns of each function here, and of a tile config's hand-made inputs.
NODE_INPUTS = 7
TENSOR_INPUTS = 25
FORCED_LAYOUT_INPUTS = 24
CONFIG_INPUTS = 25

_FROM_OUTSIDE = opcode_mask("get-tuple-element", "parameter")
_MAX_DEGREE = 16


def node_inputs(program: Program, geometry: Geometry, nodes: np.ndarray) -> np.ndarray:
    """Return what the encoder reads of some nodes besides their opcodes. No column names a particular dimension.

    Args:
        program: The program of a layout graph or a tile graph.
        geometry: The sizes of its tensors.
        nodes: (n,) node ids.

    Returns:
        float32 (n, 7) inputs.
    """
    consumers, producers = program.edge_index.T
    num_operands = np.bincount(consumers, minlength=len(program))[nodes]
    num_readers = np.bincount(producers, minlength=len(program))[nodes]
    return stack_columns(
        [
            np.log(geometry.bytes[nodes] / geometry.bytes.max()) / 8,
            geometry.rank[nodes] / 4,
            geometry.element_bytes[nodes] / 4,
            program.node_feat[nodes, columns.IS_ROOT] > 0,
            np.log(program.node_feat[nodes, columns.WINDOW_SIZE.product].clip(1)) / 4,
            np.log1p(num_operands.clip(max=_MAX_DEGREE)) / 2,
            np.log1p(num_readers.clip(max=_MAX_DEGREE)) / 2,
        ]
    )


def tensor_inputs(program: Program, geometry: Geometry, tensors: KnobTensors) -> np.ndarray:
    """Return what the layout network reads of each tensor of a configurable node, whatever its layout.

    Args:
        program: The program of a layout graph.
        geometry: The sizes of its tensors.
        tensors: The tensors of its configurable nodes.

    Returns:
        float32 (tensors, 25) inputs, which describe the op, then the tensor, and then its region.
    """
    region = tensors.region
    num_regions = len(tensors.region_bytes)
    slot = np.arange(len(region)) % 3
    opcode = program.node_opcode[tensors.node]
    is_convolution = opcode == OPCODE_IDS["convolution"]
    is_matmul = tensors.flops > 0
    is_from_outside = np.append(_FROM_OUTSIDE[program.node_opcode], False)
    tensor_bytes = geometry.bytes[tensors.holder]
    elements = geometry.bytes / geometry.element_bytes.clip(1)

    def node_column(column: int) -> np.ndarray:
        return program.node_feat[tensors.node, column]

    def count_in_region(tensor_flags: np.ndarray) -> np.ndarray:
        return np.bincount(region, tensor_flags, num_regions)[region]

    def sum_over_members(member_values: np.ndarray) -> np.ndarray:
        return np.bincount(tensors.member_region, member_values, num_regions)[region]

    matmul_outputs = count_in_region(is_matmul & (slot == OUTPUT))
    matmul_operands = count_in_region(is_matmul & (slot != OUTPUT))
    first_node = np.full(num_regions, len(program))
    np.minimum.at(first_node, region, tensors.node)
    last_node = np.zeros(num_regions, dtype=np.int64)
    np.maximum.at(last_node, region, tensors.node)
    return stack_columns(
        [
            slot[:, None] == np.arange(3),
            is_convolution,
            opcode == OPCODE_IDS["dot"],
            opcode == OPCODE_IDS["reshape"],
            node_column(columns.FEATURE_GROUP_COUNT) > 1,
            node_column(columns.BATCH_GROUP_COUNT) > 1,
            is_weight_gradient(program, tensors.node),
            np.log(node_column(columns.WINDOW_SIZE.product).clip(1)) / 4,
            geometry.rank[tensors.holder] > 2,
            geometry.element_bytes[tensors.holder] < 4,
            np.log(tensor_bytes / BYTES_PER_SECOND / tensors.total_seconds) / 4 + 2,
            np.log1p(tensors.flops / tensor_bytes) / 4,
            np.log(elements[tensors.holder] / elements[tensors.node]).clip(-8, 8) / 4,
            np.log(sum_over_members(geometry.bytes[tensors.members]) / tensor_bytes) / 4,
            sum_over_members(is_from_outside[tensors.members]) > 0,
            is_from_outside[tensors.holder],
            matmul_outputs > 0,
            np.log1p(matmul_outputs) / 2,
            np.log1p(matmul_operands) / 2,
            count_in_region(is_convolution) > 0,
            count_in_region(~is_matmul) > 0,
            first_node[region] == tensors.node,
            last_node[region] == tensors.node,
        ]
    )


def forced_layout_inputs(layouts: ForcedLayouts) -> np.ndarray:
    """Return what the layout network reads of each forced layout.

    Args:
        layouts: The distinct layouts that a graph's options force.

    Returns:
        float32 (layouts, 24) inputs, which describe the padding, then the two minor dimensions, and then how the
        layout compares with the written one and with those that the region's matmuls prefer.
    """
    tensors = layouts.tensors
    tensor = layouts.tensor
    minor = layouts.minor
    second = layouts.second
    holder = tensors.holder[tensor]

    padding, region_bytes = layouts.padding()
    least_padding, least_region_bytes = layouts.least_padding
    swapped_padding, swapped_region_bytes = layouts.padding(swapped=True)
    excess = np.log(padding / least_padding).clip(0)
    region_excess = np.log(region_bytes / least_region_bytes).clip(0)

    preferred = _preferred_by_matmuls(tensors)[tensors.region[tensor]]
    has_preference = np.any(preferred, axis=1)
    is_preferred = preferred[np.arange(len(tensor)), minor * MAX_RANK + second]

    lanes = layouts.geometry.sizes[holder, minor]
    sublanes = layouts.geometry.sizes[holder, second]
    written = layouts.graph.program.node_feat[holder, columns.LAYOUT.start : columns.LAYOUT.start + 2]
    roles = np.array([ROWS, COLUMNS, CONTRACTED])
    return stack_columns(
        [
            np.log(padding) / 3,
            excess / 2,
            excess > 1e-3,
            region_excess / 2,
            region_excess > 1e-3,
            np.tanh(region_excess * 4),
            np.tanh(np.log(swapped_padding / padding) * 2),
            np.tanh(np.log(swapped_region_bytes / region_bytes) * 2),
            np.log(lanes / LANES).clip(max=3) / 3,
            np.log(sublanes / SUBLANES).clip(max=5) / 3,
            lanes == 1,
            sublanes == 1,
            tensors.roles[tensor, minor, None] == roles,
            tensors.roles[tensor, second, None] == roles,
            minor == written[:, 0],
            (minor == written[:, 0]) & (second == written[:, 1]),
            second == written[:, 0],
            minor > second,
            has_preference & is_preferred,
            has_preference & ~is_preferred,
        ]
    )


def _preferred_by_matmuls(tensors: KnobTensors) -> np.ndarray:
    """Mark the (regions, 36) layouts that some convolution or dot of a region would take if nothing were forced."""
    is_matmul = tensors.flops > 0
    region_bytes = np.where(tensors.allowed, tensors.region_bytes[tensors.region], np.inf)
    pads_least = region_bytes <= region_bytes.min(axis=(1, 2), keepdims=True) * 1.001
    matmul_tensors, cells = np.nonzero(pads_least[is_matmul].reshape(-1, MAX_RANK**2))
    preferred = np.zeros((len(tensors.region_bytes), MAX_RANK**2), dtype=bool)
    preferred[tensors.region[is_matmul][matmul_tensors], cells] = True
    return preferred
