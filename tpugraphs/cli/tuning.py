"""Commands that look for a faster config, and say why it is faster."""

import re
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs.cli.options import Candidates, File, Json, Models, SearchPrior, Seed, emit
from tpugraphs.display import Table
from tpugraphs.errors import InputError
from tpugraphs.progress import log


def explain(
    file: File,
    config: Annotated[str, Option(metavar="N", help="A config's index, or a saved config's file.")],
    against: Annotated[str | None, Option(metavar="N", help="Another. Default: the compiler's default.")] = None,
    models: Models = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many parts to list.")] = 10,
    candidates: Candidates = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Split the difference between two configs' scores by node and by pair."""
    graph = tg.load(file, candidates=candidates, seed=seed)
    given = [
        int(it) if re.fullmatch(r"-?[0-9]{1,18}", it) else tg.load_config(it, graph)
        for it in (config, against)
        if it is not None
    ]
    explanation = tg.explain(tg.load_model(*models or ()), graph, *given)
    emit("\n\n".join(map(str, explanation._tables(top))), explanation.to_dict(), as_json)


def tune(
    target: Annotated[str, Argument(metavar="FILE|MODULE:FUNCTION", help="A labelled file, or a JAX function.")],
    budget: Annotated[int, Option(metavar="N", min=1, help="Measurements in all, earlier ones included.")] = 16,
    shapes: Annotated[
        list[str] | None,
        Option(
            "--arg",
            metavar="TYPE",
            help="An argument, as f32[32,64]. With none, FUNCTION() returns (function, arguments).",
        ),
    ] = None,
    measure: Annotated[
        str | None,
        Option(metavar="HOW", help="replay, estimate or time. Default: replay a file, estimate a function."),
    ] = None,
    tpu: Annotated[str, Option(metavar="VERSION", help="The TPU to estimate for.")] = "v3",
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the history and the best config. Default: under runs/.")
    ] = None,
    models: Models = None,
    search_prior: SearchPrior = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Find a faster config in a few measurements. Run it again to resume."""
    from tpugraphs.graph.graphs import LABEL_SOURCES
    from tpugraphs.tuning import measuring

    is_file = ":" not in target or Path(target).expanduser().exists()
    allowed = ("replay",) if is_file else ("estimate", "time")
    if (measure := measure or allowed[0]) not in allowed:
        raise InputError(
            f"{target}: a {'file' if is_file else 'function'} is measured by {' or '.join(allowed)}, not by {measure}"
        )
    # The user's code may print, and standard output is for the result.
    with ExitStack() as stack, redirect_stdout(sys.stderr):
        source: measuring.Measure | None = None
        if is_file:
            graph = tg.load(target)
            if not graph.labelled:
                raise InputError(
                    f"{target}: it has no runtimes to replay; name a JAX function as MODULE:FUNCTION instead"
                )
            how = f"replaying labels {LABEL_SOURCES[graph.label_source]}"
        else:
            from tpugraphs.cli.functions import import_target

            named = import_target(target, shapes or [])
            graph = tg.from_jax(named.function, *named.arguments, seed=seed)
            if graph.num_configs == 1:
                raise InputError(f"{target}: there is nothing to tune, as no dot, convolution or reshape has a choice")
            if measure == "estimate":
                source = stack.enter_context(tg.xla.Estimator(named.function, *named.arguments, tpu=tpu))
                how = f"the compiler's estimate for TPU {tpu}, in cycles"
            else:
                source = timer = tg.xla.Timer(named.function, *named.arguments)
                how = f"timing on the device {timer.device}, in seconds"
        method = tpu if measure == "estimate" else measure
        folder = out or Path(
            "runs",
            f"tune-{re.sub(r'[^A-Za-z0-9_.-]', '_', graph.name)}-{graph.program.fingerprint[:8]}-{method}",
        )
        history, best = folder / "history.jsonl", folder / "config.json"
        model = tg.load_model(*models or ())
        tuner = tg.Tuner(
            graph,
            model,
            listed_only=is_file,
            search_prior=search_prior,
            seed=seed,
            history=history,
            measured_by=how,
        )
        log.info("Measuring by %s; the history is in %s", how, history)
        if overlap := model.overlap(graph):
            log.warning("Warning: %s is not an unseen graph, as it %s", graph.name, overlap)
        outcome = measuring.tune(tuner, source or measuring.Replay(tuner), budget, how)
    keep_default = outcome.beats_default is False
    tg.save_config(graph, tuner.default.config if keep_default and tuner.default else outcome.config, best)
    lines = ["import tpugraphs as tg"]
    if is_file:
        lines.append(f"config = tg.load_config({str(best)!r}, tg.load({target!r}))")
    else:
        lines += [
            "from tpugraphs import xla",
            *named.lines,
            f"tuned = xla.apply(function, tg.load_config({str(best)!r}))",
        ]
    shown: list[object] = [
        outcome,
        *([tg.explain(tuner.model, graph, outcome.config)] if outcome.beats_default and tuner.default else []),
    ]
    if not keep_default:
        title = f"Saved the best config. To {'read' if is_file else 'apply'} it:"
        shown.append(Table(title, notes=[f"    {line}" for line in lines]))
    emit("\n\n".join(map(str, shown)), outcome.to_dict() | {"out": str(folder), "python": lines}, as_json)
