"""Layout configs held as one small integer for each group of nodes that move together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.layouts import LAYOUT_SLOTS, NodeLayouts, check_slots, encode_layouts

# Far above the dataset's 13 for a node. It bounds the table of nodes by distinct vectors while reading.
_MAX_NODES_TIMES_VECTORS = 1 << 27


@dataclass(frozen=True, eq=False, repr=False)
class Knobs:
    """A **knob** is a group of tied nodes, and an **option** is one of its values.

    An option gives each of the knob's nodes a **choice**: one vector of 18 slots. A node's choices are
    consecutive rows of `slots`, in the order of its knob's options. A node that never changes has one choice,
    and knob -1.
    """

    node_ids: np.ndarray  # int64 (configurable nodes,)
    knob_of_node: np.ndarray  # int64 (configurable nodes,)
    option_counts: np.ndarray  # int64 (knobs,)
    slots: np.ndarray  # int8 (choices, 18)
    options: np.ndarray  # unsigned (configs, knobs)

    def __len__(self) -> int:
        return len(self.option_counts)

    @cached_property
    def choice_counts(self) -> np.ndarray:
        return np.append(self.option_counts, 1)[self.knob_of_node]

    @cached_property
    def choice_starts(self) -> np.ndarray:
        return np.cumsum(self.choice_counts) - self.choice_counts

    @cached_property
    def choice_owners(self) -> np.ndarray:
        """For each choice, its node's position in `node_ids`."""
        return np.repeat(np.arange(len(self.node_ids)), self.choice_counts)

    @cached_property
    def option_starts(self) -> np.ndarray:
        """Where each knob's options start, when those of all knobs are numbered through."""
        return np.cumsum(self.option_counts) - self.option_counts

    @cached_property
    def knob_of_option(self) -> np.ndarray:
        """For each option in that numbering, its knob."""
        return np.repeat(np.arange(len(self)), self.option_counts)

    @cached_property
    def choice_options(self) -> np.ndarray:
        """For each choice, its option in that numbering. Nodes that never change share one after the last."""
        starts = np.append(self.option_starts, self.option_counts.sum())[self.knob_of_node]
        return np.arange(len(self.slots)) + (starts - self.choice_starts)[self.choice_owners]

    def choices(self, options: np.ndarray) -> np.ndarray:
        """Rows of `slots`, of shape (..., configurable nodes), for options of shape (..., knobs)."""
        fixed = np.zeros((*options.shape[:-1], 1), dtype=options.dtype)
        return self.choice_starts + np.concatenate([options, fixed], axis=-1)[..., self.knob_of_node]

    def totals(self, costs: np.ndarray, options: np.ndarray | None = None) -> np.ndarray:
        """For each config, or each row of `options`, the sum of its options' `costs`, which are numbered through."""
        options = self.options if options is None else options
        totals = np.zeros(len(options), costs.dtype)
        for start, chosen in zip(self.option_starts, options.T, strict=True):
            totals += costs[start:].take(chosen)
        return totals

    def encode(self, configs: slice | np.ndarray = slice(None)) -> np.ndarray:
        """`node_config_feat` for these configs: float32 (configs, configurable nodes, 18)."""
        return self.slots.astype(np.float32)[self.choices(self.options[configs])]

    def layouts(self, options: np.ndarray) -> dict[int, NodeLayouts]:
        """The layouts by node id that one row of options stands for."""
        distinct, numbers = np.unique(self.slots[self.choices(options)], axis=0, return_inverse=True)
        decoded = [NodeLayouts.decode(slots) for slots in distinct]
        return {node: decoded[i] for node, i in zip(self.node_ids.tolist(), numbers.ravel(), strict=True)}

    def options_of(self, layouts: Mapping[int, NodeLayouts]) -> np.ndarray:
        """The inverse of `layouts`. A node left out is taken to be at the compiler's default."""
        if strangers := set(layouts) - set(self.node_ids.tolist()):
            raise InputError(f"node {min(strangers)} is not configurable in this graph")
        wanted = encode_layouts(layouts, self.node_ids.tolist())
        misses = (self.slots != wanted[self.choice_owners]).any(axis=1)
        options = np.zeros(len(self), dtype=self.options.dtype)
        for knob, count in enumerate(self.option_counts):
            starts = self.choice_starts[self.knob_of_node == knob]
            options[knob] = misses[starts[:, None] + np.arange(count)].sum(axis=0).argmin()
        if (wrong := misses[self.choices(options)]).any():
            node = int(self.node_ids[wrong][0])
            raise InputError(f"the layouts of node {node} are not an option, alone or with the nodes tied to it")
        return options

    def moves(self, centre: np.ndarray, options: np.ndarray | None = None) -> np.ndarray:
        """For each option of each knob, or for these, `centre` with that option: (options, knobs)."""
        options = np.arange(self.option_counts.sum()) if options is None else options
        knob = self.knob_of_option[options]
        rows = np.tile(centre.astype(self.options.dtype), (len(options), 1))
        rows[np.arange(len(options)), knob] = options - self.option_starts[knob]
        return rows

    def with_options(self, options: np.ndarray) -> Self:
        """The same knobs, with other configs."""
        return replace(self, options=np.asarray(options, dtype=self.options.dtype))

    @classmethod
    def none(cls, node_ids: np.ndarray) -> "Knobs":
        """Configurable nodes with no options and no configs."""
        unforced = np.full((len(node_ids), LAYOUT_SLOTS), -1, np.int8)
        return cls(node_ids, np.full(len(node_ids), -1), np.zeros(0, np.int64), unforced, np.zeros((0, 0), np.uint8))

    @classmethod
    def from_blocks(cls, node_ids: np.ndarray, blocks: Iterable[np.ndarray]) -> "Knobs":
        """Find the knobs in consecutive blocks of `node_config_feat`, each (configs, nodes, 18)."""
        finder = _KnobFinder(len(node_ids))
        for block in blocks:
            finder.add(block)
        return finder.finish(np.asarray(node_ids, dtype=np.int64))


