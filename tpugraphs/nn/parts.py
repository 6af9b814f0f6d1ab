"""Shares of the difference between two configs' scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tpugraphs.graph.description import tensor_facts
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


def source_of(graph: Graph, node: int) -> str:
    return graph.program.origins[node].source if graph.program.origins else ""


def layout_change(graph: Graph, node: int, before: LayoutConfig, after: LayoutConfig) -> str:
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
