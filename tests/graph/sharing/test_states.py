"""Sharing on graphs that have nothing to do with TPUs, against an unshared pass with an embedding for every node."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpugraphs.graph.sharing.colours import ColourRefinement
from tpugraphs.graph.sharing.dependencies import NO_PARTITION, KnobPartitions
from tpugraphs.graph.sharing.states import states_of

# The weight of the self-loop, and of each of two types of edge.
WEIGHTS = np.array([1.0, 0.5, -2.0])


def input_values(keys, knob, node, config, by_knob):
    """A scalar embedding that depends on the node's key, and on the option of the knob that it reads."""
    option = np.where(knob[node] == NO_PARTITION, 0, 1 + by_knob[knob[node], config])
    return np.sin(1.0 + keys[node] + 3.1 * option)


def unshared_pass(keys, knob, edge_index, edge_type, by_knob, layers):
    """Return the (nodes, configs) outputs of a relational GNN with mean aggregation."""
    node, config = np.indices((len(keys), by_knob.shape[1]))
    x = input_values(keys, knob, node, config, by_knob)
    for _ in range(layers):
        out = WEIGHTS[0] * x
        for receiver in range(len(keys)):
            for relation in (0, 1):
                senders = edge_index[0, (edge_index[1] == receiver) & (edge_type == relation)]
                if len(senders):
                    out[receiver] += WEIGHTS[1 + relation] * x[senders].mean(axis=0)
        x = np.tanh(out)
    return x


def shared_pass(keys, knob, states, by_knob):
    """Return the output of the same GNN for each last state."""
    x = input_values(keys, knob, states.node, states.config, by_knob)
    for block in states.blocks:
        messages = np.outer(x, WEIGHTS).ravel()
        x = np.tanh(np.bincount(block.edge_index[1], messages[block.edge_index[0]] * block.edge_weight))
    return x


@pytest.mark.slow
@patch("tpugraphs.graph.sharing.states._STATES_PER_COLOUR", 0)
@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(0, 3), st.sampled_from([40, np.inf]))
def test_shared_states_give_every_node_the_embedding_of_an_unshared_pass(seed, layers, max_states):
    random = np.random.default_rng(seed)
    nodes = random.integers(1, 60)
    option_counts = random.integers(1, 5, size=random.integers(1, 50))
    knob = random.integers(NO_PARTITION, len(option_counts), size=nodes)
    keys = 2 * (knob - NO_PARTITION) + random.integers(2, size=nodes)
    edge_index = random.integers(nodes, size=(2, random.integers(3 * nodes)))
    edge_index[1, :: random.integers(1, 4)] = 0  # Node 0 is a hub.
    edge_type = random.integers(2, size=edge_index.shape[1])
    by_knob = random.integers(option_counts[:, None], size=(len(option_counts), 12))

    at_input = ColourRefinement.of(keys, knob[:, None], KnobPartitions(option_counts.tolist()))
    colours = at_input.refine(layers, edge_index, edge_type, 2)
    outputs = []
    totals = []
    for states in states_of(colours, by_knob, max_states):
        x = shared_pass(keys, knob, states, by_knob)
        outputs.append(x[states.bins.states_of_outputs()])
        totals.append(states.bins.totals(x))

    expected = unshared_pass(keys, knob, edge_index, edge_type, by_knob, layers)
    np.testing.assert_allclose(np.hstack(outputs), expected, atol=1e-6)
    np.testing.assert_allclose(np.hstack(totals), expected.sum(axis=0), atol=1e-4)


@pytest.mark.parametrize("nodes", [5, 500])
def test_a_ring_of_equal_nodes_has_one_state_for_each_option_of_their_knob(nodes):
    ring = np.arange(nodes)
    neighbours = np.roll(ring, 1)
    edge_index = np.hstack([[ring, neighbours], [neighbours, ring]])
    keys = np.zeros(nodes, dtype=int)
    reads = np.zeros((nodes, 1), dtype=int)
    colours = ColourRefinement.of(keys, reads, KnobPartitions([3])).refine(3, edge_index)

    (states,) = states_of(colours, np.array([[0, 1, 2, 2, 0]]))
    assert len(states.node) == 3
    assert [len(block.root) for block in states.blocks] == [3, 3, 3]
    assert states.bins.totals(np.ones(3)).tolist() == [nodes] * 5
