"""The pieces of one training step: drawing its samples, its loss, and the EMA of the weights.

The whole loss of a step is

    L = mean over its graphs of [ rank(scores / u, log runtimes / u) + auxiliary ] + l2_sp * |weights - start|^2

`rank` is a loss from `losses.py`, by default `pairwise`. Its unit `u` is `label_noise` times the recipe's `resolution`;
only a calibrated network's scores are divided by it. A ranking does not change if all scores of a graph move together,
so the default networks add `weight * level^2`, in their `training_scores`, to stay near the analytical model's seconds.
Their other numbers are in `nn/recipes.py`.

              resolution   weight   level                                                        l2_sp
    layout    0.3          20       the mean of the best quarter of 128 scores, less the         0
                                    analytical model's; only for hints without the search prior
    tile      1            3        the mean of the scores, less the analytical model's          0.008 / kernels
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.network import Network, Sample
from tpugraphs.training.losses import Loss, Targets, label_noise, total_loss

# Independent streams of random numbers, each under the seed.
_ORDER, _CONFIGS, _DROPOUT, _PRIOR = range(4)


@dataclass(frozen=True)
class Sampler:
    """Draws a training's samples. They are numbered through the training, and each follows from its number.

    Attributes:
        network: It says how many configs a step can afford.
        seed: The seed of all that is random.
        configs_a_step: The user's number of configs of one graph, or None.
        resolution: The difference that the loss takes for a near tie, as a share of the labels' noise.
    """

    network: Network
    seed: int
    configs_a_step: int | None
    resolution: float

    def draw(self, number: int, examples: Sequence[Example]) -> tuple[Sample, Targets]:
        """Draw one graph, with some of its configs. An epoch takes each graph once.

        Args:
            number: The sample's number.
            examples: The training graphs.

        Returns:
            The network's input, and the loss's.
        """
        epoch, position = divmod(number, len(examples))
        example = examples[_epoch_order(self.seed, epoch, len(examples))[position]]
        labelled = example.read()
        random = np.random.default_rng([self.seed, _CONFIGS, number])
        wanted = self.configs_a_step or self.network.configs_a_step(labelled.features)
        rows = random.choice(example.summary.configs, min(wanted, example.summary.configs), replace=False)
        targets = Targets(labelled.log_runtimes[rows], label_noise(example.summary) * self.resolution, random)
        # Half of the samples that a search made are scored with its prior, so that a network learns both scores.
        with_prior = example.searched and np.random.default_rng([self.seed, _PRIOR, number]).random() < 0.5
        return Sample(labelled.features, rows, with_prior), targets

    def seed_torch(self, number: int, device: torch.device) -> None:
        """Seed torch's global generators, from which dropout draws.

        Args:
            number: The number of the step's first sample on this process.
            device: Where the step runs.
        """
        seed = int(np.random.SeedSequence([self.seed, _DROPOUT, number]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)


class Objective(nn.Module):
    """A step's whole loss, as the top of this file states it.

    It is all one `forward`, so that DistributedDataParallel sees each weight that it uses.

    Args:
        network: The network that is trained.
        start: A frozen copy with the starting weights.
        loss: The ranking loss.
        l2_sp: This process's share of the weight of the last term.
    """

    def __init__(self, network: Network, start: Network, loss: Loss, l2_sp: float) -> None:
        super().__init__()
        self.network = network
        self.loss = loss
        self.l2_sp = l2_sp
        self.start_weights = list(start.parameters())

    def forward(self, samples: Sequence[Sample], targets: Sequence[Targets], graphs: int) -> Tensor:
        """Compute this process's share of the loss.

        Args:
            samples: Its share of the step's graphs.
            targets: Their labels.
            graphs: How many graphs the step has on all processes.

        Returns:
            A scalar.
        """
        scores, auxiliary_loss = self.network.training_scores(samples)
        loss = (total_loss(self.loss, scores, targets, self.network.calibrated) + auxiliary_loss) / graphs
        if not self.l2_sp:
            return loss
        pairs = zip(self.network.parameters(), self.start_weights, strict=True)
        return loss + self.l2_sp * torch.stack([(weight - start).square().sum() for weight, start in pairs]).sum()


@torch.no_grad()
def update_ema(ema: nn.Module, network: nn.Module, decay: float, step: int) -> None:
    """Move an exponential moving average toward the network's weights, and copy its buffers.

    Args:
        ema: The module that holds the average.
        network: The module that is trained.
        decay: The share of the average that stays. It is less at first, so that a short run is not held at its start.
        step: The step's number, from 0.
    """
    decay = min(decay, (1 + step) / (10 + step))
    for average, weight in zip(ema.parameters(), network.parameters(), strict=True):
        average.lerp_(weight, 1 - decay)
    for copy, buffer in zip(ema.buffers(), network.buffers(), strict=True):
        copy.copy_(buffer)


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, graphs: int) -> np.ndarray:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(graphs)
