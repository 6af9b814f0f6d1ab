"""Weisfeiler-Lehman colour refinement, which finds the nodes that have the same embedding under every config.

Nodes with the same input features start with the same **colour**. In each round, two nodes keep a common colour only
if they have the same multiset of (relation, neighbour's colour)::

    colour'_i = hash(colour_i, {(relation_ji, colour_j) for j in N(i)})

Message passing cannot tell apart two nodes that have one colour after k rounds, so after k layers it is enough to
compute one of them.

References:
    Weisfeiler and Leman, "The reduction of a graph to canonical form and the algebra which appears therein", 1968.

    Morris et al., "Weisfeiler and Leman Go Neural: Higher-order Graph Neural Networks", AAAI 2019, arXiv:1810.02244.
"""

import functools
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from tpugraphs._base.arrays import concat_ranges, group_by_key, scramble_keys, segment_starts
from tpugraphs.graph.sharing.dependencies import DependencySet, DependencyTable, KnobPartitions


@dataclass(frozen=True)
class Colouring:
    """The colours of the nodes at the input, or after one layer.

    Attributes:
        of_node: (nodes,) each node's colour. After the last layer, only the output nodes have one.
        representatives: (colours,) a node of each colour.
        dependency_set: (colours,) the id of each colour's dependency set, as in `ColourRefinement.set_ids`.
    """

    of_node: np.ndarray
    representatives: np.ndarray
    dependency_set: np.ndarray


@dataclass(frozen=True)
class ColourMessages:
    """The messages that a node of each colour receives in one layer, for one colour after another.

    Messages with the same relation from senders of the same colour are merged into one.

    Attributes:
        counts: (colours,) the number of messages to each colour. Its first is the self-loop.
        senders: (messages,) the sender's colour before the layer.
        relations: (messages,) 0 for the self-loop, and otherwise the edge's type plus 1.
        weights: (messages,) weights for a mean: those of one receiver and relation add up to 1.
        repeats: (messages,) the number of edges that were merged into each message.
    """

    counts: np.ndarray
    senders: np.ndarray
    relations: np.ndarray
    weights: np.ndarray
    repeats: np.ndarray


