"""What the encoder reads of a node."""

import numpy as np

from tpugraphs.baselines.handmade.geometry import Geometry, stack
from tpugraphs.graph import columns
from tpugraphs.graph.program import Program

NODE_FEATURES = 7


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
