"""Putting configs in order without regard to their position in a file."""

import numpy as np

from tpugraphs._base.errors import InputError, as_array, wrong_kind
from tpugraphs.graph.graphs import Graph, LayoutGraph, check_graph


def _mix(values: np.ndarray, seed: int) -> np.ndarray:
    values = values + np.uint64(seed + 1)
    for _ in range(3):
        values *= np.uint64(0xD6E8FEB86659FD93)
        values ^= values >> np.uint64(32)
    return values


def _row_hashes(rows: np.ndarray, seed: int) -> np.ndarray:
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for column in rows.T:
        hashes = _mix(hashes + column.astype(np.int64).view(np.uint64), seed)
    return hashes


def config_hashes(graph: Graph, seed: int = 0) -> np.ndarray:
    """A random-looking uint64 for each config, which depends on what the config says and on nothing else."""
    if not isinstance(graph, LayoutGraph):
        return _row_hashes(graph.config_rows, seed)
    knobs = graph.knobs
    by_choice = _row_hashes(np.c_[knobs.node_ids[knobs.choice_owners], knobs.slots], seed)
    # The last cell takes the nodes that never change.
    by_option = np.zeros(knobs.option_counts.sum() + 1, dtype=np.uint64)
    np.add.at(by_option, knobs.choice_options, by_choice)
    return _mix(knobs.totals(by_option) + by_option[-1:], seed)


def ranking(graph: Graph, scores: np.ndarray) -> np.ndarray:
    """Config indices, best score first. A hash of the config breaks ties, as position would favour config 0."""
    check_graph(graph)
    values = as_array(scores)
    if values.dtype.kind not in "biuf":
        raise wrong_kind("an array of scores", scores)
    if values.shape != (graph.num_configs,):
        raise InputError(f"{graph.name}: it has {graph.num_configs:,} configs, but the scores' shape is {values.shape}")
    return np.lexsort((config_hashes(graph), values))
