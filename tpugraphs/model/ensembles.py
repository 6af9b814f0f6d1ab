"""Several models as one."""

from collections.abc import Iterable

import numpy as np

from tpugraphs.errors import InputError, wrong_kind
from tpugraphs.evaluation.blending import shares_of
from tpugraphs.evaluation.predictors import Predictor, check_predictor, scores_of, takes_search_prior
from tpugraphs.graph.graphs import KINDS, Graph
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.measured import united
from tpugraphs.model.ranker import Ranker
from tpugraphs.model.runs import Run
from tpugraphs.nn.scorer import Member, Scorer


def ensemble(models: Iterable[Predictor], weights: Iterable[float] | None = None) -> CostModel:
    """A model in which each of these has the say that its weight states. It knows the measurements of all.

    If all give seconds, it takes the weighted mean of their scores. Otherwise it orders a graph's configs by the
    weighted mean of their ranks, so a score then depends on the other candidates.
    Anything with `predict(graph)` can join, but the ensemble then cannot be saved.
    """
    if not isinstance(models, Iterable):
        raise wrong_kind("a list of models", models)
    listed = [as_model(model) for model in models]
    if not listed:
        raise InputError("an ensemble needs at least one model")
    shares = shares_of(weights, len(listed), "model")
    if len(listed) == 1:
        return listed[0]
    runs = [model.run for model, share in zip(listed, shares, strict=True) if share]
    rankers = {kind: Ranker.mean([run.rankers[kind] for run in runs], shares[shares > 0].tolist()) for kind in KINDS}
    return CostModel(Run(rankers, united(run.measurements for run in runs)))


class _Guest(Scorer):
    """Something with `predict`, in the place of a scorer."""

    storable = False

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.arch = type(predictor).__name__
        self.takes_search_prior = takes_search_prior(predictor)
        # In a tuple, a predictor that is a torch module does not become a part of this one.
        self.predictor = (predictor,)

    def score(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        return scores_of(self.predictor[0], graph, search_prior)


def as_model(model: Predictor) -> CostModel:
    """Anything with `predict(graph)`, as a model that measurements can correct."""
    if isinstance(model, CostModel):
        return model
    return CostModel(Run(dict.fromkeys(KINDS, Ranker((Member(_Guest(check_predictor(model))),)))))
