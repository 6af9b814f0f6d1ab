"""The user's columns: calling a user's `node_features`, and checking what it returns."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tpugraphs._base.display import pluralize
from tpugraphs._base.errors import InputError, as_array, describe_error, prefix_errors
from tpugraphs.graph.graphs import Graph, Kind


def no_columns() -> np.ndarray:
    """Return the empty array that features hold if the user adds no columns."""
    return np.zeros((0, 0), np.float32)


@dataclass
class UserColumns:
    """A user's function that adds features to each node, with the checks that name any mistake in it.

    Attributes:
        name: What the user knows the function as, such as "MyNet.node_features", for error messages.
        function: It takes a graph, and returns an array or a tensor of shape (nodes, columns).
        counts: By kind, how many columns the function must return, and what it first returned that many for.
    """

    name: str
    function: Callable[[Graph], object]
    counts: dict[Kind, tuple[int, str]] = field(default_factory=dict)
    # The kinds for which the function has been seen to give the same result twice.
    _deterministic_kinds: set[Kind] = field(default_factory=set, init=False)

    def of(self, graph: Graph) -> np.ndarray:
        """Call the function and check its result. On the first graph of each kind it runs twice, and must agree.

        Args:
            graph: The function gets a copy with no configs, so it can neither read the labels nor make one config's
                score depend on the others.

        Returns:
            float32 (nodes, columns).

        Raises:
            InputError: If the function fails, is random, or returns anything but finite numbers of the right shape.
        """
        with prefix_errors(graph.name):
            columns = self._call(graph)
            expected, first_graph = self.counts.setdefault(graph.kind, (columns.shape[1], graph.name))
            if columns.shape[1] != expected:
                raise InputError(
                    f"{self.name} gives {pluralize(columns.shape[1], 'column')}, and gave {expected} for "
                    f"{first_graph}; a model reads as many of every {graph.kind} graph"
                )
            if graph.kind not in self._deterministic_kinds and not _nearly_equal(self._call(graph), columns):
                raise InputError(f"{self.name} gives other values each time, so scores would too; seed what it draws")
        self._deterministic_kinds.add(graph.kind)
        return columns

    def _call(self, graph: Graph) -> np.ndarray:
        try:
            result = self.function(copy.deepcopy(graph.without_configs()))
        except Exception as error:
            message = f"{self.name} failed ({describe_error(error)})"
            if "config" in str(error):
                message += "; its graph has the program alone, with no configs or runtimes"
            raise InputError(message) from error
        return self._to_float32(self._to_matrix(result, graph.num_nodes))

    def _to_matrix(self, result: object, num_nodes: int) -> np.ndarray:
        """Convert the function's result to an array, and check that it has a row of numbers for each node."""
        # NumPy can convert neither a sparse tensor nor one of bfloat16.
        array = as_array(result.to_dense().double() if hasattr(result, "to_dense") else result)
        requirement = f"{self.name} must return an array of numbers of shape ({num_nodes}, any)"
        if array.dtype.kind not in "biuf":
            of_type = f" of {array.dtype}" if array.ndim > 0 else ""
            raise InputError(f"{requirement}, not {type(result).__name__}{of_type}")
        if array.ndim != 2 or len(array) != num_nodes:
            hint = "; `[:, None]` makes one column" if array.shape == (num_nodes,) else ""
            raise InputError(f"{requirement}, with a row for each node, but it returned the shape {array.shape}{hint}")
        return array

    def _to_float32(self, array: np.ndarray) -> np.ndarray:
        """Convert the columns to float32, and check that they are finite in that type."""
        with np.errstate(over="ignore"):
            columns = array.astype(np.float32)
        if not np.isfinite(columns).all():
            node, column = np.argwhere(~np.isfinite(columns))[0]
            value = "NaN" if np.isnan(array[node, column]) else array[node, column]
            raise InputError(
                f"{self.name} gives {value} at node {node}, column {column}; values must be finite float32"
            )
        return columns


def _nearly_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Compare two results, allowing for rounding, which may depend on the number of threads."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=1e-7)
