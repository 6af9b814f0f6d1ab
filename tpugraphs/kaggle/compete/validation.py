"""One collection's validation table, which sets the trained ensemble beside the baselines that learn nothing."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

import numpy as np

from tpugraphs._base.display import Table, format_list, format_number, format_percent, pluralize
from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import track
from tpugraphs.data.collections import check_folder_kind, is_genetic_search
from tpugraphs.data.npz import read_npz
from tpugraphs.evaluation.eval_indices import EvalIndices
from tpugraphs.evaluation.evaluate import evaluate_each
from tpugraphs.evaluation.graph_metrics import GraphMetrics
from tpugraphs.evaluation.report_tables import GATE_HEADERS, GATE_NOTE, NO_PRIOR_TAU_HEADER, gate_cells, gate_summary
from tpugraphs.graph.graphs import KINDS, LABEL_SOURCES, Graph
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.kaggle.submission_csv import kind_of
from tpugraphs.model.cost_model import CostModel
from tpugraphs.training.starts import untrained_ensemble
from tpugraphs.training.validation_budget import TEST_CONFIGS

SAMPLED_CONFIGS = TEST_CONFIGS["layout"]
# Each baseline's label in the table, and its architecture.
_BASELINES = {"the analytical model alone": "physical", "a rule of thumb": "analytic"}


class CollectionValidation(TypedDict):
    """The texts on one collection's validation graphs.

    Attributes:
        warning: A sentence if a baseline does better than the model, and else empty.
        in_brief: A table of Kaggle's metric and the top-k slowdowns, with its notes.
        in_detail: The same with all other metrics.
    """

    warning: str
    in_brief: str
    in_detail: str


def validate_collection(
    model: CostModel, collection: str, files: list[Path], indices_file: Path, skip_bad: bool
) -> CollectionValidation:
    """Evaluate a model and the baselines on a collection's validation graphs.

    Each layout graph is first cut down to the size of a test graph: to the configs that `indices_file` lists for it,
    and else to a sample.

    Args:
        model: The collection's ensemble.
        collection: A name such as "layout:xla:default".
        files: The npz files of its valid split.
        indices_file: The TpuGraphs paper's index file. It need not exist, and indices that do not fit get a note.
        skip_bad: Whether to skip a file that cannot be read, with a note.

    Returns:
        The texts.

    Raises:
        InputError: If a file is bad and `skip_bad` is false.
    """
    ensemble = model.ensembles[kind_of(collection)]
    label = f"{ensemble.arch} (shipped)" if ensemble.shipped else ensemble.arch
    models = {label: model} | {name: _untrained_model(arch) for name, arch in _BASELINES.items()}
    eval_indices = EvalIndices.of(indices_file) if indices_file.exists() else None

    graphs = []
    notes: list[str] = []
    names_by_subset: dict[str, list[str]] = {}
    for graph in _labelled_graphs(files, collection, skip_bad, notes):
        subset, indices = _choose_configs(graph, eval_indices, notes)
        names_by_subset.setdefault(subset, []).append(graph.name)
        graphs.append(graph.select(indices))
    if not graphs:
        text = "\n".join([f"{collection}: there is no labelled validation graph", *notes])
        return CollectionValidation(warning="", in_brief=text, in_detail=text)

    reports = evaluate_each(list(models.values()), graphs, search_prior=is_genetic_search(collection))
    by_label_source = [
        dict(zip(models, means, strict=True)) for means in zip(*(report.collections for report in reports), strict=True)
    ]
    subset_notes = [f"Evaluated on {subset}: {format_list(names)}." for subset, names in names_by_subset.items()]
    notes += reports[0].notes
    brief_tables = [str(_table(means, shows_details=False)) for means in by_label_source]
    detailed_tables = [str(_table(means, shows_details=True)) for means in by_label_source]
    return CollectionValidation(
        warning=" ".join(filter(None, map(_warning, by_label_source))),
        in_brief="\n".join([*brief_tables, *notes]),
        in_detail="\n".join([*detailed_tables, *subset_notes, *notes]),
    )


def sample_configs(graph: Graph) -> np.ndarray:
    """Sample as many configs as a test graph has.

    Args:
        graph: The graph to sample from. The order of its configs does not matter, as they are chosen by their hashes.

    Returns:
        At most `SAMPLED_CONFIGS` config indices.
    """
    # Seed 0 breaks ties in a ranking, and the sample must be independent of that.
    return np.argsort(config_hashes(graph, seed=1), kind="stable")[:SAMPLED_CONFIGS]


def _untrained_model(arch: str) -> CostModel:
    """Return what `train([], arch=arch)` does. Under `torchrun`, that call would wait for ranks that have ended."""
    return CostModel({kind: untrained_ensemble(kind, arch) for kind in KINDS})


def _labelled_graphs(files: list[Path], collection: str, skip_bad: bool, notes: list[str]) -> Iterator[Graph]:
    """Yield the graphs that can be evaluated, and add a line to `notes` for each of the others."""
    for file in track(files, f"Validating {collection}", len(files)):
        try:
            graph = read_npz(file)
            check_folder_kind(file, graph.kind)
        except InputError as error:
            if not skip_bad:
                raise InputError(f"{error}; --skip-bad validates without such files") from None
            notes.append(f"Skipped {error}.")
            continue
        if graph.labelled:
            yield graph
        else:
            notes.append(f"Skipped for having no labels: {graph.name}.")


def _choose_configs(graph: Graph, eval_indices: EvalIndices | None, notes: list[str]) -> tuple[str, np.ndarray]:
    """Return the configs to evaluate, in words and as indices. Indices that do not fit add a line to `notes`."""
    if eval_indices:
        try:
            indices = eval_indices.for_graph(graph)
            if indices is not None:
                return f"the configs in {Path(eval_indices.source).name}", indices
        except InputError as error:
            notes.append(f"The indices do not fit: {error}.")
    if graph.kind == "layout" and graph.num_configs > SAMPLED_CONFIGS:
        return f"{SAMPLED_CONFIGS:,} sampled configs", sample_configs(graph)
    return "all configs", np.arange(graph.num_configs)


def _warning(means: dict[str, GraphMetrics]) -> str | None:
    """Say if the best baseline beats the model, which is the first, by as much as the table shows."""
    trained_label, *baseline_labels = means
    trained = means[trained_label]
    best_label = max(baseline_labels, key=lambda label: means[label].kaggle_score)
    best = means[best_label]
    if not round(trained.kaggle_score, 3) < round(best.kaggle_score, 3):
        return None
    metric = "tau" if trained.kind == "layout" else "1 - top-5 slowdown"
    return (
        f"Warning: on {trained.collection}, the submitted model is worse than a baseline. Its {metric} is "
        f"{trained.kaggle_score:.3f}, and that of {best_label} is {best.kaggle_score:.3f}, on "
        f"{pluralize(trained.graphs, 'validation graph')}."
    )


def _table(means: dict[str, GraphMetrics], shows_details: bool) -> Table:
    """Return a line for each model. The first is the trained one."""
    trained = next(iter(means.values()))
    headers = ["model", "tau", *(f"top-{k} slowdown" for k in trained.slowdown)]
    lines = [
        [label, format_number(mean.submitted_tau), *map(format_percent, mean.slowdown.values())]
        for label, mean in means.items()
    ]
    notes = []
    if shows_details:
        headers += ["Kaggle's metric", NO_PRIOR_TAU_HEADER]
        for line, mean in zip(lines, means.values(), strict=True):
            line += [format_number(mean.kaggle_score), format_number(mean.plain_tau)]
            if trained.kind == "tile":
                line += map(format_percent, mean.slowdown_by_program.values())
            if trained.is_gated:
                line += gate_cells(mean.network_share, mean.ungated_tau)
        if trained.kind == "tile":
            headers += [f"top-{k} by program" for k in trained.slowdown]
        if trained.is_gated:
            headers += GATE_HEADERS
            notes.append(GATE_NOTE)
    elif trained.is_gated:
        notes.append(gate_summary([trained]))
    graphs = pluralize(trained.graphs, "validation graph")
    return Table(f"{trained.collection}: {graphs}, labels {LABEL_SOURCES[trained.label_source]}", headers, lines, notes)
