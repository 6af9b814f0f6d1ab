"""The seconds that a kernel takes under each tile config, and the named terms that it spends them on.

Runs store these names, and users see them. "memory" is traffic between HBM and VMEM, "matrix unit" is time on the MXU,
and "vector work" and "vector unit" are time on the VPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from tpugraphs.analytical.target import V3, Target
from tpugraphs.analytical.tile.kernel import Kernel
from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.analytical.tile.work import FilterLoads, Transfers, vpu_ops
from tpugraphs.graph.graphs import TileGraph


@dataclass(frozen=True)
class TileTerm:
    """One part of the runtime of a tile config.

    Attributes:
        unit: What the term keeps busy. Memory and compute overlap with each other, and control overlaps with nothing.
        seconds: Computes the (configs,) seconds for which it keeps that unit busy.
        since: The first revision of the analytical model that counts the term.
    """

    unit: Literal["control", "memory", "compute"]
    seconds: Callable[["KernelTime"], np.ndarray]
    since: int = 1


TILE_TERMS = {
    "launch": TileTerm("control", lambda time: np.full(len(time.tiling.iterations), time.target.launch_seconds)),
    "iterations": TileTerm("control", lambda time: time.tiling.iterations * time.target.iteration_seconds),
    "memory": TileTerm("memory", lambda time: time.traffic.moved_bytes / time.target.bytes_per_second),
    "short transfers": TileTerm("memory", lambda time: time.traffic.jumps * time.target.stride_seconds),
    "matrix unit": TileTerm("compute", lambda time: time.matmuls.loads * time.matmuls.rows * time.target.row_seconds),
    "filter loads": TileTerm("compute", lambda time: time.matmuls.loads * time.stalled_rows * time.target.row_seconds),
    "vector work": TileTerm("compute", lambda time: vpu_ops(time.tiling) / time.target.vector_ops_per_second),
}


def _term_indices(unit: str) -> list[int]:
    return [index for index, term in enumerate(TILE_TERMS.values()) if term.unit == unit]


_CONTROL = _term_indices("control")
_MEMORY = _term_indices("memory")
_COMPUTE = _term_indices("compute")


def exposed_times(busy: Any, iterations: Any) -> Any:
    """Return the part of each term's time that is not hidden behind another term's.

    Memory and compute together take the 3-norm of their times, which is a little more than the slower of the two. The
    first tile's fetch and the last tile's work have nothing to hide behind, so a kernel of one iteration takes the sum.

    This works on NumPy arrays and on torch tensors, so that the tile network can differentiate through it.

    Args:
        busy: (terms, configs) time for which each of `TILE_TERMS` keeps its unit busy, in any one unit.
        iterations: (configs,) number of iterations of the kernel's loops.

    Returns:
        (terms, configs) times in the same unit, which add up to the runtime.
    """
    memory = busy[_MEMORY].sum(0)
    compute = busy[_COMPUTE].sum(0)
    # Scaling keeps the cubes in range. The small constants keep a kernel with no work from dividing by 0.
    scale = memory + compute + 1e-6 * busy[_CONTROL].sum(0)
    overlapped = ((memory / scale) ** 3 + (compute / scale) ** 3 + 1e-12) ** (1 / 3) * scale
    exposed_share = busy * 0 + 1  # ones, of either library
    for terms, seconds in ((_MEMORY, memory), (_COMPUTE, compute)):
        steady_share = (seconds / overlapped) ** 2
        exposed_share[terms] = steady_share + (1 - steady_share) / iterations
    return busy * exposed_share


@dataclass(frozen=True)
class KernelTime:
    """The estimated runtime of a kernel under each of its tile configs, with the counts that it comes from.

    Attributes:
        tiling: The kernel's loops and tiles.
        traffic: Its transfers between HBM and VMEM.
        matmuls: Its work on the MXU.
        target: The chip whose rates convert those counts to seconds.
    """

    tiling: Tiling
    traffic: Transfers
    matmuls: FilterLoads
    target: Target

    @classmethod
    def of(cls, graph: TileGraph, target: Target = V3) -> Self:
        """Estimate the runtime of each config of a tile graph.

        Args:
            graph: A kernel and its configs. Measured runtimes are not read.
            target: The chip, and the revision of the rules.

        Returns:
            The estimate, whose `seconds` are the runtimes.
        """
        tiling = Tiling.of(Kernel.of(graph.program), graph.config_feat)
        return cls(tiling, Transfers.of(tiling), FilterLoads.of(tiling, target.matrix_unit), target)

    @property
    def stalled_rows(self) -> np.ndarray:
        """(configs,) time for which the MXU waits for each square of the filter, counted in streamed rows.

        The next square loads while rows stream past this one, and takes the time of one row for each of its lines.
        Together they take a smooth maximum of the two times.
        """
        rows = self.matmuls.rows
        rows_or_load = (rows**4 + self.target.matrix_unit**4) ** (1 / 4)
        return (rows_or_load - rows).clip(0)

    @cached_property
    def busy(self) -> np.ndarray:
        """(terms, configs) seconds of each term if none were hidden. A term newer than the target's revision is 0."""
        return np.stack([term.seconds(self) * (term.since <= self.target.revision) for term in TILE_TERMS.values()])

    @cached_property
    def terms(self) -> dict[str, np.ndarray]:
        """The (configs,) exposed seconds of each of `TILE_TERMS` by name. They add up to the runtime."""
        return dict(zip(TILE_TERMS, exposed_times(self.busy, self.tiling.iterations), strict=True))

    @property
    def seconds(self) -> np.ndarray:
        """(configs,) runtime."""
        return np.sum(list(self.terms.values()), axis=0)

    @property
    def bound(self) -> np.ndarray:
        """(configs,) what is busy for longest: "memory", "matrix unit", "vector unit" or "overhead"."""
        busy = dict(zip(TILE_TERMS, self.busy, strict=True))
        seconds = {
            "memory": self.busy[_MEMORY].sum(axis=0),
            "matrix unit": busy["matrix unit"] + busy["filter loads"],
            "vector unit": busy["vector work"],
            "overhead": self.busy[_CONTROL].sum(axis=0),
        }
        longest = np.argmax(list(seconds.values()), axis=0)
        return np.array(list(seconds))[longest]

    @property
    def padding_bytes(self) -> float:
        """The bytes that the parameters and results take in HBM beyond their data. No tile config changes them."""
        return self.traffic.stored_bytes - self.traffic.data_bytes

    @property
    def refetched_bytes(self) -> np.ndarray:
        """(configs,) bytes that are moved more than once, because tiles overlap or come round again."""
        return (self.traffic.moved_bytes - self.traffic.stored_bytes).clip(0)

    @property
    def ragged_bytes(self) -> np.ndarray:
        """(configs,) bytes by which tiles overhang the parameters and results. They are worked on, but not moved."""
        return self.traffic.overhang_bytes
