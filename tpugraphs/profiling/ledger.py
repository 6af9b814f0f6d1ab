"""The physical model's time under one layout config, charged to the ops that spend it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.graph.knobs import Knobs
from tpugraphs.physics.layout.flow import Flow
from tpugraphs.physics.layout.pricing import Pricing
from tpugraphs.physics.layout.site_tables import pinned_copies
from tpugraphs.physics.layout.sites import first_forced
from tpugraphs.physics.layout.tensors import UNFORCED
from tpugraphs.physics.layout.terms import LAYOUT_TERMS, term_seconds


@dataclass(frozen=True)
class Ledger:
    """Each array has a value for each node, for one run of the program. The first four add up to its time."""

    memory: np.ndarray
    matrix: np.ndarray
    overhead: np.ndarray
    copies: dict[str, np.ndarray]  # by cause
    padding_bytes: np.ndarray  # that are read or written, and hold no data
    matrix_padding: np.ndarray  # the part of `matrix` that multiplies no data
    flow: Flow
    pricing: Pricing

    @classmethod
    def of(cls, flow: Flow, knobs: Knobs, obeyed: bool) -> Self:
        """For knobs that list one config."""
        pricing = Pricing.of(flow, knobs, obeyed)
        given, regions = pricing.under(knobs.options[0]), pricing.regions
        runs, traffic, target = flow.nesting.runs, flow.traffic, flow.target

        def by_node(nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.bincount(nodes, values, len(runs)).astype(np.float64)

        layouts = first_forced(np.append(given.forced.T, UNFORCED)[regions.leaders.T], regions.default)
        data_bytes = flow.tensors.bytes[traffic.tensors] * runs[traffic.ops]
        moved_bytes = data_bytes * _padding_ratios(flow, layouts)[traffic.tensors]
        padding_bytes = by_node(traffic.ops, moved_bytes - data_bytes)

        terms = dict(zip(LAYOUT_TERMS, (term_seconds(given) * pricing.weights).T, strict=True))
        matrix = terms.pop("matrix unit")
        needed = flow.products.flops * runs[flow.site_nodes] / target.flops_per_second
        # Two terms are charged to a region's leader as a whole, and here are split among its nodes.
        copies = {name: by_node(flow.site_nodes, terms[name]) for name in terms if name != "padded traffic"}
        copies["copies of arguments and results"] = by_node(*_pinned_copies(flow, layouts))

        launches = by_node(traffic.kernels, runs[traffic.kernels])
        # The program's own start goes to its first kernel.
        launches[launches.astype(bool).argmax()] += 1
        return cls(
            memory=by_node(traffic.ops, moved_bytes) / target.bytes_per_second,
            matrix=by_node(flow.site_nodes, matrix),
            overhead=launches * target.launch_seconds,
            copies=copies,
            padding_bytes=padding_bytes,
            matrix_padding=by_node(flow.site_nodes, (matrix - needed).clip(0)),
            flow=flow,
            pricing=pricing,
        )

    def with_flow(self, flow: Flow) -> Self:
        """The same config, on a program of other sizes."""
        return self.of(flow, self.pricing.choices.knobs, self.pricing.obeyed)

    @cached_property
    def memory_padding(self) -> np.ndarray:
        return self.padding_bytes / self.flow.target.bytes_per_second

    @cached_property
    def padding_seconds(self) -> np.ndarray:
        return self.memory_padding + self.matrix_padding

    @cached_property
    def copying(self) -> np.ndarray:
        return sum(self.copies.values(), np.zeros(len(self.memory)))

    @cached_property
    def seconds(self) -> float:
        return float((self.memory + self.matrix + self.overhead + self.copying).sum())

    @cached_property
    def useful_seconds(self) -> float:
        """Moving and multiplying the data itself. It measures the program's work, as no layout changes it."""
        return float((self.memory + self.matrix - self.padding_seconds).sum())


def _padding_ratios(flow: Flow, layouts: np.ndarray) -> np.ndarray:
    ratios = np.ones(len(flow.region))
    ratios[flow.moved] = flow.padding(flow.moved)[np.arange(len(flow.moved)), layouts[flow.region[flow.moved]]]
    return ratios


def _pinned_copies(flow: Flow, layouts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tensors whose layout is set from outside, and the time to copy each to or from its region's."""
    nodes, _, passes, pass_seconds = pinned_copies(flow)
    return nodes, passes[np.arange(len(nodes)), layouts[flow.region[nodes]]] * pass_seconds
