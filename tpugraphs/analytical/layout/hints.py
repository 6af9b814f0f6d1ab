"""Which forced layouts the compiler accepts. It treats one that it ignores as if it had not been forced.

Each is decided by itself: no rule here looks at the other nodes' layouts, or at which options the graph offers.
`docs/model.md` names the graphs from which each rule was inferred.
"""

from dataclasses import replace

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.choices import Choices
from tpugraphs.analytical.layout.matmuls import INPUT, OUTPUT
from tpugraphs.analytical.layout.pins import Pins
from tpugraphs.analytical.layout.propagation import DimensionLinks
from tpugraphs.analytical.layout.site_tables import Sites
from tpugraphs.analytical.layout.situations import reshape_keeps_lanes
from tpugraphs.analytical.layout.tensors import CELLS, MINOR, UNFORCED
from tpugraphs.graph.opcodes import OPCODE_IDS, opcode_mask

# The HBM of the TPU v3 core that the dataset's hints were compiled for.
_HBM_BYTES = 16 * 2**30
# The most that a layout is taken to pad a tensor: from one element to 128 lanes by 8 sublanes.
_MAX_PADDING = 128 * 8
_INPUTS = opcode_mask("infeed", "parameter")
_GATHER = opcode_mask("gather")
_GATHER_OR_SCATTER = opcode_mask("gather", "scatter")


def drop_ignored_layouts(choices: Choices, analysis: ProgramAnalysis, sites: Sites, pins: Pins) -> Choices:
    """Remove from the choices' `accepted` the forced layouts that the compiler ignores.

    These are mandatory layouts on arguments, and some hints on reshapes.

    Args:
        choices: The choices, with every forced layout accepted.
        analysis: The program, and whether its layouts are mandatory.
        sites: The tables of its sites.
        pins: Its pinned tensors.

    Returns:
        A copy of `choices` with a new `accepted`.
    """
    # The last choice is that of the dummy site.
    site = choices.site[:-1]
    cells = choices.cells[:-1]
    is_ignored = np.zeros(choices.cells.shape, dtype=bool)
    if analysis.mandatory:
        # The compiler cancels a layout constraint on an argument, and reads the argument as it would have anyway.
        is_ignored[:-1] = analysis.is_argument[analysis.matmuls.holders[site]]
    else:
        on_reshapes = np.flatnonzero(~sites.is_matmul[site] & (cells != UNFORCED).any(axis=1))
        if len(on_reshapes):
            ignored_hints = _is_ignored_on_reshape(analysis, sites, pins, site[on_reshapes], cells[on_reshapes])
            is_ignored[on_reshapes] = ignored_hints[:, None]
    return replace(choices, accepted=np.where(is_ignored, UNFORCED, choices.cells))


