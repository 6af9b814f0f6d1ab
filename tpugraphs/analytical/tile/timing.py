"""The seconds that a kernel takes under each tile config, and what it spends them on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from tpugraphs.analytical.target import V3, Target
from tpugraphs.analytical.tile.kernel import Kernel
from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.analytical.tile.work import MatrixWork, Transfers, vector_ops
from tpugraphs.graph.graphs import TileGraph


@dataclass(frozen=True)
class Work:
    """A term: the seconds for which it keeps a unit busy. Memory and compute overlap, and control waits for both."""

    unit: Literal["control", "memory", "compute"]
    seconds: Callable[["KernelTime"], np.ndarray]
    since: int = 1  # the first revision of the physics that pays it


TILE_TERMS = {
    "launch": Work("control", lambda it: np.full(len(it.tiling.iterations), it.target.launch_seconds)),
    "iterations": Work("control", lambda it: it.tiling.iterations * it.target.iteration_seconds),
    "memory": Work("memory", lambda it: it.traffic.moved_bytes / it.target.bytes_per_second),
    "short transfers": Work("memory", lambda it: it.traffic.jumps * it.target.stride_seconds),
    "matrix unit": Work("compute", lambda it: it.matmuls.loads * it.matmuls.rows * it.row_seconds),
    "filter loads": Work("compute", lambda it: it.matmuls.loads * it.stalled_rows * it.row_seconds),
    "vector work": Work("compute", lambda it: vector_ops(it.tiling) / it.target.vector_ops_per_second),
}
_CONTROL, _MEMORY, _COMPUTE = (
    [place for place, term in enumerate(TILE_TERMS.values()) if term.unit == unit]
    for unit in ("control", "memory", "compute")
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
    matmuls: MatrixWork
    target: Target

    @classmethod
    def of(cls, graph: TileGraph, target: Target = V3) -> Self:
        tiling = Tiling.of(Kernel.of(graph.program), graph.config_feat)
        return cls(tiling, Transfers.of(tiling), MatrixWork.of(tiling, target.matrix_unit), target)

    @property
    def row_seconds(self) -> float:
        """To stream one row past a square of the filter."""
        return 2 * self.target.matrix_unit**2 / self.target.flops_per_second

    @property
    def stalled_rows(self) -> np.ndarray:
        """The next square of the filter loads while rows stream, and takes as long as one row for each of its own."""
        return ((self.matmuls.rows**4 + self.target.matrix_unit**4) ** (1 / 4) - self.matmuls.rows).clip(0)

    @cached_property
    def busy(self) -> np.ndarray:
        """The seconds of each term, were none hidden behind another: (terms, configs)."""
        return np.stack([term.seconds(self) * (term.since <= self.target.revision) for term in TILE_TERMS.values()])

    @cached_property
    def terms(self) -> dict[str, np.ndarray]:
        """The seconds of each of TILE_TERMS, which add up to the runtime."""
        return dict(zip(TILE_TERMS, exposed(self.busy, self.tiling.iterations), strict=True))

    @property
    def seconds(self) -> np.ndarray:
        return np.sum(list(self.terms.values()), axis=0)

    @property
    def bound(self) -> np.ndarray:
        """What is busy for longest: "memory", "matrix unit", "vector unit" or "overhead"."""
        busy = dict(zip(TILE_TERMS, self.busy, strict=True))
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
