"""The general correction, which takes any ranker's scores as its prior mean."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tpugraphs.correction.correction import Correction
from tpugraphs.correction.measurements import Measurements
from tpugraphs.graph.description import op_and_type
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.model.ranker import Ranker
from tpugraphs.nn.parts import Part, layout_change, source_of


def fit_correction(ranker: Ranker, graph: Graph, measured: Measurements | None, search_prior: bool) -> Correction:
    def among_the_candidates(others: Graph) -> np.ndarray:
        """The search prior judges a config by the graph's candidates, so it is scored beside them."""
        configs = Measurements.of(others, np.arange(others.num_configs), np.ones(others.num_configs))
        return ranker.score(configs.appended_to(graph), True, graph.num_configs)[graph.num_configs :]

    return Correction.fit(graph, measured, among_the_candidates if search_prior else ranker.score)


@dataclass(frozen=True)
class CorrectedScores:
    """The `Posterior` of a ranker that has none of its own."""

    ranker: Ranker
    graph: Graph
    search_prior: bool
    correction: Correction

    def scores(self) -> np.ndarray:
        return self.correction.scores(self.graph, self.ranker.score(self.graph, self.search_prior))

    def deviation(self) -> np.ndarray:
        scores = self.ranker.score(self.graph, self.search_prior)
        return self.correction.deviation(self.graph, scores, self.ranker.doubt(self.graph))

    def offset(self) -> float:
        return float(self.correction.offset)

    def parts(self) -> list[Part]:
        own, prior = self.ranker.parts(self.graph), self.ranker.score(self.graph)
        if isinstance(self.graph, LayoutGraph):
            by_node: dict[int, float] = defaultdict(float)
            for part in own:
                for node in part.nodes:
                    by_node[node] += part.cost / len(part.nodes)
            copied = {node for part in own if part.likely_copy for node in part.nodes}
            split = self.correction.split(self.graph, prior, by_node)
            configs = self.graph.config(0), self.graph.config(1)
            return [_described(self.graph, configs, nodes, cost, copied) for nodes, cost in split.items()]
        before, after = self.correction.scores(self.graph, prior) - prior
        return [*own, Part(float(after - before), (), "measurements")] if after != before else own


def _described(
    pair: LayoutGraph, configs: tuple[LayoutConfig, LayoutConfig], nodes: tuple[int, ...], cost: float, copied: set[int]
) -> Part:
    """Two nodes share a cost where their layouts disagree. `copied` are those at which the scorer sees a copy."""
    if not nodes:
        return Part(cost, (), "all changes together")
    changes = filter(None, (layout_change(pair, node, *configs) for node in nodes))
    what = " to ".join(op_and_type(pair, node) for node in nodes)
    likely_copy = cost > 0 and (len(nodes) > 1 or nodes[0] in copied)
    return Part(cost, nodes, what, "; ".join(changes), likely_copy, source_of(pair, nodes[-1]))
