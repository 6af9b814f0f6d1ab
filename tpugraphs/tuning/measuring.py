"""Running a tuner against a source of measurements, and reporting the result."""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from typing_extensions import override

from tpugraphs._base.display import Table, TableDisplay, pluralize
from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import log
from tpugraphs.data.saved_configs import config_to_json
from tpugraphs.graph.graphs import Config, TileGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.tuning.tuner import Tuner

# The best of many noisy measurements looks better than it is, so a gain must exceed this multiple of the noise.
_NOISE_MARGIN = 2


class Measure(Protocol):
    """A source of measurements, such as `xla.Timer`, `xla.Estimator` or `Replay`."""

    @property
    def noise(self) -> float:
        """The spread of the last measurement, as a fraction of its runtime."""

    @property
    def last_error(self) -> str | None:
        """Why the last measurement failed, if it did."""

    def __call__(self, config: Any) -> float | None:
        """Return a config's runtime, always in the same unit, or None if it failed."""


class Replay:
    """A `Measure` that looks runtimes up in a labelled graph. A config that is listed several times gets its mean.

    Args:
        tuner: A tuner of a labelled graph, which should propose only listed configs.

    Attributes:
        noise: The relative standard deviation among repeats of one config, or 0 if there are none.
    """

    last_error = None

    def __init__(self, tuner: Tuner) -> None:
        self._tuner = tuner
        graph = tuner.graph
        _, config_ids = graph.repeats()
        _, mean_runtimes = graph.distinct()
        self._runtimes = mean_runtimes[config_ids]
        squared_error = np.sum((graph.runtimes / self._runtimes - 1) ** 2)
        degrees_of_freedom = max(graph.num_configs - len(mean_runtimes), 1)
        self.noise = math.sqrt(squared_error / degrees_of_freedom)

    def __call__(self, config: Config) -> float | None:
        """Return a config's label, or None if the graph does not list it."""
        index = self._tuner.index(config)
        return None if index is None else float(self._runtimes[index])


@dataclass(frozen=True, repr=False)
class Outcome(TableDisplay):
    """The result of a measured tuning run. The field names, except `default`, are keys of `tune --json`.

    Attributes:
        name: The graph's name.
        measured_by: How runtimes were obtained, in words.
        trials: The number of trials, with the failures and those of the history.
        failures: The number of trials that failed.
        config: The fastest config.
        index: Its index in the graph, or None if the graph does not list it.
        runtime: Its runtime, in the unit of the measurements.
        default_runtime: That of the compiler's default, or None if it is unknown.
        noise: The median relative spread of the trials that succeeded.
        default: The compiler's default config, or None if it was not tried.
    """

    name: str
    measured_by: str
    trials: int
    failures: int
    config: Config
    index: int | None
    runtime: float
    default_runtime: float | None
    noise: float
    default: Config | None

    @property
    def gain(self) -> float | None:
        """The fraction of the default's runtime that the best config saves, or None if that runtime is unknown."""
        return 1 - self.runtime / self.default_runtime if self.default_runtime else None

    @property
    def beats_default(self) -> bool | None:
        """Whether the gain is more than twice the noise, or None if the gain is unknown."""
        return None if self.gain is None else self.gain > _NOISE_MARGIN * self.noise

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `tune --json` prints it."""
        fields = {key: value for key, value in vars(self).items() if key != "default"}
        return fields | {
            "config": config_to_json(self.config),
            "predicted": False,
            "gain": self.gain,
            "beats_default": self.beats_default,
        }

    @override
    def _tables(self) -> list[Table]:
        failed = f", of which {self.failures} failed" if self.failures else ""
        title = f"{self.name}: {pluralize(self.trials, 'measurement')}{failed}, by {self.measured_by}."
        index = "" if self.index is None else f" (config {self.index})"
        summary = Table(title, notes=[f"Best: {_format_runtime(self.runtime)}{index}.", self._verdict()])
        if self.beats_default is False:
            return [summary]
        return [summary, self._config_table()]

    def _verdict(self) -> str:
        """Say how the best config compares with the default."""
        if self.gain is None:
            return "The default's runtime is not known, so there is no gain to state."
        default_runtime = _format_runtime(self.default_runtime)
        if self.beats_default:
            return f"That is {self.gain:.2%} less than the compiler's default, at {default_runtime}."
        margin = f" by more than the noise ({100 * _NOISE_MARGIN * self.noise:.3g}%)" if self.noise else ""
        return f"Nothing beat the compiler's default ({default_runtime}){margin}: keep the default."

    def _config_table(self) -> Table:
        """Show the best config: of a layout config, only what differs from the default, if that is known."""
        if not isinstance(self.config, LayoutConfig):
            return Table(f"Bounds: {self.config}")
        if not isinstance(self.default, LayoutConfig):
            return self.config.table()
        changed = {node: layouts for node, layouts in self.config.items() if layouts != self.default.get(node)}
        table = LayoutConfig(changed, self.config.fingerprint).table()
        return replace(table, title=f"{table.title}, where they differ from the default")


def tune(tuner: Tuner, measure: Measure, budget: int, measured_by: str) -> Outcome:
    """Measure a tuner's proposals until the budget is spent or no config is left, and log each.

    Args:
        tuner: It may already have trials, from its history.
        measure: The source of the runtimes.
        budget: The number of trials in all, with those that the tuner already has.
        measured_by: How runtimes are obtained, in words, for the report.

    Returns:
        The best config, and how it compares with the default.

    Raises:
        InputError: Every measurement failed.
    """
    earlier = len(tuner.trials)
    if earlier:
        log.info("Resuming after %s", pluralize(earlier, "measurement"))
    for number in range(earlier + 1, budget + 1):
        config = tuner.ask()
        if config is None:
            log.info("Every config has been tried")
            break
        runtime = measure(config)
        tuner.tell(config, runtime, noise=measure.noise)
        result = f"failed: {measure.last_error}" if runtime is None else _format_runtime(runtime)
        best_so_far = f", best {_format_runtime(tuner.best.runtime)}" if tuner.best else ""
        log.info("%d of %d: %s%s", number, budget, result, best_so_far)

    best = tuner.best
    if best is None or best.runtime is None:
        cause = f" ({measure.last_error})" if measure.last_error else ""
        raise InputError(f"{tuner.graph.name}: every measurement failed{cause}")
    trials = tuner.trials
    return Outcome(
        name=tuner.graph.name,
        measured_by=measured_by,
        trials=len(trials),
        failures=sum(trial.runtime is None for trial in trials),
        config=best.config,
        index=tuner.index(best.config),
        runtime=best.runtime,
        default_runtime=_default_runtime(tuner),
        noise=float(np.median([trial.noise for trial in trials if trial.runtime])),
        default=tuner.default.config if tuner.default else None,
    )


def _default_runtime(tuner: Tuner) -> float | None:
    """Return the runtime of the compiler's default, if it is known."""
    if tuner.default and tuner.default.runtime is not None:
        return tuner.default.runtime
    # A tile graph's labels are divided by the default's runtime, where the file has that.
    if isinstance(tuner.graph, TileGraph) and tuner.graph.normalizers.max() > 1:
        return 1.0
    return None


def _format_runtime(runtime: float | None) -> str:
    if runtime is None:
        return "unknown"
    return f"{runtime:,.0f}" if runtime >= 1000 else f"{runtime:.5g}"
