"""Fitting a network's gate: its reference points, its radius, and the scale of the network's errors."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.gate import RADII, Gate
from tpugraphs.nn.network import Network
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Record
from tpugraphs.training.selection import chance_margin
from tpugraphs.training.validation import SampleMetrics, Validation, map_over_processes

# Validation graphs that are all near twins of training graphs cannot tell one radius from another. A network that has
# learned many programs then gets this radius, and not just the one that reaches the very sizes that it has seen.
_RADIUS_FOR_MANY_PROGRAMS = 1.2
_NEGLIGIBLE_TAU = 0.001
# However well it fits its training graphs, a network's errors count as this share of the analytical model's at least.
_MIN_ERROR_SCALE = 0.2
# The errors are measured on about so many graphs, and so many configs of each.
_ERROR_GRAPHS = 16
_ERROR_CONFIGS = 500


def add_reference_points(network: Network, examples: Sequence[Example]) -> None:
    """Open a network's gate, if it has one, for some graphs.

    Args:
        network: It is changed in place.
        examples: Graphs that it is about to be trained on.
    """
    if network.gate and examples:
        network.gate.fit(network.gate_nodes(example.read().features) for example in examples)


def choose_radii(
    network: Network, gate: Gate, valid: Validation, distributed: DistributedContext
) -> tuple[Record, np.ndarray]:
    """Set the gate's radius for hints, and that for mandatory layouts, each by the selecting graphs that have them.

    Args:
        network: The weights to evaluate.
        gate: Its gate, which is changed in place.
        valid: It has selecting graphs. Each is scored at all radii in one pass.
        distributed: The processes that share the graphs out.

    Returns:
        What to log, and (selecting, metrics) each graph's `SampleMetrics` at its radius. The log gets the radius,
        which is that for hints if any graph has those, and the submitted tau with the gate fully open.
    """

    def group_and_metrics(example: Example) -> list[tuple[float, ...]]:
        features = example.read().features
        sample = valid.sample(example)
        nodes = network.gate_nodes(features)
        by_radius = network.gated_scores(features, sample.rows, gate.openness_by_radius(nodes, [*RADII, math.inf]))
        return [(nodes.group, *sample.metrics(scores)) for scores in by_radius]

    table = map_over_processes(group_and_metrics, valid.selecting, distributed)
    groups = table[:, 0, 0].astype(int)
    metrics = table[:, :, 1:]  # (graphs, radii and the open gate, metrics)
    taus = np.nan_to_num(metrics[:, :, SampleMetrics._fields.index("submitted_tau")])
    chosen = np.zeros(len(table), dtype=int)
    for group in np.unique(groups).tolist():
        in_group = groups == group
        sources = {example.summary.label_source for example in itertools.compress(valid.selecting, in_group)}
        default = _RADIUS_FOR_MANY_PROGRAMS if sources <= valid.plentiful else RADII[0]
        index = _best_radius(taus[in_group, :-1], RADII.index(default))
        chosen[in_group] = index
        gate.radii[group] = RADII[index]
    record = {"radius": RADII[chosen[groups.argmin()]], "selection_ungated_tau": float(taus[:, -1].mean())}
    return record, metrics[np.arange(len(metrics)), chosen]


def measure_error_scales(network: Network, examples: Sequence[Example]) -> None:
    """Store in the gate, if there is one, how the network's errors compare with the analytical model's.

    Args:
        network: It has just been trained, and is changed in place.
        examples: Its training graphs, of which a few are used.
    """
    if not network.gate:
        return
    ratios = defaultdict(list)
    for example in examples[:: 1 + len(examples) // _ERROR_GRAPHS]:
        labelled = example.read()
        rows = labelled.sample(_ERROR_CONFIGS)
        nodes = network.gate_nodes(labelled.features)
        closed_and_open = np.outer([0, 1], np.ones(len(nodes.opcode)))
        errors = network.gated_scores(labelled.features, rows, closed_and_open) - labelled.log_runtimes[rows]
        analytical, learned = np.abs(errors - np.median(errors, axis=1, keepdims=True)).mean(axis=1)
        ratios[nodes.group].append(np.clip(learned / analytical, _MIN_ERROR_SCALE, 1) if analytical else 1)
    for group, values in ratios.items():
        network.gate.error_scales[group] = float(np.mean(values))


def _best_radius(taus: np.ndarray, default: int = 0) -> int:
    """Return the index of the radius that (graphs, radii) taus speak for.

    It is the default, unless another gains more than chance. Then it is the widest that is within a standard error of
    the best, as the graphs are few and the training will go on. But beyond the default, it is no wider than makes a
    difference to them.

    >>> _best_radius(np.array([[0.4, 0.41, 0.3]])), _best_radius(np.array([[0.4, 0.6, 0.7, 0.7, 0.2]]))
    (0, 2)
    """
    means = taus.mean(axis=0)
    if means.max() <= means[default] + chance_margin(len(taus)):
        return default
    standard_errors = (taus - taus[:, [means.argmax()]]).std(axis=0) / math.sqrt(len(taus))
    widest = np.flatnonzero(means >= means.max() - standard_errors)[-1]
    while widest > max(default, 1) and abs(means[widest] - means[widest - 1]) < _NEGLIGIBLE_TAU:
        widest -= 1
    return int(widest)
