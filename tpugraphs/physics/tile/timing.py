"""The seconds that a kernel takes under each tile config, and what it spends them on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tpugraphs.graph.graphs import TileGraph
from tpugraphs.physics.target import V3, Target
from tpugraphs.physics.tile.kernel import Kernel
from tpugraphs.physics.tile.tiling import Tiling
from tpugraphs.physics.tile.work import MatrixWork, Transfers, vector_ops

# The unit that each term keeps busy. The two units work at the same time, and control waits for both.
UNITS = {
    "launch": "control",
    "iterations": "control",
    "memory": "memory",
    "short transfers": "memory",
    "matrix unit": "compute",
    "filter loads": "compute",
    "vector work": "compute",
}
TERMS = tuple(UNITS)
_CONTROL, _MEMORY, _COMPUTE = (
    [place for place, term in enumerate(TERMS) if UNITS[term] == unit] for unit in ("control", "memory", "compute")
)


def exposed(busy: Any, iterations: Any) -> Any:
    """The seconds of each term that no other hides. Both are (terms, configs), as arrays or as tensors.

    Memory and compute together take a little more than the slower of the two. The first tile's fetch and the last
    one's work have nothing to hide behind, so a kernel of one iteration takes their sum.
    """
    memory, compute = busy[_MEMORY].sum(0), busy[_COMPUTE].sum(0)
    total = memory + compute + 1e-6 * busy[_CONTROL].sum(0)
    both = ((memory / total) ** 3 + (compute / total) ** 3 + 1e-12) ** (1 / 3) * total
    shown = busy * 0 + 1
    for rows, seconds in ((_MEMORY, memory), (_COMPUTE, compute)):
        share = (seconds / both) ** 2
        shown[rows] = share + (1 - share) / iterations
    return busy * shown


@dataclass(frozen=True)
class KernelTime:
    """Every array ends in one value a config."""

    tiling: Tiling
    traffic: Transfers
    products: MatrixWork
    busy: np.ndarray  # (terms, configs): the seconds of each of TERMS, were none hidden behind another

    @classmethod
    def of(cls, graph: TileGraph, target: Target = V3) -> Self:
        tiling = Tiling.of(Kernel.of(graph.program), graph.config_feat)
        side = target.matrix_unit
        traffic, products = Transfers.of(tiling), MatrixWork.of(tiling, side)
        row_seconds = 2 * side**2 / target.flops_per_second
        # The next square of the filter loads while rows stream, and takes as long as one row for each of its own.
        stalled = (products.rows**4 + side**4) ** (1 / 4) - products.rows
        busy = {
            "launch": np.full(graph.num_configs, target.launch_seconds),
            "iterations": tiling.iterations * target.iteration_seconds,
            "memory": traffic.moved_bytes / target.bytes_per_second,
            "short transfers": traffic.jumps * target.stride_seconds,
            "matrix unit": products.loads * products.rows * row_seconds,
            "filter loads": products.loads * stalled.clip(0) * row_seconds,
            "vector work": vector_ops(tiling) / target.vector_ops_per_second,
        }
        return cls(tiling, traffic, products, np.stack([busy[term] for term in TERMS]))

    @cached_property
    def terms(self) -> dict[str, np.ndarray]:
        """The seconds of each of TERMS, which add up to the runtime."""
        return dict(zip(TERMS, exposed(self.busy, self.tiling.iterations), strict=True))

    @property
    def seconds(self) -> np.ndarray:
        return np.sum(list(self.terms.values()), axis=0)

    @property
    def bound(self) -> np.ndarray:
        """What is busy for longest: "memory", "matrix unit", "vector unit" or "overhead"."""
        busy = dict(zip(TERMS, self.busy, strict=True))
        seconds = {
            "memory": self.busy[_MEMORY].sum(axis=0),
            "matrix unit": busy["matrix unit"] + busy["filter loads"],
            "vector unit": busy["vector work"],
            "overhead": self.busy[_CONTROL].sum(axis=0),
        }
        return np.array(list(seconds))[np.argmax(list(seconds.values()), axis=0)]

    @property
    def padding_bytes(self) -> float:
        """What the parameters and results take in memory beyond their data. No tile config changes it."""
        return self.traffic.stored_bytes - self.traffic.data_bytes

    @property
    def refetched_bytes(self) -> np.ndarray:
        """What is moved more than once, as tiles overlap or come round again."""
        return (self.traffic.moved_bytes - self.traffic.stored_bytes).clip(0)

    @property
    def ragged_bytes(self) -> np.ndarray:
        """What the tiles of the parameters and results overhang their edges by: not moved, but worked on."""
        return self.traffic.overhang_bytes
