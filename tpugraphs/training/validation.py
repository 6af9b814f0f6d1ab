"""The metrics of the validation graphs, each on a fixed sample of its configs, as `evaluate` would give them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.evaluation.metrics import KAGGLE_TILE_TOP_K, kendall_tau, submitted_tau, top_k_slowdown
from tpugraphs.nn.baselines.analytical import analytical_network
from tpugraphs.nn.features.cache import examples_of
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.scorer import Scorer
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Record

# How many times a training is validated within its recipe's steps, if it can afford that.
VALIDATIONS = 20
_TIE_BREAK_WEIGHT = 1e-6


class SampleMetrics(NamedTuple):
    """The metrics of one graph's sample, or their means. The training log has each under "valid_" and its name.

    Attributes:
        tau: Kendall's tau-b.
        submitted_tau: Kendall's tau with ties broken as in a submission.
        top_5_slowdown: The slowdown of the fastest of the five best-scored configs. It is logged for tile only.
    """

    tau: float
    submitted_tau: float
    top_5_slowdown: float

    @classmethod
    def mean(cls, table: np.ndarray) -> Self:
        """Average over graphs, and skip undefined values.

        Args:
            table: (graphs, metrics).

        Returns:
            The means. One that no graph defines is 0.
        """
        defined = np.count_nonzero(~np.isnan(table), axis=0)
        return cls(*(np.nansum(table, axis=0) / defined.clip(1)).tolist())


@dataclass(frozen=True)
class ConfigSample:
    """The configs of one graph that are validated on: some distinct ones, with all their repeats.

    Attributes:
        name: The graph's name.
        rows: (distinct,) their rows in the graph's features.
        positions: (configs,) the position in `rows` of each config, repeats included.
        runtimes: (configs,) their runtimes.
        hashes: (configs,) their tie-breakers.
    """

    name: str
    rows: np.ndarray
    positions: np.ndarray
    runtimes: np.ndarray
    hashes: np.ndarray

    @classmethod
    def of(cls, example: Example, count: int | None) -> Self:
        """Draw the sample, which depends on neither a seed nor the order of the file.

        Args:
            example: A labelled graph.
            count: The most distinct configs to take, or None for all.

        Returns:
            The sample.
        """
        labelled = example.read()
        rows = np.sort(labelled.sample(count or example.summary.configs))
        is_sampled = np.isin(labelled.rows, rows)
        row_of_config = labelled.rows[is_sampled]
        positions = np.searchsorted(rows, row_of_config)
        return cls(example.name, rows, positions, labelled.runtimes[is_sampled], labelled.hashes[row_of_config])

    def metrics(self, scores: np.ndarray) -> SampleMetrics:
        """Evaluate some scores.

        Args:
            scores: (distinct,) those of `rows`.

        Returns:
            Their metrics.

        Raises:
            InputError: A score is not finite.
        """
        if not np.isfinite(scores).all():
            raise InputError(f"{self.name}: its scores hold NaN or infinity")
        scores = scores[self.positions]
        return SampleMetrics(
            kendall_tau(scores, self.runtimes),
            submitted_tau(scores, self.runtimes, self.hashes),
            top_k_slowdown(scores, self.runtimes, KAGGLE_TILE_TOP_K),
        )


@dataclass(frozen=True)
class Validation:
    """On which graphs a training is validated, on how many of their configs, and how often.

    Attributes:
        selecting: The graphs whose mean metric selects the weights.
        others: Those that are only reported on.
        held_out: Whether the selecting graphs were held out of the training graphs. They are then not reported as
            validation graphs.
        plentiful: The sources of labels of which many programs are trained on.
        configs: The most distinct configs to score of each graph, or None for all.
        count: How many times to validate within the recipe's steps.
        selects_by_slowdown: Whether the top-5 slowdown, Kaggle's metric for tile, selects, and not the submitted tau.
    """

    selecting: Sequence[Example]
    others: Sequence[Example] = ()
    held_out: bool = False
    plentiful: frozenset[str] = frozenset()
    configs: int | None = None
    count: int = VALIDATIONS
    selects_by_slowdown: bool = False
    # The cache of `sample`, by the example's content.
    _samples: dict[str, ConfigSample] = field(default_factory=dict, init=False, repr=False)

    @property
    def graphs(self) -> list[Example]:
        """All the graphs that are scored."""
        return [*self.selecting, *self.others]

    def most_configs(self, examples: Sequence[Example]) -> int:
        """Return the size of the largest sample.

        Args:
            examples: Some of `graphs`.

        Returns:
            A number of distinct configs.
        """
        largest = max(example.summary.configs for example in examples)
        return min(largest, self.configs or largest)

    def sample(self, example: Example) -> ConfigSample:
        """Return the configs on which a graph is validated.

        Args:
            example: One of `graphs`.

        Returns:
            The same sample each time.
        """
        content = example.summary.content
        if content not in self._samples:
            self._samples[content] = ConfigSample.of(example, self.configs)
        return self._samples[content]

    def metrics(self, scorer: Scorer, distributed: DistributedContext, selecting: np.ndarray | None = None) -> Record:
        """Evaluate a scorer.

        Args:
            scorer: The weights to evaluate.
            distributed: The processes that share the graphs out.
            selecting: (selecting graphs, metrics) their `SampleMetrics`, if those are already known.

        Returns:
            The metrics for the training log: the means of the reported graphs, also by collection, and those of the
            selecting graphs.
        """

        def evaluate(example: Example) -> SampleMetrics:
            sample = self.sample(example)
            return sample.metrics(scorer.score_features(example.read().features, sample.rows))

        if selecting is None:
            selecting = map_over_processes(evaluate, self.selecting, distributed)
        others = map_over_processes(evaluate, self.others, distributed)
        if self.held_out:
            record = _reported_means(list(others), self.others)
        else:
            record = _reported_means([*selecting, *others], self.graphs)
        if self.selecting:
            mean = SampleMetrics.mean(selecting)
            record["selection_tau"] = mean.submitted_tau
            if self.selecting[0].summary.kind == "tile":
                record["selection_top_5_slowdown"] = mean.top_5_slowdown
        return record

    def analytical_metrics(self, distributed: DistributedContext) -> SampleMetrics:
        """Evaluate the analytical model on the selecting graphs or, if there are none, on the others.

        Args:
            distributed: The processes that share the graphs out.

        Returns:
            The means, on the same samples as a network's.
        """

        def evaluate(example: Example) -> SampleMetrics:
            network = analytical_network(example.summary.kind)
            (with_its_features,) = examples_of([example.source], network.features)
            sample = self.sample(example)
            return sample.metrics(network.score_features(with_its_features.read().features, sample.rows))

        return SampleMetrics.mean(map_over_processes(evaluate, self.selecting or self.others, distributed))

    def merits(self, records: Sequence[Record]) -> np.ndarray:
        """Read the metric that selects the weights, turned so that higher is better.

        Args:
            records: Lines of the training log. A training that began in an earlier release goes on selecting by tau.

        Returns:
            (records,) the selecting graphs' submitted tau, or the negative of their top-5 slowdown. That is often 0 at
            many steps, so tau breaks its ties.
        """
        taus = selection_taus(records)
        if not (self.selects_by_slowdown and all("selection_top_5_slowdown" in record for record in records)):
            return taus
        return _TIE_BREAK_WEIGHT * taus - np.array([record["selection_top_5_slowdown"] for record in records])


def selection_taus(records: Sequence[Record]) -> np.ndarray:
    """Read the selecting graphs' submitted tau.

    Args:
        records: Lines of the training log.

    Returns:
        (records,) with -1 where a checkpoint from an earlier release has none.
    """
    return np.array([record.get("selection_tau", -1) for record in records])


def logged_metrics(record: Record) -> tuple[float | None, float | None]:
    """Read the metrics that tell most of a validation: those of the selecting graphs, and else of the others.

    Args:
        record: A line of the training log.

    Returns:
        The submitted tau and the top-5 slowdown. Each is None if it was not logged.
    """
    if "selection_tau" in record:
        return record["selection_tau"], record.get("selection_top_5_slowdown")
    return record.get("valid_submitted_tau"), record.get("valid_top_5_slowdown")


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


def _reported_means(metrics: Sequence[np.ndarray], examples: Sequence[Example]) -> Record:
    """Average each graph's metrics over all graphs, and over those of each collection."""
    by_suffix = defaultdict(list)
    for of_graph, example in zip(metrics, examples, strict=True):
        by_suffix[""].append(of_graph)
        if example.collection:
            by_suffix[f"/{example.collection}"].append(of_graph)
    record: Record = {}
    for suffix, table in by_suffix.items():
        means = SampleMetrics.mean(np.array(table))._asdict()
        if examples[0].summary.kind == "layout":
            del means["top_5_slowdown"]
        record |= {f"valid_{name}{suffix}": mean for name, mean in means.items()}
    return record
