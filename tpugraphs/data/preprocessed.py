"""Handling npz files that someone has preprocessed. A change that loses nothing is undone, and others are refused."""

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph import columns
from tpugraphs.graph.columns import ListColumns
from tpugraphs.graph.opcodes import OPCODE_IDS

# The lists in which -1 can be a real value: the padding of a window, and that of a `pad` op.
_WINDOW_PADDING = (columns.WINDOW_PADDING_LOW, columns.WINDOW_PADDING_HIGH)
_EDGE_PADDING = (columns.EDGE_PADDING_LOW, columns.EDGE_PADDING_HIGH)


def restore_zero_padding(features: np.ndarray, opcodes: np.ndarray) -> None:
    """Change the unused slots of `node_feat`'s lists from -1, as some copies of the dataset have them, back to 0.

    Args:
        features: (nodes, 140) node features, which are changed in place.
        opcodes: (nodes,) opcode numbers.
    """
    # Sizes and layouts are never negative, and nearly every node has fewer than six, so their last slots reveal it.
    last_slots = features[:, [columns.SHAPE.values.stop - 1, columns.LAYOUT.values.stop - 1]]
    if not (last_slots == -1).any():
        return
    for list_columns in columns.LISTS.values():
        if list_columns not in (*_WINDOW_PADDING, *_EDGE_PADDING):
            clear_trailing_padding(features, list_columns)

    # Where -1 can be a real value, only the list's length tells where it ends.
    window_rank = features[:, columns.REVERSED_COUNT] + features[:, columns.UNREVERSED_COUNT]
    for list_columns in _WINDOW_PADDING:
        _clear_padding_beyond(features, list_columns, window_rank)
    rank = (features[:, columns.SHAPE.values] > 0).sum(axis=1)
    pad_rank = np.where(opcodes == OPCODE_IDS["pad"], rank, 0)
    for list_columns in _EDGE_PADDING:
        _clear_padding_beyond(features, list_columns, pad_rank)


def clear_trailing_padding(rows: np.ndarray, list_columns: ListColumns) -> None:
    """Overwrite with 0 the run of -1 at the end of a list, in each row.

    Args:
        rows: (n, columns) node features or tile configs, which are changed in place.
        list_columns: The columns that hold the list.
    """
    backwards = rows[:, list_columns.values][:, ::-1]
    is_trailing = np.logical_and.accumulate(backwards == -1, axis=1)
    backwards[is_trailing] = 0


def _clear_padding_beyond(rows: np.ndarray, list_columns: ListColumns, lengths: np.ndarray) -> None:
    """Overwrite with 0 each -1 that lies beyond the list's length in its row."""
    values = rows[:, list_columns.values]
    is_unused = np.arange(list_columns.length) >= lengths[:, None]
    values[(values == -1) & is_unused] = 0


def check_edges(edges: np.ndarray, opcodes: np.ndarray) -> None:
    """Refuse edges that were reversed, made undirected or given self-loops, as is often done for a GNN.

    Args:
        edges: (edges, 2) node ids, which should be a consumer and then its producer.
        opcodes: (nodes,) opcode numbers.

    Raises:
        InputError: If the edges have a cycle, or run the wrong way.
    """
    node = _find_node_on_cycle(edges, len(opcodes))
    if node is not None:
        raise InputError(
            f"edge_index has a cycle through node {node}, and a program has none; "
            "if it was made undirected or given self-loops, use the original file"
        )
    # A parameter has no operands, so it should only ever be a producer.
    is_parameter = opcodes[edges] == OPCODE_IDS["parameter"]
    parameters_consume, parameters_produce = is_parameter.any(axis=0)
    if parameters_consume and not parameters_produce:
        raise InputError("edge_index is reversed: [u, v] should mean that u consumes v; use the original file")


def _find_node_on_cycle(edges: np.ndarray, num_nodes: int) -> int | None:
    """Return the smallest node that lies on a directed cycle, or None if there is no cycle."""
    consumers, producers = edges.T
    if (consumers > producers).all():
        return None  # The nodes are in topological order, as they usually are.
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    adjacency = coo_matrix((np.ones(len(edges), dtype=bool), (consumers, producers)), shape=(num_nodes, num_nodes))
    _, component = connected_components(adjacency, connection="strong")
    on_cycle = consumers[component[consumers] == component[producers]]
    return int(on_cycle.min()) if len(on_cycle) else None
