"""From a program and a config to its profile."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tpugraphs._base.atomic import PathLike
from tpugraphs._base.display import counted
from tpugraphs._base.errors import InputError, RankingWarning, naming, wrong_kind
from tpugraphs.analytical.target import V3, Target
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.data.load import from_jax, load
from tpugraphs.graph.graphs import Config, Graph, LayoutGraph, TileGraph, check_graph
from tpugraphs.graph.layouts import LayoutConfig
from tpugraphs.graph.tiles import TileConfig
from tpugraphs.profiler.advice.advising import advice_on, on_the_measured_run
from tpugraphs.profiler.advice.donation import donation_notes
from tpugraphs.profiler.advice.rewrites import Subject
from tpugraphs.profiler.caveats import memory_notes, program_caveats, trace_notes
from tpugraphs.profiler.config_times import ConfigTimes
from tpugraphs.profiler.costs import buffers_at_the_peak, costs_by_op, likely_copies
from tpugraphs.profiler.memory.peak import memory_of
from tpugraphs.profiler.result import Profile
from tpugraphs.profiler.tiles import kernel_profile
from tpugraphs.profiler.timing.chips import Chip, chip_of
from tpugraphs.profiler.timing.estimate import Estimate
from tpugraphs.profiler.traces.recordings import Recording, is_trace, recorded


def profile(
    graph: Graph | PathLike | Callable[..., Any],
    *args: Any,
    config: int | Config | None = None,
    tpu: str | PathLike | Chip | None = None,
    trips: Mapping[int, int] | int | None = None,
    **kwargs: Any,
) -> Profile:
    """Where a program's time goes, and what would save some. Nothing is run.

    Call it as `profile(graph, config)`, with a file in place of the graph, or as `profile(function, *args)` with
    what `from_jax` takes. `config` is an index or a config, and without it the compiler chooses. `tpu` is a chip's
    name, or a calibrated chip or its file; the default is v3.

    `profile(trace, program=None)` takes an XProf trace or its log folder, and a program's name or id in it. It sets
    the measured times beside the estimates, for the trace's chip.
    """
    chip = None if tpu is None else chip_of(tpu)
    if isinstance(graph, str | os.PathLike) and is_trace(graph):
        if args or config is not None or trips is not None or kwargs.keys() - {"program"}:
            raise InputError(f"{graph}: a trace has its layouts and trips already, and takes only `program` and `tpu`")
        with naming(graph):
            return _of_trace(recorded(graph, kwargs.get("program")), chip)
    chip = chip or chip_of(V3.name)
    with warnings.catch_warnings(action="ignore", category=RankingWarning):
        if callable(graph):
            graph = from_jax(graph, *args, **kwargs)
        elif not isinstance(graph, Graph | str | os.PathLike):
            raise wrong_kind("a graph, a file or a JAX function", graph)
        elif kwargs or len(args) + (config is not None) > 1:
            raise InputError("a graph or a file takes one config; only a function takes other arguments")
        else:
            graph, config = graph if isinstance(graph, Graph) else load(graph), args[0] if args else config
    if trips is not None:
        graph = graph.with_trips(trips)
    chosen, setting = _chosen(graph, config, chip.hardware.target)
    if isinstance(graph, TileGraph) and isinstance(chosen, TileConfig):
        return kernel_profile(graph, chosen, setting, chip.hardware)
    assert isinstance(graph, LayoutGraph) and isinstance(chosen, LayoutConfig)
    return _of_program(graph, chosen, setting, chip)


def _chosen(graph: Graph, config: object, target: Target) -> tuple[Config, str]:
    if isinstance(config, int | np.integer) and not isinstance(config, bool):
        return graph.config(int(config)), f"config {config}"
    if config is not None:
        return graph.check_config(config), "with the given config"
    if isinstance(graph, LayoutGraph):
        return graph.as_written, "as written"
    if graph.default_config is not None:
        return graph.config(graph.default_config), "as written"
    assert isinstance(graph, TileGraph)
    check_graph(graph, needs_configs=True)
    best = int(KernelTime.of(graph, target).seconds.argmin())
    return graph.config(best), f"config {best} (the best; the default is unknown)"


def _of_trace(recording: Recording, chip: Chip | None) -> Profile:
    chip = chip or chip_of(recording.tpu)
    if chip.hardware.name != recording.tpu:
        raise InputError(
            f"the trace is of a program that was compiled for {recording.tpu} and ran there, not on "
            f"{chip.hardware.name}: leave `tpu` out, or profile the function itself"
        )
    setting = f"the mean of {counted(recording.program.runs, 'run')}"
    found = _of_program(recording.graph, recording.graph.as_written, setting, chip, recording)
    return replace(found, program=recording.program, programs=recording.programs)


def _of_program(
    graph: LayoutGraph, config: LayoutConfig, setting: str, chip: Chip, recording: Recording | None = None
) -> Profile:
    subject = Subject(graph, config, Estimate.of(graph, config, chip))
    times = ConfigTimes(graph, config, subject.estimate)
    op_costs = times.op_costs
    places = subject.places
    memory = memory_of(op_costs.kernels)
    advice, notes = advice_on(subject, times, memory.peak)
    if recording:
        advice, notes = on_the_measured_run(advice, op_costs, recording), trace_notes(recording) + notes
    else:
        notes = memory_notes(memory, op_costs.kernels) + donation_notes(subject, memory) + notes + times.notes
    return Profile(
        graph.name,
        setting,
        chip.hardware,
        places,
        costs_by_op(places, op_costs, recording.op_seconds if recording else {}),
        advice,
        notes + program_caveats(graph, op_costs.estimate, is_measured=bool(recording)),
        peak_flops=op_costs.peak_flops,
        peak_bytes=memory.peak,
        buffers=buffers_at_the_peak(places, op_costs, memory),
        copies=likely_copies(places, op_costs),
        loops_counted_once=graph.program.unknown_loops,
        unknown_costs=list(op_costs.kernels.unknown),
    )
