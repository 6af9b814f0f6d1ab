"""A user's `node_features`: calling it, and checking what it gives."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tpugraphs._base.display import counted
from tpugraphs._base.errors import InputError, as_array, cause_of, naming
from tpugraphs.graph.graphs import Graph, Kind


def no_columns() -> np.ndarray:
    return np.zeros((0, 0), np.float32)


@dataclass
class OwnColumns:
    name: str  # as the user knows the function
    function: Callable[[Graph], object]
    # By kind: how many columns it must give, and for what it gave that many.
    counts: dict[Kind, tuple[int, str]] = field(default_factory=dict)
    _is_repeatable: set[Kind] = field(default_factory=set, init=False)

    def of(self, graph: Graph) -> np.ndarray:
        """The function's columns, checked. On the first graph of each kind it runs twice, and must give the same.

        Args:
            graph: The function gets a copy with no configs, so it can neither read the labels nor make one config's
                score depend on the others.

        Returns:
            float32 (nodes, columns).
        """
        with naming(graph.name):
            columns = self._computed(graph)
            count, whose = self.counts.setdefault(graph.kind, (columns.shape[1], graph.name))
            if columns.shape[1] != count:
                raise InputError(
                    f"{self.name} gives {counted(columns.shape[1], 'column')}, and gave {count} for {whose}; "
                    f"a model reads as many of every {graph.kind} graph"
                )
            if graph.kind not in self._is_repeatable and not _are_same(self._computed(graph), columns):
                raise InputError(f"{self.name} gives other values each time, so scores would too; seed what it draws")
        self._is_repeatable.add(graph.kind)
        return columns

    def _computed(self, graph: Graph) -> np.ndarray:
        try:
            given = self.function(copy.deepcopy(graph.without_configs()))
        except Exception as error:
            raise InputError(f"{self.name} failed ({cause_of(error)}){_hint(error)}") from error
        return self._checked(given, graph.num_nodes)

    def _checked(self, given: object, nodes: int) -> np.ndarray:
        # NumPy takes no sparse tensor, and none of bfloat16.
        array = as_array(given.to_dense().double() if hasattr(given, "to_dense") else given)
        wanted = f"{self.name} must return an array of numbers of shape ({nodes}, any)"
        if array.dtype.kind not in "biuf":
            raise InputError(f"{wanted}, not {type(given).__name__}{f' of {array.dtype}' * (array.ndim > 0)}")
        if array.ndim != 2 or len(array) != nodes:
            hint = "; `[:, None]` makes one column" * (array.shape == (nodes,))
            raise InputError(f"{wanted}, with a row for each node, but it returned the shape {array.shape}{hint}")
        with np.errstate(over="ignore"):
            columns = array.astype(np.float32)
        if not np.isfinite(columns).all():
            node, column = np.argwhere(~np.isfinite(columns))[0]
            value = "NaN" if np.isnan(array[node, column]) else array[node, column]
            raise InputError(
                f"{self.name} gives {value} at node {node}, column {column}; values must be finite float32"
            )
        return columns


def _are_same(these: np.ndarray, those: np.ndarray) -> bool:
    """But for rounding, which may follow the number of threads."""
    return these.shape == those.shape and np.allclose(these, those, rtol=1e-6, atol=1e-7)


def _hint(error: Exception) -> str:
    return "; its graph has the program alone, with no configs or runtimes" * ("config" in str(error))
