"""A paired comparison of several models on the same graphs. The first model is the baseline."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import override

from tpugraphs._base.display import BriefDisplay, Table, format_list, format_number, pluralize
from tpugraphs._base.errors import InputError, wrong_type
from tpugraphs._base.paths import PathLike
from tpugraphs.evaluation.evaluate import evaluate_each
from tpugraphs.evaluation.graph_metrics import GraphMetrics
from tpugraphs.evaluation.predictors import Predictor
from tpugraphs.evaluation.report import Report
from tpugraphs.evaluation.report_tables import GATE_HEADERS, GATE_HINT, GATE_NOTE, gate_cells
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph, Indices, Kind

if TYPE_CHECKING:
    import pyarrow as pa

_CONFIDENCE = 0.95
_METRIC_HEADERS: dict[Kind, str] = {"layout": "submitted tau", "tile": "1 - top-5 slowdown"}


@dataclass(frozen=True)
class Difference:
    """How one model differs from the baseline on one collection.

    The metric is Kaggle's, in which higher is better: the submitted tau for layout, and 1 - top-5 slowdown for tile.

    Attributes:
        model: The model's name.
        collection: The graphs' collection or, if they have none, their kind.
        kind: "layout" or "tile".
        label_source: Where the runtimes come from: "measured", "estimated" or "simulated".
        graphs: How many graphs were paired. Those on which the metric is undefined are not.
        score: The model's mean metric over those graphs.
        difference: The mean of the model's metric minus the baseline's. It is 0 for the baseline itself.
        low: The lower end of the 95% confidence interval of `difference`, or NaN with only one program.
        high: The upper end of that interval.
        wins: On how many graphs the model beats the baseline.
        losses: On how many graphs the baseline beats the model.
        network_share: The mean weight that the model's gate gives its network, from 0 to 1. None with no gate.
        ungated_tau: The model's mean submitted tau with the gate fully open. None with no gate.
    """

    model: str
    collection: str
    kind: Kind
    label_source: str
    graphs: int
    score: float
    difference: float
    low: float
    high: float
    wins: int
    losses: int
    network_share: float | None
    ungated_tau: float | None


@dataclass(frozen=True, repr=False)
class Comparison(BriefDisplay):
    """The result of `compare`. It prints a table for each collection, and `with_details()` adds the gate's columns.

    Attributes:
        reports: Each model's full report, by the model's name.
        differences: One row for each collection and model. The baseline comes first in each collection.
    """

    reports: dict[str, Report]
    differences: list[Difference]

    @property
    def notes(self) -> list[str]:
        """The notes of all the reports, each after its model's name."""
        return [f"{name}: {note}" for name, report in self.reports.items() for note in report.notes]

    def to_dict(self) -> dict[str, Any]:
        """Return the differences and the notes as built-in types."""
        return {"differences": [asdict(row) for row in self.differences], "notes": self.notes}

    def to_arrow(self) -> "pa.Table":
        """Return an Arrow table with one row for each collection and model."""
        import pyarrow as pa

        return pa.Table.from_pylist([asdict(row) for row in self.differences])

    @override
    def _tables(self) -> list[Table]:
        groups: dict[tuple[str, Kind, str], list[Difference]] = {}
        for row in self.differences:
            groups.setdefault((row.collection, row.kind, row.label_source), []).append(row)
        gated_groups = {row.group for report in self.reports.values() for row in report.graphs if row.is_gated}
        tables = [
            _difference_table(rows, shows_gate=self.shows_details and group in gated_groups)
            for group, rows in groups.items()
        ]

        with_prior = [name for name, report in self.reports.items() if report.search_prior]
        if with_prior:
            notes = [f"With the search prior: {', '.join(with_prior)}."]
        else:
            notes = ["All scores are without the search prior."]
        if gated_groups and self.shows_details:
            notes.append(GATE_NOTE)
        elif gated_groups:
            notes.append(f"The gate leaves unfamiliar graphs to the analytical model. {GATE_HINT}")
        method = "Differences are from the first model, graph by graph. The interval counts each program once."
        return [*tables, Table(method, notes=notes + self.notes)]


def compare(
    models: Mapping[str, Predictor | Report] | Sequence[Predictor | Report],
    graphs: Iterable[Graph] | Graph | None = None,
    *,
    search_prior: bool = False,
    eval_indices: Mapping[str, Indices] | PathLike | None = None,
) -> Comparison:
    """Evaluate several models on the same graphs, and compare each with the first, graph by graph.

    The metric is Kaggle's: the submitted tau for layout, and 1 - top-5 slowdown for tile. The 95% interval is that of
    a paired t-test, clustered by program. It covers the choice of programs, and not the choice of training seeds.

    Args:
        models: Two or more models, in a dict by name or in a list, where they are named "model 1" and so on. A report
            from `evaluate` or `crossval` can take the place of a model.
        graphs: The labelled graphs on which to evaluate the models. Not needed if all of `models` are reports.
        search_prior: Whether to score layout graphs with the search prior. Reports are used as they are.
        eval_indices: The configs to evaluate by graph name, or a JSON file of them. Default: all configs.

    Returns:
        A comparison. Print it, or read the rows in `differences` and each model's report in `reports`.

    Raises:
        InputError: If there are fewer than two models, or they were not evaluated on the same graphs and configs.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> class Oracle:
        ...     def __init__(self, sign):
        ...         self.sign = sign
        ...
        ...     def predict(self, graph):
        ...         return self.sign * graph.runtimes
        >>> graphs = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")[:2]
        >>> comparison = tg.compare({"reversed": Oracle(-1), "perfect": Oracle(1)}, graphs)
        >>> row = comparison.differences[1]
        >>> row.model, row.wins, row.losses
        ('perfect', 2, 0)
    """
    if isinstance(models, list | tuple):
        models = {f"model {position}": model for position, model in enumerate(models, 1)}
    if not isinstance(models, Mapping):
        raise wrong_type("models or reports, in a dict by name or in a list", models)
    if len(models) < 2:
        raise InputError(f"a comparison needs at least 2 models, not {len(models)}")

    predictors = [model for model in models.values() if not isinstance(model, Report)]
    new_reports: list[Report] = []
    if predictors:
        if graphs is None:
            raise InputError("models need graphs to be compared on; only reports need none")
        new_reports = evaluate_each(predictors, graphs, search_prior, eval_indices)
    reports = {str(name): model if isinstance(model, Report) else new_reports.pop(0) for name, model in models.items()}
    return Comparison(reports, _differences(reports))


