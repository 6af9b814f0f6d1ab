"""Pricing a program as it would be after a rewrite: with other ops, or with other counts in some kernels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tpugraphs.graph.details import Details
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.graph.program import Origin, Program
from tpugraphs.profiler.op_costs import OpCosts
from tpugraphs.profiler.places import Places
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts, Work
from tpugraphs.profiler.timing.estimate import Estimate, run_times


class Rewrite(NamedTuple):
    nodes: list[int]
    slow: str  # what they are
    instead: str
    seconds: float  # of a run, afterwards
    at_most: bool = False


@dataclass(frozen=True)
class Subject:
    """A program of HLO under a config, with its estimate."""

    graph: LayoutGraph
    config: LayoutConfig
    estimate: Estimate

    @property
    def origins(self) -> tuple[Origin, ...]:
        return self.graph.program.origins or ()

    @cached_property
    def op_costs(self) -> OpCosts:
        return OpCosts(self.estimate)

    @cached_property
    def places(self) -> Places:
        return Places(self.graph.program)

    @cached_property
    def kernel_of(self) -> dict[int, int]:
        """For each op that runs, its first kernel's row of the work."""
        members = self.estimate.kernels.fused.members
        return dict(zip(members.node[::-1].tolist(), members.kernel[::-1].tolist(), strict=True))

    def running(self, *opcodes: str) -> list[int]:
        return sorted(node for node in self.kernel_of if self.origins[node].opcode in opcodes)

    def array(self, node: int) -> Array:
        ops = self.estimate.kernels.ops
        return ops.arrays[ops.array[node]]

    def counts(self, node: int) -> Counts:
        ops = self.estimate.kernels.ops
        return Counts(*ops.counts[ops.op[node]].tolist())

    def operands(self, node: int) -> list[Array]:
        return list(map(self.array, self.estimate.kernels.dataflow.operands(node)))

    def of_program(self, program: Program) -> Estimate:
        return Estimate.of(replace(self.graph, program=program), self.config, self.estimate.chip)

    def seconds_with(self, changed: Callable[[Details], Details]) -> float:
        """With each op's details changed."""
        new = {details: changed(details) for details in self.estimate.kernels.dataflow.details}
        origins = tuple(replace(origin, details=new[origin.details]) for origin in self.origins)
        return self.of_program(replace(self.graph.program, origins=origins)).seconds

    def work(self) -> Work:
        """A copy whose counts may be changed."""
        work = self.estimate.kernels.work
        return work._replace(counts=work.counts.copy())

    def seconds_of(self, work: Work) -> float:
        rates = self.estimate.chip.rates
        return rates.program + float(np.sum(run_times(work, rates)))


Pattern = Callable[[Subject], Iterator[Rewrite]]
