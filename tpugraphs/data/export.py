"""Graphs for other libraries, and tables for other programs."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from tpugraphs._base.atomic import PathLike
from tpugraphs._base.errors import InputError
from tpugraphs._base.outputs import writing
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph, check_graph
from tpugraphs.graph.layouts import TENSORS, Layout, NodeLayouts

if TYPE_CHECKING:
    from torch_geometric.data import Data

_DIMENSIONS = pa.list_(pa.int64())
_FORMULA = r"^([=+\-@\t\r])"


class ArrowTables(NamedTuple):
    """`options` says what the values in the `knob_N` columns of `configs` mean. It is empty for tile."""

    nodes: pa.Table
    configs: pa.Table
    options: pa.Table


def to_arrow(graph: Graph) -> ArrowTables:
    """A graph as Arrow tables, with one row a node, a config, and a choice of a configurable node.

    `runtime` is as the file holds it. A kernel's `runtime_ns` is the same, and its `normalized_runtime`
    is that over `normalizer`, which `graph.runtimes` gives and rankings are judged against.
    """
    check_graph(graph)
    nodes = [graph.node(index) for index in range(graph.num_nodes)]
    consumers, producers = graph.program.edge_index.T
    node_columns = {
        "node": np.arange(len(nodes)),
        "opcode": [node.opcode for node in nodes],
        "element_type": [node.element_type for node in nodes],
        "shape": pa.array([node.shape for node in nodes], _DIMENSIONS),
        "layout": pa.array([node.layout and node.layout.minor_to_major for node in nodes], _DIMENSIONS),
        "is_root": [node.is_root for node in nodes],
        "consumes": pa.ListArray.from_arrays(np.searchsorted(consumers, np.arange(len(nodes) + 1)), producers),
    }
    missing = np.full(graph.num_configs, not graph.labelled)
    configs = {
        "config": np.arange(graph.num_configs),
        "runtime": pa.array(graph.config_runtime, mask=missing),
    }
    options = {}
    if isinstance(graph, TileGraph):
        tiles = [graph.config(index) for index in range(graph.num_configs)]
        configs["normalizer"] = graph.normalizers
        configs |= {name: pa.array([getattr(tile, name) for tile in tiles], _DIMENSIONS) for name in TENSORS}
        configs["runtime_ns"] = configs["runtime"]
        configs["normalized_runtime"] = pa.array(graph.runtimes, mask=missing)
    elif isinstance(graph, LayoutGraph):
        knobs, owners = graph.knobs, graph.knobs.choice_owners
        node_columns["configurable"] = np.isin(np.arange(len(nodes)), knobs.node_ids)
        configs |= {f"knob_{knob}": column for knob, column in enumerate(knobs.options.T)}
        options = {
            "knob": pa.array(knobs.knob_of_node[owners], mask=knobs.knob_of_node[owners] < 0),
            "option": np.arange(len(owners)) - knobs.choice_starts[owners],
            "node": knobs.node_ids[owners],
        }
        choices = [NodeLayouts.decode(slots) for slots in knobs.slots]
        for name in TENSORS:
            layouts = (getattr(choice, name) for choice in choices)
            options[name] = pa.array(
                [layout.minor_to_major if isinstance(layout, Layout) else None for layout in layouts], _DIMENSIONS
            )
    return ArrowTables(pa.table(node_columns), pa.table(configs), pa.table(options))


def to_pyg(graph: Graph) -> "Data":
    """A graph as PyG's `Data`, with edges from producer to consumer and `graph.runtimes` in `y`.

    A tile graph has `config_feat`. A layout graph has `node_config_ids`, `node_splits` and, as int8,
    `node_config_feat`. Layout graphs with equally many configs batch along the axis of the nodes.
    """
    from tpugraphs.data.pyg_data import GraphData

    program = check_graph(graph).program
    arrays = {
        "x": program.node_feat,
        "opcode": program.node_opcode.astype(np.int64),
        "edge_index": program.edge_index.T[::-1],
        "y": graph.runtimes,
    }
    if isinstance(graph, LayoutGraph):
        arrays["node_config_ids"] = graph.knobs.node_ids
        arrays["node_config_feat"] = graph.knobs.slots[graph.knobs.choices(graph.knobs.options)]
        arrays["node_splits"] = np.array([[0, len(program)]]) if program.node_splits is None else program.node_splits
    else:
        arrays["config_feat"] = graph.encode()
    return GraphData.of(graph.name, arrays)


def check_table_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: the name must end in .csv or .parquet")


def write_table(table: pa.Table, path: PathLike) -> None:
    """Write CSV or Parquet. In CSV, text that a spreadsheet would run as a formula gets a leading `'`."""
    import pyarrow.compute
    import pyarrow.csv
    import pyarrow.parquet

    check_table_path(path)
    with writing(path) as scratch, scratch.open("wb") as stream:
        if Path(path).suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, stream)
            return
        defused = functools.partial(pyarrow.compute.replace_substring_regex, pattern=_FORMULA, replacement=r"'\1")
        columns = [defused(column) if column.type == pa.string() else column for column in table.columns]
        pyarrow.csv.write_csv(pa.table(columns, table.column_names), stream)
