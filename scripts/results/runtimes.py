"""Predicted against measured runtime, on held-out graphs and kernels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results import recipes
from scripts.results.contenders import GNN, PHYSICAL


def _ratios(model: tg.CostModel, graph: tg.Graph) -> np.ndarray:
    """Return predicted over measured runtimes. The dataset's files have no trip counts, so each is taken as 1."""
    return model.predict_runtime(graph.with_trips(1)) / (graph.config_runtime * 1e-9)


def _factor(model: tg.CostModel, graph: tg.Graph) -> float:
    """The median over the configs of the larger time over the smaller."""
    return float(np.exp(np.median(np.abs(np.log(_ratios(model, graph))))))


def runtime(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield tables of predicted over measured runtime, for layout graphs and for kernels.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    files = recipes.five_files(data)
    kernels = recipes.kernels(data)[:8]
    graphs = [tg.load(file) for file in files]
    rows = [["measured, ms", *(f"{np.median(graph.runtimes) / 1e6:,.0f}" for graph in graphs)]]
    rows.append(["loops, each counted once", *(len(graph.program.loops) for graph in graphs)])
    for contender in (GNN, PHYSICAL):
        ratios = map(_ratios, contender.layout_folds(work, files), graphs)
        rows.append([f"{contender.name} over measured", *(f"{np.median(ratio):.3f}" for ratio in ratios)])
    yield f"Runtime, median over the configs.\n\n{recipes.markdown(['', *recipes.SHORT_NAMES], rows)}"

    rows = []
    for contender in (GNN, PHYSICAL):
        factors = list(map(_factor, contender.tile_folds(work, kernels), kernels))
        rows.append([contender.name, *(f"{factor:.2f}" for factor in (*factors, np.median(factors)))])
    headers = ["", *range(len(kernels)), "median"]
    yield f"The factor between predicted and measured runtime, tile.\n\n{recipes.markdown(headers, rows)}"
