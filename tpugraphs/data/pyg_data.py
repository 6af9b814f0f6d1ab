"""The `Data` subclass that `to_pyg` returns, which tells PyTorch Geometric how to batch the dataset's arrays."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch_geometric.data import Data
from typing_extensions import override

from tpugraphs._base.errors import InputError

# The config count that a tile graph reports: tile graphs can share a batch whatever their numbers of configs.
_TILE_GRAPH = -1


class GraphData(Data):
    """A graph with all its configs. `to_pyg` lists the attributes.

    In a batch, the node ids in `node_config_ids` and `node_splits` are offset like those in `edge_index`, and
    `node_config_feat` has shape (configs, configurable nodes of all graphs, 18). `y` and a tile graph's `config_feat`
    list the configs of one graph after another.
    """

    @classmethod
    def from_arrays(cls, name: str, arrays: Mapping[str, np.ndarray]) -> Self:
        """Build the object from NumPy arrays.

        Args:
            name: The graph's name.
            arrays: The attributes, by name.

        Returns:
            A `Data` whose tensors are copies, so changing them does not change the graph.
        """
        return cls(name=name, **{key: torch.from_numpy(array.copy()) for key, array in arrays.items()})

    @override
    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key in ("node_config_feat", "node_splits"):
            return 1
        return super().__cat_dim__(key, value, *args, **kwargs)

    @override
    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key in ("node_config_ids", "node_splits"):
            return self.num_nodes
        if key == "opcode":
            # Opcodes need no offset. Every graph has this key, so it carries the check of the batch.
            count = len(self.node_config_feat) if "node_config_feat" in self else _TILE_GRAPH
            return torch.tensor(count).as_subclass(_ConfigCount)
        return super().__inc__(key, value, *args, **kwargs)


class _ConfigCount(torch.Tensor):
    """A graph's number of configs, passed to PyG as an offset in order to check that graphs can share a batch.

    PyG has no hook that sees two graphs at once, but it calls `torch.stack` on the offsets of all of them. This class
    intercepts that call, compares the counts, and returns offsets of 0.
    """

    @classmethod
    @override
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.stack:
            return super().__torch_function__(func, types, args, kwargs)
        counts = [int(count) for count in args[0]]
        fewest = min(counts)
        most = max(counts)
        if fewest == most:
            return torch.zeros(len(counts), dtype=torch.int64)
        if fewest == _TILE_GRAPH:
            raise InputError("layout graphs and tile graphs cannot share a batch")
        raise InputError(
            f"layout graphs with {fewest:,} and {most:,} configs cannot share a batch; "
            "give each equally many with `graph.select(indices)` before `to_pyg`"
        )


# This lets `torch.load` accept the class wherever it accepts PyG's `Data`.
torch.serialization.add_safe_globals([GraphData])
