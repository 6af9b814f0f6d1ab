"""Fitting the weights for one kind of graph, whatever the architecture."""

import copy
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.graphs import Kind
from tpugraphs.model.ensemble import Ensemble, Provenance
from tpugraphs.model.run_folder import CHECKPOINTS, MANIFEST, is_main_process
from tpugraphs.model.runs import write_metrics
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.output_check import lost_in_saving, record_outputs
from tpugraphs.nn.scorer import Network, Recipe, Scorer
from tpugraphs.nn.trusting import Trusting
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.loop import Loop
from tpugraphs.training.options import Callback, Options, Record
from tpugraphs.training.uses import Uses

_SCALE_GRAPHS, _SCALE_CONFIGS = 8, 200
# Scores have the scale if their spread is within this factor of the log runtimes', or hardly further than the start's.
_OFF_SCALE, _FURTHER_OFF = 1.5, 1.1


@dataclass
class MetricsLogger:
    """Where a run's progress goes: its checkpoints and metrics to its folder, and each new record to the callbacks."""

    folder: Path | None = None
    callbacks: Iterable[Callback] = ()
    deadline: float | None = None  # by which the run is to end, as a time of `time.monotonic`
    by_member: dict[tuple[Kind, int], list[Record]] = field(default_factory=dict)

    @property
    def metrics(self) -> list[Record]:
        return [record for records in self.by_member.values() for record in records]

    def checkpoint(self, kind: Kind, member: int) -> Path | None:
        return self.folder and self.folder / CHECKPOINTS / f"{kind}-{member}.safetensors"

    def keep(self, kind: Kind, member: int, records: list[Record]) -> None:
        self.by_member[kind, member] = [{"kind": kind, "member": member, **record} for record in records]
        if self.folder and is_main_process():
            # A run that is being overwritten keeps its own log for as long as it keeps its weights.
            write_metrics(self.metrics, self.folder / CHECKPOINTS if (self.folder / MANIFEST).exists() else self.folder)

    def announce(self, kind: Kind, member: int, records: list[Record]) -> None:
        self.keep(kind, member, records)
        for callback in self.callbacks:
            callback(dict(self.by_member[kind, member][-1]))


def fit(
    start: Ensemble,
    examples: list[Example],
    candidates: list[Example],
    options: Options,
    distributed: DistributedContext,
    logger: MetricsLogger,
    notes: int,
) -> Ensemble:
    """Train a copy of each of `start`'s members. Those of the `candidates` that can, select the weights.

    `notes` is the level at which to say what the data lack.
    """
    data, first = [example.summary for example in examples], start.scorers[0]
    from_scratch = not start.provenance.trained_on
    settles = isinstance(first, Network) and first.recipe(data, from_scratch).settles
    uses = Uses.of(examples, candidates, start, options, settles)
    uses.announce(start.arch, options, notes)
    scorers = []
    for number, begun in enumerate(start.scorers):
        scorer: Scorer
        if isinstance(begun, Network):
            scorer = begun.to_train(options.configs_a_step, from_scratch)
            if complaint := lost_in_saving(scorer):
                raise InputError(complaint)
            recipe = chosen_recipe(scorer.recipe(data, from_scratch), options)
            loop = Loop(scorer, uses.early, uses.valid, recipe, options, distributed, number, uses.late)
            announce = functools.partial(logger.announce, scorer.kind, number)
            scorer = loop.run(logger.checkpoint(scorer.kind, number), announce, logger.deadline)
            logger.keep(scorer.kind, number, loop.records)
            if isinstance(scorer, Trusting):
                scorer.note_errors(examples)
            # Only a pairwise loss on weights that had the scale is sure to leave it.
            if scorer.calibrated and scorer.has_scale and not (options.loss == "pairwise" and begun.has_scale):
                scorer.has_scale = _has_reached_the_scale(scorer, begun, examples)
            record_outputs(scorer)
        else:
            scorer = copy.deepcopy(begun)
            scorer.fit(examples, options.seed)
        scorers.append(scorer)
    learned = [*uses.early, *uses.late]
    provenance = Provenance(
        trained_on=frozenset(example.summary.fingerprint for example in learned),
        selected_on=frozenset(example.summary.fingerprint for example in uses.valid.selecting),
        programs=frozenset(example.program_name for example in learned),
        collections=frozenset(example.collection for example in examples if example.collection),
        label_sources=frozenset(summary.label_source for summary in data),
    )
    fitted = _calibrated(start.with_scorers(iter(scorers)), examples)
    return replace(fitted, provenance=Provenance.union([start.provenance, provenance]), shipped=False)


def chosen_recipe(recipe: Recipe, options: Options) -> Recipe:
    """The architecture's recipe, with what the user chose."""
    chosen = {name: getattr(options, name) for name in ("steps", "learning_rate", "weight_decay")}
    recipe = replace(recipe, open_ended=recipe.open_ended and options.steps is None)
    return replace(recipe, **{name: value for name, value in chosen.items() if value is not None})


def _calibrated(ensemble: Ensemble, examples: list[Example]) -> Ensemble:
    """With weights that turn its scorers' scores into log runtimes."""
    if ensemble.is_blend:
        return replace(ensemble, members=tuple(_calibrated(member, examples) for member in ensemble.members))
    weights = (
        weight if scorer.calibrated else _scale(scorer, examples) / len(ensemble.members)
        for scorer, weight in zip(ensemble.members, ensemble.weights, strict=True)
    )
    return replace(ensemble, weights=tuple(weights))


def _has_reached_the_scale(trained: Scorer, begun: Scorer, examples: list[Example]) -> bool:
    """A loss may be least at the true scale and still not lead there, or have had too few steps to."""

    def misfit(scorer: Scorer) -> float:
        return abs(math.log(_scale(scorer, examples)))

    inherited = misfit(begun) + math.log(_FURTHER_OFF) if begun.has_scale else 0
    return misfit(trained) <= max(math.log(_OFF_SCALE), inherited)


def _scale(scorer: Scorer, examples: list[Example]) -> float:
    """The factor that gives scores the spread of log runtimes, on a typical training graph."""
    ratios = []
    for example in examples[:: 1 + len(examples) // _SCALE_GRAPHS]:
        labelled, count = example.read(), example.summary.configs
        rows = np.random.default_rng(0).choice(count, min(count, _SCALE_CONFIGS), replace=False)
        scores, logs = scorer.score_features(labelled.features, rows), labelled.log_runtimes[rows]
        if scores.std() > 0 and logs.std() > 0:
            ratios.append(logs.std() / scores.std())
    return float(np.median(ratios)) if ratios else 1.0
