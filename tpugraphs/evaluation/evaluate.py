"""Evaluating any model that has `predict(graph)` on labelled graphs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized

import numpy as np

from tpugraphs._base.display import format_list
from tpugraphs._base.errors import InputError, check_flags, wrong_type
from tpugraphs._base.paths import PathLike
from tpugraphs._base.progress import track
from tpugraphs.evaluation.eval_indices import EvalIndices
from tpugraphs.evaluation.graph_metrics import GraphMetrics
from tpugraphs.evaluation.predictors import Predictor, check_predictor, overlap_of
from tpugraphs.evaluation.report import Report
from tpugraphs.graph.graphs import Graph, Indices, damaged_runtimes


def evaluate(
    model: Predictor,
    graphs: Iterable[Graph] | Graph,
    *,
    search_prior: bool = False,
    eval_indices: Mapping[str, Indices] | PathLike | None = None,
) -> Report:
    """Score the configs of labelled graphs, and report how well the scores rank the runtimes.

    The report's notes warn of graphs that the model has already seen, and of runtimes that look damaged.

    Args:
        model: A `CostModel`, or any object whose `predict(graph)` returns one finite score for each config, lower for
            a faster one.
        graphs: One graph or any iterable of them, which is read one graph at a time. Graphs without labels are
            skipped with a note.
        search_prior: Whether to score layout graphs with the search prior, which also uses how often each option
            occurs among the candidates. A model whose `predict` takes no `search_prior` gets `with_search_prior`. The
            report's `kaggle_score` and `plain_tau` do not depend on this.
        eval_indices: The configs to evaluate: a mapping from graph name to config indices, or a JSON file of one, such
            as the TpuGraphs paper's xla_default.json. A graph that is not listed is evaluated on all its configs.

    Returns:
        A report. Print it, or read `submitted_tau`, `kaggle_score`, and the rows in `graphs` and `collections`.
        `help(report)` and `help(report.graphs[0])` define every metric.

    Raises:
        InputError: If no graph has labels, the model's scores are unusable, or `eval_indices` do not fit the graphs.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> class Oracle:
        ...     def predict(self, graph):
        ...         return graph.runtimes
        >>> graphs = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")[:2]
        >>> report = tg.evaluate(Oracle(), graphs)
        >>> round(report.tau, 3)
        1.0
        >>> report.graphs[0].slowdown
        {1: 0.0, 10: 0.0, 100: 0.0}
    """
    return evaluate_each([model], graphs, search_prior, eval_indices)[0]


def evaluate_each(
    models: Sequence[Predictor],
    graphs: Iterable[Graph] | Graph,
    search_prior: bool = False,
    eval_indices: Mapping[str, Indices] | PathLike | None = None,
) -> list[Report]:
    """Evaluate several models in one pass over the graphs, so that each file is read once.

    Args:
        models: One or more objects with `predict(graph)`.
        graphs: One graph or any iterable of them. Those without labels are skipped.
        search_prior: Whether to score layout graphs with the search prior.
        eval_indices: The configs to evaluate by graph name, or a JSON file of them. Default: all configs.

    Returns:
        One report for each model, in order.

    Raises:
        InputError: As `evaluate` does.
    """
    check_flags(search_prior=search_prior)
    builders = [_ReportBuilder(check_predictor(model), search_prior) for model in models]
    subsets = None if eval_indices is None else EvalIndices.of(eval_indices)
    graph_notes = _GroupedNotes()
    damage_warnings = []
    for graph in _checked_graphs(graphs):
        if not graph.labelled:
            graph_notes.add("Skipped for having no labels", graph.name)
            continue
        damage = damaged_runtimes(graph)
        if damage:
            damage_warnings.append(f"Warning: {damage}.")
        indices = subsets.for_graph(graph) if subsets else None
        if subsets and indices is None:
            graph_notes.add("Not in eval_indices, so evaluated on all configs", graph.name)
        for builder in builders:
            builder.add(graph, indices)

    names = [row.name for row in builders[0].rows]
    if not names:
        raise InputError(" ".join(["there are no labelled graphs to evaluate.", *graph_notes.lines()]))
    if subsets and subsets.by_name and subsets.by_name.keys().isdisjoint(names):
        raise InputError(f"{subsets.source}: it lists none of {format_list(names)}; is it another collection's?")
    return [builder.report(damage_warnings + graph_notes.lines()) for builder in builders]


def _checked_graphs(graphs: Iterable[Graph] | Graph) -> Iterator[Graph]:
    """Yield the graphs with a progress bar, and refuse anything else, such as a path."""
    expected = "graphs, as `load` and `Dataset.graphs` return"
    if isinstance(graphs, Graph):
        graphs = [graphs]
    if isinstance(graphs, str) or not isinstance(graphs, Iterable):
        raise wrong_type(expected, graphs)
    for graph in track(graphs, "Evaluating", len(graphs) if isinstance(graphs, Sized) else 0):
        if not isinstance(graph, Graph):
            raise wrong_type(expected, graph)
        yield graph


class _GroupedNotes:
    """Notes on graphs. A note that applies to many graphs takes one line."""

    def __init__(self) -> None:
        self._names_by_note: dict[str, list[str]] = {}

    def add(self, note: str, graph_name: str) -> None:
        self._names_by_note.setdefault(note, []).append(graph_name)

    def lines(self) -> list[str]:
        return [f"{note}: {format_list(names)}." for note, names in self._names_by_note.items()]


class _ReportBuilder:
    """Collects one model's rows and notes, graph by graph."""

    def __init__(self, model: Predictor, search_prior: bool) -> None:
        self.model = model
        self.search_prior = search_prior
        self.rows: list[GraphMetrics] = []
        self.notes = _GroupedNotes()

    def add(self, graph: Graph, indices: np.ndarray | None) -> None:
        overlap = overlap_of(self.model, graph)
        if overlap:
            self.notes.add(f"Warning: not an unseen graph, as it {overlap}", graph.name)
        row, _ = GraphMetrics.of_model(
            self.model, graph, self.search_prior, slice(None) if indices is None else indices
        )
        self.rows.append(row)

    def report(self, shared_notes: list[str]) -> Report:
        return Report(self.rows, self.search_prior, shared_notes + self.notes.lines())
