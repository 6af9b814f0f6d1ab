"""What a trace measured of a program: its compiled module, its chip, and the time of each of its ops."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.display import counted, duration, some_names
from tpugraphs._base.errors import InputError, naming, wrong_kind
from tpugraphs.data.file_types import HEAD_BYTES, is_json_trace, is_xplane
from tpugraphs.data.trace_folders import trace_in
from tpugraphs.graph.candidates import draw_candidates
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.profiler.traces.executions import Runs, runs_of
from tpugraphs.profiler.traces.placing import Module
from tpugraphs.profiler.traces.xplane import ProgramName, Trace

# What follows "TPU" in the name that XProf or JAX gives a chip, in lower case and without spaces or the "v".
_CHIPS = {
    "2": "v2", "3": "v3", "4": "v4", "5lite": "v5e", "5e": "v5e", "5": "v5p", "5p": "v5p", "6lite": "v6e", "6e": "v6e",
    "7x": "v7x", "7": "v7x",
}  # fmt: skip
_MOST_LISTED = 20


class ProgramTime(NamedTuple):
    name: str
    id: int
    runs: int
    seconds: float  # the mean of a run, on the first device that ran it

    def __str__(self) -> str:
        return f"{self.name} (id {self.id}, {counted(self.runs, 'run')} of {duration(self.seconds)})"


@dataclass(frozen=True)
class Recording:
    graph: LayoutGraph  # the compiled module, with the trips that the trace shows for loops that state none
    tpu: str
    program: ProgramTime
    programs: list[ProgramTime]  # all in the trace, the greatest total time first
    op_seconds: dict[int, float]  # by node: its own time in a mean run, over all trips and without the ops within it
    notes: list[str]
    op_runs: dict[int, float]  # by node: how often it ran in a mean run
    is_whole: bool  # whether any run was recorded from its start to its end


def is_trace(path: PathLike) -> bool:
    """Whether this is a folder, or by its name or its content a trace of XProf's in either form."""
    file, head = as_path(path), b""
    with suppress(OSError):
        if file.is_dir():
            return True
        if file.is_file():
            with file.open("rb") as stream:
                head = stream.read(HEAD_BYTES)
    return is_xplane(file.name, head) or is_json_trace(file.name, head)


def recorded(path: PathLike, program: str | int | None = None) -> Recording:
    """One program of a trace or a log folder, by its name or its id. The default has the greatest total time."""
    if isinstance(program, bool) or not isinstance(program, str | int | np.integer | None):
        raise wrong_kind("a program's name or id", program)
    with naming(path):
        session = Session(path)
        return next(session.recordings([_chosen(session.programs, program)]))


class Session:
    """A trace, from which several programs may be taken."""

    def __init__(self, path: PathLike) -> None:
        self.file, self.notes = trace_in(as_path(path))
        self.trace = Trace.open(self.file)
        self.device_of = {name: device for device in reversed(self.trace.devices) for name in device.programs}
        if not self.device_of:
            raise InputError(
                "no program ran on the TPU while the trace was recorded. Record it around a call of a jitted "
                "function, and wait for its result within, with `block_until_ready`"
            )

    @cached_property
    def programs(self) -> list[ProgramTime]:
        totals = {name: device.programs[name] for name, device in self.device_of.items()}
        ordered = sorted(totals, key=lambda name: (-totals[name].seconds, name))
        return [ProgramTime(*name, totals[name].events, totals[name].seconds / totals[name].events) for name in ordered]

    @cached_property
    def tpu(self) -> str:
        return _chip(next((device.kind for device in self.trace.devices if device.kind), ""))

    def recordings(self, programs: list[ProgramTime]) -> Iterator[Recording]:
        """Of those of these programs whose HLO the trace has. At least one must."""
        tpu, names = self.tpu, {it: ProgramName(it.name, it.id) for it in programs if self.has_module(it)}
        if not names:
            raise self._lacks_module(programs[0])
        runs: dict[ProgramName, Runs] = {}
        for device in self.trace.devices:
            if there := [name for name in names.values() if self.device_of[name] is device]:
                runs |= runs_of(device, there)
        return (self._recording(program, tpu, runs[name]) for program, name in names.items())

    def _recording(self, program: ProgramTime, tpu: str, runs: Runs) -> Recording:
        with naming(program.name):
            module = Module(self.trace.program(program.id))
        ran = runs.summed(module.in_entry)
        timed, placed = program._replace(runs=ran.runs, seconds=ran.seconds / ran.runs), module.with_times(ran)
        graph, notes = draw_candidates(program.name, placed.program, 1, among=()), self.notes + placed.notes
        programs = [timed if other == program else other for other in self.programs]
        return Recording(graph, tpu, timed, programs, placed.seconds, notes, placed.runs, ran.is_whole)

    def has_module(self, program: ProgramTime) -> bool:
        return program.id in self.trace.modules

    def _lacks_module(self, program: ProgramTime) -> InputError:
        others = list(filter(self.has_module, self.programs))
        return InputError(
            f"the trace has the times of the program {program.name} but not its HLO, or it is cut off. Record it again "
            "with the profiler's option `enable_hlo_proto` on, as it is by default in JAX"
            + f"; or choose one of {some_names(others, _MOST_LISTED)}"
            * bool(others)
        )


def _chosen(programs: list[ProgramTime], wanted: str | int | None) -> ProgramTime:
    if wanted is None:
        return programs[0]
    found = [it for it in programs if str(wanted) in (it.name, str(it.id), f"{it.name}({it.id})")]
    if len(found) > 1:
        raise InputError(f"{len(found)} programs have that name, so give an id: {some_names(found, _MOST_LISTED)}")
    if not found:
        raise InputError(f"the trace has no program {wanted!r}, but {some_names(programs, _MOST_LISTED)}")
    return found[0]


def _chip(kind: str) -> str:
    if tpu := _CHIPS.get(re.sub(r"^tpuv?", "", kind.lower().replace(" ", ""))):
        return tpu
    cause = f"is from a {kind}, which the timing model does not know" if kind else "does not name its chip"
    raise InputError(f"the trace {cause}: give one from a {', '.join(dict.fromkeys(_CHIPS.values()))}")
