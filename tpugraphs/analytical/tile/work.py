"""The work that a tiling gives to HBM, to the MXU and to the VPU. No chip's rates enter here."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.analytical.tile.kernel import ANCHOR, FILTER, Kernel, View
from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.graph.opcodes import element_bytes
from tpugraphs.graph.program import Node

_NO_VPU_WORK = {"parameter", "constant", "bitcast", "fusion", "call", "get-tuple-element", "convolution"}
_SLOW_FUNCTIONS = {
    "atan2",
    "cbrt",
    "cosine",
    "divide",
    "exponential",
    "exponential-minus-one",
    "log",
    "log-plus-one",
    "logistic",
    "power",
    "remainder",
    "rng",
    "rsqrt",
    "sine",
    "sqrt",
    "tan",
    "tanh",
}
# VPU ops for each register: to apply a slow function, to move it row by row, and to add it to a partial sum.
_SLOW_FUNCTION_OPS = 8
_SHUFFLE_OPS = 8
_ACCUMULATE_OPS = 4


@dataclass(frozen=True)
class Transfers:
    """The traffic between HBM and VMEM, summed over a kernel's parameters and results.

    Attributes:
        data_bytes: The bytes of the tensors, each counted once and without padding.
        stored_bytes: The same with padding.
        moved_bytes: (configs,) bytes moved. They include what is fetched again: halos, registers that two tiles share,
            and further passes.
        overhang_bytes: (configs,) bytes by which ragged tiles reach past the tensors' edges.
        held_bytes: (configs,) bytes in VMEM during one iteration.
        jumps: (configs,) jumps between contiguous runs, each weighted by how far it goes and how short its run is.
    """

    data_bytes: float
    stored_bytes: float
    moved_bytes: np.ndarray
    overhang_bytes: np.ndarray
    held_bytes: np.ndarray
    jumps: np.ndarray

    @classmethod
    def of(cls, tiling: Tiling) -> Self:
        """Count a kernel's transfers.

        Args:
            tiling: The kernel's loops under some configs.

        Returns:
            The transfers under each of those configs.
        """
        kernel = tiling.kernel
        dataflow = kernel.dataflow
        # Tensors that are tiled alike are computed together.
        tensor_counts = Counter(
            (kernel.views[node], element_bytes(dataflow.nodes[node].element_type), is_result)
            for nodes, is_result in ((dataflow.parameters, False), (dataflow.results, True))
            for node in nodes
        )
        data_bytes = 0.0
        stored_bytes = 0.0
        moved_bytes, overhang_bytes, held_bytes, jumps = np.zeros((4, len(tiling.iterations)))
        for (view, bytes_per_element, is_result), num_tensors in tensor_counts.items():
            tile = tiling.tiles[view]
            register_bytes = num_tensors * tile.register_bytes(bytes_per_element)
            # A result that several iterations add to is written once.
            moved_registers = tile.clipped_registers * (tile.count if is_result else tile.fetches)
            data_bytes += num_tensors * bytes_per_element * np.prod(view.shape, dtype=np.float64)
            stored_bytes += register_bytes * tile.extent.prod()
            moved_bytes += register_bytes * moved_registers
            overhang_bytes += register_bytes * moved_registers * (tile.registers / tile.clipped_registers - 1)
            held_bytes += register_bytes * tile.registers

            # A jump costs little if it skips little, and is hidden behind a long run.
            num_runs = num_tensors * moved_registers / tile.run
            skipped_share = np.where(tile.registers > tile.run, 1 - tile.run / tile.stride, 0)
            jumps += num_runs * skipped_share / tile.run
        return cls(float(data_bytes), float(stored_bytes), moved_bytes, overhang_bytes, held_bytes, jumps)


@dataclass(frozen=True)
class FilterLoads:
    """A convolution as the MXU runs it: it loads a square of the filter, and streams rows of the input past it.

    Attributes:
        loads: (configs,) number of squares that are loaded.
        rows: (configs,) rows that stream past each square.
    """

    loads: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, tiling: Tiling, side: int) -> Self:
        """Count a kernel's work on the MXU.

        Args:
            tiling: The kernel's loops under some configs.
            side: The side of the MXU's square.

        Returns:
            The work under each of those configs, which is 0 for a kernel without a convolution.
        """
        convolution = tiling.kernel.convolution
        if convolution is None:
            return cls(np.zeros_like(tiling.iterations), np.zeros_like(tiling.iterations))
        axes = tiling.axes
        roles = convolution.roles
        input_features = axes[FILTER + roles.kernel_input_feature]
        output_features = axes[ANCHOR + roles.output_feature]
        loads = tiling.iterations * np.ceil(input_features.span / side) * np.ceil(output_features.span / side)
        rows = axes[ANCHOR + roles.output_batch].span
        for spatial, dimension in enumerate(convolution.output_spatial):
            taps = axes[FILTER + roles.kernel_spatial[spatial]]
            # Taps that fall between dilated inputs, or cannot reach any input, are skipped.
            input_size = convolution.input.shape[roles.input_spatial[spatial]]
            useful_share = min(1 / max(convolution.window.base_dilation[spatial], 1), input_size / taps.size)
            outputs_per_tap = axes[ANCHOR + dimension].span * useful_share
            loads = loads * taps.span * np.minimum(outputs_per_tap, 1)
            rows = rows * np.maximum(outputs_per_tap, 1)
        return cls(loads, rows)


def vpu_ops(tiling: Tiling) -> np.ndarray:
    """Count a kernel's work on the VPU. A tile that overhangs its tensor's edge is worked on in full.

    Args:
        tiling: The kernel's loops under some configs.

    Returns:
        (configs,) ops on whole registers.
    """
    kernel = tiling.kernel
    ops_per_register = Counter[View]()
    for node in kernel.dataflow.nodes:
        for view, ops in _ops_per_register(kernel, node):
            ops_per_register[view] += ops

    # Each pass over an output tile after the first adds to a partial sum.
    extra_passes = tiling.iterations - tiling.output_tiles
    total = _ACCUMULATE_OPS * tiling.tiles[kernel.anchor].registers * extra_passes
    for view, ops in ops_per_register.items():
        repeats = tiling.iterations if view.feeds_convolution else tiling.output_tiles
        total += ops * tiling.tiles[view].registers * repeats
    return total


def _ops_per_register(kernel: Kernel, node: Node) -> list[tuple[View, int]]:
    """Return the tensors that a node works through, each with the VPU ops for one of its registers."""
    view = kernel.views.get(node.id)
    sources = [kernel.views[source] for source in kernel.dataflow.sources[node.id] if source in kernel.views]
    if node.opcode in ("reduce", "reduce-window", "select-and-scatter"):
        return [(source, 1) for source in sources]
    broadcasts_a_scalar = node.opcode == "broadcast" and not sources
    if view is None or node.opcode in _NO_VPU_WORK or broadcasts_a_scalar:
        return []
    can_rearrange = node.opcode in ("copy", "reshape", "transpose")
    if can_rearrange and any(_minor_dimensions(view) != _minor_dimensions(source) for source in sources):
        return [(tensor, _SHUFFLE_OPS) for tensor in (view, *sources)]
    return [(view, _SLOW_FUNCTION_OPS if node.opcode in _SLOW_FUNCTIONS else 1)]


def _minor_dimensions(view: View) -> list[tuple[int, tuple[int, ...]]]:
    """Return the size and the axes of the dimensions that lie along a register's sublanes and lanes."""
    return [(view.shape[dimension], view.axes[dimension]) for dimension in view.order[-2:]]
