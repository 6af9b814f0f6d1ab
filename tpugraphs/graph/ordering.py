"""Sorting configs by score, in a way that does not depend on their position in a file."""

import numpy as np

from tpugraphs._base.errors import InputError, as_array, wrong_type
from tpugraphs.graph.graphs import Graph, LayoutGraph, check_graph


def ranking(graph: Graph, scores: np.ndarray) -> np.ndarray:
    """Sort a graph's configs from best to worst.

    A hash of each config's content breaks ties. A stable sort would favour config 0, which is often the compiler's
    default, and so would give credit for the order of the file.

    Args:
        graph: The graph whose configs were scored.
        scores: (configs,) predicted costs, as from `model.predict(graph)`. Lower is faster. A list or a tensor will do.

    Returns:
        (configs,) config indices, with that of the lowest score first.

    Raises:
        InputError: Unless there is one number for each config.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.load(DEMO_DATA / "npz/layout/jax/random/train/mlp_00.npz").select([0, 1, 2])
        >>> tg.ranking(graph, [0.3, 0.1, 0.2]).tolist()
        [1, 2, 0]
    """
    check_graph(graph)
    values = as_array(scores)
    if values.dtype.kind not in "biuf":
        raise wrong_type("an array of scores", scores)
    if values.shape != (graph.num_configs,):
        raise InputError(f"{graph.name}: it has {graph.num_configs:,} configs, but the scores' shape is {values.shape}")
    return np.lexsort((config_hashes(graph), values))


def config_hashes(graph: Graph, seed: int = 0) -> np.ndarray:
    """Hash each config by its content, whatever its index and the other configs are.

    Args:
        graph: The graph whose configs are hashed.
        seed: Selects one of many unrelated hash functions.

    Returns:
        uint64 (configs,) numbers that look random.
    """
    if not isinstance(graph, LayoutGraph):
        return _hash_rows(graph.config_rows, seed)
    # The hash is a sum over the nodes, so it does not depend on how they are tied into knobs.
    knobs = graph.knobs
    choice_nodes = knobs.node_ids[knobs.choice_owners]
    choice_hashes = _hash_rows(np.column_stack([choice_nodes, knobs.slots]), seed)
    # The extra last option is that of the nodes that never change.
    option_hashes = np.zeros(knobs.option_counts.sum() + 1, dtype=np.uint64)
    np.add.at(option_hashes, knobs.choice_options, choice_hashes)
    return _scramble(knobs.totals(option_hashes) + option_hashes[-1:], seed)


def _hash_rows(rows: np.ndarray, seed: int) -> np.ndarray:
    """Return a uint64 hash of each row of whole numbers."""
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for column in rows.T:
        hashes = _scramble(hashes + column.astype(np.int64).view(np.uint64), seed)
    return hashes


def _scramble(values: np.ndarray, seed: int) -> np.ndarray:
    """Mix the bits of uint64 values, by three rounds of multiplying and xor-shifting."""
    values = values + np.uint64(seed + 1)
    for _ in range(3):
        values *= np.uint64(0xD6E8FEB86659FD93)
        values ^= values >> np.uint64(32)
    return values
