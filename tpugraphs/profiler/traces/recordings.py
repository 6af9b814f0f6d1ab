"""What a trace measured of a program: its compiled module, its chip, and the time of each of its ops."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tpugraphs._base.display import format_duration, format_list, pluralize
from tpugraphs._base.errors import InputError, prefix_errors, wrong_type
from tpugraphs._base.paths import PathLike, as_path
from tpugraphs.data.file_types import HEAD_BYTES, is_json_trace, is_xplane
from tpugraphs.data.trace_folders import choose_trace
from tpugraphs.graph.candidates import draw_candidates
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.profiler.traces.executions import ExecutionLog, read_executions
from tpugraphs.profiler.traces.node_times import NodeMatcher
from tpugraphs.profiler.traces.xplane import ProgramKey, XSpace

# The timing model's name for a chip, by what follows "TPU" or "TPU v" in XProf's or JAX's, lower-cased without spaces.
_CHIP_NAMES = {
    "2": "v2",
    "3": "v3",
    "4": "v4",
    "5lite": "v5e",
    "5e": "v5e",
    "5": "v5p",
    "5p": "v5p",
    "6lite": "v6e",
    "6e": "v6e",
    "7x": "v7x",
    "7": "v7x",
}
_MAX_LISTED_PROGRAMS = 20


class ProgramTime(NamedTuple):
    """One program of a trace, as a profile's `programs` lists it.

    Attributes:
        name: The module's name, such as "jit_step". Several programs can share one.
        id: The number that tells it apart in the trace.
        runs: How many times it was executed on the first device that ran it.
        seconds: The mean time of one of those executions.
    """

    name: str
    id: int
    runs: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.name} (id {self.id}, {pluralize(self.runs, 'run')} of {format_duration(self.seconds)})"


@dataclass(frozen=True)
class Recording:
    """The measurements of one program of a trace, averaged over its complete executions.

    Attributes:
        graph: The compiled module, with the trace's trip counts for the loops that state none.
        tpu: The chip that it ran on, such as "v5e".
        program: Its name, and the number and mean time of the executions that were averaged.
        programs: All the trace's programs, with the greatest total time first.
        op_seconds: By node, its time in a mean execution: over all trips, and without the ops inside it.
        op_event_counts: By node, how often it ran in a mean execution.
        is_complete: Whether any execution was recorded from its start to its end. If not, the times are too low.
        notes: Sentences that tell the user what was chosen, dropped or inferred.
    """

    graph: LayoutGraph
    tpu: str
    program: ProgramTime
    programs: list[ProgramTime]
    op_seconds: dict[int, float]
    op_event_counts: dict[int, float]
    is_complete: bool
    notes: list[str]


def is_trace(path: PathLike) -> bool:
    """Tell whether a path should be read as a trace.

    Args:
        path: A file or a folder. It need not exist.

    Returns:
        True for any folder, and for a file that its name or its first bytes show to be an XProf trace, even in JSON.
    """
    file = as_path(path)
    head = b""
    with suppress(OSError):
        if file.is_dir():
            return True
        if file.is_file():
            with file.open("rb") as stream:
                head = stream.read(HEAD_BYTES)
    return is_xplane(file.name, head) or is_json_trace(file.name, head)


def read_recording(path: PathLike, program: str | int | None = None) -> Recording:
    """Read one program's measurements from a trace.

    Args:
        path: A `*.xplane.pb` file, or a log folder, which stands for its newest recording on its first host.
        program: The program's name, its id, or both as in "jit_step(7)". Default: the one with the greatest total time.

    Returns:
        The program's graph and times, on the first device that ran it.

    Raises:
        InputError: If the trace cannot be read, has no such program or several, or lacks the program's HLO.
    """
    if isinstance(program, bool) or not isinstance(program, str | int | np.integer | None):
        raise wrong_type("a program's name or id", program)
    with prefix_errors(path):
        reader = TraceReader(path)
        return next(reader.recordings([_find_program(reader.programs, program)]))


class TraceReader:
    """An open trace, from which the recordings of several programs can be read together.

    Args:
        path: A `*.xplane.pb` file, or a log folder.

    Raises:
        InputError: If the trace cannot be read, or no program ran on the TPU in it.
    """

    def __init__(self, path: PathLike) -> None:
        file, self._notes = choose_trace(as_path(path))
        self._space = XSpace.open(file)
        self._first_device = {key: device for device in reversed(self._space.devices) for key in device.programs}
        if not self._first_device:
            raise InputError(
                "no program ran on the TPU while the trace was recorded. Record it around a call of a jitted "
                "function, and wait for its result within, with `block_until_ready`"
            )

    @cached_property
    def programs(self) -> list[ProgramTime]:
        """The programs that ran, with the greatest total time first. Incomplete executions count here."""
        totals = [(key, device.programs[key]) for key, device in self._first_device.items()]
        totals.sort(key=lambda pair: (-pair[1].seconds, pair[0]))
        return [ProgramTime(key.name, key.id, total.events, total.seconds / total.events) for key, total in totals]

    @cached_property
    def tpu(self) -> str:
        """The timing model's name for the chip. An unknown chip raises `InputError`."""
        return _chip_name(next((device.device_type for device in self._space.devices if device.device_type), ""))

    def has_hlo(self, program: ProgramTime) -> bool:
        """Tell whether the trace holds a program's compiled module as well as its times.

        Args:
            program: One of `programs`.

        Returns:
            Whether `recordings` can read it.
        """
        return program.id in self._space.hlo_modules

    def recordings(self, programs: list[ProgramTime]) -> Iterator[Recording]:
        """Read several programs, with one pass over each device's events.

        Args:
            programs: Some of `programs`. Those without HLO are skipped.

        Returns:
            An iterator over their recordings, in the same order.

        Raises:
            InputError: If the chip is unknown, or none of these programs has HLO.
        """
        tpu = self.tpu
        keys = {program: ProgramKey(program.name, program.id) for program in programs if self.has_hlo(program)}
        if not keys:
            raise self._missing_hlo_error(programs[0])
        logs: dict[ProgramKey, ExecutionLog] = {}
        for device in self._space.devices:
            keys_on_device = [key for key in keys.values() if self._first_device[key] is device]
            if keys_on_device:
                logs |= read_executions(device, keys_on_device)
        return (self._build_recording(program, tpu, logs[key]) for program, key in keys.items())

    def _build_recording(self, program: ProgramTime, tpu: str, log: ExecutionLog) -> Recording:
        with prefix_errors(program.name):
            compiled = self._space.read_program(program.id)
        matcher = NodeMatcher(compiled)
        summary = log.summarize(matcher.entry_op_names())
        times = matcher.node_times(summary)
        mean_seconds = summary.total_seconds / summary.num_executions
        averaged = ProgramTime(program.name, program.id, summary.num_executions, mean_seconds)
        return Recording(
            graph=draw_candidates(program.name, times.program, 1, allowed_nodes=()),
            tpu=tpu,
            program=averaged,
            programs=[averaged if other == program else other for other in self.programs],
            op_seconds=times.self_seconds,
            op_event_counts=times.event_counts,
            is_complete=summary.is_complete,
            notes=self._notes + times.notes,
        )

    def _missing_hlo_error(self, program: ProgramTime) -> InputError:
        message = (
            f"the trace has the times of the program {program.name} but not its HLO, or it is cut off. Record it again "
            "with the profiler's option `enable_hlo_proto` on, as it is by default in JAX"
        )
        alternatives = [other for other in self.programs if self.has_hlo(other)]
        if alternatives:
            message += f"; or choose one of {format_list(alternatives, _MAX_LISTED_PROGRAMS)}"
        return InputError(message)


def _find_program(programs: list[ProgramTime], query: str | int | None) -> ProgramTime:
    if query is None:
        return programs[0]
    matches = [
        program
        for program in programs
        if str(query) in (program.name, str(program.id), f"{program.name}({program.id})")
    ]
    if not matches:
        raise InputError(f"the trace has no program {query!r}, but {format_list(programs, _MAX_LISTED_PROGRAMS)}")
    if len(matches) > 1:
        listed = format_list(matches, _MAX_LISTED_PROGRAMS)
        raise InputError(f"{len(matches)} programs have that name, so give an id: {listed}")
    return matches[0]


def _chip_name(device_type: str) -> str:
    generation = re.sub(r"^tpuv?", "", device_type.lower().replace(" ", ""))
    if generation in _CHIP_NAMES:
        return _CHIP_NAMES[generation]
    if device_type:
        problem = f"is from a {device_type}, which the timing model does not know"
    else:
        problem = "does not name its chip"
    raise InputError(f"the trace {problem}: give one from a {', '.join(dict.fromkeys(_CHIP_NAMES.values()))}")
