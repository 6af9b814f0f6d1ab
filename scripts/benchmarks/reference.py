"""Slow and obvious ways to what the models give, for tests and the benchmark to check against."""

from collections.abc import Iterable

import numpy as np

import tpugraphs as tg
from tpugraphs.baselines.handmade.layout import LayoutFeatures
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.physics.layout.pricing import LayoutPhysics
from tpugraphs.training.starts import fresh

_CHECKED_CONFIGS = 5


def slow_scores(model: tg.CostModel, graph: LayoutGraph, configs: Iterable[int]) -> np.ndarray:
    """By `tables`: for each config, the cost of each tensor's layout, plus that of each pair that clashes."""
    features, scores = LayoutFeatures.of(graph), []
    members = [(member.scale, *member.scorer.costs(features)) for member in model.run.rankers["layout"].members]
    for config in configs:
        slots = graph.select([config]).encode().reshape(-1, 6)
        paid = (slots[features.terms.tensor] == features.terms.slots).all(axis=1)
        clashing = paid[features.clash_terms].all(axis=0)
        scores.append(
            sum(
                scale * (terms[paid[features.live]].sum() + clashes[clashing].sum())
                for scale, terms, clashes in members
            )
        )
    return np.array(scores)


def check_scores(gnn: tg.CostModel, tables: tg.CostModel, graph: LayoutGraph) -> None:
    """Some of the scores that each model gives all configs at once must be those of a slow way."""
    some = np.linspace(0, graph.num_configs - 1, _CHECKED_CONFIGS, dtype=int)
    np.testing.assert_allclose(tables.predict(graph)[some], slow_scores(tables, graph, some), rtol=1e-5, atol=1e-7)

    alone = [gnn.predict(graph.select([config]))[0] for config in some]
    np.testing.assert_allclose(gnn.predict(graph)[some], alone, rtol=0, atol=1e-5)
    untrained = fresh("layout", "gnn", **gnn.run.rankers["layout"].members[0].scorer.settings)
    physical = LayoutPhysics.of(graph).seconds(graph.knobs.options[some])
    np.testing.assert_allclose(untrained.score(graph)[some], np.log(physical), rtol=0, atol=1e-5)
