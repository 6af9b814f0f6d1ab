"""Scorers that learn nothing."""

import numpy as np
import torch
from scipy.special import logsumexp
from typing_extensions import override

from tpugraphs._base.errors import check_integer
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.nn.baselines.handmade.layout import ForcedLayouts
from tpugraphs.nn.baselines.handmade.tile import inputs_and_log_times
from tpugraphs.nn.scorer import Scorer

# Random scores span about as much as the log runtimes of a graph, so that they can join an ensemble.
_RANDOM_RANGE = 0.1


class RuleOfThumb(Scorer):
    """`analytic`: a rule of thumb, far simpler than the analytical model, which is `physical`.

    For layout, it is the time that the padding of each output costs. For tile, it is the sum of a kernel's times.
    """

    arch = "analytic"

    def __init__(self) -> None:
        super().__init__()

    @override
    def score(self, graph: Graph) -> np.ndarray:
        if isinstance(graph, TileGraph):
            return logsumexp(inputs_and_log_times(graph)[1].astype(np.float64), axis=1)
        assert isinstance(graph, LayoutGraph)
        forcings = ForcedLayouts.of(graph)
        # On a TPU, operands and copies seldom matter, and counting them ranks worse.
        padding = np.sum([cost for name, cost in forcings.costs.items() if name != "copy"], axis=0)
        return forcings.totals(padding * (forcings.tensor % 3 == 0))


class Random(Scorer):
    """`random`: a hash of the config, so that even this score depends on nothing but the config.

    Args:
        seed: The seed of the hash. Default: that of the training.
    """

    arch = "random"

    def __init__(self, seed: int | None = None) -> None:
        # A scorer is built under the run's seed.
        super().__init__(seed=check_integer("seed", torch.initial_seed() if seed is None else seed, 0))

    @override
    def score(self, graph: Graph) -> np.ndarray:
        return config_hashes(graph, self.settings["seed"]) / 2.0**64 * _RANDOM_RANGE
