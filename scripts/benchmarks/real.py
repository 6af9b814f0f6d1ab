"""Loading and scoring the five real graphs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import tpugraphs as tg
from scripts.benchmarks.measure import seconds
from scripts.recipes import FIVE_GRAPHS
from scripts.reference import slow_scores
from tpugraphs.features.pruned import PrunedLayout
from tpugraphs.models.sage import LayoutSage

# Configs a second of TGraph, the Kaggle winner's model, on one core. These are not measured in this run.
TGRAPH = dict(zip(FIVE_GRAPHS, (854, 108, 293, 7, 22), strict=True))


def _numpy_load(file: Path) -> dict[str, np.ndarray]:
    with np.load(file) as archive:
        return dict(archive)


def _row(file: Path, model: tg.CostModel) -> tuple[list[str], float]:
    graph, arrays = tg.load(file), _numpy_load(file)
    np.testing.assert_array_equal(graph.encode(), arrays.pop("node_config_feat"))
    np.testing.assert_allclose(model.predict(graph)[:5], slow_scores(model, graph, range(5)), atol=1e-7)
    baseline = seconds(lambda: _numpy_load(file))
    load, both = seconds(lambda: tg.load(file)), seconds(lambda: model.predict(tg.load(file)))
    rate = graph.num_configs / seconds(lambda: model.predict(graph), 9)
    sage, pruned = LayoutSage(), PrunedLayout.of(graph)
    rows = np.arange(2 * sage.configs_a_step(pruned))
    sage_rate = len(rows) / seconds(lambda: sage.score_features(pruned, rows), 3)
    ratio = rate / max(sage_rate, TGRAPH[graph.name])
    cells = [
        f"{load / baseline:.2f}",
        f"{both / baseline:.2f}",
        f"{rate:,.0f}",
        f"{sage_rate:,.0f}",
        str(TGRAPH[graph.name]),
    ]
    return [graph.name, *cells, f"{ratio:,.0f}"], ratio


def run(files: list[Path]) -> Iterator[str]:
    model, ratios = tg.load_model(), []
    yield "| graph | load / np.load | with predict | configs a second | sage | TGraph | times the faster |"
    yield "|---" * 7 + "|"
    for file in files:
        cells, ratio = _row(file, model)
        ratios.append(ratio)
        yield f"| {' | '.join(cells)} |"
    yield f"| geometric mean | | | | | | {gmean(ratios):,.0f} |"

    graph = tg.load(files[0])
    told = np.random.default_rng(0).choice(graph.num_configs, 128, replace=False)
    update = seconds(lambda: model.update(graph, told, graph.runtimes[told]).predict(graph))
    load = seconds(lambda: tg.load(files[0]))
    yield f"\nupdate with 128 measurements and predict, on AlexNet: {update / load:.2f} x tg.load"
