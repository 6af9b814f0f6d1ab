"""The report that `evaluate` returns: the metrics of each graph, with their means and exports."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from tpugraphs._base.display import BriefDisplay, Table
from tpugraphs._base.progress import track
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.evaluation.graph_metrics import GraphMetrics, defined_mean, optional_mean
from tpugraphs.evaluation.option_effects import OptionEffect, OptionEffects, fit_effects
from tpugraphs.evaluation.report_tables import GATE_HINT, GATE_NOTE, collection_table, gate_summary, kaggle_table

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, repr=False)
class Report(BriefDisplay):
    """How well a model ranks the configs of some graphs.

    A report prints as one table for each collection, with the headline metric, `submitted_tau`, and the top-k
    slowdowns. `with_details()` prints the other metrics too. `help(report.graphs[0])` defines the metrics of a row.

    Attributes:
        graphs: One row for each graph, in the order of evaluation.
        search_prior: Whether layout graphs were scored with the search prior.
        notes: Warnings, such as of graphs that the model was trained on, and the graphs that were skipped.
    """

    graphs: list[GraphMetrics]
    search_prior: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def collections(self) -> list[GraphMetrics]:
        """One row of means for each collection. Labels from different sources are never averaged together."""
        return [GraphMetrics.mean(rows) for rows in self._groups()]

    @property
    def tau(self) -> float:
        """The mean of Kendall's tau-b over the graphs on which it is defined. Tied scores raise it."""
        return defined_mean(row.tau for row in self.graphs)

    @property
    def submitted_tau(self) -> float:
        """The mean of Kendall's tau over the graphs, with tied scores broken as in a submission. From -1 to 1."""
        return defined_mean(row.submitted_tau for row in self.graphs)

    @property
    def network_share(self) -> float | None:
        """The mean weight that the gate gives the network, from 0 to 1. None for a model with no gate."""
        return optional_mean(row.network_share for row in self.graphs)

    @property
    def ungated_tau(self) -> float | None:
        """`submitted_tau` with the gate fully open, by which to compare networks. None for a model with no gate."""
        return optional_mean(row.ungated_tau for row in self.graphs)

    @property
    def kaggle_score(self) -> float:
        """The competition's score, over those of its five collections that are here, or NaN if none is.

        It is the mean of `submitted_tau` for the layout collections and 1 - top-5 slowdown for tile. Like a default
        submission it uses the search prior on the `default` collections, whatever `search_prior` is.
        """
        return defined_mean(mean.kaggle_score for mean in self._kaggle_collections())

    @cached_property
    def option_effects(self) -> OptionEffects:
        """Each layout option's measured effect beside the predicted one, worst miss first. Fitted on first use."""
        effects: list[OptionEffect] = []
        for row in track(self.graphs, "Fitting options", len(self.graphs)):
            if row._options:
                effects += fit_effects(row._options, row.name, row.collection, row.label_source)
        return OptionEffects(sorted(effects, key=lambda effect: -abs(effect.miss)))

    def to_dict(self) -> dict[str, Any]:
        """Return the rows, the means and the notes as built-in types. An undefined metric is NaN."""
        return {
            "graphs": [row.to_dict() for row in self.graphs],
            "collections": [mean.to_dict() for mean in self.collections],
            "tau": self.tau,
            "submitted_tau": self.submitted_tau,
            "network_share": self.network_share,
            "ungated_tau": self.ungated_tau,
            "kaggle_score": self.kaggle_score,
            "kaggle_collections": len(self._kaggle_collections()),
            "search_prior": self.search_prior,
            "notes": self.notes,
        }

    def to_arrow(self) -> "pa.Table":
        """Return an Arrow table with one row for each graph. An undefined metric is null."""
        import pyarrow as pa

        def columns_of(*names: str) -> dict[str, list[Any]]:
            return {name: [getattr(row, name) for row in self.graphs] for name in names}

        ks = sorted({k for row in self.graphs for k in row.slowdown})
        columns = columns_of("name", "collection", "label_source", "configs")
        columns |= columns_of("tau", "pair_accuracy", "default_slowdown")
        for k in ks:
            columns[f"top_{k}_slowdown"] = [row.slowdown.get(k) for row in self.graphs]
        columns["search_prior"] = [self.search_prior for _ in self.graphs]
        columns |= columns_of("submitted_tau", "submitted_slowdown", "program", "plain_tau", "kaggle_score")
        for k in ks:
            columns[f"shortlist_{k}_slowdown"] = [row.shortlist_slowdown.get(k) for row in self.graphs]

        # `from_pandas` turns NaN into null. The gate's columns state their type, as they may hold nothing but None.
        arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
        for name, values in columns_of("network_share", "ungated_tau").items():
            arrays[name] = pa.array(values, pa.float64(), from_pandas=True)
        return pa.table(arrays)

    @override
    def _tables(self) -> list[Table]:
        tables = [collection_table(rows, self.search_prior, self.shows_details) for rows in self._groups()]
        notes = list(self.notes)
        if any(row.is_gated for row in self.graphs):
            notes.append(GATE_NOTE if self.shows_details else f"{gate_summary(self.graphs)} {GATE_HINT}")
        kaggle_means = self._kaggle_collections()
        if kaggle_means:
            tables.append(kaggle_table(kaggle_means, self.kaggle_score, notes, self.shows_details))
        elif notes:
            tables.append(Table(notes[0], notes=notes[1:]))
        return tables

    def _kaggle_collections(self) -> list[GraphMetrics]:
        """Return the means of the collections that count in Kaggle's score."""
        means = [mean for mean in self.collections if mean.collection in KAGGLE_COLLECTIONS]
        return [mean for mean in means if not math.isnan(mean.kaggle_score)]

    def _groups(self) -> list[list[GraphMetrics]]:
        groups: dict[tuple[str, str, str], list[GraphMetrics]] = {}
        for row in self.graphs:
            groups.setdefault(row.group, []).append(row)
        return list(groups.values())
