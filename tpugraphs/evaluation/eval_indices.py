"""The configs on which to evaluate each graph. The TpuGraphs paper lists them in one JSON file for each collection."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.paths import PathLike, as_path
from tpugraphs.data.collections import KAGGLE_COLLECTIONS
from tpugraphs.graph.graphs import Graph, Indices

# The paper samples this many configs of a graph. For a graph with fewer, it lists them all, with repeats.
_PAPER_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class EvalIndices:
    """Config indices by graph name.

    A program has the same name in the `default` and `random` collections, so names alone cannot show that the wrong
    file was passed. `for_graph` looks for other signs of that.

    Attributes:
        source: The file or argument that they came from, for error messages.
        by_name: The indices for each graph's name. They may repeat.
        collection: The collection that the file's name states, as xla_default.json does, or None.
    """

    source: str
    by_name: Mapping[str, Indices]
    collection: str | None = None

    @classmethod
    def of(cls, source: Mapping[str, Indices] | PathLike) -> Self:
        """Read the indices from a file, or wrap a mapping.

        Args:
            source: A mapping from graph name to config indices, or the path of a JSON file that holds one.

        Returns:
            The indices, not yet checked against any graph.

        Raises:
            InputError: If the file cannot be read, or holds anything else.
        """
        if isinstance(source, Mapping):
            return cls("eval_indices", source)
        file = as_path(source)
        with prefix_errors(source):
            by_name = _read_json(file)
        match = re.search(r"(xla|nlp)[-_:](default|random)", file.stem.lower())
        collection = f"layout:{match[1]}:{match[2]}" if match else None
        return cls(str(source), by_name, collection)

    def for_graph(self, graph: Graph) -> np.ndarray | None:
        """Return the configs on which to evaluate a graph.

        Args:
            graph: The graph to look up by its name.

        Returns:
            (n,) config indices, or None if none are listed.

        Raises:
            InputError: If an index is out of range, or the indices were made for another collection.
        """
        if graph.name not in self.by_name:
            return None
        with prefix_errors(self.source):
            if self.collection and graph.collection in KAGGLE_COLLECTIONS and graph.collection != self.collection:
                raise InputError(
                    f"these are the indices of {self.collection}, and {graph.name} is of {graph.collection}"
                )
            indices = graph.check_indices(self.by_name[graph.name])
            if _sampled_from_fewer_configs(indices, graph.num_configs):
                raise InputError(
                    f"{graph.name}: these were drawn from {indices.max() + 1:,} configs, and it has "
                    f"{graph.num_configs:,}; they are another collection's, or another version's"
                )
        return indices if len(indices) else None


def _read_json(file: Path) -> dict[str, list[int]]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"the file is not JSON: {error}") from None
    if not isinstance(content, dict) or not all(map(_is_index_list, content.values())):
        raise InputError("the file should map each graph's name to a list of config indices")
    return content


def _is_index_list(value: object) -> bool:
    return isinstance(value, list) and all(type(index) is int for index in value)


def _sampled_from_fewer_configs(indices: np.ndarray, num_configs: int) -> bool:
    """Return whether a list of the paper's length only repeats the first few configs, as it does for a small graph."""
    if len(indices) != _PAPER_SAMPLE_SIZE:
        return False
    distinct = len(np.unique(indices))
    return distinct == indices.max() + 1 and distinct < min(_PAPER_SAMPLE_SIZE, num_configs)
