"""The model's account of why one config is slower than another."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tpugraphs.display import Displayed, Table, counted
from tpugraphs.features.tile import BASES, TileGeometry
from tpugraphs.graph.description import op_and_type, tensor_facts
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph, TileGraph
from tpugraphs.graph.layouts import TENSORS, LayoutConfig
from tpugraphs.graph.operands import named_tensors
from tpugraphs.graph.ordering import ranking
from tpugraphs.models.cost_model import CostModel, model_or_shipped
from tpugraphs.models.measurements import Measurements

_ROWS = 10
_DISCLAIMER = "This is the model's account, not a measurement. A cost is in log runtime: 0.01 is about 1%."


@dataclass(frozen=True)
class Part:
    """A share of the difference in score. It belongs to one node, to a pair, or for a tile to none."""

    cost: float
    nodes: tuple[int, ...]
    what: str
    change: str = ""
    likely_copy: bool = False
    source: str = ""


@dataclass(frozen=True, repr=False)
class Explanation(Displayed):
    """`parts` are largest first, and add up to `difference`: the config's score less the other's."""

    title: str
    difference: float
    parts: list[Part]
    geometry: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # of the other tile, and of this one

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"note": _DISCLAIMER}

    def _tables(self, top: int = _ROWS) -> list[Table]:
        top = min(top, sum(it.cost != 0 for it in self.parts))
        rows = [
            (
                f"{it.cost:+.4f}",
                " and ".join(map(str, it.nodes)),
                it.what,
                it.change + "; likely a copy" * it.likely_copy,
                it.source,
            )
            for it in self.parts[:top]
        ]
        if rest := self.parts[top:]:
            rows.append((f"{sum(it.cost for it in rest):+.4f}", "", counted(len(rest), "other change"), "", ""))
        used = [column for column in range(5) if any(row[column] for row in rows)]
        headers = [("cost", "node", "what", "change", "source")[column] for column in used]
        ratio = math.exp(min(self.difference, 700))
        verdict = f"score {self.difference:+.4f}, or {ratio:.3f} times the runtime" if rows else "no difference"
        tables = [Table(f"{self.title}: {verdict}", headers, [[row[it] for it in used] for row in rows], [_DISCLAIMER])]
        if self.geometry:
            tables.insert(
                0,
                Table("Geometry", ("", "against", "config"), [(key, *it) for key, it in self.geometry.items()]),
            )
        return tables


def explain(
    model: CostModel | None, graph: Graph, config: int | Config, against: int | Config | None = None
) -> Explanation:
    """Split the difference between two configs' plain scores. Each is an index, or a config such as a tuner's.

    `against` defaults to the compiler's default where that is known, and else to the best-scored config.
    """
    model = model_or_shipped(model)
    model._need_tables(graph, "explain its scores")
    if against is None:
        against = graph.default_config
    if against is None:
        against = int(ranking(graph, model.predict(graph))[0])
    given = [
        graph.config(int(it)) if isinstance(it, int | np.integer) else graph.check_config(it)
        for it in (against, config)
    ]
    names = [f"config {it}" if isinstance(it, int | np.integer) else "the given config" for it in (config, against)]
    title = f"{graph.name}, {names[0]} against {names[1]}"
    # A plain score depends on its config alone, so a graph of just these two will do.
    pair = Measurements.of_configs(graph, given).appended_to(graph.select([0])).select([1, 2])
    geometry = {}
    if isinstance(pair, TileGraph):
        parts, geometry = _tile_parts(model, pair), _geometry(pair)
    else:
        assert isinstance(pair, LayoutGraph)
        parts = _layout_parts(model, pair)
    before, after = model.predict(pair)
    return Explanation(title, float(after - before), sorted(parts, key=lambda it: -abs(it.cost)), geometry)


def _layout_parts(model: CostModel, pair: LayoutGraph) -> list[Part]:
    belief, options, runtimes = model._layout_belief(pair, search_prior=False)
    graph, it = belief.graph, belief.features
    knobs, terms = graph.knobs, len(it.terms)
    costs = belief.part_costs(belief.given(options, runtimes))
    paid = np.zeros((2, len(costs)), dtype=np.int8)
    for row, choices in zip(paid, knobs.choices(knobs.options[:2]), strict=True):
        row[it.terms.of_choice[choices]] = row[len(belief.costs) + choices] = 1
        row[terms : len(belief.costs)] = row[it.clash_terms].min(axis=0)
    change = paid[1] - paid[0]
    term_costs, clash_costs, choice_costs = np.split(change * costs, [terms, len(belief.costs)])
    by_node = np.bincount(
        np.r_[it.terms.tensor // 3, knobs.choice_owners], np.r_[term_costs, choice_costs], len(knobs.node_ids)
    )
    clashing = it.terms.tensor[it.clash_terms]
    new = clashing[:, change[terms : len(belief.costs)] > 0]
    copied = set(knobs.node_ids[new[new % 3 == 0] // 3].tolist())

    before, after = graph.config(0), graph.config(1)
    parts = [
        Part(
            float(cost),
            (node,),
            op_and_type(graph, node),
            _change(graph, node, before, after),
            node in copied and cost > 0,
            _source(graph, node),
        )
        for node, cost in zip(knobs.node_ids.tolist(), by_node.tolist(), strict=True)
        if before[node] != after[node]
    ]
    by_pair = np.bincount(it.clash_pair, clash_costs, it.pair_tensors.shape[1])
    for tensors, cost in zip(it.pair_tensors.T[by_pair != 0], by_pair[by_pair != 0].tolist(), strict=True):
        nodes, names = knobs.node_ids[tensors // 3].tolist(), [TENSORS[tensor % 3] for tensor in tensors]
        meeting = (
            " meets ".join(f"{name} {getattr(config[node], name)}" for node, name in zip(nodes, names, strict=True))
            for config in (before, after)
        )
        what = " to ".join(op_and_type(graph, node) for node in nodes)
        parts.append(Part(cost, tuple(nodes), what, " -> ".join(meeting), cost > 0, _source(graph, nodes[1])))
    return parts


def _source(graph: Graph, node: int) -> str:
    return graph.program.origins[node].source if graph.program.origins else ""


def _change(graph: Graph, node: int, before: LayoutConfig, after: LayoutConfig) -> str:
    changes = []
    for name, holder, *layouts in zip(
        TENSORS, named_tensors(graph.program, node), before[node], after[node], strict=True
    ):
        if holder >= 0 and layouts[0] != layouts[1]:
            facts = [tensor_facts(graph.node(holder), layout) for layout in layouts]
            shown = [it["layout"] + (f" (padded {it['padding_ratio']:.1f}x)" if "padded" in it else "") for it in facts]
            changes.append(f"{name} {shown[0]} -> {shown[1]}")
    return "; ".join(changes)


def _tile_parts(model: CostModel, pair: TileGraph) -> list[Part]:
    belief, indices, runtimes = model._tile_belief(pair)
    costs = np.zeros(len(BASES))
    for scale, times in belief.times:
        # The logarithmic mean turns differences of times into exact shares of the difference of their log sum.
        (low, high), totals = times[:2], times[:2].sum(axis=1)
        mean = totals[0] if math.isclose(*totals) else np.diff(totals) / np.diff(np.log(totals))
        costs += scale * (high - low) / mean
    prior, posterior = (float(it[1] - it[0]) for it in (belief.prior, belief.given(indices, runtimes)))
    named = [
        *zip(BASES, costs, strict=True),
        ("the network's correction", prior - costs.sum()),
        ("measurements", posterior - prior),
    ]
    return [Part(float(cost), (), what) for what, cost in named if cost]


def _geometry(pair: TileGraph) -> dict[str, tuple[Any, Any]]:
    it = TileGeometry.of(pair)
    rows = {
        "bounds": [str(pair.config(index)) for index in (0, 1)],
        "iterations": it.iterations.astype(int).tolist(),
        "passes over the filter": it.passes.astype(int).tolist(),
        "work done per work needed": it.ragged.round(2).tolist(),
        "MiB moved": (it.bytes_moved / 2**20).round(2).tolist(),
        "MiB in one iteration": (it.working_set / 2**20).round(2).tolist(),
    }
    return {name: (values[0], values[1]) for name, values in rows.items()}
