"""Layout configs in compact form: one small integer for each group of nodes whose layouts change together.

- A **knob** is a group of configurable nodes that are tied, and an **option** is one of its values.
- An option gives each of the knob's nodes a **choice**, which is one vector of 18 slots.
- A config is a row with one option for each knob, where each knob's options count from 0.
- A **flat option** numbers the options of all knobs in one sequence: it is `option_starts[knob] + option`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.layouts import LAYOUT_SLOTS, NodeLayouts, check_slots, encode_layouts

# While a file is read, a table has a cell for each node and each distinct vector of slots. This bound on it is far
# above what the dataset needs, whose nodes have up to 13 choices.
_MAX_NODES_TIMES_VECTORS = 1 << 27


@dataclass(frozen=True, eq=False, repr=False)
class Knobs:
    """The configurable nodes of a layout graph, their options, and its configs. Its `len` is the number of knobs.

    Attributes:
        node_ids: int64 (configurable nodes,) their ids in the program.
        knob_of_node: int64 (configurable nodes,) each one's knob, or -1 for a node that never changes.
        option_counts: int64 (knobs,) the number of options of each knob.
        slots: int8 (choices, 18) the choices of one node after another, each node's in the order of its knob's options.
            A node that never changes has one choice.
        options: (configs, knobs) the option of each knob in each config, in an unsigned type.

    Example:
        Nodes 7 and 9 change together in three configs, so they form one knob with two options.

        >>> row_major, column_major = [1, 0] + [-1] * 16, [0, 1] + [-1] * 16
        >>> configs = np.array([[row_major, column_major], [column_major, row_major], [row_major, column_major]])
        >>> knobs = Knobs.from_blocks(np.array([7, 9]), [configs])
        >>> knobs.knob_of_node.tolist(), knobs.options.tolist()
        ([0, 0], [[0], [1], [0]])
    """

    node_ids: np.ndarray
    knob_of_node: np.ndarray
    option_counts: np.ndarray
    slots: np.ndarray
    options: np.ndarray

    @classmethod
    def from_blocks(cls, node_ids: np.ndarray, blocks: Iterable[np.ndarray]) -> "Knobs":
        """Find the knobs in `node_config_feat`, which need never be in memory as a whole.

        Args:
            node_ids: (configurable nodes,) their ids in the program.
            blocks: Consecutive pieces of `node_config_feat`, each (configs, configurable nodes, 18).

        Returns:
            The fewest knobs that `encode` to the same array. Options are numbered as they first appear.

        Raises:
            InputError: If some slots are not layouts, or there are too many distinct vectors of them.
        """
        finder = _KnobFinder(len(node_ids))
        for block in blocks:
            finder.add(block)
        return finder.finish(np.asarray(node_ids, dtype=np.int64))

    @classmethod
    def without_options(cls, node_ids: np.ndarray) -> "Knobs":
        """Mark nodes as configurable, with no knobs and no configs.

        Args:
            node_ids: (configurable nodes,) their ids in the program.

        Returns:
            An instance in which each node's only choice forces nothing.
        """
        return cls(
            node_ids=node_ids,
            knob_of_node=np.full(len(node_ids), -1),
            option_counts=np.zeros(0, np.int64),
            slots=np.full((len(node_ids), LAYOUT_SLOTS), -1, np.int8),
            options=np.zeros((0, 0), np.uint8),
        )

    def __len__(self) -> int:
        return len(self.option_counts)

    @cached_property
    def choice_counts(self) -> np.ndarray:
        """The number of choices of each configurable node."""
        return np.append(self.option_counts, 1)[self.knob_of_node]

    @cached_property
    def choice_starts(self) -> np.ndarray:
        """The first row of `slots` of each configurable node."""
        return np.cumsum(self.choice_counts) - self.choice_counts

    @cached_property
    def choice_owners(self) -> np.ndarray:
        """The node of each choice, as a position in `node_ids`."""
        return np.repeat(np.arange(len(self.node_ids)), self.choice_counts)

    @cached_property
    def option_starts(self) -> np.ndarray:
        """The first flat option of each knob."""
        return np.cumsum(self.option_counts) - self.option_counts

    @cached_property
    def knob_of_option(self) -> np.ndarray:
        """The knob of each flat option."""
        return np.repeat(np.arange(len(self)), self.option_counts)

    @cached_property
    def choice_options(self) -> np.ndarray:
        """The flat option of each choice. The nodes that never change share an extra one, after the last."""
        first_options = np.append(self.option_starts, self.option_counts.sum())[self.knob_of_node]
        return np.arange(len(self.slots)) + (first_options - self.choice_starts)[self.choice_owners]

    def choices(self, options: np.ndarray) -> np.ndarray:
        """Look up each node's choice under some configs.

        Args:
            options: (..., knobs) an option for each knob.

        Returns:
            (..., configurable nodes) row numbers of `slots`.
        """
        # A node that never changes has knob -1, and so reads this extra column.
        always_zero = np.zeros((*options.shape[:-1], 1), dtype=options.dtype)
        node_options = np.concatenate([options, always_zero], axis=-1)[..., self.knob_of_node]
        return self.choice_starts + node_options

    def totals(self, costs: np.ndarray, options: np.ndarray | None = None) -> np.ndarray:
        """Add up the costs of each config's options.

        Args:
            costs: A value for each flat option.
            options: (configs, knobs) the configs. Default: those of this instance.

        Returns:
            (configs,) the sums, in the type of `costs`.
        """
        if options is None:
            options = self.options
        totals = np.zeros(len(options), costs.dtype)
        for start, knob_options in zip(self.option_starts, options.T, strict=True):
            totals += costs[start:].take(knob_options)
        return totals

    def encode(self, configs: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Expand configs into the dataset's `node_config_feat`.

        Args:
            configs: The indices of the configs, or a slice. Default: all.

        Returns:
            float32 (configs, configurable nodes, 18).
        """
        return self.slots.astype(np.float32)[self.choices(self.options[configs])]

    def layouts(self, options: np.ndarray) -> dict[int, NodeLayouts]:
        """Decode one config.

        Args:
            options: (knobs,) an option for each knob.

        Returns:
            The layouts of every configurable node, by id.
        """
        vectors, vector_of_node = np.unique(self.slots[self.choices(options)], axis=0, return_inverse=True)
        decoded = [NodeLayouts.decode(vector) for vector in vectors]
        nodes = self.node_ids.tolist()
        return {node: decoded[vector] for node, vector in zip(nodes, vector_of_node.ravel(), strict=True)}

    def options_of(self, layouts: Mapping[int, NodeLayouts]) -> np.ndarray:
        """Find the options that give some layouts. This is the inverse of `layouts`.

        Args:
            layouts: Layouts by node id. A node that is missing is left to the compiler.

        Returns:
            (knobs,) an option for each knob.

        Raises:
            InputError: If a node is not configurable, or no options give these layouts.
        """
        nodes = self.node_ids.tolist()
        not_configurable = set(layouts) - set(nodes)
        if not_configurable:
            raise InputError(f"node {min(not_configurable)} is not configurable in this graph")
        wanted = encode_layouts(layouts, nodes)
        choice_differs = (self.slots != wanted[self.choice_owners]).any(axis=1)

        options = np.zeros(len(self), dtype=self.options.dtype)
        for knob, count in enumerate(self.option_counts):
            choices = self.choice_starts[self.knob_of_node == knob, None] + np.arange(count)  # (its nodes, options)
            options[knob] = choice_differs[choices].sum(axis=0).argmin()

        unmatched = self.node_ids[choice_differs[self.choices(options)]]
        if len(unmatched):
            node = int(unmatched[0])
            raise InputError(f"the layouts of node {node} are not an option, alone or with the nodes tied to it")
        return options

    def moves(self, centre: np.ndarray, options: np.ndarray | None = None) -> np.ndarray:
        """List the configs that differ from one config in at most one knob.

        Args:
            centre: (knobs,) the config to start from.
            options: The flat options to move to. Default: all, including those that `centre` has already.

        Returns:
            (options, knobs): for each of those options, `centre` with that option set.
        """
        if options is None:
            options = np.arange(self.option_counts.sum())
        knobs = self.knob_of_option[options]
        rows = np.tile(centre.astype(self.options.dtype), (len(options), 1))
        rows[np.arange(len(options)), knobs] = options - self.option_starts[knobs]
        return rows

    def with_options(self, options: np.ndarray) -> Self:
        """Replace the configs.

        Args:
            options: (configs, knobs) the new configs.

        Returns:
            A copy with the same nodes, knobs and choices.
        """
        return replace(self, options=np.asarray(options, dtype=self.options.dtype))


