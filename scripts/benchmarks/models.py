"""The models that are timed side by side."""

from typing import Any

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.measure import seconds
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.nn.baselines.sage import LayoutSage
from tpugraphs.nn.features.nodes import LayoutNodes

_SAGE_PASSES = 4
_CHECKED_CONFIGS = 5
SAGE_METHOD = (
    "`sage` has its default size, and runs once for each distinct config: its time is that of its features, "
    f"plus that of {_SAGE_PASSES} passes scaled up to all distinct configs."
)


def size_of(gnn: tg.CostModel) -> dict[str, Any]:
    """Return the settings of `gnn` that `sage` can take too.

    Args:
        gnn: A model with layout weights of `gnn`.
    """
    return {name: gnn.ensembles["layout"].scorers[0].settings[name] for name in ("width", "layers")}


def checked(gnn: tg.CostModel, graph: LayoutGraph) -> dict[str, tg.CostModel]:
    """Return `gnn` and the analytical model by name, once both have passed `check_alone`.

    Args:
        gnn: A model with layout weights of `gnn`.
        graph: The graph whose configs are scored.
    """
    models = {"gnn": gnn, "the analytical model": tg.train([], arch="physical")}
    for model in models.values():
        check_alone(model, graph)
    return models


def check_alone(model: tg.CostModel, graph: LayoutGraph) -> None:
    """Assert that a few configs score the same alone as among all of the graph's configs.

    Args:
        model: The model to check.
        graph: The graph whose configs are scored.
    """
    rows = np.linspace(0, graph.num_configs - 1, _CHECKED_CONFIGS, dtype=int)
    alone = [model.predict(graph.select([config]))[0] for config in rows]
    np.testing.assert_allclose(model.predict(graph)[rows], alone, rtol=0, atol=1e-5)


def sage_seconds(graph: LayoutGraph) -> float:
    """Return the time that `sage` takes to score every config, by `SAGE_METHOD`.

    Args:
        graph: The graph whose configs are scored.
    """

    def features() -> LayoutNodes:
        return LayoutSage.features.of(graph.select(graph.repeats()[0]))

    sage = LayoutSage().eval()
    pruned = features()
    distinct = len(graph.repeats()[0])
    rows = np.arange(min(_SAGE_PASSES * sage.configs_a_step(pruned), distinct))
    return seconds(features, 2) + seconds(lambda: sage.score_features(pruned, rows), 2) * distinct / len(rows)
