"""What the layout head reads: a row of features for each term, and for each pair of tensors that meet."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.baselines.handmade.geometry import (
    BYTES_PER_SECOND,
    FLOPS_PER_SECOND,
    Geometry,
    ranges,
    stack,
)
from tpugraphs.baselines.handmade.neighbourhood import node_features
from tpugraphs.baselines.handmade.tables import Tables
from tpugraphs.baselines.handmade.tensors import COLUMNS, CONTRACTED, ROWS, Tensors
from tpugraphs.baselines.handmade.wiring import Terms, Wiring
from tpugraphs.features.pruning import prune
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import LANES, SUBLANES
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask
from tpugraphs.graph.program import Program

HOPS = 2
TENSOR_FEATURES = 25
# Columns of `tensor_x` that the head reads by name.
IS_OUTPUT, IS_RESHAPE = 0, 5
TERM_FEATURES = 24
# What a forced layout could cost, each as a share of the program's time.
BASES = ("padding", "region padding", "idle matrix unit", "batch in lanes", "copy")

_STORED = opcode_mask("get-tuple-element", "parameter")


@dataclass(frozen=True)
class LayoutFeatures:
    """Only **live** terms have features. The others, defaults and layouts of rank 1, cost exactly nothing."""

    opcode: np.ndarray  # of the nodes near a configurable one
    node_x: np.ndarray
    edge_index: np.ndarray
    tensor_x: np.ndarray  # (tensors, TENSOR_FEATURES)
    tensor_share: np.ndarray  # (tensors,): the time to move each once, as a share of the program's
    tensor_nodes: np.ndarray  # (2, tensors): the configurable node and the holder, as in `opcode`
    live: np.ndarray  # indices of terms
    term_tensor: np.ndarray  # (live,)
    term_x: np.ndarray  # (live, TERM_FEATURES)
    term_bases: np.ndarray  # (live, len(BASES))
    pair_tensors: np.ndarray  # (2, pairs of tensors)
    clash_terms: np.ndarray  # (2, clashes): the pairs of terms that disagree
    clash_pair: np.ndarray  # (clashes,)
    clash_copy: np.ndarray  # (clashes,): a copy's share of the program's time
    terms: Terms
    wiring: Wiring
    options: np.ndarray  # (configs, knobs)
    estimated: np.ndarray  # one bool: whether layouts are forced from JAX and judged by the compiler

    @classmethod
    def of(cls, graph: LayoutGraph) -> Self:
        program, knobs = graph.program, graph.knobs
        geometry = Geometry.of(program)
        tensors = Tensors.of(program, geometry, knobs.node_ids)
        terms = Terms.of(knobs)
        live = np.flatnonzero((terms.slots[:, 1] >= 0) & (geometry.rank[tensors.holder[terms.tensor]] > 1))
        tensor = terms.tensor[live]
        minor, second = terms.slots[live, :2].T.astype(np.int64)
        term_x, bases = _term_features(program, geometry, tensors, tensor, minor, second)

        pairs = tensors.pairs(len(program))
        counts = np.bincount(tensor, minlength=len(tensors.node))
        starts = np.cumsum(counts) - counts
        lefts, pair = ranges(starts[pairs[0]], counts[pairs[0]])
        rights, back = ranges(starts[pairs[1, pair]], counts[pairs[1, pair]])
        lefts, pair = lefts[back], pair[back]
        clash = (minor[lefts] != minor[rights]) | (second[lefts] != second[rights])
        clashes = np.stack([lefts[clash], rights[clash]])

        nodes, edge_index, numbers = prune(program, knobs.node_ids, HOPS)
        return cls(
            opcode=program.node_opcode[nodes].astype(np.int64),
            node_x=node_features(program, geometry, nodes),
            edge_index=edge_index,
            tensor_x=_tensor_features(program, geometry, tensors),
            tensor_share=geometry.bytes[tensors.holder] / BYTES_PER_SECOND / tensors.total_seconds,
            tensor_nodes=numbers[np.stack([tensors.node, tensors.holder])],
            live=live,
            term_tensor=tensor,
            term_x=term_x,
            term_bases=bases,
            pair_tensors=pairs,
            clash_terms=live[clashes],
            clash_pair=pair[clash],
            clash_copy=bases[clashes, BASES.index("copy")].mean(axis=0),
            terms=terms,
            wiring=Wiring.of(knobs, terms, live[clashes]),
            options=knobs.options,
            estimated=np.array([graph.label_source == "estimated"], dtype=np.uint8),
        )

    def scores(self, live_costs: np.ndarray, clash_costs: np.ndarray) -> np.ndarray:
        """Each config's sum of the costs of its live terms and its clashes."""
        return self.tables(live_costs, clash_costs).scores(self.options)

    def tables(self, live_costs: np.ndarray, clash_costs: np.ndarray) -> Tables:
        costs = np.zeros(len(self.terms))
        costs[self.live] = live_costs
        return self.wiring.fill(np.r_[costs, clash_costs])


