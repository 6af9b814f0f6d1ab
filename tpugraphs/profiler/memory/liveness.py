"""When each value of a computation is alive, and which values share a buffer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tpugraphs.profiler.memory.steps import Computation, Step

# Only so many of the largest values look for an idle buffer, which keeps the time in step with the program's size.
_MOST_BORROWERS = 2000


class Life(NamedTuple):
    """From one place in the order of the steps, up to another."""

    value: int
    bytes: float
    start: int
    end: int


class Held(NamedTuple):
    fixed: list[int]  # the arguments, and the results that take no argument's buffer
    passing: list[int]  # the other values that have a buffer of their own, when those take most


def held_by(computation: Computation, order: list[int], size: Sequence[float], during: Mapping[int, list[int]]) -> Held:
    """`during` has what a step holds only while it runs, such as the values within a loop."""
    steps, last = [computation.steps[node] for node in order], len(order) + 1
    end = _ends(computation, steps, size)
    made = {it: Life(it, size[it], at, end[it]) for at, step in enumerate(steps) for it in step.writes}
    # A result that is an argument, a constant or an earlier result is copied at the end.
    results = [made.pop(it, Life(it, size[it], last, last)) for it in computation.results]
    donated = [Life(it, size[it], 0, end.get(it, 0)) for it in computation.donated]
    passing = [Life(it, size[it], at, at + 1) for at, node in enumerate(order) for it in during.get(node, ())]
    fixed, idle = [*computation.kept, *computation.donated], []
    for argument, result in _paired(donated, results):
        free = argument.end if argument else 0
        if not argument:
            fixed.append(result.value)
        if free <= result.start:
            idle.append(result._replace(start=free, end=result.start))
        else:
            passing.append(result._replace(end=free))
    return Held(fixed, _at_the_peak(_without_borrowers([*made.values(), *passing], idle)))


def _ends(computation: Computation, steps: list[Step], size: Sequence[float]) -> dict[int, int]:
    """A value ends after its last reader, or at that one if it writes a value of the same size over it."""
    end = {value: at + 1 for at, step in enumerate(steps) for value in (*step.reads, *step.writes)}
    end |= dict.fromkeys((*computation.results, *computation.kept), len(steps) + 1)
    donated = set(computation.donated)
    for at, step in enumerate(steps):
        if ending := [value for value in step.overwrites if end[value] == at + 1]:
            written = Counter(size[value] for value in step.writes)
            # A donated argument comes first, as a result needs its buffer.
            for value in sorted(ending, key=donated.__contains__, reverse=True):
                written[size[value]] -= 1
                end[value] -= written[size[value]] >= 0
    return end


def _paired(donated: list[Life], results: list[Life]) -> Iterator[tuple[Life | None, Life]]:
    """Each result with the donated argument of its size whose buffer it takes, if any. The last made go first.

    >>> pairs = _paired([Life(0, 8, 0, 2)], [Life(1, 8, 1, 9), Life(2, 8, 3, 9), Life(3, 4, 5, 9)])
    >>> [(argument and argument.value, result.value) for argument, result in pairs]
    [(None, 1), (0, 2), (None, 3)]
    """
    given, wanted = defaultdict(list), defaultdict(list)
    for argument in sorted(donated, key=lambda it: it.end):
        given[argument.bytes].append(argument)
    for result in sorted(results, key=lambda it: it.start):
        wanted[result.bytes].append(result)
    for size, alike in wanted.items():
        yield from zip([*[None] * (len(alike) - len(given[size])), *given[size]], alike, strict=False)


def _without_borrowers(lives: list[Life], idle: list[Life]) -> list[Life]:
    """From the largest down, a value takes the smallest buffer that it fits and that is idle for all its life.

    >>> lives = [Life(0, 8, 0, 2), Life(1, 4, 1, 3), Life(2, 4, 2, 4), Life(3, 9, 4, 5)]
    >>> [life.value for life in _without_borrowers(lives, idle=[Life(4, 8, 0, 5)])]
    [3, 1]
    """
    lives = sorted((life for life in lives if life.bytes), key=lambda life: (-life.bytes, life.start))
    gaps = sorted((gap.bytes, gap.end, gap.start) for gap in idle if gap.start < gap.end)
    if not gaps:
        return lives
    # A borrower cuts a gap in two. Its own place, at first empty, is for the later part.
    borrowers, left = lives[:_MOST_BORROWERS], lives[_MOST_BORROWERS:]
    room, ends, starts = np.vstack([gaps, np.zeros((len(borrowers), 3))]).T.copy()
    for place, life in enumerate(borrowers, len(gaps)):
        fits = np.flatnonzero((room >= life.bytes) & (starts <= life.start) & (ends >= life.end))
        if len(fits):
            gap = fits[room[fits].argmin()]
            room[place], starts[place], ends[place] = room[gap], life.end, ends[gap]
            ends[gap] = life.start
        else:
            left.append(life)
    return left


def _at_the_peak(lives: list[Life]) -> list[int]:
    """The values that are alive when they take most.

    >>> _at_the_peak([Life(0, 8, 0, 2), Life(1, 4, 1, 3), Life(2, 6, 2, 4), Life(3, 3, 2, 3)])
    [1, 2, 3]
    """
    if not lives:
        return []
    values, size, start, end = map(np.array, zip(*lives, strict=True))
    at = np.cumsum(np.bincount(np.r_[start, end], np.r_[size, -size])).argmax()
    return values[(start <= at) & (at < end)].tolist()
