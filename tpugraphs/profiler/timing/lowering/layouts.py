"""The layout of each tensor under a config, as `physics` resolves it, and the copies where two layouts meet."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import INPUT, KERNEL, OUTPUT
from tpugraphs.analytical.layout.pins import outside_cells
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.sites import Situations, first_forced
from tpugraphs.analytical.layout.tensors import DIMENSIONS, MINOR, UNFORCED, Tensors, cheapest, padding, pairs_among
from tpugraphs.graph import columns
from tpugraphs.profiler.timing.counts import Role
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph

CAUSES = (
    "its layout is set outside",
    "its readers want another layout",
    "an operand comes in another layout",
    "the reshape moves data",
    "it is still needed as it is, or is not donated",
)
OUTSIDE, OF_OUTPUT, OF_OPERAND, RESHAPE, KEPT = range(len(CAUSES))
_COST_OF_REDUCING_LANES = 4


class Moves(NamedTuple):
    """From a tensor in one cell to a tensor in another. It is a copy, unless the two have the same tiles."""

    node: np.ndarray  # that pays for it
    source: np.ndarray
    source_cell: np.ndarray
    result: np.ndarray
    result_cell: np.ndarray
    cause: np.ndarray

    @classmethod
    def joined(cls, *parts: tuple[np.ndarray | int, ...]) -> "Moves":
        """Each part has the fields in order, with one cause for all its moves."""
        fields = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
        return cls(*(np.concatenate(field).astype(np.int64) for field in fields))


@dataclass(frozen=True)
class Layouts:
    cells: np.ndarray  # of each node, in its own dimensions
    moves: Moves

    @classmethod
    def as_compiled(cls, dataflow: DataflowGraph) -> Self:
        """Its layouts are in its details, and its copies are ops."""
        return cls(np.zeros(len(dataflow), dtype=np.int64), Moves(*np.zeros((len(Moves._fields), 0), dtype=np.int64)))

    @classmethod
    def under(cls, dataflow: DataflowGraph, analysis: ProgramAnalysis, pricing: Pricing, options: np.ndarray) -> Self:
        given = pricing.under(options)
        outside = outside_cells(analysis, analysis.regions.pinned)
        cells = _cells(analysis, pricing, given, outside)
        unbound = _reduced_and_never_stored(dataflow, analysis)
        cells[dataflow.first_operand[unbound]] = _away_from_the_lanes(dataflow, analysis.tensors, unbound)
        return cls(cells, _moves(dataflow, analysis, cells, outside, given))


def _cells(analysis: ProgramAnalysis, pricing: Pricing, given: Situations, outside: np.ndarray) -> np.ndarray:
    """A region in which `physics` sees no traffic takes its first pinned tensor's layout, or stays as written."""
    regions, pinned = analysis.regions, analysis.regions.pinned
    of_region = np.full(regions.region.max() + 1, UNFORCED)
    of_region[regions.region[pinned[::-1]]] = regions.region_cells(pinned, outside)[::-1]
    chosen = first_forced(np.append(given.accepted.T, UNFORCED)[pricing.regions.leaders.T], pricing.regions.default)
    of_region[regions.region[analysis.region >= 0]] = chosen[analysis.region[analysis.region >= 0]]
    cells = of_region[regions.region[:-1]]
    return np.where(cells == UNFORCED, analysis.tensors.written[:-1], regions.own_cells(np.arange(len(cells)), cells))


def _moves(
    dataflow: DataflowGraph, analysis: ProgramAnalysis, cells: np.ndarray, outside: np.ndarray, given: Situations
) -> Moves:
    """Wherever two layouts meet. A broadcast is made in any."""
    pinned, sites, holders = analysis.regions.pinned, analysis.site_nodes, analysis.matmuls.holders.T
    arriving = analysis.regions.own_cells(holders, given.arriving)
    used = analysis.regions.own_cells(holders, given.used)
    reshapes = np.flatnonzero((dataflow.role == Role.VIEW) & dataflow.is_one_of("reshape", "dynamic-reshape"))
    before, after = cells[dataflow.first_operand], cells.copy()
    before[sites], after[sites] = used[INPUT], used[OUTPUT]
    moves = Moves.joined(
        (pinned, pinned, outside, pinned, cells[pinned], OUTSIDE),
        (sites, sites, used[OUTPUT], sites, cells[sites], OF_OUTPUT),
        *((sites, holders[it], arriving[it], holders[it], used[it], OF_OPERAND) for it in (INPUT, KERNEL)),
        (reshapes, dataflow.first_operand[reshapes], before[reshapes], reshapes, after[reshapes], RESHAPE),
    )
    is_turned = (moves.source_cell != moves.result_cell) & (
        dataflow.role[dataflow.value[moves.source]] != Role.GENERATED
    )
    kept = (moves.source >= 0) & (is_turned | (moves.cause == RESHAPE))
    return Moves(*(field[kept] for field in moves))


def _reduced_and_never_stored(dataflow: DataflowGraph, analysis: ProgramAnalysis) -> np.ndarray:
    """The reductions over what is made from broadcasts alone, which can therefore have any layout."""
    binds = ~dataflow.has_role(Role.MAP, Role.VIEW, Role.GENERATED) | dataflow.is_one_of("reshape")
    binds[analysis.regions.pinned] = True
    region = analysis.regions.region[:-1]
    is_free = (np.bincount(region, binds)[region] == 0) & (analysis.tensors.rank[:-1] > 1)
    return np.flatnonzero(dataflow.is_one_of("reduce") & is_free[dataflow.first_operand])


def _away_from_the_lanes(dataflow: DataflowGraph, tensors: Tensors, reductions: np.ndarray) -> np.ndarray:
    """The cell for each one's operand in which it takes least, as combining within a register is slow."""
    operands = dataflow.first_operand[reductions]
    listed = dataflow.program.node_feat[reductions, columns.DIMENSIONS.values]
    is_reduced = ((listed[:, :, None] == DIMENSIONS) & ((listed > 0) | (DIMENSIONS == 0))[:, :, None]).any(axis=1)
    ratios = padding(tensors.sizes[operands], tensors.element_bytes[operands], tensors.rank[operands])
    costs = ratios * np.where(is_reduced[:, MINOR], _COST_OF_REDUCING_LANES, 1)
    return cheapest(costs, pairs_among(tensors.sizes[operands] > 1), tensors.written[operands])
