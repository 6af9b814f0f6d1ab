"""Which of a config's requests the compiler accepts. It carries on as if one that it ignores had not been made.

A request counts by itself: no rule here looks at the other nodes' layouts, or at which options the graph offers.
"""

from dataclasses import replace

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.choices import Choices
from tpugraphs.analytical.layout.matmuls import INPUT, OUTPUT
from tpugraphs.analytical.layout.pins import Pins
from tpugraphs.analytical.layout.propagation import Links
from tpugraphs.analytical.layout.sites import Sites, same_lanes
from tpugraphs.analytical.layout.tensors import CELLS, MINOR, UNFORCED
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask

# Of the TPU v3 core that the dataset's hints were compiled for.
_HBM_BYTES = 16 * 2**30
_MOST_PADDING = 128 * 8
_INPUTS = opcode_mask("infeed", "parameter")
_GATHER = opcode_mask("gather")
_GATHER_OR_SCATTER = opcode_mask("gather", "scatter")


def with_ignored_requests(choices: Choices, analysis: ProgramAnalysis, sites: Sites, pins: Pins) -> Choices:
    """The choices, with what the compiler ignores left out of `accepted`.

    Args:
        choices: With every request accepted.
        analysis: Of the program.
        sites: Its tables.
        pins: Its pinned tensors.
    """
    # The last choice is that of the site which stands for a missing leader.
    site = choices.site[:-1]
    cells = choices.cells[:-1]
    ignored = np.zeros(choices.cells.shape, dtype=bool)
    if analysis.mandatory:
        # The compiler cancels a layout constraint on an argument, and reads the argument as it would have anyway.
        ignored[:-1] = analysis.is_argument[analysis.matmuls.holders[site]]
    elif len(rows := np.flatnonzero(~sites.is_matmul[site] & (cells != UNFORCED).any(axis=1))):
        ignored[rows] = _is_ignored_hint(analysis, sites, pins, site[rows], cells[rows])[:, None]
    return replace(choices, accepted=np.where(ignored, UNFORCED, choices.cells))


def _is_ignored_hint(
    analysis: ProgramAnalysis, sites: Sites, pins: Pins, site: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """For each hint on a reshape. It names both sides, and is accepted or ignored as a whole."""
    holders = analysis.matmuls.holders[site]
    output_region = analysis.region[holders[:, OUTPUT]]
    input_region = analysis.region[holders[:, INPUT]]
    output_cell = cells[:, OUTPUT]
    input_cell = cells[:, INPUT]

    too_large = _too_large(analysis)
    refused_outputs = too_large | _overruled_by_convolutions(analysis, sites)
    ignored = refused_outputs[output_region, output_cell] & (output_cell != UNFORCED)
    ignored |= too_large[input_region, input_cell] & (input_cell != UNFORCED)
    ignored |= _reads_an_input(analysis, pins)[site]

    # A gather or a scatter moves whole rows of lanes, and keeps them across a reshape.
    tensors = 3 * site + np.array([[OUTPUT], [INPUT]])
    minor = MINOR[np.stack([output_cell, input_cell])]
    keeps_lanes = same_lanes(sites.sizes[tensors, minor], sites.strides[tensors, minor])
    keeps_lanes &= (output_cell != UNFORCED) & (input_cell != UNFORCED)
    return ignored | (_beside_a_gather(analysis)[site] & ~keeps_lanes)


def _too_large(analysis: ProgramAnalysis) -> np.ndarray:
    """(regions, 36): the layouts in which a tensor would not fit in HBM.

    A config that failed to compile is not in the dataset. So a hint that asks for one of these was not applied.
    """
    nodes = np.concatenate([analysis.moved, analysis.matmuls.holders[:, OUTPUT]])
    nodes = nodes[analysis.tensors.bytes[nodes] > _HBM_BYTES / _MOST_PADDING]
    overflows = analysis.padding(nodes) * analysis.tensors.bytes[nodes, None] > _HBM_BYTES
    return analysis.sum_by_region(nodes, overflows) > 0


def _overruled_by_convolutions(analysis: ProgramAnalysis, sites: Sites) -> np.ndarray:
    """(regions, 36): the layouts that a convolution would replace with its own, as it cannot work in them."""
    is_convolution = analysis.program.node_opcode[analysis.site_nodes] == OPCODE_IDS["convolution"]
    tensors = np.flatnonzero(np.repeat(is_convolution, 3))
    usable = analysis.sum_by_region(analysis.matmuls.holders.ravel()[tensors], sites.usable[tensors]) > 0
    # A last row serves the nodes that are in no region.
    usable = np.vstack([usable, np.zeros(CELLS, dtype=bool)])

    # A convolution's layout spreads back through a reduce, to a region that has no convolution of its own.
    reduces = Links.of_reduces(analysis)
    has_convolution = np.count_nonzero(usable, axis=1) > 0
    before = analysis.region[reduces.wide]
    after = analysis.region[reduces.narrow]
    reduces = reduces.select(has_convolution[after] & ~has_convolution[before] & (before >= 0))
    link, cell = np.nonzero(usable[analysis.region[reduces.narrow]])
    usable[analysis.region[reduces.wide[link]], reduces.wide_cells(analysis)[link, cell]] = True

    # What is broadcast into such a region takes its layout from there, whatever a hint says.
    broadcasts = Links.of_broadcasts(analysis)
    is_settled = np.count_nonzero(usable, axis=1) > 0
    is_settled[analysis.region[broadcasts.narrow[is_settled[analysis.region[broadcasts.wide]]]]] = True
    return (is_settled[:, None] & ~usable)[:-1]


def _reads_an_input(analysis: ProgramAnalysis, pins: Pins) -> np.ndarray:
    """Of each site: whether its operand has its layout from outside the computation, and passes it on."""
    operand = analysis.convert_sources[analysis.matmuls.holders[:, INPUT]]
    is_input = np.append(_INPUTS.take(analysis.program.node_opcode), False)[analysis.tuple_sources[operand]]
    return is_input & (pins.at_sites(analysis)[:, INPUT] != UNFORCED)


def _beside_a_gather(analysis: ProgramAnalysis) -> np.ndarray:
    """Of each site: whether it reads a gather's result, or is an operand of a gather or a scatter."""
    consumers, producers = analysis.operand_edges
    is_indexed = np.zeros(len(analysis.program), dtype=bool)
    is_indexed[producers[_holds(analysis, _GATHER_OR_SCATTER).take(consumers)]] = True
    return _holds(analysis, _GATHER)[analysis.matmuls.holders[:, INPUT]] | is_indexed[analysis.site_nodes]


def _holds(analysis: ProgramAnalysis, opcodes: np.ndarray) -> np.ndarray:
    """Of each node, and of node -1: whether it is one of these ops, or a fusion with one inside."""
    opcode = analysis.program.node_opcode
    found = np.append(opcodes.take(opcode), False)
    callers = analysis.nesting.callers[analysis.nesting.computation[found[:-1]]]
    callers = callers[callers >= 0]
    found[callers[opcode[callers] == OPCODE_IDS["fusion"]]] = True
    return found
