"""Splitting the difference between two configs' scores into parts, which `explain` shows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.graph.description import op_and_type, tensor_facts
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.graph.layouts import TENSORS, LayoutConfig
from tpugraphs.graph.operands import named_tensors
from tpugraphs.nn.features.layout import LayoutFeatures


@dataclass(frozen=True)
class Part:
    """A share of the difference between two configs' scores.

    Attributes:
        cost: The share, in log runtime. It is positive where the explained config is slower.
        nodes: The node that pays it, after the changed node that causes it if that is another. A tile's part has none.
        what: The nodes' ops, or the name of a term.
        change: How the nodes' layouts differ between the configs.
        likely_copy: Whether the change probably makes the compiler copy a tensor.
        source: The file and line that wrote the first node, if the program has them.
    """

    cost: float
    nodes: tuple[int, ...]
    what: str
    change: str = ""
    likely_copy: bool = False
    source: str = ""


def weighted_sum(splits: Iterable[tuple[float, list[Part]]]) -> list[Part]:
    """Combine the parts of an ensemble's members.

    Args:
        splits: Each member's weight and parts.

    Returns:
        The weighted parts, with those of the same nodes and change added up.

    Example:
        >>> [part.cost for part in weighted_sum([(0.5, [Part(2, (7,), "dot")]), (2, [Part(1, (7,), "dot")])])]
        [3.0]
    """
    totals: dict[tuple[object, ...], Part] = {}
    for weight, parts in splits:
        for part in parts:
            key = (part.nodes, part.what, part.change)
            earlier = totals.get(key, replace(part, cost=0.0))
            cost = earlier.cost + weight * part.cost
            totals[key] = replace(earlier, cost=cost, likely_copy=earlier.likely_copy or part.likely_copy)
    return list(totals.values())


def term_parts(names: Iterable[str], scores: np.ndarray, seconds: np.ndarray) -> list[Part]:
    """Split the difference between two tile configs by term.

    Args:
        names: The terms' names.
        scores: (2,) the configs' scores.
        seconds: (2, terms) each config's terms.

    Returns:
        A part for each term that differs, and one for what a network adds beyond the terms.

    Example:
        >>> parts = term_parts(["a", "b"], np.log([2, 4]), np.array([[1, 1], [1, 3]]))
        >>> [(part.what, round(part.cost, 3)) for part in parts]
        [('b', 0.693)]
    """
    # The logarithmic mean turns differences of times into exact shares of the difference of their log sum.
    before, after = seconds.sum(axis=1)
    log_mean = before if math.isclose(before, after) else (after - before) / math.log(after / before)
    costs = (seconds[1] - seconds[0]) / log_mean
    named = [*zip(names, costs, strict=True), ("the network's correction", scores[1] - scores[0] - costs.sum())]
    return [Part(float(cost), (), what) for what, cost in named if abs(cost) > 1e-6]


def site_parts(pair: Graph, features: LayoutFeatures, costs: np.ndarray, difference: float, hops: int) -> list[Part]:
    """Split the difference between two layout configs by site.

    Args:
        pair: A graph with the two configs.
        features: Its features.
        costs: (sites, 2) each site's cost under each config, as a share of the default's runtime.
        difference: The second score less the first. Each site gets the share of it that it has of that in runtime.
        hops: How far a change spreads by message passing.

    Returns:
        A part for each site that changed, or that a change reaches.
    """
    assert isinstance(pair, LayoutGraph)
    before, after = map(features.pricing.under, features.options)
    is_changed = (before.forced != after.forced).any(axis=0)
    copy_terms = [term for term in LAYOUT_TERMS.values() if term.is_copy]
    adds_copy = np.sum([term.seconds(after) - term.seconds(before) for term in copy_terms], axis=0) > 0
    causes = _changed_site_behind(features, is_changed, hops)
    changes = costs[:, 1] - costs[:, 0]
    # If the changes cancel, the slope of log(1 + total) takes the place of the quotient.
    scale = difference / changes.sum() if abs(changes.sum()) > 1e-9 else 1 / max(1 + costs[:, 0].sum(), 1e-9)

    configs = (pair.config(0), pair.config(1))
    parts = []
    # A site that no change reaches can differ only by rounding.
    for site in np.flatnonzero(is_changed | ((changes != 0) & (causes >= 0))).tolist():
        node, cause = features.site_nodes[[site, causes[site]]].tolist()
        nodes = (node,) if cause == node else (cause, node)
        parts.append(node_part(pair, configs, nodes, float(changes[site] * scale), bool(adds_copy[site])))
    return parts


def node_part(
    pair: Graph, configs: tuple[LayoutConfig, LayoutConfig], nodes: tuple[int, ...], cost: float, copies: bool = False
) -> Part:
    """Describe a cost at one node, or at two.

    Args:
        pair: A layout graph.
        configs: The two configs.
        nodes: The node that pays, after the changed node that causes the cost if that is another.
        cost: The cost, in log runtime.
        copies: Whether the change brings a copy.

    Returns:
        The part.
    """
    changes = {node: _describe_layout_change(pair, node, *configs) for node in nodes if node in configs[0]}
    what = " to ".join(op_and_type(pair, node) for node in nodes)
    source = pair.program.origins[nodes[0]].source if pair.program.origins else ""
    return Part(cost, nodes, what, "; ".join(filter(None, changes.values())), copies and cost > 0, source)


def _changed_site_behind(features: LayoutFeatures, is_changed: np.ndarray, hops: int) -> np.ndarray:
    """Return for each site the changed one that reaches it, or -1: itself, a leader of its regions, or a neighbour."""
    sites = np.arange(len(is_changed))
    causes = np.full(len(features.node_ids), -1)
    leading_tensors = features.pricing.regions.leaders_of(sites).reshape(-1, len(sites))
    leading_sites = leading_tensors[::-1] // len(TENSORS)
    for candidates in (*leading_sites, sites):  # A later one takes precedence.
        found = (candidates >= 0) & is_changed[candidates]
        causes[sites[found]] = candidates[found]
    sources, targets = features.nodes.edge_index
    for _ in range(hops):
        spreads = (causes[targets] < 0) & (causes[sources] >= 0)
        causes[targets[spreads]] = causes[sources[spreads]]
    return causes[sites]


def _describe_layout_change(graph: Graph, node: int, before: LayoutConfig, after: LayoutConfig) -> str:
    """Say how a node's layouts differ between two configs, with their padding."""
    changes = []
    holders = named_tensors(graph.program, node)
    for name, holder, old, new in zip(TENSORS, holders, before[node], after[node], strict=True):
        if holder >= 0 and old != new:
            shown = [
                facts["layout"] + (f" (padded {facts['padding_ratio']:.1f}x)" if "padded" in facts else "")
                for facts in (tensor_facts(graph.node(holder), layout) for layout in (old, new))
            ]
            changes.append(f"{name} {shown[0]} -> {shown[1]}")
    return "; ".join(changes)
