"""Ranking graphs that were left out of training."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts import recipes
from scripts.accuracies import sage
from tpugraphs.features.tile import TileGeometry
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.models.cost_model import ensemble
from tpugraphs.training.fitting import Options, fresh

SEEDS = range(3)
SHORT_NAMES = ("alexnet", "resnet50", "unet3d", "efficientnet", "mask_rcnn")
HEADERS = ("", *SHORT_NAMES, "mean")
# `sage` scores a few configs a second on the largest graphs, so it is judged on a sample.
_SAGE_CONFIGS = 512
_FAMILIES_LEFT_OUT = {
    "dot-heavy": ("attention", "transformer", "experts"),
    "convolutional": ("dilated", "grouped", "residual"),
}


def row(name: str, values: Sequence[Sequence[float]], form: str = ".2f") -> list[str]:
    """`values` is by seed and graph. An undefined tau counts as 0. The spread is the range over the seeds."""
    table = np.nan_to_num(values)
    columns = [*table.T, table.mean(axis=1)]
    spreads = [format(np.ptp(it) / 2, form) for it in columns]
    return [
        name,
        *(
            f"{it.mean():{form}}" + f" ±{spread}" * (len(table) > 1)
            for it, spread in zip(columns, spreads, strict=True)
        ),
    ]


def _option_counting(graph: LayoutGraph) -> np.ndarray:
    return -sum(np.log(np.bincount(options)[options]) for options in graph.knobs.options.T)


def _rows(name: str, graphs: list[tg.Graph], by_seed: list[list[np.ndarray]]) -> tuple[list[str], list[str]]:
    def table(metric: Callable[..., float]) -> list[list[float]]:
        return [[metric(it, graph.runtimes) for it, graph in zip(scores, graphs, strict=True)] for scores in by_seed]

    return row(name, table(tg.kendall_tau)), row(name, table(tg.top_k_slowdown), ".2%")


def _scores(models: list[list[tg.CostModel]], graphs: list[tg.Graph], prior: bool) -> list[list[np.ndarray]]:
    return [[model.predict(graph, prior) for model, graph in zip(folds, graphs, strict=True)] for folds in models]


def layout(data: tg.Dataset, work: Path) -> Iterator[str]:
    files = recipes.five_files(data)
    graphs = [tg.load(file) for file in files]
    models = {
        name: [recipes.tables_folds(work, files, seed, name) for seed in SEEDS]
        for name in ("tables", *recipes.ABLATIONS)
    }
    models["ensemble of the three seeds"] = [[ensemble(fold) for fold in zip(*models["tables"], strict=True)]]
    rests = [[it for it in files if it != file] for file in files]
    models["trees"] = [[tg.train(rest, arch="trees", seed=seed) for rest in rests] for seed in SEEDS]
    models["analytic"] = [[tg.train([], arch="analytic")] * len(files)]
    for prior in (False, True):
        scores = {name: _scores(it, graphs, prior) for name, it in models.items()}
        broken = [
            [tg.ranking(graph, it).argsort() for it, graph in zip(seed, graphs, strict=True)]
            for seed in scores["tables"]
        ]
        scores["tables, ties broken as in a submission"] = broken
        if prior:
            scores["option counting"] = [[_option_counting(graph) for graph in graphs]]
        taus, slowdowns = zip(*(_rows(name, graphs, it) for name, it in scores.items()), strict=True)
        for measure, rows in (("Tau", taus), ("Top-1 slowdown", slowdowns)):
            yield f"{measure}, {'with the search prior' if prior else 'plain'}\n\n{recipes.markdown(HEADERS, rows)}"


def sage_rows(data: tg.Dataset, work: Path) -> Iterator[str]:
    files = recipes.five_files(data)
    graphs = [
        it.select(np.random.default_rng(0).permutation(it.num_configs)[:_SAGE_CONFIGS]) for it in map(tg.load, files)
    ]
    models = {
        "sage": [sage.folds(work, files)],
        "tables": [recipes.tables_folds(work, files, seed) for seed in SEEDS],
    }
    rows = [_rows(name, graphs, _scores(it, graphs, False))[0] for name, it in models.items()]
    yield f"Tau, plain, on {_SAGE_CONFIGS} configs a graph\n\n{recipes.markdown(HEADERS, rows)}"


def tile(data: tg.Dataset, work: Path) -> Iterator[str]:
    graphs = recipes.kernels(data)[:8]
    models = {arch: [recipes.tile_folds(graphs, seed, arch) for seed in SEEDS] for arch in ("tables", "trees")}
    models["analytic"] = [[tg.train([], arch="analytic")] * len(graphs)]
    scores = {name: _scores(it, graphs, False) for name, it in models.items()}
    scores["iteration count"] = [[TileGeometry.of(graph).iterations for graph in graphs]]
    taus, slowdowns = zip(*(_rows(name, graphs, it) for name, it in scores.items()), strict=True)
    for measure, rows in (("Tau", taus), ("Top-1 slowdown", slowdowns)):
        yield f"{measure}, tile\n\n{recipes.markdown(['', *range(len(graphs)), 'mean'], rows)}"


def corpus(data: tg.Dataset, work: Path) -> Iterator[str]:
    family = {file: file.stem.rpartition("_")[0] for file in recipes.corpus_files()}
    names = [name for group in _FAMILIES_LEFT_OUT.values() for name in group]
    rest = [file for file, name in family.items() if name not in names]
    held = [[tg.load(file) for file, it in family.items() if it == name] for name in names]
    models = {
        variant: [
            recipes.stored(
                work / f"families-{variant}-{seed}",
                functools.partial(recipes.pretrain, rest, seed, **settings),
            )
            for seed in SEEDS
        ]
        for variant, settings in ({"tables": {}} | recipes.ABLATIONS).items()
        if variant != "without the corpus"
    }
    models["before training"] = [recipes.stored(work / "untrained", lambda: fresh("layout", Options()))]
    models["analytic"] = [tg.train([], arch="analytic")]
    rows = []
    for name, by_seed in models.items():
        taus = np.array(
            [
                [np.mean([np.nan_to_num(it.tau) for it in tg.evaluate(model, graphs).graphs]) for graphs in held]
                for model in by_seed
            ]
        )
        rows.append(row(name, taus[:, :3]) + row(name, taus[:, 3:])[1:])
    headers = ["", *(it for kind, group in _FAMILIES_LEFT_OUT.items() for it in (*group, kind))]
    counts = f"{sum(map(len, held))} programs, after training on {len(rest)}"
    yield f"Tau against the compiler's estimates, on {counts}\n\n{recipes.markdown(headers, rows)}"
