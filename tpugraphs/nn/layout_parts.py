"""The difference between two layout configs, split by site, with the changed node behind each share."""

import numpy as np

from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.nn.features.layout import LayoutFeatures
from tpugraphs.nn.parts import Part, node_part


def site_parts(pair: Graph, features: LayoutFeatures, costs: np.ndarray, difference: float, hops: int) -> list[Part]:
    """`costs` is (sites, 2). Each site gets the share of the `difference` in score that it has of that in time."""
    assert isinstance(pair, LayoutGraph)
    old, new = map(features.pricing.under, features.options)
    changed = (old.forced != new.forced).any(axis=0)
    copied = (
        np.sum([term.seconds(new) - term.seconds(old) for term in LAYOUT_TERMS.values() if term.is_copy], axis=0) > 0
    )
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
    causes = np.full(len(features.nodes.signature), -1)
    leaders = features.pricing.regions.leaders_of(sites).reshape(-1, len(sites))
    for candidates in (*(leaders[::-1] // 3), sites):
        found = (candidates >= 0) & changed[candidates]
        causes[sites[found]] = candidates[found]
    senders, receivers = features.nodes.edge_index
    for _ in range(hops):
        spreads = (causes[receivers] < 0) & (causes[senders] >= 0)
        causes[receivers[spreads]] = causes[senders[spreads]]
    return causes[sites]
