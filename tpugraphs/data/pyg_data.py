"""The `Data` that `to_pyg` gives, which tells PyG how to batch the dataset's arrays."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch_geometric.data import Data

from tpugraphs._base.errors import InputError

_ANY_COUNT = -1


class GraphData(Data):
    """In a batch, node ids are offset, and `node_config_feat` is (configs, all configurable nodes, 18).

    `y` and a kernel's `config_feat` run through the configs of one graph after another.
    """

    @classmethod
    def of(cls, name: str, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(name=name, **{key: torch.from_numpy(array.copy()) for key, array in arrays.items()})

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return 1 if key in ("node_config_feat", "node_splits") else super().__cat_dim__(key, value, *args, **kwargs)

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key in ("node_config_ids", "node_splits"):
            return self.num_nodes
        if key == "opcode":
            count = len(self.node_config_feat) if "node_config_feat" in self else _ANY_COUNT
            return torch.tensor(count).as_subclass(_ConfigCount)
        return super().__inc__(key, value, *args, **kwargs)


class _ConfigCount(torch.Tensor):
    """An offset of 0 that checks a batch. PyG shows no hook two graphs at once, but it stacks their offsets."""

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.stack:
            return super().__torch_function__(func, types, args, kwargs)
        counts = [int(count) for count in args[0]]
        least, most = min(counts), max(counts)
        if least == _ANY_COUNT != most:
            raise InputError("layout graphs and tile graphs cannot share a batch")
        if least != most:
            raise InputError(
                f"layout graphs with {least:,} and {most:,} configs cannot share a batch; "
                "give each equally many with `graph.select(indices)` before `to_pyg`"
            )
        return torch.zeros(len(counts), dtype=torch.int64)


# So that `torch.load` takes it wherever it takes PyG's own `Data`.
torch.serialization.add_safe_globals([GraphData])
