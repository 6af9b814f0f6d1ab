"""The metrics of each graph and each collection, beside a random pick and the compiler's default."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tpugraphs._base.display import Displayed, Table, counted, number, percent
from tpugraphs._base.progress import track
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.evaluation.metrics import (
    TILE_LENGTH,
    kendall_tau,
    ordered_pair_accuracy,
    sampled_ranks,
    submitted_places,
    tau_lost_by_gap,
    top_k_slowdown,
)
from tpugraphs.evaluation.option_effects import OptionEffects, effects_of
from tpugraphs.evaluation.option_fit import OptionSample
from tpugraphs.evaluation.predictors import (
    Gated,
    Predictor,
    how_ranked,
    scores_of,
    submits_with_prior,
    takes_search_prior,
)
from tpugraphs.evaluation.shortlist import Belief, picks
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph, Kind, LayoutGraph, TileGraph

if TYPE_CHECKING:
    import pyarrow as pa

# As in the dataset's paper.
TOP_K: dict[Kind, tuple[int, ...]] = {"layout": (1, 10, 100), "tile": (1, 5, 10)}
GATE_HEADERS = ("network share", "ungated tau")
GATE_NOTE = (
    "The gate leaves unfamiliar graphs to the analytical model. Network share is how far it lets the network count, "
    "and ungated tau is the submitted tau with the gate fully open: compare networks by that."
)
# A smaller share is printed as less than 1.00.
_OPEN_GATE = 0.995


@dataclass(frozen=True)
class Result:
    """The metrics of one graph, or their means over a collection. What is undefined is NaN."""

    name: str
    collection: str
    kind: Kind
    label_source: str
    configs: int
    tau: float  # tau-b of the scores
    pair_accuracy: float
    slowdown: dict[int, float]  # by k
    random_slowdown: dict[int, float]  # the mean over all picks of k configs
    default_slowdown: float  # of the compiler's own choice
    submitted_tau: float  # with ties in score broken, as in a submission
    submitted_slowdown: float  # of the five configs that a submission would list first
    slowdown_by_program: dict[int, float]  # averaged within each program first, as the paper does for tile
    plain_tau: float  # the submitted tau without the search prior
    kaggle_score: float  # the `measure` of the ranking that a submission would hold by default
    shortlist_slowdown: dict[int, float]  # by k, of the first k of `shortlist`
    tau_lost: dict[str, float]  # of the submitted tau, by the true gap of the misordered pairs
    network_share: float | None = None  # how far the gate lets the network count, from 0 to 1. None without a gate
    ungated_tau: float | None = None  # the submitted tau with the gate fully open. Likewise
    ranked: str = ""  # how that ranking was made, where a model made it
    program: str | None = None
    graphs: int = 1
    undefined_taus: int = 0
    # For plots: the ranks by runtime and by score of some configs, from 0 to 1.
    _ranks: np.ndarray | None = field(default=None, repr=False, compare=False)
    _options: OptionSample | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(
        cls, graph: Graph, scores: np.ndarray, indices: np.ndarray | slice = slice(None), belief: Belief | None = None
    ) -> Self:
        """`scores` has one value for each of the graph's configs. Only those at `indices` are judged."""
        options = OptionSample.of(graph, scores, indices) if isinstance(graph, LayoutGraph) else None
        places = submitted_places(graph, scores)[indices]
        scores, runtimes = scores[indices], graph.runtimes[indices]
        judged = graph if isinstance(indices, slice) else graph.select(indices)
        listed = runtimes[picks(judged, scores, max(TOP_K[graph.kind]), belief or Belief())]
        default = math.nan if graph.default_config is None else graph.runtimes[graph.default_config]
        if isinstance(graph, TileGraph) and graph.normalizers.max() > 1:
            default = 1.0
        tau = kendall_tau(scores, runtimes)
        slowdown = {k: top_k_slowdown(scores, runtimes, k) for k in TOP_K[graph.kind]}
        submitted_tau, submitted_slowdown = kendall_tau(places, runtimes), top_k_slowdown(places, runtimes, TILE_LENGTH)
        return cls(
            name=graph.name,
            collection=graph.collection or graph.kind,
            kind=graph.kind,
            label_source=graph.label_source,
            configs=len(scores),
            tau=tau,
            pair_accuracy=ordered_pair_accuracy(scores, runtimes),
            slowdown=slowdown,
            random_slowdown={k: top_k_slowdown(np.zeros(len(scores)), runtimes, k) for k in TOP_K[graph.kind]},
            default_slowdown=float(default / runtimes.min() - 1),
            submitted_tau=submitted_tau,
            submitted_slowdown=submitted_slowdown,
            slowdown_by_program=slowdown,
            plain_tau=submitted_tau,
            kaggle_score=_measure(graph.kind, submitted_tau, submitted_slowdown),
            shortlist_slowdown={k: float(listed[:k].min() / runtimes.min() - 1) for k in slowdown},
            tau_lost=tau_lost_by_gap(places, runtimes),
            program=graph.program_name,
            undefined_taus=int(math.isnan(tau)),
            _ranks=sampled_ranks(scores, runtimes),
            _options=options,
        )

    @classmethod
    def of_model(
        cls, model: Predictor, graph: Graph, search_prior: bool, indices: np.ndarray | slice = slice(None)
    ) -> tuple[Self, np.ndarray]:
        """The result of the scores that were asked for, and those scores. The plain ones and those that a submission
        would use are judged beside them, and so are those with the gate open."""
        asked = bool(search_prior) and graph.kind == "layout" and takes_search_prior(model)
        submitted = graph.kind == "layout" and submits_with_prior(model, graph.collection)
        scores = scores_of(model, graph, asked)
        result = replace(
            cls.of(graph, scores, indices, Belief.of(model, graph)), ranked=how_ranked(model, graph.collection)
        )

        def submitted_tau_of(predictor: Predictor, with_prior: bool) -> float:
            places = submitted_places(graph, scores_of(predictor, graph, with_prior))
            return kendall_tau(places[indices], graph.runtimes[indices])

        if isinstance(model, Gated) and (share := model.network_share(graph)) is not None:
            ungated_tau = result.submitted_tau if share == 1 else submitted_tau_of(model.ungated(), asked)
            result = replace(result, network_share=share, ungated_tau=ungated_tau)
        if not asked and not submitted:
            return result, scores
        taus = {asked: result.submitted_tau, not asked: submitted_tau_of(model, not asked)}
        return replace(result, plain_tau=taus[False], kaggle_score=taus[submitted]), scores

    @property
    def measure(self) -> float:
        """Kaggle's measure of the scores that were asked for."""
        return _measure(self.kind, self.submitted_tau, self.submitted_slowdown)

    @property
    def is_held_back(self) -> bool:
        """Whether a gate kept the network from counting in full."""
        return self.network_share is not None and self.network_share < _OPEN_GATE

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    @classmethod
    def mean(cls, results: list[Self]) -> Self:
        first = results[0]
        programs: dict[str | None, list[Self]] = {}
        for result in results:
            programs.setdefault(result.program, []).append(result)
        return cls(
            name="mean",
            collection=first.collection,
            kind=first.kind,
            label_source=first.label_source,
            configs=round(_mean(result.configs for result in results)),
            tau=_mean(result.tau for result in results),
            pair_accuracy=_mean(result.pair_accuracy for result in results),
            slowdown={k: _mean(result.slowdown[k] for result in results) for k in first.slowdown},
            random_slowdown={k: _mean(result.random_slowdown[k] for result in results) for k in first.slowdown},
            default_slowdown=_mean(result.default_slowdown for result in results),
            submitted_tau=_mean(result.submitted_tau for result in results),
            submitted_slowdown=_mean(result.submitted_slowdown for result in results),
            slowdown_by_program={
                k: _mean(_mean(result.slowdown[k] for result in program) for program in programs.values())
                for k in first.slowdown
            },
            plain_tau=_mean(result.plain_tau for result in results),
            kaggle_score=_mean(result.kaggle_score for result in results),
            shortlist_slowdown={k: _mean(result.shortlist_slowdown[k] for result in results) for k in first.slowdown},
            tau_lost={gap: _mean(result.tau_lost[gap] for result in results) for gap in first.tau_lost},
            network_share=_gated_mean(result.network_share for result in results),
            ungated_tau=_gated_mean(result.ungated_tau for result in results),
            ranked=first.ranked,
            graphs=len(results),
            undefined_taus=sum(result.undefined_taus for result in results),
        )


