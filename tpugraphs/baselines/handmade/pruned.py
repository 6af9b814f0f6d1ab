"""What the published models read: the raw columns of the nodes within one hop of a configurable node."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.features.pruning import prune
from tpugraphs.graph.graphs import LayoutGraph, TileGraph
from tpugraphs.graph.program import Program


def _squashed(values: np.ndarray) -> np.ndarray:
    return (np.sign(values) * np.log1p(np.abs(values)) / 2).astype(np.float32)


@dataclass(frozen=True)
class PrunedNodes:
    opcode: np.ndarray
    node_x: np.ndarray  # (nodes, 140)
    edge_index: np.ndarray  # (2, edges), both ways
    seeds: np.ndarray  # the configurable nodes, as numbered here

    @classmethod
    def around(cls, program: Program, seeds: np.ndarray) -> Self:
        nodes, edges, numbers = prune(program, seeds, hops=1)
        opcode = program.node_opcode[nodes].astype(np.int64)
        return cls(opcode, _squashed(program.node_feat[nodes]), np.c_[edges, edges[::-1]], numbers[seeds])


@dataclass(frozen=True)
class PrunedLayout:
    nodes: PrunedNodes
    slots: np.ndarray
    choice_starts: np.ndarray
    knob_of_node: np.ndarray
    options: np.ndarray

    @classmethod
    def of(cls, graph: LayoutGraph) -> Self:
        knobs = graph.knobs
        nodes = PrunedNodes.around(graph.program, knobs.node_ids)
        return cls(nodes, knobs.slots, knobs.choice_starts, knobs.knob_of_node, knobs.options)

    def choices(self, rows: np.ndarray) -> np.ndarray:
        """Rows of `slots`, as (configs, configurable nodes)."""
        return self.choice_starts + np.pad(self.options[rows], ((0, 0), (0, 1)))[:, self.knob_of_node]


@dataclass(frozen=True)
class PrunedTile:
    nodes: PrunedNodes
    config_x: np.ndarray

    @classmethod
    def of(cls, graph: TileGraph) -> Self:
        return cls(PrunedNodes.around(graph.program, np.arange(graph.num_nodes)), _squashed(graph.config_feat))
