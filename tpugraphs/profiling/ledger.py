"""The physical model's time under one layout config, charged to the ops that spend it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.physics.layout.flow import Flow
from tpugraphs.physics.layout.pricing import LayoutPhysics
from tpugraphs.physics.layout.site_tables import fill_sites, pinned_copies
from tpugraphs.physics.layout.sites import TERMS, WEIGHTS, first_forced
from tpugraphs.physics.layout.tensors import UNFORCED

_NAMES = [term.name for term in TERMS]
_MATRIX = _NAMES.index("matrix unit")
# These are charged to a region's leader as a whole, and here are split among its nodes.
_OF_REGIONS = [_NAMES.index("padded traffic"), _NAMES.index("copies of arguments and results")]


@dataclass(frozen=True)
class Ledger:
    """Each array has a value for each node, for one run of the program. The first four add up to its time."""

    memory: np.ndarray
    matrix: np.ndarray
    overhead: np.ndarray
    copies: dict[str, np.ndarray]  # by cause
    padding_bytes: np.ndarray  # that are read or written, and hold no data
    matrix_padding: np.ndarray  # the part of `matrix` that multiplies no data
    physics: LayoutPhysics

    @classmethod
    def of(cls, physics: LayoutPhysics) -> Self:
        """For knobs that list one config."""
        flow, sites, forced = physics.flow, physics.sites, physics.forced_by(physics.knobs.options)
        runs, traffic, target = flow.nesting.runs, flow.traffic, flow.target

        def by_node(nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.bincount(nodes, values, len(runs)).astype(np.float64)

        layouts = first_forced(np.append(forced, UNFORCED)[sites.leaders.T], sites.default)
        data_bytes = flow.tensors.bytes[traffic.tensors] * runs[traffic.ops]
        moved_bytes = data_bytes * _padding_ratios(flow, layouts)[traffic.tensors]
        padding_bytes = by_node(traffic.ops, moved_bytes - data_bytes)

        terms = sites.terms(sites.situations_under(forced)) * WEIGHTS
        needed = flow.products.flops * runs[flow.site_nodes] / target.flops_per_second
        idle = by_node(flow.site_nodes, (terms[:, _MATRIX] - needed).clip(0))
        copies = {_NAMES[_OF_REGIONS[1]]: by_node(*_pinned_copies(flow, layouts))}
        for column in sorted(set(range(len(TERMS))) - {_MATRIX, *_OF_REGIONS}):
            copies[_NAMES[column]] = by_node(flow.site_nodes, terms[:, column])

        launches = by_node(traffic.kernels, runs[traffic.kernels])
        # The program's own start goes to its first kernel.
        launches[launches.astype(bool).argmax()] += 1
        return cls(
            memory=by_node(traffic.ops, moved_bytes) / target.bytes_per_second,
            matrix=by_node(flow.site_nodes, terms[:, _MATRIX]),
            overhead=launches * target.launch_seconds,
            copies=copies,
            padding_bytes=padding_bytes,
            matrix_padding=idle,
            physics=physics,
        )

    def with_flow(self, flow: Flow) -> Self:
        """The same config, on a program of other sizes."""
        sites = fill_sites(flow, obeyed=bool(self.physics.sites.obeyed[0]))
        return self.of(LayoutPhysics(flow, sites, self.physics.knobs))

    @cached_property
    def memory_padding(self) -> np.ndarray:
        return self.padding_bytes / self.physics.flow.target.bytes_per_second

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
