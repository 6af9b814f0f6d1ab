"""Filling the tables of `Sites`: what each layout would cost each region and each site."""

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.arithmetic import vector_seconds
from tpugraphs.analytical.layout.matmuls import OTHER, OUTPUT, ROWS
from tpugraphs.analytical.layout.pins import Pins
from tpugraphs.analytical.layout.propagation import Links
from tpugraphs.analytical.layout.sites import RegionTables, Sites
from tpugraphs.analytical.layout.tensors import (
    CELLS,
    DIMENSIONS,
    MINOR,
    SECOND,
    UNFORCED,
    arrangements,
    by_cell,
    cheapest,
    pairs_among,
)
from tpugraphs.graph.columns import MAX_RANK

# Among layouts that cost the same, a product prefers its rows out of the lanes.
_TIE_BREAK = 1e-3
_LEANING = 1e-6
_PASSES_A_COPY = 2


def fill_tables(
    analysis: ProgramAnalysis, pins: Pins, traffic: np.ndarray, mxu_seconds: np.ndarray, leaders: np.ndarray
) -> tuple[Sites, RegionTables]:
    """Work out all that does not depend on a config, such as each region's default layout.

    Args:
        analysis: Of the program.
        pins: Its pinned tensors.
        traffic: (regions, 36) seconds of reads and writes.
        mxu_seconds: As `arithmetic.mxu_seconds` gives them.
        leaders: As `find_leaders` gives them.
    """
    matmuls = analysis.matmuls
    holder = analysis.matmuls.holders.ravel()
    region, sizes, padding = analysis.region[holder], analysis.sizes(holder), analysis.padding(holder)
    roles = analysis.regions.by_region(holder, matmuls.roles.reshape(-1, MAX_RANK))
    usable = _usable(np.where(matmuls.depthwise_filter.reshape(-1, 1), OTHER, roles), analysis.has_dimension(holder))
    dislike = _TIE_BREAK * (roles == ROWS).take(MINOR, axis=1)
    runs = np.repeat(analysis.site_runs, 3) * (analysis.tensors.rank[holder] > 1)
    pass_seconds = analysis.pass_seconds[holder] * runs
    vector = vector_seconds(analysis)
    copies = _pinned_copies(analysis, pins)

    # Left alone, a region takes the layout that is cheapest for all who use it.
    at_sites = analysis.sum_by_region(holder, padding * np.where(usable, dislike, _PASSES_A_COPY), pass_seconds)
    # Lanes of size 1 are fast only with packed taps, which the operands' layouts may not allow.
    likely_mxu_seconds = np.where(sizes[OUTPUT::3, MINOR] > 1, mxu_seconds[:, 1], mxu_seconds[:, 0])
    at_sites += analysis.sum_by_region(holder[OUTPUT::3], likely_mxu_seconds) + analysis.sum_by_region(
        holder, padding, vector
    )
    member = np.zeros(analysis.num_regions, dtype=np.int64)
    member[analysis.region[analysis.moved]] = analysis.moved
    member[region] = holder
    possible = pairs_among(analysis.has_dimension(member))
    leaning = 1 - _LEANING * np.arange(CELLS) if analysis.prefers_last else 1
    default = cheapest((traffic + copies + at_sites) * leaning, possible, analysis.written(member))

    is_matmul = matmuls.flops > 0
    is_operand = (is_matmul[:, None] & (np.arange(3) != OUTPUT)).ravel()
    pinned = np.full(len(holder), UNFORCED)
    if not analysis.mandatory:
        leaders, default = _with_usable_pins_kept(leaders, default, pins.first_in_regions(analysis), usable, is_operand)
        # A weight's region takes the layout of its gradient, but the weight itself comes straight from outside.
        first = leaders[region, 0]
        pinned = np.where(is_operand & (first >= 0) & (first % 3 == OUTPUT), pins.at_sites(analysis).ravel(), UNFORCED)
    sites = Sites(
        sizes=sizes,
        strides=analysis.regions.by_region(holder, _strides(analysis.tensors.sizes[holder])),
        dimensions=analysis.regions.by_region(holder, np.tile(DIMENSIONS.astype(np.int8), (len(holder), 1))),
        roles=roles,
        usable=usable,
        own_best=cheapest(padding * (1 + dislike) * leaning, usable, default[region]),
        written=analysis.written(holder),
        default=default[region],
        pinned=pinned,
        always_applies=(analysis.mandatory | ~is_matmul[:, None] | matmuls.depthwise_activation).ravel(),
        leads=leaders[region, 0] == np.arange(len(region)),
        padding=padding,
        pass_seconds=pass_seconds,
        launch_seconds=analysis.target.launch_seconds * runs,
        vector_seconds=vector,
        mxu_seconds=mxu_seconds,
        is_matmul=is_matmul,
    )
    return sites, RegionTables(region, traffic, copies, default, leaders)


