"""Converting graphs for other libraries: to PyTorch Geometric's `Data`, and to Arrow tables."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tpugraphs.data.collections import SPLITS
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph, check_graph
from tpugraphs.graph.layouts import TENSORS, Layout, NodeLayouts

if TYPE_CHECKING:
    from torch_geometric.data import Data

_INTEGER_LIST = pa.list_(pa.int64())
_SUMMARY_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "collection": pa.string(),
        "split": pa.string(),
        "kind": pa.string(),
        "nodes": pa.int64(),
        "edges": pa.int64(),
        "configs": pa.int64(),
        "distinct_configs": pa.int64(),
        "configurable_nodes": pa.int64(),
        "knobs": pa.int64(),
        "labelled": pa.bool_(),
        "label_source": pa.string(),
        "slowest_over_fastest": pa.float64(),
    }
)


def to_pyg(graph: Graph) -> "Data":
    """Convert a graph to one PyTorch Geometric `Data` that holds the dataset's raw arrays and all the configs.

    The edges change form. `graph.program.edge_index` is the dataset's: (edges, 2), with the consumer first. The
    result's `edge_index` is PyG's: (2, edges), with the producer first, so that messages flow with the data.

    For scaled features and one `Data` for each config, use `tpugraphs.pyg.loader` instead.

    Args:
        graph: A layout or tile graph. All its configs are expanded, so `select` some of a large one first.

    Returns:
        A `Data` with the graph's `name`, and copies of these arrays:

        - `x`: (nodes, 140) float32, unscaled. `NODE_COLUMNS` names the columns.
        - `opcode`: (nodes,) int64.
        - `edge_index`: (2, edges) int64, from producer to consumer.
        - `y`: (configs,) `graph.runtimes`.
        - Tile graphs: `config_feat`, (configs, 24) float32.
        - Layout graphs: `node_config_ids`, (configurable nodes,); `node_config_feat`, (configs, configurable nodes, 18)
          int8; and `node_splits`, (1, splits).

        PyG can batch any tile graphs. It can batch layout graphs that have equally many configs, and joins their
        `node_config_feat` along the axis of the nodes.

    Raises:
        InputError: If `graph` is not a graph.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.load(DEMO_DATA / "npz/layout/jax/random/train/mlp_00.npz")
        >>> data = tg.to_pyg(graph)
        >>> graph.program.edge_index.shape, data.edge_index.shape
        ((78, 2), torch.Size([2, 78]))
        >>> data.node_config_feat.shape
        torch.Size([26, 5, 18])
    """
    from tpugraphs.data.pyg_data import GraphData

    program = check_graph(graph).program
    consumers, producers = program.edge_index.T
    arrays = {
        "x": program.node_feat,
        "opcode": program.node_opcode.astype(np.int64),
        "edge_index": np.stack([producers, consumers]),
        "y": graph.runtimes,
    }
    if isinstance(graph, LayoutGraph):
        knobs = graph.knobs
        arrays["node_config_ids"] = knobs.node_ids
        arrays["node_config_feat"] = knobs.slots[knobs.choices(knobs.options)]
        arrays["node_splits"] = np.array([[0, len(program)]]) if program.node_splits is None else program.node_splits
    else:
        arrays["config_feat"] = graph.encode()
    return GraphData.from_arrays(graph.name, arrays)


class ArrowTables(NamedTuple):
    """A graph as three Arrow tables. `to_arrow` lists their columns.

    Attributes:
        nodes: One row for each node.
        configs: One row for each config.
        options: One row for each option of each configurable node. It is empty for a tile graph.
    """

    nodes: pa.Table
    configs: pa.Table
    options: pa.Table


def to_arrow(graph: Graph) -> ArrowTables:
    """Convert a graph to Arrow tables, for pandas, Polars or DuckDB.

    Args:
        graph: A layout or tile graph.

    Returns:
        A named tuple of three tables. Layouts are listed from minor to major.

        - `nodes` has the columns `node`, `opcode`, `element_type`, `shape`, `layout`, `is_root`, `consumes` (the ids of
          the node's producers) and, for a layout graph, `configurable`.
        - `configs` has `config`, the index, and `runtime`, which is as the file holds it, or null without labels.
          A layout graph adds `knob_0`, `knob_1` and so on: the option that the config takes for each knob. A tile graph
          adds `normalizer`; the tile bounds `output`, `input` and `kernel`; `runtime_ns`, which equals `runtime`; and
          `normalized_runtime`, which is `runtime / normalizer`. That is `graph.runtimes`, the target of a ranking.
        - `options` says what each option of each knob means, with the columns `knob`, `option`, `node`, and the
          layouts `output`, `input` and `kernel`. A null layout is left to the compiler, and a null knob marks a node
          that is the same in all configs. This table is empty for a tile graph.

    Raises:
        InputError: If `graph` is not a graph.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> tables = tg.to_arrow(tg.load(DEMO_DATA / "npz/layout/jax/random/train/mlp_00.npz"))
        >>> tables.nodes.num_rows, tables.configs.num_rows
        (64, 26)
        >>> tables.options.column_names
        ['knob', 'option', 'node', 'output', 'input', 'kernel']
    """
    check_graph(graph)
    options = _options_table(graph) if isinstance(graph, LayoutGraph) else pa.table({})
    return ArrowTables(_nodes_table(graph), _configs_table(graph), options)


def _nodes_table(graph: Graph) -> pa.Table:
    ids = np.arange(graph.num_nodes)
    nodes = [graph.node(index) for index in range(graph.num_nodes)]
    # Edges are sorted by consumer, so each node's producers are consecutive.
    consumers, producers = graph.program.edge_index.T
    offsets = np.searchsorted(consumers, np.arange(graph.num_nodes + 1))
    columns = {
        "node": ids,
        "opcode": [node.opcode for node in nodes],
        "element_type": [node.element_type for node in nodes],
        "shape": pa.array([node.shape for node in nodes], _INTEGER_LIST),
        "layout": _layout_column(node.layout for node in nodes),
        "is_root": [node.is_root for node in nodes],
        "consumes": pa.ListArray.from_arrays(offsets, producers),
    }
    if isinstance(graph, LayoutGraph):
        columns["configurable"] = np.isin(ids, graph.knobs.node_ids)
    return pa.table(columns)


def _configs_table(graph: Graph) -> pa.Table:
    is_unlabelled = np.full(graph.num_configs, not graph.labelled)
    columns = {
        "config": np.arange(graph.num_configs),
        "runtime": pa.array(graph.config_runtime, mask=is_unlabelled),
    }
    if isinstance(graph, TileGraph):
        tiles = [graph.config(index) for index in range(graph.num_configs)]
        columns["normalizer"] = graph.normalizers
        for tensor in TENSORS:
            columns[tensor] = pa.array([getattr(tile, tensor) for tile in tiles], _INTEGER_LIST)
        columns["runtime_ns"] = columns["runtime"]
        columns["normalized_runtime"] = pa.array(graph.runtimes, mask=is_unlabelled)
    elif isinstance(graph, LayoutGraph):
        for knob, options in enumerate(graph.knobs.options.T):
            columns[f"knob_{knob}"] = options
    return pa.table(columns)


def _options_table(graph: LayoutGraph) -> pa.Table:
    knobs = graph.knobs
    owners = knobs.choice_owners  # for each row, its node's position among the configurable nodes
    knob_of_row = knobs.knob_of_node[owners]
    columns = {
        "knob": pa.array(knob_of_row, mask=knob_of_row < 0),
        "option": np.arange(len(owners)) - knobs.choice_starts[owners],
        "node": knobs.node_ids[owners],
    }
    choices = [NodeLayouts.decode(slots) for slots in knobs.slots]
    for tensor in TENSORS:
        columns[tensor] = _layout_column(getattr(choice, tensor) for choice in choices)
    return pa.table(columns)


def _layout_column(layouts: Iterable[object]) -> pa.Array:
    """Return each layout's minor-to-major order, with null for anything that is not a `Layout`."""
    orders = [layout.minor_to_major if isinstance(layout, Layout) else None for layout in layouts]
    return pa.array(orders, _INTEGER_LIST)


def summarize_graphs(graphs: Iterable[tuple[Path, Graph]]) -> pa.Table:
    """Tabulate the size and the labels of many graphs.

    Args:
        graphs: Pairs of a file and its graph. The file's folder gives the split. No graph is kept in memory.

    Returns:
        One row for each graph, with the columns that `Dataset.summary` lists. What does not apply to a graph is null.
    """
    return pa.Table.from_pylist([_summary_row(file, graph) for file, graph in graphs], _SUMMARY_SCHEMA)


def _summary_row(file: Path, graph: Graph) -> dict[str, Any]:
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
        row["configurable_nodes"] = len(graph.knobs.node_ids)
        row["knobs"] = len(graph.knobs)
    if graph.labelled:
        row["label_source"] = graph.label_source
        row["slowest_over_fastest"] = graph.runtimes.max() / graph.runtimes.min()
    return row
