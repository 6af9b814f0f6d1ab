"""Revision 1 of the analytical model for layouts, with which runs from before release 1.3 are scored.

It accepts every forced layout, and has no rules for packed taps or for depthwise convolutions. A loop of unknown trip
count runs once, and every copy costs two passes over HBM. It uses the current tables, with the rules that it lacks
switched off. Its numbers must never change.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from typing_extensions import override

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.choices import Choices
from tpugraphs.analytical.layout.leaders import first_in_regions
from tpugraphs.analytical.layout.matmuls import OUTPUT
from tpugraphs.analytical.layout.pins import Pins, written_or_least_padded
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.site_tables import fill_tables, region_traffic
from tpugraphs.analytical.layout.situations import Situations
from tpugraphs.analytical.layout.tensors import MINOR, UNFORCED, by_cell
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS, term_weights
from tpugraphs.analytical.target import Target
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.padding import SUBLANES, rounded_up

# The weights that differ from the current ones.
_WEIGHTS = {"overridden outputs": 1e-4, "overridden operands": 1e-4, "overridden reshapes": 0.05}


@dataclass(frozen=True)
class _Revision1Situations(Situations):
    """Situations in which a copy that keeps the lanes is no cheaper, and every overridden hint counts as a copy."""

    same_lanes_share: ClassVar[float] = 1.0

    @cached_property
    @override
    def overridden(self) -> np.ndarray:
        return 2 * self.pass_seconds * (self.is_forced & self.differ(self.used, self.forced))


@dataclass(frozen=True)
class _Revision1Pricing(Pricing):
    situations_type: ClassVar[type[Situations]] = _Revision1Situations


def analyse_and_price(graph: LayoutGraph, target: Target) -> tuple[ProgramAnalysis, Pricing]:
    """Analyse a graph's program, and build the tables that price its configs by the rules of revision 1.

    Args:
        graph: The program, and the options that are to be priced.
        target: The chip that the run stored.

    Returns:
        The analysis of the program, and the pricing of its configs.
    """
    analysis = ProgramAnalysis.of(graph, target, unknown_trip_count=1)
    nothing_depthwise = np.zeros_like(analysis.matmuls.depthwise_activation)
    analysis = replace(analysis, matmuls=replace(analysis.matmuls, depthwise_activation=nothing_depthwise))
    sites, regions = fill_tables(
        analysis, _pins(analysis), region_traffic(analysis), _mxu_seconds(analysis), _leaders(analysis)
    )
    sites = replace(
        sites,
        pinned=np.full_like(sites.pinned, UNFORCED),
        always_applies=np.full_like(sites.always_applies, analysis.mandatory),
        launch_seconds=np.zeros_like(sites.launch_seconds),
    )
    current_weights = zip(LAYOUT_TERMS, term_weights(target), strict=True)
    weights = np.array([_WEIGHTS.get(name, weight) for name, weight in current_weights])
    choices = Choices.of(analysis, graph.knobs)
    return analysis, _Revision1Pricing.from_tables(analysis, sites, regions, choices, weights)


def _pins(analysis: ProgramAnalysis) -> Pins:
    """Find the pins. Row-major always counts as unspecified, and what a loop carries is copied in every iteration."""
    nodes = Pins.of(analysis).nodes
    cells = analysis.regions.region_cells(nodes, written_or_least_padded(analysis.tensors, nodes))
    return Pins(analysis, nodes, cells, analysis.nesting.runs[nodes])


def _mxu_seconds(analysis: ProgramAnalysis) -> np.ndarray:
    """Return the (sites, 2, 36) seconds on the MXU.

    Taps are always packed. Loading a square of the stationary operand takes as long as streaming `side` rows.
    """
    matmuls = analysis.matmuls
    side = analysis.target.matrix_unit
    padded_depth = rounded_up(rounded_up(matmuls.contracted, SUBLANES) * matmuls.window, side)
    padded_flops = matmuls.flops * padded_depth / (matmuls.contracted * matmuls.window)
    peak_seconds = padded_flops / analysis.target.flops_per_second

    sizes = analysis.sizes(matmuls.holders[:, OUTPUT])
    lane_padding = np.where(sizes > 1, rounded_up(sizes, side) / sizes, 1)
    sublane_padding = np.where(sizes > 1, rounded_up(sizes, SUBLANES) / sizes, 1)
    streamed = (sizes.prod(axis=1, dtype=np.float64) / matmuls.batches)[:, None] / sizes
    streaming_slowdown = by_cell(lane_padding, sublane_padding)
    loading_slowdown = (lane_padding * side / streamed).take(MINOR, axis=1)

    seconds = np.maximum(streaming_slowdown, loading_slowdown) * peak_seconds[:, None] * analysis.site_runs[:, None]
    return np.stack([seconds, seconds], axis=1)


def _leaders(analysis: ProgramAnalysis) -> np.ndarray:
    """Find the leaders. Outputs precede operands, and then FLOPs count, with the contracted size padded to the MXU."""
    matmuls = analysis.matmuls
    holders = matmuls.holders.ravel()
    padded_flops = matmuls.flops * rounded_up(matmuls.contracted, analysis.target.matrix_unit) / matmuls.contracted
    tensors = np.flatnonzero(analysis.tensors.rank[holders[: 3 * analysis.num_configurable]] > 1)
    if not analysis.mandatory:
        # A hint on a reshape's operand never leads.
        tensors = tensors[(padded_flops[tensors // 3] > 0) | (tensors % 3 == OUTPUT)]
    site = tensors // 3
    is_operand = tensors % 3 != OUTPUT
    order = np.lexsort((analysis.site_nodes[site], -padded_flops[site], is_operand, analysis.region[holders[tensors]]))
    return first_in_regions(analysis, tensors[order])
