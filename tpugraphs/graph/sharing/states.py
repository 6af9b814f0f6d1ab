"""The distinct states that a graph's nodes take under some configs, and how each is made from those before it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from tpugraphs._base.arrays import spans, starts_of
from tpugraphs.graph.sharing.colours import Classes
from tpugraphs.graph.sharing.scopes import Settings

# A state takes about as much memory as this many entries of `Settings.of_config`.
_SETTINGS_A_STATE = 128
# Each part pays for all classes anew, so a larger graph gets larger parts and not more of them.
_STATES_A_CLASS = 32


@dataclass(frozen=True)
class Block:
    """Some targets of a hop, as a conv takes them. Each edge of the graph is listed as often as it occurs."""

    sources: np.ndarray  # the states before the layer that they hear
    own: np.ndarray  # those that they have
    edge_index: np.ndarray
    edge_type: np.ndarray


@dataclass(frozen=True)
class Hop:
    """One layer as a bipartite graph, with its edges in the order of their targets. The targets are the states after
    it. The sources are the states before it, each once for every relation: source `state * relations + relation`."""

    own: np.ndarray  # each target's own state before
    edge_index: np.ndarray  # (2, edges)
    edge_weight: np.ndarray  # those of one target and relation add up to 1
    offsets: np.ndarray  # (targets + 1,): where each one's edges start
    sources: int
    relations: int = 1
    repeats: np.ndarray | int = 1  # how many of the graph's edges each one stands for

    def blocks(self, edges: int) -> Iterator[Block]:
        """For runs of the targets that have about so many edges."""
        senders = self.edge_index[0] // self.relations
        types = self.edge_index[0] - senders * self.relations - 1
        repeats = self.repeats * (types >= 0)  # A target's own state is no edge.
        edges_before = starts_of(repeats)[self.offsets[:-1]]
        starts = np.unique(edges_before.searchsorted(np.arange(0, edges_before[-1] + 1, edges))).tolist()
        scratch = np.empty(self.sources // self.relations, dtype=np.int64)
        for start, stop in pairwise([*starts, len(self.own)]):
            first, last = self.offsets[[start, stop]]
            edge = np.repeat(np.arange(first, last), repeats[first:last])
            heard, sender = _distinct(senders.take(edge), scratch)
            edge_index = np.stack([sender, self.edge_index[1].take(edge) - start])
            yield Block(heard, self.own[start:stop], edge_index, types.take(edge))

    @cached_property
    def by_source(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges' targets and weights in the order of their sources, and where each source's start."""
        from scipy.sparse import csr_array

        listed = (self.edge_weight, self.edge_index[0], self.offsets)
        turned = csr_array(listed, (len(self.offsets) - 1, self.sources)).tocsc()
        return turned.indices, turned.data, turned.indptr


@dataclass(frozen=True)
class Bins:
    """How values of the outputs' last states add up: in one **bin** for each setting of each of their scopes."""

    count: int
    of_state: np.ndarray
    repeats: np.ndarray  # of each last state: how many outputs it stands for
    paid: np.ndarray  # (last scopes, configs): the bins that each config pays
    output_scope: np.ndarray  # of each output: its row of `paid`
    output_shift: np.ndarray  # of each output: what turns its bin into its last state

    @classmethod
    def of(cls, classes: Classes, settings: Settings) -> Self:
        last = classes.levels[-1]
        output_class = last.of_node[: classes.outputs]
        repeats = np.bincount(output_class)
        scopes, scope = np.unique(last.scope[: len(repeats)], return_inverse=True)
        starts, counts = starts_of(settings.counts[scopes]), settings.counts[scopes[scope]]
        return cls(
            count=int(settings.counts[scopes].sum()),
            of_state=spans(starts[scope], counts),
            repeats=np.repeat(repeats.astype(np.float32), counts),
            paid=settings.of_config[scopes] + starts.astype(np.int32)[:, None],
            output_scope=scope[output_class],
            output_shift=(starts_of(counts) - starts[scope])[output_class],
        )

    def states_of_outputs(self) -> np.ndarray:
        """Each output's last state under each config: (outputs, configs)."""
        return self.paid[self.output_scope] + self.output_shift[:, None]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each config's sum over the outputs, from a value for each last state."""
        return np.bincount(self.of_state, values * self.repeats, self.count).take(self.paid).sum(axis=0)


