"""Ranking the five real graphs and the eight real kernels, whose labels were measured on a TPU."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results import contenders, recipes
from scripts.results.contenders import table, tau
from scripts.results.recipes import SHORT_NAMES
from tpugraphs.evaluation.metrics import graph_submitted_tau
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.ordering import ranking

_FIT_STEPS = 2000
_FIT_CONFIGS = 1000
_SLOW = 1.05


def _option_counting(graph: LayoutGraph) -> np.ndarray:
    return -sum(np.log(np.bincount(options)[options]) for options in graph.knobs.options.T)


def _missed(graph: tg.Graph, scores: np.ndarray) -> float:
    """Of the configs over 5% slower than the median, the share predicted at under a tenth of their slowdown."""
    measured = graph.runtimes / np.median(graph.runtimes)
    predicted = np.exp(scores - np.median(scores))
    slow = measured > _SLOW
    return float(np.mean(predicted[slow] - 1 < (measured[slow] - 1) / 10))


def _best_scored_slowdown(graph: tg.Graph, scores: np.ndarray) -> float:
    return float(graph.runtimes[ranking(graph, scores)[0]] / graph.runtimes.min() - 1)


def layout(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield tables of tau, missed slow configs and slowdown, with each graph held out in turn.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    files = recipes.five_files(data)
    graphs = [tg.load(file) for file in files]
    folds = {each.name: [each.layout_folds(work, files, seed) for seed in each.seeds] for each in contenders.ALL}
    no_prior, prior = (
        {
            name: [
                [model.predict(graph, search_prior) for model, graph in zip(models, graphs, strict=True)]
                for models in by_seed
            ]
            for name, by_seed in folds.items()
        }
        for search_prior in (False, True)
    )
    prior["option counting"] = [[_option_counting(graph) for graph in graphs]]
    for title, measure, scores, over_seeds, form in (
        ("Tau, without the search prior", graph_submitted_tau, no_prior, np.mean, ".3f"),
        ("Tau, with the search prior", graph_submitted_tau, prior, np.mean, ".3f"),
        ("Slow configs that are missed, without the search prior", _missed, no_prior, np.mean, ".0%"),
        (
            "Slowdown of the best-scored config with the worst seed, without the search prior",
            _best_scored_slowdown,
            no_prior,
            np.max,
            ".2%",
        ),
        ("The same, with the search prior", _best_scored_slowdown, prior, np.max, ".2%"),
    ):
        rows = {
            name: over_seeds([list(map(measure, graphs, own)) for own in by_seed], axis=0)
            for name, by_seed in scores.items()
        }
        yield table(f"{title}. Each graph is held out.", SHORT_NAMES, rows, form)


def few(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table of what `gnn` gains on the analytical model, when trained on one graph or on two.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    files = recipes.five_files(data)
    analytical = tg.train([], arch="physical")
    graphs = [tg.load(file) for file in files]
    rows = {}
    for count in (1, 2):
        gains: list[list[float]] = [[] for _ in graphs]
        for first, seed in itertools.product(range(len(files)), contenders.SEEDS):
            trained_on = [(first + later) % len(files) for later in range(count)]
            model = contenders.GNN.train(
                work / f"only-{count}-from-{first}", [files[index] for index in trained_on], seed
            )
            for index in set(range(len(files))).difference(trained_on):
                gains[index].append(tau(model, graphs[index]) - tau(analytical, graphs[index]))
        rows[f"trained on {count}"] = [np.mean(own) for own in gains]
    yield table(
        "Tau of gnn less the analytical model's, without the search prior, on held-out graphs.",
        SHORT_NAMES,
        rows,
        "+.4f",
    )


def _halves(graph: tg.Graph) -> list[tg.Graph]:
    """Two disjoint random sets of distinct configs, at their mean runtimes."""
    first, runtimes = graph.distinct()
    count = min(_FIT_CONFIGS, len(first) // 2)
    parts = np.split(np.random.default_rng(0).permutation(len(first))[: 2 * count], 2)
    return [
        replace(graph.select(first[part]), config_runtime=runtimes[part].round().astype(np.int64)) for part in parts
    ]


def fit(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield each model's training time, and a table of its tau on held-out configs of its training graphs.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    trained_on, others = zip(*(_halves(tg.load(file)) for file in recipes.five_files(data)), strict=True)
    rows = {}
    for each in contenders.ALL:
        began = time.monotonic()
        models = [each.train(work / "fit", trained_on, seed, _FIT_STEPS) for seed in each.seeds]
        yield f"{each.name}: {(time.monotonic() - began) / len(models):.0f} s a training, or to load a finished one"
        rows[each.name] = np.mean([[tau(model, graph) for graph in others] for model in models], axis=0)
    yield table(
        "Tau, without the search prior. All five graphs are trained on, with held-out configs.", SHORT_NAMES, rows
    )


def tile(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield tables of tau on the kernels: with all trained on, and with each held out in turn.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    kernels = recipes.kernels(data)[:8]
    fitted = {}
    held_out = {}
    for each in contenders.ALL:
        fitted[each.name] = [[each.train(work / "kernels", kernels, seed)] * len(kernels) for seed in each.seeds]
        held_out[each.name] = [each.tile_folds(work, kernels, seed) for seed in each.seeds]
    for title, models in (("Nothing is held out", fitted), ("Each kernel is held out; all share a program", held_out)):
        rows = {
            name: np.mean([list(map(tau, own, kernels)) for own in by_seed], axis=0) for name, by_seed in models.items()
        }
        yield table(f"Tau, tile. {title}.", range(len(kernels)), rows)
