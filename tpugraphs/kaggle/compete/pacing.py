"""How long the work takes on this machine, from a short trial of it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from tpugraphs._base.progress import silence
from tpugraphs.data.npz import read_npz
from tpugraphs.graph.graphs import Graph
from tpugraphs.kaggle.compete.stages import Stage
from tpugraphs.nn.scorer import Network
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.loop import Loop
from tpugraphs.training.validation import SAMPLED_CONFIGS, Validation

_TRIAL_GRAPHS, _TRIAL_STEPS, _SCORED_GRAPHS = 64, 64, 4
_FEW_CONFIGS, _MORE_CONFIGS = 8, 128


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    step: float
    scoring: float  # of one graph, with as many configs as a test graph has
    byte: float  # to read a file

    @classmethod
    def of(cls, stage: Stage, distributed: DistributedContext, seconds: float) -> Self:
        """The trial takes about so many seconds at most, and trains nothing that is kept."""
        drawn = np.random.default_rng(0).permutation(len(stage.examples))[:_TRIAL_GRAPHS]
        examples, network = [stage.examples[place] for place in drawn], stage.network()
        recipe = replace(stage.recipe(), steps=1)
        with silence():
            # The first step of a process sets torch up, and is not timed.
            for steps in (1, min(_TRIAL_STEPS, 2 * len(examples))):
                loop = Loop(network, examples, Validation([]), replace(recipe, steps=steps), stage.options, distributed)
                step = _seconds(loop.run, None, None, time.monotonic() + seconds) / loop.step
        files = [example.source for example in examples[:_SCORED_GRAPHS]]
        began, graphs = time.monotonic(), [read_npz(file) for file in files]
        byte = (time.monotonic() - began) / size_of(files)
        return cls(step, float(np.mean([_scoring(network, graph) for graph in graphs])), byte)


def size_of(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.exists())


def _scoring(network: Network, graph: Graph) -> float:
    """A cost for the graph and one for each config, as two sizes show them."""
    few, more = (
        _seconds(network.score, graph.select(np.arange(min(count, graph.num_configs))))
        for count in (_FEW_CONFIGS, _MORE_CONFIGS)
    )
    return more + max(more - few, 0) * math.floor(min(SAMPLED_CONFIGS, graph.num_configs) / _MORE_CONFIGS)


def _seconds(call: Callable[..., object], *arguments: object) -> float:
    began = time.monotonic()
    call(*arguments)
    return time.monotonic() - began
