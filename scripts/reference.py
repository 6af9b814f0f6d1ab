"""A slow and obvious way to what the tables give, for tests and the benchmark to check against."""

from collections.abc import Iterable

import numpy as np

import tpugraphs as tg
from tpugraphs.features.layout import LayoutFeatures
from tpugraphs.graph.graphs import LayoutGraph


def slow_scores(model: tg.CostModel, graph: LayoutGraph, configs: Iterable[int]) -> np.ndarray:
    """For each config, the cost of each tensor's layout, plus that of each pair of them that clashes."""
    it, scores = LayoutFeatures.of(graph), []
    members = [(member.scale, *member.scorer.costs(it)) for member in model._run.rankers["layout"].members]
    for config in configs:
        slots = graph.select([config]).encode().reshape(-1, 6)
        paid = (slots[it.terms.tensor] == it.terms.slots).all(axis=1)
        clashing = paid[it.clash_terms].all(axis=0)
        scores.append(
            sum(scale * (terms[paid[it.live]].sum() + clashes[clashing].sum()) for scale, terms, clashes in members)
        )
    return np.array(scores)
