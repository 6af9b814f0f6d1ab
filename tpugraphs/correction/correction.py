"""What measurements of one program say about any scorer's scores of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from tpugraphs.correction.measurements import Measurements
from tpugraphs.correction.probing import Probes, Score
from tpugraphs.graph.graphs import Graph, LayoutGraph


class Correction(ABC):
    """Fitted once, it applies to any candidates of the program. `prior_scores` are the scorer's own for them."""

    offset: float  # a corrected score plus this is a log runtime in the measurements' unit; 0 without any

    @staticmethod
    def fit(graph: Graph, measured: Measurements | None, score: Score) -> "Correction":
        """`score` is also asked about configs that `graph` does not list, so it must judge each on its own."""
        from tpugraphs.correction.layout import LayoutCorrection
        from tpugraphs.correction.tile import TileCorrection

        runtimes = measured.runtimes if measured else np.zeros(0)
        joint = measured.appended_to(graph) if measured and len(runtimes) else graph
        told = joint.select(np.arange(graph.num_configs, joint.num_configs))
        scores = np.asarray(score(told), dtype=np.float64) if len(runtimes) else runtimes
        if isinstance(joint, LayoutGraph):
            return LayoutCorrection.of(Probes.of(joint, score), told.config_rows, scores, runtimes)
        return TileCorrection.of(told, scores, runtimes)

    @abstractmethod
    def scores(self, graph: Graph, prior_scores: np.ndarray) -> np.ndarray:
        """One for each config, in log runtime. Without measurements these are `prior_scores`."""

    @abstractmethod
    def deviation(self, graph: Graph, prior_scores: np.ndarray, doubt: float = 1.0) -> np.ndarray:
        """The standard deviation of each score's error. Without measurements, that is against a typical config.

        `doubt` is a factor on the scorer's errors in what no measurement has shown.
        """

    @abstractmethod
    def split(
        self, pair: Graph, prior_scores: np.ndarray, prior_by_node: Mapping[int, float] | None = None
    ) -> dict[tuple[int, ...], float]:
        """The second config's corrected score less the first's, by node, by two nodes, and by none: `()`.

        Where nodes move together, a cost that the scorer foresaw is shared out as in `prior_by_node`, its own
        split of the difference. Any other cost is shared by the sizes of the nodes' tensors.
        """
