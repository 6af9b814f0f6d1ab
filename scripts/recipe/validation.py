"""One collection's validation table, beside the models that learn nothing."""

from collections.abc import Iterator
from pathlib import Path

import tpugraphs as tg
from tpugraphs.display import Table, counted, number, percent, some_names
from tpugraphs.evaluation.eval_indices import EvalIndices
from tpugraphs.evaluation.report import Report, Result
from tpugraphs.graph.graphs import KINDS, LABEL_SOURCES
from tpugraphs.io.collections import is_searched
from tpugraphs.io.submission import kind_of
from tpugraphs.models.runs import Run
from tpugraphs.progress import track
from tpugraphs.training.starts import fresh

_BASELINES = {"the physical model alone": "physical", "analytic": "analytic"}


def validation_table(model: tg.CostModel, collection: str, files: list[Path], indices: Path, skip_bad: bool) -> str:
    """Graphs are judged on the configs that the file `indices` lists, where it exists and fits them."""
    ranker = model.run.rankers[kind_of(collection)]
    own = ranker.arch + " (shipped)" * ranker.shipped
    rows = {own: (model, False)}
    if is_searched(collection):
        rows[f"{own}, with the search prior"] = (model, True)
    rows |= {name: (_untrained(arch), False) for name, arch in _BASELINES.items()}

    listed = EvalIndices.of(indices) if indices.exists() else None
    results: dict[str, list[Result]] = {name: [] for name in rows}
    notes: list[str] = []
    sampled = []
    for graph in _labelled(files, collection, skip_bad, notes):
        chosen = _fitting(listed, graph, notes)
        sampled += list(chosen or ())
        for name, (scorer, search_prior) in rows.items():
            report = tg.evaluate(scorer, graph, search_prior=search_prior, eval_indices=chosen)
            results[name] += report.graphs
            notes += report.notes
    if others := [result.name for result in results[own] if result.name not in sampled]:
        notes.insert(0, f"Judged on all configs: {some_names(others)}.")
    if sampled:
        notes.insert(0, f"Judged on the configs in {indices.name}: {some_names(sampled)}.")
    tables = _tables(results) or [Table(f"{collection}: there is no labelled validation graph")]
    return "\n".join([*map(str, tables), *dict.fromkeys(notes)])


def _untrained(arch: str) -> tg.CostModel:
    """As `tg.train([], arch=arch)`, which under `torchrun` would wait for ranks that have ended."""
    return tg.CostModel(Run({kind: fresh(kind, arch) for kind in KINDS}))


def _labelled(files: list[Path], collection: str, skip_bad: bool, notes: list[str]) -> Iterator[tg.Graph]:
    for file in track(files, f"Validating {collection}", len(files)):
        try:
            graph = tg.load(file)
        except tg.InputError as error:
            if not skip_bad:
                raise tg.InputError(f"{error}; --skip-bad validates without such files") from None
            notes.append(f"Skipped {error}.")
            continue
        if graph.labelled:
            yield graph
        else:
            notes.append(f"Left out for having no labels: {graph.name}.")


def _fitting(listed: EvalIndices | None, graph: tg.Graph, notes: list[str]) -> dict[str, list[int]] | None:
    try:
        indices = listed.for_graph(graph) if listed else None
    except tg.InputError as error:
        notes.append(f"The indices do not fit: {error}.")
        return None
    return None if indices is None else {graph.name: indices.tolist()}


def _tables(results: dict[str, list[Result]]) -> list[Table]:
    """One for each source of labels. As in the paper, slowdowns are averaged within each program first."""
    tables = []
    for means in zip(*(Report(own).collections for own in results.values()), strict=True):
        first = means[0]
        title = f"{first.collection}: {counted(first.graphs, 'validation graph')}, "
        title += f"labels {LABEL_SOURCES[first.label_source]}"
        headers = ("model", "submitted tau", *(f"top-{k} slowdown" for k in first.slowdown), "Kaggle's measure")
        rows = [
            (
                name,
                number(mean.submitted_tau),
                *map(percent, mean.slowdown_by_program.values()),
                number(mean.measure),
            )
            for name, mean in zip(results, means, strict=True)
        ]
        tables.append(Table(title, headers, rows))
    return tables
