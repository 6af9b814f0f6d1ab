"""What `calibrate` is given, checked and counted up as the timing model's measurements."""

import itertools
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.display import counted, duration, some_names
from tpugraphs._base.errors import InputError, RankingWarning, naming, wrong_kind
from tpugraphs.data.load import load
from tpugraphs.data.trace_folders import traces_in
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.profiler.timing.chips import Chip, chip_named
from tpugraphs.profiler.timing.counts import Counts, Work
from tpugraphs.profiler.timing.fitting import Batch, Measured
from tpugraphs.profiler.timing.lowering.kernels import Kernels
from tpugraphs.profiler.traces.recordings import Recording, Session, is_trace

# No chip is this much faster or slower than its kind: such a time is of something else, or in another unit.
_ABSURD = 100
# In a program of more kernels, the gaps between them hide what its start takes.
_FEW_KERNELS = 10
# The weight of such a time. Unlike a kernel's, it is nearly one rate by itself, and no counts can be wrong in it.
_OF_A_START = 4.0
# These run beside other ops, and their events are only the time that something waited for them.
_ASYNCHRONOUS = ("-start", "-update", "-done")
# Beside its steps a trace has programs that only set up arguments, and take under this share of the longest's time.
_MINOR = 0.01
_EXPECTED = "a list of traces, or of (graph, seconds) pairs"


@dataclass(eq=False)
class Timed:
    """All that was measured of one program. It is left out of a fit as one."""

    wholes: list[Measured] = field(default_factory=list)  # to judge by
    kernels: list[Measured] = field(default_factory=list)  # likewise; each weighs its share of their time
    to_fit: list[Measured] = field(default_factory=list)
    starts: list[Measured] = field(default_factory=list)  # the time of a run outside its kernels
    is_minor: bool = True  # Such a one is fitted, but is no test of a fit


class Evidence:
    def __init__(self, measured: object, start: Chip | None) -> None:
        self._start, self._is_given = start, start is not None
        self._programs: dict[str, Timed] = {}
        self._left_out: dict[str, list[str]] = {}  # by the reason
        items = _listed(measured)
        for path in (item for item in items if isinstance(item, str | os.PathLike)):
            with naming(path):
                files = traces_in(as_path(path))
            for file in files:
                with naming(file):
                    self._add_trace(file)
        self._add_pairs([_pair(item) for item in items if not isinstance(item, str | os.PathLike)])
        if not self.programs:
            raise InputError(f"there is nothing to calibrate on. {' '.join(self.notes)}")

    @property
    def start(self) -> Chip:
        if self._start is None:
            raise InputError("a (graph, seconds) pair does not say which TPU it ran on: give `tpu`, as in tpu='v5e'")
        return self._start

    @property
    def programs(self) -> list[Timed]:
        """In an order that does not depend on the one in which they were given."""
        return [self._programs[digest] for digest in sorted(self._programs)]

    @property
    def notes(self) -> list[str]:
        return [f"Not used, {why}: {some_names(list(dict.fromkeys(it)))}." for why, it in self._left_out.items()]

    def _leave_out(self, name: str, why: str) -> None:
        self._left_out.setdefault(why, []).append(name)

    def _add_trace(self, path: PathLike) -> None:
        if os.path.isfile(path) and not is_trace(path):  # noqa: PTH113, as pathlib's raises on a name too long
            raise InputError("this is not a trace: give a *.xplane.pb file or a log folder. A graph needs its seconds")
        session = Session(path)
        if session.tpu != (start := self._start or chip_named(session.tpu)).name:
            other = "`tpu` is" if self._is_given else "an earlier one is from"
            raise InputError(f"the trace is from a {session.tpu}, and {other} a {start.name}: calibrate one at a time")
        self._start = start
        added = [(self._add_recording(it), it.program.seconds) for it in session.recordings(session.programs)]
        for program in itertools.filterfalse(session.has_module, session.programs):
            self._leave_out(program.name, "as the trace lacks their HLO")
        longest = max((seconds for timed, seconds in added if timed), default=0)
        for timed, seconds in added:
            if timed and seconds >= _MINOR * longest:
                timed.is_minor = False

    def _add_recording(self, recording: Recording) -> Timed | None:
        graph, tpu = recording.graph, recording.tpu
        kernels = Kernels.of(graph, graph.as_written, self.start.hardware)
        seconds, runs = _kernel_times(recording, kernels)
        if kernels.unknown:
            self._leave_out(some_names(list(kernels.unknown)), "as the cost of these ops cannot be known")
        alone = self._plausible(_alone(kernels, tpu, seconds, runs)) if recording.is_whole else []
        if not alone:
            self._leave_out(graph.name, "as no kernel of known cost was timed in a whole run of them")
            return None
        timed, total = self._programs.setdefault(graph.program.digest, Timed()), sum(it.weight for it in alone)
        timed.kernels += [it._replace(weight=it.weight / total) for it in alone]
        timed.to_fit += [it._replace(weight=math.sqrt(it.weight / total)) for it in alone]
        if not kernels.unknown and not graph.program.unknown_loops and recording.program.seconds > 0:
            timed.wholes.append(whole := Measured(tpu, kernels.work, recording.program.seconds))
            if kernels.work.runs.sum() <= _FEW_KERNELS:
                outside = whole._replace(seconds=whole.seconds - seconds.sum(), weight=_OF_A_START, has_kernels=False)
                timed.starts += self._plausible([outside])
        return timed

    def _add_pairs(self, pairs: list[tuple[LayoutGraph, float]]) -> None:
        absurd, usable = [], 0
        for graph, seconds in pairs:
            kernels = Kernels.of(graph, graph.as_written, self.start.hardware)
            whole = Measured(self.start.name, kernels.work, seconds)
            if graph.program.unknown_loops:
                self._leave_out(graph.name, "for loops of unknown trips, which `with_trips` gives")
            elif kernels.unknown:
                self._leave_out(graph.name, "for ops whose cost cannot be known")
            elif not self._plausible([whole]):
                estimate = Batch.of([whole]).seconds(self.start.rates)[0]
                absurd.append(f"{graph.name} is given {duration(seconds)}, and is estimated at {duration(estimate)}")
                self._leave_out(graph.name, f"as their times are over {_ABSURD} times off the estimate")
            else:
                timed, usable = self._programs.setdefault(graph.program.digest, Timed()), usable + 1
                timed.wholes.append(whole)
                timed.to_fit.append(whole)
                timed.is_minor = False
        if absurd and len(absurd) >= usable:
            raise InputError(
                f"{absurd[0]}. With {counted(len(absurd), 'time')} over {_ABSURD} times off, check that they are in "
                "seconds and not milliseconds, and of one run on the device, without compiling or dispatch"
            )

    def _plausible(self, measured: list[Measured]) -> list[Measured]:
        estimates = Batch.of(measured).seconds(self.start.rates).tolist() if measured else []
        return [
            it for it, ours in zip(measured, estimates, strict=True) if ours / _ABSURD < it.seconds < ours * _ABSURD
        ]


