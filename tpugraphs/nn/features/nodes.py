"""What `sage` and users' own networks read: a pruned graph's scaled columns, and the configs to write onto its nodes.

Stored weights depend on these columns, so their order and their meaning never change.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.arrays import signed_log
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK, NODE_COLUMNS
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import TENSORS
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.operands import tensor_nodes
from tpugraphs.nn.features.pruning import prune

_SIZED_PLACES = ("minor", "second_minor")
_BOUNDS = (*range(MAX_RANK), "sum", "product")

_OPCODE_NAMES = [f"opcode_{opcode}" for opcode in OPCODES]
_LAYOUT_NAMES = [
    "configurable",
    *(f"{tensor}_layout_{place}_is_{axis}" for tensor in TENSORS for place, axis in np.ndindex(MAX_RANK, MAX_RANK)),
    *(f"{tensor}_{place}_size" for tensor in TENSORS for place in _SIZED_PLACES),
]
_TILE_NAMES = [f"{tensor}_bounds_{bound}" for tensor in ("kernel", "output", "input") for bound in _BOUNDS]
FEATURE_NAMES = (*_OPCODE_NAMES, *NODE_COLUMNS, *_LAYOUT_NAMES, *_TILE_NAMES)

_NODE = slice(len(_OPCODE_NAMES), len(_OPCODE_NAMES) + len(NODE_COLUMNS))
_LAYOUT = slice(_NODE.stop, _NODE.stop + len(_LAYOUT_NAMES))
_TILE = slice(_LAYOUT.stop, None)


def _scaled(values: np.ndarray) -> np.ndarray:
    return (signed_log(values) / 2).astype(np.float32)


@dataclass(frozen=True)
class Nodes:
    ids: np.ndarray  # in the whole graph
    opcode: np.ndarray
    columns: np.ndarray  # (nodes, 140), scaled
    edge_index: np.ndarray  # (2, edges): from producer to consumer, and then all of them the other way
    seeds: np.ndarray  # the configurable nodes, as numbered here

    @classmethod
    def around(cls, graph: Graph, seeds: np.ndarray, hops: int | None) -> Self:
        program = graph.program
        ids, edges, numbers = prune(program, np.arange(len(program)) if hops is None else seeds, hops or 0)
        opcode = program.node_opcode[ids].astype(np.int64)
        return cls(ids, opcode, _scaled(program.node_feat[ids]), np.hstack([edges, edges[::-1]]), numbers[seeds])

    def x(self, configs: int) -> np.ndarray:
        """(configs, nodes, features), with nothing yet in the configs' columns."""
        x = np.zeros((configs, len(self.ids), len(FEATURE_NAMES)), dtype=np.float32)
        x[:, np.arange(len(self.ids)), self.opcode] = 1
        x[:, :, _NODE] = self.columns
        return x


@dataclass(frozen=True)
class LayoutNodes:
    """The configs stay one small integer for each knob."""

    nodes: Nodes
    knobs: Knobs
    sizes: np.ndarray  # (choices, 3 tensors * 2 places), scaled; 0 where the layout is left to the compiler

    @classmethod
    def of(cls, graph: LayoutGraph, hops: int | None) -> Self:
        program, knobs = graph.program, graph.knobs
        holders = tensor_nodes(program, knobs.node_ids)[knobs.choice_owners, :, None]
        axes = knobs.slots.reshape(-1, len(TENSORS), MAX_RANK)[:, :, : len(_SIZED_PLACES)].astype(np.int64)
        sizes = program.node_feat[holders, columns.SHAPE.start + axes] * ((holders >= 0) & (axes >= 0))
        sizes = _scaled(sizes).reshape(-1, len(TENSORS) * len(_SIZED_PLACES))
        nodes = Nodes.around(graph, knobs.node_ids, hops)
        return cls(nodes, knobs, sizes)

    def x(self, rows: np.ndarray) -> np.ndarray:
        choices = self.knobs.choices(self.knobs.options[rows])
        one_hot = self.knobs.slots[choices][..., None] == np.arange(MAX_RANK)
        one_hot = one_hot.reshape(*choices.shape, self.knobs.slots.shape[1] * MAX_RANK)
        x = self.nodes.x(len(rows))
        x[:, self.nodes.seeds, _LAYOUT] = np.dstack([np.ones(choices.shape, np.float32), one_hot, self.sizes[choices]])
        return x


@dataclass(frozen=True)
class TileNodes:
    """A tile config is the whole kernel's, so nothing is pruned, and every node has it."""

    nodes: Nodes
    bounds: np.ndarray  # (configs, 24), scaled

    @classmethod
    def of(cls, graph: TileGraph, hops: int | None) -> Self:
        return cls(Nodes.around(graph, np.arange(graph.num_nodes), None), _scaled(graph.config_feat))

    def x(self, rows: np.ndarray) -> np.ndarray:
        x = self.nodes.x(len(rows))
        x[:, :, _TILE] = self.bounds[rows, None]
        return x
