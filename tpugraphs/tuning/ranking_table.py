"""A graph's shortlist with predicted runtimes, and the table of all its scores: what `tpugraphs rank` shows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from typing_extensions import override

from tpugraphs._base.display import Table, TableDisplay, format_duration, format_list, format_percent, pluralize
from tpugraphs.evaluation.shortlist import ScoreUncertainty, shortlist_from_scores
from tpugraphs.graph.description import describe_changes, describe_differences
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph
from tpugraphs.graph.ordering import ranking
from tpugraphs.model.cost_model import CostModel

RuntimeUnit = Literal["seconds", "measurements' unit", "relative"]

_ARROW_COLUMNS: dict[RuntimeUnit, str] = {
    "seconds": "predicted_seconds",
    "measurements' unit": "predicted_runtime",
    "relative": "relative_runtime",
}
# Scores this close print the same, and count as tied.
_TIE_TOLERANCE = 5e-6


@dataclass(frozen=True)
class PredictedRuntimes:
    """A model's predicted runtime for every config of a graph.

    Attributes:
        values: (configs,) the runtimes, in `unit`.
        unit: "measurements' unit" if the model has measurements of this program. Otherwise "seconds" on one TPU v3
            core or, if a loop's trip count is unknown, "relative": a multiple of the runtime of one config.
        relative_to: The index of that config, or None for the other units.
    """

    values: np.ndarray
    unit: RuntimeUnit
    relative_to: int | None = None


@dataclass(frozen=True)
class ShortlistEntry:
    """One config of a shortlist.

    Attributes:
        config: The config's index in the graph.
        score: Its score. Lower is faster.
        predicted_runtime: Its runtime in seconds or in the unit of the model's measurements, or None if unknown.
        relative_runtime: Its runtime as a multiple of a reference config's, where only that is known, or None.
        slowdown: How much slower it really is than the fastest config, as a fraction. None without labels.
        sets: What it sets, in words. For layout that is how it differs from the default, if the default is known.
        apart: What distinguishes it from the other configs of the shortlist, in words.
    """

    config: int
    score: float
    predicted_runtime: float | None
    relative_runtime: float | None
    slowdown: float | None
    sets: str
    apart: str


@dataclass(frozen=True, eq=False, repr=False)
class RankedConfigs(TableDisplay):
    """A model's ranking of one graph. It prints as the shortlist.

    Attributes:
        graph: The graph that was ranked.
        scores: (configs,) the model's scores. Lower is faster.
        has_scale: Whether differences in score estimate differences in log runtime.
        search_prior: Whether the scores use the search prior.
        runtimes: The predicted runtimes, which never use the search prior. None if the model predicts none.
        best: The shortlist, in the order in which to measure it.
    """

    graph: Graph
    scores: np.ndarray
    has_scale: bool
    search_prior: bool
    runtimes: PredictedRuntimes | None
    best: list[ShortlistEntry]

    def to_dict(self) -> dict[str, Any]:
        """Return the shortlist, and what is needed to read its runtimes, as built-in types."""
        runtimes = self.runtimes
        return {
            "name": self.graph.name,
            "configs": self.graph.num_configs,
            "search_prior": self.search_prior,
            "best": [asdict(entry) for entry in self.best],
            "runtime_unit": runtimes.unit if runtimes and runtimes.unit != "relative" else None,
            "relative_to": runtimes.relative_to if runtimes else None,
            "loops_counted_once": self.graph.program.unknown_loops,
        }

    def to_arrow(self, with_names: bool = False) -> pa.Table:
        """Return an Arrow table with one row for every config, best first.

        Args:
            with_names: Whether to add the columns `graph` and `collection`, so that tables can be concatenated.

        Returns:
            The columns `rank` (from 1), `config` and `score`; `runtime` if the graph has labels; and, by the unit of
            the predicted runtimes, `predicted_seconds`, `predicted_runtime` or `relative_runtime`.
        """
        graph = self.graph
        order = ranking(graph, self.scores)
        if not graph.labelled:
            # Among equal scores, forcing nothing is the best advice. With labels, the order stays the evaluated one.
            order = order[np.lexsort((order != graph.default_config, self.scores[order]))]

        columns: dict[str, Any] = {}
        if with_names:
            columns["graph"] = pa.repeat(pa.scalar(graph.name, pa.string()), len(order))
            columns["collection"] = pa.repeat(pa.scalar(graph.collection, pa.string()), len(order))
        columns |= {"rank": range(1, len(order) + 1), "config": order, "score": self.scores[order]}
        if graph.labelled:
            columns["runtime"] = graph.runtimes[order]
        if self.runtimes:
            columns[_ARROW_COLUMNS[self.runtimes.unit]] = self.runtimes.values[order]
        return pa.table(columns)

    @override
    def _tables(self) -> list[Table]:
        graph = self.graph
        columns = {
            "config": [str(entry.config) for entry in self.best],
            "score": [f"{entry.score:.5f}" for entry in self.best],
        }
        if self.runtimes:
            header = "relative time" if self.runtimes.unit == "relative" else "predicted"
            columns[header] = [_format_runtime(entry, self.runtimes.unit) for entry in self.best]
        if graph.labelled:
            columns["slowdown"] = [format_percent(entry.slowdown) for entry in self.best]
        columns |= self._description_column()

        title = f"{graph.name}: a shortlist of {len(self.best):,} of {pluralize(graph.num_configs, 'config')}"
        if self.search_prior:
            title += ", with the search prior"
        rows = list(zip(*columns.values(), strict=True))
        return [Table(title, list(columns), rows, self._score_notes() + self._runtime_notes())]

    def _description_column(self) -> dict[str, list[str]]:
        """Return the column that describes each config. Layout configs are long, so several show only what differs."""
        is_layout = self.graph.kind == "layout"
        has_default = self.graph.default_config is not None
        if is_layout and len(self.best) != 1:
            cells = [
                "the compiler's default" if has_default and entry.sets == "none" else entry.apart for entry in self.best
            ]
            return {"set apart by": cells}
        header = "changes from the default" if is_layout and has_default else "sets"
        return {header: [entry.sets for entry in self.best]}

    def _score_notes(self) -> list[str]:
        graph = self.graph
        meaning = "estimates log runtime, up to a constant" if self.has_scale else "only orders the configs"
        notes = [f"A score {meaning}: lower is faster."]
        if graph.kind == "layout":
            notes.append(
                "Measure them in this order: each is for the case that the model is wrong about those before it."
            )
        tied = int((self.scores <= self.scores.min() + _TIE_TOLERANCE).sum())
        if tied > 1:
            notes.append(f"{tied:,} configs tie for the best score.")
        if graph.default_config is not None:
            better = int((self.scores < self.scores[graph.default_config] - _TIE_TOLERANCE).sum())
            notes.append(f"The compiler's default is config {graph.default_config}; {better:,} score better than it.")
            if not better and not graph.labelled:
                notes.append(
                    "The model expects no gain. `tpugraphs tune` measures a JAX function, and may still find one."
                )
        if graph.labelled:
            notes.append(f"Slowdown is over the fastest config, with labels {LABEL_SOURCES[graph.label_source]}.")
        return notes

    def _runtime_notes(self) -> list[str]:
        if not self.runtimes:
            return []
        if self.runtimes.unit == "measurements' unit":
            return ["The predicted runtime is in the unit of this program's measurements."]
        if self.runtimes.unit == "seconds":
            return ["The predicted runtime is an estimate for one core of a TPU v3."]
        reference = self.runtimes.relative_to
        role = "the compiler's default" if reference == self.graph.default_config else "the best-scored"
        loops = format_list(self.graph.program.unknown_loops)
        return [
            f"The time is estimated for TPU v3, and relative to that of config {reference}, {role}.",
            f"The scores guess the trip counts of the loops at {loops}; --trips gives them.",
        ]


def rank_configs(model: CostModel, graph: Graph, top: int = 10, search_prior: bool = False) -> RankedConfigs:
    """Score a graph's configs, predict their runtimes and describe the shortlist.

    Args:
        model: A model from `load_model`, `train` or `ensemble`.
        graph: A graph with at least one config. It needs no labels.
        top: The length of the shortlist.
        search_prior: Whether to score with the search prior.

    Returns:
        The ranking. Print it for the shortlist, or call `to_arrow()` for every config.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")[0]
        >>> ranked = rank_configs(tg.load_model(), graph, top=3)
        >>> len(ranked.best), ranked.runtimes.unit
        (3, 'seconds')
    """
    scores = model.predict(graph, search_prior)
    runtimes = _predict_runtimes(model, graph, None if search_prior else scores)
    indices = shortlist_from_scores(graph, scores, top, ScoreUncertainty.of(model, graph)).tolist()
    is_relative = runtimes is not None and runtimes.unit == "relative"
    best = []
    for index, apart in zip(indices, describe_differences(graph, indices), strict=True):
        runtime = float(runtimes.values[index]) if runtimes else None
        entry = ShortlistEntry(
            config=index,
            score=float(scores[index]),
            predicted_runtime=None if is_relative else runtime,
            relative_runtime=runtime if is_relative else None,
            slowdown=float(graph.runtimes[index] / graph.runtimes.min() - 1) if graph.labelled else None,
            sets=describe_changes(graph, index),
            apart=apart,
        )
        best.append(entry)
    return RankedConfigs(graph, scores, model.has_scale(graph), search_prior, runtimes, best)


def overview_table(source: str, rankings: Sequence[dict[str, Any]]) -> Table:
    """Summarise the rankings of many graphs, one line each.

    Args:
        source: The collection, folder or file that the graphs came from, for the title.
        rankings: Each ranking's `to_dict()` with its graph's "collection" added, so that no graph need stay in memory.

    Returns:
        Each graph's shortlist, with the predicted runtime and the true slowdown of its first config.
    """
    rows = []
    for ranked in rankings:
        first = ShortlistEntry(**ranked["best"][0])
        runtime = _format_runtime(first, ranked["runtime_unit"])
        indices = ", ".join(str(entry["config"]) for entry in ranked["best"])
        configs = f"{ranked['configs']:,}"
        rows.append(
            (ranked["name"], ranked["collection"] or "-", configs, runtime, format_percent(first.slowdown), indices)
        )

    notes = []
    if any(ranked["runtime_unit"] == "seconds" for ranked in rankings):
        notes.append("The predicted runtime is an estimate for the best config, on one core of a TPU v3.")
    with_relative_times = [ranked["name"] for ranked in rankings if ranked["relative_to"] is not None]
    if with_relative_times:
        notes.append(
            f"Loops have unknown trip counts in {format_list(with_relative_times)}, so there the time is relative to "
            "the default's, or without one to the best-scored config's; --trips gives them."
        )
    headers = ("graph", "collection", "configs", "predicted", "top-1 slowdown", "shortlist")
    return Table(f"{source}: {pluralize(len(rows), 'graph')}", headers, rows, notes)


def _predict_runtimes(model: CostModel, graph: Graph, scores: np.ndarray | None) -> PredictedRuntimes | None:
    """Predict runtimes in the best unit that the model has. `scores` without the search prior save a second pass."""
    if not model.has_scale(graph):
        return None
    if model.measurements(graph):
        return PredictedRuntimes(model.predict_runtime(graph), "measurements' unit")
    if not model.gives_seconds(graph):
        return None
    if scores is None:
        scores = model.predict(graph)
    if model.gives_runtime(graph):
        return PredictedRuntimes(model.scores_to_seconds(graph, scores), "seconds")
    reference = int(ranking(graph, scores)[0]) if graph.default_config is None else graph.default_config
    return PredictedRuntimes(np.exp(scores - scores[reference]), "relative", reference)


def _format_runtime(entry: ShortlistEntry, unit: RuntimeUnit | None) -> str:
    if entry.relative_runtime is not None:
        return f"{entry.relative_runtime:.4f}x"
    if entry.predicted_runtime is None:
        return "-"
    return format_duration(entry.predicted_runtime) if unit == "seconds" else f"{entry.predicted_runtime:.5g}"
