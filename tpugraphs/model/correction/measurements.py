"""The measured configs and runtimes of one program."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tpugraphs._base.errors import InputError
from tpugraphs.graph.graphs import Config, Graph, Indices, LayoutGraph, TileGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import LAYOUT_SLOTS, LayoutConfig, encode_layouts
from tpugraphs.graph.tiles import TileConfig

# About how many (config, node) pairs are expanded to their slots at a time, to bound memory.
_NODE_CONFIGS_PER_BLOCK = 2**16


@dataclass(frozen=True)
class Measurements:
    """Measured runtimes of some configs of one program.

    A config is held by its content and not by its index, so measurements apply to any graph of the program, whichever
    configs it lists. The field names are the names of tensors in a saved run.

    Attributes:
        nodes: int64 (nodes,) ids of the configurable nodes. Empty for a tile graph.
        configs: The configs' slots: int8 (measurements, nodes, 18) for layout, float32 (measurements, 24) for tile.
        runtimes: float64 (measurements,), in any one unit.
    """

    nodes: np.ndarray
    configs: np.ndarray
    runtimes: np.ndarray

    @classmethod
    def of(cls, graph: Graph, indices: Indices, runtimes: ArrayLike) -> Self:
        """Check a user's measurements of configs that a graph lists.

        Args:
            graph: The graph that the indices refer to.
            indices: (measurements,) config indices, which may repeat.
            runtimes: (measurements,) runtimes, in any one unit.

        Returns:
            The measurements, in the order given.

        Raises:
            InputError: An index is out of range, the lengths differ, or a runtime is not finite and positive.
        """
        try:
            indices = np.atleast_1d(indices)
            runtimes = np.atleast_1d(runtimes)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{graph.name}: indices and runtimes must be flat lists of numbers ({error})") from None
        indices = graph.check_indices(indices)
        if runtimes.shape != indices.shape:
            raise InputError(f"{graph.name}: there are {len(indices)} config indices, but {runtimes.size} runtimes")
        if runtimes.dtype.kind not in "iuf" or not (np.isfinite(runtimes) & (runtimes > 0)).all():
            raise InputError(f"{graph.name}: runtimes must be finite numbers above 0")
        if isinstance(graph, LayoutGraph):
            slots = _slots_of(graph.knobs, graph.knobs.options[indices])
            return cls(graph.knobs.node_ids, slots, runtimes.astype(np.float64))
        return cls(np.zeros(0, dtype=np.int64), graph.config_rows[indices], runtimes.astype(np.float64))

    @classmethod
    def of_configs(cls, graph: Graph, configs: Sequence[Config]) -> Self:
        """Encode configs that a graph need not list.

        Args:
            graph: A graph of the configs' program.
            configs: Configs of the graph's kind. They may set nodes that are not configurable in `graph`.

        Returns:
            One measurement for each config, with a placeholder runtime of 1.
        """
        if not isinstance(graph, LayoutGraph):
            rows = np.array([config.encode() for config in configs if isinstance(config, TileConfig)])
            return cls(np.zeros(0, dtype=np.int64), rows, np.ones(len(rows)))
        layouts = [config for config in configs if isinstance(config, LayoutConfig)]
        nodes = graph.knobs.node_ids
        extra_nodes = set().union(*layouts) - set(nodes.tolist())
        if extra_nodes:
            nodes = np.union1d(nodes, list(extra_nodes))
        slots = np.array([encode_layouts(config, nodes.tolist()) for config in layouts], dtype=np.int8)
        return cls(nodes, slots.reshape(len(layouts), len(nodes), LAYOUT_SLOTS), np.ones(len(layouts)))

    def concatenate(self, other: Self) -> Self:
        """Return these measurements followed by others.

        Args:
            other: Measurements of the same program, possibly with other configurable nodes.

        Returns:
            Both sets, over the union of their nodes.
        """
        nodes = np.union1d(self.nodes, other.nodes)
        configs = []
        for part in (self, other):
            is_tile = part.configs.ndim == 2
            configs.append(part.configs if is_tile else _expand_to_nodes(part.configs, part.nodes, nodes))
        return type(self)(nodes, np.concatenate(configs), np.r_[self.runtimes, other.runtimes])

    def select(self, selection: np.ndarray) -> Self:
        """Return a subset of the measurements.

        Args:
            selection: Positions, or a bool mask of shape (measurements,).

        Returns:
            The selected measurements, over the same nodes.
        """
        return replace(self, configs=self.configs[selection], runtimes=self.runtimes[selection])

    def isin(self, others: Self) -> np.ndarray:
        """Find the measurements that another set holds too, with the same config and exactly the same runtime.

        Args:
            others: Measurements of the same program. Each matches at most one, so a true repeat stays unmatched.

        Returns:
            bool (measurements,).
        """
        if not len(self.runtimes) or not len(others.runtimes):
            return np.zeros(len(self.runtimes), dtype=bool)
        both = others.concatenate(self)
        keys = list(zip(map(np.ndarray.tobytes, both.configs), both.runtimes.tolist(), strict=True))
        unmatched = Counter(keys[: len(others.runtimes)])
        found = []
        for key in keys[len(others.runtimes) :]:
            found.append(unmatched[key] > 0)
            unmatched[key] -= 1
        return np.array(found)

    def as_graph(self, graph: Graph) -> Graph:
        """Return a graph of the measured configs alone.

        Args:
            graph: A graph of the measured program.

        Returns:
            An unlabelled graph with one config for each measurement, in order.
        """
        return self.appended_to(graph).select(graph.num_configs + np.arange(len(self.runtimes)))

    def appended_to(self, graph: Graph) -> Graph:
        """Return a graph with the measured configs added.

        Args:
            graph: A graph of the measured program.

        Returns:
            An unlabelled graph with the configs of `graph`, and then one for each measurement.
        """
        no_labels = np.zeros(graph.num_configs + len(self.runtimes), dtype=np.int64)
        if isinstance(graph, TileGraph):
            configs = np.r_[graph.config_feat, self.configs]
            return replace(graph, config_feat=configs, normalizers=no_labels + 1, config_runtime=no_labels)
        assert isinstance(graph, LayoutGraph)
        return replace(graph, knobs=self._appended_to_knobs(graph.knobs), config_runtime=no_labels)

    def _appended_to_knobs(self, knobs: Knobs) -> Knobs:
        options = self._as_options(knobs)
        if options is not None:
            return knobs.with_options(np.r_[knobs.options, options])
        # The measurements come from other candidates, whose nodes were tied in another way, so find the knobs anew.
        nodes = np.union1d(knobs.node_ids, self.nodes)
        num_blocks = 1 + len(knobs.options) * len(nodes) // _NODE_CONFIGS_PER_BLOCK
        listed_blocks = (
            _expand_to_nodes(_slots_of(knobs, block), knobs.node_ids, nodes)
            for block in np.array_split(knobs.options, num_blocks)
        )
        measured_block = _expand_to_nodes(self.configs, self.nodes, nodes)
        return Knobs.from_blocks(nodes, itertools.chain(listed_blocks, [measured_block]))

    def _as_options(self, knobs: Knobs) -> np.ndarray | None:
        """Return the configs as (measurements, knobs) options, or None if these knobs cannot express them."""
        if not np.array_equal(knobs.node_ids, self.nodes):
            return None
        options = np.zeros((len(self.configs), len(knobs)), dtype=knobs.options.dtype)
        for knob, first_node in zip(*np.unique(knobs.knob_of_node, return_index=True), strict=True):
            if knob >= 0:
                choices = knobs.slots[knobs.choice_starts[first_node] :][: knobs.option_counts[knob]]
                matches = (self.configs[:, first_node, None] == choices).all(axis=2)
                options[:, knob] = matches.argmax(axis=1)
        return options if np.array_equal(_slots_of(knobs, options), self.configs) else None


def with_common_knobs(graph: Graph, other: Graph) -> tuple[Graph, Graph]:
    """Express the configs of two graphs of one program by one set of knobs.

    Args:
        graph: The graph whose knobs are kept, if they can express the other's configs.
        other: Another graph of the program.

    Returns:
        Both graphs with their configs unchanged, and without labels.
    """
    other_configs = Measurements.of(other, np.arange(other.num_configs), np.ones(other.num_configs))
    both = other_configs.appended_to(graph)
    return both.select(np.arange(graph.num_configs)), both.select(np.arange(graph.num_configs, both.num_configs))


def _slots_of(knobs: Knobs, options: np.ndarray) -> np.ndarray:
    """Decode (configs, knobs) options to int8 (configs, nodes, 18) slots."""
    return knobs.slots[knobs.choices(options)]


def _expand_to_nodes(configs: np.ndarray, nodes: np.ndarray, all_nodes: np.ndarray) -> np.ndarray:
    """Expand the slots of `nodes` to the sorted superset `all_nodes`. The added nodes get the compiler's default."""
    slots = np.full((len(configs), len(all_nodes), LAYOUT_SLOTS), -1, dtype=np.int8)
    slots[:, np.searchsorted(all_nodes, nodes)] = configs
    return slots