class _KnobFinder:
    """Numbers each node's choices as they first appear. Nodes are tied while their numbers agree."""

    def __init__(self, nodes: int) -> None:
        self.vectors: dict[bytes, int] = {}
        self.numbers = np.full((nodes, 16), -1, dtype=np.int32)  # by node and vector
        self.counts = np.zeros(nodes, dtype=np.int64)
        self.group = np.zeros(nodes, dtype=np.int64)
        self.leaders = np.zeros(min(nodes, 1), dtype=np.int64)
        # Each block's options, with the groups as they then stood. Groups only ever split.
        self.history: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, block: np.ndarray) -> None:
        vectors = self._vector_ids(block)
        cells = vectors + np.arange(len(self.group)) * self.numbers.shape[1]
        numbers = self.numbers.take(cells)
        if (unseen := numbers < 0).any():
            self._number(cells[unseen])
            numbers = self.numbers.take(cells)
        options = numbers[:, self.leaders]
        if not np.array_equal(options[:, self.group], numbers):
            groups: dict[tuple[int, bytes], int] = {}
            keys = zip(self.group.tolist(), map(bytes, np.ascontiguousarray(numbers.T)), strict=True)
            self.group = np.array([groups.setdefault(key, len(groups)) for key in keys])
            self.leaders = np.unique(self.group, return_index=True)[1]
            options = numbers[:, self.leaders]
        self.history.append((self.group, options.astype(np.min_scalar_type(self.counts.max(initial=0)))))

    def _vector_ids(self, block: np.ndarray) -> np.ndarray:
        """Hash each node's raw bytes, so that only the few distinct vectors are converted and checked."""
        import pyarrow as pa

        if not block.size:
            return np.zeros(block.shape[:2], dtype=np.int64)
        rows = np.ascontiguousarray(block).reshape(-1, LAYOUT_SLOTS)
        buffers = [None, pa.py_buffer(rows.view(np.uint8))]
        encoded = pa.Array.from_buffers(pa.binary(rows[0].nbytes), len(rows), buffers).dictionary_encode()
        distinct = np.frombuffer(encoded.dictionary.buffers()[1], rows.dtype, len(encoded.dictionary) * 18)
        with np.errstate(invalid="ignore"):
            small = distinct.astype(np.int8)
        keys = small.view(f"V{LAYOUT_SLOTS}").tolist()
        if not (np.array_equal(small, distinct) and self.vectors.keys() >= set(keys)):
            check_slots(distinct.reshape(-1, LAYOUT_SLOTS))
        ids = np.array([self.vectors.setdefault(key, len(self.vectors)) for key in keys])
        if len(self.vectors) > self.numbers.shape[1]:
            if len(self.vectors) * len(self.group) > _MAX_NODES_TIMES_VECTORS:
                raise InputError(f"{len(self.vectors):,} distinct layout vectors are too many for these nodes")
            self.numbers = np.pad(self.numbers, ((0, 0), (0, len(self.vectors))), constant_values=-1)
        return ids.take(np.frombuffer(encoded.indices.buffers()[1], np.int32, len(rows))).reshape(len(block), -1)

    def _number(self, cells: np.ndarray) -> None:
        cells, first = np.unique(cells, return_index=True)
        nodes = cells // self.numbers.shape[1]
        cells = cells[np.lexsort((first, nodes))]
        self.numbers.put(cells, self.counts[nodes] + np.arange(len(nodes)) - np.searchsorted(nodes, nodes))
        self.counts += np.bincount(nodes, minlength=len(self.counts))

    def finish(self, node_ids: np.ndarray) -> Knobs:
        moves = self.counts[self.leaders] > 1
        leaders = self.leaders[moves]
        nodes, vectors = np.nonzero(self.numbers >= 0)
        vectors = vectors[np.lexsort((self.numbers[nodes, vectors], nodes))]
        return Knobs(
            node_ids=node_ids,
            knob_of_node=np.where(moves, np.cumsum(moves) - 1, -1)[self.group],
            option_counts=self.counts[leaders],
            slots=np.frombuffer(b"".join(self.vectors), np.int8).reshape(-1, LAYOUT_SLOTS)[vectors],
            options=np.concatenate([options[:, group[leaders]] for group, options in self.history]),
        )
