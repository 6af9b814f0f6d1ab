"""How much of a device's memory a program needs."""

from typing import NamedTuple

import numpy as np

from tpugraphs.arrays import followed
from tpugraphs.timing.counts import Role
from tpugraphs.timing.kernels import Kernels
from tpugraphs.timing.overwriting import copied_for_updates, copied_results
from tpugraphs.timing.wiring import Wiring


class Memory(NamedTuple):
    """In bytes, with padding."""

    least: float  # the arguments and the results, which no order of the kernels can make smaller
    peak: float  # with all that is stored between kernels, in the program's order
    nodes: np.ndarray  # that make the buffers which are alive at the peak, the largest first
    bytes: np.ndarray  # of each of those. They add up to the peak


def memory_of(kernels: Kernels) -> Memory:
    """Each buffer lives from the kernel that writes it to the last that reads it. A loop adds its body's peak."""
    wiring, crossings = kernels.wiring, kernels.fused.crossings
    buffer, size = _buffers(kernels)
    end = _last_uses(kernels, buffer)
    start = np.where(wiring.is_argument, 0, wiring.fusion)
    start[crossings.written] = kernels.fused.members.leads[crossings.writer]
    is_result = np.isin(np.arange(len(wiring)), buffer[wiring.results])
    end[is_result | wiring.is_kept] = len(wiring)

    nesting, computation = wiring.nesting, wiring.nesting.computation[wiring.fusion]
    bounds = np.searchsorted(nesting.computation, np.arange(len(nesting.callers) + 1))
    start, end = start.clip(bounds[computation], bounds[computation + 1] - 1), end.clip(max=bounds[computation + 1])
    changes = np.bincount(start, size, len(wiring) + 1) - np.bincount(np.maximum(end, start + 1), size, len(wiring) + 1)
    held, inner = np.cumsum(changes)[:-1], np.zeros(len(wiring))
    peak, alive, within_call = 0.0, np.zeros(0, dtype=np.int64), dict[int, np.ndarray]()
    for number in np.flatnonzero(nesting.runs[bounds[:-1]] > 0).tolist():
        within, caller = slice(bounds[number], bounds[number + 1]), nesting.callers[number]
        at = within.start + int((held[within] + inner[within]).argmax())
        here = np.flatnonzero((start <= at) & (at < np.maximum(end, start + 1)) & (size > 0))
        own, here = float(held[at] + inner[at]), np.r_[here, within_call.get(at, here[:0])]
        if caller < 0 and own > peak:
            peak, alive = own, here
        elif caller >= 0 and own > inner[caller]:
            inner[caller], within_call[caller] = own, here
    copied = copied_results(wiring)
    copies = kernels.ops.of_arrays("bytes")[copied]
    least = max(size[wiring.is_argument].sum(), size[is_result | wiring.is_kept].sum() + copies.sum())
    nodes, sizes = np.r_[alive, copied], np.r_[size[alive], copies]
    order = np.argsort(-sizes, kind="stable")
    return Memory(float(least), float(sizes.sum()), nodes[order], sizes[order])


def _buffers(kernels: Kernels) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the node whose buffer holds it, and the bytes of its own buffer."""
    wiring, nodes = kernels.wiring, np.arange(len(kernels.wiring))
    in_place = wiring.has_role(Role.UPDATE, Role.SCATTER)
    in_place[copied_for_updates(wiring)] = False
    buffer = followed(np.where(in_place, wiring.first_operand, wiring.value))
    comes_in = wiring.is_one_of("parameter")[wiring.holder]
    is_own = wiring.is_one_of("get-tuple-element", "constant") & ~comes_in | wiring.is_argument
    is_own[kernels.fused.crossings.written] = True
    is_own |= wiring.has_role(Role.OPAQUE)
    size = kernels.ops.of_arrays("bytes") * (is_own & (buffer == nodes) & (wiring.runs > 0))
    # A weight that is gathered for a product has its whole shape here, but is held in shares. Any other
    # tensor that is gathered is held whole.
    for exchange in wiring.program.exchanges:
        if exchange.opcode == "all-gather" and wiring.is_argument[exchange.node]:
            size[exchange.node] = min(size[exchange.node], exchange.bytes)
        elif exchange.opcode == "all-gather":
            size[buffer[exchange.node]] = max(size[buffer[exchange.node]], exchange.bytes * exchange.devices)
    return buffer, size


def _last_uses(kernels: Kernels, buffer: np.ndarray) -> np.ndarray:
    """For each buffer, the first place in the program at which it is free.

    A kernel that works element by element can write its result over its input.
    """
    wiring, (members, crossings) = kernels.wiring, kernels.fused
    end, place = np.zeros(len(wiring), dtype=np.int64), members.leads[crossings.reader]
    overwrites = (wiring.role[place] == Role.MAP) & (wiring.elements[place] == wiring.elements[crossings.read])
    np.maximum.at(end, buffer[crossings.read], place + ~overwrites)
    held, holders = _held_by_names(wiring)
    np.maximum.at(end, buffer[held], holders + 1)
    return end


def _held_by_names(wiring: Wiring) -> tuple[np.ndarray, np.ndarray]:
    """What tuples and loops take, and until where: a tuple keeps it for its last reader."""
    last_reader = np.arange(len(wiring))
    np.maximum.at(last_reader, wiring.producers, wiring.consumers)
    edges = np.flatnonzero(wiring.role[wiring.consumers] == Role.NAME)
    holders = wiring.consumers[edges]
    return wiring.producers[edges], np.where(wiring.is_one_of("tuple")[holders], last_reader[holders], holders)
