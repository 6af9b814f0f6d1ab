"""How many measurements each way of searching needs, replaying measured, held-out graphs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
from matplotlib.figure import Figure
from scipy.stats import gmean

import tpugraphs as tg
from scripts.results import recipes
from scripts.results.contenders import GNN
from scripts.results.recipes import SHORT_NAMES
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.plots.style import percent_labels

SEEDS = range(20)
CLOSE = 2e-4
# The tuner and TPE stop here. Random search and the fixed ranking cost nothing to replay to the end.
MOST = 150

Search = Callable[[tg.CostModel, tg.Graph, np.ndarray, int], Iterator[int]]


def offered(graph: tg.Graph) -> tuple[tg.Graph, np.ndarray]:
    """Return the distinct configs but config 0, unlabelled and in hash order, and their slowdowns.

    Args:
        graph: A measured graph.
    """
    first, runtimes = graph.distinct()
    hashes = config_hashes(graph)
    kept = np.flatnonzero(first != 0)
    kept = kept[np.argsort(hashes[first[kept]])]
    blind = replace(graph.select(first[kept]), config_runtime=np.zeros(len(kept), dtype=np.int64))
    return blind, runtimes[kept] / runtimes[kept].min() - 1


def tuner(model: tg.CostModel, graph: tg.Graph, slowdowns: np.ndarray, seed: int) -> Iterator[int]:
    """Yield the configs that `Tuner` measures, in order.

    Args:
        model: A model that was not trained on the graph.
        graph: The configs on offer, without labels.
        slowdowns: (configs,) each one's measured slowdown.
        seed: The random seed.
    """
    search = tg.Tuner(graph, model, listed_only=True, seed=seed)
    while len(search.trials) < MOST and (config := search.ask()) is not None:
        index = search.index(config)
        yield index
        search.tell(config, 1 + slowdowns[index])


def fixed(model: tg.CostModel, graph: tg.Graph, slowdowns: np.ndarray, seed: int) -> Iterator[int]:
    """Yield the configs in the order of the model's scores, which no measurement changes.

    Args:
        model: A model that was not trained on the graph.
        graph: The configs on offer, without labels.
        slowdowns: Not used.
        seed: Breaks ties.
    """
    yield from np.lexsort((config_hashes(graph, seed), model.predict(graph)))


def random(model: tg.CostModel, graph: tg.Graph, slowdowns: np.ndarray, seed: int) -> Iterator[int]:
    """Yield the configs in random order.

    Args:
        model: Not used.
        graph: The configs on offer, without labels.
        slowdowns: Not used.
        seed: The random seed.
    """
    yield from np.random.default_rng(seed).permutation(graph.num_configs)


def tpe(model: tg.CostModel, graph: tg.Graph, slowdowns: np.ndarray, seed: int) -> Iterator[int]:
    """Yield the configs that Optuna's TPE measures, in order.

    TPE picks a value for each knob or tile slot, and is given the nearest listed config not yet tried.

    Args:
        model: Not used.
        graph: The configs on offer, without labels.
        slowdowns: (configs,) each one's measured slowdown.
        seed: The random seed.
    """
    rows = graph.config_rows[:, np.ptp(graph.config_rows, axis=0) > 0].astype(int)
    space = {
        str(i): optuna.distributions.CategoricalDistribution(np.unique(column).tolist())
        for i, column in enumerate(rows.T)
    }
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
    tried = np.random.default_rng(seed).random(len(rows)) / 2
    for _ in range(min(MOST, len(rows))):
        trial = study.ask(space)
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        index = int(((rows != [trial.params[name] for name in space]).sum(axis=1) + tried).argmin())
        tried[index] = np.inf
        yield index
        params = dict(zip(space, rows[index].tolist(), strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=float(slowdowns[index])))


SEARCHES: dict[str, Search] = {
    "tuner": tuner,
    "fixed ranking": fixed,
    "random search": random,
    "Optuna's TPE": tpe,
}


def best_so_far(search: Search, model: tg.CostModel, graph: tg.Graph, slowdowns: np.ndarray) -> np.ndarray:
    """Return the (seeds, configs) least slowdown after each measurement. A search ends once it is close to the best.

    Args:
        search: One of `SEARCHES`.
        model: A model that was not trained on the graph.
        graph: The configs on offer, without labels.
        slowdowns: (configs,) each one's measured slowdown.
    """
    curves = np.full((len(SEEDS), len(slowdowns)), np.inf)
    for seed, curve in zip(SEEDS, curves, strict=True):
        for spent, index in enumerate(search(model, graph, slowdowns, seed)):
            curve[spent] = slowdowns[index]
            if curve[spent] <= CLOSE:
                break
    return np.minimum.accumulate(curves, axis=1)


def replay(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table of the measurements that each search needs, and save a plot of their progress.

    Args:
        data: The real dataset.
        work: Where runs are kept.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    files = recipes.five_files(data)
    kernels = recipes.kernels(data)[:8]
    names = [*SHORT_NAMES, *(f"kernel {number}" for number in range(len(kernels)))]
    models = GNN.layout_folds(work, files) + GNN.tile_folds(work, kernels)
    figure = Figure((12, 7), layout="constrained")
    rows = []
    ratios = []
    axes = figure.subplots(3, 5).ravel()
    for name, model, graph, ax in zip(names, models, [*map(tg.load, files), *kernels], axes, strict=False):
        graph, slowdowns = offered(graph)
        needed = {}
        for method, search in SEARCHES.items():
            if not (kept := work / "replays" / f"{name}, {method}.npy").exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                np.save(kept, best_so_far(search, model, graph, slowdowns))
            curves = np.load(kept)
            needed[method] = np.median(np.where(curves[:, -1] <= CLOSE, (curves > CLOSE).sum(axis=1) + 1, np.inf))
            median = np.median(curves[:, :MOST], axis=0).clip(CLOSE)
            ax.step(
                np.arange(1, len(median) + 1),
                median,
                where="post",
                label=method,
                linewidth=2.5 if search is tuner else 1.2,
            )
        ax.set(title=name, xscale="log", yscale="log", ylim=(CLOSE * 0.8, max(1e-2, ax.get_ylim()[1])))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(which="minor", labelleft=False, labelbottom=False)
        percent_labels(ax.yaxis)
        rows.append(
            [
                name,
                f"{len(slowdowns):,}",
                *(f"{count:g}" if count < np.inf else f"over {MOST}" for count in needed.values()),
            ]
        )
        if needed["random search"] >= 16:
            ratios.append(needed["tuner"] / needed["random search"])
    for ax in axes[len(names) :]:
        ax.set_axis_off()
    axes[-1].legend(*axes[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supxlabel("measurements")
    figure.supylabel(f"best slowdown found, median of {len(SEEDS)} seeds, down to {CLOSE:.2%}")
    figure.savefig(work / "replay.png", dpi=90)
    yield recipes.markdown(["graph", "configs offered", *SEARCHES], rows)
    yield f"Where random search needs 16 or more ({len(ratios)} graphs), the tuner needs {gmean(ratios):.3f} as many."
    yield f"The plot is {work / 'replay.png'}"
