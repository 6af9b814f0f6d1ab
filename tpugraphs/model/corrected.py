"""The difference between two configs' scores in parts, once measurements correct it."""

from collections import defaultdict

import numpy as np

from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.model.correction.fitting import Correction
from tpugraphs.model.correction.tile import TileCorrection
from tpugraphs.nn.parts import Part, node_part


def corrected_parts(pair: Graph, scores: np.ndarray, own: list[Part], correction: Correction) -> list[Part]:
    """`scores` and `own` are the model's without the measurements. Two nodes share a cost where they disagree."""
    if isinstance(correction, TileCorrection):
        before, after = correction.scores(pair, scores) - scores
        return [*own, Part(float(after - before), (), "measurements")] if after != before else own
    assert isinstance(pair, LayoutGraph)
    by_node: dict[int, float] = defaultdict(float)
    for part in own:
        for node in part.nodes:
            by_node[node] += part.cost / len(part.nodes)
    copied = {node for part in own if part.likely_copy for node in part.nodes}
    configs = pair.config(0), pair.config(1)
    return [
        node_part(pair, configs, nodes, cost, len(nodes) > 1 or nodes[0] in copied)
        if nodes
        else Part(cost, (), "all changes together")
        for nodes, cost in correction.split(pair, scores, by_node).items()
    ]
