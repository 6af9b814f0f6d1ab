"""Many graphs at a glance."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from tpugraphs.data.collections import SPLITS
from tpugraphs.graph.graphs import Graph, LayoutGraph

_COUNTS = ("nodes", "edges", "configs", "distinct_configs", "configurable_nodes", "knobs")
_SCHEMA = pa.schema(
    dict.fromkeys(("name", "collection", "split", "kind"), pa.string())
    | dict.fromkeys(_COUNTS, pa.int64())
    | {"labelled": pa.bool_(), "label_source": pa.string(), "slowest_over_fastest": pa.float64()}
)


def summarise(graphs: Iterable[tuple[Path, Graph]]) -> pa.Table:
    """One row for each graph, which comes with its file. What does not apply to a graph is null."""
    return pa.Table.from_pylist([_row(file, graph) for file, graph in graphs], _SCHEMA)


def _row(file: Path, graph: Graph) -> dict[str, Any]:
    folder = file.absolute().parent.name
    row: dict[str, Any] = {
        "name": graph.name,
        "collection": graph.collection,
        "split": folder if folder in SPLITS else None,
        "kind": graph.kind,
        "nodes": graph.num_nodes,
        "edges": len(graph.program.edge_index),
        "configs": graph.num_configs,
        "distinct_configs": len(graph.repeats()[0]),
        "labelled": graph.labelled,
    }
    if isinstance(graph, LayoutGraph):
        row |= {"configurable_nodes": len(graph.knobs.node_ids), "knobs": len(graph.knobs)}
    if graph.labelled:
        row |= {"label_source": graph.label_source, "slowest_over_fastest": graph.runtimes.max() / graph.runtimes.min()}
    return row
