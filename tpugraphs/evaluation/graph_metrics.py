"""All the metrics of one graph, and their means over graphs: the rows of a report."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tpugraphs.data.collections import is_genetic_search
from tpugraphs.evaluation.metrics import (
    KAGGLE_TILE_TOP_K,
    graph_submitted_tau,
    kendall_tau,
    ordered_pair_accuracy,
    sampled_ranks,
    submitted_ranks,
    tau_lost_by_gap,
    top_k_slowdown,
)
from tpugraphs.evaluation.option_fit import OptionSample
from tpugraphs.evaluation.predictors import (
    GatedPredictor,
    Predictor,
    scores_of,
    takes_search_prior,
    with_search_prior,
)
from tpugraphs.evaluation.shortlist import ScoreUncertainty, shortlist_from_scores
from tpugraphs.graph.graphs import Graph, Kind, LayoutGraph, TileGraph

# The values of k for which the TpuGraphs paper reports top-k slowdown.
_TOP_K: dict[Kind, tuple[int, ...]] = {"layout": (1, 10, 100), "tile": (1, 5, 10)}
# A smaller network share is printed as less than 1.00.
_OPEN_GATE_SHARE = 0.995


@dataclass(frozen=True)
class GraphMetrics:
    """The metrics of one graph, or their means over a collection.

    A tau is Kendall's rank correlation, from -1 to 1. A slowdown is a fraction of the runtime of the fastest config:
    0.05 means 5% slower. A metric that is undefined is NaN, and means skip it. Slowdowns by k have the keys 1, 10 and
    100 for layout, and 1, 5 and 10 for tile.

    Attributes:
        name: The graph's name, or "mean".
        collection: The graph's collection or, if it has none, its kind.
        kind: "layout" or "tile".
        label_source: Where the runtimes come from: "measured", "estimated" or "simulated".
        configs: How many configs were evaluated.
        tau: Tau-b between scores and runtimes. Tied scores raise it.
        pair_accuracy: The ordered pair accuracy (OPA): the fraction of pairs in the right order, from 0 to 1.
        slowdown: By k, the slowdown of the fastest of the k best-scored configs.
        random_slowdown: By k, the expected slowdown of the fastest of k random configs.
        default_slowdown: The slowdown of the compiler's default config, or NaN if that is unknown.
        submitted_tau: Tau with tied scores broken by a hash, as in a submission. This is the headline metric.
        submitted_slowdown: The slowdown of the fastest of the five configs that a submission would list first.
        slowdown_by_program: `slowdown` averaged within each program first, as the TpuGraphs paper does for tile.
        plain_tau: `submitted_tau` without the search prior, whether or not the prior was requested.
        kaggle_score: Kaggle's metric (`submitted_tau` for layout, 1 - `submitted_slowdown` for tile) of the ranking
            that a submission holds by default, which uses the search prior on the `default` collections.
        shortlist_slowdown: By k, the slowdown of the fastest of the first k configs of `shortlist`.
        tau_lost: How much of `submitted_tau` the misordered pairs cost, by the gap between their runtimes.
        network_share: The weight that the gate gives the network, from 0 to 1. None for a model with no gate.
        ungated_tau: `submitted_tau` with the gate fully open. None for a model with no gate.
        ranked: Whether the ranking behind `kaggle_score` used the search prior, in words. Empty if the scores did not
            come from a model.
        program: The name of the program that the graph belongs to. Many tile kernels share one.
        graphs: How many graphs the row covers.
        undefined_taus: On how many of those `tau` is undefined.
    """

    name: str
    collection: str
    kind: Kind
    label_source: str
    configs: int
    tau: float
    pair_accuracy: float
    slowdown: dict[int, float]
    random_slowdown: dict[int, float]
    default_slowdown: float
    submitted_tau: float
    submitted_slowdown: float
    slowdown_by_program: dict[int, float]
    plain_tau: float
    kaggle_score: float
    shortlist_slowdown: dict[int, float]
    tau_lost: dict[str, float]
    network_share: float | None = None
    ungated_tau: float | None = None
    ranked: str = ""
    program: str | None = None
    graphs: int = 1
    undefined_taus: int = 0
    # Small samples of the configs, so that a report can draw plots and fit option effects without keeping its graphs.
    _ranks: np.ndarray | None = field(default=None, repr=False, compare=False)
    _options: OptionSample | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(
        cls,
        graph: Graph,
        scores: np.ndarray,
        indices: np.ndarray | slice = slice(None),
        uncertainty: ScoreUncertainty | None = None,
    ) -> Self:
        """Compute the metrics of one set of scores.

        Args:
            graph: A labelled graph.
            scores: (configs,) a score for each of the graph's configs, including those that are not evaluated.
            indices: The configs to evaluate. They may repeat.
            uncertainty: What the shortlist may assume of the scores. Default: only their order.

        Returns:
            The graph's row. Its `plain_tau` and `kaggle_score` are those of these same scores.
        """
        ks = _TOP_K[graph.kind]
        subset = graph if isinstance(indices, slice) else graph.select(indices)
        subset_scores = scores[indices]
        runtimes = graph.runtimes[indices]
        ranks = submitted_ranks(graph, scores)[indices]
        shortlisted = shortlist_from_scores(subset, subset_scores, max(ks), uncertainty or ScoreUncertainty())

        tau_b = kendall_tau(subset_scores, runtimes)
        ranking_tau = graph_submitted_tau(graph, scores, indices)
        ranking_slowdown = top_k_slowdown(ranks, runtimes, KAGGLE_TILE_TOP_K)
        slowdown = {k: top_k_slowdown(subset_scores, runtimes, k) for k in ks}
        return cls(
            name=graph.name,
            collection=graph.collection or graph.kind,
            kind=graph.kind,
            label_source=graph.label_source,
            configs=len(runtimes),
            tau=tau_b,
            pair_accuracy=ordered_pair_accuracy(subset_scores, runtimes),
            slowdown=slowdown,
            random_slowdown={k: top_k_slowdown(np.zeros(len(runtimes)), runtimes, k) for k in ks},
            default_slowdown=float(_default_runtime(graph) / runtimes.min() - 1),
            submitted_tau=ranking_tau,
            submitted_slowdown=ranking_slowdown,
            slowdown_by_program=slowdown,
            plain_tau=ranking_tau,
            kaggle_score=_kaggle_metric(graph.kind, ranking_tau, ranking_slowdown),
            shortlist_slowdown={k: float(runtimes[shortlisted[:k]].min() / runtimes.min() - 1) for k in ks},
            tau_lost=tau_lost_by_gap(ranks, runtimes),
            program=graph.program_name,
            undefined_taus=int(math.isnan(tau_b)),
            _ranks=sampled_ranks(subset_scores, runtimes),
            _options=OptionSample.of(graph, scores, indices) if isinstance(graph, LayoutGraph) else None,
        )

    @classmethod
    def of_model(
        cls, model: Predictor, graph: Graph, search_prior: bool, indices: np.ndarray | slice = slice(None)
    ) -> tuple[Self, np.ndarray]:
        """Score a graph with a model and compute the metrics.

        The graph is scored again where `ungated_tau`, `plain_tau` or `kaggle_score` needs other scores than those
        requested.

        Args:
            model: Any object with `predict(graph)`.
            graph: A labelled graph.
            search_prior: Whether to use the search prior. It applies only to layout graphs.
            indices: The configs to evaluate. They may repeat.

        Returns:
            The graph's row, and the (configs,) requested scores.
        """
        uses_prior = bool(search_prior) and graph.kind == "layout"
        submission_uses_prior = is_genetic_search(graph.collection)

        @functools.cache
        def model_scores(with_prior: bool) -> np.ndarray:
            if with_prior and not takes_search_prior(model):  # Its `predict` may be slow, and runs once.
                return with_search_prior(graph, model_scores(False))
            return scores_of(model, graph, with_prior)

        def tau_of(scores: np.ndarray) -> float:
            return graph_submitted_tau(graph, scores, indices)

        scores = model_scores(uses_prior)
        row = cls.of(graph, scores, indices, ScoreUncertainty.of(model, graph))
        row = replace(row, ranked="with the search prior" if submission_uses_prior else "without the search prior")
        if uses_prior:
            row = replace(row, plain_tau=tau_of(model_scores(False)))
        if uses_prior != submission_uses_prior:
            row = replace(row, kaggle_score=tau_of(model_scores(submission_uses_prior)))

        if isinstance(model, GatedPredictor):
            share = model.network_share(graph)
            if share is not None:
                ungated_tau = row.submitted_tau if share == 1 else tau_of(scores_of(model.ungated(), graph, uses_prior))
                row = replace(row, network_share=share, ungated_tau=ungated_tau)
        return row, scores

    @classmethod
    def mean(cls, rows: list[Self]) -> Self:
        """Average the rows of several graphs, each with the same weight.

        Args:
            rows: One or more rows of the same `group`.

        Returns:
            A row named "mean".
        """
        first = rows[0]
        ks = list(first.slowdown)
        rows_by_program: dict[str | None, list[Self]] = {}
        for row in rows:
            rows_by_program.setdefault(row.program, []).append(row)

        def mean_slowdown(some_rows: list[Self], k: int) -> float:
            return defined_mean(row.slowdown[k] for row in some_rows)

        return cls(
            name="mean",
            collection=first.collection,
            kind=first.kind,
            label_source=first.label_source,
            configs=round(defined_mean(row.configs for row in rows)),
            tau=defined_mean(row.tau for row in rows),
            pair_accuracy=defined_mean(row.pair_accuracy for row in rows),
            slowdown={k: mean_slowdown(rows, k) for k in ks},
            random_slowdown={k: defined_mean(row.random_slowdown[k] for row in rows) for k in ks},
            default_slowdown=defined_mean(row.default_slowdown for row in rows),
            submitted_tau=defined_mean(row.submitted_tau for row in rows),
            submitted_slowdown=defined_mean(row.submitted_slowdown for row in rows),
            slowdown_by_program={
                k: defined_mean(mean_slowdown(program_rows, k) for program_rows in rows_by_program.values()) for k in ks
            },
            plain_tau=defined_mean(row.plain_tau for row in rows),
            kaggle_score=defined_mean(row.kaggle_score for row in rows),
            shortlist_slowdown={k: defined_mean(row.shortlist_slowdown[k] for row in rows) for k in ks},
            tau_lost={band: defined_mean(row.tau_lost[band] for row in rows) for band in first.tau_lost},
            network_share=optional_mean(row.network_share for row in rows),
            ungated_tau=optional_mean(row.ungated_tau for row in rows),
            ranked=first.ranked,
            graphs=len(rows),
            undefined_taus=sum(row.undefined_taus for row in rows),
        )

    @property
    def group(self) -> tuple[str, Kind, str]:
        """The collection, kind and label source. Only rows that share all three are averaged or compared."""
        return self.collection, self.kind, self.label_source

    @property
    def kaggle_metric(self) -> float:
        """Kaggle's metric of the requested scores. `kaggle_score` is that of a default submission's scores."""
        return _kaggle_metric(self.kind, self.submitted_tau, self.submitted_slowdown)

    @property
    def is_gated(self) -> bool:
        """Whether a gate gave the network less than its full weight."""
        return self.network_share is not None and self.network_share < _OPEN_GATE_SHARE

    def to_dict(self) -> dict[str, Any]:
        """Return the public fields by name."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def defined_mean(values: Iterable[float]) -> float:
    """Return the mean of the values that are not NaN.

    Args:
        values: One metric of several graphs.

    Returns:
        The mean, or NaN if no value is defined.
    """
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan


def optional_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of a metric that only some graphs have.

    Args:
        values: The metric of several graphs, with None for a graph that was scored without a gate.

    Returns:
        The mean of the defined values, or None if all are None.
    """
    present = [value for value in values if value is not None]
    return defined_mean(present) if present else None


def _kaggle_metric(kind: Kind, tau: float, top_5_slowdown: float) -> float:
    return tau if kind == "layout" else 1 - top_5_slowdown


def _default_runtime(graph: Graph) -> float:
    """Return the runtime of the compiler's default config in the unit of `graph.runtimes`, or NaN if it is unknown."""
    if isinstance(graph, TileGraph) and graph.normalizers.max() > 1:
        return 1.0  # These runtimes are already divided by the default's.
    return math.nan if graph.default_config is None else graph.runtimes[graph.default_config]
