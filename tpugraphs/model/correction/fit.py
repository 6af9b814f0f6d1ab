"""Fitting the correction of a scorer to the measurements of one program."""

import numpy as np

from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.model.correction.layout import LayoutCorrection
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.correction.probing import Probes, ScoreFunction
from tpugraphs.model.correction.tile import TileCorrection

# Both classes have `scores`, `uncertainty` and `offset`.
Correction = LayoutCorrection | TileCorrection


def fit_correction(graph: Graph, measured: Measurements | None, score: ScoreFunction) -> Correction:
    """Fit a correction of a scorer to measured runtimes.

    Args:
        graph: The measured program. It need not list the measured configs.
        measured: The measurements, or None to get the prior, which leaves the scores as they are.
        score: The scorer. It is also called on configs that `graph` does not list, so a config's score must not
            depend on the other configs in the call.

    Returns:
        A correction that applies to any configs of the program, given their uncorrected scores. Its `scores` are in
        log runtime, `exp(scores + offset)` is in the measurements' unit, and its `uncertainty` is the standard
        deviation of each score's error.
    """
    if measured is not None and len(measured.runtimes):
        runtimes = measured.runtimes
        extended = measured.appended_to(graph)
    else:
        runtimes = np.zeros(0)
        extended = graph
    measured_graph = extended.select(np.arange(graph.num_configs, extended.num_configs))
    scores = np.asarray(score(measured_graph), dtype=np.float64) if len(runtimes) else np.zeros(0)
    if isinstance(extended, LayoutGraph):
        return LayoutCorrection.fit(Probes.of(extended, score), measured_graph.config_rows, scores, runtimes)
    return TileCorrection.fit(measured_graph, scores, runtimes)
