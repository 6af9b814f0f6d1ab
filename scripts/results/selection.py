"""Whether tile weights are better selected by the top-5 slowdown or by tau, on kernels that do neither."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.results import recipes
from scripts.results.attention import UNSHARED
from scripts.simulate import tile_graph
from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.features.cache import examples_of
from tpugraphs.training.data import TrainingSplit
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.loop import Trainer
from tpugraphs.training.options import Options
from tpugraphs.training.starts import untrained_ensemble
from tpugraphs.training.validation import ConfigSample
from tpugraphs.training.validation_budget import within_budget

_MEASURED_SPLITS = 30
_SIMULATED_SPLITS = 8
_SIMULATED_KERNELS = 120


def _held_out_metrics(kernels: list[Graph], arch: str, seed: int) -> np.ndarray:
    """Return the (2, 2) tau and top-5 slowdown of a third of the kernels, after selecting by each on another third."""
    network = untrained_ensemble("tile", arch, seed).scorers[0].clone_for_training(None)
    examples = examples_of(kernels, network.features)
    examples = [examples[index] for index in np.random.default_rng(seed).permutation(len(examples))]
    train, valid, test = (examples[part::3] for part in range(3))
    recipe = network.recipe([example.summary for example in train], from_scratch=True)
    options = Options(seed=seed)
    split = TrainingSplit.of(train, valid, frozenset(), 0, recipe.stable_phase)
    validation = within_budget(split.valid, network, train, recipe.steps, options)
    results = []
    for by_slowdown in (False, True):
        split = replace(split, valid=replace(validation, selects_by_slowdown=by_slowdown))
        trained = Trainer(network, split, recipe, options, DistributedContext.join("cpu")).run()
        samples = [ConfigSample.of(example, None) for example in test]
        metrics = [
            sample.metrics(trained.score_features(example.read().features, sample.rows))
            for example, sample in zip(test, samples, strict=True)
        ]
        results.append(np.mean([(each.submitted_tau, each.top_5_slowdown) for each in metrics], axis=0))
    return np.array(results)


def selection(data: tg.Dataset, work: Path) -> Iterator[str]:
    """Yield a table of the held-out kernels' metrics under each way to select.

    Args:
        data: The real dataset.
        work: Not used.
    """
    measured = [kernel for kernel in recipes.kernels(data) if len(kernel.distinct()[0]) >= 10]
    simulated = [tile_graph(seed) for seed in range(_SIMULATED_KERNELS)]
    rows = []
    for labels, kernels, splits in (
        ("measured", measured, _MEASURED_SPLITS),
        ("simulated", simulated, _SIMULATED_SPLITS),
    ):
        for name, arch in (("gnn", "gnn"), ("unshared GATv2", UNSHARED)):
            results = np.array([_held_out_metrics(kernels, arch, seed) for seed in range(splits)])
            taus, slowdowns = results.mean(axis=0).T
            change = results[:, 1, 1] - results[:, 0, 1]
            difference = f"{change.mean():+.2%} ± {change.std(ddof=1) / np.sqrt(splits):.2%}"
            cells = [*(f"{slowdown:.2%}" for slowdown in slowdowns), difference, *(f"{tau:.3f}" for tau in taus)]
            rows.append([f"{len(kernels)} {labels}", name, splits, *cells])
    headers = ["kernels", "model", "splits", "top-5, by tau", "by top-5", "difference", "tau, by tau", "by top-5"]
    yield (
        "A third of the kernels is trained on, a third selects, and the last is evaluated. The difference has its "
        f"standard error over the random splits.\n\n{recipes.markdown(headers, rows)}"
    )
