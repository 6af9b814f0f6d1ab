"""The command that ranks configs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import tpugraphs as tg
from tpugraphs._base.display import Table, counted, duration, percent, some_names
from tpugraphs.cli.imports import Imports
from tpugraphs.cli.options import (
    Candidates,
    Data,
    Json,
    Models,
    SearchPrior,
    Seed,
    SkipBad,
    Split,
    TableFile,
    Target,
    Trips,
    emit,
    trips_of,
)

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

# Scores this close are printed alike.
_TIE = 5e-6
_SECONDS, _MEASURED, _RELATIVE = "seconds", "measurements' unit", "relative"
_COLUMNS = {_SECONDS: "predicted_seconds", _MEASURED: "predicted_runtime", _RELATIVE: "relative_runtime"}


@dataclass(frozen=True)
class Runtimes:
    """What a model predicts for each config: in the unit of its measurements, or else in seconds, or where a loop's
    trips are unknown as a multiple of the time of the config `relative_to`."""

    values: "np.ndarray"
    unit: str
    relative_to: int | None = None

    @classmethod
    def of(cls, model: "tg.CostModel", graph: "tg.Graph", plain_scores: "np.ndarray | None") -> "Runtimes | None":
        """With the `plain_scores` at hand, a graph without measurements need not be scored again."""
        import numpy as np

        if not model.has_scale(graph):
            return None
        if model.measurements(graph):
            return cls(model.predict_runtime(graph), _MEASURED)
        if not model.gives_seconds(graph):
            return None
        scores = model.predict(graph) if plain_scores is None else plain_scores
        if model.gives_runtime(graph):
            return cls(model.in_seconds(graph, scores), _SECONDS)
        reference = int(tg.ranking(graph, scores)[0]) if graph.default_config is None else graph.default_config
        return cls(np.exp(scores - scores[reference]), _RELATIVE, reference)

    def facts(self, index: int) -> dict[str, float]:
        return {"relative_runtime" if self.unit == _RELATIVE else "predicted_runtime": float(self.values[index])}


def _shown(row: dict[str, Any], unit: str | None) -> str:
    if row["relative_runtime"] is not None:
        return f"{row['relative_runtime']:.4f}x"
    runtime = row["predicted_runtime"]
    return "-" if runtime is None else duration(runtime) if unit == _SECONDS else f"{runtime:.5g}"


def _order(graph: "tg.Graph", scores: "np.ndarray") -> "np.ndarray":
    """Among equal scores, forcing nothing is the best advice. With labels, the order stays the one that is judged."""
    import numpy as np

    order = tg.ranking(graph, scores)
    return order if graph.labelled else order[np.lexsort((order != graph.default_config, scores[order]))]


def best_configs(
    model: "tg.CostModel",
    graph: "tg.Graph",
    scores: "np.ndarray",
    top: int,
    search_prior: bool = False,
    predicted: Runtimes | None = None,
) -> tuple[Table, dict[str, Any]]:
    """The shortlist for the model's `scores`."""
    from tpugraphs.evaluation.shortlist import Belief, picks
    from tpugraphs.graph.description import changes, differences

    listed = picks(graph, scores, top, Belief.of(model, graph)).tolist()
    best: list[dict[str, Any]] = [
        {
            "config": index,
            "score": float(scores[index]),
            "predicted_runtime": None,
            "relative_runtime": None,
            "slowdown": float(graph.runtimes[index] / graph.runtimes.min() - 1) if graph.labelled else None,
            "sets": changes(graph, index),
            "apart": apart,
        }
        | (predicted.facts(index) if predicted else {})
        for index, apart in zip(listed, differences(graph, listed), strict=True)
    ]
    columns = {"config": [row["config"] for row in best], "score": [f"{row['score']:.5f}" for row in best]}
    if predicted:
        columns["relative time" if predicted.unit == _RELATIVE else "predicted"] = [
            _shown(row, predicted.unit) for row in best
        ]
    if graph.labelled:
        columns["slowdown"] = [percent(row["slowdown"]) for row in best]
    if graph.kind == "tile" or len(best) == 1:
        sets = "sets" if graph.default_config is None or graph.kind == "tile" else "changes from the default"
        columns[sets] = [row["sets"] for row in best]
    else:
        is_default = [graph.default_config is not None and row["sets"] == "none" for row in best]
        columns["set apart by"] = [
            "the compiler's default" if default else row["apart"] for row, default in zip(best, is_default, strict=True)
        ]
    title = (
        f"{graph.name}: a shortlist of {len(best):,} of {counted(graph.num_configs, 'config')}"
        + ", with the search prior" * search_prior
    )
    facts = {"name": graph.name, "configs": graph.num_configs, "search_prior": search_prior, "best": best}
    facts |= {
        "runtime_unit": predicted.unit if predicted and predicted.unit != _RELATIVE else None,
        "relative_to": predicted and predicted.relative_to,
        "loops_counted_once": graph.program.unknown_loops,
    }
    notes = _notes(graph, scores, model.has_scale(graph)) + _runtime_notes(graph, predicted)
    return Table(title, list(columns), list(zip(*columns.values(), strict=True)), notes), facts


