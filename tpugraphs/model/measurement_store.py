"""A model's measurements by program: which of them apply to a graph, and keeping each program's in one unit."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.graphs import Graph, Kind, LayoutGraph
from tpugraphs.graph.program import BY_FINGERPRINT
from tpugraphs.model.correction.measurements import Measurements
from tpugraphs.nn.baselines.analytical import AnalyticalScorer

# A gap of this factor between sorted runtimes means a change of unit. Units of time differ by a factor of 1,000 at
# least, and the configs of a real program are all within a factor of 30.
_UNIT_GAP = 100

# The trip count of each loop, by the id of its node.
_TripCounts = dict[int, int]


class MeasurementKey(NamedTuple):
    """The identity of a measured program. The field names are keys in `run.json`.

    Attributes:
        kind: Whether its layout or its tile configs were measured.
        digest: The digest of the program as it was written.
        trips: Sorted pairs of a loop's node and the trip count that `with_trips` then gave it.
    """

    kind: Kind
    digest: str
    trips: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """Return the key that a graph's measurements are stored under.

        Args:
            graph: Its configs do not matter.

        Returns:
            The key of its program and trip counts.
        """
        written = graph.program.as_written
        added_trips = graph.program.trips.items() - written.trips.items()
        return cls(graph.kind, written.digest, tuple(sorted(added_trips)))


# In the order of each key's last update.
MeasurementStore = dict[MeasurementKey, Measurements]


def measurements_for(graph: Graph, store: MeasurementStore) -> Measurements | None:
    """Collect the measurements that apply to a graph.

    To state a trip count that was unknown changes nothing about a program, so measurements with and without it apply
    as they are. Only if all were made with other trip counts are they scaled, by the timing model.

    Args:
        graph: Any graph of the program.
        store: A model's measurements of all programs.

    Returns:
        The measurements, oldest first, or None if the program has none.
    """
    series = _series_of(graph, store)
    if not series:
        return None
    compatible = _compatible(dict(graph.program.trips), series)
    if compatible:
        return functools.reduce(Measurements.concatenate, compatible)
    return _scaled_to_trips(graph, series)


def check_same_unit(new: Measurements, earlier: Measurements, earlier_name: str, graph: Graph | None = None) -> None:
    """Refuse runtimes that lie so far from earlier ones that they must be in another unit.

    Args:
        new: The measurements to check.
        earlier: Measurements of the same program, which set the unit.
        earlier_name: What the message calls those, such as "the earlier trials".
        graph: A graph of the program. With it, a gap that the analytical model expects is allowed.

    Raises:
        InputError: A runtime is in another unit.
    """
    if not (len(new.runtimes) and len(earlier.runtimes)):
        return
    in_other_unit = _in_other_unit(new.runtimes, earlier.runtimes)
    if graph is not None and in_other_unit.any():
        in_other_unit &= _in_other_unit(_ratio_to_analytical(graph, new), _ratio_to_analytical(graph, earlier))
    if in_other_unit.any():
        prefix = "" if graph is None else f"{graph.name}: "
        raise InputError(
            f"{prefix}a runtime of {new.runtimes[in_other_unit][0]:.4g} cannot be in the unit of {earlier_name}, "
            f"which are about {np.median(earlier.runtimes):.4g}; give all of one program in one unit"
        )


def merge_stores(stores: Iterable[MeasurementStore]) -> MeasurementStore:
    """Merge the measurements of an ensemble's members.

    Args:
        stores: Each member's measurements.

    Returns:
        Their union. A measurement that two members hold counts once, and one that a member holds twice counts twice.

    Raises:
        InputError: Two members have measured one program in different units.
    """
    merged: MeasurementStore = {}
    for store in stores:
        from_earlier_members = dict(merged)
        for key, measured in store.items():
            for earlier_key, earlier in from_earlier_members.items():
                if _is_same_program(earlier_key, key):
                    check_same_unit(measured, earlier, "another member's measurements of the same program")
                    measured = measured.select(~measured.isin(earlier))
            if len(measured.runtimes):
                merged[key] = merged[key].concatenate(measured) if key in merged else measured
    return merged


def _series_of(graph: Graph, store: MeasurementStore) -> list[tuple[_TripCounts, Measurements]]:
    """Return the program's measurements, oldest first, each with the trip counts that were known when it was made."""
    program = graph.program
    series = []
    for key, measured in store.items():
        if key.kind != graph.kind:
            continue
        if key.digest == program.as_written.digest:
            series.append(({**program.as_written.trips, **dict(key.trips)}, measured))
        elif key.digest in (BY_FINGERPRINT + program.fingerprint, program.digest):
            # Formats 1 and 2 do not tell the trip counts of `with_trips` from written ones.
            series.append((dict(program.trips), measured))
    return series


