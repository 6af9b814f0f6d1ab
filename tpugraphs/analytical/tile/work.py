"""The work that a tiling gives to memory, to the matrix unit and to the vector unit, before any TPU's rates."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.analytical.tile.kernel import ANCHOR, FILTER, Kernel, View
from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.graph.opcodes import element_bytes
from tpugraphs.graph.program import Node

_FREE = {"parameter", "constant", "bitcast", "fusion", "call", "get-tuple-element", "convolution"}
_SLOW = {
    "atan2", "cbrt", "cosine", "divide", "exponential", "exponential-minus-one", "log", "log-plus-one", "logistic",
    "power", "remainder", "rng", "rsqrt", "sine", "sqrt", "tan", "tanh",
}  # fmt: skip
# Vector ops for each register: of a slow function, of moving it row by row, and of adding to a partial sum.
_SLOW_OPS, _SHUFFLE_OPS, _ACCUMULATE_OPS = 8, 8, 4


@dataclass(frozen=True)
class Transfers:
    """Between memory and vector memory, over all of a kernel's parameters and results."""

    data_bytes: float  # the tensors' own, each once
    stored_bytes: float  # with their padding
    moved_bytes: np.ndarray  # with what is fetched again: halos, registers that two tiles share, further passes
    overhang_bytes: np.ndarray  # of ragged tiles, past the tensors' edges
    held_bytes: np.ndarray  # in one iteration
    jumps: np.ndarray  # between runs, each weighed by how far it goes and how short its run is

    @classmethod
    def of(cls, tiling: Tiling) -> Self:
        kernel, dataflow = tiling.kernel, tiling.kernel.dataflow
        streams = Counter(
            (kernel.views[node], element_bytes(dataflow.nodes[node].element_type), written)
            for nodes, written in ((dataflow.parameters, False), (dataflow.results, True))
            for node in nodes
        )
        data = stored = 0.0
        moved, overhang, held, jumps = np.zeros((4, len(tiling.iterations)))
        for (view, size, written), tensors in streams.items():
            tile = tiling.tiles[view]
            register_bytes = tensors * tile.register_bytes(size)
            # A result that several iterations add to is written once.
            registers = tile.clipped_registers * (tile.count if written else tile.fetches)
            data += tensors * size * np.prod(view.shape, dtype=np.float64)
            stored += register_bytes * tile.extent.prod()
            moved += register_bytes * registers
            overhang += register_bytes * registers * (tile.registers / tile.clipped_registers - 1)
            held += register_bytes * tile.registers
            # A jump is hidden behind a long run, and costs little if it skips little.
            skipped = np.where(tile.registers > tile.run, 1 - tile.run / tile.stride, 0)
            jumps += tensors * registers / tile.run * skipped / tile.run
        return cls(float(data), float(stored), moved, overhang, held, jumps)


@dataclass(frozen=True)
class MatrixWork:
    """A convolution as the matrix unit does it: it loads a square of the filter, and streams rows past it."""

    loads: np.ndarray
    rows: np.ndarray  # for each load

    @classmethod
    def of(cls, tiling: Tiling, side: int) -> Self:
        axes, convolution = tiling.axes, tiling.kernel.convolution
        if convolution is None:
            return cls(np.zeros_like(tiling.iterations), np.zeros_like(tiling.iterations))
        roles = convolution.roles
        depth, width = axes[FILTER + roles.kernel_input_feature], axes[ANCHOR + roles.output_feature]
        loads = tiling.iterations * np.ceil(depth.span / side) * np.ceil(width.span / side)
        rows = axes[ANCHOR + roles.output_batch].span
        for place, dimension in enumerate(convolution.output_spatial):
            taps = axes[FILTER + roles.kernel_spatial[place]]
            # Taps that fall between dilated inputs, or cannot reach any input, are skipped.
            inputs = convolution.input.shape[roles.input_spatial[place]]
            meeting = min(1 / max(convolution.window.base_dilation[place], 1), inputs / taps.size)
            loads = loads * taps.span * np.minimum(axes[ANCHOR + dimension].span * meeting, 1)
            rows = rows * np.maximum(axes[ANCHOR + dimension].span * meeting, 1)
        return cls(loads, rows)


def vector_ops(tiling: Tiling) -> np.ndarray:
    """Ops on whole registers. A tile that overhangs its tensor's edge is worked on in full."""
    kernel = tiling.kernel
    ops_by_view = Counter[View]()
    for node in kernel.dataflow.nodes:
        for view, ops in _node_ops(kernel, node):
            ops_by_view[view] += ops
    passes = tiling.iterations - tiling.output_tiles
    total = _ACCUMULATE_OPS * tiling.tiles[kernel.anchor].registers * passes
    for view, ops in ops_by_view.items():
        total += ops * tiling.tiles[view].registers * (tiling.iterations if view.contracted else tiling.output_tiles)
    return total


def _node_ops(kernel: Kernel, node: Node) -> list[tuple[View, int]]:
    """The tensors that a node works through, each with the ops for one register of it."""
    view = kernel.views.get(node.id)
    sources = [kernel.views[source] for source in kernel.dataflow.sources[node.id] if source in kernel.views]
    if node.opcode in ("reduce", "reduce-window", "select-and-scatter"):
        return [(source, 1) for source in sources]
    if view is None or node.opcode in _FREE or (node.opcode == "broadcast" and not sources):
        return []
    if node.opcode in ("copy", "reshape", "transpose") and any(_minor(view) != _minor(other) for other in sources):
        return [(side, _SHUFFLE_OPS) for side in (view, *sources)]
    return [(view, _SLOW_OPS if node.opcode in _SLOW else 1)]


def _minor(view: View) -> list[tuple[int, tuple[int, ...]]]:
    """What lies along a register's sublanes and lanes."""
    return [(view.shape[dimension], view.axes[dimension]) for dimension in view.order[-2:]]
