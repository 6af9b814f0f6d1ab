"""Scoring with any model: the interface that it needs, the checks of its scores, and a search prior for it."""

# Without this, `help()` expands each `ArrayLike` to 600 characters.
from __future__ import annotations

import inspect
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from tpugraphs._base.errors import InputError, as_array, check_signature, wrong_type
from tpugraphs.graph.graphs import Graph, LayoutGraph, check_graph
from tpugraphs.nn.features.search_prior import SearchPrior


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
        if hasattr(model, "forward"):
            hint = "; `tg.pyg.as_model` makes one from a trained module"
        raise wrong_type("a model, as `load_model` returns, or any object with `predict(graph)`", model, hint)
    check_signature(model.predict, f"{type(model).__name__}.predict", "graph")
    return model


def takes_search_prior(model: Predictor) -> bool:
    """Return whether a model has a search prior of its own.

    Args:
        model: Any predictor.

    Returns:
        Whether its `predict` takes `search_prior`. Any other gets `with_search_prior`.
    """
    try:
        inspect.signature(model.predict).bind(None, search_prior=True)
    except (TypeError, ValueError):
        return False
    return True


def with_search_prior(graph: Graph, scores: ArrayLike) -> np.ndarray:
    """Give any predictor's scores the search prior.

    The genetic search behind the `default` collections abandons slow options, which then occur only as mutations. The
    configs that have such an option go behind all the others, and each of the two groups keeps its order. That helps a
    predictor that overlooks slow options, and harms one that already ranks the graph well.

    `evaluate` and `write_submission` call this for a predictor whose `predict` takes no `search_prior`.

    Args:
        graph: A graph with all its candidates, as the options are counted among those. It needs no labels.
        scores: (configs,) predicted costs on any scale, ranks included. Lower is faster, and only their order counts.

    Returns:
        float64 (configs,) scores with no unit. Those of a tile graph are as they were given.

    Raises:
        InputError: There is not one finite score for each config.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")[0]
        >>> scores = tg.physical_totals(graph)["seconds"]
        >>> best_first = tg.ranking(graph, tg.with_search_prior(graph, scores))
    """
    from scipy.stats import rankdata

    checked = check_scores(scores, check_graph(graph))
    if not isinstance(graph, LayoutGraph) or not graph.num_configs:
        return checked
    ranks = rankdata(checked) / graph.num_configs  # above 0, and 1 at most
    return ranks + SearchPrior(graph.knobs).has_abandoned_option(graph.knobs)


def scores_of(model: Predictor, graph: Graph, search_prior: bool = False) -> np.ndarray:
    """Call a model's `predict` and check what it returns.

    Args:
        model: Any object with `predict(graph)`.
        graph: The graph whose configs are scored.
        search_prior: Whether to use the search prior: the model's own, or else `with_search_prior`.

    Returns:
        (configs,) finite float64 scores.

    Raises:
        InputError: If the model does not return one finite number for each config.
    """
    keywords = {"search_prior": search_prior} if takes_search_prior(model) else {}
    scores = check_scores(model.predict(graph, **keywords), graph, f"the scores of {type(model).__name__}.predict")
    return with_search_prior(graph, scores) if search_prior and not keywords else scores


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
