"""Judging anything that gives scores."""

import json
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path
from typing import Protocol

import numpy as np

from tpugraphs.display import some_names
from tpugraphs.errors import InputError, naming
from tpugraphs.evaluation.report import Report, Result
from tpugraphs.graph.graphs import Graph, Indices
from tpugraphs.io.atomic import PathLike
from tpugraphs.progress import track


class Predictor(Protocol):
    def predict(self, graph: Graph, search_prior: bool = False) -> np.ndarray: ...

    def overlap(self, graph: Graph) -> str | None: ...


def evaluate(
    model: Predictor,
    graphs: Iterable[Graph],
    *,
    search_prior: bool = False,
    eval_indices: Mapping[str, Indices] | PathLike | None = None,
) -> Report:
    """Score labelled graphs, and compare with their runtimes.

    `eval_indices` is one of the paper's JSON files, or its content: the configs to judge, by graph name.
    The report warns of each graph that the model has seen.
    """
    chosen = eval_indices if isinstance(eval_indices, Mapping | None) else _read_indices(eval_indices)
    graphs = [graphs] if isinstance(graphs, Graph) else graphs
    results: list[Result] = []
    remarks: dict[str, list[str]] = {}
    for graph in track(graphs, "Evaluating", len(graphs) if isinstance(graphs, Sized) else 0):
        if not isinstance(graph, Graph):
            raise InputError(f"expected graphs, as `load` and `Dataset.graphs` return, not {type(graph).__name__}")
        if not graph.labelled:
            remarks.setdefault("Left out for having no labels", []).append(graph.name)
            continue
        indices: np.ndarray | slice = slice(None)
        if chosen is not None and len(chosen.get(graph.name, ())):
            indices = graph.check_indices(chosen[graph.name])
        elif chosen is not None:
            remarks.setdefault("Not in eval_indices, so judged on all configs", []).append(graph.name)
        if overlap := model.overlap(graph):
            remarks.setdefault(f"Warning: not an unseen graph, as it {overlap}", []).append(graph.name)
        results.append(Result.of(graph, model.predict(graph, search_prior=search_prior), indices))
    notes = [f"{remark}: {some_names(names)}." for remark, names in remarks.items()]
    if not results:
        raise InputError(" ".join(["there are no labelled graphs to evaluate.", *notes]))
    return Report(results, search_prior, notes)


def _read_indices(path: PathLike) -> Mapping[str, Indices]:
    with naming(path):
        try:
            indices = json.loads(Path(path).expanduser().read_bytes())
        except ValueError as error:
            raise InputError(f"the file is not JSON: {error}") from None
        lists = indices.values() if isinstance(indices, dict) else [None]
        if not all(isinstance(it, list) and all(type(index) is int for index in it) for it in lists):
            raise InputError("the file should map each graph's name to a list of config indices")
        return indices