class _KnobFinder:
    """Finds knobs in a stream of configs.

    Each node's choices are numbered in the order in which they first appear. All nodes start in one group, and a group
    splits once its nodes' numbers disagree in some config. The groups that change at all are the knobs.
    """

    def __init__(self, num_nodes: int) -> None:
        # An id for each distinct vector of 18 slots, keyed by its bytes as int8.
        self.vector_ids: dict[bytes, int] = {}
        # (nodes, at least the number of vectors): the node's number for the vector, or -1 if it has not had it.
        self.option_table = np.full((num_nodes, 16), -1, dtype=np.int32)
        self.choice_counts = np.zeros(num_nodes, dtype=np.int64)
        self.group_of_node = np.zeros(num_nodes, dtype=np.int64)
        self.first_node_of_group = np.zeros(min(num_nodes, 1), dtype=np.int64)
        # For each block: the groups as they then stood, and its (configs, groups) options.
        self.history: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, block: np.ndarray) -> None:
        """Take in a block of shape (configs, nodes, 18)."""
        # This may widen the table, so it comes before any cell is addressed.
        vectors = self._identify_vectors(block)
        cells = vectors + np.arange(len(self.group_of_node)) * self.option_table.shape[1]
        node_options = self.option_table.take(cells)
        is_new = node_options < 0
        if is_new.any():
            self._number_new_choices(cells[is_new])
            node_options = self.option_table.take(cells)

        group_options = node_options[:, self.first_node_of_group]
        if not np.array_equal(group_options[:, self.group_of_node], node_options):
            self._split_groups(node_options)
            group_options = node_options[:, self.first_node_of_group]
        smallest_type = np.min_scalar_type(self.choice_counts.max(initial=0))
        self.history.append((self.group_of_node, group_options.astype(smallest_type)))

    def finish(self, node_ids: np.ndarray) -> Knobs:
        """Return the knobs of all the blocks so far."""
        group_varies = self.choice_counts[self.first_node_of_group] > 1
        knob_of_group = np.where(group_varies, np.cumsum(group_varies) - 1, -1)
        first_node_of_knob = self.first_node_of_group[group_varies]

        choice_nodes, choice_vectors = np.nonzero(self.option_table >= 0)
        by_node_and_option = np.lexsort((self.option_table[choice_nodes, choice_vectors], choice_nodes))
        vectors = np.frombuffer(b"".join(self.vector_ids), np.int8).reshape(-1, LAYOUT_SLOTS)

        # Groups only ever split, so in an earlier block a knob has the options of the group that it was part of.
        options = [group_options[:, groups[first_node_of_knob]] for groups, group_options in self.history]
        return Knobs(
            node_ids=node_ids,
            knob_of_node=knob_of_group[self.group_of_node],
            option_counts=self.choice_counts[first_node_of_knob],
            slots=vectors[choice_vectors[by_node_and_option]],
            options=np.concatenate(options),
        )

    def _identify_vectors(self, block: np.ndarray) -> np.ndarray:
        """Return the (configs, nodes) ids of a block's vectors. Only the distinct ones are converted and checked."""
        if not block.size:
            return np.zeros(block.shape[:2], dtype=np.int64)
        distinct, positions = _unique_vectors(block)
        with np.errstate(invalid="ignore"):
            as_int8 = distinct.astype(np.int8)
        keys = as_int8.ravel().view(f"V{LAYOUT_SLOTS}").tolist()
        were_checked = np.array_equal(as_int8, distinct) and self.vector_ids.keys() >= set(keys)
        if not were_checked:
            check_slots(distinct)
        ids = np.array([self.vector_ids.setdefault(key, len(self.vector_ids)) for key in keys])
        self._widen_table()
        return ids.take(positions).reshape(len(block), -1)

    def _widen_table(self) -> None:
        """Make sure that the table has a column for every vector."""
        num_nodes, width = self.option_table.shape
        num_vectors = len(self.vector_ids)
        if num_vectors <= width:
            return
        if num_vectors * num_nodes > _MAX_NODES_TIMES_VECTORS:
            raise InputError(f"{num_vectors:,} distinct layout vectors are too many for these nodes")
        self.option_table = np.pad(self.option_table, ((0, 0), (0, num_vectors)), constant_values=-1)

    def _number_new_choices(self, cells: np.ndarray) -> None:
        """Give each of these cells of the table its node's next number, in the order in which they first appear."""
        cells, first_positions = np.unique(cells, return_index=True)
        nodes = cells // self.option_table.shape[1]
        cells = cells[np.lexsort((first_positions, nodes))]
        rank_within_node = np.arange(len(nodes)) - np.searchsorted(nodes, nodes)
        self.option_table.put(cells, self.choice_counts[nodes] + rank_within_node)
        self.choice_counts += np.bincount(nodes, minlength=len(self.choice_counts))

    def _split_groups(self, node_options: np.ndarray) -> None:
        """Keep nodes in one group only if they also agree in these (configs, nodes) options."""
        sequences = map(bytes, np.ascontiguousarray(node_options.T))
        keys = zip(self.group_of_node.tolist(), sequences, strict=True)
        groups: dict[tuple[int, bytes], int] = {}
        self.group_of_node = np.array([groups.setdefault(key, len(groups)) for key in keys])
        _, self.first_node_of_group = np.unique(self.group_of_node, return_index=True)


def _unique_vectors(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's distinct vectors as (distinct, 18), and the position of each of its vectors among them."""
    import pyarrow as pa

    # Arrow hashes the raw bytes of each vector, where `np.unique` would sort them.
    rows = np.ascontiguousarray(block).reshape(-1, LAYOUT_SLOTS)
    buffers = [None, pa.py_buffer(rows.view(np.uint8))]
    encoded = pa.Array.from_buffers(pa.binary(rows[0].nbytes), len(rows), buffers).dictionary_encode()
    distinct = np.frombuffer(encoded.dictionary.buffers()[1], rows.dtype, len(encoded.dictionary) * LAYOUT_SLOTS)
    positions = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(rows))
    return distinct.reshape(-1, LAYOUT_SLOTS), positions
