"""The part of a program that a GNN reads."""

import numpy as np

from tpugraphs.features.geometry import Geometry, stack
from tpugraphs.graph import columns
from tpugraphs.graph.program import Program

NODE_FEATURES = 7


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


def node_features(program: Program, geometry: Geometry, nodes: np.ndarray) -> np.ndarray:
    """What the encoder knows of a node besides its opcode. None of it names a particular dimension."""
    consumers, producers = program.edge_index.T
    return stack(
        [
            np.log(geometry.bytes[nodes] / geometry.bytes.max()) / 8,
            geometry.rank[nodes] / 4,
            geometry.element_bytes[nodes] / 4,
            program.node_feat[nodes, columns.IS_ROOT] > 0,
            np.log(program.node_feat[nodes, columns.WINDOW_SIZE.product].clip(1)) / 4,
            np.log1p(np.bincount(consumers, minlength=len(program))[nodes].clip(max=16)) / 2,
            np.log1p(np.bincount(producers, minlength=len(program))[nodes].clip(max=16)) / 2,
        ]
    )
