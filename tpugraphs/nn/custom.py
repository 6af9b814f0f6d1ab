"""A user's PyG module, which gives one number for each graph of a batch, as a scorer."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from tpugraphs._base.errors import InputError, check_integer, check_signature, describe_error
from tpugraphs.graph.columns import COUNT
from tpugraphs.graph.graphs import Kind
from tpugraphs.graph.tiles import TILE_SLOTS
from tpugraphs.nn.features.nodes import LayoutNodes, Nodes, TileNodes
from tpugraphs.nn.features.unshared import TERM_NAMES, UnsharedFeatures, unshared_feature_set
from tpugraphs.nn.output_check import check_graph_of
from tpugraphs.nn.scorer import Sample, Scorer, UserPart
from tpugraphs.nn.wrapping import Wrapping, subclass

_NODES_A_PASS = 4096
_GRAPHS_A_STEP: dict[Kind, int] = {"layout": 1, "tile": 4}


class Custom(Wrapping):
    """The **plain route**: the module runs once for each config."""

    least_steps = 200
    # A score may depend on the configs beside it, so this is how many it was trained beside, or 0 for its own choice.
    batch: int | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**self.own_defaults() | settings)
        self.module = self.instance(self.settings)
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError(f"{self.arch} has no parameters to train")
        check_signature(self.module.forward, f"the `forward` of {self.arch}", "batch")
        # Without graphs of its kind, the number of its own columns is unknown, and it is never run.
        if self._lazy_tensors() and (self.user_columns or not self.has_columns()):
            self._size_lazy_layers()

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"configs_a_step": self.batch}

    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        super().restore(described, state)
        if (batch := described.get("configs_a_step")) is not None:
            self.batch = check_integer("configs_a_step", batch, 0)

    def user_parts(self) -> dict[str, UserPart]:
        """The user's columns are 0 or 1, which even an embedding takes, and then larger, to show any scaling."""
        sizes = {"forward": 1, "forward of large columns": 100} if self.column_count else {"forward": 1}
        name = f"{self.wraps.__name__}.forward"
        return super().user_parts() | {
            key: UserPart(name, functools.partial(self._check_scores, size)) for key, size in sizes.items()
        }

    def _check_scores(self, column_size: int) -> Tensor:
        """(configs,): the scores of the check graph, with fixed patterns for its analytical costs and own columns."""
        graph: Any = check_graph_of(self.kind)
        hops = self.features.arguments[0]
        nodes = LayoutNodes.of(graph, hops) if self.kind == "layout" else TileNodes.of(graph, hops)
        costs = _pattern(graph.num_configs, 1 + len(TERM_NAMES))
        own = column_size * _pattern(len(nodes.nodes.ids), self.column_count).round()
        features = UnsharedFeatures(
            nodes, scores=costs[:, 0] / 10 - 5, terms=costs[:, 1:] / len(TERM_NAMES), user_columns=own
        )
        return self._scores(Sample(features, np.arange(graph.num_configs)))

    def _lazy_tensors(self) -> list[str]:
        tensors = [*self.module.named_parameters(), *self.module.named_buffers()]
        return [name for name, tensor in tensors if nn.parameter.is_lazy(tensor)]

    @torch.no_grad()
    def _size_lazy_layers(self) -> None:
        """Layers with an input size of -1 have no weights until they have seen a batch."""
        both = np.arange(2)
        nodes = Nodes(both, both, np.zeros((2, COUNT), np.float32), np.array([[0, 1], [1, 0]]), both)
        bounds, terms, own = (np.zeros((2, it), np.float32) for it in (TILE_SLOTS, len(TERM_NAMES), self.column_count))
        self.eval()([Sample(UnsharedFeatures(TileNodes(nodes, bounds), terms[:, 0], terms, own), both)])
        if unsized := self._lazy_tensors():
            raise InputError(f"{self.arch} never uses its lazy {unsized[0]} to score; give that layer its input size")

    def configs_a_step(self, features: UnsharedFeatures) -> int:
        return self.batch or int(np.clip(_NODES_A_PASS // max(len(features.node_ids), 1), 8, 64))

    def to_train(self, configs_a_step: int | None, from_scratch: bool) -> Self:
        network = super().to_train(configs_a_step, from_scratch)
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
        if not len(sample.features.node_ids):
            return self.tensor(np.zeros(count, dtype=np.float32))
        batch = Batch.from_data_list(config_graphs(sample.features, sample.rows))
        try:
            scores = self.module(batch.to(next(self.parameters()).device))
        except RuntimeError as error:
            if not (self.user_columns and f"x{batch.x.shape[1]}" in str(error)):
                raise
            raise InputError(
                f"{self.arch} failed ({describe_error(error)}): batch.x has the {self.column_count} of "
                f"{self.user_columns.name} after its NUM_FEATURES columns"
            ) from error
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


def _pattern(rows: int, columns: int) -> np.ndarray:
    """Numbers from 0 to 1 that look random, and are the same in every release of NumPy."""
    return (np.arange(rows * columns) ** 2 * 7919 % 1009 / 1009).astype(np.float32).reshape(rows, columns)


def config_graphs(features: UnsharedFeatures, rows: np.ndarray) -> list[Data]:
    """One PyG graph for each of these rows. Edges run both ways, and `edge_attr` is 1 toward a consumer, else -1."""
    nodes = features.graph.nodes
    shared = {
        "edge_index": torch.tensor(nodes.edge_index),
        "edge_attr": torch.tensor([[1.0], [-1.0]]).repeat_interleave(nodes.edge_index.shape[1] // 2, dim=0),
        "node_opcode": torch.tensor(nodes.opcode),
        "node_id": torch.tensor(nodes.ids),
    }
    scores, terms = torch.tensor(features.scores[rows, None]), torch.tensor(features.terms[rows, None])
    by_config = zip(torch.from_numpy(features.x(rows)), scores, terms, strict=True)
    return [Data(x=x, physical_score=score, physical_terms=own, **shared) for x, score, own in by_config]


def plain_scorers(name: str, cls: type[nn.Module]) -> dict[Kind, type[Scorer]]:
    features = unshared_feature_set(getattr(cls, "hops", 1), f"{cls.__name__}.hops")
    shared = {"features": features, "calibrated": getattr(cls, "calibrated", False) is True}
    return {
        kind: subclass(Custom, name, cls, kind=kind, graphs_a_step=graphs, **shared)
        for kind, graphs in _GRAPHS_A_STEP.items()
    }
