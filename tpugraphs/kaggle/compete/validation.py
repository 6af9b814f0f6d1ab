"""One collection's validation table, which sets the trained ensemble beside the baselines that learn nothing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tpugraphs._base.display import Table, format_list, format_number, format_percent, pluralize
from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import track
from tpugraphs.data.collections import check_folder_kind, is_genetic_search
from tpugraphs.data.npz import read_npz
from tpugraphs.evaluation.eval_indices import EvalIndices
from tpugraphs.evaluation.evaluate import evaluate_each
from tpugraphs.evaluation.graph_metrics import GraphMetrics
from tpugraphs.evaluation.report_tables import GATE_HEADERS, GATE_NOTE, NO_PRIOR_TAU_HEADER, gate_cells
from tpugraphs.graph.graphs import KINDS, LABEL_SOURCES, Graph
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.kaggle.submission_csv import kind_of
from tpugraphs.model.cost_model import CostModel
from tpugraphs.training.starts import untrained_ensemble
from tpugraphs.training.validation import SAMPLED_CONFIGS

# Each baseline's label in the table, and its architecture.
_BASELINES = {"the analytical model alone": "physical", "analytic": "analytic"}


def validation_table(model: CostModel, collection: str, files: list[Path], indices_file: Path, skip_bad: bool) -> str:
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
        The table and its notes, as text.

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
        return "\n".join([f"{collection}: there is no labelled validation graph", *notes])

    reports = evaluate_each(list(models.values()), graphs)
    means_by_label_source = zip(*(report.collections for report in reports), strict=True)
    tables = [str(_table(list(models), means)) for means in means_by_label_source]
    subset_notes = [f"Evaluated on {subset}: {format_list(names)}." for subset, names in names_by_subset.items()]
    return "\n".join([*tables, *subset_notes, *notes, *reports[0].notes])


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


def _table(labels: list[str], means: tuple[GraphMetrics, ...]) -> Table:
    """Return a line for each model. As in the paper, slowdowns are averaged within each program first."""
    trained = means[0]
    top_k_headers = [f"top-{k} slowdown" for k in trained.slowdown]
    headers = ["model", NO_PRIOR_TAU_HEADER, *top_k_headers, "Kaggle's metric"]
    lines = [
        [
            label,
            format_number(mean.plain_tau),
            *map(format_percent, mean.slowdown_by_program.values()),
            format_number(mean.kaggle_score),
        ]
        for label, mean in zip(labels, means, strict=True)
    ]
    notes = []
    if is_genetic_search(trained.collection):
        notes.append("Kaggle's metric is with the search prior, as the submission is.")
    if trained.is_gated:
        headers += GATE_HEADERS
        for line, mean in zip(lines, means, strict=True):
            line.extend(gate_cells(mean.network_share, mean.ungated_tau))
        notes.append(GATE_NOTE)
    graphs = pluralize(trained.graphs, "validation graph")
    return Table(f"{trained.collection}: {graphs}, labels {LABEL_SOURCES[trained.label_source]}", headers, lines, notes)
