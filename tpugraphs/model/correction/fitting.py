"""What measurements of one program say about any scorer's scores of it."""

import numpy as np

from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.model.correction.layout import LayoutCorrection
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.correction.probing import Probes, Score
from tpugraphs.model.correction.tile import TileCorrection

# Fitted once, either applies to any candidates of the program, given the scorer's own scores of them. It has:
# `scores`, in log runtime; `offset`, which turns those into the measurements' unit; and `deviation`, the standard
# deviation of each score's error, for a `doubt` that is a factor on the scorer's errors in what was not measured.
Correction = LayoutCorrection | TileCorrection


def fit_correction(graph: Graph, measured: Measurements | None, score: Score) -> Correction:
    """`score` is also asked about configs that `graph` does not list, so it must judge each on its own."""
    runtimes = measured.runtimes if measured else np.zeros(0)
    joint = measured.appended_to(graph) if measured and len(runtimes) else graph
    told = joint.select(np.arange(graph.num_configs, joint.num_configs))
    scores = np.asarray(score(told), dtype=np.float64) if len(runtimes) else runtimes
    if isinstance(joint, LayoutGraph):
        return LayoutCorrection.of(Probes.of(joint, score), told.config_rows, scores, runtimes)
    return TileCorrection.of(told, scores, runtimes)
