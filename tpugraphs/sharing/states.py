"""The distinct states that a graph's nodes take under some configs, and how each is made from those before it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csc_array, csr_array

from tpugraphs.arrays import spans, starts_of
from tpugraphs.features.layout import RELATIONS, LayoutFeatures
from tpugraphs.features.layout_inputs import site_inputs
from tpugraphs.physics.layout.sites import Situations
from tpugraphs.sharing.classes import Classes, Level
from tpugraphs.sharing.scopes import Settings

# A state takes about as much memory as this many entries of `Settings.of_config`.
_SETTINGS_A_STATE = 128


@dataclass(frozen=True)
class Messages:
    """What each state of one layer hears: rows of a table that has `RELATIONS` rows for each state before."""

    own: np.ndarray  # each state's predecessor
    matrix: csr_array  # (states, rows of the table)

    @cached_property
    def by_sender(self) -> csc_array:
        return self.matrix.tocsc()


@dataclass(frozen=True)
class Bins:
    """How the costs of the last states add up: in one **bin** for each setting of each of their scopes."""

    count: int
    of_state: np.ndarray
    repeats: np.ndarray  # of each last state: how many sites it stands for
    paid: np.ndarray  # (last scopes, configs): the bins that each config pays
    site_scope: np.ndarray  # of each site: its row of `paid`
    site_shift: np.ndarray  # of each site: what turns its bin into its last state

    @classmethod
    def of(cls, last: Level, sites: int, settings: Settings) -> Self:
        site_class = last.of_node[:sites]
        repeats = np.bincount(site_class)
        scopes, scope = np.unique(last.scope[: len(repeats)], return_inverse=True)
        starts, counts = starts_of(settings.counts[scopes]), settings.counts[scopes[scope]]
        return cls(
            count=int(settings.counts[scopes].sum()),
            of_state=spans(starts[scope], counts),
            repeats=np.repeat(repeats.astype(np.float32), counts),
            paid=settings.of_config[scopes] + starts.astype(np.int32)[:, None],
            site_scope=scope[site_class],
            site_shift=(starts_of(counts) - starts[scope])[site_class],
        )

    def states_of_sites(self) -> np.ndarray:
        """Each site's last state under each config: (sites, configs)."""
        return self.paid[self.site_scope] + self.site_shift[:, None]


@dataclass(frozen=True)
class States:
    """A **state** is a class of nodes under one setting of its scope. At the input, the sites' states come first."""

    kind: np.ndarray  # of each input state
    choice: np.ndarray  # of each input state of a site
    inputs: np.ndarray  # likewise
    costs: np.ndarray  # likewise: the shares that the network weighs
    layers: list[Messages]
    origin: np.ndarray  # of each last state: the input state that it grew from
    bins: Bins

    @classmethod
    def of(cls, features: LayoutFeatures, classes: Classes, settings: Settings, by_knob: np.ndarray) -> Self:
        first, sites = classes.levels[0], len(features.sites)
        owner, config = _listed(first.scope, settings)
        nodes = first.examples[owner]
        at_sites = np.count_nonzero(nodes < sites)
        choice, given = situations(features, nodes[:at_sites], config[:at_sites], by_knob)
        inputs, costs = site_inputs(features, given)

        layers = [_messages(before, level, settings) for before, level in itertools.pairwise(classes.levels)]
        bins = Bins.of(classes.levels[-1], sites, settings)
        origin = np.arange(len(bins.of_state))
        for messages in reversed(layers):
            origin = messages.own[origin]
        return cls(features.nodes.kind[nodes], choice, inputs, costs, layers, origin, bins)


def states_of(features: LayoutFeatures, rows: np.ndarray, layers: int, most: float = np.inf) -> Iterator[States]:
    """The states under these configs, in consecutive parts with at most about `most` in a layer."""
    classes = classes_of(features, layers)
    if len(rows) == 1 or len(rows) * len(classes.scopes) <= _SETTINGS_A_STATE * most:
        by_knob = features.by_knob(rows)
        settings = Settings.of(classes.scopes, classes.facets, by_knob)
        if len(rows) == 1 or max(settings.counts[level.scope].sum() for level in classes.levels) <= most:
            yield States.of(features, classes, settings, by_knob)
            return
        del settings
    for half in np.array_split(rows, 2):
        yield from states_of(features, half, layers, most)


def classes_of(features: LayoutFeatures, layers: int) -> Classes:
    if ("classes", layers) not in features.lasting:
        features.lasting["classes", layers] = Classes.of(features, layers)
    return features.lasting["classes", layers]


def situations(
    features: LayoutFeatures, site: np.ndarray, config: np.ndarray, by_knob: np.ndarray
) -> tuple[np.ndarray, Situations]:
    """The choice and the situation of each of these sites under its config."""

    def choices(sites: np.ndarray, configs: np.ndarray) -> np.ndarray:
        return features.choice_starts[sites] + by_knob.take(features.knob[sites] * by_knob.shape[1] + configs)

    own = choices(site, config)
    leader_sites, leader_tensors = np.divmod(features.sites.leaders_of(site), 3)
    led = features.cells.take(3 * choices(leader_sites, config) + leader_tensors)
    return own, features.sites.situations(site, features.cells.T.take(own, axis=1), led)


def _listed(scope: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The states of the classes with these scopes: each one's class, and a config that brings it about."""
    counts = settings.counts[scope]
    return np.repeat(np.arange(len(scope)), counts), settings.examples[spans(settings.starts[scope], counts)]


def _messages(before: Level, level: Level, settings: Settings) -> Messages:
    """Each state hears its class's messages, from the states that the senders have under the same config."""
    owner, config = _listed(level.scope, settings)
    counts = level.message_counts[owner]
    message = spans(starts_of(level.message_counts)[owner], counts)
    scope = before.scope[level.senders]
    first_row = starts_of(settings.counts[before.scope])[level.senders] * RELATIONS + level.relations
    setting = settings.of_config.take((scope * settings.of_config.shape[1])[message] + np.repeat(config, counts))
    rows, offsets = first_row[message] + setting * RELATIONS, np.append(starts_of(counts), len(message))
    shape = (len(owner), RELATIONS * settings.counts[before.scope].sum())
    return Messages(rows[offsets[:-1]] // RELATIONS, csr_array((level.weights[message], rows, offsets), shape))
