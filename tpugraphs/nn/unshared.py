"""A user's whole PyG module as a network. It is **unshared**: each config is one graph of the module's batch."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from typing_extensions import override

from tpugraphs._base.errors import InputError, check_integer, check_signature, describe_error
from tpugraphs.graph.columns import COUNT
from tpugraphs.graph.tiles import TILE_SLOTS
from tpugraphs.nn.custom.user_class import UserClass
from tpugraphs.nn.features.nodes import LayoutNodes, Nodes, TileNodes
from tpugraphs.nn.features.unshared import TERM_NAMES, UnsharedFeatures
from tpugraphs.nn.network import Network, NodeUpdates, Sample
from tpugraphs.nn.output_check import check_graph_of
from tpugraphs.nn.scorer import UserCode
from tpugraphs.nn.seeding import seeded

_NODES_PER_PASS = 4096
_MIN_CONFIGS = 8
_MAX_CONFIGS = 64
_WORK_TO_BATCH_A_CONFIG = 20
# Two copies of a module score alike if they differ by so many roundings, or by this share of the largest score.
_ROUNDINGS = 16
_MIN_TOLERANCE = 1e-5


class UnsharedNetwork(Network):
    """Holds a user's module, feeds it PyG batches, and checks what it returns.

    Args:
        user_class: The module's class.
        **settings: The arguments of its constructor.

    Attributes:
        module: The user's module.
        batch_size: How many configs a batch had in training, as a score may depend on the configs beside it. It is 0
            where that followed from the graph's size, and None for a run of format 2.
    """

    reads_analytical_model = True
    min_steps = 200
    user_class: UserClass

    def __init__(self, user_class: UserClass, /, **settings: Any) -> None:
        super().__init__(user_class, **user_class.default_settings(settings) | settings)
        self.features = user_class.unshared_features
        self.calibrated = user_class.calibrated
        self.batch_size: int | None = None
        self.module = user_class.instantiate(self.settings)
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError(f"{self.arch} has no parameters to train")
        check_signature(self.module.forward, f"the `forward` of {self.arch}", "batch")
        # Without graphs of its kind, the number of the user's columns is unknown, and the module is never run.
        if self._lazy_tensors() and (self.user_columns or not user_class.has_columns):
            self._size_lazy_layers()

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        """Run the module on the configs of one graph at a time, as `pyg.loader` gives them.

        Args:
            samples: Some configs of each graph.

        Returns:
            (configs,) the scores of all samples in a row.
        """
        return torch.cat([self._score_sample(sample) for sample in samples])

    @override
    def score_features(self, features: Any, rows: np.ndarray) -> np.ndarray:
        if self.batch_size is None:  # A run of format 2 keeps the batches, and so the scores, that it had.
            return super().score_features(features, rows)
        # A module may compare the configs of a batch, so it gets them as in training: shuffled, and in full batches.
        size = min(self.configs_a_step(features), len(rows))
        shuffled = np.random.default_rng(0).permutation(len(rows))
        padded = np.r_[shuffled, shuffled[: -len(rows) % size]]
        return super().score_features(features, rows[padded])[shuffled.argsort()]

    @override
    def configs_a_step(self, features: UnsharedFeatures) -> int:
        affordable = _NODES_PER_PASS // max(len(features.node_ids), 1)
        return self.batch_size or int(np.clip(affordable, _MIN_CONFIGS, _MAX_CONFIGS))

    @override
    def work(self, features: UnsharedFeatures) -> NodeUpdates:
        return NodeUpdates(0, len(features.node_ids) + _WORK_TO_BATCH_A_CONFIG)

    @override
    def clone_for_training(self, configs_a_step: int | None) -> Self:
        network = super().clone_for_training(configs_a_step)
        network.batch_size = int(configs_a_step or self.batch_size or 0)
        return network

    @override
    def describe(self) -> dict[str, Any]:
        return super().describe() | {"configs_a_step": self.batch_size}

    @override
    def restore(self, described: Mapping[str, Any], state: dict[str, Tensor]) -> None:
        super().restore(described, state)
        if described.get("configs_a_step") is not None:
            self.batch_size = check_integer("configs_a_step", described["configs_a_step"], 0)

    @override
    def user_code(self) -> dict[str, UserCode]:
        code = super().user_code()
        name = f"{self.user_class.module_class.__name__}.forward"
        # The user's columns are first 0 or 1, which even an embedding takes, and then larger, to show any scaling.
        code["forward"] = UserCode(name, functools.partial(self._score_check_graph, 1))
        if self.num_user_columns:
            code["forward of large columns"] = UserCode(name, functools.partial(self._score_check_graph, 100))
        return code

    @torch.no_grad()
    def scores_like(self, original: nn.Module) -> bool:
        """Compare the module with another of its class, on a small generated graph.

        Args:
            original: It may be on any device, and is left in the mode that it is in.

        Returns:
            Whether their scores differ by no more than the rounding of the original's device and type.

        Raises:
            InputError: The module cannot score a batch.
        """
        try:
            with seeded(0):
                scores = self._score_check_graph(1)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{self.arch} cannot score a batch of `pyg.loader` ({describe_error(error)}); any columns that it "
                "needs must come from its own method `node_features`"
            ) from error
        weight = next(original.parameters())
        modes = {layer: layer.training for layer in original.modules()}
        sample = self._check_sample(1)
        batch = Batch.from_data_list(config_graphs(sample.features, sample.rows)).to(weight.device)
        batch = batch.apply(lambda tensor: tensor.to(weight.dtype) if tensor.is_floating_point() else tensor)
        try:
            with seeded(0):
                expected = original.eval()(batch).reshape(-1).float().cpu()
        finally:
            for layer, was_training in modes.items():
                layer.training = was_training
        # A GPU may multiply in TF32, which rounds as float16 does.
        dtype = torch.float16 if weight.is_cuda and weight.dtype == torch.float32 else weight.dtype
        tolerance = max(_ROUNDINGS * torch.finfo(dtype).eps, _MIN_TOLERANCE) * float(expected.abs().max())
        return bool((scores - expected).abs().max() <= tolerance)

    def _score_check_graph(self, column_size: int) -> Tensor:
        return self._score_sample(self._check_sample(column_size))

    def _check_sample(self, column_size: int) -> Sample:
        """Return the check graph, with fixed patterns for its analytical costs and the user's columns."""
        graph: Any = check_graph_of(self.kind)
        hops = self.user_class.hops
        nodes = LayoutNodes.of(graph, hops) if self.kind == "layout" else TileNodes.of(graph, hops)
        costs = _pattern(graph.num_configs, 1 + len(TERM_NAMES))
        user_columns = column_size * _pattern(len(nodes.nodes.ids), self.num_user_columns).round()
        features = UnsharedFeatures(nodes, costs[:, 0] / 10 - 5, costs[:, 1:] / len(TERM_NAMES), user_columns)
        return Sample(features, np.arange(graph.num_configs))

    def _lazy_tensors(self) -> list[str]:
        tensors = [*self.module.named_parameters(), *self.module.named_buffers()]
        return [name for name, tensor in tensors if nn.parameter.is_lazy(tensor)]

    @torch.no_grad()
    def _size_lazy_layers(self) -> None:
        """Run a kernel of two nodes and two configs, as a layer with an input size of -1 has no weights until then."""

        def zeros(columns: int) -> np.ndarray:
            return np.zeros((2, columns), np.float32)

        both = np.arange(2)
        nodes = Nodes(both, both, zeros(COUNT), np.array([[0, 1], [1, 0]]), both)
        terms = zeros(len(TERM_NAMES))
        features = UnsharedFeatures(
            TileNodes(nodes, zeros(TILE_SLOTS)), terms[:, 0], terms, zeros(self.num_user_columns)
        )
        self.eval()([Sample(features, both)])
        if unsized := self._lazy_tensors():
            raise InputError(f"{self.arch} never uses its lazy {unsized[0]} to score; give that layer its input size")

    def _score_sample(self, sample: Sample) -> Tensor:
        count = len(sample.rows)
        if not len(sample.features.node_ids):
            return self.tensor(np.zeros(count, dtype=np.float32))
        batch = Batch.from_data_list(config_graphs(sample.features, sample.rows))
        try:
            scores = self.module(batch.to(self.device))
        except RuntimeError as error:
            if not (self.user_columns and f"x{batch.x.shape[1]}" in str(error)):
                raise
            raise InputError(
                f"{self.arch} failed ({describe_error(error)}): batch.x has the {self.num_user_columns} of "
                f"{self.user_columns.name} after its NUM_FEATURES columns"
            ) from error
        self._check_scores(scores, count)
        return scores.reshape(count).float()

    def _check_scores(self, scores: object, count: int) -> None:
        wanted = (
            f"{self.arch} must return one number for each graph of the batch, as a float tensor of shape ({count},)"
        )
        if not isinstance(scores, Tensor) or not scores.is_floating_point():
            raise InputError(f"{wanted}, not {scores.dtype if isinstance(scores, Tensor) else type(scores).__name__}")
        is_squeezed = count == 1 and scores.dim() == 0
        if scores.shape not in [(count,), (count, 1)] and not is_squeezed:
            raise InputError(f"{wanted}, but it returned the shape {tuple(scores.shape)}")
        if not scores.isfinite().all():
            raise InputError(f"{self.arch} returned {'NaN' if scores.isnan().any() else 'infinity'} as a score")
        if torch.is_grad_enabled() and not scores.requires_grad:
            raise InputError(f"the scores of {self.arch} have no gradient: they must be computed from its parameters")