@dataclass(frozen=True)
class States:
    """A **state** is a class of nodes under one setting of its scope. At the input, the outputs' states come first."""

    node: np.ndarray  # of each first state: a node that has it
    config: np.ndarray  # likewise: a config under which it does
    hops: list[Hop]
    origin: np.ndarray  # of each last state: the first state that it grew from
    bins: Bins

    @classmethod
    def of(cls, classes: Classes, settings: Settings, first_config: int) -> Self:
        first, bins = classes.levels[0], Bins.of(classes, settings)
        owner, config = _listed(first.scope, settings)
        hops = [_hop(classes, layer, settings) for layer in range(len(classes.messages))]
        origin = np.arange(len(bins.of_state))
        for hop in reversed(hops):
            origin = hop.own[origin]
        return cls(first.examples[owner], first_config + config, hops, origin, bins)

    @property
    def most_in_a_layer(self) -> int:
        return max([len(self.node), *(len(hop.own) for hop in self.hops)])


def states_of(classes: Classes, by_knob: np.ndarray, most: float = np.inf) -> Iterator[States]:
    """For options as (knobs, configs), in consecutive parts of the configs with at most `most` states in a layer,
    or `_STATES_A_CLASS` for each class if that is more."""
    configs = by_knob.shape[1]
    most = max(most, _STATES_A_CLASS * max(len(level.scope) for level in classes.levels))
    for part in _parts(configs, configs * len(classes.numbers) / (_SETTINGS_A_STATE * most)):
        yield from _within(most, classes, Settings.of(classes.scopes, by_knob[:, part]), part.start)


def _within(most: float, classes: Classes, settings: Settings, first_config: int) -> Iterator[States]:
    configs = settings.of_config.shape[1]
    excess = max(settings.counts[level.scope].sum() for level in classes.levels) / most
    if excess <= 1 or configs == 1:
        yield States.of(classes, settings, first_config)
        return
    # Fewer configs share less, so each part is made smaller than its share.
    for part in _parts(configs, 1.5 * excess):
        yield from _within(most, classes, settings.among(part), first_config + part.start)


def _distinct(values: np.ndarray, scratch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values and each one's number among them, without a sort. `scratch` has a place for every value.

    >>> [part.tolist() for part in _distinct(np.array([4, 1, 4, 0]), np.empty(5, int))]
    [[1, 4, 0], [1, 0, 1, 2]]
    """
    scratch[values] = places = np.arange(len(values))
    distinct = values[scratch.take(values) == places]
    scratch[distinct] = places[: len(distinct)]
    return distinct, scratch.take(values)


def _parts(configs: int, count: float) -> list[slice]:
    step = math.ceil(configs / max(math.ceil(count), 1))
    return [slice(start, start + step) for start in range(0, configs, step)]


def _listed(scope: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The states of the classes with these scopes: each one's class, and a config that brings it about."""
    counts = settings.counts[scope]
    return np.repeat(np.arange(len(scope)), counts), settings.examples[spans(settings.starts[scope], counts)]


def _hop(classes: Classes, layer: int, settings: Settings) -> Hop:
    """Each state hears its class's messages, from the states that the senders have under the same config."""
    before, messages, relations = classes.levels[layer], classes.messages[layer], classes.relations
    owner, config = _listed(classes.levels[layer + 1].scope, settings)
    counts, states_before = messages.counts[owner], settings.counts[before.scope]
    message = spans(starts_of(messages.counts)[owner], counts)
    scope_row = before.scope[messages.senders] * settings.of_config.shape[1]
    setting = settings.of_config.take(scope_row[message] + np.repeat(config, counts))
    first_source = starts_of(states_before)[messages.senders] * relations + messages.relations
    edge_index = np.stack([first_source[message] + setting * relations, np.repeat(np.arange(len(owner)), counts)])
    offsets = np.append(starts_of(counts), len(message))
    own = edge_index[0, offsets[:-1]] // relations
    sources = relations * int(states_before.sum())
    return Hop(own, edge_index, messages.weights[message], offsets, sources, relations, messages.repeats[message])
