"""A user's PyG module, which gives one number for each graph of a batch, as a scorer."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from tpugraphs.errors import InputError, check_takes, whole_number
from tpugraphs.features.nodes import LayoutNodes, Nodes, TileNodes, node_features
from tpugraphs.graph.columns import COUNT
from tpugraphs.graph.graphs import Kind
from tpugraphs.graph.tiles import TILE_SLOTS
from tpugraphs.nn.scorer import Network, Sample, Scorer, build

_NODES_A_PASS = 4096
_GRAPHS_A_STEP: dict[Kind, int] = {"layout": 1, "tile": 4}


class Custom(Network):
    """`wrapping` makes a subclass of this for each kind of graph."""

    wraps: ClassVar[type[nn.Module]]
    least_steps = 200
    # A score may depend on the configs beside it, so this is how many it was trained beside, or 0 for its own choice.
    batch: int | None = None

    def __init__(self, **settings: Any) -> None:
        # The defaults are stored too, so that a run still loads after they are edited.
        defaults = {
            name: parameter.default
            for name, parameter in inspect.signature(self.wraps).parameters.items()
            if type(parameter.default) in (bool, int, float, str)
        }
        super().__init__(**defaults | settings)
        try:
            self.module = self.wraps(**copy.deepcopy(self.settings))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{self.arch} cannot be built with the settings {self.settings} ({cause})") from error
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError(f"{self.arch} has no parameters to train")
        check_takes(self.module.forward, f"the `forward` of {self.arch}", "batch")
        if self._lazy_tensors():
            self._size_lazy_layers()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built anew, as in loading: torch cannot copy a module that keeps a computed tensor."""
        return _rebuilt, (self.arch, self.wraps, self.kind, self.settings, self.state_dict(), self.batch)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"configs_a_step": self.batch}

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        super().restore(described, state)
        if (batch := described.get("configs_a_step")) is not None:
            self.batch = whole_number("configs_a_step", batch, 0)

    def _lazy_tensors(self) -> list[str]:
        tensors = [*self.module.named_parameters(), *self.module.named_buffers()]
        return [name for name, tensor in tensors if nn.parameter.is_lazy(tensor)]

    @torch.no_grad()
    def _size_lazy_layers(self) -> None:
        """Layers with an input size of -1 have no weights until they have seen a batch."""
        both = np.arange(2)
        nodes = Nodes(both, both, np.zeros((2, COUNT), np.float32), np.array([[0, 1], [1, 0]]), both)
        self.eval()([Sample(TileNodes(nodes, np.zeros((2, TILE_SLOTS), np.float32)), both)])
        if unsized := self._lazy_tensors():
            raise InputError(f"{self.arch} never uses its lazy {unsized[0]} to score; give that layer its input size")

    def configs_a_step(self, features: LayoutNodes | TileNodes) -> int:
        return self.batch or int(np.clip(_NODES_A_PASS // max(len(features.nodes.ids), 1), 8, 64))

    def to_train(self, configs_a_step: int | None) -> Self:
        network = super().to_train(configs_a_step)
        network.batch = int(configs_a_step or self.batch or 0)
        return network

    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        """A module may compare the configs of a batch, so it gets them as in training: mixed, and in full batches."""
        if self.batch is None:  # A run of format 2 keeps the batches, and so the scores, that it had.
            return super().score_features(features, rows)
        size = min(self.configs_a_step(features), len(rows))
        mixed = np.random.default_rng(0).permutation(len(rows))
        filled = np.r_[mixed, mixed[: -len(rows) % size]]
        return super().score_features(features, rows[filled])[mixed.argsort()]

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        """The module sees the configs of one graph at a time, as the loader gives them."""
        return torch.cat([self._scores(sample) for sample in samples])

    def _scores(self, sample: Sample) -> Tensor:
        count = len(sample.rows)
        if not len(sample.features.nodes.ids):
            return self.tensor(np.zeros(count, dtype=np.float32))
        batch = Batch.from_data_list(config_graphs(sample.features, sample.rows))
        scores = self.module(batch.to(next(self.parameters()).device))
        wanted = (
            f"{self.arch} must return one number for each graph of the batch, as a float tensor of shape ({count},)"
        )
        if not isinstance(scores, Tensor) or not scores.is_floating_point():
            raise InputError(f"{wanted}, not {scores.dtype if isinstance(scores, Tensor) else type(scores).__name__}")
        if scores.shape not in [(count,), (count, 1), *[()] * (count == 1)]:
            raise InputError(f"{wanted}, but it returned the shape {tuple(scores.shape)}")
        if not scores.isfinite().all():
            raise InputError(f"{self.arch} returned {'NaN' if scores.isnan().any() else 'infinity'} as a score")
        if torch.is_grad_enabled() and not scores.requires_grad:
            raise InputError(f"the scores of {self.arch} have no gradient: they must be computed from its parameters")
        return scores.reshape(count).float()


def config_graphs(features: LayoutNodes | TileNodes, rows: np.ndarray) -> list[Data]:
    """One PyG graph for each of these rows. Edges run both ways, and `edge_attr` is 1 toward a consumer, else -1."""
    nodes = features.nodes
    shared = {
        "edge_index": torch.tensor(nodes.edge_index),
        "edge_attr": torch.tensor([[1.0], [-1.0]]).repeat_interleave(nodes.edge_index.shape[1] // 2, dim=0),
        "node_opcode": torch.tensor(nodes.opcode),
        "node_id": torch.tensor(nodes.ids),
    }
    return [Data(x=x, **shared) for x in torch.from_numpy(features.x(rows))]


def wrapping(name: str, cls: type[nn.Module]) -> dict[Kind, type[Scorer]]:
    hops = getattr(cls, "hops", 1)
    features = node_features(None if hops is None else whole_number(f"{cls.__name__}.hops", hops, 0))
    shared = {"arch": name, "wraps": cls, "features": features}
    return {
        kind: type(cls.__name__, (Custom,), shared | {"kind": kind, "graphs_a_step": graphs})
        for kind, graphs in _GRAPHS_A_STEP.items()
    }


def _rebuilt(
    name: str, cls: type[nn.Module], kind: Kind, settings: dict[str, Any], state: dict[str, Tensor], batch: int | None
) -> Scorer:
    scorer = build(wrapping(name, cls)[kind], settings)
    assert isinstance(scorer, Custom)
    scorer.load_state_dict(state)
    scorer.batch = batch
    return scorer
