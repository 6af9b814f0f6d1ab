"""A dense feature matrix for each config of a pruned graph, which `sage` and users' unshared modules read.

A node's row is its one-hot opcode, its 140 scaled columns, its layouts under the config, and the config's tile bounds.
`FEATURE_NAMES` lists them. Stored weights depend on these columns, so their order and their meaning never change.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.arrays import signed_log
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK, NODE_COLUMNS
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import LAYOUT_SLOTS, TENSORS
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.operands import tensor_nodes
from tpugraphs.graph.program import Program

# The positions of a layout whose dimensions' sizes are features, as they decide the padding.
_SIZED_POSITIONS = ("minor", "second_minor")
_BOUNDS = (*range(MAX_RANK), "sum", "product")

_OPCODE_NAMES = [f"opcode_{opcode}" for opcode in OPCODES]
_LAYOUT_NAMES = [
    "configurable",
    *(f"{tensor}_layout_{slot}_is_{axis}" for tensor in TENSORS for slot, axis in np.ndindex(MAX_RANK, MAX_RANK)),
    *(f"{tensor}_{position}_size" for tensor in TENSORS for position in _SIZED_POSITIONS),
]
_TILE_NAMES = [f"{tensor}_bounds_{bound}" for tensor in ("kernel", "output", "input") for bound in _BOUNDS]
FEATURE_NAMES = (*_OPCODE_NAMES, *NODE_COLUMNS, *_LAYOUT_NAMES, *_TILE_NAMES)
"""The names of the columns of a batch's `x`, in order. The user's columns, if there are any, follow them."""

_NODE_PART = slice(len(_OPCODE_NAMES), len(_OPCODE_NAMES) + len(NODE_COLUMNS))
_LAYOUT_PART = slice(_NODE_PART.stop, _NODE_PART.stop + len(_LAYOUT_NAMES))
_TILE_PART = slice(_LAYOUT_PART.stop, None)


def prune(program: Program, start_ids: np.ndarray, hops: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut out the part of a program that lies near some of its nodes, as PyG's `k_hop_subgraph` does.

    Args:
        program: The whole program.
        start_ids: The ids of the nodes to start from.
        hops: How many edges to follow from them, in either direction.

    Returns:
        Three arrays. The first has the ids of the nodes that are kept, in ascending order. The second is their
        (2, edges) `edge_index` from producer to consumer, as positions in the first. The third, (all nodes + 1,), maps
        an id to that position. It has 0 for a node that is dropped, and for the id -1.
    """
    consumers, producers = np.ascontiguousarray(program.edge_index.T)
    is_kept = np.zeros(len(program) + 1, dtype=bool)
    is_kept[start_ids] = True
    for _ in range(hops):
        is_touching = is_kept[consumers] | is_kept[producers]
        is_kept[consumers[is_touching]] = True
        is_kept[producers[is_touching]] = True
    ids = np.flatnonzero(is_kept)
    position = np.zeros(len(is_kept), dtype=np.int64)
    position[ids] = np.arange(len(ids))
    is_inside = is_kept[consumers] & is_kept[producers]
    return ids, position[np.stack([producers[is_inside], consumers[is_inside]])], position


def _log_scale(values: np.ndarray) -> np.ndarray:
    return (signed_log(values) / 2).astype(np.float32)


@dataclass(frozen=True)
class Nodes:
    """A pruned graph, with the features that no config affects.

    Attributes:
        ids: (nodes,) their ids in the whole program.
        opcode: int64 (nodes,) indices into `OPCODES`.
        columns: float32 (nodes, 140) rows of `node_feat`, as scaled signed logs.
        edge_index: (2, edges) all edges from producer to consumer, and then all of them reversed.
        configurable_positions: The positions in `ids` of the nodes that a config sets.
    """

    ids: np.ndarray
    opcode: np.ndarray
    columns: np.ndarray
    edge_index: np.ndarray
    configurable_positions: np.ndarray

    @classmethod
    def around(cls, graph: Graph, configurable_ids: np.ndarray, hops: int | None) -> Self:
        """Prune a graph to the surroundings of its configurable nodes.

        Args:
            graph: A graph of either kind, of which only the program is read.
            configurable_ids: The ids of the nodes that a config sets.
            hops: How many edges to follow from those, or None to keep every node.

        Returns:
            The nodes that are kept.
        """
        program = graph.program
        if hops is None:
            ids, edge_index, position = prune(program, np.arange(len(program)), 0)
        else:
            ids, edge_index, position = prune(program, configurable_ids, hops)
        return cls(
            ids=ids,
            opcode=program.node_opcode[ids].astype(np.int64),
            columns=_log_scale(program.node_feat[ids]),
            edge_index=np.hstack([edge_index, edge_index[::-1]]),
            configurable_positions=position[configurable_ids],
        )

    def x(self, num_configs: int) -> np.ndarray:
        """Start the feature matrices of some configs.

        Args:
            num_configs: How many copies to make.

        Returns:
            float32 (configs, nodes, `FEATURE_NAMES`), which is 0 in the columns that a config fills.
        """
        x = np.zeros((num_configs, len(self.ids), len(FEATURE_NAMES)), dtype=np.float32)
        x[:, np.arange(len(self.ids)), self.opcode] = 1
        x[:, :, _NODE_PART] = self.columns
        return x


