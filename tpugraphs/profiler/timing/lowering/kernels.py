"""A program under a config as a list of kernels, each with its counts. No rate comes into it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import Matmuls
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import NodeLayouts
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.profiler.timing.counts import NO_COPY, Counts, Role, Work
from tpugraphs.profiler.timing.hardware import Hardware
from tpugraphs.profiler.timing.lowering.collectives import exchange_work, with_all_reduces_combined
from tpugraphs.profiler.timing.lowering.copies import copy_work
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.lowering.fusion import Members, fuse
from tpugraphs.profiler.timing.lowering.layouts import Layouts
from tpugraphs.profiler.timing.lowering.ops import Ops, Shapes
from tpugraphs.profiler.timing.lowering.reads import Reads
from tpugraphs.profiler.timing.lowering.simplified import constrained, leaning_to_row_major, simplified
from tpugraphs.profiler.timing.lowering.traffic import Crossings, moved_by, stays_near, weighed_by_place

# The scalar unit works on single numbers between kernels, with no transfer to set up.
_LAUNCHES_A_SCALAR = 0.05
_VECTOR_OPS_A_TRANSCENDENTAL = 4


class Fused(NamedTuple):
    """What no layout and no size is taken to change."""

    members: Members
    crossings: Crossings


@dataclass(frozen=True)
class Kernels:
    dataflow: DataflowGraph
    shapes: Shapes
    graph: LayoutGraph  # as the compiler sees it, with the one config
    written_flow: ProgramAnalysis | None  # None for a compiled module, whose layouts are settled
    known: Fused | None = None
    asked: dict[int, Counts] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: LayoutGraph, config: Mapping[int, NodeLayouts], hardware: Hardware) -> Self:
        dataflow = DataflowGraph.of(graph.program)
        shapes = Shapes.of(dataflow, hardware)
        if dataflow.is_compiled:
            return cls(dataflow, shapes, graph, None)
        single = replace(graph.alone(_with_constraints(dataflow, config)), program=simplified(dataflow))
        return cls(dataflow, shapes, single, ProgramAnalysis.of(single, hardware.target))

    def resized(self, sizes: np.ndarray) -> Self:
        """With these in place of `analysis.tensors.sizes`. What is fused or shares a layout stays so."""
        analysis = self.written_flow
        assert analysis is not None
        before, size = analysis.tensors.sizes, analysis.tensors.bytes.copy()
        nodes = np.unique(np.flatnonzero(sizes != before) // sizes.shape[1])
        size[nodes] *= (sizes[nodes] / before[nodes].astype(np.float64)).prod(axis=1)
        tensors = replace(analysis.tensors, sizes=sizes, bytes=size)
        analysis = replace(
            analysis, tensors=tensors, matmuls=Matmuls.of(self.graph.program, tensors, analysis.site_nodes)
        )
        shapes = self.shapes.resized(nodes, sizes[nodes])
        return replace(self, shapes=shapes, written_flow=analysis, known=self.fused)

    @cached_property
    def analysis(self) -> ProgramAnalysis | None:
        return self.written_flow and leaning_to_row_major(self.written_flow)

    @cached_property
    def pricing(self) -> Pricing:
        assert self.analysis is not None
        return Pricing.of(self.analysis, self.graph.knobs)

    @cached_property
    def layouts(self) -> Layouts:
        if self.analysis is None:
            return Layouts.as_compiled(self.dataflow)
        return Layouts.under(self.dataflow, self.analysis, self.pricing, self.graph.knobs.options[0])

    @cached_property
    def ops(self) -> Ops:
        return Ops.of(self.shapes, self.layouts.cells, self.asked)

    @cached_property
    def reads(self) -> Reads:
        return Reads.of(self.dataflow)

    @cached_property
    def fused(self) -> Fused:
        if self.known:
            return self.known
        ops, reads = self.ops, self.reads
        steps = ops.counted("vector") + _VECTOR_OPS_A_TRANSCENDENTAL * ops.counted("transcendentals")
        on_elements = (steps + ops.counted("useful_rows")) / ops.of_arrays("registers").clip(1) * self.dataflow.elements
        size = weighed_by_place(self.dataflow, ops.of_arrays("data_bytes"), self.shapes.hardware.room_for_results)
        members = fuse(self.dataflow, reads, size, on_elements)
        return Fused(members, Crossings.of(self.dataflow, reads, members))

    @cached_property
    def _near(self) -> tuple[np.ndarray, np.ndarray]:
        crossings = self.fused.crossings
        if not self.dataflow.is_compiled:
            return stays_near(
                self.dataflow, crossings, self.ops.of_arrays("bytes"), self.shapes.hardware.room_for_results
            )
        is_near = self.ops.of_arrays("is_near") > 0
        return is_near[crossings.read], is_near[crossings.written]

    @cached_property
    def work(self) -> Work:
        members = self.fused.members
        own = Work(self._counts(), self.dataflow.runs[members.leads], members.leads, NO_COPY + 0 * members.leads)
        copies = copy_work(self.ops, self.layouts, self.fused.crossings, self._near[1])
        work = Work(*map(np.concatenate, zip(own, copies, exchange_work(self.ops), strict=True)))
        return with_all_reduces_combined(self.dataflow, work)

    @cached_property
    def unknown(self) -> dict[str, list[int]]:
        """The nodes whose cost cannot be known, by their opcode or, for a custom call, its target."""
        nodes, program, named = self.fused.members.node, self.dataflow.program, defaultdict(list)
        for node in np.unique(nodes[self.ops.counted("unknown")[nodes] > 0]).tolist():
            origin = program.origins[node] if program.origins else None
            named[origin.details.target or origin.opcode if origin else OPCODES[program.node_opcode[node]]].append(node)
        return dict(named)

    def _counts(self) -> np.ndarray:
        members, ops, dataflow = self.fused.members, self.ops, self.dataflow
        count = len(members.leads)
        holds = csr_array(
            (np.ones(len(members.node)), (members.kernel, ops.op[members.node])), (count, len(ops.counts))
        )
        is_scalar = (dataflow.elements <= 1) & (dataflow.role == Role.MAP)
        has_arrays = np.bincount(members.kernel, ~is_scalar[members.node], count) > 0
        table = holds @ ops.counts + _columns(moved_by(self.ops, self.fused.crossings, self._near, count), count)
        moved = Counts(*table.T)
        # An op that several kernels compute anew is of use only once.
        nodes, first = np.unique(members.node, return_index=True)
        moved.flops[:] = np.bincount(members.kernel[first], ops.counted("flops")[nodes], count)
        # What a product reads is on its way while the kernel before it runs.
        transfers = np.sign(moved.read_bytes) * (moved.rows == 0) + np.sign(moved.written_bytes)
        started = Counts(launches=np.where(has_arrays, 1, _LAUNCHES_A_SCALAR), transfers=transfers * has_arrays)
        return table + _columns(started, count)


def _with_constraints(dataflow: DataflowGraph, config: Mapping[int, NodeLayouts]) -> Mapping[int, NodeLayouts]:
    """Where the config leaves a node to the compiler, the program's own constraints on it hold."""
    own = {
        node: layouts for node, layouts in constrained(dataflow).items() if config.get(node) in (None, NodeLayouts())
    }
    return {**config, **own} if own else config


def _columns(counts: Counts, kernels: int) -> np.ndarray:
    return np.column_stack([np.broadcast_to(column, kernels) for column in counts])
