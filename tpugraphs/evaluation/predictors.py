"""Getting checked scores from anything with `predict(graph)`."""

import inspect
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tpugraphs._base.errors import InputError, as_array, check_takes, wrong_kind
from tpugraphs.data.collections import is_searched
from tpugraphs.graph.graphs import Graph


class Predictor(Protocol):
    """Gives a number for each config, lower for a faster one.

    `predict` may also take `search_prior`, and there may be an `overlap(graph)`, as on a `CostModel`.
    """

    def predict(self, graph: Graph, /) -> Any: ...


@runtime_checkable
class Gated(Protocol):
    """A predictor that may leave unfamiliar graphs to the analytical model."""

    def network_share(self, graph: Graph, /) -> float | None: ...

    def ungated(self) -> Predictor: ...


def check_predictor(model: Any) -> Predictor:
    if isinstance(model, type) or not callable(getattr(model, "predict", None)):
        hint = "; `tg.ensemble` joins several" if isinstance(model, list | tuple) else ""
        raise wrong_kind("a model, as `load_model` returns, or any object with `predict(graph)`", model, hint)
    check_takes(model.predict, f"{type(model).__name__}.predict", "graph")
    return model


def takes_search_prior(model: Predictor) -> bool:
    try:
        inspect.signature(model.predict).bind(None, search_prior=True)
    except (TypeError, ValueError):
        return False
    return bool(getattr(model, "has_search_prior", True))


def submits_with_prior(model: Predictor, collection: str | None) -> bool:
    """Whether a submission uses the search prior here, unless it is told not to."""
    return is_searched(collection) and takes_search_prior(model)


def how_ranked(model: Predictor, collection: str | None) -> str:
    """How a submission ranks this collection by default, in words."""
    if submits_with_prior(model, collection):
        return "with the search prior"
    return "by plain scores" + ", as its `predict` makes no use of `search_prior`" * is_searched(collection)


def scores_of(model: Predictor, graph: Graph, search_prior: bool = False) -> np.ndarray:
    """A finite float64 for each config. A model that does not take `search_prior` gives its plain scores."""
    options = {"search_prior": search_prior} if takes_search_prior(model) else {}
    return check_scores(model.predict(graph, **options), graph, f"the scores of {type(model).__name__}.predict")


def check_scores(scores: Any, graph: Graph, what: str = "the scores") -> np.ndarray:
    """`scores`, which may be a list, an array or a torch tensor, as a finite float64 for each config."""
    array = as_array(scores.double() if hasattr(scores, "double") else scores)  # NumPy has no bfloat16.
    if array.dtype.kind not in "iuf":
        raise InputError(f"{graph.name}: {what} must be numbers, one for each config, not {type(scores).__name__}")
    if array.shape != (graph.num_configs,):
        raise InputError(f"{graph.name}: {what} have shape {array.shape}, but the configs need ({graph.num_configs},)")
    if len(unusable := np.flatnonzero(~np.isfinite(array))):
        value = "NaN" if np.isnan(array[unusable[0]]) else "infinity"
        raise InputError(f"{graph.name}: {what} hold {value}, first at config {unusable[0]}")
    return array.astype(np.float64)


def overlap_of(model: Predictor, graph: Graph) -> str | None:
    """How the graph is not new to the model, in words, if the model can tell."""
    overlap = getattr(model, "overlap", None)
    return overlap(graph) if callable(overlap) else None
