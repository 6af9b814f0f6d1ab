"""`Tuner`: the ask-and-tell interface for finding a fast config in few measurements."""

import contextlib
import math
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from tpugraphs._base.display import pluralize
from tpugraphs._base.errors import InputError, check_flags, check_integer, wrong_type
from tpugraphs._base.paths import PathLike, as_path
from tpugraphs.evaluation.predictors import Predictor
from tpugraphs.evaluation.shortlist import shortlist
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph, check_graph
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.model.cost_model import CostModel
from tpugraphs.model.loading import model_or_shipped
from tpugraphs.model.measurement_store import check_same_unit
from tpugraphs.tuning.history import History, Trial, labels_digest
from tpugraphs.tuning.spaces import ConfigKey, LayoutSpace, SearchSpace, TileSpace

# A failure is fitted as this many times the slowest runtime, so that the tuner avoids its cause.
_FAILURE_SLOWDOWN = 1.5
# This many first trials of a layout graph, the default among them, follow the shortlist. A tile graph's first proposal
# is on the shortlist anyway.
_SHORTLIST_TRIALS = 5


class Tuner:
    """A search for a fast config in few measurements. Call `ask` for a config, measure it, and `tell` the runtime.

    The tuner starts with the compiler's default and, for a layout graph, the model's shortlist. It goes on with the
    best config under the model as corrected by the trials so far, and explores more as they add up: by Thompson
    sampling for a layout graph, and by a lower confidence bound for a tile graph.

    Args:
        graph: The layout or tile graph to tune. It needs no labels.
        model: A `CostModel`, any object with `predict(graph)`, or None for the shipped weights. Measurements that the
            model has of this program are used too, and a trial that both it and the history hold counts once.
        listed_only: Whether to propose only the configs that the graph lists, and not any combination of its knobs'
            options. For a tile graph that is always so.
        search_prior: Whether the model scores with the search prior of the graph's configs.
        seed: The seed of the exploration.
        history: A file to which each trial is appended, and from which a later tuner resumes. No other process can
            open it while this tuner exists.
        measured_by: How runtimes are measured, in your words. It is stored in the history.

    Attributes:
        graph: The graph that is being tuned.

    Raises:
        InputError: The history is open in another process, or is for another program, or for another `measured_by`
            if one is given, or, where `listed_only` replays a labelled graph, for other labels.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.Dataset(DEMO_DATA).graphs("layout:jax:random", "valid")[0]
        >>> tuner = tg.Tuner(graph, listed_only=True)
        >>> for _ in range(4):
        ...     config = tuner.ask()
        ...     tuner.tell(config, graph.runtimes[tuner.index(config)])  # Measure it here.
        >>> tuner.best.runtime <= tuner.default.runtime
        True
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
            raise wrong_type("a text for measured_by", measured_by)
        self.graph = graph
        self._model = model_or_shipped(model)
        self._seed = check_integer("the seed", seed, 0, 2**128)
        self._listed_only = listed_only
        self._search_prior = search_prior
        self._shortlist: np.ndarray | None = None
        self._num_trials_fitted: int | None = None
        self._history = None
        if history is not None:
            labels = labels_digest(graph) if listed_only and graph.labelled else None
            self._history = History(as_path(history), graph, measured_by, labels)
        trials = self._history.read() if self._history else []
        self._positions_in_model = self._find_trials_in_model(trials)
        self._reset(trials)

    def ask(self) -> Config | None:
        """Propose the next config to measure.

        The first is the compiler's default, where that is known. It may be called several times before `tell`, to
        measure in parallel.

        Returns:
            A config that was neither proposed nor measured before, or None when there is none left.
        """
        self._sync_with_history()
        key = self._next_initial_key()
        if key is None:
            self._refit()
            best = None if self._best_position is None else self._trial_keys[self._best_position]
            rng = np.random.default_rng([self._seed, len(self._space.tried)])
            key = self._space.propose(best, rng)
        if key is None:
            return None
        self._space.mark_tried(key)
        return self._space.config(key)

    def tell(self, config: Config, runtime: float | None, *, noise: float = 0.0) -> None:
        """Record a measurement, and append it to the history.

        Args:
            config: The config that was measured. It need not have come from `ask`.
            runtime: Its runtime, in the same unit as all earlier ones. None, NaN or infinity says that it failed.
            noise: The measurement's spread, as a fraction of the runtime. It is only kept with the trial.

        Raises:
            InputError: The config does not fit the graph, or the runtime is not a positive number, or is 100 times or
                more away from the earlier ones and so must be in another unit.
        """
        self.graph.check_config(config)
        trial = _checked_trial(config, runtime, noise)
        self._sync_with_history()
        key = self._space.key(config)
        if trial.runtime:
            self._check_unit(trial)
        if self._history:
            self._history.append(trial)
        self._record(trial, key)

    @property
    def trials(self) -> list[Trial]:
        """All trials in order, with the history's. Each has a `config`, a `runtime` (None if it failed) and `noise`."""
        return list(self._trials)

    @property
    def best(self) -> Trial | None:
        """The fastest trial so far, or None if none has succeeded."""
        return None if self._best_position is None else self._trials[self._best_position]

    @property
    def default(self) -> Trial | None:
        """The trial of the compiler's default, or None if that config is unknown or not yet measured."""
        if self._default_key not in self._trial_keys:
            return None
        return self._trials[self._trial_keys.index(self._default_key)]

    @property
    def model(self) -> CostModel:
        """The model, updated with the trials that succeeded."""
        new_trials = [self._trials[position] for position in self._positions_new_to_model(len(self._trials))]
        succeeded = [trial for trial in new_trials if trial.runtime]
        return self._model.with_measurements(self.graph, self._as_measurements(succeeded))

    def index(self, config: Config) -> int | None:
        """Find a config in the graph.

        Args:
            config: A config of the graph's program, such as one from `ask`.

        Returns:
            Its first index, as in `graph.runtimes`, or None if the graph does not list it.
        """
        self.graph.check_config(config)
        index = self._space.indices.get(self._space.key(config))
        return index if index is not None and index < self.graph.num_configs else None

    def __repr__(self) -> str:
        best = f", the best at {self.best.runtime:.6g}" if self.best else ""
        return f"<Tuner for {self.graph.name!r}: {pluralize(len(self._trials), 'trial')}{best}>"

    def _next_initial_key(self) -> ConfigKey | None:
        """Return the default, and then the shortlist while too little is tried for a correction to do better."""
        tried = self._space.tried
        if self._default_key is not None and self._default_key not in tried:
            return self._default_key
        if self.graph.kind == "tile" or self._model_keys or len(tried) >= _SHORTLIST_TRIALS:
            return None
        if self._shortlist is None:
            self._shortlist = shortlist(self._model, self.graph, _SHORTLIST_TRIALS, self._search_prior)
        keys = (self._space.rows[index].tobytes() for index in self._shortlist)
        return next((key for key in keys if key not in tried), None)

    def _refit(self) -> None:
        """Fit the space's correction to the model's measurements and the trials, if a refit is due."""
        count = _num_trials_to_fit(len(self._trials))
        if count == self._num_trials_fitted:
            return
        positions = self._positions_new_to_model(count)
        keys = self._model_keys + [self._trial_keys[position] for position in positions]
        trial_runtimes = [self._trials[position].runtime or math.nan for position in positions]
        runtimes = np.r_[self._model_runtimes, trial_runtimes]
        runtimes[np.isnan(runtimes)] = _FAILURE_SLOWDOWN * np.nanmax(runtimes, initial=0)
        if runtimes.any():
            self._space.fit(keys, runtimes)
        else:  # Failures alone have no scale to fit.
            self._space.fit([], np.zeros(0))
        self._num_trials_fitted = count

    def _reset(self, trials: list[Trial]) -> None:
        """Start over from these trials, in a space that also holds their configs and the model's measured ones."""
        graph = self.graph
        measured = self._model.measurements(graph)
        extended = measured.appended_to(graph) if measured else graph
        if trials:
            extended = Measurements.of_configs(graph, [trial.config for trial in trials]).appended_to(extended)
        self._space: SearchSpace
        if isinstance(extended, LayoutGraph):
            self._space = LayoutSpace(extended, graph.num_configs, self._model, self._listed_only, self._search_prior)
        else:
            self._space = TileSpace(extended, graph.num_configs, self._model)

        rows = self._space.rows
        self._default_key = None if graph.default_config is None else rows[graph.default_config].tobytes()
        # What the model had measured before this tuner.
        self._model_runtimes = measured.runtimes if measured else np.zeros(0)
        self._model_keys = [row.tobytes() for row in rows[graph.num_configs :][: len(self._model_runtimes)]]

        self._trials: list[Trial] = []
        self._trial_keys: list[ConfigKey] = []
        self._best_position: int | None = None
        self._slowest: Trial | None = None
        self._num_trials_fitted = None
        for trial in trials:
            self._record(trial, self._space.key(trial.config))

    def _record(self, trial: Trial, key: ConfigKey) -> None:
        if trial.runtime:
            fastest_runtime = self.best.runtime if self.best else None
            slowest_runtime = self._slowest.runtime if self._slowest else None
            if fastest_runtime is None or trial.runtime < fastest_runtime:
                self._best_position = len(self._trials)
            if slowest_runtime is None or trial.runtime > slowest_runtime:
                self._slowest = trial
        self._trials.append(trial)
        self._trial_keys.append(key)
        self._space.mark_tried(key)

    def _sync_with_history(self) -> None:
        """Take in the trials that another tuner of this process has added to the history."""
        if not (self._history and self._history.has_grown()):
            return
        # Keys may change with the space, so the configs that await their runtimes are carried over as configs.
        pending = [self._space.config(key) for key in self._space.tried.difference(self._trial_keys)]
        self._reset(self._history.read())
        for config in pending:
            self._space.mark_tried(self._space.key(config))

    def _find_trials_in_model(self, trials: list[Trial]) -> set[int]:
        """Return the positions of the history's trials that the model has too, as an earlier tuner's model does."""
        in_model = self._model.measurements(self.graph)
        if not in_model:
            return set()
        positions = np.flatnonzero([trial.runtime is not None for trial in trials])
        in_history = self._as_measurements([trials[position] for position in positions])
        check_same_unit(in_model, in_history, "the history's trials", self.graph)
        return set(positions[in_history.isin(in_model)].tolist())

    def _positions_new_to_model(self, count: int) -> list[int]:
        """Return the positions, among the first `count` trials, of those that the model does not have."""
        return [position for position in range(count) if position not in self._positions_in_model]

    def _check_unit(self, trial: Trial) -> None:
        """Check a trial's unit against the fastest and slowest trials, or before any against the model's runtimes."""
        earlier: Measurements | None
        if self.best and self._slowest:
            earlier = self._as_measurements([self.best, self._slowest])
            earlier_name = "the earlier trials"
        else:
            earlier = self._model.measurements(self.graph)
            earlier_name = "the model's measurements"
        if earlier:
            check_same_unit(self._as_measurements([trial]), earlier, earlier_name, self.graph)

    def _as_measurements(self, trials: list[Trial]) -> Measurements:
        """Convert trials that succeeded."""
        configs = Measurements.of_configs(self.graph, [trial.config for trial in trials])
        return replace(configs, runtimes=np.array([trial.runtime for trial in trials], dtype=np.float64))