@dataclass(frozen=True)
class ColourRefinement:
    """A graph's colouring at the input and after each layer. It does not depend on which configs are scored.

    The graph's first nodes are the **output nodes**, whose last embeddings are wanted. At the input, their colours
    come first. Start with `of`, and add layers with `refine`.

    Attributes:
        partitions: The knob partitions that the dependency sets refer to.
        set_ids: The id of each dependency set of any layer, in the order of the ids.
        num_outputs: The number of output nodes.
        colourings: The colouring at the input, and then after each layer.
        messages: The messages of each layer.
        num_relations: The number of edge types, plus 1 for the self-loop.
    """

    partitions: KnobPartitions
    set_ids: dict[DependencySet, int]
    num_outputs: int
    colourings: list[Colouring]
    messages: list[ColourMessages]
    num_relations: int = 1

    @classmethod
    def of(
        cls, keys: np.ndarray, reads: np.ndarray, partitions: KnobPartitions, others: np.ndarray | None = None
    ) -> Self:
        """Colour the nodes by their input features.

        Args:
            keys: (outputs,) a key for each output node. Nodes with equal keys must have the same input embedding
                under each config.
            reads: (outputs, any) the knob partitions that each output node's input embedding depends on, padded with
                `NO_PARTITION`.
            partitions: The registry of those partitions.
            others: The keys of further nodes, which follow the output nodes and read no knob.

        Returns:
            A refinement with no layers.
        """
        if others is None:
            others = keys[:0]
        output_representatives, output_colours = group_by_key(keys)
        other_representatives, other_colours = group_by_key(others)

        simplify = functools.cache(partitions.dependency_set)
        sets = [simplify(DependencySet(row)) for row in reads[output_representatives].tolist()]
        sets += [DependencySet()] * len(other_representatives)
        set_ids: dict[DependencySet, int] = {}
        colouring = Colouring(
            of_node=np.concatenate([output_colours, len(output_representatives) + other_colours]),
            representatives=np.concatenate([output_representatives, len(keys) + other_representatives]),
            dependency_set=_register(sets, set_ids),
        )
        return cls(partitions, set_ids, len(keys), [colouring], [])

    def refine(
        self, layers: int, edge_index: np.ndarray, edge_type: np.ndarray | None = None, num_edge_types: int = 1
    ) -> Self:
        """Run one round of refinement for each layer, starting from the input colouring.

        Args:
            layers: The number of layers of message passing.
            edge_index: (2, edges) sources and targets, as in PyG.
            edge_type: (edges,) the type of each edge, from 0. Default: all 0.
            num_edge_types: The number of possible types.

        Returns:
            A new refinement, with `layers + 1` colourings.
        """
        nodes = np.arange(len(self.colourings[0].of_node))
        relations = np.ones_like(edge_index[0]) if edge_type is None else edge_type + 1
        self_loops = [nodes, nodes, np.zeros_like(nodes)]
        edges = np.concatenate([self_loops, [*edge_index, relations]], axis=1)
        edges = edges[:, edges[1].argsort(kind="stable")]

        refined = replace(
            self,
            set_ids=dict(self.set_ids),
            colourings=self.colourings[:1],
            messages=[],
            num_relations=num_edge_types + 1,
        )
        for layer in range(layers):
            is_last = layer == layers - 1
            refined._add_round(edges, self.num_outputs if is_last else len(nodes))
        return refined

    @cached_property
    def dependency_table(self) -> DependencyTable:
        """The dependency sets of all layers, as arrays."""
        return DependencyTable.of(self.set_ids, self.partitions)

    def _add_round(self, edges: np.ndarray, num_nodes: int) -> None:
        """Append the colouring of the first `num_nodes` nodes after one more layer, and that layer's messages.

        Args:
            edges: (3, edges) senders, receivers and relations, with self-loops, sorted by receiver.
            num_nodes: How many nodes need a new colour.
        """
        previous = self.colourings[-1]
        senders, receivers, relations = edges
        degrees = np.bincount(receivers)[:num_nodes]
        first_edges = segment_starts(degrees)

        # An edge's label is its (relation, sender's colour). The sum of the labels' hashes is a hash of their multiset.
        labels = previous.of_node[senders] + relations * len(previous.representatives)
        labels = labels[: degrees.sum()]
        representatives, colours = group_by_key(np.add.reduceat(scramble_keys(labels), first_edges))

        their_edges = concat_ranges(first_edges[representatives], degrees[representatives])
        messages = self._merge_messages(labels[their_edges], degrees[representatives])
        set_ids = _register(self._next_dependency_sets(messages), self.set_ids)
        self.colourings.append(Colouring(colours, representatives, set_ids))
        self.messages.append(messages)

    def _merge_messages(self, labels: np.ndarray, degrees: np.ndarray) -> ColourMessages:
        """Merge the equal labels among the `degrees[colour]` edges into each new colour's representative."""
        num_senders = len(self.colourings[-1].representatives)
        receivers = np.repeat(np.arange(len(degrees)), degrees)
        codes, repeats = np.unique(receivers * self.num_relations * num_senders + labels, return_counts=True)
        # A group is one (receiver, relation), over which a mean is taken.
        groups, senders = np.divmod(codes, num_senders)
        group_sizes = np.bincount(groups, repeats)
        return ColourMessages(
            counts=np.bincount(groups // self.num_relations),
            senders=senders,
            relations=groups % self.num_relations,
            weights=(repeats / group_sizes[groups]).astype(np.float32),
            repeats=repeats.astype(np.int32),
        )

    def _next_dependency_sets(self, messages: ColourMessages) -> list[DependencySet]:
        """Return the dependency set of each new colour, which is the union of those of its senders."""
        sets = list(self.set_ids)
        sender_set_ids = self.colourings[-1].dependency_set[messages.senders].tolist()

        @functools.cache
        def union(set_ids: frozenset[int]) -> DependencySet:
            return self.partitions.dependency_set(DependencySet().union(*[sets[set_id] for set_id in set_ids]))

        offsets = [0, *np.cumsum(messages.counts).tolist()]
        return [union(frozenset(sender_set_ids[start:stop])) for start, stop in pairwise(offsets)]


def _register(sets: list[DependencySet], set_ids: dict[DependencySet, int]) -> np.ndarray:
    """Return the id of each set, adding those that are new to `set_ids`."""
    return np.array([set_ids.setdefault(members, len(set_ids)) for members in sets], dtype=np.int64)
