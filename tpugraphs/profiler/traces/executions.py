"""The ops of a device's programs, summed over those of their runs that were recorded whole."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tpugraphs.profiler.traces.xplane import OPS, RUNS, Device, Events, Label, ProgramName, Tally

# The start or the end of a recording can only have cut the device's first and last runs, so those are kept apart.
_INNER, _FIRST, _LAST = _PLACES = range(3)


class Ran(NamedTuple):
    runs: int  # that were recorded whole; if none was, all
    seconds: float  # of those runs together
    cut: int  # the runs that lack ops
    is_whole: bool
    events: dict[str, float]  # by the instruction's name, in a mean run
    op_seconds: dict[str, float]  # likewise. A loop's include its body's
    calls: set[str]  # the instructions that only span those of a function


class Runs:
    """Those of one program, which are given to it first, and then their ops."""

    def __init__(self, count: int, labels: Mapping[int, Label]) -> None:
        self._labels, self._filled, self._end = labels, 0, -np.inf
        self._start, self._seconds = np.empty(count), np.empty(count)
        self._place, self._sizes = np.full(count, _INNER, np.int8), np.zeros(count, np.int32)
        self._tallies = [Tally() for _ in _PLACES]

    def add_runs(self, events: Events) -> None:
        rows = slice(self._filled, self._filled + len(events.label))
        self._start[rows], self._seconds[rows] = events.start, events.seconds
        self._filled, self._end = rows.stop, events.end.max(initial=self._end)

    def order(self, first: float, last: float) -> None:
        """Given when the device's first and last runs start."""
        self._seconds = self._seconds[np.argsort(self._start, kind="stable")]
        self._start.sort()
        if self._start[-1] == last:
            self._place[-1] = _LAST
        if self._start[0] == first:
            self._place[0] = _FIRST

    def add_ops(self, events: Events) -> None:
        """Ops before or after all runs are of one whose own event was cut off."""
        within = (events.start >= self._start[0]) & (events.start <= self._end)
        labels, seconds = events.label[within], events.seconds[within]
        run = np.searchsorted(self._start, events.start[within], side="right") - 1
        seen, counts = np.unique(run, return_counts=True)
        self._sizes[seen] += counts
        for place in np.unique(places := self._place[run]).tolist():
            self._tallies[place].add(labels[places == place], seconds[places == place])

    def summed(self, always: Collection[str]) -> Ran:
        """`always` names the instructions that no run skips."""
        cut = [place for place in (_FIRST, _LAST) if self._lacks_one(place, always) or self._has_fewer(place)]
        # Where a device's buffer was full, runs are recorded without their ops.
        is_kept = ~np.isin(self._place, cut) & (self._sizes > 0)
        if not (is_whole := bool(is_kept.any())):
            cut, is_kept = [], ~is_kept
        count, kept = int(is_kept.sum()), [self._tallies[place] for place in _PLACES if place not in cut]
        events, seconds = defaultdict[str, float](float), defaultdict[str, float](float)
        for label, total in (item for tally in kept for item in tally.totals.items()):
            events[self._labels[label].name] += total.events / count
            seconds[self._labels[label].name] += total.seconds / count
        calls = {self._labels[label].name for tally in kept for label in tally.events if self._labels[label].is_call}
        return Ran(count, float(self._seconds[is_kept].sum()), len(is_kept) - count, is_whole, events, seconds, calls)

    def _lacks_one(self, place: int, always: Collection[str]) -> bool:
        """Whether this run lacks one of those that each inner run has; or with no inner run, that the other has."""
        inner = int(((self._place == _INNER) & (self._sizes > 0)).sum())
        others = self._tallies[_INNER if inner else _FIRST + _LAST - place].events
        own = {self._labels[label].name for label in self._tallies[place].events}
        lacked = {self._labels[label].name for label, count in others.items() if count >= inner} - own
        return not lacked.isdisjoint(always)

    def _has_fewer(self, place: int) -> bool:
        """Whether the inner runs all have one number of ops, and this one fewer, as when it was cut within a loop."""
        inner, own = self._sizes[(self._place == _INNER) & (self._sizes > 0)], self._sizes[self._place == place]
        return len(inner) > 1 and bool((inner == inner[0]).all() and (own < inner[0]).any())


def runs_of(device: Device, programs: Collection[ProgramName]) -> dict[ProgramName, Runs]:
    """Each line is read once, for all these programs."""
    found = {program: Runs(device.programs[program].events, device.labels) for program in programs}
    runs, numbers = list(found.values()), {program: number for number, program in enumerate(found)}
    of_runs = {key: numbers[name] for key in device.labels if (name := device.program_of(key)) in numbers}
    by_id = {program.id: number for program, number in numbers.items()}
    of_ops = {key: by_id[label.program_id] for key, label in device.labels.items() if label.program_id in by_id}
    first, last = np.inf, -np.inf
    for events in device.events(RUNS):
        first, last = events.start.min(initial=first), events.start.max(initial=last)
        for number, own in _by_program(events, of_runs):
            runs[number].add_runs(own)
    for each in runs:
        each.order(first, last)
    for events in device.events(OPS):
        for number, own in _by_program(events, of_ops):
            runs[number].add_ops(own)
    return found


def _by_program(events: Events, numbers: Mapping[int, int]) -> Iterator[tuple[int, Events]]:
    """`numbers` has the program of each label that is wanted."""
    labels, label = np.unique(events.label, return_inverse=True)
    of_labels = np.array([numbers.get(it, -1) for it in labels.tolist()], dtype=np.int64)
    for number in np.unique(of_labels[of_labels >= 0]).tolist():
        own = (of_labels == number)[label]
        yield number, Events(*(column[own] for column in events))
