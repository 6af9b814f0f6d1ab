"""Which of a model's measurements apply to a graph, and keeping those of one program in one unit."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.graphs import Graph, Kind, LayoutGraph
from tpugraphs.graph.program import BY_FINGERPRINT
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.nn.baselines.physical import Physical
from tpugraphs.profiler.timing.estimate import Estimate

# Units of time differ a thousandfold at least. The configs of a real program are all within 30-fold.
_UNIT_JUMP = 100

Trips = dict[int, int]


class Subject(NamedTuple):
    """What was measured: a program as it was written, and the trips that `with_trips` then gave its loops."""

    kind: Kind
    digest: str
    trips: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, graph: Graph) -> Self:
        written = graph.program.as_written
        given = graph.program.trips.items() - written.trips.items()
        return cls(graph.kind, written.digest, tuple(sorted(given)))


Known = dict[Subject, Measurements]


def applying_to(graph: Graph, known: Known) -> Measurements | None:
    """The measurements of this program. To state trips that were unknown changes nothing about a program, so those
    stay as they are. Only if all were made with other trips are they scaled, by the timing model."""
    if not (series := _series_of(graph, known)):
        return None
    if agreeing := _agreeing(dict(graph.program.trips), series):
        return functools.reduce(Measurements.joined, agreeing)
    then = graph.with_trips(series[-1][0])
    measured = functools.reduce(Measurements.joined, _agreeing(dict(then.program.trips), series))
    assert isinstance(graph, LayoutGraph) and isinstance(then, LayoutGraph)
    now_seconds, then_seconds = (Estimate.as_written(each).seconds for each in (graph, then))
    return replace(measured, runtimes=measured.runtimes * now_seconds / then_seconds)


def _series_of(graph: Graph, known: Known) -> list[tuple[Trips, Measurements]]:
    """This program's measurements, oldest first, each with the trips that were known when it was made."""
    if not known:
        return []
    program, series = graph.program, []
    for subject, measured in known.items():
        if subject[:2] == (graph.kind, program.as_written.digest):
            series.append(({**program.as_written.trips, **dict(subject.trips)}, measured))
        # Formats 1 and 2 do not tell given trips from written ones.
        elif subject.kind == graph.kind and subject.digest in (BY_FINGERPRINT + program.fingerprint, program.digest):
            series.append((dict(program.trips), measured))
    return series


def _agreeing(trips: Trips, series: list[tuple[Trips, Measurements]]) -> list[Measurements]:
    """Those that contradict neither these trips nor each other. The later ones count first."""
    # A run of format 2 may hold a program in one unit with its trips, and in another without them.
    exact = [measured.runtimes for own, measured in series if own == trips]
    in_one_unit = [
        (own, measured)
        for own, measured in series
        if own == trips or not exact or not _apart(measured.runtimes, np.concatenate(exact)).any()
    ]
    agreeing: list[Measurements] = []
    for own, measured in reversed(in_one_unit):
        if _agree(own, trips):
            agreeing.insert(0, measured)
            trips = trips | own
    return agreeing


def _agree(some: Trips, others: Trips) -> bool:
    return all(others.get(node, count) == count for node, count in some.items())


def _physical_seconds(graph: Graph, measured: Measurements) -> np.ndarray:
    return np.exp(Physical().score(measured.as_graph(graph)))


def _apart(runtimes: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Which runtimes a jump of unit parts from all the earlier ones.

    >>> _apart(np.array([0.002, 50, 2000, 1e6]), np.array([3.0, 4])).tolist()
    [True, False, False, True]
    """
    ordered = np.sort(np.r_[runtimes, earlier])
    jumps = ordered[1:][ordered[1:] / _UNIT_JUMP >= ordered[:-1]]
    return ~np.isin(jumps.searchsorted(runtimes, "right"), jumps.searchsorted(earlier, "right"))


def check_unit(new: Measurements, earlier: Measurements, whose: str, graph: Graph | None = None) -> None:
    """Refuse a runtime that lies far outside the earlier ones, unless the physical model of `graph` expects that."""
    if not (len(new.runtimes) and len(earlier.runtimes)):
        return
    apart = _apart(new.runtimes, earlier.runtimes)
    if graph and apart.any():
        apart &= _apart(*(each.runtimes / _physical_seconds(graph, each) for each in (new, earlier)))
    if apart.any():
        raise InputError(
            f"{graph.name + ': ' if graph else ''}a runtime of {new.runtimes[apart][0]:.4g} cannot be in the unit of "
            f"{whose}, which are about {np.median(earlier.runtimes):.4g}; give all of one program in one unit"
        )


def united(models: Iterable[Known]) -> Known:
    """Several models' measurements. One that two of them hold counts once, and one that either holds twice, twice."""
    known: dict[Subject, Measurements] = {}
    for own in models:
        before = dict(known)
        for subject, measured in own.items():
            for earlier in (earlier for other, earlier in before.items() if _are_alike(other, subject)):
                check_unit(measured, earlier, "another member's measurements of the same program")
                measured = measured.select(~measured.among(earlier))
            if len(measured.runtimes):
                known[subject] = known[subject].joined(measured) if subject in known else measured
    return known


def _are_alike(one: Subject, other: Subject) -> bool:
    """Whether they are one program, with no loop that they give different trips."""
    programs = {(subject.kind, subject.digest.removeprefix(BY_FINGERPRINT)) for subject in (one, other)}
    return len(programs) == 1 and _agree(dict(one.trips), dict(other.trips))
