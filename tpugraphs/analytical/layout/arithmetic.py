"""The time that each matmul and convolution spends on the MXU or the VPU, by the layouts of its tensors."""

import numpy as np

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import OUTPUT, ROWS
from tpugraphs.analytical.layout.tensors import MINOR, SECOND
from tpugraphs.analytical.mxu import always_packs, mxu_rows
from tpugraphs.graph.padding import REGISTER_ELEMENTS, SUBLANES, rounded_up


def mxu_seconds(analysis: ProgramAnalysis) -> np.ndarray:
    """Return each site's time on the MXU in one execution of the program, for each layout of its output.

    The operand that gives the output its most minor dimension is stationary, and the rest of the output streams past
    it. `tpugraphs.analytical.mxu` explains these words, and the packing of a convolution's taps.

    Args:
        analysis: The program's sites, and the chip.

    Returns:
        (sites, 2, 36) seconds without and with packed taps, for each cell of the output. They are 0 for a reshape and
        for a depthwise convolution.
    """
    matmuls = analysis.matmuls
    side = analysis.target.matrix_unit
    outputs = matmuls.holders[:, OUTPUT]
    sizes = analysis.sizes(outputs).astype(np.float64)
    elements = sizes.prod(axis=1, keepdims=True)
    lanes = sizes[:, MINOR]
    # A dimension of size 1 is no side of a matrix, and is not padded to fill the sublanes.
    sublane_padding = np.where(sizes > 1, rounded_up(sizes, SUBLANES) / sizes, 1)[:, SECOND]
    streamed = elements / matmuls.batches[:, None] / lanes * sublane_padding
    depth = matmuls.contracted[:, None]
    window = matmuls.window[:, None]

    unpacked_rows = mxu_rows(lanes, streamed, depth, 1, side)
    packed_rows = mxu_rows(lanes, streamed, depth, window, side)
    # The lanes that a dimension of size 1 would leave empty take further taps.
    packed_rows = np.minimum(np.where(lanes > 1, packed_rows, packed_rows / side), unpacked_rows)
    batch_in_lanes = analysis.regions.by_region(outputs, matmuls.roles[:, OUTPUT])[:, MINOR] == ROWS
    packs_anyway = always_packs(matmuls.output_rows[:, None], depth, window, batch_in_lanes)
    unpacked_rows = np.where(packs_anyway, packed_rows, unpacked_rows)

    taps = matmuls.flops / (2 * elements[:, 0] * matmuls.contracted)
    repeats = np.where(matmuls.is_depthwise, 0, taps * matmuls.batches * analysis.site_runs)
    row_seconds = analysis.target.row_seconds
    return np.stack([unpacked_rows, packed_rows], axis=1) * (repeats * row_seconds)[:, None, None]


def vpu_seconds(analysis: ProgramAnalysis) -> np.ndarray:
    """Return the time of depthwise convolutions on the VPU in one execution of the program, before padding.

    Args:
        analysis: The program's sites, and the chip.

    Returns:
        (tensors,) seconds. A convolution's time is entered at the activation in whose layout it works, and all other
        entries are 0.
    """
    matmuls = analysis.matmuls
    register_ops = matmuls.flops / REGISTER_ELEMENTS * analysis.site_runs
    seconds = matmuls.depthwise_activation * register_ops[:, None] / analysis.target.vector_ops_per_second
    return seconds.ravel()
