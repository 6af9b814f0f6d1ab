"""One collection's validation table, beside the models that learn nothing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tpugraphs._base.display import Table, counted, number, percent, some_names
from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import track
from tpugraphs.data.collections import check_placed, is_searched
from tpugraphs.data.npz import read_npz
from tpugraphs.evaluation.eval_indices import EvalIndices
from tpugraphs.evaluation.evaluate import evaluate_each
from tpugraphs.evaluation.report import GATE_HEADERS, GATE_NOTE, Report, gate_cells
from tpugraphs.graph.graphs import KINDS, LABEL_SOURCES, Graph
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.kaggle.submission_csv import kind_of
from tpugraphs.model.cost_model import CostModel
from tpugraphs.training.starts import fresh
from tpugraphs.training.validation import SAMPLED_CONFIGS

_BASELINES = {"the physical model alone": "physical", "analytic": "analytic"}


def validation_table(model: CostModel, collection: str, files: list[Path], indices: Path, skip_bad: bool) -> str:
    """A layout graph is cut down as a test graph is: to the configs that the file `indices` lists, where it exists
    and fits, and else to a sample."""
    ensemble = model.ensembles[kind_of(collection)]
    models = {ensemble.arch + " (shipped)" * ensemble.shipped: model}
    models |= {name: _untrained(arch) for name, arch in _BASELINES.items()}
    listed = EvalIndices.of(indices) if indices.exists() else None
    graphs: list[Graph] = []
    notes: list[str] = []
    by_choice: dict[str, list[str]] = {}
    for graph in _labelled(files, collection, skip_bad, notes):
        if (chosen := _fitting(listed, graph, notes)) is not None:
            choice = f"the configs in {indices.name}"
        elif graph.kind == "layout" and graph.num_configs > SAMPLED_CONFIGS:
            choice, chosen = f"{SAMPLED_CONFIGS:,} sampled configs", sample_of(graph)
        else:
            choice, chosen = "all configs", np.arange(graph.num_configs)
        by_choice.setdefault(choice, []).append(graph.name)
        graphs.append(graph.select(chosen))
    if not graphs:
        return "\n".join([f"{collection}: there is no labelled validation graph", *notes])
    reports = evaluate_each(list(models.values()), graphs, False, None)
    judged = [f"Judged on {choice}: {some_names(names)}." for choice, names in by_choice.items()]
    return "\n".join([*map(str, _tables(dict(zip(models, reports, strict=True)))), *judged, *notes, *reports[0].notes])


def sample_of(graph: Graph) -> np.ndarray:
    """By their hashes, and never by their positions. The seed is not the one that breaks ties."""
    return np.argsort(config_hashes(graph, seed=1), kind="stable")[:SAMPLED_CONFIGS]


def _untrained(arch: str) -> CostModel:
    """As `train([], arch=arch)`, which under `torchrun` would wait for ranks that have ended."""
    return CostModel({kind: fresh(kind, arch) for kind in KINDS})


def _labelled(files: list[Path], collection: str, skip_bad: bool, notes: list[str]) -> Iterator[Graph]:
    for file in track(files, f"Validating {collection}", len(files)):
        try:
            graph = read_npz(file)
            check_placed(file, graph.kind)
        except InputError as error:
            if not skip_bad:
                raise InputError(f"{error}; --skip-bad validates without such files") from None
            notes.append(f"Skipped {error}.")
            continue
        if graph.labelled:
            yield graph
        else:
            notes.append(f"Left out for having no labels: {graph.name}.")


def _fitting(listed: EvalIndices | None, graph: Graph, notes: list[str]) -> np.ndarray | None:
    try:
        return listed.for_graph(graph) if listed else None
    except InputError as error:
        notes.append(f"The indices do not fit: {error}.")
        return None


def _tables(reports: dict[str, Report]) -> list[Table]:
    """One for each source of labels. As in the paper, slowdowns are averaged within each program first."""
    tables = []
    for means in zip(*(report.collections for report in reports.values()), strict=True):
        first = means[0]
        title = f"{first.collection}: {counted(first.graphs, 'validation graph')}, "
        title += f"labels {LABEL_SOURCES[first.label_source]}"
        headers = ("model", "plain tau", *(f"top-{k} slowdown" for k in first.slowdown), "Kaggle's measure")
        rows = [
            (name, number(mean.plain_tau), *map(percent, mean.slowdown_by_program.values()), number(mean.kaggle_score))
            for name, mean in zip(reports, means, strict=True)
        ]
        notes = ["Kaggle's measure is with the search prior, as the submission is."] * is_searched(first.collection)
        if first.is_held_back:
            headers += GATE_HEADERS
            rows = [row + gate_cells(it.network_share, it.ungated_tau) for row, it in zip(rows, means, strict=True)]
            notes.append(GATE_NOTE)
        tables.append(Table(title, headers, rows, notes))
    return tables
