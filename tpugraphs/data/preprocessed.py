"""Arrays as other people's preprocessing leaves them: mended where nothing is lost, and refused elsewhere."""

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph import columns
from tpugraphs.graph.columns import ListColumns
from tpugraphs.graph.opcodes import OPCODE_IDS

_SIGNED_WINDOW = (columns.WINDOW_PADDING_LOW, columns.WINDOW_PADDING_HIGH)
_SIGNED_EDGES = (columns.EDGE_PADDING_LOW, columns.EDGE_PADDING_HIGH)


def pad_with_zeros(features: np.ndarray, opcodes: np.ndarray) -> None:
    """Where `node_feat`'s lists are padded with -1, as in some copies of the dataset, pad them with 0."""
    # Sizes and layouts are never negative, and nearly every node has fewer than six.
    if not (features[:, [columns.SHAPE.values.stop - 1, columns.LAYOUT.values.stop - 1]] == -1).any():
        return
    for part in columns.LISTS.values():
        if part not in (*_SIGNED_WINDOW, *_SIGNED_EDGES):
            clear_trailing(features, part)
    # An op's own padding can be -1 too, so only its length tells where such a list ends.
    window_rank = features[:, columns.REVERSED_COUNT] + features[:, columns.UNREVERSED_COUNT]
    padded_rank = (features[:, columns.SHAPE.values] > 0).sum(axis=1) * (opcodes == OPCODE_IDS["pad"])
    for parts, lengths in ((_SIGNED_WINDOW, window_rank), (_SIGNED_EDGES, padded_rank)):
        for part in parts:
            values = features[:, part.values]
            values[(values == -1) & (np.arange(part.length) >= lengths[:, None])] = 0


def clear_trailing(rows: np.ndarray, part: ListColumns) -> None:
    """Write 0 over the run of -1 that ends a list, in each row."""
    backwards = rows[:, part.values][:, ::-1]
    backwards[np.logical_and.accumulate(backwards == -1, axis=1)] = 0


def check_edges(edges: np.ndarray, opcodes: np.ndarray) -> None:
    """Refuse edges that were reversed, made undirected or given self-loops, as for a GNN."""
    if (node := _node_on_cycle(edges, len(opcodes))) is not None:
        raise InputError(
            f"edge_index has a cycle through node {node}, and a program has none; "
            "if it was made undirected or given self-loops, use the original file"
        )
    consumes, is_consumed = (opcodes[edges] == OPCODE_IDS["parameter"]).any(axis=0)
    if consumes and not is_consumed:
        raise InputError("edge_index is reversed: [u, v] should mean that u consumes v; use the original file")


def _node_on_cycle(edges: np.ndarray, nodes: int) -> int | None:
    consumers, producers = edges.T
    if (consumers > producers).all():
        return None
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    matrix = coo_matrix((np.ones(len(edges), dtype=bool), (consumers, producers)), shape=(nodes, nodes))
    component = connected_components(matrix, connection="strong")[1]
    on_cycle = consumers[component[consumers] == component[producers]]
    return int(on_cycle.min()) if len(on_cycle) else None
