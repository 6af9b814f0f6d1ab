"""For users' own networks: the default one to subclass, and graphs and configs as PyTorch Geometric batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from tpugraphs._base.errors import InputError, check_flags, whole_number, wrong_kind
from tpugraphs.graph.graphs import Graph
from tpugraphs.nn.custom import config_graphs
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.features.nodes import FEATURE_NAMES
from tpugraphs.nn.features.sources import Graphs, examples_of, sources
from tpugraphs.nn.features.unshared import TERM_NAMES, plain_features
from tpugraphs.nn.features.user_columns import OwnColumns
from tpugraphs.nn.shared import SharedGNN

__all__ = ["FEATURE_NAMES", "NUM_FEATURES", "TERM_NAMES", "SharedGNN", "loader"]

NUM_FEATURES = len(FEATURE_NAMES)

# A graph's place in the loader's list, and the index of one of its configs.
_Key = tuple[int, int]


def loader(
    graphs: Graphs,
    *,
    configs: int = 32,
    hops: int | None = 1,
    resample: bool = True,
    seed: int = 0,
    node_features: Callable[[Graph], object] | None = None,
    **options: Any,
) -> DataLoader:
    """Batches that each hold up to `configs` configs of one graph, as one PyG graph for each config.

    An epoch has a batch for each graph, in a new order and with distinct configs drawn anew. Without `resample` it
    has every config of every graph, in order. A layout graph keeps the nodes within `hops` of a configurable one,
    or with None all. `node_features(graph)` gives further columns of `x`. `options`, such as `num_workers`, go to
    PyG's `DataLoader`.

    Beside `x` and `edge_index`, a batch has for each config its `graph_id`, its `config_id`, and `y`: its log runtime
    less that of its graph's fastest config, which is 0 without labels.
    """
    check_flags(resample=resample)
    configs, seed = whole_number("configs", configs, 1), whole_number("seed", seed, 0)
    if clashing := options.keys() & {"batch_size", "shuffle", "sampler", "batch_sampler", "drop_last"}:
        raise InputError(f"the loader makes its own batches: give `configs` and `resample`, not {clashing.pop()}")
    if not (node_features is None or callable(node_features)):
        raise wrong_kind("node_features as a function of a graph", node_features)
    own = node_features and OwnColumns(getattr(node_features, "__qualname__", "node_features"), node_features)
    graphs = sources(graphs)
    examples = examples_of(graphs, replace(plain_features(hops), own=own))
    # The examples of files come first, and `graph_id` is a place in the list that was given.
    places = np.argsort([isinstance(source, Graph) for source in graphs], kind="stable").argsort()
    examples = [examples[place] for place in places]
    batches = _Resampled(examples, configs, seed) if resample else _InOrder(examples, configs)
    try:
        return DataLoader(_Configs(examples), batch_sampler=batches, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"a DataLoader, whose workers are `num_workers`, cannot take {options}: {error}") from None


class _Configs(torch.utils.data.Dataset):
    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, key: _Key) -> Data:
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Sequence[_Key]) -> list[Data]:
        """The keys of one batch are of one graph, which is read once."""
        graph, indices = keys[0][0], [index for _, index in keys]
        labelled = self.examples[graph].read()
        rows = labelled.rows[indices]
        batch = config_graphs(labelled.features, rows)
        for data, index, target in zip(batch, indices, labelled.log_runtimes[rows].tolist(), strict=True):
            data.y, data.graph_id, data.config_id = torch.tensor([target]), torch.tensor([graph]), torch.tensor([index])
        return batch


class _Resampled:
    """It draws in the main process, so the workers and their number change nothing."""

    def __init__(self, examples: Sequence[Example], configs: int, seed: int) -> None:
        self.examples, self.configs, self.seed, self.epoch = examples, configs, seed, 0

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[list[_Key]]:
        random = np.random.default_rng([self.seed, self.epoch])
        self.epoch += 1
        for graph in random.permutation(len(self.examples)).tolist():
            _, first = np.unique(self.examples[graph].read().rows, return_index=True)
            chosen = random.choice(first, min(self.configs, len(first)), replace=False)
            yield [(graph, index) for index in chosen.tolist()]


class _InOrder:
    def __init__(self, examples: Sequence[Example], configs: int) -> None:
        self.counts, self.configs = [len(example.read().rows) for example in examples], configs

    def __len__(self) -> int:
        return sum(len(range(0, count, self.configs)) for count in self.counts)

    def __iter__(self) -> Iterator[list[_Key]]:
        for graph, count in enumerate(self.counts):
            for start in range(0, count, self.configs):
                yield [(graph, index) for index in range(start, min(start + self.configs, count))]