def _num_trials_to_fit(num_trials: int) -> int:
    """Return the count rounded down to five binary digits. With 16 refits per doubling, the total time stays linear.

    >>> [_num_trials_to_fit(num_trials) for num_trials in (0, 31, 33, 34, 1000)]
    [0, 31, 32, 34, 992]
    """
    step = 1 << max(num_trials.bit_length() - 5, 0)
    return num_trials // step * step


def _checked_trial(config: Config, runtime: Any, noise: Any) -> Trial:
    """Make a trial of the user's arguments to `tell`."""
    value = math.nan if runtime is None else _as_float(runtime, "a runtime is a number, or None for a failure")
    if value <= 0:
        raise InputError(f"a runtime must be above 0, not {runtime}; tell None for a failure")
    spread = _as_float(noise, "noise is a number")
    if not 0 <= spread < math.inf:
        raise InputError(f"noise is a relative spread of 0 or more, not {noise}")
    return Trial(config, value if math.isfinite(value) else None, spread)


def _as_float(number: Any, requirement: str) -> float:
    """Convert a real number of Python, NumPy, JAX or torch. Unlike `float`, refuse a string or a bool."""
    with contextlib.suppress(ValueError, TypeError, RuntimeError, OverflowError):
        is_array_scalar = hasattr(number, "item") and not isinstance(number, np.timedelta64)
        value = number.item() if is_array_scalar else number
        if isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64):
            return float(value)
    raise InputError(f"{requirement}, not {type(number).__name__} {number!r:.60}")
