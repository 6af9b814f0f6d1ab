"""A graph: a program with its candidate configs and, where known, their runtimes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from tpugraphs._base.arrays import distinct_rows
from tpugraphs._base.display import Table, some_names
from tpugraphs._base.errors import InputError, as_array, naming, wrong_kind
from tpugraphs.graph.facts import Description, listing
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import LAYOUT_SLOTS, LayoutConfig, NodeLayouts, encode_layouts
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.program import Node, Program
from tpugraphs.graph.tiles import TILE_SLOTS, TileConfig

Kind = Literal["layout", "tile"]
KINDS: tuple[Kind, ...] = ("layout", "tile")
LABEL_SOURCES = {
    "measured": "measured on a TPU",
    "estimated": "estimated by the compiler",
    "simulated": "simulated",
}
Config = LayoutConfig | TileConfig
Indices = Sequence[int] | np.ndarray


def program_of(kind: Kind, name: str) -> str:
    """Graphs that share this belong in one fold. A kernel's name is its program's, `_`, and a suffix."""
    return (name.rpartition("_")[0] or name) if kind == "tile" else name


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Graph(ABC):
    """What layout and tile graphs share. Configs keep the indices that they have in the file."""

    kind: ClassVar[Kind]

    name: str
    program: Program
    config_runtime: np.ndarray  # int64 (configs,), all 0 without labels
    label_source: str = "measured"
    default_config: int | None = None  # the index of the compiler's own choice, where that is known
    collection: str | None = None

    @property
    def num_nodes(self) -> int:
        return len(self.program)

    @property
    def num_configs(self) -> int:
        return len(self.config_runtime)

    @property
    def labelled(self) -> bool:
        return bool(self.config_runtime.any())

    @property
    def runtimes(self) -> np.ndarray:
        """What a ranking is judged against, one a config."""
        return self.config_runtime

    @property
    def program_name(self) -> str:
        return program_of(self.kind, self.name)

    def node(self, node: int) -> Node:
        return self.program.node(node)

    def with_trips(self, trips: Mapping[int, int] | int) -> Self:
        """This graph with the trips of its loops: by `while` node, or one number for every loop."""
        with naming(self.name):
            return replace(self, program=self.program.with_trips(trips))

    @abstractmethod
    def config(self, index: int) -> Config:
        """Decode one config."""

    @abstractmethod
    def encode(self) -> np.ndarray:
        """All configs, as the npz holds them."""

    @property
    @abstractmethod
    def config_rows(self) -> np.ndarray:
        """A compact row for each config. Two rows are equal just where the configs are."""

    @abstractmethod
    def find(self, slots: np.ndarray) -> int | None:
        """The first config that encodes to these slots, if any does."""

    def select(self, indices: Indices) -> Self:
        """A graph with only these configs, in this order."""
        chosen = self.check_indices(indices)
        found = np.flatnonzero(chosen == self.default_config)
        default = int(found[0]) if len(found) else None
        return replace(self._take(chosen), config_runtime=self.config_runtime[chosen], default_config=default)

    def without_configs(self) -> Self:
        """The same whatever the candidates and their runtimes were."""
        return self.select([])

    @abstractmethod
    def _take(self, indices: np.ndarray) -> Self: ...

    def repeats(self) -> tuple[np.ndarray, np.ndarray]:
        """The first index of each distinct config, and for every config which of those it equals."""
        return distinct_rows(self.config_rows)

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first index of each distinct config, and its mean runtime. The order is by content."""
        first, group = self.repeats()
        return first, np.bincount(group, self.runtimes) / np.bincount(group)

    @property
    def is_stated(self) -> np.ndarray:
        """For each config. Tile configs without bounds are not: they differ in settings that the file does not hold."""
        return np.logical_or(self.config_rows.any(axis=1), self.kind == "layout")

    def repeat_spread(self) -> float:
        """The largest ratio between two runtimes of one config: 1 without repeats or labels."""
        if not self.labelled:
            return 1.0
        first, group = self.repeats()
        least, most = np.full(len(first), np.inf), np.zeros(len(first))
        runtimes = self.runtimes.astype(np.float64)
        np.minimum.at(least, group, runtimes)
        np.maximum.at(most, group, runtimes)
        stated = self.is_stated[first]
        return float((most / least)[stated].max(initial=1.0))

    def check_indices(self, indices: Indices) -> np.ndarray:
        array = as_array(indices)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise InputError(f"{self.name}: config indices must be a list of whole numbers")
        if (outside := (array < 0) | (array >= self.num_configs)).any():
            last = self.num_configs - 1
            raise InputError(f"{self.name}: there is no config {array[outside][0]}: the configs are 0 to {last}")
        return array.astype(np.int64)

    def check_config(self, config: object) -> Config:
        if not isinstance(config, Config) or isinstance(config, TileConfig) != (self.kind == "tile"):
            raise InputError(f"{self.name}: expected a {self.kind} config, not {type(config).__name__}")
        if isinstance(config, LayoutConfig):
            if config.fingerprint != self.program.fingerprint:
                cause = self.program.mismatch(config.jax_version)
                raise InputError(f"{self.name}: the config was made for another program{cause}")
            if outside := [node for node in config if not 0 <= node < self.num_nodes]:
                raise InputError(f"{self.name}: the config sets node {outside[0]}, which is not there")
        return config

    def __repr__(self) -> str:
        labels = f"labels {LABEL_SOURCES[self.label_source]}" if self.labelled else "no labels"
        sizes = f"{self.num_nodes:,} nodes, {self.num_configs:,} configs"
        return f"<{type(self).__name__} {self.name!r}: {sizes}, {labels}>"

    def summary(self) -> Description:
        """The graph as a whole, in facts and tables."""
        facts = self._facts()
        return Description(facts, [listing(f"{self.name}: a {self.kind} graph", facts)])

    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "collection": self.collection,
            "nodes": self.num_nodes,
            "edges": len(self.program.edge_index),
            "configs": self.num_configs,
            "distinct_configs": len(self.repeats()[0]),
            "default_config": self.default_config,
            "labels": LABEL_SOURCES[self.label_source] if self.labelled else "none",
        }
        if self.labelled:
            facts["fastest_config"] = int(self.runtimes.argmin())
            facts["slowest_config"] = int(self.runtimes.argmax())
            facts["slowest_over_fastest"] = round(float(self.runtimes.max() / self.runtimes.min()), 4)
        if loops := self.program.loops:
            facts["loops"] = len(loops)
            if unknown := self.program.unknown_loops:
                facts["loops_of_unknown_trips"] = f"nodes {some_names(unknown, 12)}"
        return facts

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def check_graph(graph: object, needs_configs: bool = False) -> Graph:
    if not isinstance(graph, Graph):
        raise wrong_kind("a graph", graph, "; `load` reads one from a file" * isinstance(graph, str | os.PathLike))
    if needs_configs and not graph.num_configs:
        raise InputError(f"{graph.name}: it has no configs, as `select` was given none")
    return graph


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LayoutGraph(Graph):
    """A whole program, whose configs set the layouts of its convolutions, dots and reshapes."""

    kind: ClassVar[Kind] = "layout"

    knobs: Knobs
    # Whether every forced layout is kept, even at the price of a copy, as JAX's are. The autotuner's are only wishes.
    mandatory: bool = False
    unlisted_default: Knobs | None = None  # with the compiler's default as its one config, where `select` left that out

    def config(self, index: int) -> LayoutConfig:
        return self.config_from_options(self.knobs.options[self.check_indices([index])[0]])

    def config_from_options(self, options: np.ndarray) -> LayoutConfig:
        """The config with this option for each knob, listed or not."""
        return LayoutConfig(self.knobs.layouts(options), self.program.fingerprint, self.program.jax_version)

    def alone(self, config: Mapping[int, NodeLayouts]) -> Self:
        """This program with one config and no labels. A saved config may set nodes that the candidates leave alone."""
        offered = self.knobs.node_ids.tolist()
        others = sorted(node for node in config.keys() - set(offered) if config[node] != NodeLayouts())
        knobs = Knobs.from_blocks(np.array(offered + others), [encode_layouts(config, offered + others)[None]])
        return replace(self, knobs=knobs, config_runtime=np.zeros(1, dtype=np.int64), default_config=None)

    @property
    def as_written(self) -> LayoutConfig:
        """The compiler's default where that is known, and else the config that forces nothing."""
        if self.default_config is not None:
            return self.config(self.default_config)
        layouts = {} if (knobs := self.unlisted_default) is None else knobs.layouts(knobs.options[0])
        return LayoutConfig(layouts, self.program.fingerprint, self.program.jax_version)

    def select(self, indices: Indices) -> Self:
        chosen = super().select(indices)
        if self.default_config is None or chosen.default_config is not None:
            return chosen
        return replace(chosen, unlisted_default=self._take(np.array([self.default_config])).knobs)

    def encode(self) -> np.ndarray:
        return self.knobs.encode()

    @property
    def config_rows(self) -> np.ndarray:
        return self.knobs.options

    def find(self, slots: np.ndarray) -> int | None:
        knobs = self.knobs
        if slots.shape != (len(knobs.node_ids), LAYOUT_SLOTS):
            return None
        differs = (knobs.slots != slots[knobs.choice_owners]).any(axis=1)
        # The last cell takes the nodes that never change.
        wrong = np.bincount(knobs.choice_options, differs, knobs.option_counts.sum() + 1) > 0
        found = np.arange(0 if wrong[-1] else self.num_configs)
        for knob, start in enumerate(knobs.option_starts):
            found = found[~wrong[start:][knobs.options[found, knob]]]
        return int(found[0]) if len(found) else None

    def summary(self) -> Description:
        whole, knobs, rows = super().summary(), self.knobs, []
        for knob, count in enumerate(knobs.option_counts[:100]):
            nodes = knobs.node_ids[knobs.knob_of_node == knob]
            opcodes = ", ".join(OPCODES[opcode] for opcode in np.unique(self.program.node_opcode[nodes]))
            rows.append((knob, count, opcodes, some_names(nodes.tolist(), 6)))
        title = "Knobs: groups of nodes whose layouts change together" + " (the first 100)" * (len(knobs) > 100)
        tables = [Table(title, ("knob", "options", "ops", "nodes"), rows)] if rows else []
        return Description(whole.facts | {"configurable_node_ids": knobs.node_ids.tolist()}, whole.tables + tables)

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"configurable_nodes": len(self.knobs.node_ids), "knobs": len(self.knobs)}

    def without_configs(self) -> Self:
        return replace(super().without_configs(), knobs=Knobs.none(self.knobs.node_ids), unlisted_default=None)

    def _take(self, indices: np.ndarray) -> Self:
        return replace(self, knobs=self.knobs.with_options(self.knobs.options[indices]))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TileGraph(Graph):
    """One fused kernel, whose configs set the size of its tiles."""

    kind: ClassVar[Kind] = "tile"

    config_feat: np.ndarray  # float32 (configs, 24)
    normalizers: np.ndarray  # int64 (configs,): the default config's runtime on the same machine

    @property
    def runtimes(self) -> np.ndarray:
        """Runtime over normalizer, as the configs of one kernel were measured on different machines."""
        return self.config_runtime / self.normalizers

    def config(self, index: int) -> TileConfig:
        return TileConfig.decode(self.config_feat[self.check_indices([index])[0]])

    def encode(self) -> np.ndarray:
        return self.config_feat.copy()

    @property
    def config_rows(self) -> np.ndarray:
        return self.config_feat

    def find(self, slots: np.ndarray) -> int | None:
        if slots.shape != (TILE_SLOTS,):
            return None
        found = np.flatnonzero((self.config_feat == slots).all(axis=1))
        return int(found[0]) if len(found) else None

    def _take(self, indices: np.ndarray) -> Self:
        return replace(self, config_feat=self.config_feat[indices], normalizers=self.normalizers[indices])
