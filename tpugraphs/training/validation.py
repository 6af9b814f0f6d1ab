"""Judging weights on the validation graphs, as `evaluate` would."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.evaluation.metrics import kendall_tau
from tpugraphs.nn.features.examples import Example, ExampleArrays
from tpugraphs.nn.scorer import Scorer
from tpugraphs.nn.trust import RADII
from tpugraphs.nn.trusting import Trusting
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Record

_METRICS = ("valid_tau", "valid_submitted_tau")
# As many as a test graph has.
SAMPLED_CONFIGS = 1000
# How far one graph's tau moves by chance from step to step.
_CHANCE = 0.03
_NO_DIFFERENCE = 0.001
# Graphs that are all near twins of training graphs cannot tell one radius from another. A network that has learned
# many programs then reaches this far, and not just to the very sizes that it has seen.
_RADIUS_OF_MANY = 1.2


@dataclass(frozen=True)
class Validation:
    """Only the first kind of graphs choose. Those that are `held_out` of the training graphs are judged on a
    sample of their configs, and are not reported as validation graphs."""

    selecting: Sequence[Example]
    others: Sequence[Example] = ()
    held_out: bool = False
    plentiful: frozenset[str] = frozenset()  # the sources of labels of which many programs are trained on

    @property
    def tolerance(self) -> float:
        """The difference in the selecting graphs' mean tau that may be chance."""
        return _tolerance(len(self.selecting))

    def record(self, scorer: Scorer, as_submitted: bool, distributed: DistributedContext) -> Record:
        """The validation metrics of a scorer. First the selecting graphs set the radius of its gate, if it has one.

        Args:
            scorer: The weights to evaluate.
            as_submitted: Whether to select by tau with ties broken as in a submission, and not by tau-b.
            distributed: Those that share the graphs out.
        """
        record: Record = {}
        by, selection = _METRICS.index("valid_submitted_tau" if as_submitted else "valid_tau"), np.zeros(0)
        if isinstance(scorer, Trusting) and self.selecting and not scorer.trust.is_fixed:
            selection, record = self._choose_radii(scorer, by, distributed)
        elif self.held_out:
            selection = _shared_out(self.selecting, lambda each: _sampled_taus(scorer, each)[by], distributed)
        if reported := [*(() if self.held_out else self.selecting), *self.others]:
            taus = _shared_out(reported, lambda each: _taus(scorer, each), distributed)
            selection = selection if self.held_out else taus[: len(self.selecting), by]
            record |= _means(taus, reported)
        # In selection an undefined tau counts as 0, so that tying all configs never pays.
        return record | ({"selection_tau": float(np.nan_to_num(selection).mean())} if self.selecting else {})

    def _choose_radii(self, scorer: Trusting, by: int, distributed: DistributedContext) -> tuple[np.ndarray, Record]:
        """Returns each graph's tau at the radius that its group has chosen."""

        def group_and_taus(example: Example) -> list[float]:
            rows = (labelled := example.read()).sample(SAMPLED_CONFIGS)
            by_radius = scorer.scores_by_radius(labelled.features, rows)
            taus = [_taus_of(scores, labelled, rows, labelled.log_runtimes[rows], example)[by] for scores in by_radius]
            return [scorer.places(labelled.features).group, *taus]

        table = np.nan_to_num(_shared_out(self.selecting, group_and_taus, distributed))
        groups, taus, chosen = table[:, 0].astype(int), table[:, 1:], np.zeros(len(table), dtype=int)
        for group in np.unique(groups).tolist():
            own = groups == group
            sources = {example.summary.label_source for example in itertools.compress(self.selecting, own)}
            usual = _RADIUS_OF_MANY if sources <= self.plentiful else RADII[0]
            chosen[own] = _reach(taus[own], RADII.index(usual))
            scorer.trust.radii[group] = RADII[chosen[own][0]]
        return taus[np.arange(len(taus)), chosen], {"radius": RADII[chosen[groups.argmin()]]}


def _reach(taus: np.ndarray, usual: int = 0) -> int:
    """Which radius these taus, (graphs, radii), speak for. It is the `usual`, unless another gains more than chance.

    Then it is the widest that is within a standard error of the best, as the graphs are few and the training will
    go on. But beyond the usual, it is no wider than makes a difference to them.

    >>> _reach(np.array([[0.4, 0.41, 0.3]])), _reach(np.array([[0.4, 0.6, 0.7, 0.7, 0.2]]))
    (0, 2)
    """
    means = taus.mean(axis=0)
    if means.max() <= means[usual] + _tolerance(len(taus)):
        return usual
    errors = (taus - taus[:, [means.argmax()]]).std(axis=0) / math.sqrt(len(taus))
    widest = np.flatnonzero(means >= means.max() - errors)[-1]
    while widest > max(usual, 1) and abs(means[widest] - means[widest - 1]) < _NO_DIFFERENCE:
        widest -= 1
    return int(widest)


def _tolerance(graphs: int) -> float:
    return _CHANCE / math.sqrt(max(graphs, 1))


def _shared_out(
    examples: Sequence[Example], judge: Callable[[Example], object], distributed: DistributedContext
) -> np.ndarray:
    """What `judge` says of each example. Every process judges its share, and learns of all."""
    by_rank = distributed.all_gather(
        [judge(example) for example in examples[distributed.rank :: distributed.world_size]]
    )
    return np.array(
        [by_rank[place % distributed.world_size][place // distributed.world_size] for place in range(len(examples))]
    )


def _means(taus: np.ndarray, examples: Sequence[Example]) -> Record:
    """Over all graphs, and over those of each collection. A mean leaves out undefined taus."""
    places: dict[str, list[int]] = defaultdict(list)
    for place, example in enumerate(examples):
        for suffix in ("", f"/{example.collection}") if example.collection else ("",):
            places[suffix].append(place)
    return {
        metric + suffix: float(np.nansum(values) / max(np.count_nonzero(~np.isnan(values)), 1))
        for suffix, own in places.items()
        for metric, values in zip(_METRICS, taus[own].T, strict=True)
    }


def _sampled_taus(scorer: Scorer, example: Example) -> tuple[float, float]:
    rows = (labelled := example.read()).sample(SAMPLED_CONFIGS)
    scores = scorer.score_features(labelled.features, rows)
    return _taus_of(scores, labelled, rows, labelled.log_runtimes[rows], example)


def _taus(scorer: Scorer, example: Example) -> tuple[float, float]:
    """Over all configs with their repeats."""
    labelled = example.read()
    scores = scorer.score_features(labelled.features, np.arange(example.summary.configs))[labelled.rows]
    return _taus_of(scores, labelled, labelled.rows, labelled.runtimes, example)


def _taus_of(
    scores: np.ndarray, labelled: ExampleArrays, rows: np.ndarray, runtimes: np.ndarray, example: Example
) -> tuple[float, float]:
    """Tau-b, and tau with ties broken as in a submission."""
    if not np.isfinite(scores).all():
        raise InputError(f"{example.name}: its scores hold NaN or infinity")
    places = np.lexsort((labelled.hashes[rows], scores)).argsort()
    return kendall_tau(scores, runtimes), kendall_tau(places, runtimes)
