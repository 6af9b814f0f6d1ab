"""The difference between two layout configs, split by site, with the changed node behind each share."""

import numpy as np

from tpugraphs.features.layout import LayoutFeatures
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.nn.parts import Part, node_part
from tpugraphs.physics.layout.sites import TERMS
from tpugraphs.sharing.states import situations

_IS_COPY = np.array([term.is_copy for term in TERMS])


def site_parts(
    pair: LayoutGraph, features: LayoutFeatures, costs: np.ndarray, difference: float, hops: int
) -> list[Part]:
    """`costs` is (sites, 2). Each site gets the share of the `difference` in score that it has of that in time."""
    sites, by_knob = np.arange(len(features.sites)), features.by_knob(slice(2))
    (old_choice, old), (new_choice, new) = (
        situations(features, sites, np.full(len(sites), config), by_knob) for config in (0, 1)
    )
    changed = (features.cells[old_choice] != features.cells[new_choice]).any(axis=1)
    copied = (features.sites.terms(new) - features.sites.terms(old))[:, _IS_COPY].sum(axis=1) > 0
    causes, changes = _causes(features, changed, hops), costs[:, 1] - costs[:, 0]
    scale = difference / changes.sum() if abs(changes.sum()) > 1e-9 else 1 / max(1 + costs[:, 0].sum(), 1e-9)

    configs, parts = (pair.config(0), pair.config(1)), []
    # A site that no change reaches can differ only by rounding.
    for site in np.flatnonzero(changed | ((changes != 0) & (causes >= 0))).tolist():
        node, cause = features.site_nodes[[site, causes[site]]].tolist()
        nodes = (node,) if cause == node else (cause, node)
        parts.append(node_part(pair, configs, nodes, float(changes[site] * scale), bool(copied[site])))
    return parts


def _causes(features: LayoutFeatures, changed: np.ndarray, hops: int) -> np.ndarray:
    """For each site, the changed one that reaches it: itself, a leader of its regions, or one within `hops`."""
    sites = np.arange(len(changed))
    causes = np.full(len(features.nodes.kind), -1)
    leaders = features.sites.leaders_of(sites).reshape(-1, len(sites))
    for candidates in (*(leaders[::-1] // 3), sites):
        found = (candidates >= 0) & changed[candidates]
        causes[sites[found]] = candidates[found]
    receivers, senders, _ = features.nodes.edges
    for _ in range(hops):
        spreads = (causes[receivers] < 0) & (causes[senders] >= 0)
        causes[receivers[spreads]] = causes[senders[spreads]]
    return causes[sites]
