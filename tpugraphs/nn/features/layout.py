"""What the layout network reads of a graph, and its states (distinct node embeddings) under some configs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import distinct_rows, group_by_key, row_keys, signed_log
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import KERNEL
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.revisions import analyse_and_price
from tpugraphs.analytical.target import V3, Target
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.graph.program import Program
from tpugraphs.graph.sharing.colours import ColourRefinement
from tpugraphs.graph.sharing.states import States, states_of
from tpugraphs.nn.features.layout_inputs import SiteFeatures, situation_inputs, static_site_inputs
from tpugraphs.nn.features.search_prior import Popularity, SearchPrior
from tpugraphs.nn.features.user_columns import no_columns

# The types of edge, by what the source is to the target. A kernel is the second operand of a matmul or convolution.
OPERAND = 0
KERNEL_OPERAND = 1
CONSUMER = 2
EDGE_TYPES = 3

# Training keeps a graph's states from step to step only if there are at most this many in a layer.
_STATES_KEPT = 100_000


@dataclass(frozen=True)
class Neighbourhood:
    """The subgraph that the layout network runs on: the sites, then all other nodes next to a configurable one.

    A node's **signature** is its opcode and its columns. Repeated layers have few signatures, so each is stored once.

    Attributes:
        ids: (nodes,) their ids in the program.
        signature: (nodes,) each node's row of `opcode` and `columns`.
        opcode: int64 (signatures,) indices into `OPCODES`.
        columns: (signatures, 140) rows of `node_feat`, as scaled signed logs.
        edge_index: (2, edges) sources and targets, as positions in `ids`. Each edge is there in both directions.
        edge_type: (edges,) `OPERAND`, `KERNEL_OPERAND` or `CONSUMER`.
    """

    ids: np.ndarray
    signature: np.ndarray
    opcode: np.ndarray
    columns: np.ndarray
    edge_index: np.ndarray
    edge_type: np.ndarray

    @classmethod
    def of(cls, program: Program, analysis: ProgramAnalysis) -> Self:
        """Cut the subgraph out of a program.

        Args:
            program: The whole program.
            analysis: The analytical model's analysis of it, which says which nodes are sites.

        Returns:
            The subgraph, whose first nodes are the sites in the order of `analysis`.
        """
        ids = _sites_and_neighbours(program, analysis)
        edge_index, edge_type = _typed_edges(program, analysis, ids)

        node_feat = program.node_feat[ids]
        # With its parameters' numbers, no layer of a network would have the signatures of another.
        node_feat[:, columns.PARAMETER_NUMBER] = 0
        representatives, signatures = group_by_key(row_keys(program.node_opcode[ids], node_feat))
        opcode = program.node_opcode[ids[representatives]].astype(np.int64)
        return cls(ids, signatures, opcode, signed_log(node_feat[representatives]) / 4, edge_index, edge_type)


def _sites_and_neighbours(program: Program, analysis: ProgramAnalysis) -> np.ndarray:
    """Return the ids of the sites, followed by those of the other nodes within one hop of a configurable node."""
    sites = analysis.site_nodes
    consumers, producers = program.edge_index.T
    is_near = np.zeros(len(program), dtype=bool)
    is_near[sites[: analysis.num_configurable]] = True
    touching = np.flatnonzero(is_near[consumers] | is_near[producers])
    is_near[consumers[touching]] = True
    is_near[producers[touching]] = True
    # A tuple only gathers results, and would let each of them reach all the others.
    is_near &= program.node_opcode != OPCODE_IDS["tuple"]
    is_near[sites] = False
    return np.concatenate([sites, np.flatnonzero(is_near)])


def _typed_edges(program: Program, analysis: ProgramAnalysis, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `edge_index` and `edge_type` among these nodes: from producers to consumers, and then back."""
    position = np.full(len(program), -1)
    position[ids] = np.arange(len(ids))
    kernel_id = np.full(len(ids), -1)
    kernel_id[: len(analysis.site_nodes)] = analysis.matmuls.holders[:, KERNEL]

    consumer_ids, producer_ids = program.edge_index.T
    inside = np.flatnonzero((position[consumer_ids] >= 0) & (position[producer_ids] >= 0))
    consumers = position[consumer_ids[inside]]
    producers = position[producer_ids[inside]]
    edge_index = np.concatenate([[producers, consumers], [consumers, producers]], axis=1)
    forward_types = np.where(kernel_id[consumers] == producer_ids[inside], KERNEL_OPERAND, OPERAND)
    return edge_index, np.append(forward_types, np.full_like(producers, CONSUMER))


@dataclass(frozen=True)
class SiteStates:
    """One batch for the layout network: the states under some configs, and the inputs that depend on a config.

    Only sites have such inputs. Their input states come before those of the other nodes.

    Attributes:
        shared: The states of all nodes, and the blocks that connect them.
        choice: (sites' input states,) the site's choice, as a row of `Popularity`'s arrays.
        inputs: float32 (sites' input states, `INPUTS`) the named inputs.
        costs: float32 (sites' input states, `COSTS`) the costs to weigh, as shares of the default config's time.
    """

    shared: States
    choice: np.ndarray
    inputs: np.ndarray
    costs: np.ndarray


@dataclass
class GraphCache:
    """Small results that are computed once for a graph. They stay in memory even if its arrays are mapped anew.

    Attributes:
        refinements: The colour refinement, by the number of layers.
        popularity: The search prior's inputs.
        node_keys: See `LayoutFeatures.node_keys`.
    """

    refinements: dict[int, ColourRefinement] = field(default_factory=dict)
    popularity: Popularity | None = None
    node_keys: np.ndarray | None = None


