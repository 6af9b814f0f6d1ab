"""Colour refinement: the nodes that have the same state as each other under every config, layer by layer."""

import functools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import mixed, numbered, spans, starts_of
from tpugraphs.graph.sharing.scopes import Facets, Scope, Scopes


@dataclass(frozen=True)
class Level:
    """The **classes** of like nodes at the input or after one layer."""

    of_node: np.ndarray
    examples: np.ndarray  # a node of each class
    scope: np.ndarray  # of each class, as numbered in `Classes.numbers`


@dataclass(frozen=True)
class Messages:
    """What each class hears in one layer, one class after another. Like messages are merged."""

    counts: np.ndarray  # of each class. The first is its own
    senders: np.ndarray  # classes of the level before
    relations: np.ndarray
    weights: np.ndarray  # those of one relation add up to 1, for a mean
    repeats: np.ndarray  # how many messages each stands for


@dataclass(frozen=True)
class Classes:
    """The first nodes are the **outputs**, whose last states are wanted. At the input, their classes come first."""

    facets: Facets
    numbers: dict[Scope, int]
    outputs: int
    levels: list[Level]
    messages: list[Messages]
    relations: int = 1

    @classmethod
    def of(cls, keys: np.ndarray, reads: np.ndarray, facets: Facets, others: np.ndarray | None = None) -> Self:
        """Outputs with equal `keys` have one first state under each config. It depends on the facets in their row
        of `reads`. `others` are the keys of further nodes, which read none."""
        examples, of_node = numbered(keys)
        more_examples, more = numbered(keys[:0] if others is None else others)
        scope_of = functools.cache(facets.scope)
        scopes = [scope_of(Scope(row)) for row in reads[examples].tolist()] + [Scope()] * len(more_examples)
        numbers: dict[Scope, int] = {}
        first = Level(
            of_node=np.concatenate([of_node, len(examples) + more]),
            examples=np.concatenate([examples, len(keys) + more_examples]),
            scope=_numbered(scopes, numbers),
        )
        return cls(facets, numbers, len(keys), [first], [])

    def after(self, layers: int, edge_index: np.ndarray, edge_type: np.ndarray | None = None, types: int = 1) -> Self:
        """With so many layers over edges from sources to targets. A message's **relation** is 0 for a node's own
        state, and else 1 more than its edge's type."""
        own = np.arange(len(self.levels[0].of_node))
        relation = np.ones_like(edge_index[0]) if edge_type is None else edge_type + 1
        edges = np.concatenate([[own, own, 0 * own], [*edge_index, relation]], axis=1)
        edges = edges[:, edges[1].argsort(kind="stable")]
        classes = replace(self, numbers=dict(self.numbers), levels=self.levels[:1], messages=[], relations=types + 1)
        for layer in range(1, layers + 1):
            classes._refine(edges, self.outputs if layer == layers else len(own))
        return classes

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes.of(self.numbers, self.facets)

    def _refine(self, edges: np.ndarray, nodes: int) -> None:
        """Add the classes of the first `nodes` nodes after one more layer: alike in what they hear from whom."""
        before, (senders, receivers, relations) = self.levels[-1], edges
        degrees = np.bincount(receivers)[:nodes]
        starts = starts_of(degrees)
        heard = (before.of_node[senders] + relations * len(before.examples))[: degrees.sum()]
        examples, of_node = numbered(np.add.reduceat(mixed(heard), starts))
        messages = self._merged(heard[spans(starts[examples], degrees[examples])], degrees[examples])
        self.levels.append(Level(of_node, examples, _numbered(self._scopes_after(messages), self.numbers)))
        self.messages.append(messages)

    def _merged(self, heard: np.ndarray, degrees: np.ndarray) -> Messages:
        """From what each class's example hears: a sender's class, counted through the relations."""
        classes, listeners = len(self.levels[-1].examples), np.repeat(np.arange(len(degrees)), degrees)
        messages, repeats = np.unique(listeners * self.relations * classes + heard, return_counts=True)
        group, sender = np.divmod(messages, classes)
        weights = (repeats / np.bincount(group, repeats)[group]).astype(np.float32)
        return Messages(
            np.bincount(group // self.relations), sender, group % self.relations, weights, repeats.astype(np.int32)
        )

    def _scopes_after(self, messages: Messages) -> list[Scope]:
        """A class depends on all that its senders do."""
        known, sent = list(self.numbers), self.levels[-1].scope[messages.senders].tolist()

        @functools.cache
        def union(numbers: frozenset[int]) -> Scope:
            return self.facets.scope(Scope().union(*map(known.__getitem__, numbers)))

        ends = np.cumsum(messages.counts).tolist()
        return [union(frozenset(sent[start:end])) for start, end in zip([0, *ends], ends, strict=False)]


def _numbered(scopes: list[Scope], numbers: dict[Scope, int]) -> np.ndarray:
    return np.array([numbers.setdefault(scope, len(numbers)) for scope in scopes], dtype=np.int64)
