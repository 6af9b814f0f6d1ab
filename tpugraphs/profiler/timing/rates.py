"""From a kernel's counts to its seconds."""

from typing import NamedTuple

import numpy as np

from tpugraphs.profiler.timing.counts import Counts
from tpugraphs.profiler.timing.hardware import Hardware

# Units that work side by side take this norm of their times: a fifth more than either where two are equally busy.
_OVERLAP = 4
# A prefetch is a copy, with a read and a write, and the product then waits for its other operand.
_TRANSFERS_A_PREFETCH = 3


class Rates(NamedTuple):
    """Seconds for one of each count, and then the times that are paid once."""

    read: float
    write: float
    near: float
    row: float
    emulated_row: float
    vector: float
    transcendental: float
    shuffle: float
    conversion: float
    fetch: float
    update: float
    link: float
    hop: float
    launch: float
    transfer: float
    program: float  # to start a program
    fill: float  # to fetch a kernel's first tiles, before it can work on any
    prefetch: float  # to fetch a product's operand whole, at a program's start
    one_core: float  # the work that a kernel does on one core, before it is worth sharing with the other

    @classmethod
    def published(cls, hardware: Hardware) -> "Rates":
        """The peaks. What has none is a round figure in cycles or in seconds, from which a fit starts."""
        byte, cycle = 1 / hardware.target.bytes_per_second, hardware.cycle_seconds
        return cls(
            read=byte,
            write=byte,
            near=byte / 4,
            row=hardware.row_seconds,
            emulated_row=hardware.row_seconds,
            vector=hardware.vector_seconds,
            transcendental=2 * cycle,
            shuffle=2 * cycle,
            conversion=4 * cycle,
            fetch=3e-9,
            update=15e-9,
            link=1 / hardware.link_bytes_per_second,
            hop=1e-6,
            launch=0.3e-6,
            transfer=0.3e-6,
            program=0.3e-6,
            fill=2e-6,
            prefetch=0.4 * hardware.near_bytes * byte,
            one_core=2e-6 * (hardware.cores - 1),
        )


# No fit makes these faster than they are published.
PEAKS = ("read", "write", "row", "vector", "link")


class Times(NamedTuple):
    """For each kernel, the seconds of one run that go to each cause. They add up to its time."""

    memory: np.ndarray
    matrix: np.ndarray
    vector: np.ndarray
    serial: np.ndarray
    links: np.ndarray
    overhead: np.ndarray


def kernel_times(counts: Counts, rates: Rates) -> tuple[Times, np.ndarray]:
    """The kernels' times, and what each would wait longer if it were the one that a program prefetches for.

    Memory and the units overlap, but for the first tiles. Their time together is shared out by how busy each is.
    """
    memory = counts.read_bytes * rates.read + counts.written_bytes * rates.write + counts.near_bytes * rates.near
    powers = np.array(
        [
            memory**_OVERLAP,
            (counts.rows * rates.row + counts.emulated_rows * rates.emulated_row) ** _OVERLAP,
            # Plain ops, transcendentals and shuffles each have a unit of their own, and are told as one.
            (counts.vector * rates.vector + counts.conversions * rates.conversion) ** _OVERLAP
            + (counts.transcendentals * rates.transcendental) ** _OVERLAP
            + (counts.shuffles * rates.shuffle) ** _OVERLAP,
            np.maximum(counts.fetches * rates.fetch, counts.updates * rates.update) ** _OVERLAP,
            (counts.link_bytes * rates.link + counts.hops * rates.hop) ** _OVERLAP,
        ]
    )
    total = powers.sum(axis=0)
    together = total ** (1 / _OVERLAP)
    hidden = (memory + powers[1:].sum(axis=0) ** (1 / _OVERLAP) - together).clip(0)
    firsts = rates.fill, rates.fill + rates.prefetch
    filling, prefetching = (hidden * first / np.maximum(memory, first) for first in firsts)
    filling = filling * (counts.rows == 0)
    busy = together + filling
    overhead = counts.launches * rates.launch + counts.transfers * rates.transfer + np.minimum(busy, rates.one_core)
    shares = powers / np.where(total > 0, total, 1)
    return Times._make([*shares * busy, overhead]), (prefetching - filling + _TRANSFERS_A_PREFETCH * rates.transfer) * (
        counts.rows > 0
    )
