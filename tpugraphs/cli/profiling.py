"""The command that says where a program's time goes."""

import sys
import warnings
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs._base.display import Table
from tpugraphs._base.errors import InputError, RankingWarning
from tpugraphs.cli.functions import is_function, load_target
from tpugraphs.cli.imports import imported_apart
from tpugraphs.cli.options import Candidates, Json, Seed, Shapes, Trips, config_of, emit, trips_of


def profile(
    target: Annotated[
        str,
        Argument(
            metavar="FILE|MODULE:FUNCTION", help="A graph's file, a JAX function, or an XProf trace or its folder."
        ),
    ],
    against: Annotated[
        str | None, Option(metavar="FILE|MODULE:FUNCTION", help="An earlier version: show what has changed since.")
    ] = None,
    config: Annotated[
        str | None, Option(metavar="N", help="A config's index, or a saved config's file. Default: as written.")
    ] = None,
    tpu: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE", help="v2, v3, v4, v5e, v5p, v6e, v7x, or a calibrated chip. Default: a trace's, or v3."
        ),
    ] = None,
    program: Annotated[
        str | None, Option(metavar="NAME|ID", help="One of a trace's programs. Default: the one that takes longest.")
    ] = None,
    trips: Trips = None,
    shapes: Shapes = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many rows to list in each table.")] = 10,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write one page with tables and a plot.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Write the plot, as .png, .svg or .pdf.")] = None,
    save: Annotated[
        Path | None, Option("--save-config", metavar="FILE.json", help="Write the advised config that gains most.")
    ] = None,
    candidates: Candidates = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate a program's time and memory by module, line and op, and say what would save some."""
    from tpugraphs._base.outputs import check_outputs
    from tpugraphs.profiler.changes import Changes
    from tpugraphs.profiler.result import Profile
    from tpugraphs.profiler.timing.chips import chip_of
    from tpugraphs.profiler.traces.recordings import is_trace

    chip, counts = None if tpu is None else chip_of(tpu), trips_of(trips)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: a plot is a .png, .svg or .pdf file")
    check_outputs([report, plot, save], [target, against, config, tpu])
    targets = [target] if against is None else [target, against]
    traces = list(filter(is_trace, targets))
    if program is not None and not traces:
        raise InputError(f"{target}: --program is for a trace, which holds several")
    if (target in traces and config is not None) or (traces == targets and (trips or shapes)):
        raise InputError(f"{target}: a trace has its shapes, layouts and trips already")
    profiles = [tg.profile(name, tpu=chip, program=program) if name in traces else None for name in targets]
    loaded = _graphs([name for name in targets if name not in traces], shapes or [], candidates, seed)
    graphs = {name: counts(graph) for name, graph in loaded.items()}
    # What is set against a trace is estimated for the trace's chip.
    own_chip = chip or next((traced.tpu for traced in profiles if traced), None)
    chosen = None if config is None else config_of(config, graphs[target])
    result = profiles[0] or tg.profile(graphs[target], chosen, tpu=own_chip)
    shown: Profile | Changes = result
    if against is not None:
        before = profiles[1] or tg.profile(graphs[against], tpu=own_chip)
        shown = replace(result, name=target).against(replace(before, name=against))
    if report:
        tg.plots.write_report(shown, report)
    if plot:
        from tpugraphs.plots.page import write_plot

        write_plot(result, plot)
    tables, advised = shown._tables(top), [advice.config for advice in result.advice if advice.config is not None]
    if save and advised:
        tg.save_config(graphs[target], advised[0], save)
    elif save:
        tables.append(Table(f"No other config is advised, so {save} was not written."))
    facts = shown.to_dict() | {"saved_config": str(save) if save and advised else None}
    emit("\n\n".join(map(str, tables)), facts, as_json, report or save)


def _graphs(targets: list[str], shapes: list[str], candidates: int, seed: int) -> dict[str, "tg.Graph"]:
    """Where a function is set against a file, the arguments are the function's."""
    takers, graphs = list(filter(is_function, targets)) or targets, {}
    # The user's code may print, and standard output is for the result.
    with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore", category=RankingWarning):
        for name in targets:
            with imported_apart(name.rpartition(":")[0]) if is_function(name) else nullcontext():
                graphs[name] = load_target(name, shapes * (name in takers), candidates, seed)[0]
    return graphs