@dataclass(frozen=True)
class LayoutFeatures:
    """All that the layout network reads of a graph. Configs stay compact until `states` expands some of them.

    Attributes:
        pricing: The analytical model's tables, which also hold the knobs and the configs.
        nodes: The subgraph that messages pass over.
        site_nodes: (sites,) the sites' ids in the program.
        static_inputs: float32 (sites, `STATIC_INPUTS`) the inputs that no config affects.
        user_columns: (nodes, columns) the user's `node_features` for the subgraph's nodes, or an empty array.
        graph_cache: What has been worked out from the other fields.
    """

    pricing: Pricing
    nodes: Neighbourhood
    site_nodes: np.ndarray
    static_inputs: np.ndarray
    user_columns: np.ndarray = field(default_factory=no_columns)
    graph_cache: GraphCache = field(default_factory=GraphCache)

    @classmethod
    def of(cls, graph: LayoutGraph, target: Target = V3) -> Self:
        """Compute a graph's features.

        Args:
            graph: The program and its configs.
            target: The chip, and the revision of the analytical model.

        Returns:
            The features, without the user's columns.
        """
        analysis, pricing = analyse_and_price(graph, target)
        nodes = Neighbourhood.of(graph.program, analysis)
        return cls(pricing, nodes, analysis.site_nodes, static_site_inputs(graph.program, analysis))

    @property
    def node_ids(self) -> np.ndarray:
        """The ids in the program of the nodes that the network reads."""
        return self.nodes.ids

    @property
    def node_keys(self) -> np.ndarray:
        """A key for each node, which is equal for nodes with the same signature and the same user's columns."""
        if self.graph_cache.node_keys is None:
            keys = self.nodes.signature
            if self.user_columns.size:
                _, user_rows = distinct_rows(self.user_columns)
                keys = row_keys(keys, user_rows)
            self.graph_cache.node_keys = keys
        return self.graph_cache.node_keys

    @cached_property
    def distinct_sites(self) -> tuple[np.ndarray, np.ndarray]:
        """The sites that the gate can tell apart: one site for each key, and each site's position among those."""
        return group_by_key(self.node_keys[: len(self.site_nodes)])

    @property
    def options(self) -> np.ndarray:
        """The configs, as (configs, knobs)."""
        return self.pricing.choices.knobs.options

    @property
    def popularity(self) -> Popularity:
        """The search prior's inputs, with these features' configs as the search's candidates."""
        if self.graph_cache.popularity is None:
            choices = self.pricing.choices
            self.graph_cache.popularity = Popularity.of(SearchPrior(choices.knobs), choices)
        return self.graph_cache.popularity

    def refinement(self, layers: int) -> ColourRefinement:
        """Run colour refinement on the subgraph, or return its result from an earlier call.

        Args:
            layers: The network's number of layers.

        Returns:
            The colourings, with the sites as the output nodes.
        """
        refinements = self.graph_cache.refinements
        if layers not in refinements:
            site_keys, other_keys = np.split(self.node_keys, [len(self.site_nodes)])
            at_input = self.pricing.classes(site_keys, self.static_inputs, others=other_keys)
            refinements[layers] = at_input.refine(layers, self.nodes.edge_index, self.nodes.edge_type, EDGE_TYPES)
        return refinements[layers]

    def states(self, rows: np.ndarray, layers: int, max_states: float = np.inf) -> Iterator[SiteStates]:
        """Expand some configs into batches for the network.

        Args:
            rows: The configs, as rows of `options`.
            layers: The network's number of layers.
            max_states: The most states in one layer of a batch, as in `states_of`. By default there is one batch.

        Yields:
            A batch for each consecutive part of `rows`.
        """
        pricing = self.pricing
        by_knob = pricing.choices.by_knob(self.options[rows])
        for shared in states_of(self.refinement(layers), by_knob, max_states):
            num_site_states = np.count_nonzero(shared.node < len(self.site_nodes))
            sites = shared.node[:num_site_states]
            configs = shared.config[:num_site_states]
            site_features = SiteFeatures(pricing, pricing.situations(sites, configs, by_knob))
            yield SiteStates(
                shared=shared,
                choice=pricing.choices.lookup(sites, configs, by_knob),
                inputs=situation_inputs(site_features, self.static_inputs),
                costs=site_features.costs,
            )

    def training_states(self, rows: np.ndarray, layers: int) -> tuple[SiteStates, np.ndarray]:
        """Return the batch for one training step.

        If a step takes a quarter of the graph's configs or more, the states of all its configs are found once, and are
        reused by later steps unless they are too many.

        Args:
            rows: The step's configs, as rows of `options`.
            layers: The network's number of layers.

        Returns:
            A batch that covers these configs and perhaps more, and the columns of its `Bins.config_bins` for `rows`.
        """
        if 4 * len(rows) >= len(self.options) and layers not in self._kept_states:
            self._kept_states[layers] = self._states_of_all_configs(layers)
        kept = self._kept_states.get(layers)
        if kept is not None:
            return kept, kept.shared.bins.config_bins.take(rows, axis=1)
        (states,) = self.states(rows, layers)
        return states, states.shared.bins.config_bins

    def _states_of_all_configs(self, layers: int) -> SiteStates | None:
        """Return one batch of all the configs, or None if it would be too large to keep."""
        num_configs = len(self.options)
        first = next(self.states(np.arange(num_configs), layers, _STATES_KEPT))
        has_all_configs = first.shared.bins.config_bins.shape[1] == num_configs
        return first if has_all_configs and first.shared.max_per_layer <= _STATES_KEPT else None

    @cached_property
    def _kept_states(self) -> dict[int, SiteStates | None]:
        """The results of `_states_of_all_configs`, by the number of layers. They are freed with these features."""
        return {}
