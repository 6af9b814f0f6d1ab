"""Running a tuner against a source of measurements, and what came of it."""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tpugraphs._base.display import Displayed, Table, counted
from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import log
from tpugraphs.data.saved_configs import config_to_json
from tpugraphs.graph.graphs import Config, TileGraph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.tuning.tuner import Tuner

# The best of many noisy measurements looks better than it is, so a gain must clear the noise twice over.
_MARGIN = 2


class Measure(Protocol):
    @property
    def noise(self) -> float: ...
    @property
    def last_error(self) -> str | None: ...
    def __call__(self, config: Any) -> float | None: ...


class Replay:
    """Answers from a labelled graph, with the mean runtime of a config's repeats."""

    last_error = None

    def __init__(self, tuner: Tuner) -> None:
        graph, self._tuner = tuner.graph, tuner
        first, group = graph.repeats()
        self._means = graph.distinct()[1][group]
        # The spread of repeats about their means, with one degree of freedom lost to each mean.
        squares = np.sum((graph.runtimes / self._means - 1) ** 2)
        self.noise = math.sqrt(squares / max(graph.num_configs - len(first), 1))

    def __call__(self, config: Config) -> float | None:
        index = self._tuner.index(config)
        return None if index is None else float(self._means[index])


@dataclass(frozen=True, repr=False)
class Outcome(Displayed):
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
        """The share of the default's runtime that the best config saves."""
        return 1 - self.runtime / self.default_runtime if self.default_runtime else None

    @property
    def beats_default(self) -> bool | None:
        return None if self.gain is None else self.gain > _MARGIN * self.noise

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "default"} | {
            "config": config_to_json(self.config),
            "predicted": False,
            "gain": self.gain,
            "beats_default": self.beats_default,
        }

    def _tables(self) -> list[Table]:
        failed = f", of which {self.failures} failed" if self.failures else ""
        listed = "" if self.index is None else f" (config {self.index})"
        notes = [f"Best: {_shown(self.runtime)}{listed}."]
        if self.gain is None:
            notes.append("The default's runtime is not known, so there is no gain to state.")
        elif self.beats_default:
            notes.append(
                f"That is {self.gain:.2%} less than the compiler's default, at {_shown(self.default_runtime)}."
            )
        else:
            noise = f" by more than the noise ({100 * _MARGIN * self.noise:.3g}%)" if self.noise else ""
            notes.append(
                f"Nothing beat the compiler's default ({_shown(self.default_runtime)}){noise}: keep the default."
            )
        summary = Table(
            f"{self.name}: {counted(self.trials, 'measurement')}{failed}, by {self.measured_by}.", notes=notes
        )
        return [summary] if self.beats_default is False else [summary, self._config_table()]

    def _config_table(self) -> Table:
        if not isinstance(self.config, LayoutConfig):
            return Table(f"Bounds: {self.config}")
        if not isinstance(self.default, LayoutConfig):
            return self.config.table()
        changed = {node: layouts for node, layouts in self.config.items() if layouts != self.default.get(node)}
        table = LayoutConfig(changed, self.config.fingerprint).table()
        return replace(table, title=f"{table.title}, where they differ from the default")


def tune(tuner: Tuner, measure: Measure, budget: int, measured_by: str) -> Outcome:
    """Measure until the tuner has `budget` trials, those from its history included, or has no config left."""
    if earlier := len(tuner.trials):
        log.info("Resuming after %s", counted(earlier, "measurement"))
    for number in range(earlier + 1, budget + 1):
        if (config := tuner.ask()) is None:
            log.info("Every config has been tried")
            break
        runtime = measure(config)
        tuner.tell(config, runtime, noise=measure.noise)
        result = f"failed: {measure.last_error}" if runtime is None else f"{_shown(runtime)}"
        so_far = f", best {_shown(tuner.best.runtime)}" if tuner.best else ""
        log.info("%d of %d: %s%s", number, budget, result, so_far)
    best, trials, graph = tuner.best, tuner.trials, tuner.graph
    if best is None or best.runtime is None:
        raise InputError(
            f"{graph.name}: every measurement failed" + f" ({measure.last_error})" * bool(measure.last_error)
        )
    default = tuner.default.runtime if tuner.default else None
    if default is None and isinstance(graph, TileGraph) and graph.normalizers.max() > 1:
        default = 1.0
    return Outcome(
        name=graph.name,
        measured_by=measured_by,
        trials=len(trials),
        failures=sum(trial.runtime is None for trial in trials),
        config=best.config,
        index=tuner.index(best.config),
        runtime=best.runtime,
        default_runtime=default,
        noise=float(np.median([trial.noise for trial in trials if trial.runtime])),
        default=tuner.default.config if tuner.default else None,
    )


def _shown(runtime: float | None) -> str:
    return "unknown" if runtime is None else f"{runtime:,.0f}" if runtime >= 1000 else f"{runtime:.5g}"