class UnsharedLayoutNetwork(UnsharedNetwork):
    """A user's module for layout graphs."""

    kind = "layout"
    graphs_a_step = 1


class UnsharedTileNetwork(UnsharedNetwork):
    """A user's module for tile graphs."""

    kind = "tile"
    graphs_a_step = 4


def config_graphs(features: UnsharedFeatures, rows: np.ndarray) -> list[Data]:
    """Make one PyG graph for each config.

    Args:
        features: One graph's features.
        rows: (configs,) the configs, by their rows in the features.

    Returns:
        Graphs whose edges run both ways. `edge_attr` is 1 toward a consumer, and -1 back.
    """
    nodes = features.graph.nodes
    same_for_all = {
        "edge_index": torch.tensor(nodes.edge_index),
        "edge_attr": torch.tensor([[1.0], [-1.0]]).repeat_interleave(nodes.edge_index.shape[1] // 2, dim=0),
        "node_opcode": torch.tensor(nodes.opcode),
        "node_id": torch.tensor(nodes.ids),
    }
    by_config = zip(
        torch.from_numpy(features.x(rows)),
        torch.tensor(features.scores[rows, None]),
        torch.tensor(features.terms[rows, None]),
        strict=True,
    )
    return [Data(x=x, physical_score=score, physical_terms=terms, **same_for_all) for x, score, terms in by_config]


def _pattern(rows: int, columns: int) -> np.ndarray:
    """Return numbers from 0 to 1 that look random, and are the same in every release of NumPy."""
    return (np.arange(rows * columns) ** 2 * 7919 % 1009 / 1009).astype(np.float32).reshape(rows, columns)
