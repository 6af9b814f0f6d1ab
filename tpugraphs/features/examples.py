"""A labelled graph as training sees it: the features of its distinct configs, and their runtimes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugraphs.features.layout import LayoutFeatures
from tpugraphs.features.pruned import PrunedLayout, PrunedTile
from tpugraphs.features.tile import TileFeatures
from tpugraphs.features.totals import ConfigTotals
from tpugraphs.graph.graphs import Graph, Kind, program_of

# The features that each trainable architecture reads.
FEATURES: dict[str, dict[Kind, Any]] = {
    "tables": {"layout": LayoutFeatures, "tile": TileFeatures},
    "sage": {"layout": PrunedLayout, "tile": PrunedTile},
    "trees": {"layout": ConfigTotals, "tile": ConfigTotals},
}


@dataclass(frozen=True)
class Summary:
    """What can be known of an example without its arrays. It depends on a file's content alone."""

    kind: Kind
    fingerprint: str
    label_source: str
    configs: int  # distinct
    spread: float  # the slowest runtime over the fastest; 1 where there is nothing to rank


@dataclass(frozen=True)
class Labelled:
    features: Any
    log_runtimes: np.ndarray


@dataclass(frozen=True)
class Example:
    name: str
    collection: str | None
    summary: Summary
    read: Callable[[], Labelled]

    @property
    def program_name(self) -> str:
        return program_of(self.summary.kind, self.name)

    @classmethod
    def of(cls, graph: Graph, arch: str) -> "Example":
        """Repeated configs are merged, at their mean runtime."""
        first, runtimes = graph.distinct()
        logs = np.log(runtimes) if graph.labelled else np.zeros(len(first))
        spread = float(np.exp(np.ptp(logs)))
        summary = Summary(graph.kind, graph.program.fingerprint, graph.label_source, len(first), spread)
        labelled = Labelled(FEATURES[arch][graph.kind].of(graph.select(first)), logs - logs.min())
        return cls(graph.name, graph.collection, summary, lambda: labelled)
