"""Ask and tell."""

import contextlib
import math
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.display import counted
from tpugraphs._base.errors import InputError, check_flags, whole_number, wrong_kind
from tpugraphs.evaluation.predictors import Predictor
from tpugraphs.evaluation.shortlist import shortlist
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph, check_graph
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.loading import model_or_shipped
from tpugraphs.model.measured import check_unit
from tpugraphs.tuning.history import History, Trial, labels_digest
from tpugraphs.tuning.spaces import Key, LayoutSpace, Space, TileSpace

# The model is told that a failure took this many times the slowest runtime, so that it avoids the cause.
_FAILURE = 1.5
# So many first trials of a layout, the default among them, follow the shortlist. A kernel's first is on it anyway.
_OPENING = 5


class Tuner:
    """Looks for a fast config in few measurements, by Thompson sampling from the model's corrected scores.

    With `listed_only`, and always for a tile graph, only the graph's own configs are proposed. `history` names
    a file that gets each trial as it is told, and from which a later tuner goes on. No other process can open it
    while this tuner exists. It is refused under another `measured_by`, if one is given, and, where `listed_only`
    replays a labelled graph, with any other labels. A trial that both it and the model hold counts once.
    """

    def __init__(
        self,
        graph: Graph,
        model: Predictor | None = None,
        *,
        listed_only: bool = False,
        search_prior: bool = False,
        seed: int = 0,
        history: PathLike | None = None,
        measured_by: str = "",
    ) -> None:
        check_graph(graph, needs_configs=True)
        check_flags(listed_only=listed_only, search_prior=search_prior)
        if not isinstance(measured_by, str):
            raise wrong_kind("a text for measured_by", measured_by)
        self.graph, self._model = graph, model_or_shipped(model)
        self._seed = whole_number("the seed", seed, 0, 2**128)
        self._listed_only, self._search_prior = listed_only, search_prior
        self._history = None
        self._shortlist: np.ndarray | None = None
        if history is not None:
            labels = labels_digest(graph) if listed_only and graph.labelled else None
            self._history = History(as_path(history), graph, measured_by, labels)
        trials = self._history.read() if self._history else []
        self._in_model = self._held_by_the_model(trials)
        self._begin(trials)

    def _measured(self, trials: list[Trial]) -> Measurements:
        """Of trials that succeeded."""
        configs = Measurements.of_configs(self.graph, [trial.config for trial in trials])
        return replace(configs, runtimes=np.array([trial.runtime for trial in trials], dtype=np.float64))

    def _held_by_the_model(self, trials: list[Trial]) -> set[int]:
        """The places of the history's trials that the model has too, as an earlier tuner's model does."""
        if not (known := self._model.measurements(self.graph)):
            return set()
        places = np.flatnonzero([trial.runtime is not None for trial in trials])
        measured = self._measured([trials[place] for place in places])
        check_unit(known, measured, "the history's trials", self.graph)
        return set(places[measured.among(known)].tolist())

    def _new_to_the_model(self, count: int) -> list[int]:
        return [place for place in range(count) if place not in self._in_model]

    def _begin(self, trials: list[Trial]) -> None:
        """Set up a space that also holds what the model and these trials have measured."""
        graph, known, model = self.graph, self._model.measurements(self.graph), self._model
        joint = known.appended_to(graph) if known else graph
        if trials:
            joint = Measurements.of_configs(graph, [trial.config for trial in trials]).appended_to(joint)
        self._space: Space = (
            LayoutSpace(joint, graph.num_configs, model, self._listed_only, self._search_prior)
            if isinstance(joint, LayoutGraph)
            else TileSpace(joint, graph.num_configs, model)
        )
        self._known_runtimes = known.runtimes if known else np.zeros(0)
        self._known = [row.tobytes() for row in self._space.rows[graph.num_configs :][: len(self._known_runtimes)]]
        self._default = None if graph.default_config is None else self._space.rows[graph.default_config].tobytes()
        self._trials: list[Trial] = []
        self._keys: list[Key] = []
        self._best: int | None = None
        self._slowest: Trial | None = None
        self._learned: int | None = None
        for trial in trials:
            self._record(trial, self._space.key(trial.config))

    def _catch_up(self) -> None:
        """Take in the trials that another tuner of this process has added to the history."""
        if self._history and self._history.has_grown():
            out = [self._space.config(key) for key in self._space.tried.difference(self._keys)]
            self._begin(self._history.read())
            for config in out:
                self._space.mark_tried(self._space.key(config))

    def _record(self, trial: Trial, key: Key) -> None:
        fastest = self.best.runtime if self.best else None
        if trial.runtime and trial.runtime < (fastest or math.inf):
            self._best = len(self._trials)
        if trial.runtime and trial.runtime > ((self._slowest and self._slowest.runtime) or 0):
            self._slowest = trial
        self._trials.append(trial)
        self._keys.append(key)
        self._space.mark_tried(key)

    def _learn(self) -> None:
        count = _learned_from(len(self._trials))
        if count != self._learned:
            places = self._new_to_the_model(count)
            times = np.r_[self._known_runtimes, [self._trials[place].runtime or math.nan for place in places]]
            times[np.isnan(times)] = _FAILURE * np.nanmax(times, initial=0)
            keys = self._known + [self._keys[place] for place in places] if times.any() else []
            self._space.learn(keys, times[: len(keys)])
            self._learned = count

    @property
    def _opening(self) -> list[Key]:
        """The shortlist, for as long as so little is tried that a correction could hardly do better."""
        if self.graph.kind == "tile" or self._known or len(self._space.tried) >= _OPENING:
            return []
        if self._shortlist is None:
            self._shortlist = shortlist(self._model, self.graph, _OPENING, self._search_prior)
        return [self._space.rows[index].tobytes() for index in self._shortlist]

    def ask(self) -> Config | None:
        """A config that was neither asked for nor told before, or None when there is none left.

        The first is the compiler's default, where that is known, and the next few are the `shortlist`. Several may be
        out at once.
        """
        self._catch_up()
        space, key = self._space, self._default
        if key is None or key in space.tried:
            key = next((key for key in self._opening if key not in space.tried), None)
        if key is None:
            self._learn()
            best = None if self._best is None else self._keys[self._best]
            key = space.propose(best, np.random.default_rng([self._seed, len(space.tried)]))
        if key is None:
            return None
        space.mark_tried(key)
        return space.config(key)

    def tell(self, config: Config, runtime: float | None, *, noise: float = 0.0) -> None:
        """Record a runtime, in the unit of all earlier ones. None, NaN or infinity says that the config failed.

        `noise` is the measurement's relative spread, which is only kept with the trial.
        """
        self.graph.check_config(config)
        value = math.nan if runtime is None else _real(runtime, "a runtime is a number, or None for a failure")
        if value <= 0:
            raise InputError(f"a runtime must be above 0, not {runtime}; tell None for a failure")
        if not 0 <= (spread := _real(noise, "noise is a number")) < math.inf:
            raise InputError(f"noise is a relative spread of 0 or more, not {noise}")
        self._catch_up()
        key, trial = self._space.key(config), Trial(config, value if math.isfinite(value) else None, spread)
        if trial.runtime:
            self._check_unit(trial)
        if self._history:
            self._history.append(trial)
        self._record(trial, key)

    def _check_unit(self, trial: Trial) -> None:
        """Against the fastest and the slowest trial, or before any against the model's measurements."""
        if self.best and self._slowest:
            earlier, whose = self._measured([self.best, self._slowest]), "the earlier trials"
        elif known := self._model.measurements(self.graph):
            earlier, whose = known, "the model's measurements"
        else:
            return
        check_unit(self._measured([trial]), earlier, whose, self.graph)

    @property
    def trials(self) -> list[Trial]:
        """All that was told, in order. Each has a `config`, a `runtime` (None if it failed) and a `noise`."""
        return list(self._trials)

    @property
    def best(self) -> Trial | None:
        """The fastest trial so far."""
        return None if self._best is None else self._trials[self._best]

    @property
    def default(self) -> Trial | None:
        """The trial of the compiler's default, where that is known, once it has been told."""
        return self._trials[self._keys.index(self._default)] if self._default in self._keys else None

    @property
    def model(self) -> CostModel:
        """The model, updated with the trials that succeeded."""
        new = [self._trials[place] for place in self._new_to_the_model(len(self._trials))]
        return self._model.told(self.graph, self._measured([trial for trial in new if trial.runtime]))

    def index(self, config: Config) -> int | None:
        """The first index of this config in the graph, or None if the graph does not list it."""
        self.graph.check_config(config)
        index = self._space.indices.get(self._space.key(config))
        return index if index is not None and index < self.graph.num_configs else None

    def __repr__(self) -> str:
        best = f", the best at {self.best.runtime:.6g}" if self.best else ""
        return f"<Tuner for {self.graph.name!r}: {counted(len(self._trials), 'trial')}{best}>"


def _learned_from(trials: int) -> int:
    """How many trials the model is fitted on. It is refitted 16 times as they double, so time stays linear.

    >>> [_learned_from(trials) for trials in (0, 31, 33, 34, 1000)]
    [0, 31, 32, 34, 992]
    """
    step = 1 << max(trials.bit_length() - 5, 0)
    return trials // step * step


def _real(given: Any, rule: str) -> float:
    """A real number of Python, numpy, JAX or torch. `float` would also take a text or a truth value."""
    with contextlib.suppress(ValueError, TypeError, RuntimeError, OverflowError):
        value = given.item() if hasattr(given, "item") and not isinstance(given, np.timedelta64) else given
        if isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64):
            return float(value)
    raise InputError(f"{rule}, not {type(given).__name__} {given!r:.60}")
