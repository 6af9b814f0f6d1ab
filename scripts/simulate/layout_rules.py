"""Simulated runtimes for any program, from rules that no feature and no term of the analytical model states."""

from dataclasses import replace

import numpy as np

from tpugraphs.graph.candidates import draw_candidates
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.graph.opcodes import opcode_mask
from tpugraphs.graph.operands import tensor_nodes

_FEEDS = opcode_mask("add", "transpose", "reduce")
_FED_BY = opcode_mask("parameter", "multiply")
# As shares of the runtime, for each node.
_BY_CONSUMER = 0.03
_BY_PRODUCER = 0.02
_DISAGREEMENT = 0.013
_NOISE = 1e-4


def by_rules(graph: LayoutGraph, configs: int = 64) -> LayoutGraph:
    """Return the graph's program with fresh candidates, labelled by three rules.

    A forced layout is either like row-major, or reversed. An output should be reversed just if it feeds an add, a
    transpose or a reduce, and an input just if a parameter or a multiply feeds it. An input and a kernel should not
    disagree.

    Args:
        graph: Gives the name and the program.
        configs: How many candidates to draw.
    """
    graph = draw_candidates(graph.name, graph.program, configs)
    program = graph.program
    knobs = graph.knobs
    consumers, producers = program.edge_index.T
    feeds = np.isin(knobs.node_ids, producers[_FEEDS[program.node_opcode[consumers]]])[knobs.choice_owners]
    fed = _FED_BY[program.node_opcode[tensor_nodes(program, knobs.node_ids)[:, 1]]][knobs.choice_owners]

    minor = knobs.slots[:, ::MAX_RANK].T
    second = knobs.slots[:, 1::MAX_RANK].T
    forced = second >= 0
    is_reversed = minor < second
    costs = (
        _BY_CONSUMER * (forced[0] & (is_reversed[0] != feeds))
        + _BY_PRODUCER * (forced[1] & (is_reversed[1] != fed))
        + _DISAGREEMENT * (forced[1] & forced[2] & (is_reversed[1] != is_reversed[2]))
    )
    return _labelled(graph, costs)


def coins(graph: Graph) -> np.ndarray:
    """Return a (nodes, 1) coin flip for each node, which no other feature predicts.

    Args:
        graph: Its program's fingerprint seeds the flips.
    """
    return np.random.default_rng(int(graph.program.fingerprint, 16)).random((graph.num_nodes, 1)) < 0.5


def by_coins(graph: LayoutGraph, configs: int = 64) -> LayoutGraph:
    """Return the graph's program with fresh candidates, labelled by its nodes' coins.

    An output should be reversed just if its node's coin says so. One that is not forced costs half, so that without the
    coins no config is a better guess than another.

    Args:
        graph: Gives the name and the program.
        configs: How many candidates to draw.
    """
    graph = draw_candidates(graph.name, graph.program, configs)
    knobs = graph.knobs
    minor, second = knobs.slots[:, :2].T
    wanted = coins(graph)[knobs.node_ids[knobs.choice_owners], 0]
    return _labelled(graph, _BY_CONSUMER * np.where(second >= 0, (minor < second) != wanted, 0.5))


def _labelled(graph: LayoutGraph, costs: np.ndarray) -> LayoutGraph:
    """With a cost for each choice."""
    knobs = graph.knobs
    noise = np.random.default_rng(0).normal(0, _NOISE, graph.num_configs)
    runtimes = 1e7 * (1 + costs[knobs.choices(knobs.options)].sum(axis=1) + noise)
    return replace(graph, config_runtime=runtimes.astype(np.int64), label_source="simulated", mandatory=False)
