"""Explaining why the model scores one config as slower than another.

Each scorer splits its difference in score into `Part`s (see `nn/parts.py`). This file applies the correction by
measurements to those parts, and formats them.
"""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from typing_extensions import override

from tpugraphs._base.display import Table, TableDisplay, pluralize
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.evaluation.predictors import Predictor
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph, TileGraph, check_graph
from tpugraphs.graph.ordering import ranking
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.correction.tile import TileCorrection, overhang_ratio
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.loading import model_or_shipped
from tpugraphs.nn.parts import Part, node_part

_MAX_ROWS = 10
_MAX_NODES_PER_ROW = 3
_HEADERS = ("cost", "node", "what", "change", "source")
# A smaller cost would print as 0.
_MIN_COST_SHOWN = 5e-5
_NOTE = "This is the model's estimate, not a measurement. A cost is in log runtime: 0.01 is about 1%."
_NOTE_WITHOUT_SCALE = (
    "This is the model's estimate, not a measurement. Its loss learned only an order, so costs have no unit."
)


@dataclass(frozen=True, repr=False)
class Explanation(TableDisplay):
    """The difference between two configs' scores, in parts. It prints as a table, and `plots.explanation` draws it.

    Attributes:
        title: The graph and the two configs, in words.
        difference: The config's score less that of the config it is compared against. Positive means slower.
        parts: Parts whose costs add up to `difference`, the largest in magnitude first. Each has a `cost`, the
            `nodes` that it belongs to, `what` they are, the `change` in their layouts, whether that brings a
            `likely_copy`, and the `source` line. For a tile graph, a part is a term of the kernel's time.
        geometry: For a tile graph, facts such as "iterations" by name, each for `against` and then for the config.
        has_scale: Whether costs are in log runtime, where 0.01 is about 1%. Otherwise they have no unit.
    """

    title: str
    difference: float
    parts: list[Part]
    geometry: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    has_scale: bool = True

    @property
    def note(self) -> str:
        """A reminder that the costs are not measured, with their unit."""
        return _NOTE if self.has_scale else _NOTE_WITHOUT_SCALE

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and `note`, in a form that `json.dumps` takes."""
        return asdict(self) | {"note": self.note}

    @override
    def _tables(self, top: int = _MAX_ROWS) -> list[Table]:
        tables = []
        differing = [(name, against, value) for name, (against, value) in self.geometry.items() if against != value]
        if differing:
            tables.append(Table("Geometry", ("", "against", "config"), differing))
        tables.append(self._cost_table(top))
        return tables

    def _cost_table(self, top: int) -> Table:
        """List the `top` costliest groups of parts, and the rest in one row."""
        groups = _group_repeated(self.parts)
        shown = min(top, sum(abs(_total_cost(group)) >= _MIN_COST_SHOWN for group in groups))
        rows = [_table_row(group) for group in groups[:shown]]
        rest = [part for group in groups[shown:] for part in group]
        if rest:
            rows.append((f"{_total_cost(rest):+.4f}", "", pluralize(len(rest), "other change"), "", ""))

        used_columns = [column for column in range(len(_HEADERS)) if any(row[column] for row in rows)]
        headers = [_HEADERS[column] for column in used_columns]
        cells = [[row[column] for column in used_columns] for row in rows]
        verdict = f"score {self.difference:+.4f}" if rows else "no difference"
        if rows and self.has_scale:
            ratio = math.exp(min(self.difference, 700))  # More would overflow.
            verdict += f", or {ratio:.3f} times the runtime"
        return Table(f"{self.title}: {verdict}", headers, cells, [self.note])


def explain(
    model: Predictor | None, graph: Graph, config: int | Config, against: int | Config | None = None
) -> Explanation:
    """Split the difference between two configs' scores into parts that add up to it.

    The scores are those without the search prior, and include the model's measurements.

    Args:
        model: A `CostModel`, or None for the shipped weights.
        graph: A layout or tile graph.
        config: The config to explain: an index into the graph, or a config of its program, such as a tuner's.
        against: The config to compare with, in either form. Default: the compiler's default where that is known, and
            otherwise the graph's best-scored config.

    Returns:
        An explanation, which prints as a table. It has `difference`, `parts` and `to_dict()`.

    Raises:
        InputError: A config does not belong to the graph, or the model's architecture cannot split its scores.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")[0]
        >>> explanation = tg.explain(tg.load_model(), graph, 5, against=0)
        >>> explanation.parts[0].what.split()[0]
        'convolution'
        >>> abs(sum(part.cost for part in explanation.parts) - explanation.difference) < 1e-4
        True
    """
    # With its candidates fixed, a model scores each config independently, so a graph of just two will do.
    model = model_or_shipped(model).with_candidates(check_graph(graph, needs_configs=True))
    if against is None:
        against = graph.default_config
    if against is None:
        against = int(ranking(graph, model.predict(graph))[0])
    config, config_name = _resolve_config(graph, config)
    against, against_name = _resolve_config(graph, against)
    pair = Measurements.of_configs(graph, [against, config]).as_graph(graph)

    parts = model.uncorrected_parts(pair)
    if model.measurements(pair):
        parts = _corrected_parts(model, pair, parts)
    against_score, score = model.predict(pair)
    return Explanation(
        title=f"{graph.name}, {config_name} against {against_name}",
        difference=float(score - against_score),
        parts=sorted(parts, key=lambda part: -abs(part.cost)),
        geometry=_tile_geometry(pair) if isinstance(pair, TileGraph) else {},
        has_scale=model.has_scale(graph),
    )


def _resolve_config(graph: Graph, config: int | Config) -> tuple[Config, str]:
    """Return the checked config that a user's argument stands for, and its name for the title."""
    if isinstance(config, int | np.integer) and not isinstance(config, bool):
        return graph.config(int(config)), f"config {config}"
    return graph.check_config(config), "the given config"


