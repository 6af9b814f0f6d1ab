"""Several models as one."""

import itertools
from collections.abc import Iterable

import numpy as np

from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.evaluation.predictors import Predictor, check_predictor, scores_of, takes_search_prior
from tpugraphs.graph.graphs import KINDS, Graph, LayoutGraph
from tpugraphs.model.correction.probing import with_options
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.ensemble import Ensemble
from tpugraphs.model.measured import united
from tpugraphs.model.ranks import shares_of
from tpugraphs.nn.features.search_prior import SearchPrior
from tpugraphs.nn.scorer import Scorer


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
    kept, weights = list(itertools.compress(listed, shares)), shares[shares > 0].tolist()
    ensembles = {kind: Ensemble.mean([model.ensembles[kind] for model in kept], weights) for kind in KINDS}
    return CostModel(ensembles, united(model.known for model in kept))


class _Guest(Scorer):
    """Something with `predict`, in the place of a scorer."""

    storable = False
    has_scale = False

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.arch = type(predictor).__name__
        self.takes_search_prior = takes_search_prior(predictor)
        # In a tuple, a predictor that is a torch module does not become a part of this one.
        self.predictor = (predictor,)

    def score(self, graph: Graph) -> np.ndarray:
        return scores_of(self.predictor[0], graph)

    def score_searched(self, graph: Graph, prior: SearchPrior) -> np.ndarray:
        """A predictor takes the configs that it is given for the candidates, so others are scored beside those."""
        assert isinstance(graph, LayoutGraph)
        if graph.knobs is prior.candidates:
            return scores_of(self.predictor[0], graph, True)
        both = with_options(graph, np.r_[prior.candidates.options, graph.knobs.options])
        return scores_of(self.predictor[0], both, True)[-graph.num_configs :]


def as_model(model: Predictor) -> CostModel:
    """Anything with `predict(graph)`, as a model that measurements can correct."""
    if isinstance(model, CostModel):
        return model
    return CostModel(dict.fromkeys(KINDS, Ensemble((_Guest(check_predictor(model)),))))
