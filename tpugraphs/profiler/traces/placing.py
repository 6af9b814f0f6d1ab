"""A trace's ops, placed on the nodes of their program."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tpugraphs._base.display import counted, duration, some_names
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.graph.program import Origin, Program
from tpugraphs.profiler.costs import grouped
from tpugraphs.profiler.traces.executions import Ran

# Their events span those of the ops that they call. Of fusions, only one that two cores share has events within it.
_SPANNING = ("while", "conditional", "fusion")


class Placed(NamedTuple):
    program: Program  # with the trips that the trace shows
    seconds: dict[int, float]  # each node's own, in a mean run
    runs: dict[int, float]
    notes: list[str]


@dataclass(frozen=True)
class Module:
    program: Program

    @cached_property
    def origins(self) -> tuple[Origin, ...]:
        return self.program.origins or ()

    @cached_property
    def nesting(self) -> Nesting:
        return Nesting.of(self.program)

    @cached_property
    def in_entry(self) -> set[str]:
        return {self.origins[node].name for node in np.flatnonzero(self.nesting.in_entry).tolist()}

    def with_times(self, ran: Ran) -> Placed:
        nodes = grouped(range(len(self.origins)), lambda node: self.origins[node].name)
        runs, seconds = np.zeros((2, len(self.program)))
        for name in ran.events.keys() & nodes.keys():
            # A function that is called from several places has been copied to each, with its instructions' names.
            shares = self.nesting.runs[nodes[name]].clip(1e-9)
            shares /= shares.sum()
            runs[nodes[name]], seconds[nodes[name]] = shares * ran.events[name], shares * ran.op_seconds[name]
        trips, timed = self._trips(runs), np.flatnonzero(runs).tolist()
        strangers = {name: ran.op_seconds[name] for name in ran.events.keys() - nodes.keys() - ran.calls}
        whole = {loop: round(count) for loop, count in trips.items()}
        return Placed(
            replace(self.program, trips={**self.program.trips, **whole}),
            dict(zip(timed, self._own(seconds, runs > 0)[timed].tolist(), strict=True)),
            dict(zip(timed, runs[timed].tolist(), strict=True)),
            [*_of_runs(ran), *self._of_trips(trips), *_of_strangers(strangers)],
        )

    def _own(self, seconds: np.ndarray, is_timed: np.ndarray) -> np.ndarray:
        """Each op's time is taken off that of the nearest op around it that has events."""
        callers, own = self.nesting.callers[self.nesting.computation].tolist(), seconds.copy()
        for node in np.flatnonzero(is_timed).tolist():
            outer = callers[node]
            while outer >= 0 and not (is_timed[outer] and self.origins[outer].opcode in _SPANNING):
                outer = callers[outer]
            if outer >= 0:
                own[outer] -= seconds[node]
        return own.clip(0)

    def _trips(self, runs: np.ndarray) -> dict[int, float]:
        """The mean trips of each loop that states none: how often its body ran, for each time that it was reached."""
        computation = self.nesting.computation
        times = np.zeros(len(self.nesting.callers))
        np.maximum.at(times, computation, runs)
        times[self.nesting.callers < 0] = 1
        bodies = {
            loop: self.origins[loop].called[0] for loop in self.program.unknown_loops if self.origins[loop].called
        }
        return {
            loop: float(times[computation[body]] / times[computation[loop]])
            for loop, body in bodies.items()
            if times[computation[body]] and times[computation[loop]]
        }

    def _of_trips(self, trips: dict[int, float]) -> list[str]:
        listed = some_names([f"{self.origins[loop].name} {round(count, 1):,.10g}" for loop, count in trips.items()])
        return [f"Loops that do not state their trips take the trace's mean, rounded: {listed}."] * bool(trips)


def _of_runs(ran: Ran) -> list[str]:
    if not ran.events:
        return ["The trace has no times of this program's ops."]
    if not ran.is_whole:
        return ["The trace holds no run of this program whole, so its times are too low. Record a few more runs."]
    return [f"The times leave out {counted(ran.cut, 'run')} that the trace holds only in part."] * bool(ran.cut)


def _of_strangers(seconds: dict[str, float]) -> list[str]:
    names, total = some_names(sorted(seconds, key=lambda name: -seconds[name])), duration(sum(seconds.values()))
    return [f"Events of no instruction of the program take {total} a run: {names}."] * bool(seconds)
