"""Grouping a device's op events by execution, and averaging them over the executions that were recorded completely.

A recording can start or stop in the middle of an execution, and a device whose buffer is full records executions
without their ops. Either would make the mean times too low, so such executions are dropped.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tpugraphs.profiler.traces.xplane import (
    EXECUTIONS_LINE,
    OPS_LINE,
    DevicePlane,
    EventColumns,
    EventLabel,
    EventTally,
    ProgramKey,
)

# An execution's position among all those of its device. Only the first and the last can be cut off, so the ops of each
# are tallied apart from the rest.
_INNER, _FIRST, _LAST = _POSITIONS = range(3)


class ExecutionSummary(NamedTuple):
    """A program's ops, averaged over its complete executions, or over all of them if none is complete.

    Attributes:
        num_executions: How many executions were averaged.
        total_seconds: The sum of their durations.
        num_dropped: How many others were dropped for lacking ops.
        is_complete: Whether any execution was complete.
        op_events: The mean number of events in one execution, by instruction name.
        op_seconds: The mean time in one execution, by instruction name. A loop's includes its body's.
        call_names: The `call` instructions, whose events only span those of the function that they call.
    """

    num_executions: int
    total_seconds: float
    num_dropped: int
    is_complete: bool
    op_events: dict[str, float]
    op_seconds: dict[str, float]
    call_names: set[str]


class ExecutionLog:
    """The executions of one program on one device, with running totals of their ops.

    Fill it with `add_executions`, then call `sort`, then `add_ops`. It keeps no op events, so its size depends only on
    the number of executions.

    Args:
        num_executions: How many executions will be added.
        labels: The device's labels, by id.
    """

    def __init__(self, num_executions: int, labels: Mapping[int, EventLabel]) -> None:
        self._labels = labels
        self._num_added = 0
        self._last_end = -np.inf
        self._starts = np.empty(num_executions)
        self._seconds = np.empty(num_executions)
        self._positions = np.full(num_executions, _INNER, np.int8)
        self._num_ops = np.zeros(num_executions, np.int32)
        self._tallies = [EventTally() for _ in _POSITIONS]

    def add_executions(self, events: EventColumns) -> None:
        """Record a batch of executions.

        Args:
            events: This program's events from the line of executions.
        """
        added = slice(self._num_added, self._num_added + len(events.label_id))
        self._starts[added] = events.start
        self._seconds[added] = events.seconds
        self._num_added = added.stop
        self._last_end = events.end.max(initial=self._last_end)

    def sort(self, first_start: float, last_start: float) -> None:
        """Put the executions in the order of time, and mark those at the ends of the recording.

        Args:
            first_start: When the device's first execution of any program starts, in picoseconds.
            last_start: When its last one starts.
        """
        self._seconds = self._seconds[np.argsort(self._starts, kind="stable")]
        self._starts.sort()
        if self._starts[-1] == last_start:
            self._positions[-1] = _LAST
        if self._starts[0] == first_start:
            self._positions[0] = _FIRST

    def add_ops(self, events: EventColumns) -> None:
        """Add a batch of ops to the executions in which they start.

        Args:
            events: This program's events from the line of ops. Those before or after all executions are ignored, as
                they belong to one whose event was cut off.
        """
        is_within = (events.start >= self._starts[0]) & (events.start <= self._last_end)
        label_ids = events.label_id[is_within]
        seconds = events.seconds[is_within]
        execution_of_op = np.searchsorted(self._starts, events.start[is_within], side="right") - 1

        executions, op_counts = np.unique(execution_of_op, return_counts=True)
        self._num_ops[executions] += op_counts
        position_of_op = self._positions[execution_of_op]
        for position in np.unique(position_of_op).tolist():
            is_there = position_of_op == position
            self._tallies[position].add(label_ids[is_there], seconds[is_there])

    def summarize(self, unconditional_ops: Collection[str]) -> ExecutionSummary:
        """Drop the incomplete executions, and average the ops over the others.

        Args:
            unconditional_ops: The names of the instructions that no execution skips.

        Returns:
            The means for one execution.
        """
        cut_positions = [
            position
            for position in (_FIRST, _LAST)
            if self._lacks_an_op(position, unconditional_ops) or self._has_fewer_ops(position)
        ]
        is_kept = ~np.isin(self._positions, cut_positions) & (self._num_ops > 0)
        is_complete = bool(is_kept.any())
        if not is_complete:
            cut_positions = []
            is_kept[:] = True
        num_kept = int(is_kept.sum())

        op_events: dict[str, float] = defaultdict(float)
        op_seconds: dict[str, float] = defaultdict(float)
        call_names = set()
        kept_tallies = [self._tallies[position] for position in _POSITIONS if position not in cut_positions]
        for tally in kept_tallies:
            for label_id, total in tally.totals.items():
                label = self._labels[label_id]
                op_events[label.name] += total.events / num_kept
                op_seconds[label.name] += total.seconds / num_kept
                if label.is_call:
                    call_names.add(label.name)
        return ExecutionSummary(
            num_executions=num_kept,
            total_seconds=float(self._seconds[is_kept].sum()),
            num_dropped=len(is_kept) - num_kept,
            is_complete=is_complete,
            op_events=op_events,
            op_seconds=op_seconds,
            call_names=call_names,
        )

    def _inner_op_counts(self) -> np.ndarray:
        """Return the number of ops in each inner execution that has any."""
        return self._num_ops[(self._positions == _INNER) & (self._num_ops > 0)]

    def _lacks_an_op(self, position: int, unconditional_ops: Collection[str]) -> bool:
        """Tell whether an end lacks an unconditional op that each inner execution has, or else the other end has."""
        num_inner = len(self._inner_op_counts())
        other_end = _LAST if position == _FIRST else _FIRST
        reference = self._tallies[_INNER if num_inner else other_end].events
        expected = {self._labels[label_id].name for label_id, count in reference.items() if count >= num_inner}
        present = {self._labels[label_id].name for label_id in self._tallies[position].events}
        return not (expected - present).isdisjoint(unconditional_ops)

    def _has_fewer_ops(self, position: int) -> bool:
        """Tell whether an end has fewer ops than the inner executions all have, as when it is cut off inside a loop."""
        inner_counts = self._inner_op_counts()
        if len(inner_counts) < 2 or (inner_counts != inner_counts[0]).any():
            return False
        return bool((self._num_ops[self._positions == position] < inner_counts[0]).any())


def read_executions(device: DevicePlane, programs: Collection[ProgramKey]) -> dict[ProgramKey, ExecutionLog]:
    """Read the executions and the ops of several programs, in one pass over each line.

    Args:
        device: The plane to read.
        programs: Keys of `device.programs`.

    Returns:
        A filled log for each program.
    """
    index_of_program = {program: index for index, program in enumerate(programs)}
    index_of_id = {program.id: index for program, index in index_of_program.items()}
    logs = [ExecutionLog(device.programs[program].events, device.labels) for program in programs]

    # The index of the program, by the label id of its executions and of its ops.
    execution_labels = {}
    op_labels = {}
    for label_id, label in device.labels.items():
        program = device.program_of(label_id)
        if program in index_of_program:
            execution_labels[label_id] = index_of_program[program]
        if label.program_id in index_of_id:
            op_labels[label_id] = index_of_id[label.program_id]

    first_start = np.inf
    last_start = -np.inf
    for events in device.events(EXECUTIONS_LINE):
        first_start = events.start.min(initial=first_start)
        last_start = events.start.max(initial=last_start)
        for index, program_events in _split_by_program(events, execution_labels):
            logs[index].add_executions(program_events)
    for log in logs:
        log.sort(first_start, last_start)
    for events in device.events(OPS_LINE):
        for index, program_events in _split_by_program(events, op_labels):
            logs[index].add_ops(program_events)
    return dict(zip(programs, logs, strict=True))


def _split_by_program(events: EventColumns, index_of_label: Mapping[int, int]) -> Iterator[tuple[int, EventColumns]]:
    """Yield each program's index and its events. Events whose label is not in `index_of_label` are skipped."""
    distinct_ids, inverse = np.unique(events.label_id, return_inverse=True)
    indices = np.array([index_of_label.get(label_id, -1) for label_id in distinct_ids.tolist()], dtype=np.int64)
    for index in np.unique(indices[indices >= 0]).tolist():
        is_selected = (indices == index)[inverse]
        yield index, EventColumns(*(column[is_selected] for column in events))
