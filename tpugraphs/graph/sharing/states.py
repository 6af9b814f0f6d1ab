"""The states of a graph under some configs, and how each is computed from those of the layer before.

A **state** is a distinct node embedding: that of the nodes of one colour, under one assignment of the colour's
dependency set. The states of a layer are numbered colour by colour.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.arrays import concat_ranges, segment_starts
from tpugraphs.graph.sharing.blocks import BipartiteBlock
from tpugraphs.graph.sharing.colours import Colouring, ColourRefinement
from tpugraphs.graph.sharing.dependencies import Assignments

# A state takes about as much memory as this many entries of `Assignments.of_config`.
_ASSIGNMENTS_PER_STATE = 128
# Each batch of configs pays for all colours anew, so a larger graph gets larger batches and not more of them.
_STATES_PER_COLOUR = 32


@dataclass(frozen=True)
class Bins:
    """Indices that sum a value of each last state over the output nodes, for every config at once.

    Output nodes with the same dependency set change state together. So their values are first added into one **bin**
    for each assignment of that set. A config's total is then the sum of one bin of each set.

    Attributes:
        count: The number of bins.
        of_state: (last states,) the bin that each state is added to.
        repeats: (last states,) the number of output nodes that each state stands for.
        config_bins: (sets, configs) the bins that add up to each config's total.
        output_set: (outputs,) each output node's row of `config_bins`.
        output_shift: (outputs,) what to add to an output node's bin to get its last state.
    """

    count: int
    of_state: np.ndarray
    repeats: np.ndarray
    config_bins: np.ndarray
    output_set: np.ndarray
    output_shift: np.ndarray

    @classmethod
    def of(cls, colours: ColourRefinement, assignments: Assignments) -> Self:
        """Lay out the bins.

        Args:
            colours: The graph's colourings, of which the last is read.
            assignments: Those of the graph's dependency sets among the configs.

        Returns:
            The bins of the output nodes' last states.
        """
        last = colours.colourings[-1]
        output_colours = last.of_node[: colours.num_outputs]
        outputs_per_colour = np.bincount(output_colours)
        set_ids, set_of_colour = np.unique(last.dependency_set[: len(outputs_per_colour)], return_inverse=True)
        bins_per_set = assignments.counts[set_ids]
        first_bins = segment_starts(bins_per_set)
        states_per_colour = bins_per_set[set_of_colour]
        return cls(
            count=int(bins_per_set.sum()),
            of_state=concat_ranges(first_bins[set_of_colour], states_per_colour),
            repeats=np.repeat(outputs_per_colour.astype(np.float32), states_per_colour),
            config_bins=assignments.of_config[set_ids] + first_bins.astype(np.int32)[:, None],
            output_set=set_of_colour[output_colours],
            output_shift=(segment_starts(states_per_colour) - first_bins[set_of_colour])[output_colours],
        )

    def states_of_outputs(self) -> np.ndarray:
        """Return each output node's last state under each config, as (outputs, configs)."""
        return self.config_bins[self.output_set] + self.output_shift[:, None]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sum a value over the output nodes, for each config.

        Args:
            values: (last states,) the value of a node that is in each state.

        Returns:
            (configs,) the sums.
        """
        bin_totals = np.bincount(self.of_state, values * self.repeats, self.count)
        return bin_totals.take(self.config_bins).sum(axis=0)


@dataclass(frozen=True)
class States:
    """All that a network needs to run on the states of one batch of configs.

    A network embeds each input state from its `node` and `config`, runs one layer on each of `blocks`, and sums its
    outputs with `bins`. Among the input states, those of the output nodes come first.

    Attributes:
        node: (input states,) a node that has each state.
        config: (input states,) a config under which that node has it.
        blocks: One bipartite block for each layer.
        origin: (last states,) the input state of the node and config that each last state belongs to.
        bins: How values of the last states add up for each config.
    """

    node: np.ndarray
    config: np.ndarray
    blocks: list[BipartiteBlock]
    origin: np.ndarray
    bins: Bins

    @classmethod
    def of(cls, colours: ColourRefinement, assignments: Assignments, first_config: int) -> Self:
        """List the states of every layer, and connect them.

        Args:
            colours: The graph's colourings.
            assignments: Those of the graph's dependency sets among the batch's configs.
            first_config: The index of the batch's first config, which is added to `config`.

        Returns:
            The states of that batch.
        """
        at_input = colours.colourings[0]
        state_colours, state_configs = _list_states(at_input, assignments)
        blocks = [_connect_layer(colours, layer, assignments) for layer in range(len(colours.messages))]
        bins = Bins.of(colours, assignments)
        origin = np.arange(len(bins.of_state))
        for block in reversed(blocks):
            origin = block.root[origin]
        return cls(at_input.representatives[state_colours], first_config + state_configs, blocks, origin, bins)

    @property
    def max_per_layer(self) -> int:
        """The largest number of states at the input or after any layer."""
        return max([len(self.node), *(len(block.root) for block in self.blocks)])


def states_of(colours: ColourRefinement, by_knob: np.ndarray, max_states: float = np.inf) -> Iterator[States]:
    """Find the states of a graph under some configs, in batches of bounded memory.

    Args:
        colours: The graph's colourings.
        by_knob: (knobs, configs) the option of each knob in each config.
        max_states: The most states that a batch may have in one layer. A graph with many colours is allowed 32 for
            each colour, if that is more. By default all configs form one batch.

    Yields:
        The states of each batch of consecutive configs.
    """
    num_configs = by_knob.shape[1]
    most_colours = max(len(colouring.dependency_set) for colouring in colours.colourings)
    max_states = max(max_states, _STATES_PER_COLOUR * most_colours)
    # The assignments take memory too, so the configs are split before those are found.
    num_batches = num_configs * len(colours.set_ids) / (_ASSIGNMENTS_PER_STATE * max_states)
    for batch in _split(num_configs, num_batches):
        assignments = Assignments.of(colours.dependency_table, by_knob[:, batch])
        yield from _bounded_states(colours, assignments, batch.start, max_states)


def _bounded_states(
    colours: ColourRefinement, assignments: Assignments, first_config: int, max_states: float
) -> Iterator[States]:
    """Yield the states of a batch, splitting it until each part has at most `max_states` in a layer, or one config."""
    num_configs = assignments.of_config.shape[1]
    most_states = max(assignments.counts[colouring.dependency_set].sum() for colouring in colours.colourings)
    excess = most_states / max_states
    if excess <= 1 or num_configs == 1:
        yield States.of(colours, assignments, first_config)
        return
    # Fewer configs share less, so the parts are made smaller than in proportion.
    for part in _split(num_configs, 1.5 * excess):
        yield from _bounded_states(colours, assignments.select(part), first_config + part.start, max_states)


def _split(num_configs: int, num_parts: float) -> list[slice]:
    """Split the configs into about `num_parts` consecutive slices, and at least one."""
    size = math.ceil(num_configs / max(math.ceil(num_parts), 1))
    return [slice(start, start + size) for start in range(0, num_configs, size)]


def _list_states(colouring: Colouring, assignments: Assignments) -> tuple[np.ndarray, np.ndarray]:
    """Return the colour of each state of one layer, and a config under which the state occurs."""
    counts = assignments.counts[colouring.dependency_set]
    state_colours = np.repeat(np.arange(len(counts)), counts)
    state_configs = assignments.representatives[concat_ranges(assignments.starts[colouring.dependency_set], counts)]
    return state_colours, state_configs


def _connect_layer(colours: ColourRefinement, layer: int, assignments: Assignments) -> BipartiteBlock:
    """Build one layer's block. A state gets its colour's messages, from the senders' states under the same config."""
    previous = colours.colourings[layer]
    messages = colours.messages[layer]
    num_relations = colours.num_relations
    num_configs = assignments.of_config.shape[1]
    target_colours, target_configs = _list_states(colours.colourings[layer + 1], assignments)

    # Each target has an edge for each message of its colour.
    degrees = messages.counts[target_colours]
    edge_messages = concat_ranges(segment_starts(messages.counts)[target_colours], degrees)
    edge_targets = np.repeat(np.arange(len(target_colours)), degrees)
    offsets = np.append(segment_starts(degrees), len(edge_messages))

    # The sender's state is the first state of its colour, plus its assignment under the target's config.
    states_per_colour = assignments.counts[previous.dependency_set]
    sender_rows = previous.dependency_set[messages.senders] * num_configs
    sender_assignments = assignments.of_config.take(sender_rows[edge_messages] + np.repeat(target_configs, degrees))
    first_sources = segment_starts(states_per_colour)[messages.senders] * num_relations + messages.relations
    edge_index = np.stack([first_sources[edge_messages] + sender_assignments * num_relations, edge_targets])

    return BipartiteBlock(
        # A target's first edge is its self-loop.
        root=edge_index[0, offsets[:-1]] // num_relations,
        edge_index=edge_index,
        edge_weight=messages.weights[edge_messages],
        offsets=offsets,
        num_sources=num_relations * int(states_per_colour.sum()),
        num_relations=num_relations,
        repeats=messages.repeats[edge_messages],
    )
