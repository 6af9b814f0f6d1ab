"""What each forced layout could cost, and each pair that disagree, as shares of the program's runtime."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from tpugraphs._base.arrays import expand_pairs
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.graph.program import Program
from tpugraphs.nn.baselines.handmade.geometry import BYTES_PER_SECOND, FLOPS_PER_SECOND, Geometry
from tpugraphs.nn.baselines.handmade.tensors import OUTPUT, ROWS, KnobTensors

# Options times configs in one batch of `clash_totals`.
_MAX_ENTRIES_PER_BATCH = 1 << 22
# Most of a region's tensors are fused away, and only this share of its padding reaches HBM.
_REGION_TRAFFIC_SHARE = 0.3
_MAX_COST = 1e6


@dataclass(frozen=True)
class ForcedLayouts:
    """The distinct layouts that a graph's options force.

    A *forced layout* here is one tensor of a configurable node, with the two most minor dimensions that some option
    gives it. A **clash** is a pair of them that disagree, on tensors that meet.

    Attributes:
        graph: The program and its configs.
        geometry: The sizes of the program's tensors.
        tensors: The tensors of its configurable nodes.
        tensor: (layouts,) row of `tensors` that each layout is forced on, in ascending order.
        minor: (layouts,) most minor dimension.
        second: (layouts,) second most minor dimension.
        options: Sparse (layouts, options + 1) matrix with a 1 for each option that forces a layout. The options of all
            knobs are numbered consecutively, and the last column stands for the nodes that never change.
    """

    graph: LayoutGraph
    geometry: Geometry
    tensors: KnobTensors
    tensor: np.ndarray
    minor: np.ndarray
    second: np.ndarray
    options: csr_array

    @classmethod
    def of(cls, graph: LayoutGraph) -> Self:
        """List the distinct layouts that a graph's options force.

        Args:
            graph: Any layout graph.

        Returns:
            The layouts that are forced on tensors of at least two dimensions.
        """
        knobs = graph.knobs
        geometry = Geometry.of(graph.program)
        tensors = KnobTensors.of(graph.program, geometry, knobs.node_ids)

        # These have one entry for each tensor of each choice.
        tensor = (knobs.choice_owners[:, None] * 3 + np.arange(3)).ravel()
        minor, second = knobs.slots.reshape(-1, MAX_RANK)[:, :2].T.astype(np.int64)
        is_forced = (second >= 0) & (geometry.rank[tensors.holder[tensor]] > 1)

        distinct, layout = np.unique(np.column_stack([tensor, minor, second])[is_forced], axis=0, return_inverse=True)
        option = np.repeat(knobs.choice_options, 3)[is_forced]
        shape = (len(distinct), knobs.option_counts.sum() + 1)
        options = csr_array((np.ones(len(option)), (layout.ravel(), option)), shape)
        return cls(graph, geometry, tensors, distinct[:, 0], distinct[:, 1], distinct[:, 2], options)

    def padding(self, swapped: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return how each forced layout pads its tensor and its region.

        Args:
            swapped: Whether to exchange the two most minor dimensions of each layout first.

        Returns:
            The (layouts,) bytes stored per byte of the tensor's data, and the (layouts,) padded bytes of its region.
        """
        cell = (self.second, self.minor) if swapped else (self.minor, self.second)
        tensors = self.tensors
        return tensors.padding[self.tensor, *cell], tensors.region_bytes[tensors.region[self.tensor], *cell]

    @cached_property
    def least_padding(self) -> tuple[np.ndarray, ...]:
        """The minimum of each of the two results of `padding`, over the layouts that the op can use."""
        tensors = self.tensors
        tables = (tensors.padding, tensors.region_bytes[tensors.region])
        return tuple(np.where(tensors.allowed, table, np.inf).min(axis=(1, 2))[self.tensor] for table in tables)

    @cached_property
    def costs(self) -> dict[str, np.ndarray]:
        """The five float32 (layouts,) costs by name, as shares of the runtime. Stored runs rely on their order."""
        program = self.graph.program
        tensors = self.tensors
        tensor = self.tensor
        holder = tensors.holder[tensor]
        node = tensors.node[tensor]

        padding, region_bytes = self.padding()
        least_padding, least_region_bytes = self.least_padding
        excess_padding = (padding - least_padding).clip(0)
        excess_region_bytes = (region_bytes - least_region_bytes).clip(0)
        tensors_in_region = np.bincount(tensors.region)[tensors.region[tensor]]

        share_per_byte = 1 / BYTES_PER_SECOND / tensors.total_seconds
        pass_share = self.geometry.bytes[holder] * share_per_byte
        region_share = excess_region_bytes * share_per_byte * _REGION_TRAFFIC_SHARE / tensors_in_region
        mxu_share = tensors.flops[tensor] / FLOPS_PER_SECOND / tensors.total_seconds
        copy_share = pass_share * (padding + least_padding)

        # The weight gradient of a single input channel is no matmul, and measures the same in either layout.
        has_one_lane = self.geometry.sizes[holder, self.minor] == 1
        layout_matters = ~(is_weight_gradient(program, node) & has_one_lane & (tensor % 3 == OUTPUT))
        # Where both orders pad alike, a convolution still runs best with its features along the lanes.
        swapped_padding, _ = self.padding(swapped=True)
        pads_alike = np.isclose(padding, swapped_padding, rtol=1e-3)
        is_convolution = program.node_opcode[node] == OPCODE_IDS["convolution"]
        batch_in_lanes = is_convolution & pads_alike & (tensors.roles[tensor, self.minor] == ROWS)

        costs = {
            "padding": pass_share * excess_padding * layout_matters,
            "region padding": region_share * layout_matters,
            "idle matrix unit": mxu_share * excess_padding * layout_matters,
            "batch in lanes": copy_share * batch_in_lanes * layout_matters,
            "copy": copy_share,
        }
        return {name: cost.clip(max=_MAX_COST).astype(np.float32) for name, cost in costs.items()}

    @cached_property
    def clashes(self) -> np.ndarray:
        """(3, clashes) the two forced layouts of each clash, and the column of its tensors in `KnobTensors.pairs`."""
        layouts_per_tensor = np.bincount(self.tensor, minlength=len(self.tensors.node))
        left, right, pair = expand_pairs(layouts_per_tensor, *self.tensors.pairs(self.graph.num_nodes))
        disagree = (self.minor[left] != self.minor[right]) | (self.second[left] != self.second[right])
        return np.stack([left, right, pair])[:, disagree]

    @property
    def clash_copies(self) -> np.ndarray:
        """(clashes,) cost of the copy that resolves each clash: the mean of its two layouts' "copy" costs."""
        return self.costs["copy"][self.clashes[:2]].mean(axis=0)

    def totals(self, costs: np.ndarray) -> np.ndarray:
        """Add up, for each config, the costs of the layouts that it forces.

        Args:
            costs: (layouts,) cost of each forced layout, in any one unit.

        Returns:
            (configs,) sums.
        """
        by_option = _round_for_exact_sums(costs) @ self.options
        return self.graph.knobs.totals(by_option[:-1]) + by_option[-1]

    def clash_totals(self, costs: np.ndarray) -> np.ndarray:
        """Add up, for each config, the costs of the clashes whose two layouts it both forces.

        Args:
            costs: (clashes,) cost of each clash, in any one unit.

        Returns:
            (configs,) sums.
        """
        knobs = self.graph.knobs
        left, right, _ = self.clashes
        # The total is a quadratic form in a config's indicator vector of options.
        pair_costs = csr_array(self.options[left].T @ (self.options[right] * _round_for_exact_sums(costs)[:, None]))
        num_options = pair_costs.shape[0]
        num_batches = 1 + len(knobs.options) * num_options // _MAX_ENTRIES_PER_BATCH
        totals = []
        for configs in np.array_split(knobs.options, num_batches):
            indicators = np.zeros((num_options, len(configs)))
            indicators[knobs.option_starts + configs, np.arange(len(configs))[:, None]] = 1
            indicators[-1] = 1
            totals.append((indicators * (pair_costs @ indicators)).sum(axis=0))
        return np.concatenate(totals)


def is_weight_gradient(program: Program, nodes: np.ndarray) -> np.ndarray:
    """Mark the convolutions that compute the gradient of a weight.

    Such a convolution contracts the batch, so its input's batch dimension comes after its feature dimension.

    Args:
        program: Any program.
        nodes: (n,) node ids.

    Returns:
        (n,) mask.
    """
    batch_is_later = program.node_feat[nodes, columns.INPUT_BATCH] > program.node_feat[nodes, columns.INPUT_FEATURE]
    return batch_is_later & (program.node_opcode[nodes] == OPCODE_IDS["convolution"])


def _round_for_exact_sums(costs: np.ndarray) -> np.ndarray:
    """Round to multiples of 2**-40, whose sums do not depend on their order. Equal costs then tie exactly."""
    return np.round(costs.astype(np.float64) * 2.0**40) / 2.0**40