def _tensor_features(program: Program, geometry: Geometry, tensors: Tensors) -> np.ndarray:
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
            _is_weight_gradient(program, tensors.node),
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


def _term_features(
    program: Program,
    geometry: Geometry,
    tensors: Tensors,
    tensor: np.ndarray,
    minor: np.ndarray,
    second: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Features and bases, which read dimensions only through their sizes and roles."""
    holder, region = tensors.holder[tensor], tensors.region[tensor]
    padding = tensors.padding[tensor, minor, second]
    least = np.where(tensors.allowed, tensors.padding, np.inf).min(axis=(1, 2))[tensor]
    by_region = np.where(tensors.allowed, tensors.region_bytes[tensors.region], np.inf)
    region_padded = tensors.region_bytes[region, minor, second]
    region_least = by_region.min(axis=(1, 2))[tensor]
    excess, region_excess = np.log(padding / least).clip(0), np.log(region_padded / region_least).clip(0)

    # The layouts that the region's convolutions and dots would take if left alone.
    product = tensors.flops > 0
    liked = (by_region <= by_region.min(axis=(1, 2), keepdims=True) * 1.001)[product].reshape(-1, 36)
    votes = np.zeros((len(tensors.region_bytes), 36), dtype=bool)
    voters, cells = np.nonzero(liked)
    votes[tensors.region[product][voters], cells] = True
    voted, agrees = np.any(votes[region], axis=1), votes[region, minor * 6 + second]

    lanes, sublanes = geometry.sizes[holder, minor], geometry.sizes[holder, second]
    written = program.node_feat[holder, columns.LAYOUT.start : columns.LAYOUT.start + 2]
    roles = np.array([ROWS, COLUMNS, CONTRACTED])
    features = stack(
        [
            np.log(padding) / 3,
            excess / 2,
            excess > 1e-3,
            region_excess / 2,
            region_excess > 1e-3,
            np.tanh(region_excess * 4),
            np.tanh(np.log(tensors.padding[tensor, second, minor] / padding) * 2),
            np.tanh(np.log(tensors.region_bytes[region, second, minor] / region_padded) * 2),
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

    per_byte = 1 / BYTES_PER_SECOND / tensors.total_seconds
    own = geometry.bytes[holder] * per_byte
    sharers = np.bincount(tensors.region)[region]
    convolution = program.node_opcode[tensors.node[tensor]] == OPCODE_IDS["convolution"]
    # The weight gradient of a single input channel is no matrix product, and measures the same either way.
    wasted = ~(_is_weight_gradient(program, tensors.node[tensor]) & (lanes == 1) & (tensor % 3 == 0))
    # Where both orders pad alike, a convolution still runs best with its features along the lanes.
    alike = np.isclose(padding, tensors.padding[tensor, second, minor], rtol=1e-3)
    bases = [
        own * (padding - least).clip(0) * wasted,
        (region_padded - region_least).clip(0) * per_byte * 0.3 / sharers * wasted,
        tensors.flops[tensor] / FLOPS_PER_SECOND / tensors.total_seconds * (padding - least).clip(0) * wasted,
        own * (padding + least) * (convolution & alike & (tensors.roles[tensor, minor] == ROWS)) * wasted,
        own * (padding + least),
    ]
    return features, stack([base.clip(max=1e6) for base in bases])


def _is_weight_gradient(program: Program, nodes: np.ndarray) -> np.ndarray:
    """Such a convolution contracts the batch, so its batch dimension comes after its feature."""
    later = program.node_feat[nodes, columns.INPUT_BATCH] > program.node_feat[nodes, columns.INPUT_FEATURE]
    return later & (program.node_opcode[nodes] == OPCODE_IDS["convolution"])
