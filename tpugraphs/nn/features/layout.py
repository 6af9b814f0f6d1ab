"""What the layout network reads of a graph, and its distinct states under some configs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import distinct_rows, numbered, row_keys, signed_log
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import KERNEL
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.revisions import flow_and_pricing
from tpugraphs.analytical.target import V3, Target
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.graph.program import Program
from tpugraphs.graph.sharing.colours import Classes
from tpugraphs.graph.sharing.states import States, states_of
from tpugraphs.nn.features.layout_inputs import SiteFeatures, site_facts, situation_inputs
from tpugraphs.nn.features.search_prior import Popularity, SearchPrior
from tpugraphs.nn.features.user_columns import no_columns

# How an edge's source stands to its target. A kernel is a product's second operand.
OPERAND, KERNEL_OPERAND, CONSUMER = range(EDGE_TYPES := 3)
# In one layer, of a graph whose states are kept between the steps of training.
_STATES_KEPT = 100_000


@dataclass(frozen=True)
class Neighbourhood:
    """The sites, and then the other nodes within one hop of a configurable one."""

    ids: np.ndarray  # in the program
    kind: np.ndarray  # of each node. Nodes of one **kind** have the same opcode and columns
    opcode: np.ndarray  # of each kind
    columns: np.ndarray  # (kinds, 140), as signed logs
    edge_index: np.ndarray  # (2, edges): sources and targets
    edge_type: np.ndarray

    @classmethod
    def of(cls, program: Program, analysis: ProgramAnalysis) -> Self:
        sites = analysis.site_nodes
        consumers, producers = program.edge_index.T
        near = np.zeros(len(program), dtype=bool)
        near[sites[: analysis.configurable]] = True
        touching = np.flatnonzero(near[consumers] | near[producers])
        near[consumers[touching]] = near[producers[touching]] = True
        # A tuple only gathers results, and would make each of them a neighbour of all the others.
        near &= program.node_opcode != OPCODE_IDS["tuple"]
        near[sites] = False
        nodes = np.concatenate([sites, np.flatnonzero(near)])
        numbers, kernels = np.full(len(program), -1), np.full(len(nodes), -1)
        numbers[nodes], kernels[: len(sites)] = np.arange(len(nodes)), analysis.matmuls.holders[:, KERNEL]

        inside = np.flatnonzero((numbers[consumers] >= 0) & (numbers[producers] >= 0))
        readers, read = numbers[consumers[inside]], numbers[producers[inside]]
        forward = np.where(kernels[readers] == producers[inside], KERNEL_OPERAND, OPERAND)
        edge_index = np.concatenate([[read, readers], [readers, read]], axis=1)
        raw = program.node_feat[nodes]
        # With its parameter's number, no layer of a network would be like another.
        raw[:, columns.PARAMETER_NUMBER] = 0
        examples, kind = numbered(row_keys(program.node_opcode[nodes], raw))
        opcode, edge_type = program.node_opcode[nodes[examples]], np.append(forward, np.full_like(read, CONSUMER))
        return cls(nodes, kind, opcode.astype(np.int64), signed_log(raw[examples]) / 4, edge_index, edge_type)


@dataclass(frozen=True)
class SiteStates:
    """Shared states, with what the network is told of the first ones. Those of the sites come before the others."""

    shared: States
    choice: np.ndarray  # of the sites' alone
    inputs: np.ndarray  # likewise
    costs: np.ndarray  # likewise


@dataclass
class GraphCache:
    """What is worked out once for a graph, and is small. The cache hands it on from one step to the next."""

    classes: dict[int, Classes] = field(default_factory=dict)  # by the number of layers
    popularity: Popularity | None = None
    likeness: np.ndarray | None = None


@dataclass(frozen=True)
class LayoutFeatures:
    pricing: Pricing
    nodes: Neighbourhood
    site_nodes: np.ndarray  # (sites,): their ids in the program
    facts: np.ndarray  # (sites, inputs that no config bears on)
    own: np.ndarray = field(default_factory=no_columns)  # (nodes, the user's columns)
    lasting: GraphCache = field(default_factory=GraphCache)

    @classmethod
    def of(cls, graph: LayoutGraph, target: Target = V3) -> Self:
        analysis, pricing = flow_and_pricing(graph, target)
        return cls(
            pricing, Neighbourhood.of(graph.program, analysis), analysis.site_nodes, site_facts(graph.program, analysis)
        )

    @property
    def node_ids(self) -> np.ndarray:
        return self.nodes.ids

    @property
    def likeness(self) -> np.ndarray:
        """For each node, a number that it shares with those of its kind that have its `own` columns too."""
        if self.lasting.likeness is None:
            kind = self.nodes.kind
            self.lasting.likeness = row_keys(kind, distinct_rows(self.own)[1]) if self.own.size else kind
        return self.lasting.likeness

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """One site of each likeness, and which of those each site is like."""
        return numbered(self.likeness[: len(self.site_nodes)])

    @property
    def options(self) -> np.ndarray:
        return self.pricing.choices.knobs.options

    @property
    def popularity(self) -> Popularity:
        """With its own configs for the candidates."""
        choices = self.pricing.choices
        self.lasting.popularity = self.lasting.popularity or Popularity.of(SearchPrior(choices.knobs), choices)
        return self.lasting.popularity

    def classes(self, layers: int) -> Classes:
        if layers not in self.lasting.classes:
            nodes, (sites, others) = self.nodes, np.split(self.likeness, [len(self.site_nodes)])
            first = self.pricing.classes(sites, self.facts, others=others)
            self.lasting.classes[layers] = first.after(layers, nodes.edge_index, nodes.edge_type, EDGE_TYPES)
        return self.lasting.classes[layers]

    def states(self, rows: np.ndarray, layers: int, most: float = np.inf) -> Iterator[SiteStates]:
        """Under these configs, in the parts that `states_of` makes."""
        pricing, by_knob = self.pricing, self.pricing.choices.by_knob(self.options[rows])
        for shared in states_of(self.classes(layers), by_knob, most):
            at_sites = slice(np.count_nonzero(shared.node < len(self.site_nodes)))
            site, config = shared.node[at_sites], shared.config[at_sites]
            seen = SiteFeatures(pricing, pricing.situations(site, config, by_knob))
            choice, inputs = pricing.choices.made(site, config, by_knob), situation_inputs(seen, self.facts)
            yield SiteStates(shared, choice, inputs, seen.costs)

    def training_states(self, rows: np.ndarray, layers: int) -> tuple[SiteStates, np.ndarray]:
        """The states, and the bins that these configs pay. For much of a graph, all its states are found, and kept."""
        configs = len(self.options)
        if 4 * len(rows) >= configs and layers not in self._kept:
            first = next(self.states(np.arange(configs), layers, _STATES_KEPT))
            whole = first.shared.bins.paid.shape[1] == configs
            self._kept[layers] = first if whole and first.shared.most_in_a_layer <= _STATES_KEPT else None
        if states := self._kept.get(layers):
            return states, states.shared.bins.paid.take(rows, axis=1)
        (states,) = self.states(rows, layers)
        return states, states.shared.bins.paid

    @cached_property
    def _kept(self) -> dict[int, SiteStates | None]:
        return {}
