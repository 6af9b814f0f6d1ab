"""The physical model's terms under many configs, with each distinct situation priced once."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph, check_graph
from tpugraphs.physics.layout.pricing import LayoutPhysics
from tpugraphs.physics.layout.sites import TERMS, WEIGHTS
from tpugraphs.physics.layout.tensors import UNFORCED
from tpugraphs.physics.target import target_named
from tpugraphs.physics.tile.timing import KernelTime

if TYPE_CHECKING:
    import pyarrow as pa

_SITUATIONS_AT_ONCE = 1 << 15


def physical_totals(graph: Graph, *, tpu: str = "v3") -> "pa.Table":
    """A row for each config: `config`, the physical model's `seconds`, and a column of seconds for each term.

    A kernel's terms add up to `seconds`. A layout term is what the config adds to the time with nothing forced.
    A loop of unknown trips counts once, so the seconds are then those of one trip.
    """
    import pyarrow as pa

    target = target_named(tpu)
    check_graph(graph)
    if isinstance(graph, TileGraph):
        time = KernelTime.of(graph, target)
        seconds, terms = time.seconds, time.terms
    else:
        assert isinstance(graph, LayoutGraph)
        physics = LayoutPhysics.of(graph, target)
        paid = layout_totals(physics, graph.knobs.options) * WEIGHTS
        seconds = physics.sites.default_seconds + paid.sum(axis=1)
        terms = {term.name: column for term, column in zip(TERMS, paid.T, strict=True)}
    named = {name.replace(" ", "_"): column for name, column in terms.items()}
    return pa.table({"config": np.arange(graph.num_configs), "seconds": seconds} | named)


def layout_seconds(physics: LayoutPhysics, options: np.ndarray) -> np.ndarray:
    return physics.sites.default_seconds + layout_totals(physics, options) @ WEIGHTS


def layout_totals(physics: LayoutPhysics, options: np.ndarray) -> np.ndarray:
    """As `LayoutPhysics.totals`. A site depends on a few knobs, on which most configs agree."""
    sites, knobs = physics.sites, physics.knobs
    # A last choice forces nothing. It is that of the sites that are not configurable, and of a missing leader.
    cells = np.vstack([physics.choice_cells(), np.full(3, UNFORCED)])
    knob, first_choice = np.full(len(sites) + 1, -1), np.full(len(sites) + 1, len(cells) - 1)
    knob[: len(knobs.node_ids)], first_choice[: len(knobs.node_ids)] = knobs.knob_of_node, knobs.choice_starts
    by_knob = np.vstack([options.T, np.zeros(len(options), options.dtype)])

    def changes(site: np.ndarray, config: np.ndarray) -> np.ndarray:
        leader, tensor = np.divmod(sites.leaders_of(site), 3)
        own, leading = (first_choice[who] + by_knob[knob[who], config] for who in (site, leader))
        return sites.changes(sites.situations(site, cells[own].T, cells[leading, tensor]))

    totals = np.zeros((len(options), len(TERMS)))
    if not len(options):
        return totals
    for deciding, members in _by_deciding_knobs(physics, knob).items():
        examples, setting = _settings(by_knob[list(deciding)])
        parts = np.array_split(examples, min(1 + len(examples) * len(members) // _SITUATIONS_AT_ONCE, len(examples)))
        priced = [
            changes(np.tile(members, len(part)), part.repeat(len(members))).reshape(len(part), len(members), -1).sum(1)
            for part in parts
        ]
        totals += np.concatenate(priced).take(setting, axis=0)
    return totals


def _by_deciding_knobs(physics: LayoutPhysics, knob: np.ndarray) -> dict[tuple[int, ...], list[int]]:
    """The sites, grouped by their own knob together with those of their regions' leaders."""
    every = np.arange(len(physics.sites))
    leaders = knob[np.concatenate(physics.sites.leaders_of(every) // 3)]
    groups = defaultdict(list)
    for site, deciding in enumerate(np.vstack([knob[every], leaders]).T.tolist()):
        groups[tuple(sorted(set(deciding) - {-1}))].append(site)
    return groups


def _settings(by_knob: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A config for each distinct column of (knobs, configs), and which of those each config is like.

    >>> [part.tolist() for part in _settings(np.array([[0, 1, 0], [2, 2, 2]]))]
    [[2, 1], [0, 1, 0]]
    """
    setting = np.zeros(by_knob.shape[1], dtype=np.int64)
    for options in by_knob:
        pairs = setting * (int(options.max()) + 1) + options
        setting = (np.cumsum(np.bincount(pairs) > 0) - 1)[pairs]
    examples = np.zeros(setting.max() + 1, dtype=np.int64)
    examples[setting] = np.arange(len(setting))
    return examples, setting
