"""A program's time under a layout config other than the compiler's default.

The timing model gives the time as written. The cost model gives the ratio of a config's time to that, because it
predicts the ratio better. So a profile states the same gain for a config as `rank`, `tune` and `predict_runtime`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tpugraphs.analytical.layout.analysis import UNKNOWN_TRIP_COUNT
from tpugraphs.analytical.runtimes import seconds_and_terms
from tpugraphs.analytical.target import V3
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.profiler.op_costs import TIME_FIELDS, OpCosts
from tpugraphs.profiler.timing.estimate import Estimate

if TYPE_CHECKING:
    from tpugraphs.model.cost_model import CostModel

# The times and the bytes. A config does not change the FLOPs.
_SCALED_FIELDS = (
    *TIME_FIELDS.values(),
    "memory_padding_seconds",
    "matrix_padding_seconds",
    "bytes_moved",
    "padding_bytes",
)
# A smaller fraction of the time is a rounding error.
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ConfigTimes:
    """The times of one program's configs, one of which is being profiled.

    Attributes:
        graph: The program and its knobs.
        config: The config that is being profiled.
        unscaled: The timing model's costs under `config`, without the cost model's ratio.
    """

    graph: LayoutGraph
    config: LayoutConfig
    unscaled: OpCosts

    @cached_property
    def is_as_written(self) -> bool:
        """Whether the profiled config is the compiler's default. A compiled module has no other."""
        return self.config == self.graph.as_written or self.unscaled.kernels.dataflow.is_compiled

    @cached_property
    def default_estimate(self) -> Estimate:
        """The timing model's estimate under the compiler's default."""
        if self.is_as_written:
            return self.unscaled.estimate
        return Estimate.of(self.graph, self.graph.as_written, self.unscaled.estimate.chip)

    def seconds(self, config: LayoutConfig) -> float:
        """Return the time of one run under a config.

        Args:
            config: Any config of the program.

        Returns:
            The seconds as written, times the predicted ratio of this config's time to the default's.
        """
        if config == self.graph.as_written:
            return self.default_estimate.seconds
        pair = Measurements.of_configs(self.graph, [self.graph.as_written, config]).as_graph(self.graph)
        if self._is_on_v3:
            times = np.exp(self._shipped_model.predict(pair))
        else:
            times, _ = seconds_and_terms(pair, self.unscaled.estimate.chip.hardware.target)
        default_time, config_time = times
        return self.default_estimate.seconds * float(config_time / default_time)

    @cached_property
    def op_costs(self) -> OpCosts:
        """The costs of the nodes under the profiled config, which add up to `seconds(config)`."""
        if self.is_as_written:
            return self.unscaled
        return _scale_to_total(self.unscaled, OpCosts.of(self.default_estimate), self.seconds(self.config))

    @property
    def notes(self) -> list[str]:
        """The note that says where the total comes from. There is none for the default config."""
        if self.is_as_written:
            return []
        model_predicts = "The shipped weights predict" if self._is_on_v3 else "The analytical model predicts"
        ratio = self.op_costs.seconds / self.default_estimate.seconds
        note = f"{model_predicts} {ratio:.3f} times the time as written for this config"
        if self.graph.program.unknown_loops:
            note += f", taking each unknown trip count as {UNKNOWN_TRIP_COUNT}"
        return [f"{note}. The ops' figures are scaled to that total."]

    @property
    def _is_on_v3(self) -> bool:
        """Whether the chip is the only one that the shipped weights were trained for."""
        return self.unscaled.estimate.chip.hardware.name == V3.name

    @cached_property
    def _shipped_model(self) -> "CostModel":
        # This imports torch, which a profile without another config never needs.
        from tpugraphs.model.loading import load_model

        return load_model()


def _scale_to_total(unscaled: OpCosts, default: OpCosts, total_seconds: float) -> OpCosts:
    """Return the timing model's costs under a config, adjusted to the total that the cost model predicts.

    If the total lies between the timing model's for the config (`unscaled`) and as written (`default`), so does every
    figure of every op. A total below both shrinks all ops alike. Time above both becomes overhead of the ops that the
    config changes.
    """
    change = unscaled.seconds - default.seconds
    weight = float(np.clip((total_seconds - default.seconds) / change, 0, 1)) if change else 1.0
    by_node = {
        name: (1 - weight) * column + weight * unscaled.by_node[name] for name, column in default.by_node.items()
    }
    blended_seconds = default.seconds + weight * change

    if total_seconds <= blended_seconds:
        for name in _SCALED_FIELDS:
            by_node[name] = by_node[name] * total_seconds / blended_seconds
    else:
        node_changes = np.abs(unscaled.node_seconds - default.node_seconds)
        shares = node_changes if node_changes.sum() > _TOLERANCE * blended_seconds else unscaled.node_seconds
        by_node["overhead_seconds"] += (total_seconds - blended_seconds) * shares / shares.sum()

    # Each copy is scaled as its node's copy time was.
    unscaled_copies = unscaled.by_node["copy_seconds"]
    copy_scales = by_node["copy_seconds"] / np.where(unscaled_copies > 0, unscaled_copies, 1)
    copy_seconds = unscaled.copy_seconds * copy_scales[unscaled.kernels.work.node]
    return OpCosts(unscaled.estimate, total_seconds, by_node, copy_seconds)
