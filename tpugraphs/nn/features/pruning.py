"""The part of a program that lies near some of its nodes."""

import numpy as np

from tpugraphs.graph.program import Program


def prune(program: Program, seeds: np.ndarray, hops: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes within `hops` of the seeds, their edges as (2, edges) from producer to consumer, and each
    node's new number. That is 0 for a node left out, and for node -1."""
    consumers, producers = np.ascontiguousarray(program.edge_index.T)
    kept = np.zeros(len(program) + 1, dtype=bool)
    kept[seeds] = True
    for _ in range(hops):
        touched = kept[consumers] | kept[producers]
        kept[consumers[touched]] = kept[producers[touched]] = True
    nodes = np.flatnonzero(kept)
    numbers = np.zeros(len(kept), dtype=np.int64)
    numbers[nodes] = np.arange(len(nodes))
    inside = kept[consumers] & kept[producers]
    return nodes, numbers[np.stack([producers[inside], consumers[inside]])], numbers
