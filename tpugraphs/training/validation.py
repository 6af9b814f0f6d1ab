"""Kendall's tau on the validation graphs, as `evaluate` would give it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.evaluation.metrics import kendall_tau, submitted_tau
from tpugraphs.nn.features.examples import Example, ExampleArrays
from tpugraphs.nn.scorer import Scorer
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Record

# As many as a test graph has.
SAMPLED_CONFIGS = 1000


class Taus(NamedTuple):
    """One graph's two taus, under their names in the training log.

    Attributes:
        valid_tau: Kendall's tau-b.
        valid_submitted_tau: Kendall's tau with ties broken as in a submission.
    """

    valid_tau: float
    valid_submitted_tau: float


@dataclass(frozen=True)
class Validation:
    """The graphs on which a training is validated.

    Attributes:
        selecting: Those whose mean tau selects the weights.
        others: Those that are only reported on.
        held_out: Whether the selecting graphs were held out of the training graphs. They are then evaluated on a
            sample of their configs, and are not reported as validation graphs.
        plentiful: The sources of labels of which many programs are trained on.
    """

    selecting: Sequence[Example]
    others: Sequence[Example] = ()
    held_out: bool = False
    plentiful: frozenset[str] = frozenset()

    def metrics(
        self, scorer: Scorer, metric: str, distributed: DistributedContext, sampled_taus: np.ndarray | None = None
    ) -> Record:
        """Evaluate a scorer.

        Args:
            scorer: The weights to evaluate.
            metric: The field of `Taus` that selects.
            distributed: The processes that share the graphs out.
            sampled_taus: (selecting,) that tau on a sample of each graph's configs, if it is already known.

        Returns:
            The mean taus of the reported graphs, also by collection, and `selection_tau` if any graphs select.
        """
        reported = [*self.others] if self.held_out else [*self.selecting, *self.others]
        taus = map_over_processes(lambda example: _taus_of_all_configs(scorer, example), reported, distributed)
        record = _means(taus, reported)
        if not self.selecting:
            return record
        column = Taus._fields.index(metric)
        if not self.held_out:
            selection_taus = taus[: len(self.selecting), column]
        elif sampled_taus is not None:
            selection_taus = sampled_taus
        else:
            of_samples = map_over_processes(lambda each: _taus_of_sample(scorer, each), self.selecting, distributed)
            selection_taus = of_samples[:, column]
        # In selection an undefined tau counts as 0, so that tying all configs never pays.
        return record | {"selection_tau": float(np.nan_to_num(selection_taus).mean())}


def map_over_processes(
    function: Callable[[Example], object], examples: Sequence[Example], distributed: DistributedContext
) -> np.ndarray:
    """Apply a function to examples. Each process does its share, and gets all the results.

    Args:
        function: It gives the same number of floats for each example.
        examples: The same on every process.
        distributed: The processes.

    Returns:
        (examples, ...) results, in order.
    """
    count = distributed.world_size
    by_rank = distributed.all_gather([function(example) for example in examples[distributed.rank :: count]])
    return np.array([by_rank[index % count][index // count] for index in range(len(examples))])


def taus_of_rows(scores: np.ndarray, example: Example, labelled: ExampleArrays, rows: np.ndarray) -> Taus:
    """Evaluate the scores of some distinct configs.

    Args:
        scores: (configs,).
        example: Their graph, for errors.
        labelled: What `example.read` gave.
        rows: (configs,) the configs' rows in it.

    Returns:
        Both taus.
    """
    return _taus(scores, labelled.log_runtimes[rows], labelled.hashes[rows], example.name)


def _taus_of_sample(scorer: Scorer, example: Example) -> Taus:
    labelled = example.read()
    rows = labelled.sample(SAMPLED_CONFIGS)
    return taus_of_rows(scorer.score_features(labelled.features, rows), example, labelled, rows)


def _taus_of_all_configs(scorer: Scorer, example: Example) -> Taus:
    """Evaluate every config, with its repeats."""
    labelled = example.read()
    scores = scorer.score_features(labelled.features, np.arange(example.summary.configs))
    return _taus(scores[labelled.rows], labelled.runtimes, labelled.hashes[labelled.rows], example.name)


def _taus(scores: np.ndarray, runtimes: np.ndarray, hashes: np.ndarray, name: str) -> Taus:
    if not np.isfinite(scores).all():
        raise InputError(f"{name}: its scores hold NaN or infinity")
    return Taus(kendall_tau(scores, runtimes), submitted_tau(scores, runtimes, hashes))


def _means(taus: np.ndarray, examples: Sequence[Example]) -> Record:
    """Average (graphs, 2) taus over all graphs, and over those of each collection. Undefined taus are skipped."""
    by_suffix: dict[str, list[int]] = defaultdict(list)
    for index, example in enumerate(examples):
        by_suffix[""].append(index)
        if example.collection:
            by_suffix[f"/{example.collection}"].append(index)
    return {
        metric + suffix: float(np.nansum(values) / max(np.count_nonzero(~np.isnan(values)), 1))
        for suffix, indices in by_suffix.items()
        for metric, values in zip(Taus._fields, taus[indices].T, strict=True)
    }