def _measure(kind: Kind, submitted_tau: float, submitted_slowdown: float) -> float:
    return submitted_tau if kind == "layout" else 1 - submitted_slowdown


def _mean(values: Iterable[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan


def _gated_mean(values: Iterable[float | None]) -> float | None:
    """Over the graphs that a model with a gate scored."""
    gated = [value for value in values if value is not None]
    return _mean(gated) if gated else None


def gate_cells(network_share: float | None, ungated_tau: float | None) -> tuple[str, str]:
    """A table's cells under `GATE_HEADERS`.

    Args:
        network_share: From 0 to 1, or None for a model with no gate.
        ungated_tau: The submitted tau with the gate fully open, or None likewise.
    """
    return number(network_share, ".2f", "-"), number(ungated_tau, missing="-")


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    """What `evaluate` found. Print it, or read `graphs`, `collections`, `submitted_tau` and `kaggle_score`."""

    graphs: list[Result]
    search_prior: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def collections(self) -> list[Result]:
        """The means for each collection. Labels from different sources are never averaged together."""
        return [Result.mean(results) for results in self._groups()]

    @property
    def tau(self) -> float:
        """The mean of tau-b, over the graphs on which it is defined."""
        return _mean(result.tau for result in self.graphs)

    @property
    def submitted_tau(self) -> float:
        """The mean tau of the rankings that would be submitted, which ties in score do not lift."""
        return _mean(result.submitted_tau for result in self.graphs)

    @property
    def network_share(self) -> float | None:
        """How far the gate lets the network count, from 0 to 1, as a mean over the graphs. None without a gate."""
        return _gated_mean(result.network_share for result in self.graphs)

    @property
    def ungated_tau(self) -> float | None:
        """`submitted_tau` with the gate fully open. None without a gate."""
        return _gated_mean(result.ungated_tau for result in self.graphs)

    @property
    def kaggle_score(self) -> float:
        """The mean of tau (layout) and 1 - top-5 slowdown (tile) over Kaggle's collections here, as a submission
        would rank them by default: with the search prior on the `default` ones, whatever `search_prior` is."""
        return _mean(mean.kaggle_score for mean in self._kaggle_parts())

    @cached_property
    def option_effects(self) -> OptionEffects:
        """For the layout graphs, each option's measured effect beside the predicted one, worst miss first."""
        effects = [
            effect
            for result in track(self.graphs, "Fitting options", len(self.graphs))
            if result._options
            for effect in effects_of(result._options, result.name, result.collection, result.label_source)
        ]
        return OptionEffects(sorted(effects, key=lambda effect: -abs(effect.miss)))

    def _kaggle_parts(self) -> list[Result]:
        parts = [mean for mean in self.collections if mean.collection in KAGGLE_COLLECTIONS]
        return [part for part in parts if not math.isnan(part.kaggle_score)]

    def _groups(self) -> list[list[Result]]:
        groups: dict[tuple[str, str, str], list[Result]] = {}
        for result in self.graphs:
            groups.setdefault((result.collection, result.kind, result.label_source), []).append(result)
        return list(groups.values())

    def to_dict(self) -> dict[str, Any]:
        return {
            "graphs": [result.to_dict() for result in self.graphs],
            "collections": [result.to_dict() for result in self.collections],
            "tau": self.tau,
            "submitted_tau": self.submitted_tau,
            "network_share": self.network_share,
            "ungated_tau": self.ungated_tau,
            "kaggle_score": self.kaggle_score,
            "kaggle_collections": len(self._kaggle_parts()),
            "search_prior": self.search_prior,
            "notes": self.notes,
        }

    def to_arrow(self) -> "pa.Table":
        """One row for each graph."""
        import pyarrow as pa

        ks = sorted({k for result in self.graphs for k in result.slowdown})
        names = ("name", "collection", "label_source", "configs", "tau", "pair_accuracy", "default_slowdown")
        columns = {name: [getattr(result, name) for result in self.graphs] for name in names}
        columns |= {f"top_{k}_slowdown": [result.slowdown.get(k) for result in self.graphs] for k in ks}
        columns["search_prior"] = [self.search_prior] * len(self.graphs)
        for name in ("submitted_tau", "submitted_slowdown", "program", "plain_tau", "kaggle_score"):
            columns[name] = [getattr(result, name) for result in self.graphs]
        columns |= {f"shortlist_{k}_slowdown": [result.shortlist_slowdown.get(k) for result in self.graphs] for k in ks}
        arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
        for name in ("network_share", "ungated_tau"):
            arrays[name] = pa.array([getattr(result, name) for result in self.graphs], pa.float64(), from_pandas=True)
        return pa.table(arrays)

    def _tables(self) -> list[Table]:
        tables = [self._table(results) for results in self._groups()]
        if parts := self._kaggle_parts():
            return [*tables, self._kaggle_table(parts)]
        return [*tables, Table(self.notes[0], notes=self.notes[1:])] if self.notes else tables

    def _kaggle_table(self, parts: list[Result]) -> Table:
        title = f"Kaggle's score: {self.kaggle_score:.3f}, over {len(parts)} of its 5 collections."
        rows = [
            (mean.collection, number(mean.kaggle_score), number(mean.plain_tau), mean.ranked)
            for mean in parts
            if mean.ranked
        ]
        return Table(title, ("collection", "Kaggle's measure", "plain tau", "`submit` ranks it"), rows, self.notes)

    def _table(self, results: list[Result]) -> Table:
        mean = Result.mean(results)
        shows_gate = any(result.is_held_back for result in results)
        rows = [
            (
                result.name,
                f"{result.configs:,}",
                number(result.submitted_tau),
                number(result.tau),
                number(result.pair_accuracy, missing="-"),
                *map(percent, (*result.slowdown.values(), result.default_slowdown)),
                *(gate_cells(result.network_share, result.ungated_tau) if shows_gate else ()),
            )
            for result in (*results, mean)[: len(results) + (len(results) > 1)]
        ]
        if mean.kind == "tile" and len(results) > 1:
            rows.append(("mean by program", "", "", "", "", *map(percent, mean.slowdown_by_program.values()), ""))
        rows.append(("(the shortlist)", "", "", "", "", *map(percent, mean.shortlist_slowdown.values()), ""))
        rows.append(
            ("(a random pick)", "", "0.000", "0.000", "0.500", *map(percent, mean.random_slowdown.values()), "")
        )
        scores = "with the search prior" if self.search_prior and mean.kind == "layout" else "plain scores"
        lost = ", ".join(f"{tau:.3f} at {gap}" for gap, tau in mean.tau_lost.items())
        notes = [f"Tau lost, by the true gap of the misordered pairs: {lost}."]
        if mean.undefined_taus:
            count = f"{mean.undefined_taus} of {counted(mean.graphs, 'graph')}"
            notes.append(f"Tau-b is undefined on {count}, where scores or runtimes all tie; its mean leaves them out.")
        if shows_gate:
            notes.append(GATE_NOTE)
        headers = (
            "graph",
            "configs",
            "submitted tau",
            "tau-b",
            "pairs",
            *(f"top-{k}" for k in mean.slowdown),
            "compiler default",
            *(GATE_HEADERS if shows_gate else ()),
        )
        return Table(f"{mean.collection}: labels {LABEL_SOURCES[mean.label_source]}, {scores}", headers, rows, notes)
