"""Scorers that learn nothing."""

import numpy as np
import torch
from scipy.special import logsumexp

from tpugraphs.baselines.handmade.layout import BASES, LayoutFeatures
from tpugraphs.baselines.handmade.tile import TileFeatures
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.nn.scorer import Scorer, whole_number

# Random scores span about as much as the log runtimes of a graph, so that they can join an ensemble.
_RANDOM_RANGE = 0.1


class _Analytic(Scorer):
    arch = "analytic"

    def __init__(self) -> None:
        super().__init__()


class LayoutAnalytic(_Analytic):
    """The time that the padding of each output costs, in memory and in the matrix unit.

    Operands and copies are left out: on a TPU they seldom matter, and counting them ranks worse.
    """

    kind = "layout"

    def score(self, graph: LayoutGraph, search_prior: bool = False) -> np.ndarray:  # type: ignore[override]
        it = LayoutFeatures.of(graph)
        padding = np.delete(it.term_bases, BASES.index("copy"), axis=1).sum(axis=1)
        return it.scores(padding * (it.term_tensor % 3 == 0), 0 * it.clash_copy)


class TileAnalytic(_Analytic):
    """The sum of the times for iterations, memory and the matrix unit."""

    kind = "tile"

    def score(self, graph: TileGraph, search_prior: bool = False) -> np.ndarray:  # type: ignore[override]
        return logsumexp(TileFeatures.of(graph).config_bases.astype(np.float64), axis=1)


class _Random(Scorer):
    """A hash of the config, so that even this score depends on nothing but the config."""

    arch = "random"

    def __init__(self, seed: int | None = None) -> None:
        # A scorer is built under the run's seed.
        super().__init__(seed=whole_number("seed", torch.initial_seed() if seed is None else seed, 0))

    def score(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        return config_hashes(graph, self.settings["seed"]) / 2.0**64 * _RANDOM_RANGE


class LayoutRandom(_Random):
    kind = "layout"


class TileRandom(_Random):
    kind = "tile"
