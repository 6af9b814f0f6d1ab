"""Ranking losses. Each takes the scores of several graphs in a row, and adds up one mean for each graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tpugraphs.features.examples import Summary

_PARTNERS = 4
_SIZE_WEIGHT = 0.1


def noise(summary: Summary) -> float:
    """The difference in log runtime below which two configs count as nearly tied."""
    if summary.kind == "tile":
        return 2e-2
    return 1e-2 if summary.label_source == "estimated" else 1e-3


@dataclass(frozen=True)
class Targets:
    """One graph's log runtimes in units of the noise, in random order, and its source of further chance."""

    values: np.ndarray
    random: np.random.Generator


def pairwise(scores: Tensor, graphs: Sequence[Targets]) -> Tensor:
    """A logistic loss on pairs, whose target is near one half for a near tie.

    Differences pass through asinh, so that a slowdown of 0.1% and one of 5 times both have a say. The loss
    is least where each difference of scores equals that of the runtimes.
    """
    lefts, rights, weights, start = [], [], [], 0
    for graph in graphs:
        count = len(graph.values)
        left = np.tile(np.arange(count), _PARTNERS)
        lefts.append(start + left)
        rights.append(start + (left + graph.random.integers(1, count, size=len(left))) % count)
        weights.append(np.full(len(left), 1 / len(left), dtype=np.float32))
        start += count
    left, right = np.concatenate(lefts), np.concatenate(rights)
    values = np.concatenate([graph.values for graph in graphs])
    wanted = scores.new_tensor(values[left] - values[right]).asinh()
    first, second = (scores.index_select(0, torch.from_numpy(it).to(scores.device)) for it in (left, right))
    given = (first - second).asinh()
    losses = nn.functional.binary_cross_entropy_with_logits(given, wanted.sigmoid(), reduction="none")
    # The logistic loss hardly tells a large gap from a huge one, and explanations need sizes too.
    losses = losses + _SIZE_WEIGHT * nn.functional.smooth_l1_loss(given, wanted, reduction="none")
    return losses @ scores.new_tensor(np.concatenate(weights))


def listmle(scores: Tensor, graphs: Sequence[Targets]) -> Tensor:
    """The negative log likelihood of picking the configs fastest first. Ties come in random order."""
    total = scores.new_zeros(())
    for part, graph in zip(scores.split([len(it.values) for it in graphs]), graphs, strict=True):
        slowest_first = torch.from_numpy(np.argsort(-graph.values, kind="stable")).to(scores.device)
        utility = (part.quantile(0.5).detach() - part.index_select(0, slowest_first)).asinh()
        total = total + (utility.logcumsumexp(dim=0) - utility).mean()
    return total


LOSSES: dict[str, Callable[[Tensor, Sequence[Targets]], Tensor]] = {"pairwise": pairwise, "listmle": listmle}
