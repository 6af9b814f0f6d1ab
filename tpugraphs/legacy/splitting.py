"""The difference between the scores of a graph's first two configs, in parts."""

import math

import numpy as np

from tpugraphs.baselines.handmade.tile import BASES
from tpugraphs.graph.description import op_and_type
from tpugraphs.graph.layouts import TENSORS
from tpugraphs.legacy.layout_belief import LayoutBelief
from tpugraphs.legacy.tile_belief import TileBelief
from tpugraphs.nn.parts import Part, layout_change, source_of


def layout_parts(belief: LayoutBelief, sizes: np.ndarray) -> list[Part]:
    """By node, and by pair of tensors that meet, for these sizes of the belief's effects."""
    graph, features = belief.graph, belief.features
    knobs, terms = graph.knobs, len(features.terms)
    costs = belief.part_costs(sizes)
    paid = np.zeros((2, len(costs)), dtype=np.int8)
    for row, choices in zip(paid, knobs.choices(knobs.options[:2]), strict=True):
        row[features.terms.of_choice[choices]] = row[len(belief.costs) + choices] = 1
        row[terms : len(belief.costs)] = row[features.clash_terms].min(axis=0)
    change = paid[1] - paid[0]
    term_costs, clash_costs, choice_costs = np.split(change * costs, [terms, len(belief.costs)])
    by_node = np.bincount(
        np.r_[features.terms.tensor // 3, knobs.choice_owners], np.r_[term_costs, choice_costs], len(knobs.node_ids)
    )
    clashing = features.terms.tensor[features.clash_terms]
    new = clashing[:, change[terms : len(belief.costs)] > 0]
    copied = set(knobs.node_ids[new[new % 3 == 0] // 3].tolist())

    before, after = graph.config(0), graph.config(1)
    parts = [
        Part(
            float(cost),
            (node,),
            op_and_type(graph, node),
            layout_change(graph, node, before, after),
            node in copied and cost > 0,
            source_of(graph, node),
        )
        for node, cost in zip(knobs.node_ids.tolist(), by_node.tolist(), strict=True)
        if before[node] != after[node]
    ]
    by_pair = np.bincount(features.clash_pair, clash_costs, features.pair_tensors.shape[1])
    for tensors, cost in zip(features.pair_tensors.T[by_pair != 0], by_pair[by_pair != 0].tolist(), strict=True):
        nodes, names = knobs.node_ids[tensors // 3].tolist(), [TENSORS[tensor % 3] for tensor in tensors]
        meeting = (
            " meets ".join(f"{name} {getattr(config[node], name)}" for node, name in zip(nodes, names, strict=True))
            for config in (before, after)
        )
        what = " to ".join(op_and_type(graph, node) for node in nodes)
        parts.append(Part(cost, tuple(nodes), what, " -> ".join(meeting), cost > 0, source_of(graph, nodes[1])))
    return parts


def tile_parts(belief: TileBelief, corrected: np.ndarray) -> list[Part]:
    """By the kind of time, and then what the network and the measurements add."""
    costs = np.zeros(len(BASES))
    for scale, times in belief.times:
        # The logarithmic mean turns differences of times into exact shares of the difference of their log sum.
        (low, high), totals = times[:2], times[:2].sum(axis=1)
        mean = totals[0] if math.isclose(*totals) else np.diff(totals) / np.diff(np.log(totals))
        costs += scale * (high - low) / mean
    prior, posterior = (float(scores[1] - scores[0]) for scores in (belief.prior, corrected))
    named = [
        *zip(BASES, costs, strict=True),
        ("the network's correction", prior - costs.sum()),
        ("measurements", posterior - prior),
    ]
    return [Part(float(cost), (), what) for what, cost in named if cost]
