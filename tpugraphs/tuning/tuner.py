"""Ask and tell."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from tpugraphs.display import counted
from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph, TileGraph
from tpugraphs.io.atomic import PathLike
from tpugraphs.models.cost_model import CostModel, model_or_shipped
from tpugraphs.models.measurements import Measurements
from tpugraphs.tuning.history import Trial, append_trial, open_history
from tpugraphs.tuning.spaces import Key, LayoutSpace, Space, TileSpace

# The model is told that a failure took this many times the slowest runtime, so that it avoids the cause.
_FAILURE = 1.5


class Tuner:
    """Looks for a fast config in few measurements, by Thompson sampling from the model's corrected tables.

    With `listed_only`, and always for a tile graph, only the graph's own configs are proposed. `history` names
    a file that gets each trial as it is told, and from which a later tuner goes on. `measured_by` is kept in
    that file, which is then refused under any other label.
    """

    def __init__(
        self,
        graph: Graph,
        model: CostModel | None = None,
        *,
        listed_only: bool = False,
        search_prior: bool = False,
        seed: int = 0,
        history: PathLike | None = None,
        measured_by: str = "",
    ) -> None:
        model = model_or_shipped(model)
        model._need_tables(graph, "guide a tuner")
        if seed < 0:
            raise InputError(f"the seed must be 0 or more, not {seed}")
        self.graph, self._model, self._seed = graph, model, seed
        self._history = None if history is None else Path(history).expanduser()
        self._trials = open_history(self._history, graph, measured_by) if self._history else []
        joint = graph
        if self._trials:
            joint = Measurements.of_configs(graph, [trial.config for trial in self._trials]).appended_to(graph)
        self._space: Space
        if isinstance(joint, LayoutGraph):
            self._space = LayoutSpace(joint, graph.num_configs, model, listed_only, search_prior)
        else:
            assert isinstance(joint, TileGraph)
            self._space = TileSpace(joint, graph.num_configs, model)
        self._keys = [self._space.key(trial.config) for trial in self._trials]
        self._tried: set[Key] = set(self._keys)
        self._default = None if graph.default_config is None else self._space.rows[graph.default_config].tobytes()

    def ask(self) -> Config | None:
        """A config that was neither asked for nor told before, or None when there is none left.

        The first is the compiler's default, where that is known. Several may be out at once.
        """
        key = self._default
        if key is None or key in self._tried:
            times = np.array([trial.runtime or math.nan for trial in self._trials])
            times[np.isnan(times)] = _FAILURE * np.nanmax(times, initial=0)
            keys = self._keys if times.any() else []
            random = np.random.default_rng([self._seed, len(self._tried)])
            key = self._space.propose(keys, times[: len(keys)], self._tried, random)
        if key is None:
            return None
        self._tried.add(key)
        return self._space.config(key)

    def tell(self, config: Config, runtime: float | None, *, noise: float = 0.0) -> None:
        """Record a runtime, in any one unit. None, NaN or infinity says that the config failed.

        `noise` is the measurement's relative spread, which is only kept with the trial.
        """
        self.graph.check_config(config)
        key = self._space.key(config)
        try:
            value = math.nan if runtime is None else float(runtime)
        except (TypeError, ValueError):
            raise InputError(f"a runtime is a number, or None for a failure, not {runtime!r}") from None
        if value <= 0:
            raise InputError(f"a runtime must be above 0, not {runtime}; tell None for a failure")
        if not 0 <= noise < math.inf:
            raise InputError(f"noise is a relative spread of 0 or more, not {noise}")
        trial = Trial(config, value if math.isfinite(value) else None, float(noise))
        if self._history:
            append_trial(self._history, trial)
        self._trials.append(trial)
        self._keys.append(key)
        self._tried.add(key)

    @property
    def trials(self) -> list[Trial]:
        """All that was told, in order. Each has a `config`, a `runtime` (None if it failed) and a `noise`."""
        return list(self._trials)

    @property
    def best(self) -> Trial | None:
        """The fastest trial so far."""
        return min((it for it in self._trials if it.runtime), key=lambda it: it.runtime or 0, default=None)

    @property
    def default(self) -> Trial | None:
        """The trial of the compiler's default, once it has been told."""
        return self._trials[self._keys.index(self._default)] if self._default in self._keys else None

    @property
    def model(self) -> CostModel:
        """The model, updated with the trials that succeeded."""
        done = [trial for trial in self._trials if trial.runtime]
        measured = Measurements.of_configs(self.graph, [trial.config for trial in done])
        return self._model._told(self.graph, replace(measured, runtimes=np.array([it.runtime for it in done])))

    def index(self, config: Config) -> int | None:
        """The first index of this config in the graph, or None if the graph does not list it."""
        self.graph.check_config(config)
        index = self._space.indices.get(self._space.key(config))
        return index if index is not None and index < self.graph.num_configs else None

    def __repr__(self) -> str:
        best = f", the best at {self.best.runtime:.6g}" if self.best else ""
        return f"<Tuner for {self.graph.name!r}: {counted(len(self._trials), 'trial')}{best}>"
