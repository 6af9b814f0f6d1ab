"""The model's account of why one config is slower than another."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tpugraphs._base.display import Displayed, Table, counted
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.evaluation.predictors import Predictor
from tpugraphs.graph.graphs import Config, Graph, TileGraph, check_graph
from tpugraphs.graph.ordering import ranking
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.correction.tile import raggedness
from tpugraphs.model.loading import model_or_shipped
from tpugraphs.nn.parts import Part

_ROWS, _NODES_IN_A_ROW = 10, 3
_HEADERS = ("cost", "node", "what", "change", "source")
_LEAST_SHOWN = 5e-5
_DISCLAIMER = "This is the model's account, not a measurement. A cost is in log runtime: 0.01 is about 1%."
_NO_SCALE = "This is the model's account, not a measurement. Its loss learned only an order, so costs have no unit."


@dataclass(frozen=True, repr=False)
class Explanation(Displayed):
    """`parts` are largest first, and add up to `difference`: the config's score less the other's."""

    title: str
    difference: float
    parts: list[Part]
    geometry: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # of the other tile, and of this one
    has_scale: bool = True  # whether a cost is in log runtime

    @property
    def note(self) -> str:
        return _DISCLAIMER if self.has_scale else _NO_SCALE

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"note": self.note}

    def _tables(self, top: int = _ROWS) -> list[Table]:
        groups = _alike(self.parts)
        top = min(top, sum(abs(_total(group)) >= _LEAST_SHOWN for group in groups))
        rows = [_row(group) for group in groups[:top]]
        if rest := [part for group in groups[top:] for part in group]:
            rows.append((f"{_total(rest):+.4f}", "", counted(len(rest), "other change"), "", ""))
        used = [column for column in range(len(_HEADERS)) if any(row[column] for row in rows)]
        headers, *cells = ([row[column] for column in used] for row in (_HEADERS, *rows))
        verdict = f"score {self.difference:+.4f}" if rows else "no difference"
        if rows and self.has_scale:
            verdict += f", or {math.exp(min(self.difference, 700)):.3f} times the runtime"
        costs = Table(f"{self.title}: {verdict}", headers, cells, [self.note])
        differing = [(name, against, own) for name, (against, own) in self.geometry.items() if against != own]
        return [Table("Geometry", ("", "against", "config"), differing), costs] if differing else [costs]


def _total(parts: list[Part]) -> float:
    return sum(part.cost for part in parts)


def _alike(parts: list[Part]) -> list[list[Part]]:
    """The parts that differ only in their nodes, as those of repeated layers do. The costliest group is first."""
    groups: dict[tuple[object, ...], list[Part]] = {}
    for part in parts:
        groups.setdefault((part.what, part.change, part.likely_copy, part.source, part.cost > 0), []).append(part)
    return sorted(groups.values(), key=lambda group: -abs(_total(group)))


def _row(group: list[Part]) -> tuple[str, ...]:
    first, more = group[0], len(group) - _NODES_IN_A_ROW
    nodes = ", ".join(" and ".join(map(str, part.nodes)) for part in group[:_NODES_IN_A_ROW])
    change = "; ".join(filter(None, [first.change, "likely a copy" * first.likely_copy]))
    return f"{_total(group):+.4f}", nodes + f", {more:,} more" * (more > 0), first.what, change, first.source


def explain(
    model: Predictor | None, graph: Graph, config: int | Config, against: int | Config | None = None
) -> Explanation:
    """Split the difference between two configs' plain scores. Each is an index, or a config such as a tuner's.

    `against` defaults to the compiler's default where that is known, and else to the best-scored config.
    """
    model = model_or_shipped(model).among(check_graph(graph, needs_configs=True))
    if against is None:
        against = graph.default_config
    if against is None:
        against = int(ranking(graph, model.predict(graph))[0])
    (own, own_name), (other, other_name) = _named(graph, config), _named(graph, against)
    # With its ranks fixed, a model judges each config on its own, so a graph of just these two will do.
    pair = Measurements.of_configs(graph, [other, own]).as_graph(graph)
    parts = sorted(model.parts(pair), key=lambda part: -abs(part.cost))
    before, after = model.predict(pair)
    geometry = _geometry(pair) if isinstance(pair, TileGraph) else {}
    title = f"{graph.name}, {own_name} against {other_name}"
    return Explanation(title, float(after - before), parts, geometry, model.has_scale(graph))


def _named(graph: Graph, given: int | Config) -> tuple[Config, str]:
    if isinstance(given, int | np.integer) and not isinstance(given, bool):
        return graph.config(int(given)), f"config {given}"
    return graph.check_config(given), "the given config"


def _geometry(pair: TileGraph) -> dict[str, tuple[Any, Any]]:
    time = KernelTime.of(pair)
    tiling, traffic = time.tiling, time.traffic
    rows = {
        "bounds": [str(pair.config(index)) for index in (0, 1)],
        "iterations": [int(count) for count in tiling.iterations],
        "passes over the filter": [int(count) for count in tiling.iterations / tiling.output_tiles],
        "work done per work needed": raggedness(tiling).round(2).tolist(),
        "MiB moved": (traffic.moved_bytes / 2**20).round(2).tolist(),
        "MiB in one iteration": (traffic.held_bytes / 2**20).round(2).tolist(),
        "bound by": time.bound.tolist(),
    }
    return {name: (values[0], values[1]) for name, values in rows.items()}