def _kernel_times(recording: Recording, kernels: Kernels) -> tuple[np.ndarray, np.ndarray]:
    """Each kernel's seconds and runs in a mean run. A fusion that two cores share has events for its parts."""
    nodes, fusion, leads = list(recording.op_seconds), kernels.dataflow.fusion, kernels.work.node
    seconds = np.bincount(fusion[nodes], list(recording.op_seconds.values()), len(fusion))
    return seconds[leads], np.array([recording.op_runs.get(node, 0.0) for node in leads.tolist()])


def _alone(kernels: Kernels, tpu: str, seconds: np.ndarray, runs: np.ndarray) -> list[Measured]:
    """One run of each kernel, which weighs all its time. Equal kernels, as of repeated layers, are one measurement."""
    work, origins = kernels.work, kernels.graph.program.origins or ()
    waits = np.array([origins[node].opcode.endswith(_ASYNCHRONOUS) for node in work.node.tolist()], dtype=bool)
    rows = np.flatnonzero((runs > 0) & (seconds > 0) & ~waits & (Counts(*work.counts.T).unknown == 0))
    _, firsts, kind = np.unique(work.counts[rows], axis=0, return_index=True, return_inverse=True)
    totals, times = (np.bincount(kind.ravel(), it[rows]).tolist() for it in (seconds, runs))
    return [
        Measured(tpu, Work(*(it[[row]] for it in work))._replace(runs=np.ones(1)), total / count, total, False)
        for row, total, count in zip(rows[firsts].tolist(), totals, times, strict=True)
    ]


def _listed(measured: Any) -> list[Any]:
    is_pair = isinstance(measured, tuple) and len(measured) == 2 and isinstance(measured[1], Real)
    if is_pair or isinstance(measured, str | os.PathLike):
        return [measured]
    if isinstance(measured, bytes | Mapping) or not isinstance(measured, Iterable):
        raise wrong_kind(_EXPECTED, measured)
    if not (items := list(measured)):
        raise InputError(f"there is nothing to calibrate on: give {_EXPECTED}")
    return items


def _pair(item: object) -> tuple[LayoutGraph, float]:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise wrong_kind("a trace's path or a (graph, seconds) pair", item)
    graph, seconds = item
    if getattr(seconds, "shape", None) == ():  # An array of JAX's, NumPy's or torch's.
        seconds = seconds.item()
    if isinstance(graph, str | os.PathLike):
        with warnings.catch_warnings(action="ignore", category=RankingWarning):
            graph = load(graph, candidates=1)
    if not isinstance(graph, Graph):
        raise wrong_kind(
            "a graph or its file first in a pair", graph, "; `from_jax` gives a function's" * callable(graph)
        )
    if not isinstance(graph, LayoutGraph):
        raise InputError(f"{graph.name} is one kernel with tile configs; calibrate on whole programs")
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or seconds <= 0 or not seconds < 1e30:
        raise InputError(f"the time of {graph.name} must be a number of seconds above 0, not {seconds!r}")
    return graph, float(seconds)
