"""What the search prior gives a predictor from outside the package: LightGBM on the analytical model's terms."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from lightgbm import LGBMRegressor
from scipy.stats import rankdata

import tpugraphs as tg
from scripts.results import recipes
from scripts.results.contenders import table

_CONFIGS = 2000
_OWN_CONFIGS = 500


def _columns(graph: tg.Graph) -> np.ndarray:
    """Return each config's analytical seconds and terms, less the typical config's, as shares of its seconds."""
    totals = np.column_stack(tg.physical_totals(graph).drop_columns("config").columns)
    typical = np.median(totals, axis=0)
    return (totals - typical) / typical[0]


class BoostedTrees:
    def __init__(self, graphs: list[tg.Graph], on_ranks: bool) -> None:
        columns = np.vstack([_columns(graph) for graph in graphs])
        if on_ranks:
            targets = [rankdata(graph.runtimes) / graph.num_configs for graph in graphs]
        else:
            targets = [np.log(graph.runtimes / np.median(graph.runtimes)) for graph in graphs]
        self.booster = LGBMRegressor(n_jobs=1, verbose=-1).fit(columns, np.concatenate(targets)).booster_

    def predict(self, graph: tg.Graph) -> np.ndarray:
        return self.booster.predict(_columns(graph))


def outside(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table of the trees' tau with and without `with_search_prior`.

    Args:
        data: The real dataset.
        work: Not used.
    """
    graphs = [tg.load(file) for file in recipes.five_files(data)]
    random = np.random.default_rng(0)
    samples = [graph.select(random.integers(graph.num_configs, size=_CONFIGS)) for graph in graphs]
    rests = [samples[:index] + samples[index + 1 :] for index in range(len(graphs))]
    contenders = {
        "on log runtimes, the graph held out": [BoostedTrees(rest, on_ranks=False) for rest in rests],
        "on ranks, the graph held out": [BoostedTrees(rest, on_ranks=True) for rest in rests],
        f"on ranks, fitted to {_OWN_CONFIGS} configs of the graph itself": [
            BoostedTrees([sample.select(np.arange(_OWN_CONFIGS))], on_ranks=True) for sample in samples
        ],
    }
    rows = {}
    for name, models in contenders.items():
        reports = [tg.evaluate(model, graph, search_prior=True) for model, graph in zip(models, graphs, strict=True)]
        rows[name] = [report.graphs[0].plain_tau for report in reports]
        rows[f"{name}, with the search prior"] = [report.submitted_tau for report in reports]
    yield table("Tau of LightGBM, with its default settings.", recipes.SHORT_NAMES, rows)
