"""What a node's embedding can depend on, and the distinct values that this takes among some configs.

- A **knob partition** is what a node can observe of one knob: the knob's options, grouped so that the options of a
  group make no difference to that node. The partition's **value** under a config is the group of the config's option.
- A **dependency set** is the set of knob partitions that decide a node's embedding.
- An **assignment** is one value for each partition of a dependency set. A node has one state for each assignment.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.arrays import segment_starts

# The ids of knob partitions.
DependencySet = frozenset[int]
# In place of a partition's id, where a node observes nothing.
NO_PARTITION = -1

# A larger set shares next to nothing, and listing it for each neighbour of a hub would take quadratic time. It is
# replaced by a marker that stands for all knobs.
_MAX_SET_SIZE = 32
_ALL_KNOBS = DependencySet({-2})
# Dependency sets times configs that are processed at once. So many stay in the CPU's cache.
_CELLS_AT_ONCE = 1 << 16
# Codes are renumbered before there are more than this many for each config, so that a table can list them all.
_MAX_CODES_PER_CONFIG = 4


class KnobPartitions:
    """A registry that gives each distinct knob partition an id.

    The first ids are those of the whole knobs, with each option in a group of its own. So a knob's number is also the
    id of its finest partition.

    Args:
        option_counts: The number of options of each knob.

    Attributes:
        num_knobs: The number of knobs, and so the first id of a coarser partition.
        ids: The id of each partition, keyed by its knob and by the group of each option, in the order of the ids.

    Example:
        >>> partitions = KnobPartitions([3, 2])
        >>> partitions.add(0, [5, 5, 8])  # Options 0 and 1 look the same, which is a new partition.
        2
        >>> partitions.add(1, [5, 8])  # All options differ, so this is the whole knob.
        1
        >>> partitions.add(1, [5, 5]) == NO_PARTITION
        True
        >>> sorted(partitions.dependency_set([2, 1, NO_PARTITION]))
        [1, 2]
        >>> sorted(partitions.dependency_set([2, 0]))  # The whole of knob 0 decides its coarser partition.
        [0]
    """

    def __init__(self, option_counts: Sequence[int]) -> None:
        self.ids = {(knob, tuple(range(count))): knob for knob, count in enumerate(option_counts)}
        self.num_knobs = len(self.ids)
        self._knob_of = list(range(self.num_knobs))

    def add(self, knob: int, observed: Iterable[int]) -> int:
        """Register the partition that groups a knob's options by what a node observes under them.

        Args:
            knob: The knob's number.
            observed: A value for each of the knob's options. Options with equal values form a group.

        Returns:
            The partition's id, or `NO_PARTITION` if all the values are equal.
        """
        group_of_value: dict[int, int] = {}
        groups = tuple(group_of_value.setdefault(value, len(group_of_value)) for value in observed)
        if len(group_of_value) == 1:
            return NO_PARTITION
        if (knob, groups) not in self.ids:
            self.ids[knob, groups] = len(self.ids)
            self._knob_of.append(knob)
        return self.ids[knob, groups]

    def dependency_set(self, partitions: Iterable[int]) -> DependencySet:
        """Return the dependency set of a node that observes some partitions.

        Args:
            partitions: Ids of partitions. `NO_PARTITION` is ignored.

        Returns:
            The ids, without the coarser partitions of a knob that is there whole. If more than 32 remain, the result
            is a marker that stands for all knobs.
        """
        ids = DependencySet(partitions) - {NO_PARTITION}
        if ids >= _ALL_KNOBS:
            return _ALL_KNOBS
        needed = DependencySet(
            partition for partition in ids if partition < self.num_knobs or self._knob_of[partition] not in ids
        )
        return needed if len(needed) <= _MAX_SET_SIZE else _ALL_KNOBS


@dataclass(frozen=True)
class DependencyTable:
    """Numbered dependency sets and their partitions, as flat arrays.

    An extra last partition, which has a single value, pads the shorter sets.

    Attributes:
        set_sizes: (sets,) the number of partitions in each set.
        members: The partitions of one set after another, and then the padding partition.
        knob: (partitions,) the knob of each partition.
        value_counts: (partitions,) the number of values of each partition.
        value_starts: (partitions,) where each partition's part of `values` starts.
        values: For one partition after another, its value under each option of its knob.
    """

    set_sizes: np.ndarray
    members: np.ndarray
    knob: np.ndarray
    value_counts: np.ndarray
    value_starts: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, dependency_sets: Iterable[DependencySet], partitions: KnobPartitions) -> Self:
        """Flatten dependency sets into arrays.

        Args:
            dependency_sets: The sets, in the order of their ids.
            partitions: The registry that their members come from.

        Returns:
            The table of those sets and of all registered partitions.
        """
        members = [range(partitions.num_knobs) if ids == _ALL_KNOBS else sorted(ids) for ids in dependency_sets]
        knobs = [knob for knob, _ in partitions.ids]
        values = [groups for _, groups in partitions.ids]

        # The padding partition puts all options of knob 0 in one group.
        padding = len(values)
        knobs.append(0)
        values.append((0,) * len(values[0]))

        option_counts = [len(groups) for groups in values]
        return cls(
            set_sizes=np.array([len(ids) for ids in members], dtype=np.int64),
            members=np.array([*itertools.chain(*members), padding]),
            knob=np.array(knobs),
            value_counts=np.array([max(groups) + 1 for groups in values]),
            value_starts=segment_starts(np.array(option_counts)),
            values=np.array([*itertools.chain(*values)], dtype=np.min_scalar_type(max(option_counts))),
        )


@dataclass(frozen=True)
class Assignments:
    """The assignments of each dependency set that occur among some configs, numbered from 0 within each set.

    Attributes:
        counts: (sets,) the number of assignments of each set.
        of_config: (sets, configs) each config's assignment.
        representatives: For each assignment, a config that has it. Those of one set are consecutive.
        starts: (sets,) where each set's part of `representatives` starts.
    """

    counts: np.ndarray
    of_config: np.ndarray
    representatives: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, table: DependencyTable, by_knob: np.ndarray) -> Self:
        """Find the assignments that occur among some configs.

        Args:
            table: The dependency sets.
            by_knob: (knobs, configs) the option of each knob in each config.

        Returns:
            The assignments of every set of the table.
        """
        num_sets = len(table.set_sizes)
        num_configs = by_knob.shape[1]
        batch_size = 1 + _CELLS_AT_ONCE // num_configs
        values = _partition_values(table, by_knob, batch_size)

        of_config = np.empty((num_sets, num_configs), dtype=np.int32)
        counts = np.empty(num_sets, dtype=np.int64)
        representatives = []
        first_members = segment_starts(table.set_sizes)
        # Sets of about the same size are processed together, so that they need little padding.
        by_size = table.set_sizes.argsort(kind="stable")
        for start in range(0, num_sets, batch_size):
            batch = by_size[start : start + batch_size]
            sizes = table.set_sizes[batch]
            positions = np.arange(sizes[-1])[:, None]
            members = table.members[np.where(positions < sizes, first_members[batch] + positions, -1)]
            of_config[batch], counts[batch], configs = _number_assignments(members, table.value_counts, values)
            representatives.append(configs)

        starts = np.empty(num_sets, dtype=np.int64)
        starts[by_size] = segment_starts(counts[by_size])
        return cls(counts, of_config, np.concatenate(representatives), starts)

    def select(self, configs: slice) -> "Assignments":
        """Restrict the assignments to some of the configs.

        Args:
            configs: The columns of `of_config` to keep.

        Returns:
            The assignments that occur among those configs. Both are numbered anew from 0.
        """
        of_config, counts, representatives = _renumber(self.of_config[:, configs], self.counts)
        return Assignments(counts, of_config, representatives, segment_starts(counts))


def _partition_values(table: DependencyTable, by_knob: np.ndarray, batch_size: int) -> np.ndarray:
    """Return the value of each partition under each config, as (partitions, configs)."""
    values = np.empty((len(table.knob), by_knob.shape[1]), dtype=table.values.dtype)
    for start in range(0, len(values), batch_size):
        batch = slice(start, start + batch_size)
        cells = table.value_starts[batch, None] + by_knob[table.knob[batch]]
        table.values.take(cells, out=values[batch], mode="clip")
    return values


def _number_assignments(
    members: np.ndarray, value_counts: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the assignments of a batch of sets, by reading a config's values as the digits of one code.

    Args:
        members: (largest size, sets) the partitions of each set, padded.
        value_counts: (partitions,) the number of values of each partition, which is the base of its digit.
        values: (partitions, configs) the digits.

    Returns:
        What `_renumber` returns for the codes.
    """
    num_sets = members.shape[1]
    num_configs = values.shape[1]
    codes = np.zeros((num_sets, num_configs), np.int32)
    limits = np.ones(num_sets, np.int64)
    for partition in members:
        if (limits * value_counts[partition]).max() > _MAX_CODES_PER_CONFIG * num_configs:
            codes, limits, _ = _renumber(codes, limits)
        codes *= value_counts[partition, None].astype(np.int32)
        codes += values[partition]
        limits *= value_counts[partition]
    return _renumber(codes, limits)


def _renumber(codes: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the distinct codes of each row from 0, with a look-up table in place of a sort.

    Args:
        codes: (rows, columns) whole numbers from 0 up.
        limits: (rows,) a number above all the codes of each row.

    Returns:
        The new codes, the number of distinct codes in each row, and row by row a column that has each code.

    Example:
        >>> [part.tolist() for part in _renumber(np.array([[4, 1, 4], [0, 0, 0]]), np.array([5, 2]))]
        [[[1, 0, 1], [0, 0, 0]], [2, 1], [1, 2, 2]]
    """
    # The table has a cell for every possible code of every row. First it holds a column that has the code.
    row_starts = segment_starts(limits)
    table = np.full(limits.sum(), -1, dtype=np.int32)
    cells = codes + row_starts[:, None]
    table[cells] = np.arange(codes.shape[1], dtype=np.int32)
    used_cells = (table >= 0).nonzero()[0]
    representatives = table[used_cells]

    # Then it holds the code's new number.
    used_before_row = used_cells.searchsorted(row_starts)
    counts = np.append(used_before_row[1:], len(used_cells)) - used_before_row
    table[used_cells] = np.arange(len(used_cells)) - used_before_row.repeat(counts)
    return table.take(cells, mode="clip"), counts, representatives
