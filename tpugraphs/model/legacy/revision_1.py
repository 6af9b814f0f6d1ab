"""Revision 1 of the analytical model for layouts, with which runs from before release 1.3 are scored.

It accepts every request and knows nothing of packing or of depthwise convolutions. A loop of unknown trip count runs
once, and every copy costs two passes over HBM. It uses today's tables, with the rules that it lacks switched off.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.choices import Choices
from tpugraphs.analytical.layout.leaders import first_in_regions
from tpugraphs.analytical.layout.matmuls import OUTPUT
from tpugraphs.analytical.layout.pins import Pins
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.regions import pinned_cells
from tpugraphs.analytical.layout.site_tables import fill_tables, region_traffic
from tpugraphs.analytical.layout.sites import Situations
from tpugraphs.analytical.layout.tensors import MINOR, UNFORCED, by_cell
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS, term_weights
from tpugraphs.analytical.target import Target
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.padding import SUBLANES, rounded_up

_WEIGHTS = {"overridden outputs": 1e-4, "overridden operands": 1e-4, "overridden reshapes": 0.05}


@dataclass(frozen=True)
class _Situations(Situations):
    same_lanes_share: ClassVar[float] = 1.0

    @cached_property
    def overridden(self) -> np.ndarray:
        return 2 * self.pass_seconds * (self.is_forced & self.differ(self.used, self.forced))


@dataclass(frozen=True)
class _Pricing(Pricing):
    situations_type: ClassVar[type[Situations]] = _Situations


def flow_and_pricing(graph: LayoutGraph, target: Target) -> tuple[ProgramAnalysis, Pricing]:
    """As `physics.revisions.flow_and_pricing`, by the rules of revision 1.

    Args:
        graph: Whose configs are to be priced.
        target: The chip that the run stored.
    """
    analysis = ProgramAnalysis.of(graph, target, unknown_trip_count=1)
    no_tensor = np.zeros_like(analysis.matmuls.depthwise_activation)
    analysis = replace(analysis, matmuls=replace(analysis.matmuls, depthwise_activation=no_tensor))
    sites, regions = fill_tables(
        analysis, _pins(analysis), region_traffic(analysis), _mxu_seconds(analysis), _leaders(analysis)
    )
    sites = replace(
        sites,
        pinned=np.full_like(sites.pinned, UNFORCED),
        always_applies=np.full_like(sites.always_applies, analysis.mandatory),
        launch_seconds=np.zeros_like(sites.launch_seconds),
    )
    weights = np.array([_WEIGHTS.get(*named) for named in zip(LAYOUT_TERMS, term_weights(target), strict=True)])
    fixed_seconds = np.array([analysis.fixed_seconds])
    is_mandatory = np.array([analysis.mandatory])
    return analysis, _Pricing(sites, regions, Choices.of(analysis, graph.knobs), weights, fixed_seconds, is_mandatory)


def _pins(analysis: ProgramAnalysis) -> Pins:
    """No row-major layout is meant, and what a loop carries is copied on every trip."""
    nodes = Pins.of(analysis).nodes
    return Pins(
        nodes, analysis.regions.region_cells(nodes, pinned_cells(analysis.tensors, nodes)), analysis.nesting.runs[nodes]
    )


def _mxu_seconds(analysis: ProgramAnalysis) -> np.ndarray:
    """Taps are always packed, and a square takes as long to load as its side in rows takes to stream."""
    matmuls = analysis.matmuls
    side = analysis.target.matrix_unit
    sizes = analysis.sizes(matmuls.holders[:, OUTPUT])
    depth = rounded_up(rounded_up(matmuls.contracted, SUBLANES) * matmuls.window, side)
    lanes, rows = (np.where(sizes > 1, rounded_up(sizes, unit) / sizes, 1) for unit in (side, SUBLANES))
    streamed = (sizes.prod(axis=1, dtype=np.float64) / matmuls.batches)[:, None] / sizes
    filling = np.maximum(by_cell(lanes, rows), (lanes * side / streamed).take(MINOR, axis=1))
    at_peak = matmuls.flops * depth / (matmuls.contracted * matmuls.window) / analysis.target.flops_per_second
    seconds = filling * at_peak[:, None] * analysis.site_runs[:, None]
    return np.stack([seconds, seconds], axis=1)


def _leaders(analysis: ProgramAnalysis) -> np.ndarray:
    """Outputs come before operands, and then the FLOPs count, with what is contracted padded to the MXU."""
    matmuls = analysis.matmuls
    holder = analysis.matmuls.holders.ravel()
    work = matmuls.flops * rounded_up(matmuls.contracted, analysis.target.matrix_unit) / matmuls.contracted
    tensor = np.flatnonzero(analysis.tensors.rank[holder[: 3 * analysis.configurable]] > 1)
    if not analysis.mandatory:
        tensor = tensor[(work[tensor // 3] > 0) | (tensor % 3 == OUTPUT)]
    site = tensor // 3
    order = np.lexsort((analysis.site_nodes[site], -work[site], tensor % 3 != OUTPUT, analysis.region[holder[tensor]]))
    return first_in_regions(analysis, tensor[order])
