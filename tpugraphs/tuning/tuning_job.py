"""One whole tuning job, as `tpugraphs tune` runs it: choose how to measure, search, and save the best config."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpugraphs._base.errors import InputError
from tpugraphs._base.paths import PathLike, as_path
from tpugraphs._base.progress import log
from tpugraphs.graph.graphs import LABEL_SOURCES, Config, Graph
from tpugraphs.model.cost_model import CostModel
from tpugraphs.tuning.measuring import Measure, Outcome, Replay, tune
from tpugraphs.tuning.output_folder import (
    CONFIG,
    HISTORY,
    check_config_is_ours,
    default_folder,
    matches_labels,
    store_config,
)
from tpugraphs.tuning.predicting import Prediction, predict_best
from tpugraphs.tuning.tuner import Tuner


@dataclass(frozen=True)
class TuningResult:
    """What a tuning job found, and where it saved that.

    Attributes:
        outcome: The best measured config or, with the method "predict", the best predicted ones.
        model: The model, corrected by the job's measurements.
        folder: The folder of the history and the saved config.
        config_file: The saved config: the best one, or the default if nothing beats it. None if the default is best
            and cannot be saved, because its tile bounds are unknown.
    """

    outcome: Outcome | Prediction
    model: CostModel
    folder: Path
    config_file: Path | None


@dataclass(frozen=True, kw_only=True)
class TuningJob:
    """A program to tune, and the way to measure it.

    Attributes:
        graph: The program's graph.
        method: How to get runtimes, from `choose_method`. "replay" looks them up in the graph's labels, "time" runs
            the function on a device, "estimate" asks the TPU compiler, and "predict" measures nothing.
        function: The JAX function that `graph` was traced from. "time" and "estimate" need it.
        arguments: The function's arguments, or their shapes and types.
        tpu: The TPU version that "estimate" compiles for.
        budget: The total number of measurements, including those already in the history.
        search_prior: Whether the model scores with the search prior.
        seed: The seed of the search.
    """

    graph: Graph
    method: str
    function: Callable[..., Any] | None = None
    arguments: tuple[Any, ...] = ()
    tpu: str = "v3"
    budget: int = 16
    search_prior: bool = False
    seed: int = 0

    def run(self, model: CostModel, out: PathLike | None = None) -> TuningResult:
        """Search for the best config and save it. A history in the folder is resumed.

        Args:
            model: The cost model that guides the search.
            out: The folder for the history and the config. Default: one under `runs/` for this program and method.

        Returns:
            The best config, the corrected model and the paths.

        Raises:
            InputError: If the folder holds a config of the user's, or a history that was measured in another way.
        """
        graph = self.graph
        folder = as_path(out) if out else default_folder(graph, self.tpu if self.method == "estimate" else self.method)
        is_default_folder = not out
        overlap = model.overlap(graph)
        if overlap:
            log.warning("Warning: %s is not an unseen graph, as it %s", graph.name, overlap)

        outcome: Outcome | Prediction
        if self.method == "predict":
            if (folder / HISTORY).exists():
                raise InputError(f"{folder}: it holds a measured run, whose config a prediction would replace")
            outcome = predict_best(model, graph, self.search_prior, self.seed)
            check_config_is_ours(folder, graph, is_default_folder, _config_to_save(graph, outcome))
        else:
            check_config_is_ours(folder, graph, is_default_folder)
            outcome, model = self._measure(model, folder / HISTORY)

        config = _config_to_save(graph, outcome)
        store_config(folder, graph, config)
        return TuningResult(outcome, model, folder, None if config is None else folder / CONFIG)

    def _measure(self, model: CostModel, history: Path) -> tuple[Outcome, CostModel]:
        """Spend the budget on measurements. Return the outcome, and the model with the measurements in it."""
        with self._open_measurer() as (measurer, measured_by):
            is_replay = measurer is None
            tuner = Tuner(
                self.graph,
                model,
                listed_only=is_replay,
                search_prior=self.search_prior,
                seed=self.seed,
                history=history,
                measured_by=measured_by,
            )
            if is_replay and not matches_labels(self.graph, tuner.trials):
                raise InputError(
                    f"{history}: it holds runtimes that are not this file's labels; --out names another place"
                )
            log.info("Measuring by %s; the history is in %s", measured_by, history)
            outcome = tune(tuner, measurer or Replay(tuner), self.budget, measured_by)
            return outcome, tuner.model

    @contextmanager
    def _open_measurer(self) -> Iterator[tuple[Measure | None, str]]:
        """Yield what measures the function, or None for a replay, and the description that the history stores."""
        if self.function is None:
            yield None, f"replaying labels {LABEL_SOURCES[self.graph.label_source]}"
            return
        from tpugraphs import xla

        if self.method == "estimate":
            with xla.Estimator(self.function, *self.arguments, tpu=self.tpu) as estimator:
                yield estimator, f"the compiler's estimate for TPU {self.tpu}, in cycles"
        else:
            timer = xla.Timer(self.function, *self.arguments)
            yield timer, f"timing on the device {timer.device}, in seconds"


def choose_method(name: str, graph: Graph, has_function: bool, requested: str | None = None, tpu: str = "v3") -> str:
    """Check that a program can be tuned, and choose how to get its runtimes.

    Args:
        name: The program's file or function, for error messages.
        graph: The program's graph.
        has_function: Whether there is a JAX function to compile and run, and not only a file.
        requested: The user's choice of method. Default: the best that the program and this machine allow.
        tpu: The TPU version to tune for. Replays and predictions are for "v3" only.

    Returns:
        "time", "estimate" or "predict" for a function, and "replay" or "predict" for a file.

    Raises:
        InputError: If there is nothing to tune, or the method does not suit the program or the TPU version.
    """
    if graph.num_configs == 1 and graph.kind == "layout" and not graph.labelled:
        raise InputError(f"{name}: there is nothing to tune, as no dot, convolution or reshape has a choice")
    allowed = ("estimate", "time", "predict") if has_function else ("replay", "predict")
    if requested and requested not in allowed:
        source = "function" if has_function else "file"
        raise InputError(f"{name}: a {source} is measured by {' or '.join(allowed)}, not by {requested}")
    if requested == "replay" and not graph.labelled:
        raise InputError(f"{name}: it has no runtimes to replay; name a JAX function as MODULE:FUNCTION instead")
    method = requested or _best_available_method(graph, has_function)
    if tpu != "v3" and method in ("predict", "replay"):
        raise InputError(f"--tpu {tpu} is for the compiler's estimates; {method} is for TPU v3, so leave it out")
    return method


def _best_available_method(graph: Graph, has_function: bool) -> str:
    if not has_function:
        return "replay" if graph.labelled else "predict"
    import jax

    if jax.default_backend() == "tpu":
        return "time"
    if importlib.util.find_spec("libtpu"):
        return "estimate"
    log.info("With no TPU and no TPU compiler nothing can be measured, so the configs are only predicted")
    return "predict"


def _config_to_save(graph: Graph, outcome: Outcome | Prediction) -> Config | None:
    """Return the best config unless it is known not to beat the default, and else the default if the graph lists it."""
    if outcome.beats_default is not False:
        return outcome.config
    return None if graph.default_config is None else graph.config(graph.default_config)
