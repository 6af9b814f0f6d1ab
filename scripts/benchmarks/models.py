"""The models that are timed side by side."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.measure import seconds
from scripts.benchmarks.reference import check_scores
from tpugraphs.baselines.handmade.pruned import PrunedLayout
from tpugraphs.baselines.sage import LayoutSage
from tpugraphs.graph.graphs import LayoutGraph

_SAGE_PASSES = 4
SAGE_METHOD = (
    "`sage` has its default size, and runs once for each distinct config: its time is that of its features, "
    f"plus that of {_SAGE_PASSES} passes scaled up to all distinct configs."
)


@dataclass(frozen=True)
class Models:
    sources: dict[str, str]  # what `load_model` takes, by name
    gnn: tg.CostModel
    tables: tg.CostModel

    @classmethod
    def of(cls, gnn: str) -> Self:
        sources = {"gnn": gnn, "tables": "shipped:tables"}
        models = cls(sources, *map(tg.load_model, sources.values()))
        if (arch := models.gnn.run.rankers["layout"].arch) != "gnn":
            raise SystemExit(f"{gnn} has layout weights of {arch}, not of gnn")
        return models

    @property
    def settings(self) -> dict[str, Any]:
        """The size of `gnn`, which `sage` can take too."""
        own = self.gnn.run.rankers["layout"].members[0].scorer.settings
        return {name: own[name] for name in ("width", "layers")}

    @property
    def learned(self) -> dict[str, tg.CostModel]:
        return {"gnn": self.gnn, "tables": self.tables}

    def checked(self, graph: LayoutGraph) -> dict[str, tg.CostModel]:
        """All that are fast enough to score every config of `graph`, once their scores of it are found right."""
        check_scores(self.gnn, self.tables, graph)
        return self.learned | {"the physical model": tg.train([], arch="physical")}


def sage_seconds(graph: LayoutGraph) -> float:
    """To score every config, by `SAGE_METHOD`."""

    def features() -> PrunedLayout:
        return PrunedLayout.of(graph.select(graph.repeats()[0]))

    sage, pruned, distinct = LayoutSage().eval(), features(), len(graph.repeats()[0])
    rows = np.arange(min(_SAGE_PASSES * sage.configs_a_step(pruned), distinct))
    return seconds(features, 2) + seconds(lambda: sage.score_features(pruned, rows), 2) * distinct / len(rows)
