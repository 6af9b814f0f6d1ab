"""Training as a scikit-learn estimator."""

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
from tpugraphs.nn.features.sources import Graphs, sources
from tpugraphs.training.options import Options
from tpugraphs.training.train import train


class _NotFitted(NotFittedError, InputError):
    """Both scikit-learn's callers and ours catch this."""


@dataclass(kw_only=True, eq=False, repr=False)
class RuntimeRanker(Options, BaseEstimator):
    """It takes `train`'s arguments. A sample is a whole graph, which holds its own labels, so `y` is ignored.

    After `fit`, `model_` is the `CostModel`.
    """

    def fit(self, graphs: Graphs, y: object = None) -> Self:
        self.model_ = train(graphs, **self.get_params(deep=False))
        return self

    def predict(self, graphs: Graph | Graphs, search_prior: bool = False) -> np.ndarray | list[np.ndarray]:
        """An array of scores for each graph. One graph, not in a list, gets its array alone."""
        model = self._fitted()
        if isinstance(graphs, Graph):
            return model.predict(graphs, search_prior)
        return [model.predict(graph, search_prior) for graph in _read(graphs)]

    def score(self, graphs: Graphs, y: object = None) -> float:
        """The headline metric of `evaluate`: the mean Kendall's tau, with ties broken as in a submission.

        Args:
            graphs: Labelled graphs, or their files.
            y: Ignored.
        """
        return evaluate(self._fitted(), _read(graphs)).submitted_tau

    def network_share(self, graph: Graph) -> float | None:
        """How far the gate of `model_` lets its network count on `graph`, or None if it has no gate."""
        return self._fitted().network_share(graph)

    def ungated(self) -> CostModel:
        """`model_` with its gate fully open."""
        return self._fitted().ungated()

    def overlap(self, graph: Graph) -> str | None:
        return self._fitted().overlap(graph)

    def _fitted(self) -> CostModel:
        if not hasattr(self, "model_"):
            raise _NotFitted("this RuntimeRanker is not fitted yet: call fit(graphs) first")
        return self.model_


def _read(graphs: Graphs) -> Iterable[Graph]:
    return (read_npz(source) if isinstance(source, Path) else source for source in sources(graphs))
