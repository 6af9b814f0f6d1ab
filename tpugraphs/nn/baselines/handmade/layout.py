"""What each forced layout could cost, and each pair of them that disagree, as shares of the program's time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from tpugraphs._base.arrays import pairs_within
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.graph.program import Program
from tpugraphs.nn.baselines.handmade.geometry import BYTES_PER_SECOND, FLOPS_PER_SECOND, Geometry
from tpugraphs.nn.baselines.handmade.tensors import ROWS, KnobTensors

_CELLS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Forcings:
    """A **forcing** is one tensor of a configurable node, with the two most minor dimensions that an option gives."""

    graph: LayoutGraph
    geometry: Geometry
    tensors: KnobTensors
    tensor: np.ndarray  # in ascending order
    minor: np.ndarray
    second: np.ndarray
    options: csr_array  # (forcings, options + 1): those that make each. The last is of the nodes that never change

    @classmethod
    def of(cls, graph: LayoutGraph) -> Self:
        knobs, geometry = graph.knobs, Geometry.of(graph.program)
        tensors = KnobTensors.of(graph.program, geometry, knobs.node_ids)
        tensor = (knobs.choice_owners[:, None] * 3 + np.arange(3)).ravel()
        minor, second = knobs.slots.reshape(-1, MAX_RANK)[:, :2].T.astype(np.int64)
        forced = (second >= 0) & (geometry.rank[tensors.holder[tensor]] > 1)
        distinct, forcing = np.unique(np.c_[tensor, minor, second][forced], axis=0, return_inverse=True)
        option, shape = np.repeat(knobs.choice_options, 3)[forced], (len(distinct), knobs.option_counts.sum() + 1)
        options = csr_array((np.ones(len(option)), (forcing.ravel(), option)), shape)
        return cls(graph, geometry, tensors, distinct[:, 0], distinct[:, 1], distinct[:, 2], options)

    def padding(self, swapped: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Bytes stored per byte of the tensor's data, and the bytes of its region."""
        cell = (self.second, self.minor) if swapped else (self.minor, self.second)
        tensors = self.tensors
        return tensors.padding[self.tensor, *cell], tensors.region_bytes[tensors.region[self.tensor], *cell]

    @cached_property
    def least_padding(self) -> tuple[np.ndarray, ...]:
        """The least of both, among the layouts that the op can use."""
        tensors = self.tensors
        tables = (tensors.padding, tensors.region_bytes[tensors.region])
        return tuple(np.where(tensors.allowed, table, np.inf).min(axis=(1, 2))[self.tensor] for table in tables)

    @cached_property
    def costs(self) -> dict[str, np.ndarray]:
        program, tensors, tensor = self.graph.program, self.tensors, self.tensor
        (padding, region_bytes), (least, least_bytes) = self.padding(), self.least_padding
        holder, node = tensors.holder[tensor], tensors.node[tensor]
        per_byte = 1 / BYTES_PER_SECOND / tensors.total_seconds
        own, excess = self.geometry.bytes[holder] * per_byte, (padding - least).clip(0)
        sharers = np.bincount(tensors.region)[tensors.region[tensor]]
        # The weight gradient of a single input channel is no matrix product, and measures the same either way.
        one_lane = self.geometry.sizes[holder, self.minor] == 1
        wasted = ~(is_weight_gradient(program, node) & one_lane & (tensor % 3 == 0))
        # Where both orders pad alike, a convolution still runs best with its features along the lanes.
        alike = np.isclose(padding, self.padding(swapped=True)[0], rtol=1e-3)
        convolution = program.node_opcode[node] == OPCODE_IDS["convolution"]
        batch_in_lanes = convolution & alike & (tensors.roles[tensor, self.minor] == ROWS)
        costs = {
            "padding": own * excess * wasted,
            "region padding": (region_bytes - least_bytes).clip(0) * per_byte * 0.3 / sharers * wasted,
            "idle matrix unit": tensors.flops[tensor] / FLOPS_PER_SECOND / tensors.total_seconds * excess * wasted,
            "batch in lanes": own * (padding + least) * batch_in_lanes * wasted,
            "copy": own * (padding + least),
        }
        return {name: cost.clip(max=1e6).astype(np.float32) for name, cost in costs.items()}

    @cached_property
    def clashes(self) -> np.ndarray:
        """Two forcings of tensors that meet and disagree, and their number among `KnobTensors.pairs`: (3, clashes)."""
        counts = np.bincount(self.tensor, minlength=len(self.tensors.node))
        left, right, pair = pairs_within(counts, *self.tensors.pairs(self.graph.num_nodes))
        disagree = (self.minor[left] != self.minor[right]) | (self.second[left] != self.second[right])
        return np.stack([left, right, pair])[:, disagree]

    @property
    def clash_copies(self) -> np.ndarray:
        return self.costs["copy"][self.clashes[:2]].mean(axis=0)

    def totals(self, costs: np.ndarray) -> np.ndarray:
        """For each config, the sum of the costs of its forcings."""
        by_option = _exact(costs) @ self.options
        return self.graph.knobs.totals(by_option[:-1]) + by_option[-1]

    def clash_totals(self, costs: np.ndarray) -> np.ndarray:
        """For each config, the sum of the costs of its clashes."""
        knobs, (left, right, _) = self.graph.knobs, self.clashes
        between = csr_array(self.options[left].T @ (self.options[right] * _exact(costs)[:, None]))
        totals = []
        for rows in np.array_split(knobs.options, 1 + len(knobs.options) * between.shape[0] // _CELLS_AT_ONCE):
            chosen = np.zeros((between.shape[0], len(rows)))
            chosen[knobs.option_starts + rows, np.arange(len(rows))[:, None]] = chosen[-1] = 1
            totals.append((chosen * (between @ chosen)).sum(axis=0))
        return np.concatenate(totals)


def _exact(costs: np.ndarray) -> np.ndarray:
    """Multiples of 2^-40, whose sums do not depend on their order. Equal costs then tie exactly."""
    return np.round(costs.astype(np.float64) * 2.0**40) / 2.0**40


def is_weight_gradient(program: Program, nodes: np.ndarray) -> np.ndarray:
    """Such a convolution contracts the batch, so its batch dimension comes after its feature."""
    later = program.node_feat[nodes, columns.INPUT_BATCH] > program.node_feat[nodes, columns.INPUT_FEATURE]
    return later & (program.node_opcode[nodes] == OPCODE_IDS["convolution"])
