"""What the layout network reads of a graph, before any config is chosen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.arrays import numbered, row_keys
from tpugraphs.features.examples import Remembering
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.graph.program import Program
from tpugraphs.physics.layout.flow import Flow
from tpugraphs.physics.layout.pricing import LayoutPhysics
from tpugraphs.physics.layout.products import KERNEL
from tpugraphs.physics.layout.sites import Sites
from tpugraphs.physics.layout.tensors import DIMENSIONS, UNFORCED

# How a message's sender stands to its receiver. A kernel is a product's second operand.
SELF, OPERAND, KERNEL_OPERAND, CONSUMER = range(RELATIONS := 4)


@dataclass(frozen=True)
class Neighbourhood:
    """The sites, and then the other nodes within one hop of a configurable one."""

    kind: np.ndarray  # of each node. Nodes of one **kind** have the same opcode and columns
    opcode: np.ndarray  # of each kind
    columns: np.ndarray  # (kinds, 140), as signed logs
    edges: np.ndarray  # (3, edges): receiver, sender and relation, by receiver

    @classmethod
    def of(cls, program: Program, flow: Flow) -> Self:
        sites = flow.site_nodes
        consumers, producers = program.edge_index.T
        near = np.zeros(len(program), dtype=bool)
        near[sites[: flow.configurable]] = True
        touching = np.flatnonzero(near[consumers] | near[producers])
        near[consumers[touching]] = near[producers[touching]] = True
        # A tuple only gathers results, and would make each of them a neighbour of all the others.
        near &= program.node_opcode != OPCODE_IDS["tuple"]
        near[sites] = False
        nodes = np.concatenate([sites, np.flatnonzero(near)])
        numbers, kernels = np.full(len(program), -1), np.full(len(nodes), -1)
        numbers[nodes], kernels[: len(sites)] = np.arange(len(nodes)), flow.products.holders[:, KERNEL]

        inside = np.flatnonzero((numbers[consumers] >= 0) & (numbers[producers] >= 0))
        readers, read = numbers[consumers[inside]], numbers[producers[inside]]
        own = np.arange(len(nodes))
        edges = np.concatenate(
            [
                [own, own, np.full_like(own, SELF)],
                [readers, read, np.where(kernels[readers] == producers[inside], KERNEL_OPERAND, OPERAND)],
                [read, readers, np.full_like(read, CONSUMER)],
            ],
            axis=1,
        )
        raw = program.node_feat[nodes]
        # With its parameter's number, no layer of a network would be like another.
        raw[:, columns.PARAMETER_NUMBER] = 0
        examples, kind = numbered(row_keys(program.node_opcode[nodes], raw))
        scaled = np.copysign(np.log1p(np.abs(raw[examples])), raw[examples]) / 4
        opcode = program.node_opcode[nodes[examples]].astype(np.int64)
        return cls(kind, opcode, scaled, edges[:, edges[0].argsort(kind="stable")])


@dataclass(frozen=True)
class LayoutFeatures(Remembering):
    """After the sites comes one more, which stands for a missing leader. Nothing is ever forced on it."""

    sites: Sites
    nodes: Neighbourhood
    site_nodes: np.ndarray  # (sites,): their ids in the program
    depth: np.ndarray  # (sites,): how many loops each lies in, beyond those that hold most of the work
    dimensions: np.ndarray  # (tensors, 6): the tensor's own number for each dimension of its region
    knob: np.ndarray  # (sites + 1,). Sites that never change share a last knob, of one option
    option_counts: np.ndarray  # (knobs + 1,)
    choice_starts: np.ndarray  # (sites + 1,)
    cells: np.ndarray  # (choices, 3): what each choice forces
    knobs: Knobs

    @classmethod
    def of(cls, graph: LayoutGraph) -> Self:
        physics, knobs = LayoutPhysics.of(graph), graph.knobs
        flow, others = physics.flow, len(physics.sites) + 1 - len(knobs.node_ids)
        depth, holders = flow.nesting.depth[flow.site_nodes], flow.products.holders.ravel()
        return cls(
            sites=physics.sites,
            nodes=Neighbourhood.of(graph.program, flow),
            site_nodes=flow.site_nodes,
            depth=depth - np.bincount(depth, flow.products.flops, 1).argmax(),
            dimensions=flow.regions.by_region(holders, np.tile(DIMENSIONS.astype(np.int8), (len(holders), 1))),
            knob=np.append(knobs.knob_of_node, np.full(others, -1)) % (len(knobs) + 1),
            option_counts=np.append(knobs.option_counts, 1),
            choice_starts=np.append(knobs.choice_starts, len(knobs.slots) + np.arange(others)),
            cells=np.vstack([physics.choice_cells(), np.full((others, 3), UNFORCED)]),
            knobs=knobs,
        )

    def by_knob(self, rows: np.ndarray | slice) -> np.ndarray:
        """These configs' options as (knobs + 1, configs)."""
        options = self.knobs.options[rows]
        by_knob = np.zeros((len(self.option_counts), len(options)), dtype=options.dtype)
        by_knob[:-1] = options.T
        return by_knob

    @cached_property
    def choice_sites(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.knob)), self.option_counts[self.knob])

    @cached_property
    def choice_options(self) -> np.ndarray:
        return np.arange(len(self.cells)) - self.choice_starts[self.choice_sites]
