"""The configs to judge for each graph, as the dataset's paper lists them in one JSON file a collection."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.errors import InputError, naming
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.graph.graphs import Graph, Indices

# The paper draws this many configs from all of a graph's. A graph with fewer has each of them, and repeats.
_DRAWN = 1000


@dataclass(frozen=True)
class EvalIndices:
    """Indices by graph name. A program has the same name in two collections, so names do not tell them apart."""

    source: str
    by_name: Mapping[str, Indices]
    collection: str | None = None  # where the file's name states one, as xla_default.json does

    @classmethod
    def of(cls, given: Mapping[str, Indices] | PathLike) -> Self:
        if isinstance(given, Mapping):
            return cls("eval_indices", given)
        file = as_path(given)
        with naming(given):
            try:
                by_name = json.loads(file.read_bytes())
            except ValueError as error:
                raise InputError(f"the file is not JSON: {error}") from None
            lists = by_name.values() if isinstance(by_name, dict) else [None]
            if not all(isinstance(listed, list) and all(type(index) is int for index in listed) for listed in lists):
                raise InputError("the file should map each graph's name to a list of config indices")
        stated = re.search(r"(xla|nlp)[-_:](default|random)", file.stem.lower())
        return cls(str(given), by_name, f"layout:{stated[1]}:{stated[2]}" if stated else None)

    def for_graph(self, graph: Graph) -> np.ndarray | None:
        """The configs to judge, or None if none are listed."""
        if graph.name not in self.by_name:
            return None
        with naming(self.source):
            if self.collection and graph.collection in KAGGLE_COLLECTIONS and graph.collection != self.collection:
                raise InputError(
                    f"these are the indices of {self.collection}, and {graph.name} is of {graph.collection}"
                )
            indices = graph.check_indices(self.by_name[graph.name])
            if _drawn_from_fewer(indices, graph.num_configs):
                raise InputError(
                    f"{graph.name}: these were drawn from {indices.max() + 1:,} configs, and it has "
                    f"{graph.num_configs:,}; they are another collection's, or another version's"
                )
        return indices if len(indices) else None


def _drawn_from_fewer(indices: np.ndarray, configs: int) -> bool:
    """Whether a list of the paper's length goes round and round the first few of these configs."""
    return len(indices) == _DRAWN and len(np.unique(indices)) == indices.max() + 1 < min(_DRAWN, configs)