def _differences(reports: dict[str, Report]) -> list[Difference]:
    """Pair every report's graphs with those of the first report, collection by collection."""
    rows_by_model = {name: sorted(report.graphs, key=_pairing_key) for name, report in reports.items()}
    _check_same_graphs(rows_by_model)
    baseline_rows = next(iter(rows_by_model.values()))
    differences = []
    for group in dict.fromkeys(row.group for row in baseline_rows):
        baseline = [row for row in baseline_rows if row.group == group]
        for name, rows in rows_by_model.items():
            differences.append(_difference(name, [row for row in rows if row.group == group], baseline))
    return differences


def _pairing_key(row: GraphMetrics) -> tuple[tuple[str, str, str], str, int]:
    return row.group, row.name, row.configs


def _check_same_graphs(rows_by_model: dict[str, list[GraphMetrics]]) -> None:
    keys_by_model = {name: [_pairing_key(row) for row in rows] for name, rows in rows_by_model.items()}
    baseline_name, baseline_keys = next(iter(keys_by_model.items()))
    for name, keys in keys_by_model.items():
        if keys != baseline_keys:
            unpaired = sorted({graph_name for _, graph_name, _ in set(keys) ^ set(baseline_keys)})
            cause = format_list(unpaired) or "one has a graph twice"
            raise InputError(f"{name} and {baseline_name} were not evaluated on the same graphs and configs: {cause}")


def _difference(model: str, rows: list[GraphMetrics], baseline_rows: list[GraphMetrics]) -> Difference:
    """Compare one model's rows of a collection with the baseline's, which are in the same order."""
    mean = GraphMetrics.mean(rows)
    pairs = [
        (row, baseline)
        for row, baseline in zip(rows, baseline_rows, strict=True)
        if not math.isnan(row.kaggle_metric - baseline.kaggle_metric)
    ]
    metrics = np.array([row.kaggle_metric for row, _ in pairs])
    gains = metrics - [baseline.kaggle_metric for _, baseline in pairs]
    mean_gain = float(gains.mean()) if pairs else math.nan
    margin = _confidence_margin(gains, [str(row.program) for row, _ in pairs])
    return Difference(
        model=model,
        collection=mean.collection,
        kind=mean.kind,
        label_source=mean.label_source,
        graphs=len(pairs),
        score=float(metrics.mean()) if pairs else math.nan,
        difference=mean_gain,
        low=mean_gain - margin,
        high=mean_gain + margin,
        wins=int((gains > 0).sum()),
        losses=int((gains < 0).sum()),
        network_share=mean.network_share,
        ungated_tau=mean.ungated_tau,
    )


def _confidence_margin(gains: np.ndarray, programs: list[str]) -> float:
    """Return half the width of Student's t interval for the mean gain.

    The kernels of one program are correlated, so the standard error is clustered by program.

    >>> round(_confidence_margin(np.array([1.0, 2.0, 3.0]), ["a", "b", "c"]), 3)
    2.484
    """
    from scipy.stats import t

    clusters = len(set(programs))
    if clusters < 2:
        return math.nan
    _, cluster_of_graph = np.unique(programs, return_inverse=True)
    residuals = np.bincount(cluster_of_graph, gains - gains.mean())
    standard_error = math.sqrt(clusters / (clusters - 1) * (residuals @ residuals)) / len(gains)
    return float(t.ppf((1 + _CONFIDENCE) / 2, clusters - 1) * standard_error)


def _difference_table(rows: list[Difference], shows_gate: bool) -> Table:
    baseline = rows[0]
    headers = ["model", _METRIC_HEADERS[baseline.kind], "difference", "95% interval", "wins", "losses"]
    lines = [[baseline.model, format_number(baseline.score), "", "", "", ""]]
    for row in rows[1:]:
        interval = "needs 2 programs" if math.isnan(row.low) else f"{row.low:+.3f} to {row.high:+.3f}"
        difference = format_number(row.difference, "+.3f")
        lines.append([row.model, format_number(row.score), difference, interval, str(row.wins), str(row.losses)])
    if shows_gate:
        headers += GATE_HEADERS
        for line, row in zip(lines, rows, strict=True):
            line.extend(gate_cells(row.network_share, row.ungated_tau))
    title = (
        f"{baseline.collection}: {pluralize(baseline.graphs, 'graph')}, labels {LABEL_SOURCES[baseline.label_source]}"
    )
    return Table(title, headers, lines)
