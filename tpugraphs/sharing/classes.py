"""Colour refinement: the nodes that have the same state as each other under every config, layer by layer."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.arrays import mixed, numbered, row_keys, spans, starts_of
from tpugraphs.features.layout import RELATIONS, LayoutFeatures
from tpugraphs.physics.layout.tensors import UNFORCED
from tpugraphs.sharing.scopes import Facets, Scope


@dataclass(frozen=True)
class Level:
    """The **classes** of like nodes at the input or after one layer, and the messages that each class hears."""

    of_node: np.ndarray
    examples: np.ndarray  # a node of each class
    scope: np.ndarray  # of each class, as numbered in `Classes.scopes`
    message_counts: np.ndarray  # of each class. The first is its own
    senders: np.ndarray  # classes of the level before
    relations: np.ndarray
    weights: np.ndarray  # those of one relation add up to 1, for a mean


@dataclass(frozen=True)
class Classes:
    """The first level numbers the sites' classes before the others. The last has only sites, which bear all costs."""

    facets: Facets
    scopes: list[Scope]
    levels: list[Level]

    @classmethod
    def of(cls, features: LayoutFeatures, layers: int) -> Self:
        sites, nodes = len(features.sites), len(features.nodes.kind)
        facets, facet_of_tensor, signals = _facets(features)
        numbers: dict[Scope, int] = {}

        site_examples, site_class = numbered(_site_keys(features, signals))
        other_examples, other_class = numbered(features.nodes.kind[sites:])
        of_node = np.concatenate([site_class, len(site_examples) + other_class])
        scopes = _site_scopes(features, site_examples, facets, facet_of_tensor) + [Scope()] * len(other_examples)
        none = np.zeros(0, dtype=np.int64)
        examples = np.concatenate([site_examples, sites + other_examples])
        levels = [Level(of_node, examples, _numbers_of(scopes, numbers), none, none, none, none)]
        knob_of = facets.knob.tolist()
        for layer in range(1, layers + 1):
            level, scopes = _refine(features, levels[-1], scopes, sites if layer == layers else nodes, knob_of, numbers)
            levels.append(level)
        return cls(facets, list(numbers), levels)


def _numbers_of(scopes: list[Scope], numbers: dict[Scope, int]) -> np.ndarray:
    return np.array([numbers.setdefault(scope, len(numbers)) for scope in scopes], dtype=np.int64)


def _facets(features: LayoutFeatures) -> tuple[Facets, np.ndarray, np.ndarray]:
    """The facets, each tensor's facet, and a key for its **signal**: its knob, and its layout under each option."""
    marks = mixed(features.choice_options[:, None] * 64 + features.cells)
    knob = np.repeat(features.knob, 3)
    signals = row_keys(np.add.reduceat(marks, features.choice_starts).ravel(), knob)
    examples, signal = numbered(signals)

    counts, knobs = features.option_counts.tolist(), len(features.option_counts)
    numbers = {(whole, tuple(range(counts[whole]))): whole for whole in range(knobs)}
    facet_of_signal = []
    for tensor, own in zip(examples.tolist(), knob[examples].tolist(), strict=True):
        start, values = features.choice_starts[tensor // 3], dict[int, int]()
        cells = features.cells[start : start + counts[own], tensor % 3].tolist()
        merged = tuple(values.setdefault(cell, len(values)) for cell in cells)
        # A tensor with one layout depends on nothing, as the last knob does.
        facet_of_signal.append(numbers.setdefault((own, merged), len(numbers)) if len(values) > 1 else knobs - 1)
    facets = Facets(
        knob=np.array([own for own, _ in numbers]),
        starts=starts_of(np.array([len(merged) for _, merged in numbers])),
        values=np.array([value for _, merged in numbers for value in merged]),
        counts=np.array([max(merged) + 1 for _, merged in numbers]),
    )
    return facets, np.array(facet_of_signal)[signal], signals


def _site_keys(features: LayoutFeatures, signals: np.ndarray) -> np.ndarray:
    """Two sites have one key if all that their inputs are made from is the same."""
    sites, count = features.sites, len(features.sites)
    regions = row_keys(signals[sites.leaders], sites.default)[sites.region]
    led = sites.region[sites.leads]
    regions[sites.leads] += row_keys(sites.region_traffic[led], sites.region_copies[led])
    tensors = row_keys(
        signals[: 3 * count], regions, sites.sizes, sites.roles, features.dimensions, sites.written, sites.own_best,
        sites.usable, sites.pass_seconds, sites.padding,
    )  # fmt: skip
    return row_keys(tensors.reshape(-1, 3), features.nodes.kind[:count], features.depth, sites.matrix_seconds)


def _site_scopes(features: LayoutFeatures, examples: np.ndarray, facets: Facets, facet: np.ndarray) -> list[Scope]:
    """A site depends on its own knob, and on its regions' leaders up to the first that every option forces."""
    sometimes_free = np.logical_or.reduceat(features.cells == UNFORCED, features.choice_starts).ravel()
    leaders = features.sites.leaders_of(examples)
    asked = np.ones(leaders.shape, dtype=bool)
    asked[1:] = np.logical_and.accumulate(sometimes_free[leaders[:-1]])
    nothing, knob_of = len(features.option_counts) - 1, facets.knob.tolist()
    listed = np.vstack([features.knob[examples], *np.where(asked, facet[leaders], nothing)])
    return _simplified([Scope(column) - {nothing} for column in listed.T.tolist()], knob_of)


def _simplified(scopes: list[Scope], knob_of: list[int]) -> list[Scope]:
    """Each without the facets of the knobs that it holds whole."""
    simple = {
        scope: Scope(facet for facet in scope if knob_of[facet] == facet or knob_of[facet] not in scope)
        for scope in set(scopes)
    }
    return [simple[scope] for scope in scopes]


def _refine(
    features: LayoutFeatures,
    before: Level,
    scopes_before: list[Scope],
    nodes: int,
    knob_of: list[int],
    numbers: dict[Scope, int],
) -> tuple[Level, list[Scope]]:
    """The classes of the first `nodes` nodes after one more layer: alike in what they hear from whom."""
    receivers, senders, relations = features.nodes.edges
    degrees = np.bincount(receivers)[:nodes]
    starts = starts_of(degrees)
    heard = (before.of_node[senders] + relations * len(before.examples))[: degrees.sum()]
    examples, of_node = numbered(np.add.reduceat(mixed(heard), starts))

    # Each class hears what its example does. Like messages are merged.
    kinds = RELATIONS * len(before.examples)
    listeners = np.repeat(np.arange(len(examples)), degrees[examples])
    messages, repeats = np.unique(
        listeners * kinds + heard[spans(starts[examples], degrees[examples])], return_counts=True
    )
    group, sender = np.divmod(messages, len(before.examples))
    counts = np.bincount(group // RELATIONS)
    weights = (repeats / np.bincount(group, repeats)[group]).astype(np.float32)

    sent = [scopes_before[number] for number in sender.tolist()]
    unions = [
        Scope().union(*sent[start : start + count])
        for start, count in zip(starts_of(counts).tolist(), counts.tolist(), strict=True)
    ]
    scopes = _simplified(unions, knob_of)
    return Level(of_node, examples, _numbers_of(scopes, numbers), counts, sender, group % RELATIONS, weights), scopes
