"""An estimate's time, charged to the ops that its kernels are named after."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tpugraphs.profiler.timing.counts import NO_COPY, Counts
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.timing.lowering.kernels import Kernels

# What time is spent on, and the field of `Cost` that holds it.
SPENT_ON = {
    "memory": "memory_seconds",
    "matrix unit": "matrix_seconds",
    "vector unit": "vector_seconds",
    "serial steps": "serial_seconds",
    "links": "link_seconds",
    "copies": "copy_seconds",
    "overhead": "overhead_seconds",
}


@dataclass(frozen=True)
class OpCosts:
    estimate: Estimate

    def of(self, kernels: Kernels) -> "OpCosts":
        """For other kernels on the same chip."""
        return OpCosts(Estimate(kernels, self.estimate.chip))

    @property
    def kernels(self) -> Kernels:
        return self.estimate.kernels

    @property
    def seconds(self) -> float:
        return self.estimate.seconds

    @cached_property
    def by_node(self) -> dict[str, np.ndarray]:
        """The numbers of a `Cost` for each node, in one run of the program."""
        work, times = self.kernels.work, self.estimate.times
        counts, is_copy = Counts(*work.counts.T), work.cause != NO_COPY
        moved = counts.read_bytes + counts.written_bytes + counts.near_bytes
        own = {
            "memory_seconds": times.memory,
            "matrix_seconds": times.matrix,
            "vector_seconds": times.vector,
            "serial_seconds": times.serial,
            "link_seconds": times.links,
            "overhead_seconds": times.overhead,
            "padding_bytes": counts.padding_bytes * work.runs,
            "memory_padding_seconds": times.memory * _share(counts.padding_bytes, moved),
            "matrix_padding_seconds": times.matrix * _share(counts.rows - counts.useful_rows, counts.rows),
        }
        columns = {name: column * ~is_copy for name, column in own.items()}
        columns["copy_seconds"] = np.sum(times, axis=0) * is_copy
        columns["flops"] = counts.flops * work.runs
        columns["bytes_moved"] = (counts.read_bytes + counts.written_bytes) * work.runs
        size = len(self.kernels.dataflow)
        by_node = {name: np.bincount(work.node, column, size).astype(np.float64) for name, column in columns.items()}
        # The program's own start goes to its first kernel.
        by_node["overhead_seconds"][work.node[work.runs > 0].min(initial=size - 1)] += self.estimate.chip.rates.program
        return by_node

    @cached_property
    def node_seconds(self) -> np.ndarray:
        return np.sum([column for name, column in self.by_node.items() if name in SPENT_ON.values()], axis=0)

    @property
    def copy_seconds(self) -> np.ndarray:
        """The time of each kernel that is a copy, and 0 for the others."""
        return np.sum(self.estimate.times, axis=0) * (self.kernels.work.cause != NO_COPY)

    @property
    def flops(self) -> float:
        return float(self.by_node["flops"].sum())

    @cached_property
    def peak_flops(self) -> float:
        """The chip's FLOPs a second on this program's types: more than in bf16 where it multiplies int8 or fp8."""
        ops, hardware = self.kernels.ops, self.estimate.chip.hardware
        flops, rows = ops.counted("flops") * self.kernels.dataflow.runs, ops.counted("useful_rows")
        in_bf16 = 2 * hardware.target.matrix_unit**2 * rows
        speedups = np.round(ops.counted("flops") / np.where(rows > 0, in_bf16, np.inf)).clip(1)
        return hardware.target.flops_per_second * float(flops.sum() / (flops / speedups).sum() if flops.any() else 1)

    @cached_property
    def padding_seconds(self) -> np.ndarray:
        return self.by_node["memory_padding_seconds"] + self.by_node["matrix_padding_seconds"]

    @cached_property
    def useful_seconds(self) -> float:
        """All but padding, copies and overhead. It measures the program's work."""
        lost = self.padding_seconds + self.by_node["copy_seconds"] + self.by_node["overhead_seconds"]
        return self.seconds - float(lost.sum())


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return (part / np.where(whole > 0, whole, 1)).clip(0, 1)
