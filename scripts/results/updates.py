"""Accuracy on a held-out graph, after a few of its configs were measured."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results import contenders, recipes
from tpugraphs.evaluation.metrics import submitted_ranks

_DRAWS = 10
_MEASURES = {
    "Tau-b": ".2f",
    "Tau, ties broken as in a submission": ".2f",
    "Share of the errors within two standard deviations": ".0%",
    "Median error of the runtime": ".2%",
}


def _figures(model: tg.CostModel, graph: tg.Graph, count: int, draw: int) -> list[float]:
    """The `_MEASURES`, on the distinct configs that were not measured."""
    first, runtimes = graph.distinct()
    sampled, rest = np.split(np.random.default_rng(draw).permutation(len(first)), [count])
    updated = model.update(graph, first[sampled], runtimes[sampled])
    others = graph.select(first[rest])
    predicted = updated.predict_runtime(others)
    measured = runtimes[rest]
    return [
        tg.kendall_tau(predicted, measured),
        tg.kendall_tau(submitted_ranks(others, predicted), measured),
        np.mean(np.abs(np.log(predicted / measured)) <= 2 * updated.uncertainty(others)),
        np.median(np.abs(predicted / measured - 1)),
    ]


def updates(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table for each metric, after `update` with 32 and with 128 measurements.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    files = recipes.five_files(data)
    graphs = [tg.load(file) for file in files]
    figures = {}
    folds = list(zip(contenders.GNN.layout_folds(work, files), graphs, strict=True))
    for count in (32, 128):
        drawn = [[_figures(*fold, count, draw) for draw in range(_DRAWS)] for fold in folds]
        figures[f"after {count}"] = np.nan_to_num(drawn).mean(axis=1)
    for column, (title, form) in enumerate(_MEASURES.items()):
        rows = {name: by_graph[:, column] for name, by_graph in figures.items()}
        yield contenders.table(f"{title}, after measurements. Mean of {_DRAWS} draws.", recipes.SHORT_NAMES, rows, form)
