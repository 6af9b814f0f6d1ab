"""Ranking a graph that was left out of training, after a few of its configs were measured."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts import recipes
from scripts.accuracies.rankings import HEADERS, row

_DRAWS = 10
_SLOWEST, _CULPRIT = 11580, 254


def _taus(model: tg.CostModel, graph: tg.Graph, count: int, prior: bool) -> list[float]:
    first, runtimes = graph.distinct()
    taus = []
    for draw in range(_DRAWS):
        told, rest = np.split(np.random.default_rng(draw).permutation(len(first)), [count])
        scores = model.update(graph, first[told], runtimes[told]).predict(graph, prior)
        taus.append(tg.kendall_tau(scores[first[rest]], runtimes[rest]))
    return taus


def updates(data: tg.Dataset, work: Path) -> Iterator[str]:
    files = recipes.five_files(data)
    folds = list(zip(recipes.tables_folds(work, files, seed=0), map(tg.load, files), strict=True))
    rows = [
        row(
            f"{count}, {'search prior' if prior else 'plain'}",
            [[np.nan_to_num(_taus(*fold, count, prior)).mean() for fold in folds]],
        )
        for prior in (True, False)
        for count in (32, 128)
    ]
    yield f"Tau after measurements, mean of {_DRAWS} draws\n\n{recipes.markdown(HEADERS, rows)}"

    model, alexnet = folds[0]
    for count, draws in ((0, 1), (128, _DRAWS)):
        found = []
        for draw in range(draws):
            told = np.random.default_rng(draw).choice(alexnet.num_configs, count, replace=False)
            parts = tg.explain(model.update(alexnet, told, alexnet.runtimes[told]), alexnet, _SLOWEST, 0).parts
            found += [f"{place} ({it.cost:.2f})" for place, it in enumerate(parts, 1) if it.nodes == (_CULPRIT,)]
        yield f"Node {_CULPRIT}'s place (and cost) with {count} measurements: {', '.join(found)}"
