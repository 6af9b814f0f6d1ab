"""A program's time under other layouts than the compiler's.

The timing model gives the time as written. What a config makes of that is the cost model's to say, as it predicts this
better. So a profile states the same gain as `rank`, `tune` and `predict_runtime`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tpugraphs.analytical.layout.analysis import UNKNOWN_TRIP_COUNT
from tpugraphs.analytical.target import V3
from tpugraphs.analytical.totals import seconds_and_terms
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.profiler.op_costs import SPENT_ON, OpCosts
from tpugraphs.profiler.timing.estimate import Estimate

if TYPE_CHECKING:
    from tpugraphs.model.cost_model import CostModel

_BYTES = ("bytes_moved", "padding_bytes")
_TIMES = (*SPENT_ON.values(), "memory_padding_seconds", "matrix_padding_seconds")


@dataclass(frozen=True)
class ScaledOpCosts(OpCosts):
    """The timing model's account of a config, fitted to a total that the cost model gives.

    If the total lies between the timing model's for the config and as written, so does every figure of every op. Time
    beyond both is overhead of the ops that the config changes. A gain beyond both shrinks all ops alike.
    """

    as_written: OpCosts
    total: float

    @property
    def seconds(self) -> float:
        return self.total

    @cached_property
    def by_node(self) -> dict[str, np.ndarray]:
        before = self.as_written
        after = OpCosts(self.estimate)
        change = after.seconds - before.seconds
        share = float(np.clip((self.total - before.seconds) / change, 0, 1)) if change else 1.0
        columns = {name: (1 - share) * column + share * after.by_node[name] for name, column in before.by_node.items()}
        blended = before.seconds + share * change
        if self.total <= blended:
            return columns | {name: columns[name] * self.total / blended for name in (*_TIMES, *_BYTES)}
        changes = np.abs(after.node_seconds - before.node_seconds)
        weights = changes if changes.sum() > 1e-9 * blended else after.node_seconds
        added = (self.total - blended) * weights / weights.sum()
        return columns | {"overhead_seconds": columns["overhead_seconds"] + added}

    @property
    def copy_seconds(self) -> np.ndarray:
        unfitted = OpCosts(self.estimate)
        own = unfitted.by_node["copy_seconds"]
        scales = self.by_node["copy_seconds"] / np.where(own > 0, own, 1)
        return unfitted.copy_seconds * scales[self.kernels.work.node]


@dataclass(frozen=True)
class ConfigTimes:
    """The times of one program's configs, one of which is being profiled."""

    graph: LayoutGraph
    config: LayoutConfig
    estimate: Estimate  # the timing model's own, under `config`

    @cached_property
    def is_as_written(self) -> bool:
        """Whether the profiled config is the compiler's default. A compiled module has no other."""
        return self.config == self.graph.as_written or self.estimate.kernels.dataflow.is_compiled

    @cached_property
    def as_written(self) -> Estimate:
        """The timing model's estimate under the compiler's default."""
        return (
            self.estimate if self.is_as_written else Estimate.of(self.graph, self.graph.as_written, self.estimate.chip)
        )

    def seconds(self, config: LayoutConfig) -> float:
        """The time of one run.

        Args:
            config: Any config of the program.
        """
        if config == self.graph.as_written:
            return self.as_written.seconds
        pair = Measurements.of_configs(self.graph, [self.graph.as_written, config]).as_graph(self.graph)
        if self._is_on_v3:
            default, own = np.exp(self._shipped.predict(pair))
        else:
            (default, own), _ = seconds_and_terms(pair, self.estimate.chip.hardware.target)
        return self.as_written.seconds * float(own / default)

    @cached_property
    def op_costs(self) -> OpCosts:
        """Where the profiled config's `seconds` go."""
        if self.is_as_written:
            return OpCosts(self.estimate)
        return ScaledOpCosts(self.estimate, OpCosts(self.as_written), self.seconds(self.config))

    @property
    def notes(self) -> list[str]:
        """What a reader must know of the total."""
        if self.is_as_written:
            return []
        model = "The shipped weights predict" if self._is_on_v3 else "The analytical model predicts"
        note = (
            f"{model} {self.op_costs.seconds / self.as_written.seconds:.3f} times the time as written for this config"
        )
        if self.graph.program.unknown_loops:
            note += f", counting {UNKNOWN_TRIP_COUNT} trips where they are unknown"
        return [f"{note}. The ops' figures are fitted to that total."]

    @property
    def _is_on_v3(self) -> bool:
        """The shipped weights have learned no other chip."""
        return self.estimate.chip.hardware.name == V3.name

    @cached_property
    def _shipped(self) -> "CostModel":
        # This imports torch, which a profile without another config never needs.
        from tpugraphs.model.loading import load_model

        return load_model()
