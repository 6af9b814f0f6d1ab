"""How long the work takes on this machine, from a short trial of it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tpugraphs.data.npz import read_npz
from tpugraphs.graph.graphs import Graph
from tpugraphs.kaggle.compete.stages import Stage
from tpugraphs.nn.network import Network
from tpugraphs.nn.seeding import fork_rng
from tpugraphs.training.data import TrainingSplit
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.loop import Trainer
from tpugraphs.training.starts import with_class_defaults
from tpugraphs.training.validation import Validation
from tpugraphs.training.validation_budget import TEST_CONFIGS

_TRIAL_GRAPHS = 64
_TRIAL_STEPS = 64
_SCORED_GRAPHS = 4
# Scoring is timed with these two numbers of configs.
_FEW_CONFIGS = 8
_MORE_CONFIGS = 128


@dataclass(frozen=True)
class Pace:
    """The seconds that one stage's pieces of work take.

    Attributes:
        step: One training step.
        scoring: Scoring one graph with as many configs as a test graph has.
        byte: Reading one byte of a file.
    """

    step: float
    scoring: float
    byte: float

    @classmethod
    def of(cls, stage: Stage, distributed: DistributedContext, seconds: float) -> Self:
        """Time a trial, which trains nothing that is kept.

        Args:
            stage: A sample of its graphs is used.
            distributed: The device, and the processes that share each step.
            seconds: About the longest that the trial's steps may take.

        Returns:
            The pace.
        """
        drawn = np.random.default_rng(0).permutation(len(stage.examples))[:_TRIAL_GRAPHS]
        examples = [stage.examples[index] for index in drawn]
        network = stage.network()
        split = TrainingSplit(examples, [], Validation([]))
        trainer = Trainer(network, split, stage.recipe(), with_class_defaults(stage.options), distributed)
        step = _seconds_per_step(trainer, min(_TRIAL_STEPS, 2 * len(examples)), seconds)

        files = [example.source for example in examples[:_SCORED_GRAPHS]]
        began = time.monotonic()
        graphs = [read_npz(file) for file in files]
        byte = (time.monotonic() - began) / total_bytes(files)
        return cls(step, float(np.mean([_scoring_seconds(network, graph) for graph in graphs])), byte)


def total_bytes(files: Sequence[Path]) -> int:
    """Add up the sizes of files.

    Args:
        files: Any that no longer exist count as empty.

    Returns:
        Bytes.
    """
    return sum(file.stat().st_size for file in files if file.exists())


def _seconds_per_step(trainer: Trainer, max_steps: int, max_seconds: float) -> float:
    trainer.network.train()
    with fork_rng(trainer.distributed.device):
        trainer.take_step()  # The first step of a process sets torch up, and is not timed.
        began = time.monotonic()
        steps = 0
        elapsed = 0.0
        while steps == 0 or (steps < max_steps and elapsed < max_seconds):
            trainer.take_step()
            steps += 1
            # All processes must take the same steps, so they go by rank 0's clock.
            elapsed = trainer.distributed.all_gather(time.monotonic() - began)[0]
    return elapsed / steps


def _scoring_seconds(network: Network, graph: Graph) -> float:
    """Extrapolate from two numbers of configs, as there is a cost for the graph and one for each config."""

    def seconds(configs: int) -> float:
        selected = graph.select(np.arange(min(configs, graph.num_configs)))
        began = time.monotonic()
        network.score(selected)
        return time.monotonic() - began

    few = seconds(_FEW_CONFIGS)
    more = seconds(_MORE_CONFIGS)
    return more + max(more - few, 0) * math.floor(min(TEST_CONFIGS[graph.kind], graph.num_configs) / _MORE_CONFIGS)
