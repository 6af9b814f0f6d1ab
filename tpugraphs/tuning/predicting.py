"""The configs that the model likes best, where nothing can be measured."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tpugraphs._base.display import Displayed, Table
from tpugraphs.data.saved_configs import config_to_json
from tpugraphs.graph.description import changes
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.model.correction.probing import with_options
from tpugraphs.model.cost_model import CostModel
from tpugraphs.tuning.descent import descend

_SHOWN = 5
# In log runtime. A smaller predicted gain is not worth leaving the default for.
_LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class Pick:
    config: Config
    index: int | None  # None where the graph does not list it
    score: float
    gain: float | None  # the share of the default's runtime that it should save, if the default and the scale are known
    changes: str


@dataclass(frozen=True, repr=False)
class Prediction(Displayed):
    name: str
    picks: list[Pick]  # the best first
    default_score: float | None  # None where the default is unknown

    @property
    def config(self) -> Config:
        return self.picks[0].config

    @property
    def beats_default(self) -> bool | None:
        return None if self.default_score is None else self.default_score - self.picks[0].score > _LEAST_GAIN

    def to_dict(self) -> dict[str, Any]:
        """What a measured outcome has is null here, so that no prediction passes for a measurement."""
        picks = [
            {
                "config": config_to_json(pick.config),
                "index": pick.index,
                "score": pick.score,
                "predicted_gain": pick.gain,
            }
            for pick in self.picks
        ]
        unmeasured = dict.fromkeys(["measured_by", "runtime", "default_runtime", "noise", "gain", "beats_default"])
        facts = {"name": self.name, "predicted": True, "trials": 0, "failures": 0}
        return facts | unmeasured | picks[0] | {"predictions": picks}

    def _tables(self) -> list[Table]:
        known = self.picks[0].gain is not None
        rows = [
            (
                "unlisted" if pick.index is None else pick.index,
                f"{pick.score - self.picks[0].score:+.4f}" if pick.gain is None else f"{pick.gain:.2%}",
                pick.changes,
            )
            for pick in self.picks
        ]
        notes = ["These are the model's predictions. Nothing was measured: time a config before you rely on it."]
        if self.beats_default is False:
            notes.append("The model expects no gain: keep the default.")
            notes.append("`tpugraphs profile` shows where the time goes, and which sizes would pad less.")
        headers = ("config", "predicted gain" if known else "predicted score", "changes")
        return [Table(f"{self.name}: the predicted best configs", headers, rows, notes)]


def predict_best(model: CostModel, graph: Graph, search_prior: bool, seed: int) -> Prediction:
    """Among the graph's configs and, where those were only drawn for HLO, among those that a descent finds."""
    listed, model = graph.num_configs, model.among(graph)
    # The search prior is about the listed candidates, so it is not asked about others.
    if isinstance(graph, LayoutGraph) and graph.program.origins and not search_prior:
        graph = _with_descents(model, graph, np.random.default_rng(seed))
    scores, default, distinct = model.predict(graph, search_prior), graph.default_config, graph.repeats()[0]
    distance = np.zeros(graph.num_configs)
    if default is not None:
        distance = (graph.config_rows != graph.config_rows[default]).sum(axis=1)
    order = np.lexsort((config_hashes(graph)[distinct], distance[distinct], scores[distinct].round(6)))
    default_score = None if default is None else float(scores[default])

    def gain_of(score: float) -> float | None:
        if default_score is None or not model.has_scale(graph):
            return None
        return 1 - math.exp(min(score - default_score, 700))

    picks = [
        Pick(
            config=graph.config(index),
            index=index if index < listed else None,
            score=float(scores[index]),
            gain=gain_of(scores[index]),
            changes=changes(graph, index),
        )
        for index in distinct[order[:_SHOWN]].tolist()
    ]
    return Prediction(graph.name, picks, default_score)


def _with_descents(model: CostModel, graph: LayoutGraph, random: np.random.Generator) -> LayoutGraph:
    """`graph` with the best configs near its default, and near its own best, after its own."""
    rows = graph.config_rows
    starts = sorted({graph.default_config or 0, int(model.predict(graph).argmin())})
    found = [
        descend(graph.knobs, rows[start], lambda options: model.predict(with_options(graph, options)), random)[:64]
        for start in starts
    ]
    return replace(with_options(graph, np.concatenate([rows, *found])), default_config=graph.default_config)
