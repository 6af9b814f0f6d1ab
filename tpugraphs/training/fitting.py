"""Fitting the weights for one kind of graph, whatever the architecture."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from tpugraphs.errors import InputError
from tpugraphs.features.examples import Example
from tpugraphs.graph.graphs import Kind
from tpugraphs.models.architectures import ARCHITECTURES, check_arch
from tpugraphs.models.processes import Processes
from tpugraphs.models.ranker import Member, Provenance, Ranker
from tpugraphs.models.scorer import Network, Scorer
from tpugraphs.models.trees import Trees
from tpugraphs.training.loop import Loop, Record, Schedule, sampled_scores
from tpugraphs.training.losses import LOSSES

_MAX_STEPS = 20_000
_SCALE_GRAPHS = 8


@dataclass(frozen=True)
class Options:
    """What None stands for follows from the architecture and the amount of data."""

    arch: str = "tables"
    seed: int = 0
    steps: int | None = None
    loss: str = "pairwise"
    learning_rate: float | None = None
    configs_a_step: int | None = None

    def __post_init__(self) -> None:
        check_arch(self.arch)
        if self.loss not in LOSSES:
            raise InputError(f"there is no loss {self.loss!r}: choose from {', '.join(LOSSES)}")
        for name, least in (("seed", 0), ("steps", 1), ("configs_a_step", 2)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | np.integer) and least <= value < 2**32):
                raise InputError(f"{name} must be a whole number of at least {least} and below 2^32, not {value}")
        if self.learning_rate is not None and not 0 < self.learning_rate < 10:
            raise InputError(f"the learning rate must lie between 0 and 10, not {self.learning_rate}")

    def schedule(self, network: Network, graphs: int, member: int) -> Schedule:
        # More graphs earn more epochs. A handful should move good starting weights only a little.
        steps = int(np.clip(2.5 * graphs**1.5, network.least_steps, _MAX_STEPS))
        rate = self.learning_rate or network.learning_rate
        return Schedule(self.steps or steps, rate, self.seed + (member << 32), self.loss, self.configs_a_step)


def fresh(kind: Kind, options: Options, **settings: int) -> Ranker:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(options.seed))
        if options.arch == "random":
            settings["seed"] = int(options.seed)
        return Ranker((Member(ARCHITECTURES[options.arch][kind](**settings)),))


def fit(
    start: Ranker,
    examples: list[Example],
    valid: list[Example],
    options: Options,
    processes: Processes,
    checkpoints: Path | None = None,
    report: Callable[[int, list[Record]], None] = lambda member, records: None,
) -> Ranker:
    """Train a copy of each of `start`'s members. `report` hears each one's metrics as they grow."""
    members = []
    for number, member in enumerate(start.members):
        scorer = copy.deepcopy(member.scorer)
        if isinstance(scorer, Trees):
            scorer.fit(examples, options.seed)
        elif isinstance(scorer, Network):
            loop = Loop(scorer, examples, valid, options.schedule(scorer, len(examples), number), processes)
            checkpoint = checkpoints and checkpoints / f"{scorer.kind}-{number}.safetensors"
            scorer = loop.run(checkpoint, lambda records, number=number: report(number, records))  # type: ignore[misc]
        members.append(Member(scorer, _scale(scorer, examples) / len(start.members)))
    provenance = Provenance(
        trained_on=frozenset(it.summary.fingerprint for it in examples),
        selected_on=frozenset(it.summary.fingerprint for it in valid),
        programs=frozenset(it.program_name for it in examples),
        collections=frozenset(it.collection for it in examples if it.collection),
        label_sources=frozenset(it.summary.label_source for it in examples),
    )
    return Ranker(tuple(members), Provenance.union([start.provenance, provenance]))


def _scale(scorer: Scorer, examples: list[Example]) -> float:
    """The factor that gives scores the spread of log runtimes, on a typical training graph."""
    if scorer.calibrated:
        return 1.0
    sampled = (sampled_scores(scorer, it, 200) for it in examples[:: 1 + len(examples) // _SCALE_GRAPHS])
    ratios = [logs.std() / scores.std() for scores, logs in sampled if scores.std() > 0 and logs.std() > 0]
    return float(np.median(ratios)) if ratios else 1.0