def _corrected_parts(model: CostModel, pair: Graph, uncorrected_parts: list[Part]) -> list[Part]:
    """Return the parts of the difference between two configs' corrected scores.

    For a tile graph, the correction is one more part. For a layout graph, the correction's effects take the place of
    the scorer's parts, and two nodes share a cost where their layouts disagree.
    """
    uncorrected = model.uncorrected_scores(pair)
    correction = model.correction(pair)
    if isinstance(correction, TileCorrection):
        before, after = correction.scores(pair, uncorrected) - uncorrected
        if after == before:
            return uncorrected_parts
        return [*uncorrected_parts, Part(float(after - before), (), "measurements")]

    assert isinstance(pair, LayoutGraph)
    cost_by_node: dict[int, float] = defaultdict(float)
    for part in uncorrected_parts:
        for node in part.nodes:
            cost_by_node[node] += part.cost / len(part.nodes)
    nodes_with_copies = {node for part in uncorrected_parts if part.likely_copy for node in part.nodes}
    configs = (pair.config(0), pair.config(1))
    parts = []
    for nodes, cost in correction.split(pair, uncorrected, cost_by_node).items():
        if nodes:
            likely_copy = len(nodes) > 1 or nodes[0] in nodes_with_copies
            parts.append(node_part(pair, configs, nodes, cost, likely_copy))
        else:
            parts.append(Part(cost, (), "all changes together"))
    return parts


def _tile_geometry(pair: TileGraph) -> dict[str, tuple[Any, Any]]:
    """Return what the analytical model makes of two tile configs, by the name of each fact."""
    time = KernelTime.of(pair)
    facts = {
        "bounds": [str(pair.config(index)) for index in (0, 1)],
        "iterations": [int(count) for count in time.tiling.iterations],
        "passes over the filter": [int(count) for count in time.tiling.iterations / time.tiling.output_tiles],
        "work done per work needed": overhang_ratio(time.tiling).round(2).tolist(),
        "MiB moved": (time.traffic.moved_bytes / 2**20).round(2).tolist(),
        "MiB in one iteration": (time.traffic.held_bytes / 2**20).round(2).tolist(),
        "bound by": time.bound.tolist(),
    }
    return {name: (values[0], values[1]) for name, values in facts.items()}


def _total_cost(parts: list[Part]) -> float:
    return sum(part.cost for part in parts)


def _group_repeated(parts: list[Part]) -> list[list[Part]]:
    """Group the parts that differ only in their nodes, as those of repeated layers do. The costliest group is first."""
    groups: dict[tuple[object, ...], list[Part]] = defaultdict(list)
    for part in parts:
        groups[part.what, part.change, part.likely_copy, part.source, part.cost > 0].append(part)
    return sorted(groups.values(), key=lambda group: -abs(_total_cost(group)))


def _table_row(group: list[Part]) -> tuple[str, ...]:
    """Format a group of parts as the cells under `_HEADERS`."""
    first = group[0]
    nodes = [" and ".join(map(str, part.nodes)) for part in group[:_MAX_NODES_PER_ROW]]
    if len(group) > _MAX_NODES_PER_ROW:
        nodes.append(f"{len(group) - _MAX_NODES_PER_ROW:,} more")
    changes = [first.change] if first.change else []
    if first.likely_copy:
        changes.append("likely a copy")
    return f"{_total_cost(group):+.4f}", ", ".join(nodes), first.what, "; ".join(changes), first.source