def _compatible(trips: _TripCounts, series: list[tuple[_TripCounts, Measurements]]) -> list[Measurements]:
    """Return the measurements whose trip counts contradict neither `trips` nor each other. Later ones have priority."""
    # A run of format 2 may hold a program in one unit with its trip counts, and in another without them.
    exact = [measured.runtimes for measured_trips, measured in series if measured_trips == trips]
    if exact:
        series = [
            (measured_trips, measured)
            for measured_trips, measured in series
            if measured_trips == trips or not _in_other_unit(measured.runtimes, np.concatenate(exact)).any()
        ]
    compatible: list[Measurements] = []
    for measured_trips, measured in reversed(series):
        if _trips_agree(measured_trips, trips):
            compatible.insert(0, measured)
            trips = trips | measured_trips
    return compatible


def _scaled_to_trips(graph: Graph, series: list[tuple[_TripCounts, Measurements]]) -> Measurements:
    """Scale the measurements at the latest trip counts to the graph's, by the ratio of the timing model's times."""
    # Imported here, so that ranking alone loads none of the profiler.
    from tpugraphs.profiler.timing.estimate import Estimate

    latest_trips, _ = series[-1]
    as_measured = graph.with_trips(latest_trips)
    measured = functools.reduce(Measurements.concatenate, _compatible(dict(as_measured.program.trips), series))
    assert isinstance(graph, LayoutGraph) and isinstance(as_measured, LayoutGraph)
    seconds = Estimate.as_written(graph).seconds
    seconds_as_measured = Estimate.as_written(as_measured).seconds
    return replace(measured, runtimes=measured.runtimes * seconds / seconds_as_measured)


def _trips_agree(trips: _TripCounts, others: _TripCounts) -> bool:
    """Return whether no loop has a different trip count in the two."""
    return all(others.get(node, count) == count for node, count in trips.items())


def _is_same_program(key: MeasurementKey, other: MeasurementKey) -> bool:
    return (
        key.kind == other.kind
        and key.digest.removeprefix(BY_FINGERPRINT) == other.digest.removeprefix(BY_FINGERPRINT)
        and _trips_agree(dict(key.trips), dict(other.trips))
    )


def _ratio_to_analytical(graph: Graph, measured: Measurements) -> np.ndarray:
    """Return each runtime divided by the analytical model's seconds for its config."""
    return measured.runtimes / np.exp(AnalyticalScorer().score(measured.as_graph(graph)))


def _in_other_unit(runtimes: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Return a mask of the runtimes that a gap of `_UNIT_GAP` separates from all the earlier ones.

    >>> _in_other_unit(np.array([0.002, 50, 2000, 1e6]), np.array([3.0, 4])).tolist()
    [True, False, False, True]
    """
    ordered = np.sort(np.r_[runtimes, earlier])
    cluster_starts = ordered[1:][ordered[1:] / _UNIT_GAP >= ordered[:-1]]
    clusters = cluster_starts.searchsorted(runtimes, "right")
    earlier_clusters = cluster_starts.searchsorted(earlier, "right")
    return ~np.isin(clusters, earlier_clusters)
