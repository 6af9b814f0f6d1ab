"""The interface that a model needs in order to be evaluated, and the checks of the scores that it returns."""

import inspect
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tpugraphs._base.errors import InputError, as_array, check_signature, wrong_type
from tpugraphs.data.collections import is_genetic_search
from tpugraphs.graph.graphs import Graph


class Predictor(Protocol):
    """Any object that scores the configs of a graph.

    Only `predict(graph)` is required. Where an object has these members of a `CostModel`, they are used too: the
    keyword `search_prior` of `predict`, `overlap(graph)`, `doubt(graph)`, and the methods of `GatedPredictor`.
    """

    def predict(self, graph: Graph, /) -> Any:
        """Score every config.

        Args:
            graph: A layout or tile graph, which need not have labels.

        Returns:
            (configs,) finite numbers as a list, an array or a torch tensor. Lower is faster.
        """


@runtime_checkable
class GatedPredictor(Protocol):
    """A predictor whose gate may leave out-of-distribution graphs to the analytical model."""

    def network_share(self, graph: Graph, /) -> float | None:
        """Return the weight that the gate gives the network.

        Args:
            graph: The graph to be scored.

        Returns:
            From 0, for the analytical model alone, to 1. None if the model has no gate.
        """

    def ungated(self) -> Predictor:
        """Return the same model with its gate fully open."""


def check_predictor(model: Any) -> Predictor:
    """Check that an object can serve as a model.

    Args:
        model: What the user passed as a model.

    Returns:
        The same object.

    Raises:
        InputError: If it is a class, or has no `predict` that can be called with one graph.
    """
    if isinstance(model, type) or not callable(getattr(model, "predict", None)):
        hint = "; `tg.ensemble` joins several" if isinstance(model, list | tuple) else ""
        raise wrong_type("a model, as `load_model` returns, or any object with `predict(graph)`", model, hint)
    check_signature(model.predict, f"{type(model).__name__}.predict", "graph")
    return model


def takes_search_prior(model: Predictor) -> bool:
    """Return whether a model can score with the search prior.

    Args:
        model: It qualifies if its `predict` takes `search_prior`, unless its `has_search_prior` is false.

    Returns:
        Whether passing `search_prior=True` is possible and has a meaning.
    """
    try:
        inspect.signature(model.predict).bind(None, search_prior=True)
    except (TypeError, ValueError):
        return False
    return bool(getattr(model, "has_search_prior", True))


def submits_with_prior(model: Predictor, collection: str | None) -> bool:
    """Return whether a submission uses the search prior by default.

    Args:
        model: The model that ranks the collection.
        collection: A name such as "layout:xla:default", or None for a graph of no collection.

    Returns:
        True if a genetic search made the collection's configs and the model can use the prior.
    """
    return is_genetic_search(collection) and takes_search_prior(model)


def describe_prior_use(model: Predictor, collection: str | None) -> str:
    """Say whether a submission uses the search prior by default.

    Args:
        model: The model that ranks the collection.
        collection: A name such as "layout:xla:default", or None for a graph of no collection.

    Returns:
        A phrase that completes "It is ranked ...". It gives the reason if the model forgoes a prior that would help.
    """
    if submits_with_prior(model, collection):
        return "with the search prior"
    if is_genetic_search(collection):
        return "without the search prior, as its `predict` makes no use of `search_prior`"
    return "without the search prior"


def scores_of(model: Predictor, graph: Graph, search_prior: bool = False) -> np.ndarray:
    """Call a model's `predict` and check what it returns.

    Args:
        model: Any object with `predict(graph)`.
        graph: The graph whose configs are scored.
        search_prior: Whether to ask for the search prior. It is ignored for a model that cannot use it.

    Returns:
        (configs,) finite float64 scores.

    Raises:
        InputError: If the model does not return one finite number for each config.
    """
    keywords = {"search_prior": search_prior} if takes_search_prior(model) else {}
    return check_scores(model.predict(graph, **keywords), graph, f"the scores of {type(model).__name__}.predict")


def check_scores(scores: Any, graph: Graph, what: str = "the scores") -> np.ndarray:
    """Convert scores from outside the package to a checked array.

    Args:
        scores: A list, an array or a torch tensor.
        graph: The graph whose configs they score.
        what: What an error message calls them.

    Returns:
        (configs,) finite float64 scores.

    Raises:
        InputError: If there is not one finite number for each config.
    """
    array = as_array(scores.double() if hasattr(scores, "double") else scores)  # NumPy has no bfloat16.
    if array.dtype.kind not in "iuf":
        raise InputError(f"{graph.name}: {what} must be numbers, one for each config, not {type(scores).__name__}")
    if array.shape != (graph.num_configs,):
        raise InputError(f"{graph.name}: {what} have shape {array.shape}, but the configs need ({graph.num_configs},)")
    non_finite = np.flatnonzero(~np.isfinite(array))
    if len(non_finite):
        value = "NaN" if np.isnan(array[non_finite[0]]) else "infinity"
        raise InputError(f"{graph.name}: {what} hold {value}, first at config {non_finite[0]}")
    return array.astype(np.float64)


def overlap_of(model: Predictor, graph: Graph) -> str | None:
    """Say how a model has already seen a graph.

    Args:
        model: Any predictor. Only one with an `overlap` method can tell.
        graph: The graph that is about to be evaluated or submitted.

    Returns:
        A phrase such as "was in the model's training set". None if the graph is new, or if the model cannot tell.
    """
    overlap = getattr(model, "overlap", None)
    return overlap(graph) if callable(overlap) else None
