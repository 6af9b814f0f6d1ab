"""What the networks of `tables` read of a node, of a tensor and of a forced layout."""

import numpy as np

from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.graph.program import Program
from tpugraphs.nn.baselines.handmade.geometry import BYTES_PER_SECOND, Geometry, stack
from tpugraphs.nn.baselines.handmade.layout import Forcings, is_weight_gradient
from tpugraphs.nn.baselines.handmade.tensors import COLUMNS, CONTRACTED, ROWS, KnobTensors

NODE_INPUTS, TENSOR_INPUTS, FORCING_INPUTS, CONFIG_INPUTS = 7, 25, 24, 25
_STORED = opcode_mask("get-tuple-element", "parameter")


def node_inputs(program: Program, geometry: Geometry, nodes: np.ndarray) -> np.ndarray:
    """What the encoder knows of a node besides its opcode. None of it names a particular dimension."""
    consumers, producers = program.edge_index.T
    return stack(
        [
            np.log(geometry.bytes[nodes] / geometry.bytes.max()) / 8,
            geometry.rank[nodes] / 4,
            geometry.element_bytes[nodes] / 4,
            program.node_feat[nodes, columns.IS_ROOT] > 0,
            np.log(program.node_feat[nodes, columns.WINDOW_SIZE.product].clip(1)) / 4,
            np.log1p(np.bincount(consumers, minlength=len(program))[nodes].clip(max=16)) / 2,
            np.log1p(np.bincount(producers, minlength=len(program))[nodes].clip(max=16)) / 2,
        ]
    )


def tensor_inputs(program: Program, geometry: Geometry, tensors: KnobTensors) -> np.ndarray:
    region, regions = tensors.region, len(tensors.region_bytes)
    index = np.arange(len(region))
    slot, opcode = index % 3, program.node_opcode[tensors.node]
    product = tensors.flops > 0
    own_bytes = geometry.bytes[tensors.holder]

    def column(number: int) -> np.ndarray:
        return program.node_feat[tensors.node, number]

    def in_region(flags: np.ndarray) -> np.ndarray:
        return np.bincount(region, flags, regions)[region]

    def among_members(weights: np.ndarray) -> np.ndarray:
        return np.bincount(tensors.member_region, weights, regions)[region]

    first, last = np.full(regions, len(program)), np.zeros(regions, dtype=np.int64)
    np.minimum.at(first, region, tensors.node)
    np.maximum.at(last, region, tensors.node)
    stored = np.append(_STORED[program.node_opcode], False)
    elements = geometry.bytes / geometry.element_bytes.clip(1)
    convolution = opcode == OPCODE_IDS["convolution"]
    return stack(
        [
            slot[:, None] == np.arange(3),
            convolution,
            opcode == OPCODE_IDS["dot"],
            opcode == OPCODE_IDS["reshape"],
            column(columns.FEATURE_GROUP_COUNT) > 1,
            column(columns.BATCH_GROUP_COUNT) > 1,
            is_weight_gradient(program, tensors.node),
            np.log(column(columns.WINDOW_SIZE.product).clip(1)) / 4,
            geometry.rank[tensors.holder] > 2,
            geometry.element_bytes[tensors.holder] < 4,
            np.log(own_bytes / BYTES_PER_SECOND / tensors.total_seconds) / 4 + 2,
            np.log1p(tensors.flops / own_bytes) / 4,
            np.log(elements[tensors.holder] / elements[tensors.node]).clip(-8, 8) / 4,
            np.log(among_members(geometry.bytes[tensors.members]) / own_bytes) / 4,
            among_members(stored[tensors.members]) > 0,
            stored[tensors.holder],
            in_region(product & (slot == 0)) > 0,
            np.log1p(in_region(product & (slot == 0))) / 2,
            np.log1p(in_region(product & (slot > 0))) / 2,
            in_region(convolution) > 0,
            in_region(~product) > 0,
            first[region] == tensors.node,
            last[region] == tensors.node,
        ]
    )


def forcing_inputs(forcings: Forcings) -> np.ndarray:
    tensors, tensor, minor, second = forcings.tensors, forcings.tensor, forcings.minor, forcings.second
    holder, region = tensors.holder[tensor], tensors.region[tensor]
    (padding, region_bytes), (least, least_bytes) = forcings.padding(), forcings.least_padding
    swapped, swapped_bytes = forcings.padding(swapped=True)
    excess, region_excess = np.log(padding / least).clip(0), np.log(region_bytes / least_bytes).clip(0)

    # The layouts that the region's convolutions and dots would take if left alone.
    product, by_region = tensors.flops > 0, np.where(tensors.allowed, tensors.region_bytes[tensors.region], np.inf)
    liked = (by_region <= by_region.min(axis=(1, 2), keepdims=True) * 1.001)[product].reshape(-1, 36)
    votes = np.zeros((len(tensors.region_bytes), 36), dtype=bool)
    voters, cells = np.nonzero(liked)
    votes[tensors.region[product][voters], cells] = True
    voted, agrees = np.any(votes[region], axis=1), votes[region, minor * 6 + second]

    lanes, sublanes = forcings.geometry.sizes[holder, minor], forcings.geometry.sizes[holder, second]
    written = forcings.graph.program.node_feat[holder, columns.LAYOUT.start : columns.LAYOUT.start + 2]
    roles = np.array([ROWS, COLUMNS, CONTRACTED])
    return stack(
        [
            np.log(padding) / 3,
            excess / 2,
            excess > 1e-3,
            region_excess / 2,
            region_excess > 1e-3,
            np.tanh(region_excess * 4),
            np.tanh(np.log(swapped / padding) * 2),
            np.tanh(np.log(swapped_bytes / region_bytes) * 2),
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
            voted & agrees,
            voted & ~agrees,
        ]
    )
