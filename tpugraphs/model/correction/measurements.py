"""The runtimes that a model was told for one program, held by node and layout."""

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


@dataclass(frozen=True)
class Measurements:
    nodes: np.ndarray  # int64 (configurable nodes,); empty for tile
    configs: np.ndarray  # int8 (measurements, nodes, 18), or float32 (measurements, 24)
    runtimes: np.ndarray  # float64 (measurements,)

    @classmethod
    def of(cls, graph: Graph, indices: Indices, runtimes: ArrayLike) -> Self:
        try:
            chosen, times = np.atleast_1d(indices), np.atleast_1d(runtimes)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{graph.name}: indices and runtimes must be flat lists of numbers ({error})") from None
        chosen = graph.check_indices(chosen)
        if times.shape != chosen.shape:
            raise InputError(f"{graph.name}: there are {len(chosen)} config indices, but {times.size} runtimes")
        if times.dtype.kind not in "iuf" or not (np.isfinite(times) & (times > 0)).all():
            raise InputError(f"{graph.name}: runtimes must be finite numbers above 0")
        if isinstance(graph, LayoutGraph):
            knobs = graph.knobs
            return cls(knobs.node_ids, knobs.slots[knobs.choices(knobs.options[chosen])], times.astype(np.float64))
        return cls(np.zeros(0, dtype=np.int64), graph.config_rows[chosen], times.astype(np.float64))

    @classmethod
    def of_configs(cls, graph: Graph, configs: Sequence[Config]) -> Self:
        """Configs that the graph need not list, each with a runtime of 1."""
        if not isinstance(graph, LayoutGraph):
            rows = np.array([config.encode() for config in configs if isinstance(config, TileConfig)])
            return cls(np.zeros(0, dtype=np.int64), rows, np.ones(len(rows)))
        layouts = [config for config in configs if isinstance(config, LayoutConfig)]
        nodes = graph.knobs.node_ids
        if others := set().union(*layouts) - set(nodes.tolist()):
            nodes = np.union1d(nodes, list(others))
        slots = np.array([encode_layouts(config, nodes.tolist()) for config in layouts], dtype=np.int8)
        return cls(nodes, slots.reshape(len(layouts), len(nodes), LAYOUT_SLOTS), np.ones(len(layouts)))

    def joined(self, other: Self) -> Self:
        nodes = np.union1d(self.nodes, other.nodes)
        configs = [
            part.configs if part.configs.ndim == 2 else _spread(part.configs, part.nodes, nodes)
            for part in (self, other)
        ]
        return type(self)(nodes, np.concatenate(configs), np.r_[self.runtimes, other.runtimes])

    def select(self, chosen: np.ndarray) -> Self:
        return replace(self, configs=self.configs[chosen], runtimes=self.runtimes[chosen])

    def among(self, others: Self) -> np.ndarray:
        """Which of these `others` has too, by config and exact runtime. Each of the others matches only one."""
        if not len(self.runtimes) or not len(others.runtimes):
            return np.zeros(len(self.runtimes), dtype=bool)
        both = others.joined(self)
        keys = list(zip(map(np.ndarray.tobytes, both.configs), both.runtimes.tolist(), strict=True))
        left, found = Counter(keys[: len(others.runtimes)]), []
        for key in keys[len(others.runtimes) :]:
            found.append(left[key] > 0)
            left[key] -= 1
        return np.array(found)

    def as_graph(self, graph: Graph) -> Graph:
        """`graph` without labels, and with the measured configs alone."""
        return self.appended_to(graph).select(graph.num_configs + np.arange(len(self.runtimes)))

    def appended_to(self, graph: Graph) -> Graph:
        """`graph` without labels, and with the measured configs after its own."""
        blank = np.zeros(graph.num_configs + len(self.runtimes), dtype=np.int64)
        if isinstance(graph, TileGraph):
            configs = np.r_[graph.config_feat, self.configs]
            return replace(graph, config_feat=configs, normalizers=blank + 1, config_runtime=blank)
        assert isinstance(graph, LayoutGraph)
        knobs = graph.knobs
        if np.array_equal(knobs.node_ids, self.nodes) and (options := self._options(knobs)) is not None:
            return replace(graph, knobs=knobs.with_options(np.r_[knobs.options, options]), config_runtime=blank)
        # The measurements were made among other candidates, whose nodes were tied in another way.
        nodes = np.union1d(knobs.node_ids, self.nodes)
        parts = np.array_split(knobs.options, 1 + graph.num_configs * len(nodes) // 2**16)
        own = (_spread(knobs.slots[knobs.choices(part)], knobs.node_ids, nodes) for part in parts)
        blocks = itertools.chain(own, [_spread(self.configs, self.nodes, nodes)])
        return replace(graph, knobs=Knobs.from_blocks(nodes, blocks), config_runtime=blank)

    def _options(self, knobs: Knobs) -> np.ndarray | None:
        options = np.zeros((len(self.configs), len(knobs)), dtype=knobs.options.dtype)
        for knob, leader in zip(*np.unique(knobs.knob_of_node, return_index=True), strict=True):
            if knob >= 0:
                choices = knobs.slots[knobs.choice_starts[leader] :][: knobs.option_counts[knob]]
                options[:, knob] = (self.configs[:, leader, None] == choices).all(axis=2).argmax(axis=1)
        return options if np.array_equal(knobs.slots[knobs.choices(options)], self.configs) else None


def joined(graph: Graph, other: Graph) -> tuple[Graph, Graph]:
    """Two graphs of one program, without labels and with the same knobs."""
    both = Measurements.of(other, np.arange(other.num_configs), np.ones(other.num_configs)).appended_to(graph)
    return both.select(np.arange(graph.num_configs)), both.select(np.arange(graph.num_configs, both.num_configs))


def _spread(configs: np.ndarray, nodes: np.ndarray, wider: np.ndarray) -> np.ndarray:
    """Slots for more nodes, in sorted order. The added ones are left to the compiler."""
    slots = np.full((len(configs), len(wider), LAYOUT_SLOTS), -1, dtype=np.int8)
    slots[:, np.searchsorted(wider, nodes)] = configs
    return slots
