"""Graphs for other libraries, and tables for other programs."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.layouts import TENSORS, Layout, NodeLayouts
from tpugraphs.io.atomic import PathLike, replacing

if TYPE_CHECKING:
    from torch_geometric.data import Data

_DIMENSIONS = pa.list_(pa.int64())


class ArrowTables(NamedTuple):
    """`options` says what the values in the `knob_N` columns of `configs` mean. It is empty for tile."""

    nodes: pa.Table
    configs: pa.Table
    options: pa.Table


def to_arrow(graph: Graph) -> ArrowTables:
    """A graph as Arrow tables, with one row a node, a config, and a choice of a configurable node."""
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
        configs |= {name: pa.array([getattr(it, name) for it in tiles], _DIMENSIONS) for name in TENSORS}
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
                [it.minor_to_major if isinstance(it, Layout) else None for it in layouts], _DIMENSIONS
            )
    return ArrowTables(pa.table(node_columns), pa.table(configs), pa.table(options))


def to_pyg(graph: Graph) -> "Data":
    """A graph as PyG's `Data`, with edges from producer to consumer and the runtimes in `y`.

    A tile graph has `config_feat`. A layout graph has `node_config_ids` and, as int8, `node_config_feat`.
    """
    import torch
    from torch_geometric.data import Data

    program = graph.program
    arrays = {
        "x": program.node_feat,
        "opcode": program.node_opcode.astype(np.int64),
        "edge_index": np.ascontiguousarray(program.edge_index.T[::-1]),
        "y": graph.runtimes,
    }
    if isinstance(graph, LayoutGraph):
        arrays["node_config_ids"] = graph.knobs.node_ids
        arrays["node_config_feat"] = graph.knobs.slots[graph.knobs.choices(graph.knobs.options)]
    else:
        arrays["config_feat"] = graph.encode()
    return Data(name=graph.name, **{key: torch.from_numpy(array.copy()) for key, array in arrays.items()})


def check_table_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: the name must end in .csv or .parquet")


def write_table(table: pa.Table, path: PathLike) -> None:
    """Write CSV or Parquet. In CSV, text that a spreadsheet would run as a formula gets a leading `'`."""
    import pyarrow.compute
    import pyarrow.csv
    import pyarrow.parquet

    check_table_path(path)
    with replacing(path) as scratch:
        if Path(path).suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, scratch)
            return
        columns = [
            pyarrow.compute.replace_substring_regex(it, r"^([=+\-@\t\r])", r"'\1") if it.type == pa.string() else it
            for it in table.columns
        ]
        pyarrow.csv.write_csv(pa.table(columns, table.column_names), scratch)
