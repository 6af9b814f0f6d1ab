"""Which line of one program is which of another, though an edit has moved it or the file has another name."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from tpugraphs.graph.layouts import Shape
from tpugraphs.profiler.costs import grouped
from tpugraphs.profiler.folding import Folding
from tpugraphs.profiler.places import Place, Places, Written


class _Line(NamedTuple):
    place: Place
    ops: Written


# Lines are paired by the first of these. What is left between the pairs is paired by the next.
_LIKENESSES: tuple[Callable[[_Line], Hashable], ...] = (
    lambda line: (line.place, line.ops),
    lambda line: line.ops,
    lambda line: frozenset(opcode for opcode, _ in line.ops),
    lambda line: str(line.place),
)


def matched_lines(before: Places, after: Places, folding: Folding) -> dict[Place, Place]:
    """For each place that is still there, its place now. A line stays within its module."""
    old, new = _by_module(before, folding), _by_module(after, folding)
    unplaced = {(place := Place("", scope)): place for scope in folding.names.values()}
    return unplaced | dict(
        pair for scope in old.keys() & new.keys() for pair in _aligned(old[scope], new[scope], _LIKENESSES)
    )


def _by_module(places: Places, folding: Folding) -> dict[str, list[_Line]]:
    ops: dict[Place, set[tuple[str, Shape]]] = defaultdict(set)
    for place, written in places.written.items():
        if place.source:
            ops[folding(*place)] |= written
    return grouped(
        (_Line(place, frozenset(ops[place])) for place in sorted(ops, key=_in_order)), lambda line: line.place.scope
    )


def _in_order(place: Place) -> tuple[str, int, str]:
    file, _, line = place.source.rpartition(":")
    return file, len(line), line


def _aligned(
    old: list[_Line], new: list[_Line], likenesses: Sequence[Callable[[_Line], Hashable]]
) -> Iterator[tuple[Place, Place]]:
    """As a diff pairs lines. In the end, stretches of one length are taken for lines that were edited."""
    if not likenesses:
        yield from (
            ((one.place, other.place) for one, other in zip(old, new, strict=True)) if len(old) == len(new) else ()
        )
        return
    likeness, *weaker = likenesses
    matcher = SequenceMatcher(None, list(map(likeness, old)), list(map(likeness, new)))
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield from _aligned(old[old_start:old_end], new[new_start:new_end], () if kind == "equal" else weaker)
