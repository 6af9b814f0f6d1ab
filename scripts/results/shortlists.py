"""The slowdown that is left after measuring a few configs, on held-out graphs and kernels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results import recipes
from scripts.results.contenders import GNN, PHYSICAL, SEEDS


def _slowdowns(model: tg.CostModel, graph: tg.Graph, ks: Sequence[int]) -> dict[str, list[float]]:
    orders = {
        "the best-scored": tg.ranking(graph, model.predict(graph)),
        "the shortlist": tg.shortlist(model, graph, max(ks)),
        "the shortlist, with the search prior": tg.shortlist(model, graph, max(ks), search_prior=True),
    }
    found = {
        name: [graph.runtimes[order[:k]].min() / graph.runtimes.min() - 1 for k in ks] for name, order in orders.items()
    }
    return found | {"at random": [tg.top_k_slowdown(np.zeros(graph.num_configs), graph.runtimes, k) for k in ks]}


def _table(title: str, by_seed: list[list[tg.CostModel]], graphs: Sequence[tg.Graph], ks: Sequence[int]) -> str:
    found = [[_slowdowns(*pair, ks) for pair in zip(models, graphs, strict=True)] for models in by_seed]
    rows = []
    for name in found[0][0]:
        means = 100 * np.mean([[each[name] for each in of_seed] for of_seed in found], axis=1)
        rows.append([name, *(f"{column.mean():.3f} ({column.max():.3f})" for column in means.T)])
    headers = ["", *(f"k = {k}" for k in ks)]
    return f"Mean slowdown in %, and the worst seed's. {title}.\n\n{recipes.markdown(headers, rows)}"


def shortlist(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield tables of the slowdown after measuring k configs, for each way of choosing them.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    files = recipes.five_files(data)
    kernels = recipes.kernels(data)[:8]
    graphs = [tg.load(file) for file in files]
    ks = (1, 5, 10, 100)
    yield _table("gnn, each graph held out", [GNN.layout_folds(work, files, seed) for seed in SEEDS], graphs, ks)
    yield _table("physical", [PHYSICAL.layout_folds(work, files)], graphs, ks)
    yield _table("gnn, each kernel held out", [GNN.tile_folds(work, kernels, seed) for seed in SEEDS], kernels, ks[:3])
