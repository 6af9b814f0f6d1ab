"""The ops of one program in a trace, summed over those of its runs that were recorded whole."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tpugraphs.io.xplane import OPS, RUNS, Device, Events, ProgramName, Tally

# The start or the end of a recording can only have cut the device's first and last runs, so those are kept apart.
_INNER, _FIRST, _LAST = range(3)


class Ran(NamedTuple):
    runs: int  # that were recorded whole; if none was, all
    seconds: float  # of those runs together
    cut: int  # the runs that lack ops
    is_whole: bool
    events: dict[str, float]  # by the instruction's name, in a mean run
    op_seconds: dict[str, float]  # likewise. A loop's include its body's
    calls: set[str]  # the instructions that only span those of a function


class _Runs(NamedTuple):
    start: np.ndarray  # in order
    seconds: np.ndarray
    end: float  # of the last
    place: np.ndarray


def ops_of(device: Device, program: ProgramName, always: Collection[str]) -> Ran:
    """`always` names the instructions that no run skips."""
    runs = _runs_of(device, program)
    sizes, tallies = _tallied(device, program, runs)
    events, seconds = ([_by_name(device, getattr(tally, it)) for tally in tallies] for it in ("events", "seconds"))
    cut = [place for place in (_FIRST, _LAST) if _is_cut(place, runs.place, sizes, events, always)]
    # Where a device's buffer was full, runs are recorded without their ops.
    is_kept = ~np.isin(runs.place, cut) & (sizes > 0)
    if not (is_whole := bool(is_kept.any())):
        cut, is_kept = [], np.ones(len(sizes), dtype=bool)
    count, places = int(is_kept.sum()), [place for place in (_INNER, _FIRST, _LAST) if place not in cut]

    def mean(parts: list[Counter[str]]) -> dict[str, float]:
        names = dict.fromkeys(name for place in places for name in parts[place])
        return {name: sum(parts[place][name] for place in places) / count for name in names}

    calls = {label.name for label in device.labels.values() if label.program_id == program.id and label.is_call}
    total = float(runs.seconds[is_kept].sum())
    return Ran(count, total, len(sizes) - count, is_whole, mean(events), mean(seconds), calls)


def _runs_of(device: Device, program: ProgramName) -> _Runs:
    labels = [label for label in device.labels if device.program_of(label) == program]
    count = device.programs[program].events
    start, seconds, filled = np.empty(count), np.empty(count), 0
    first, last, end = np.inf, -np.inf, -np.inf
    for events in device.events(RUNS):
        first, last = events.start.min(initial=first), events.start.max(initial=last)
        own = _chosen(events, np.isin(events.label, labels))
        rows = slice(filled, filled := filled + len(own.label))
        start[rows], seconds[rows], end = own.start, own.seconds, own.end.max(initial=end)
    seconds = seconds[np.argsort(start, kind="stable")]
    start.sort()
    place = np.full(count, _INNER, np.int8)
    place[-1] = _LAST if start[-1] == last else _INNER
    place[0] = _FIRST if start[0] == first else place[0]
    return _Runs(start, seconds, float(end), place)


def _tallied(device: Device, program: ProgramName, runs: _Runs) -> tuple[np.ndarray, list[Tally]]:
    """The number of ops in each run, and the ops of the runs in each place. Those outside all runs are of cut ones."""
    labels = np.array([key for key, label in device.labels.items() if label.program_id == program.id], np.int64)
    sizes, tallies = np.zeros(len(runs.start), np.int32), [Tally(), Tally(), Tally()]
    for events in device.events(OPS):
        is_within = (events.start >= runs.start[0]) & (events.start <= runs.end)
        own = _chosen(events, is_within & np.isin(events.label, labels))
        run = np.searchsorted(runs.start, own.start, side="right") - 1
        seen, counts = np.unique(run, return_counts=True)
        sizes[seen] += counts
        for place, tally in enumerate(tallies):
            there = runs.place[run] == place
            tally.add(own.label[there], own.seconds[there])
    return sizes, tallies


def _is_cut(place: int, places: np.ndarray, sizes: np.ndarray, events: list[Counter], always: Collection[str]) -> bool:
    """Whether that run lacks an op that none skips and another has, or has fewer than the inner runs all have."""
    if any(name in always and name not in events[place] for others in events for name in others):
        return True
    inner = sizes[(places == _INNER) & (sizes > 0)]
    return len(inner) > 1 and bool((inner == inner[0]).all() and (sizes[places == place] < inner[0]).any())


def _by_name(device: Device, amounts: Counter[int]) -> Counter[str]:
    named = Counter[str]()
    for label, amount in amounts.items():
        named[device.labels[label].name] += amount
    return named


def _chosen(events: Events, which: np.ndarray) -> Events:
    return Events(*(column[which] for column in events))
