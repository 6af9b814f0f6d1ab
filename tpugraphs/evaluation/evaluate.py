"""Judging anything that gives scores."""

from collections.abc import Iterable, Mapping, Sequence, Sized

from tpugraphs._base.atomic import PathLike
from tpugraphs._base.display import some_names
from tpugraphs._base.errors import InputError, check_flags, wrong_kind
from tpugraphs._base.progress import track
from tpugraphs.evaluation.eval_indices import EvalIndices
from tpugraphs.evaluation.predictors import Predictor, check_predictor, overlap_of, takes_search_prior
from tpugraphs.evaluation.report import Report, Result
from tpugraphs.graph.damage import damaged_runtimes
from tpugraphs.graph.graphs import Graph, Indices

_GRAPHS = "graphs, as `load` and `Dataset.graphs` return"


def evaluate(
    model: Predictor,
    graphs: Iterable[Graph] | Graph,
    *,
    search_prior: bool = False,
    eval_indices: Mapping[str, Indices] | PathLike | None = None,
) -> Report:
    """Score labelled graphs, and compare with their runtimes. `model` is anything with `predict(graph)`.

    `eval_indices` is one of the paper's JSON files, or its content: the configs to judge, by graph name.
    The report warns of each graph that the model has seen, and of damaged runtimes.
    """
    return evaluate_each([model], graphs, search_prior, eval_indices)[0]


def evaluate_each(
    models: Sequence[Predictor],
    graphs: Iterable[Graph] | Graph,
    search_prior: bool,
    eval_indices: Mapping[str, Indices] | PathLike | None,
) -> list[Report]:
    """A report for each model. The graphs are read once."""
    check_flags(search_prior=search_prior)
    findings = [_Findings(check_predictor(model)) for model in models]
    chosen = None if eval_indices is None else EvalIndices.of(eval_indices)
    graphs = [graphs] if isinstance(graphs, Graph) else graphs
    if isinstance(graphs, str) or not isinstance(graphs, Iterable):
        raise wrong_kind(_GRAPHS, graphs)
    remarks, damage = _Remarks(), []
    for graph in track(graphs, "Evaluating", len(graphs) if isinstance(graphs, Sized) else 0):
        if not isinstance(graph, Graph):
            raise wrong_kind(_GRAPHS, graph)
        if not graph.labelled:
            remarks.add("Left out for having no labels", graph.name)
            continue
        if complaint := damaged_runtimes(graph):
            damage.append(f"Warning: {complaint}.")
        indices = chosen.for_graph(graph) if chosen else None
        if chosen and indices is None:
            remarks.add("Not in eval_indices, so judged on all configs", graph.name)
        for found in findings:
            if overlap := overlap_of(found.model, graph):
                found.remarks.add(f"Warning: not an unseen graph, as it {overlap}", graph.name)
            result, _ = Result.of_model(found.model, graph, search_prior, slice(None) if indices is None else indices)
            found.results.append(result)
    judged = [result.name for result in findings[0].results]
    if not judged:
        raise InputError(" ".join(["there are no labelled graphs to evaluate.", *remarks.notes()]))
    if chosen and chosen.by_name and chosen.by_name.keys().isdisjoint(judged):
        raise InputError(f"{chosen.source}: it lists none of {some_names(judged)}; is it another collection's?")
    return [found.report(search_prior, damage + remarks.notes()) for found in findings]


class _Remarks:
    """The names of the graphs of which each remark holds."""

    def __init__(self) -> None:
        self.names: dict[str, list[str]] = {}

    def add(self, remark: str, name: str) -> None:
        self.names.setdefault(remark, []).append(name)

    def notes(self) -> list[str]:
        return [f"{remark}: {some_names(names)}." for remark, names in self.names.items()]


class _Findings:
    def __init__(self, model: Predictor) -> None:
        self.model = model
        self.results: list[Result] = []
        self.remarks = _Remarks()

    def report(self, search_prior: bool, shared_notes: list[str]) -> Report:
        notes = shared_notes + self.remarks.notes()
        if search_prior and not takes_search_prior(self.model):
            search_prior = False
            notes.append("The model's `predict` takes no `search_prior`, so these are its plain scores.")
        return Report(self.results, search_prior, notes)
