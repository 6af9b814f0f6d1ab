"""How one op relates the dimensions of its result to those of an operand."""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

from tpugraphs.graph.layouts import Shape

# A slice that drops at most this many elements is taken for a shift, as of tokens against their labels.
MAX_SHIFT = 2
# A slice of one in at most this many equal parts is taken for a split, as into queries, keys and values.
_MAX_PARTS = 8
_WINDOWED_OPS = ("reduce-window", "select-and-scatter", "dynamic-slice", "dynamic-update-slice")
# Their result may have an operand's rank without having its dimensions in the same positions.
_REORDERING_OPS = ("gather", "scatter", "custom-call")

# Indices into a shape.
Dimensions = tuple[int, ...]


@dataclass
class Pairing:
    """The relations between the dimensions of two tensors, which still hold if the program is resized.

    Each entry has the result's side first, and then the operand's. Dimensions of size 1 are omitted.

    Attributes:
        equal: Dimensions that have the same size.
        scaled: Groups of dimensions whose numbers of elements keep their ratio, as in a reshape or an even split.
        shifted: Dimensions whose sizes keep their difference, as in a short slice or a concatenation.
        fixed: Dimensions that a window or a loop's trip count ties together. They are never resized.
    """

    equal: list[tuple[int, int]] = field(default_factory=list)
    scaled: list[tuple[Dimensions, Dimensions]] = field(default_factory=list)
    shifted: list[tuple[int, int]] = field(default_factory=list)
    fixed: list[tuple[int, int]] = field(default_factory=list)


def pair_dimensions(opcode: str, result: Shape, operand: Shape, op_dimensions: Dimensions) -> Pairing:
    """Relate the dimensions of an op's result to those of one operand.

    Args:
        opcode: Any HLO opcode but a matmul's or a convolution's, which axes.py handles.
        result: The shape of the result.
        operand: The shape of the operand.
        op_dimensions: The op's `dimensions` attribute. An npz pads it to a fixed length, so entries at its end may be
            padding.

    Returns:
        The relations that the op implies.

    Example:
        >>> pair_dimensions("reduce", (8, 8), (8, 8, 8), (1,)).equal
        [(0, 0), (1, 2)]
        >>> flattened = pair_dimensions("reshape", (100, 3136), (100, 7, 7, 64), ())
        >>> flattened.equal, flattened.scaled
        ([(0, 0)], [((1,), (1, 2, 3))])
    """
    pairs: Iterable[tuple[int, int]]
    if opcode in ("reshape", "bitcast"):
        return _pair_reshape(result, operand)
    if opcode == "broadcast":
        pairs = zip(op_dimensions, range(len(operand)), strict=False)
    elif opcode == "transpose":
        pairs = enumerate(op_dimensions[: len(result)])
    elif opcode == "reduce":
        reduced = op_dimensions[: max(len(operand) - len(result), 0)]
        pairs = enumerate(dim for dim in range(len(operand)) if dim not in reduced)
    elif len(result) == len(operand) and (result == operand or opcode not in _REORDERING_OPS):
        return _pair_by_position(opcode, result, operand)
    else:
        pairs = match_by_size(result, range(len(result)), operand, range(len(operand)))

    # A listed dimension may be out of range.
    result_sizes = dict(enumerate(result))
    operand_sizes = dict(enumerate(operand))
    equal = [
        (result_dim, operand_dim)
        for result_dim, operand_dim in pairs
        if result_sizes.get(result_dim, 0) == operand_sizes.get(operand_dim, 0) > 1
    ]
    return Pairing(equal)


def match_by_size(
    result: Shape, result_dims: Iterable[int], operand: Shape, operand_dims: Iterable[int]
) -> list[tuple[int, int]]:
    """Pair each dimension of a result with the first free dimension of an operand that has its size, if above 1.

    Args:
        result: The shape of the result.
        result_dims: The dimensions of the result to find partners for.
        operand: The shape of the operand.
        operand_dims: The dimensions of the operand that may be partners.

    Returns:
        Pairs of a result's dimension and an operand's.

    Example:
        >>> match_by_size((5, 7, 5), range(3), (5, 5), range(2))
        [(0, 0), (2, 1)]
    """
    free_dims = list(operand_dims)
    pairs = []
    for result_dim in result_dims:
        partners = [operand_dim for operand_dim in free_dims if operand[operand_dim] == result[result_dim] > 1]
        if partners:
            pairs.append((result_dim, partners[0]))
            free_dims.remove(partners[0])
    return pairs


def _pair_by_position(opcode: str, result: Shape, operand: Shape) -> Pairing:
    """Return the pairing of an op that keeps each dimension in its position, such as a slice or a pad."""
    pairing = Pairing()
    for dim, sizes in enumerate(zip(result, operand, strict=True)):
        small, large = sorted(sizes)
        if small == large:
            if small > 1:
                pairing.equal.append((dim, dim))
        elif opcode in _WINDOWED_OPS:
            pairing.fixed.append((dim, dim))
        elif small > 1 and large % small == 0 and large <= _MAX_PARTS * small:
            pairing.scaled.append(((dim,), (dim,)))
        elif small > 1 and (large - small <= MAX_SHIFT or opcode == "concatenate"):
            pairing.shifted.append((dim, dim))
    return pairing


def _pair_reshape(result: Shape, operand: Shape) -> Pairing:
    """Return the pairing of a reshape. A group of dimensions ends where both shapes have covered as many elements."""
    result_covered = list(itertools.accumulate(result, operator.mul))
    operand_covered = list(itertools.accumulate(operand, operator.mul))
    boundaries = sorted({1} | (set(result_covered) & set(operand_covered)))

    def dims_between(shape: Shape, covered: list[int], start: int, end: int) -> Dimensions:
        return tuple(dim for dim, elements in enumerate(covered) if start < elements <= end and shape[dim] > 1)

    pairing = Pairing()
    for start, end in itertools.pairwise(boundaries):
        result_dims = dims_between(result, result_covered, start, end)
        operand_dims = dims_between(operand, operand_covered, start, end)
        if len(result_dims) == len(operand_dims) == 1:
            pairing.equal.append((result_dims[0], operand_dims[0]))
        elif result_dims and operand_dims:
            pairing.scaled.append((result_dims, operand_dims))
    return pairing
