"""`RuntimeRanker`: training as a scikit-learn estimator."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from tpugraphs._base.errors import InputError
from tpugraphs.data.npz import read_npz
from tpugraphs.evaluation.evaluate import evaluate
from tpugraphs.graph.graphs import Graph
from tpugraphs.model.cost_model import CostModel
from tpugraphs.nn.features.cache import Graphs, list_sources
from tpugraphs.training.options import Options, document_options
from tpugraphs.training.train import train_with


class _RankerNotFittedError(NotFittedError, InputError):
    """An error that the callers of both scikit-learn and tpugraphs catch."""


@dataclass(kw_only=True, eq=False, repr=False)
@document_options
class RuntimeRanker(Options, BaseEstimator):
    """A scikit-learn estimator that trains a cost model, for use with `GridSearchCV`, `cross_val_score` and the like.

    The parameters are the keywords of `tg.train`. A sample is a whole graph, which holds its labels, so there is no
    `y`. A fitted ranker can be passed to `tg.evaluate` as a model.

    Attributes:
        model_: The trained `CostModel`, after `fit`.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graphs = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")
        >>> ranker = tg.RuntimeRanker(steps=2).fit(graphs[:2])
        >>> ranker.predict(graphs[2]).shape == (graphs[2].num_configs,)
        True
        >>> -1 <= ranker.score(graphs[2:3]) <= 1
        True
    """

    def fit(self, graphs: Graphs, y: object = None) -> Self:
        """Train a model as `tg.train` does, without showing progress, and keep it as `model_`.

        Args:
            graphs: Labelled graphs, or their npz files.
            y: Ignored. It is there because scikit-learn passes it.

        Returns:
            This ranker.
        """
        self.model_ = train_with(graphs, Options(**self.get_params(deep=False)))
        return self

    def predict(self, graphs: Graph | Graphs, search_prior: bool = False) -> np.ndarray | list[np.ndarray]:
        """Score every config of each graph. Lower is faster.

        Args:
            graphs: One graph, or several graphs or npz files.
            search_prior: Whether the scores include the search prior, as in `CostModel.predict`.

        Returns:
            A (configs,) array for one graph, and otherwise a list with such an array for each.

        Raises:
            NotFittedError: If `fit` has not been called.
        """
        model = self._fitted_model()
        if isinstance(graphs, Graph):
            return model.predict(graphs, search_prior)
        return [model.predict(graph, search_prior) for graph in _read_graphs(graphs)]

    def score(self, graphs: Graphs, y: object = None) -> float:
        """Return the mean Kendall's tau over the graphs, with ties broken as in a Kaggle submission.

        This is the `submitted_tau` of `tg.evaluate`, without the search prior. It is not the report's `tau`, which is
        tau-b of the raw scores, and which tied scores lift.

        Args:
            graphs: Labelled graphs, or their npz files.
            y: Ignored. It is there because scikit-learn passes it.

        Returns:
            A number from -1 to 1. Higher is better.

        Raises:
            NotFittedError: If `fit` has not been called.
        """
        return evaluate(self._fitted_model(), _read_graphs(graphs)).submitted_tau

    def network_share(self, graph: Graph) -> float | None:
        """Return how far the out-of-distribution gate of `model_` lets its network count.

        Args:
            graph: A layout or tile graph, labelled or not.

        Returns:
            A number from 0, where the gate is closed, to 1. None if the model has no gate.
        """
        return self._fitted_model().network_share(graph)

    def ungated(self) -> CostModel:
        """Return `model_` with its gate fully open."""
        return self._fitted_model().ungated()

    def overlap(self, graph: Graph) -> str | None:
        """Say whether `model_` has already seen a graph.

        Args:
            graph: A graph that is about to be evaluated.

        Returns:
            A phrase that says how the model has seen it, or None if it has not.
        """
        return self._fitted_model().overlap(graph)

    def _fitted_model(self) -> CostModel:
        if not hasattr(self, "model_"):
            raise _RankerNotFittedError("this RuntimeRanker is not fitted yet: call fit(graphs) first")
        return self.model_


def _read_graphs(graphs: Graphs) -> Iterable[Graph]:
    """Iterate over graphs, reading those that are files one at a time."""
    return (read_npz(source) if isinstance(source, Path) else source for source in list_sources(graphs))