def _is_ignored_on_reshape(
    analysis: ProgramAnalysis, sites: Sites, pins: Pins, site: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """Mark the ignored hints on reshapes. Such a hint names both sides, and is accepted or ignored as a whole."""
    holders = analysis.matmuls.holders[site]
    output_region = analysis.region[holders[:, OUTPUT]]
    input_region = analysis.region[holders[:, INPUT]]
    output_cell = cells[:, OUTPUT]
    input_cell = cells[:, INPUT]

    overflows_hbm = _overflows_hbm(analysis)
    refused_outputs = overflows_hbm | _overruled_by_convolutions(analysis, sites)
    is_ignored = refused_outputs[output_region, output_cell] & (output_cell != UNFORCED)
    is_ignored |= overflows_hbm[input_region, input_cell] & (input_cell != UNFORCED)
    is_ignored |= _reads_an_input(analysis, pins)[site]

    # A gather or a scatter moves whole rows of lanes, and keeps them across a reshape.
    tensors = 3 * site + np.array([[OUTPUT], [INPUT]])
    minor = MINOR[np.stack([output_cell, input_cell])]
    keeps_lanes = reshape_keeps_lanes(sites.sizes[tensors, minor], sites.strides[tensors, minor])
    keeps_lanes &= (output_cell != UNFORCED) & (input_cell != UNFORCED)
    return is_ignored | (_is_beside_a_gather(analysis)[site] & ~keeps_lanes)


def _overflows_hbm(analysis: ProgramAnalysis) -> np.ndarray:
    """Return a (regions, 36) mask of the layouts in which some tensor would not fit in HBM.

    A config that failed to compile is not in the dataset. So a hint for one of these layouts was not applied.
    """
    nodes = np.concatenate([analysis.traffic_nodes, analysis.matmuls.holders[:, OUTPUT]])
    nodes = nodes[analysis.tensors.bytes[nodes] > _HBM_BYTES / _MAX_PADDING]
    overflows = analysis.padding(nodes) * analysis.tensors.bytes[nodes, None] > _HBM_BYTES
    return analysis.sum_by_region(nodes, overflows) > 0


def _overruled_by_convolutions(analysis: ProgramAnalysis, sites: Sites) -> np.ndarray:
    """Mark the (regions, 36) layouts that a convolution would replace, because it cannot work in them."""
    region = analysis.region
    is_convolution = analysis.program.node_opcode[analysis.site_nodes] == OPCODE_IDS["convolution"]
    tensors = np.flatnonzero(np.repeat(is_convolution, 3))
    usable = analysis.sum_by_region(analysis.matmuls.holders.ravel()[tensors], sites.usable[tensors]) > 0
    # A last row serves the nodes whose region is -1.
    usable = np.vstack([usable, np.zeros(CELLS, dtype=bool)])

    # A convolution's layout spreads back through a reduce, to a region that has no convolution.
    reduces = DimensionLinks.of_reduces(analysis.program, analysis.tensors.rank, analysis.operand_edges)
    has_convolution = np.count_nonzero(usable, axis=1) > 0
    operand_region = region[reduces.wide]
    result_region = region[reduces.narrow]
    reduces = reduces.select(has_convolution[result_region] & ~has_convolution[operand_region] & (operand_region >= 0))
    link, cell = np.nonzero(usable[region[reduces.narrow]])
    usable[region[reduces.wide[link]], reduces.wide_cells(analysis.regions)[link, cell]] = True

    # What is broadcast into such a region takes its layout from there, whatever a hint says.
    broadcasts = analysis.broadcast_links
    is_constrained = np.count_nonzero(usable, axis=1) > 0
    feeds_constrained_region = is_constrained[region[broadcasts.wide]]
    is_constrained[region[broadcasts.narrow[feeds_constrained_region]]] = True
    return (is_constrained[:, None] & ~usable)[:-1]


def _reads_an_input(analysis: ProgramAnalysis, pins: Pins) -> np.ndarray:
    """Mark the sites whose operand has its layout from outside the computation, and passes it on."""
    operand = analysis.convert_sources[analysis.matmuls.holders[:, INPUT]]
    is_input = np.append(_INPUTS.take(analysis.program.node_opcode), False)[analysis.tuple_sources[operand]]
    return is_input & (pins.at_sites[:, INPUT] != UNFORCED)


def _is_beside_a_gather(analysis: ProgramAnalysis) -> np.ndarray:
    """Mark the sites that read a gather's result, or are an operand of a gather or a scatter."""
    consumers, producers = analysis.operand_edges
    feeds_indexing = np.zeros(len(analysis.program), dtype=bool)
    feeds_indexing[producers[_is_or_fuses(analysis, _GATHER_OR_SCATTER).take(consumers)]] = True
    reads_gather = _is_or_fuses(analysis, _GATHER)[analysis.matmuls.holders[:, INPUT]]
    return reads_gather | feeds_indexing[analysis.site_nodes]


def _is_or_fuses(analysis: ProgramAnalysis, opcodes: np.ndarray) -> np.ndarray:
    """Mark the (nodes + 1,) nodes that have one of these opcodes, or are a fusion with such an op inside."""
    opcode = analysis.program.node_opcode
    matches = np.append(opcodes.take(opcode), False)
    callers = analysis.nesting.callers[analysis.nesting.computation[matches[:-1]]]
    callers = callers[callers >= 0]
    matches[callers[opcode[callers] == OPCODE_IDS["fusion"]]] = True
    return matches
