"""What one op says of the sizes of its result and of an operand."""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

from tpugraphs.graph.layouts import Shape

# A slice of at least this share of a dimension is taken for a split into equal parts, as of queries, keys and values.
_MOST_PARTS = 8
# A slice that drops this few elements is taken for a shift, as of tokens against their labels.
LONGEST_SHIFT = 2
_WINDOWED = ("reduce-window", "select-and-scatter", "dynamic-slice", "dynamic-update-slice")

Dimensions = tuple[int, ...]


@dataclass
class Pairing:
    """Each entry has the result's dimensions, and then the operand's. Dimensions of size 1 are left out."""

    equal: list[tuple[int, int]] = field(default_factory=list)
    scaled: list[tuple[Dimensions, Dimensions]] = field(default_factory=list)  # whose products keep their ratio
    shifted: list[tuple[int, int]] = field(default_factory=list)  # which keep their difference
    fixed: list[tuple[int, int]] = field(default_factory=list)  # which a window or a loop's trips tie together


def pairing(opcode: str, result: Shape, operand: Shape, listed: Dimensions) -> Pairing:
    """`listed` is the op's own list of dimensions.

    >>> pairing("reduce", (8, 8), (8, 8, 8), (1,)).equal
    [(0, 0), (1, 2)]
    >>> flattened = pairing("reshape", (100, 3136), (100, 7, 7, 64), ())
    >>> flattened.equal, flattened.scaled
    ([(0, 0)], [((1,), (1, 2, 3))])
    """
    pairs: Iterable[tuple[int, int]]
    if opcode in ("reshape", "bitcast"):
        return _reshaped(result, operand)
    if opcode == "broadcast":
        pairs = zip(listed, range(len(operand)), strict=False)
    elif opcode == "transpose":
        pairs = enumerate(listed[: len(result)])
    elif opcode == "reduce":
        reduced = listed[: max(len(operand) - len(result), 0)]
        pairs = enumerate(dimension for dimension in range(len(operand)) if dimension not in reduced)
    elif len(result) == len(operand) and (result == operand or opcode not in ("gather", "scatter", "custom-call")):
        return _in_place(opcode, result, operand)
    else:
        pairs = matched(result, range(len(result)), operand, range(len(operand)))
    ours, theirs = dict(enumerate(result)), dict(enumerate(operand))
    return Pairing([(one, other) for one, other in pairs if ours.get(one, 0) == theirs.get(other, 0) > 1])


def matched(result: Shape, ours: Iterable[int], operand: Shape, theirs: Iterable[int]) -> list[tuple[int, int]]:
    """Pairs of these dimensions that have one size, in order.

    >>> matched((5, 7, 5), range(3), (5, 5), range(2))
    [(0, 0), (2, 1)]
    """
    free, pairs = list(theirs), []
    for one in ours:
        if fitting := [other for other in free if operand[other] == result[one] > 1]:
            pairs.append((one, fitting[0]))
            free.remove(fitting[0])
    return pairs


def _in_place(opcode: str, result: Shape, operand: Shape) -> Pairing:
    found = Pairing()
    for dimension, sizes in enumerate(zip(result, operand, strict=True)):
        small, large = sorted(sizes)
        if small == large:
            found.equal += [(dimension, dimension)] * (small > 1)
        elif opcode in _WINDOWED:
            found.fixed.append((dimension, dimension))
        elif small > 1 and large % small == 0 and large <= _MOST_PARTS * small:
            found.scaled.append(((dimension,), (dimension,)))
        elif small > 1 and (large - small <= LONGEST_SHIFT or opcode == "concatenate"):
            found.shifted.append((dimension, dimension))
    return found


def _reshaped(result: Shape, operand: Shape) -> Pairing:
    """A run of dimensions ends wherever both shapes have covered the same number of elements."""
    covered = [list(itertools.accumulate(shape, operator.mul)) for shape in (result, operand)]
    found = Pairing()
    for start, end in itertools.pairwise(sorted({1} | (set(covered[0]) & set(covered[1])))):
        ours, theirs = (
            tuple(place for place, total in enumerate(totals) if start < total <= end and shape[place] > 1)
            for shape, totals in zip((result, operand), covered, strict=True)
        )
        if len(ours) == len(theirs) == 1:
            found.equal.append((ours[0], theirs[0]))
        elif ours and theirs:
            found.scaled.append((ours, theirs))
    return found
