"""Ranking losses. Each takes the scores of several graphs in a row, and adds up one mean for each graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from tpugraphs._base.errors import InputError, check_takes, wrong_kind
from tpugraphs.nn.features.examples import Summary

# A name in `LOSSES`, or a function of one graph's scores and log runtimes.
Loss = str | Callable[[Tensor, Tensor], Tensor]

_PARTNERS = 4
_SIZE_WEIGHT = 0.1
# A loss learns the scale if it rises, by more than rounding, where the true scores are shrunk or stretched so much.
_WRONG_SCALES, _ROUNDING = (0.8, 1.25), 1e-5


def noise(summary: Summary) -> float:
    """The difference in log runtime below which two configs count as nearly tied."""
    if summary.kind == "tile":
        return 2e-2
    return 1e-2 if summary.label_source == "estimated" else 1e-3


@dataclass(frozen=True)
class Targets:
    """One graph's log runtimes in random order, their noise, and its source of further chance."""

    log_runtimes: np.ndarray
    noise: float
    random: np.random.Generator

    @cached_property
    def values(self) -> np.ndarray:
        """The log runtimes in units of the noise."""
        return self.log_runtimes / self.noise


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
    first, second = (scores.index_select(0, torch.from_numpy(side).to(scores.device)) for side in (left, right))
    given = (first - second).asinh()
    losses = nn.functional.binary_cross_entropy_with_logits(given, wanted.sigmoid(), reduction="none")
    # The logistic loss hardly tells a large gap from a huge one, and explanations need sizes too.
    losses = losses + _SIZE_WEIGHT * nn.functional.smooth_l1_loss(given, wanted, reduction="none")
    return losses @ scores.new_tensor(np.concatenate(weights))


def listmle(scores: Tensor, graphs: Sequence[Targets]) -> Tensor:
    """The negative log likelihood of picking the configs fastest first. Ties come in random order.

    The likelihood grows without end as well-ordered scores spread, so a spread beyond the runtimes' earns nothing.
    """
    total = scores.new_zeros(())
    for part, graph in _by_graph(scores, graphs):
        slowest_first = torch.from_numpy(np.argsort(-graph.values, kind="stable")).to(scores.device)
        excess = (part.var(correction=0) / max(float(graph.values.var()), 1.0)).clamp(min=1).sqrt()
        utility = ((part.quantile(0.5) - part.index_select(0, slowest_first)) / excess).asinh()
        total = total + (utility.logcumsumexp(dim=0) - utility).mean()
    return total


def hinge(scores: Tensor, graphs: Sequence[Targets]) -> Tensor:
    """The Kaggle winner's loss: over all pairs whose runtimes differ, how far the slower's lead falls short of 1."""
    total = scores.new_zeros(())
    for part, graph in _by_graph(scores, graphs):
        slower = torch.from_numpy(graph.values[:, None] > graph.values).to(scores.device)
        total = total + ((1 - (part[:, None] - part)).relu() * slower).sum() / slower.sum().clamp(min=1)
    return total


def _by_graph(scores: Tensor, graphs: Sequence[Targets]) -> Iterator[tuple[Tensor, Targets]]:
    return zip(scores.split([len(graph.values) for graph in graphs]), graphs, strict=True)


LOSSES: dict[str, Callable[[Tensor, Sequence[Targets]], Tensor]] = {
    "pairwise": pairwise,
    "listmle": listmle,
    "hinge": hinge,
}


def check_loss(loss: Loss) -> None:
    if isinstance(loss, type):
        raise wrong_kind("a loss", loss, "; give an instance of it")
    if callable(loss):
        function = loss.forward if isinstance(loss, nn.Module) else loss
        check_takes(function, f"the loss {loss_name(loss)}", "scores", "log_runtimes")
    elif not isinstance(loss, str) or loss not in LOSSES:
        raise InputError(f"there is no loss {loss!r}: choose from {', '.join(LOSSES)}, or give a function")


def loss_name(loss: Loss) -> str:
    return loss if isinstance(loss, str) else getattr(loss, "__qualname__", type(loss).__qualname__)


def total_loss(loss: Loss, scores: Tensor, graphs: Sequence[Targets], calibrated: bool) -> Tensor:
    """A named loss sees calibrated scores in units of the noise. A user's sees them at the log runtimes' level."""
    if isinstance(loss, str):
        if calibrated:
            units = [np.full(len(graph.log_runtimes), graph.noise, np.float32) for graph in graphs]
            scores = scores / scores.new_tensor(np.concatenate(units))
        return LOSSES[loss](scores, graphs)
    values = _user_losses(loss, scores, graphs, calibrated)
    for value in values:
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise InputError(f"the loss {loss_name(loss)} must return a tensor of one number, not {found}")
        if not value.isfinite():
            raise InputError(f"the loss {loss_name(loss)} returned {'NaN' if value.isnan() else 'infinity'}")
        if not value.requires_grad:
            raise InputError(f"the loss {loss_name(loss)} has no gradient: it must be computed from the scores")
    return torch.stack([value.reshape(()) for value in values]).sum()


def learns_scale(loss: Loss, graphs: Sequence[Targets], device: torch.device) -> bool:
    """Whether a loss teaches a calibrated network how much slower a config is, and not only that it is slower.

    Args:
        loss: A name in `LOSSES`, or a user's function, which is tried on the true log runtimes at several scales.
        graphs: Samples of training graphs, as a step draws them.
        device: Where the loss is computed.
    """
    if isinstance(loss, str):
        return loss == "pairwise"
    truth = torch.tensor(np.concatenate([graph.log_runtimes for graph in graphs]), dtype=torch.float32, device=device)

    def loss_at(scale: float) -> float:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):  # It may draw pairs at random.
            scores = (scale * truth).requires_grad_()
            return sum(value.item() for value in _user_losses(loss, scores, graphs, calibrated=True))

    at_truth = loss_at(1)
    return all(loss_at(scale) > at_truth + _ROUNDING * max(abs(at_truth), _ROUNDING) for scale in _WRONG_SCALES)


def _user_losses(
    loss: Callable[[Tensor, Tensor], Tensor], scores: Tensor, graphs: Sequence[Targets], calibrated: bool
) -> list[Tensor]:
    """What a user's loss returns for each graph."""
    values = []
    for part, graph in _by_graph(scores, graphs):
        logs = scores.new_tensor(graph.log_runtimes)
        # A calibrated score's level stands for seconds, which a squared error would drag to that of these logs.
        values.append(loss(part - part.mean() + logs.mean() if calibrated else part, logs))
    return values
