"""Shares of the difference between two configs' scores."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tpugraphs.graph.description import op_and_type, tensor_facts
from tpugraphs.graph.graphs import Graph
from tpugraphs.graph.layouts import TENSORS, LayoutConfig
from tpugraphs.graph.operands import named_tensors


@dataclass(frozen=True)
class Part:
    """A share of the difference in score. It belongs to one node, to a pair, or for a tile to none."""

    cost: float
    nodes: tuple[int, ...]
    what: str
    change: str = ""
    likely_copy: bool = False
    source: str = ""


def weighted_sum(splits: Iterable[tuple[float, list[Part]]]) -> list[Part]:
    """Several scorers' parts, each times its scale, with those of one thing added up.

    >>> [part.cost for part in weighted_sum([(0.5, [Part(2, (7,), "dot")]), (2, [Part(1, (7,), "dot")])])]
    [3.0]
    """
    totals: dict[tuple[object, ...], Part] = {}
    for scale, parts in splits:
        for part in parts:
            key = (part.nodes, part.what, part.change)
            earlier = totals.get(key, replace(part, cost=0.0))
            cost = earlier.cost + scale * part.cost
            totals[key] = replace(earlier, cost=cost, likely_copy=earlier.likely_copy or part.likely_copy)
    return list(totals.values())


def term_parts(names: Iterable[str], scores: np.ndarray, seconds: np.ndarray) -> list[Part]:
    """A kernel's two scores by term, from the `seconds` (2, terms) of each, and then what a network adds beyond those.

    >>> [(part.what, round(part.cost, 3)) for part in term_parts("ab", np.log([2, 4]), np.array([[1, 1], [1, 3]]))]
    [('b', 0.693)]
    """
    # The logarithmic mean turns differences of times into exact shares of the difference of their log sum.
    low, high = seconds.sum(axis=1)
    costs = (seconds[1] - seconds[0]) / (low if math.isclose(low, high) else (high - low) / math.log(high / low))
    named = [*zip(names, costs, strict=True), ("the network's correction", scores[1] - scores[0] - costs.sum())]
    return [Part(float(cost), (), what) for what, cost in named if abs(cost) > 1e-6]


def node_part(
    pair: Graph, configs: tuple[LayoutConfig, LayoutConfig], nodes: tuple[int, ...], cost: float, copies: bool = False
) -> Part:
    """A cost of one node, or of one that changed and another. `copies` says whether the change brings a copy."""
    changes = {node: _layout_change(pair, node, *configs) for node in nodes if node in configs[0]}
    what = " to ".join(op_and_type(pair, node) for node in nodes)
    source = pair.program.origins[nodes[0]].source if pair.program.origins else ""
    return Part(cost, nodes, what, "; ".join(filter(None, changes.values())), copies and cost > 0, source)


def _layout_change(graph: Graph, node: int, before: LayoutConfig, after: LayoutConfig) -> str:
    """How the node's layouts differ between two configs, with their padding, in words."""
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
