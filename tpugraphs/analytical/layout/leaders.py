"""The order in which the compiler considers forced layouts, and so which tensors decide a region's layout.

A region's **leaders** are the first few of its tensors in that order. The region takes the layout of the first leader
that has an accepted one. If none has, it takes its default.
"""

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import OUTPUT

MAX_LEADERS = 3

# The compiler's phases, in order. Each forced layout spreads through its region before the next is considered.
_MATMUL_OUTPUTS, _RESHAPE_OUTPUTS, _MATMUL_OPERANDS, _RESHAPE_OPERANDS = range(4)


def find_leaders(analysis: ProgramAnalysis) -> np.ndarray:
    """Find the leaders of each region. Within a phase of the compiler, costlier ops come first.

    Args:
        analysis: The program's sites and regions.

    Returns:
        (regions, MAX_LEADERS) tensors of configurable sites, filled up with -1.
    """
    matmuls = analysis.matmuls
    holders = matmuls.holders.ravel()
    # A depthwise convolution takes its small filter in any layout, and imposes none on it.
    can_lead = (analysis.tensors.rank[holders] > 1) & ~matmuls.depthwise_filter.ravel()
    tensors = np.flatnonzero(can_lead[: 3 * analysis.num_configurable])
    site = tensors // 3
    region = analysis.region[holders[tensors]]

    is_output = tensors % 3 == OUTPUT
    matmul_phase = np.where(is_output, _MATMUL_OUTPUTS, _MATMUL_OPERANDS)
    reshape_phase = np.where(is_output, _RESHAPE_OUTPUTS, _RESHAPE_OPERANDS)
    phase = np.where(matmuls.flops[site] > 0, matmul_phase, reshape_phase)

    # The last key sorts first.
    order = np.lexsort((analysis.site_nodes[site], -matmuls.priority(analysis.target)[site], phase, region))
    if not analysis.mandatory:
        order = order[_hint_spreads(analysis, region[order], phase[order])]
    return first_in_regions(analysis, tensors[order])


def first_in_regions(analysis: ProgramAnalysis, tensors: np.ndarray) -> np.ndarray:
    """Tabulate the first few tensors of each region.

    Args:
        analysis: The program's sites and regions.
        tensors: Tensors of sites, sorted by region, and within a region by precedence.

    Returns:
        (regions, MAX_LEADERS) tensors, filled up with -1.
    """
    region = analysis.region[analysis.matmuls.holders.ravel()[tensors]]
    position = np.arange(len(tensors)) - np.searchsorted(region, region)
    is_leader = position < MAX_LEADERS
    leaders = np.full((analysis.num_regions, MAX_LEADERS), -1)
    leaders[region[is_leader], position[is_leader]] = tensors[is_leader]
    return leaders


def _hint_spreads(analysis: ProgramAnalysis, region: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """Mark the hints that spread through their regions. They are sorted by region, and then in the compiler's order."""
    matmuls = analysis.matmuls
    region_has_matmul = np.isin(region, analysis.region[matmuls.holders[matmuls.flops > 0]])
    spreads = (phase != _RESHAPE_OPERANDS) | ~region_has_matmul
    # Only a region's first reshape gives it a layout. The others get their layouts by copies.
    reshapes = np.flatnonzero(spreads & np.isin(phase, (_RESHAPE_OUTPUTS, _RESHAPE_OPERANDS)))
    follows_a_reshape = region[reshapes[1:]] == region[reshapes[:-1]]
    spreads[reshapes[1:][follows_a_reshape]] = False
    return spreads
