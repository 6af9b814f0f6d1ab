"""Sharing on graphs that have nothing to do with TPUs, against a pass with a state for every node."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import SimpleConv

from tpugraphs.graph.sharing.colours import Classes
from tpugraphs.graph.sharing.scopes import NONE, Facets
from tpugraphs.graph.sharing.states import states_of
from tpugraphs.nn.convs import WeightedSum

WEIGHTS = np.array([1.0, 0.5, -2.0])  # of a node's own state, and of each type of edge


def first_values(keys, knob, node, config, by_knob):
    return np.sin(1.0 + keys[node] + 3.1 * np.where(knob[node] == NONE, 0, 1 + by_knob[knob[node], config]))


def plain_pass(keys, knob, edges, types, by_knob, layers):
    """(nodes, configs)."""
    node, config = np.indices((len(keys), by_knob.shape[1]))
    values = first_values(keys, knob, node, config, by_knob)
    for _ in range(layers):
        heard = WEIGHTS[0] * values
        for receiver in range(len(keys)):
            for kind in (0, 1):
                if len(senders := edges[0, (edges[1] == receiver) & (types == kind)]):
                    heard[receiver] += WEIGHTS[1 + kind] * values[senders].mean(axis=0)
        values = np.tanh(heard)
    return values


def shared_pass(keys, knob, states, by_knob):
    values = first_values(keys, knob, states.node, states.config, by_knob)
    for hop in states.hops:
        sent = np.outer(values, WEIGHTS).ravel()
        values = np.tanh(np.bincount(hop.edge_index[1], sent[hop.edge_index[0]] * hop.edge_weight))
    return values


@patch("tpugraphs.graph.sharing.states._STATES_A_CLASS", 0)
@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(0, 3), st.sampled_from([40, np.inf]))
def test_every_node_has_the_state_of_a_plain_pass(seed, layers, most):
    random = np.random.default_rng(seed)
    nodes, counts = random.integers(1, 60), random.integers(1, 5, size=random.integers(1, 50))
    knob = random.integers(NONE, len(counts), size=nodes)
    keys = 2 * (knob - NONE) + random.integers(2, size=nodes)
    edges = random.integers(nodes, size=(2, random.integers(3 * nodes)))
    edges[1, :: random.integers(1, 4)] = 0  # a hub
    types, by_knob = random.integers(2, size=edges.shape[1]), random.integers(counts[:, None], size=(len(counts), 12))
    classes = Classes.of(keys, knob[:, None], Facets(counts.tolist())).after(layers, edges, types, 2)
    parts = [(states.bins, shared_pass(keys, knob, states, by_knob)) for states in states_of(classes, by_knob, most)]
    plain = plain_pass(keys, knob, edges, types, by_knob, layers)
    np.testing.assert_allclose(
        np.hstack([values[bins.states_of_outputs()] for bins, values in parts]), plain, atol=1e-6
    )
    np.testing.assert_allclose(np.hstack([bins.totals(values) for bins, values in parts]), plain.sum(axis=0), atol=1e-4)


def ring(nodes, layers):
    """Like nodes that all read one knob of three options."""
    around = np.arange(nodes)
    edges = np.hstack([[around, np.roll(around, 1)], [np.roll(around, 1), around]])
    classes = Classes.of(0 * around, 0 * around[:, None], Facets([3])).after(layers, edges)
    (states,) = states_of(classes, np.array([[0, 1, 2, 2, 0]]))
    return states


@pytest.mark.parametrize("nodes", [5, 500])
def test_like_nodes_have_one_state_for_each_option(nodes):
    states = ring(nodes, layers=3)
    assert [len(states.node), *(len(hop.own) for hop in states.hops)] == [3, 3, 3, 3]
    assert states.bins.totals(np.ones(3)).tolist() == [nodes] * 5


def test_the_quick_sum_has_the_values_and_gradients_of_pygs_own():
    random = np.random.default_rng(0)
    classes = Classes.of(np.arange(20), np.arange(20)[:, None] % 4, Facets([3] * 4))
    (states,) = states_of(classes.after(1, random.integers(20, size=(2, 50))), random.integers(3, size=(4, 30)))
    (hop,) = states.hops
    x = torch.tensor(random.normal(size=(hop.sources, 4)), requires_grad=True)
    edges, weights = torch.tensor(hop.edge_index), torch.tensor(hop.edge_weight).double()
    sums = WeightedSum().sums(x, hop), SimpleConv()((x, None), edges, weights, (hop.sources, len(hop.own)))
    torch.testing.assert_close(*sums)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in sums))
