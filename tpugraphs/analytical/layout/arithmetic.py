"""The time that each matmul and convolution computes for, by the layouts of its tensors."""

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import OUTPUT, ROWS
from tpugraphs.analytical.layout.tensors import MINOR, SECOND
from tpugraphs.analytical.mxu import always_packs, mxu_rows
from tpugraphs.graph.padding import LANES, SUBLANES, rounded_up


def mxu_seconds(analysis: ProgramAnalysis) -> np.ndarray:
    """Each site's time on the MXU in one run of the program.

    The operand that gives the output its lanes is stationary, and the rest of the output streams.

    Args:
        analysis: Of the program.

    Returns:
        (sites, 2, 36): without and with packed taps, by the cell of the output.
    """
    matmuls = analysis.matmuls
    side = analysis.target.matrix_unit
    outputs = matmuls.holders[:, OUTPUT]
    sizes = analysis.sizes(outputs).astype(np.float64)
    elements = sizes.prod(axis=1, keepdims=True)
    lanes = sizes[:, MINOR]
    # A dimension of size 1 is no side of a matrix, and fills no tile.
    sublane_padding = np.where(sizes > 1, rounded_up(sizes, SUBLANES) / sizes, 1)[:, SECOND]
    streamed = elements / matmuls.batches[:, None] / lanes * sublane_padding
    depth = matmuls.contracted[:, None]
    window = matmuls.window[:, None]

    unpacked = mxu_rows(lanes, streamed, depth, 1, side)
    packed = mxu_rows(lanes, streamed, depth, window, side)
    # Lanes that a dimension of size 1 would leave empty take further taps.
    packed = np.minimum(np.where(lanes > 1, packed, packed / side), unpacked)
    batch_in_lanes = analysis.regions.by_region(outputs, matmuls.roles[:, OUTPUT])[:, MINOR] == ROWS
    unpacked = np.where(always_packs(matmuls.output_rows[:, None], depth, window, batch_in_lanes), packed, unpacked)

    taps = matmuls.flops / (2 * elements[:, 0] * matmuls.contracted)
    passes = np.where(matmuls.is_depthwise, 0, taps * matmuls.batches * analysis.site_runs)
    row_seconds = 2 * side**2 / analysis.target.flops_per_second
    return np.stack([unpacked, packed], axis=1) * (passes * row_seconds)[:, None, None]


def vector_seconds(analysis: ProgramAnalysis) -> np.ndarray:
    """The vector unit's time for depthwise convolutions in one run of the program, before padding.

    Args:
        analysis: Of the program.

    Returns:
        (tensors,): the time stands at the activation in whose layout the convolution works, and the rest are 0.
    """
    register_ops = analysis.matmuls.flops / (SUBLANES * LANES) * analysis.site_runs
    return (
        analysis.matmuls.depthwise_activation * register_ops[:, None] / analysis.target.vector_ops_per_second
    ).ravel()
