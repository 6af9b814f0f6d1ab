"""Loading and scoring the five real graphs."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import tpugraphs as tg
from scripts.benchmarks.measure import seconds
from scripts.benchmarks.models import SAGE_METHOD, checked, sage_seconds
from scripts.results.recipes import markdown


def by_graph(title: str, rows: Mapping[str, Mapping[str, float]]) -> str:
    """Format a table with a row for each graph, and one of geometric means.

    Args:
        title: The text above the table.
        rows: For each graph's name, its figures by column.
    """
    headers = list(next(iter(rows.values())))
    means = {header: gmean([row[header] for row in rows.values()]) for header in headers}
    cells = [
        [name, *(f"{value:,.{0 if value >= 100 else 2}f}" for value in row.values())]
        for name, row in {**rows, "geometric mean": means}.items()
    ]
    return f"{title}\n\n{markdown(['graph', *headers], cells)}"


def _numpy_load(file: Path) -> dict[str, np.ndarray]:
    with np.load(file) as archive:
        return dict(archive)


def _rates(graph: tg.Graph, models: Mapping[str, tg.CostModel]) -> dict[str, float]:
    times = {name: seconds(functools.partial(model.predict, graph)) for name, model in models.items()}
    sage = sage_seconds(graph)
    rates = {
        "gnn, configs a second": graph.num_configs / times["gnn"],
        "sage, configs a second": graph.num_configs / sage,
    }
    return rates | {f"{name} over sage": sage / time for name, time in times.items()}


def _loading(file: Path, models: Mapping[str, tg.CostModel]) -> dict[str, float]:
    np.testing.assert_array_equal(tg.load(file).encode(), _numpy_load(file)["node_config_feat"])
    jobs = {"tg.load": lambda: tg.load(file)}
    jobs |= {f"and predict with {name}": lambda own=own: own.predict(tg.load(file)) for name, own in models.items()}
    baseline = seconds(lambda: _numpy_load(file))
    return {name: seconds(job, 3) / baseline for name, job in jobs.items()}


def scoring(gnn: tg.CostModel, files: list[Path]) -> Iterator[str]:
    """Yield a table of scoring throughput, and one of loading time.

    Args:
        gnn: A model with layout weights of `gnn`.
        files: The measured layout graphs.
    """
    rates = {}
    loading = {}
    for file in files:
        graph = tg.load(file)
        models = checked(gnn, graph)
        rates[graph.name] = _rates(graph, models)
        loading[graph.name] = _loading(file, models)
    yield by_graph(f"Scoring all configs, features included, by processor time on one thread. {SAGE_METHOD}", rates)
    yield by_graph("Processor time on one thread, over that of reading every array with `np.load`.", loading)