def region_traffic(analysis: ProgramAnalysis) -> np.ndarray:
    """The seconds of each region's reads and writes in each layout: (regions, 36).

    Args:
        analysis: Of the program.
    """
    return analysis.sum_by_region(
        analysis.moved, analysis.padding(analysis.moved), analysis.traffic_seconds[analysis.moved]
    )


def passed_through_broadcasts(traffic: np.ndarray, analysis: ProgramAnalysis, pins: Pins) -> np.ndarray:
    """A hint on a reshape spreads through a broadcast, to a region that nothing else has a say in.

    That region's traffic then depends on the layout of the reshape's, and is counted there.

    Args:
        traffic: As `region_traffic` gives it.
        analysis: Of the program.
        pins: Its pinned tensors.
    """
    if analysis.mandatory or not len((links := Links.of_broadcasts(analysis)).narrow):
        return traffic
    reshaped = analysis.region[analysis.site_nodes[analysis.matmuls.flops == 0]]
    decided = np.concatenate([analysis.region[analysis.matmuls.holders.ravel()], analysis.region[pins.nodes], [-1]])
    links = links.select(
        np.isin(analysis.region[links.narrow], reshaped) & ~np.isin(analysis.region[links.wide], decided)
    )
    followers, first_link = np.unique(analysis.region[links.wide], return_index=True)
    links = links.select(first_link)
    followed = np.take_along_axis(traffic[followers], links.wide_cells(analysis), axis=1)
    traffic = traffic + analysis.sum_by_region(links.narrow, followed)
    traffic[followers] = 0
    return traffic


def _pinned_copies(analysis: ProgramAnalysis, pins: Pins) -> np.ndarray:
    """(regions, 36): the time to copy each region's pinned tensors from or to each layout."""
    nodes = pins.nodes
    own = (np.arange(len(pins.nodes)), pins.cells)
    padding = analysis.padding(nodes)
    stored_as = arrangements(analysis.sizes(nodes))
    passes = (padding + padding[own][:, None]) * (stored_as != stored_as[own][:, None])
    return analysis.sum_by_region(nodes, passes, analysis.pass_seconds[nodes] * pins.runs)


def _with_usable_pins_kept(
    leaders: np.ndarray, default: np.ndarray, pin: np.ndarray, usable: np.ndarray, is_operand: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An operand that arrives from outside in a layout that its product can use keeps that layout."""
    first = leaders[:, 0]
    kept = (first >= 0) & (pin != UNFORCED)
    kept[kept] = is_operand[first[kept]] & usable[first[kept], pin[kept]]
    return np.where(kept[:, None], -1, leaders), np.where(kept, pin, default)


def _usable(roles: np.ndarray, has_dimension: np.ndarray) -> np.ndarray:
    """A product needs both sides of a matrix as its two most minor dimensions. Any other op takes any two."""
    sides = by_cell(roles != OTHER, roles != OTHER) & (roles.take(MINOR, axis=1) != roles.take(SECOND, axis=1))
    return np.where(sides.any(axis=1, keepdims=True), sides, pairs_among(has_dimension))


def _strides(sizes: np.ndarray) -> np.ndarray:
    """Each dimension's step in row-major order, by which a reshape's two sides know the same dimension."""
    return np.cumprod(sizes[:, ::-1], axis=1, dtype=np.float64)[:, ::-1] / sizes