def _runtime_notes(graph: "tg.Graph", predicted: Runtimes | None) -> list[str]:
    if not predicted:
        return []
    if predicted.unit == _MEASURED:
        return ["The predicted runtime is in the unit of this program's measurements."]
    if predicted.unit == _SECONDS:
        return ["The predicted runtime is an estimate for one core of a TPU v3."]
    which = "the compiler's default" if predicted.relative_to == graph.default_config else "the best-scored"
    relative = f"The time is estimated for TPU v3, and relative to that of config {predicted.relative_to}, {which}."
    loops = some_names(graph.program.unknown_loops)
    return [relative, f"The scores guess the trips of the loops at {loops}; --trips gives them."]


def _notes(graph: "tg.Graph", scores: "np.ndarray", has_scale: bool) -> list[str]:
    from tpugraphs.graph.graphs import LABEL_SOURCES

    meaning = "estimates log runtime, up to a constant" if has_scale else "only orders the configs"
    notes = [f"A score {meaning}: lower is faster."]
    if graph.kind == "layout":
        notes.append("Measure them in this order: each is for the case that the model is wrong about those before it.")
    if (tied := int((scores <= scores.min() + _TIE).sum())) > 1:
        notes.append(f"{tied:,} configs tie for the best score.")
    if graph.default_config is not None:
        ahead = int((scores < scores[graph.default_config] - _TIE).sum())
        notes.append(f"The compiler's default is config {graph.default_config}; {ahead:,} score better than it.")
        if not ahead and not graph.labelled:
            notes.append("The model expects no gain. `tpugraphs tune` measures a JAX function, and may still find one.")
    if graph.labelled:
        notes.append(f"Slowdown is over the fastest config, with labels {LABEL_SOURCES[graph.label_source]}.")
    return notes


def _all_scores(graph: "tg.Graph", scores: "np.ndarray", predicted: Runtimes | None, named: bool) -> "pa.Table":
    """A row for each config, best first. Among several graphs, each row is `named`."""
    import pyarrow as pa

    order = _order(graph, scores)
    names = {"graph": graph.name, "collection": graph.collection} if named else {}
    columns = {key: pa.repeat(pa.scalar(value, pa.string()), len(order)) for key, value in names.items()}
    columns |= {"rank": range(1, len(order) + 1), "config": order, "score": scores[order]}
    if graph.labelled:
        columns["runtime"] = graph.runtimes[order]
    if predicted:
        columns[_COLUMNS[predicted.unit]] = predicted.values[order]
    return pa.table(columns)


def _overview(target: str, rankings: list[dict[str, Any]]) -> Table:
    rows = [
        (
            ranked["name"],
            ranked["collection"] or "-",
            f"{ranked['configs']:,}",
            _shown(ranked["best"][0], ranked["runtime_unit"]),
            percent(ranked["best"][0]["slowdown"]),
            ", ".join(str(row["config"]) for row in ranked["best"]),
        )
        for ranked in rankings
    ]
    headers = ("graph", "collection", "configs", "predicted", "top-1 slowdown", "shortlist")
    timed = [ranked for ranked in rankings if ranked["runtime_unit"] == _SECONDS]
    notes = ["The predicted runtime is an estimate for the best config, on one core of a TPU v3."] * bool(timed)
    if looping := [ranked["name"] for ranked in rankings if ranked["relative_to"] is not None]:
        notes.append(
            f"Loops have unknown trips in {some_names(looping)}, so there the time is relative to the default's, "
            "or without one to the best-scored config's; --trips gives them."
        )
    return Table(f"{target}: {counted(len(rows), 'graph')}", headers, rows, notes)


def rank(
    file: Target,
    models: Models = None,
    imports: Imports = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many configs to list.")] = 10,
    out: TableFile = None,
    data: Data = None,
    split: Split = None,
    skip_bad: SkipBad = False,
    search_prior: SearchPrior = False,
    trips: Trips = None,
    candidates: Candidates = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """List the configs worth measuring with their runtimes, or write all their scores. Many graphs get a row each."""
    import pyarrow as pa

    from tpugraphs._base.outputs import check_outputs
    from tpugraphs._base.progress import track
    from tpugraphs.cli.paths import Reading, files_of, files_of_runs, is_many
    from tpugraphs.data.export import check_table_path, write_table

    if out:
        check_table_path(out)
    with_trips = trips_of(trips)
    many_files = is_many(file)
    reading = Reading(files_of([file], data, split) if many_files else [Path(file)], skip_bad, candidates, seed)
    check_outputs([out], [*reading.files, *files_of_runs(models or ())])
    graphs: Reading | list[tg.Graph] = reading if many_files else list(reading)
    many = many_files or len(graphs) > 1
    model, rankings, tables = tg.load_model(*models or ()), [], []
    for graph in map(with_trips, track(graphs, "Ranking", len(graphs))):
        scores = model.predict(graph, search_prior)
        predicted = Runtimes.of(model, graph, None if search_prior else scores)
        shown, facts = best_configs(model, graph, scores, top, search_prior, predicted)
        rankings.append(facts | {"collection": graph.collection})
        if out:
            tables.append(_all_scores(graph, scores, predicted, named=many))
    if out:
        write_table(pa.concat_tables(tables, promote_options="permissive"), out)
    if many:
        emit(_overview(file, rankings), {"graphs": rankings, "skipped": reading.skipped}, as_json)
    else:
        emit(shown, rankings[0], as_json)
