"""The order in which the compiler takes up requests, and so which tensors **lead** each region."""

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import OUTPUT
from tpugraphs.analytical.layout.sites import LEADERS

# The compiler's passes over the requests. Each request spreads through its region before the next is looked at.
_MATMUL_OUTPUTS, _RESHAPE_OUTPUTS, _MATMUL_OPERANDS, _RESHAPE_OPERANDS = range(4)


def find_leaders(analysis: ProgramAnalysis) -> np.ndarray:
    """For each region, the tensors that have a say in its layout. Within a pass, costlier ops come first.

    Args:
        analysis: Of the program.

    Returns:
        (regions, LEADERS): tensors, or -1.
    """
    matmuls = analysis.matmuls
    holders = analysis.matmuls.holders.ravel()
    # A depthwise convolution takes its small filter in any layout, and asks for none.
    asks = (analysis.tensors.rank[holders] > 1) & ~matmuls.depthwise_filter.ravel()
    tensors = np.flatnonzero(asks[: 3 * analysis.configurable])
    site = tensors // 3
    region = analysis.region[holders[tensors]]
    is_output = tensors % 3 == OUTPUT
    of_matmuls = np.where(is_output, _MATMUL_OUTPUTS, _MATMUL_OPERANDS)
    of_reshapes = np.where(is_output, _RESHAPE_OUTPUTS, _RESHAPE_OPERANDS)
    passes = np.where(matmuls.flops[site] > 0, of_matmuls, of_reshapes)

    order = np.lexsort((analysis.site_nodes[site], -matmuls.priority(analysis.target)[site], passes, region))
    tensors, region, passes = tensors[order], region[order], passes[order]
    if not analysis.mandatory:
        tensors = tensors[_spreads(analysis, region, passes)]
    return first_in_regions(analysis, tensors)


def _spreads(analysis: ProgramAnalysis, region: np.ndarray, passes: np.ndarray) -> np.ndarray:
    """Which hints spread through their regions. They are sorted by region, and then in the compiler's order."""
    has_matmul = np.isin(region, analysis.region[analysis.matmuls.holders[analysis.matmuls.flops > 0]])
    spreads = (passes != _RESHAPE_OPERANDS) | ~has_matmul
    # Only a region's first reshape gives it a layout. The others have theirs by copies.
    reshapes = np.flatnonzero(spreads & np.isin(passes, (_RESHAPE_OUTPUTS, _RESHAPE_OPERANDS)))
    is_later = region[reshapes[1:]] == region[reshapes[:-1]]
    spreads[reshapes[1:][is_later]] = False
    return spreads


def first_in_regions(analysis: ProgramAnalysis, tensors: np.ndarray) -> np.ndarray:
    """A table of each region's first few tensors: (regions, LEADERS), filled up with -1.

    Args:
        analysis: Of the program.
        tensors: Sorted by region, and within a region by precedence.
    """
    region = analysis.region[analysis.matmuls.holders.ravel()[tensors]]
    place = np.arange(len(tensors)) - np.searchsorted(region, region)
    leaders = np.full((analysis.num_regions, LEADERS), -1)
    kept = place < LEADERS
    leaders[region[kept], place[kept]] = tensors[kept]
    return leaders
