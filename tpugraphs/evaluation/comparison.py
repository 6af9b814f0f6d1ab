"""Several models on the same graphs, each paired with the first."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tpugraphs._base.atomic import PathLike
from tpugraphs._base.display import Displayed, Table, counted, number, some_names
from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.evaluation.evaluate import evaluate_each
from tpugraphs.evaluation.predictors import Predictor
from tpugraphs.evaluation.report import GATE_HEADERS, GATE_NOTE, Report, Result, gate_cells
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph, Indices, Kind

if TYPE_CHECKING:
    import pyarrow as pa

_CONFIDENCE = 0.95
_MEASURES: dict[Kind, str] = {"layout": "submitted tau", "tile": "1 - top-5 slowdown"}


@dataclass(frozen=True)
class Difference:
    """One model on one collection, by Kaggle's measure, in which higher is better."""

    model: str
    collection: str
    kind: Kind
    label_source: str
    graphs: int
    score: float
    difference: float  # the mean over the graphs, of its score less the first model's
    low: float  # the 95% interval of that mean, or NaN with one program
    high: float
    wins: int
    losses: int
    network_share: float | None  # as in the model's report on this collection
    ungated_tau: float | None


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """What `compare` found. Print it, or read `differences`, and each model's report in `reports`."""

    reports: dict[str, Report]
    differences: list[Difference]

    @property
    def notes(self) -> list[str]:
        return [f"{name}: {note}" for name, report in self.reports.items() for note in report.notes]

    def to_dict(self) -> dict[str, Any]:
        return {"differences": [asdict(row) for row in self.differences], "notes": self.notes}

    def to_arrow(self) -> "pa.Table":
        """One row for each model and collection."""
        import pyarrow as pa

        return pa.Table.from_pylist([asdict(row) for row in self.differences])

    def _tables(self) -> list[Table]:
        groups: dict[tuple[str, Kind, str], list[Difference]] = {}
        for row in self.differences:
            groups.setdefault((row.collection, row.kind, row.label_source), []).append(row)
        method = "Differences are from the first model, graph by graph. The interval counts each program once."
        with_prior = [name for name, report in self.reports.items() if report.search_prior]
        scores = f"With the search prior: {', '.join(with_prior)}." if with_prior else "All scores are plain ones."
        results = (result for report in self.reports.values() for result in report.graphs)
        held_back = {_group(result) for result in results if result.is_held_back}
        tables = [_table(rows, shows_gate=group in held_back) for group, rows in groups.items()]
        notes = [scores, GATE_NOTE] if held_back else [scores]
        return [*tables, Table(method, notes=notes + self.notes)]


def _table(rows: list[Difference], shows_gate: bool) -> Table:
    first = rows[0]
    headers = ["model", _MEASURES[first.kind], "difference", "95% interval", "wins", "losses"]
    cells: list[tuple[str, ...]] = [(first.model, number(first.score), "", "", "", "")]
    for row in rows[1:]:
        interval = "needs 2 programs" if math.isnan(row.low) else f"{row.low:+.3f} to {row.high:+.3f}"
        difference = number(row.difference, "+.3f")
        cells.append((row.model, number(row.score), difference, interval, str(row.wins), str(row.losses)))
    if shows_gate:
        headers += GATE_HEADERS
        cells = [own + gate_cells(row.network_share, row.ungated_tau) for own, row in zip(cells, rows, strict=True)]
    title = f"{first.collection}: {counted(first.graphs, 'graph')}, labels {LABEL_SOURCES[first.label_source]}"
    return Table(title, headers, cells)


def compare(
    models: Mapping[str, Predictor | Report] | Sequence[Predictor | Report],
    graphs: Iterable[Graph] | Graph | None = None,
    *,
    search_prior: bool = False,
    eval_indices: Mapping[str, Indices] | PathLike | None = None,
) -> Comparison:
    """Judge models on `graphs` as `evaluate` does, and pair each with the first.

    A report, such as one from `crossval`, may stand for a model. With reports alone, `graphs` is not needed.
    """
    if isinstance(models, list | tuple):
        models = {f"model {position}": model for position, model in enumerate(models, 1)}
    if not isinstance(models, Mapping):
        raise wrong_kind("models or reports, in a dict by name or in a list", models)
    if len(models) < 2:
        raise InputError(f"a comparison needs at least 2 models, not {len(models)}")
    fresh: list[Report] = []
    if predictors := [model for model in models.values() if not isinstance(model, Report)]:
        if graphs is None:
            raise InputError("models need graphs to be compared on; only reports need none")
        fresh = evaluate_each(predictors, graphs, search_prior, eval_indices)
    reports = {str(name): model if isinstance(model, Report) else fresh.pop(0) for name, model in models.items()}
    results = {name: sorted(report.graphs, key=_identity) for name, report in reports.items()}
    _check_same_graphs(results)
    baseline = next(iter(results.values()))
    differences = []
    for group in dict.fromkeys(_group(result) for result in baseline):
        for name, own in results.items():
            pairs = [pair for pair in zip(own, baseline, strict=True) if _group(pair[1]) == group]
            differences.append(_difference(name, pairs))
    return Comparison(reports, differences)


def _group(result: Result) -> tuple[str, str, str]:
    return result.collection, result.kind, result.label_source


def _identity(result: Result) -> tuple[tuple[str, str, str], str, int]:
    return _group(result), result.name, result.configs


def _check_same_graphs(results: dict[str, list[Result]]) -> None:
    (first, expected), *others = ((name, list(map(_identity, own))) for name, own in results.items())
    for name, found in others:
        if found != expected:
            odd = sorted({graph for _, graph, _ in set(found) ^ set(expected)})
            cause = some_names(odd) or "one has a graph twice"
            raise InputError(f"{name} and {first} were not judged on the same graphs and configs: {cause}")


def _difference(model: str, pairs: list[tuple[Result, Result]]) -> Difference:
    mean = Result.mean([own for own, _ in pairs])
    pairs = [(own, base) for own, base in pairs if not math.isnan(own.measure - base.measure)]
    scores = np.array([own.measure for own, _ in pairs])
    gains = scores - [base.measure for _, base in pairs]
    score, gain = (float(values.mean()) if pairs else math.nan for values in (scores, gains))
    margin = _margin(gains, [str(own.program) for own, _ in pairs])
    return Difference(
        model=model,
        collection=mean.collection,
        kind=mean.kind,
        label_source=mean.label_source,
        graphs=len(pairs),
        score=score,
        difference=gain,
        low=gain - margin,
        high=gain + margin,
        wins=int((gains > 0).sum()),
        losses=int((gains < 0).sum()),
        network_share=mean.network_share,
        ungated_tau=mean.ungated_tau,
    )


def _margin(gains: np.ndarray, programs: list[str]) -> float:
    """Half of Student's interval for the mean. A program's kernels move together, so errors are summed by program.

    >>> round(_margin(np.array([1.0, 2.0, 3.0]), ["a", "b", "c"]), 3)
    2.484
    """
    from scipy.stats import t

    count = len(set(programs))
    if count < 2:
        return math.nan
    errors = np.bincount(np.unique(programs, return_inverse=True)[1], gains - gains.mean())
    standard_error = math.sqrt(count / (count - 1) * (errors @ errors)) / len(gains)
    return float(t.ppf((1 + _CONFIDENCE) / 2, count - 1) * standard_error)
