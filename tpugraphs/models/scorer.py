"""What every architecture provides for one kind of graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tpugraphs.features.examples import FEATURES
from tpugraphs.graph.graphs import Graph, Kind


@dataclass(frozen=True)
class Sample:
    """Some configs of one graph, by their rows in its features."""

    features: Any
    rows: np.ndarray


class Scorer(nn.Module):
    """Its state is all in tensors, and `settings` holds the keyword arguments that build it again."""

    arch: ClassVar[str]
    kind: ClassVar[Kind]
    # Whether a difference of scores is already one of log runtimes. If not, training fits a scale.
    calibrated: ClassVar[bool] = False

    def __init__(self, **settings: int) -> None:
        super().__init__()
        self.settings = settings

    def score(self, graph: Graph) -> np.ndarray:
        """One float64 for each config, lower for a faster one."""
        return self.score_features(FEATURES[self.arch][self.kind].of(graph), np.arange(graph.num_configs))

    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Network(Scorer):
    """A scorer that the training loop fits by gradient descent."""

    graphs_a_step: ClassVar[int]
    least_steps: ClassVar[int] = 20
    learning_rate: ClassVar[float] = 1e-3

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        """The scores of all samples, one after another."""
        raise NotImplementedError

    def configs_a_step(self, features: Any) -> int:
        """How many configs of one graph a training step can afford."""
        return 1024

    @torch.inference_mode()
    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        step = self.configs_a_step(features)
        parts = [self([Sample(features, rows[start : start + step])]) for start in range(0, len(rows), step)]
        return torch.cat(parts).cpu().double().numpy()

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on this network's device. Arrays from the cache are read-only, and are copied."""
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(next(self.parameters()).device)