@dataclass(frozen=True)
class LayoutNodes:
    """A pruned layout graph. Its configs stay one small integer for each knob until `x` expands some of them.

    Attributes:
        nodes: The nodes near the configurable ones.
        knobs: The options and the configs.
        sizes: float32 (choices, 3 tensors * 2) the scaled sizes of the two most minor dimensions of each tensor, or 0
            where its layout is left to the compiler.
    """

    nodes: Nodes
    knobs: Knobs
    sizes: np.ndarray

    @classmethod
    def of(cls, graph: LayoutGraph, hops: int | None) -> Self:
        """Compute a graph's features.

        Args:
            graph: The program and its configs.
            hops: How many edges to follow from the configurable nodes, or None to keep every node.

        Returns:
            The features of all its configs.
        """
        program = graph.program
        knobs = graph.knobs
        holders = tensor_nodes(program, knobs.node_ids)[knobs.choice_owners, :, None]  # (choices, 3, 1)
        layouts = knobs.slots.reshape(-1, len(TENSORS), MAX_RANK)
        minor_axes = layouts[:, :, : len(_SIZED_POSITIONS)].astype(np.int64)  # (choices, 3, 2)
        is_forced = (holders >= 0) & (minor_axes >= 0)
        sizes = program.node_feat[holders, columns.SHAPE.start + minor_axes] * is_forced
        sizes = _log_scale(sizes).reshape(-1, len(TENSORS) * len(_SIZED_POSITIONS))
        return cls(Nodes.around(graph, knobs.node_ids, hops), knobs, sizes)

    def x(self, rows: np.ndarray) -> np.ndarray:
        """Build the feature matrices of some configs.

        Args:
            rows: The indices of the configs.

        Returns:
            float32 (configs, nodes, `FEATURE_NAMES`), with each config's layouts on its configurable nodes.
        """
        choices = self.knobs.choices(self.knobs.options[rows])  # (configs, configurable nodes)
        is_configurable = np.ones(choices.shape, np.float32)
        one_hot_slots = self.knobs.slots[choices][..., None] == np.arange(MAX_RANK)
        one_hot_slots = one_hot_slots.reshape(*choices.shape, LAYOUT_SLOTS * MAX_RANK)
        layout_columns = np.dstack([is_configurable, one_hot_slots, self.sizes[choices]])
        x = self.nodes.x(len(rows))
        x[:, self.nodes.configurable_positions, _LAYOUT_PART] = layout_columns
        return x


@dataclass(frozen=True)
class TileNodes:
    """A tile graph. A config applies to the whole kernel, so nothing is pruned, and every node gets its bounds.

    Attributes:
        nodes: All the kernel's nodes.
        bounds: float32 (configs, 24) `config_feat`, as scaled signed logs.
    """

    nodes: Nodes
    bounds: np.ndarray

    @classmethod
    def of(cls, graph: TileGraph, hops: int | None) -> Self:
        """Compute a graph's features.

        Args:
            graph: The kernel and its configs.
            hops: Ignored. A `FeatureSet` passes the same arguments for both kinds.

        Returns:
            The features of all its configs.
        """
        return cls(Nodes.around(graph, np.arange(graph.num_nodes), None), _log_scale(graph.config_feat))

    def x(self, rows: np.ndarray) -> np.ndarray:
        """Build the feature matrices of some configs.

        Args:
            rows: The indices of the configs.

        Returns:
            float32 (configs, nodes, `FEATURE_NAMES`), with each config's bounds on every node.
        """
        x = self.nodes.x(len(rows))
        x[:, :, _TILE_PART] = self.bounds[rows, None]
        return x
