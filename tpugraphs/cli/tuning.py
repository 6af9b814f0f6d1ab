"""Commands that look for a faster config, and say why it is faster."""

import importlib.util
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs._base.display import Table
from tpugraphs._base.errors import InputError
from tpugraphs._base.progress import log
from tpugraphs.cli.functions import NamedFunction, load_target
from tpugraphs.cli.imports import Imports
from tpugraphs.cli.options import Candidates, File, Json, Models, SearchPrior, Seed, Shapes, config_of, emit

if TYPE_CHECKING:
    from tpugraphs.graph.graphs import Config
    from tpugraphs.tuning.measuring import Measure, Outcome
    from tpugraphs.tuning.predicting import Prediction


def explain(
    file: File,
    config: Annotated[str, Option(metavar="N", help="A config's index, or a saved config's file.")],
    against: Annotated[
        str | None, Option(metavar="N", help="Another. Default: the compiler's default if known, else the best-scored.")
    ] = None,
    models: Models = None,
    imports: Imports = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many parts to list.")] = 10,
    candidates: Candidates = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Split the difference between two configs' scores by node and by pair."""
    graph = tg.load(file, candidates=candidates, seed=seed)
    given = [config_of(text, graph) for text in (config, against) if text is not None]
    explanation = tg.explain(tg.load_model(*models or ()), graph, *given)
    emit("\n\n".join(map(str, explanation._tables(top))), explanation.to_dict(), as_json)


def tune(
    target: Annotated[str, Argument(metavar="FILE|MODULE:FUNCTION", help="A graph's file, or a JAX function.")],
    budget: Annotated[int, Option(metavar="N", min=1, help="Measurements in all, earlier ones included.")] = 16,
    shapes: Shapes = None,
    measure: Annotated[
        str | None,
        Option(metavar="HOW", help="replay, time, estimate or predict. Default: the first that can be had for a TPU."),
    ] = None,
    tpu: Annotated[str, Option(metavar="VERSION", help="The TPU to estimate for.")] = "v3",
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the history and the best config. Default: under runs/.")
    ] = None,
    models: Models = None,
    imports: Imports = None,
    search_prior: SearchPrior = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find a faster config in a few measurements, or else predict one. Run it again to resume."""
    from tpugraphs._base.atomic import as_path
    from tpugraphs.tuning.folders import CONFIG, check_config_is_ours, default_folder, keep_config
    from tpugraphs.tuning.predicting import predict_best

    # The user's code may print, and standard output is for the result.
    with ExitStack() as stack, redirect_stdout(sys.stderr):
        graph, function = load_target(target, shapes or [], seed=seed)
        if graph.num_configs == 1 and graph.kind == "layout" and not graph.labelled:
            raise InputError(f"{target}: there is nothing to tune, as no dot, convolution or reshape has a choice")
        measure = _method(target, graph, function, measure)
        if tpu != "v3" and measure in ("predict", "replay"):
            raise InputError(f"--tpu {tpu} is for the compiler's estimates; {measure} is for TPU v3, so leave it out")
        model = tg.load_model(*models or ())
        folder = as_path(out) if out else default_folder(graph, tpu if measure == "estimate" else measure)
        if overlap := model.overlap(graph):
            log.warning("Warning: %s is not an unseen graph, as it %s", graph.name, overlap)
        result: Outcome | Prediction
        if measure == "predict":
            _check_unmeasured(folder)
            result = predict_best(model, graph, search_prior, seed)
            check_config_is_ours(folder, graph, not out, _to_use(graph, result))
        else:
            check_config_is_ours(folder, graph, not out)
            source, how = _source(stack, graph, function, measure, tpu)
            result, tuner = _measure(graph, model, source, how, folder, budget, search_prior, seed)
            model = tuner.model
    keep_config(folder, graph, saved := _to_use(graph, result))
    lines = [] if saved is None else _python_lines(target, function, folder / CONFIG)
    shown: list[object] = [result]
    if result.beats_default and graph.default_config is not None and not as_json:
        shown.append(_account(model, graph, result.config))
    if result.beats_default is not False:
        best = "predicted best" if measure == "predict" else "best"
        title = f"Saved the {best} config. To {'apply' if function else 'read'} it:"
        shown.append(Table(title, notes=[f"    {line}" for line in lines]))
    emit("\n\n".join(map(str, shown)), result.to_dict() | {"out": str(folder), "python": lines}, as_json)


def _method(target: str, graph: "tg.Graph", function: NamedFunction | None, asked: str | None) -> str:
    """How runtimes are had: as asked, or else in the best way that the target and this machine allow."""
    allowed = ("estimate", "time", "predict") if function else ("replay", "predict")
    if asked and asked not in allowed:
        kind = "function" if function else "file"
        raise InputError(f"{target}: a {kind} is measured by {' or '.join(allowed)}, not by {asked}")
    if asked == "replay" and not graph.labelled:
        raise InputError(f"{target}: it has no runtimes to replay; name a JAX function as MODULE:FUNCTION instead")
    if asked or not function:
        return asked or ("replay" if graph.labelled else "predict")
    import jax

    if jax.default_backend() == "tpu":
        return "time"
    if importlib.util.find_spec("libtpu"):
        return "estimate"
    log.info("With no TPU and no TPU compiler nothing can be measured, so the configs are only predicted")
    return "predict"


def _check_unmeasured(folder: Path) -> None:
    from tpugraphs.tuning.folders import HISTORY

    if (folder / HISTORY).exists():
        raise InputError(f"{folder}: it holds a measured run, whose config a prediction would replace")


def _source(
    stack: ExitStack, graph: "tg.Graph", function: NamedFunction | None, measure: str, tpu: str
) -> tuple["Measure | None", str]:
    """What measures a function, and how runtimes are had, in words."""
    from tpugraphs.graph.graphs import LABEL_SOURCES

    if not function:
        return None, f"replaying labels {LABEL_SOURCES[graph.label_source]}"
    if measure == "estimate":
        estimator = stack.enter_context(tg.xla.Estimator(function.function, *function.arguments, tpu=tpu))
        return estimator, f"the compiler's estimate for TPU {tpu}, in cycles"
    timer = tg.xla.Timer(function.function, *function.arguments)
    return timer, f"timing on the device {timer.device}, in seconds"


def _measure(
    graph: "tg.Graph",
    model: "tg.CostModel",
    source: "Measure | None",
    how: str,
    folder: Path,
    budget: int,
    search_prior: bool,
    seed: int,
) -> tuple["Outcome", "tg.Tuner"]:
    from tpugraphs.tuning import measuring
    from tpugraphs.tuning.folders import HISTORY, replays

    history = folder / HISTORY
    tuner = tg.Tuner(
        graph, model, listed_only=not source, search_prior=search_prior, seed=seed, history=history, measured_by=how
    )
    if not source and not replays(graph, tuner.trials):
        raise InputError(f"{history}: it holds runtimes that are not this file's labels; --out names another place")
    log.info("Measuring by %s; the history is in %s", how, history)
    return measuring.tune(tuner, source or measuring.Replay(tuner), budget, how), tuner


def _to_use(graph: "tg.Graph", result: "Outcome | Prediction") -> "Config | None":
    """None where that is a default whose bounds are not known."""
    if result.beats_default is not False:
        return result.config
    return None if graph.default_config is None else graph.config(graph.default_config)


def _python_lines(target: str, function: NamedFunction | None, saved: Path) -> list[str]:
    if not function:
        return ["import tpugraphs as tg", f"config = tg.load_config({str(saved)!r}, tg.load({target!r}))"]
    applied = f"tuned = xla.apply(function, tg.load_config({str(saved)!r}))"
    return ["import tpugraphs as tg", "from tpugraphs import xla", *function.lines, applied]


def _account(model: "tg.CostModel", graph: "tg.Graph", config: "Config") -> object:
    """A model that cannot split its score says so, and the result still stands."""
    try:
        return tg.explain(model, graph, config)
    except InputError as error:
        return Table(f"No account of the gain: {error}.")
