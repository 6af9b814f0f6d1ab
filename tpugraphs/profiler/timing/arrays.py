"""A tensor as it lies in a chip's memory."""

import math
from dataclasses import dataclass
from functools import cached_property

from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.opcodes import ELEMENT_BITS
from tpugraphs.graph.padding import LANES, SUBLANES, rounded_up, tile_rows

NO_DIMENSION = -1
REGISTER = SUBLANES * LANES  # elements


@dataclass(frozen=True)
class Array:
    """Dimensions of size 1 take no part in a layout. A vector has no `rows`, and counts as unpadded.

    >>> array = Array.of("bf16", (1, 3, 200), order=(2, 0), tile_words=1)
    >>> array.lanes, array.rows, array.padded_elements, array.bytes
    (2, 1, 1024.0, 2048.0)
    """

    type: str
    shape: Shape
    lanes: int = NO_DIMENSION  # the most minor dimension
    rows: int = NO_DIMENSION  # the next
    tile_height: int = 1
    is_near: bool = False  # whether the compiler has put it in the memory on the chip

    @classmethod
    def of(
        cls, type: str, shape: Shape, order: Shape, tile_words: int, tile: Shape = (), is_near: bool = False
    ) -> "Array":
        """`order` lists dimensions from minor to major, and those that it leaves out follow in row-major order."""
        wide = [dimension for dimension in reversed(range(len(shape))) if shape[dimension] != 1]
        listed = [dimension for dimension in order if dimension in wide]
        lanes, rows, *_ = *dict.fromkeys(listed + wide), NO_DIMENSION, NO_DIMENSION
        if rows == NO_DIMENSION:
            return cls(type, shape, lanes, is_near=is_near)
        height = tile[0] if len(tile) == 2 else tile_rows(shape[rows], math.ceil(ELEMENT_BITS[type] / 8), tile_words)
        return cls(type, shape, lanes, rows, max(int(height), 1), is_near)

    def size(self, dimension: int) -> int:
        return self.shape[dimension] if 0 <= dimension < len(self.shape) else 1

    def stride(self, dimension: int) -> int:
        """The step along a dimension in row-major order, by which a reshape's two sides know the same dimension."""
        return math.prod(self.shape[dimension + 1 :])

    @property
    def bits(self) -> int:
        return ELEMENT_BITS[self.type]

    @property
    def is_integer(self) -> bool:
        return self.type[0] in "sup"

    @cached_property
    def elements(self) -> float:
        return math.prod(map(float, self.shape), start=1.0)

    @cached_property
    def padded_elements(self) -> float:
        if self.rows == NO_DIMENSION or not self.elements:
            return self.elements
        lanes, rows = self.size(self.lanes), self.size(self.rows)
        return self.elements / lanes / rows * rounded_up(lanes, LANES) * rounded_up(rows, self.tile_height)

    @property
    def bytes(self) -> float:
        """With the padding."""
        return self.padded_elements * self.bits / 8

    @property
    def data_bytes(self) -> float:
        return self.elements * self.bits / 8

    @cached_property
    def registers(self) -> float:
        """The vector unit works in 32 bits, whatever the type in memory."""
        return math.ceil(self.padded_elements / REGISTER)

    def part(self, shape: Shape) -> "Array":
        """A box within this array, which takes up all the tiles that it touches."""
        return Array(self.type, shape, self.lanes, self.rows, self.tile_height, self.is_near)

    def loose_rows(self, shape: Shape) -> float:
        """In how many rows of up to 128 elements such a box is moved one by one. Whole tiles move together.

        >>> table = Array.of("f32", (1000, 256), (), tile_words=1)
        >>> table.loose_rows((1, 256)), table.loose_rows((8, 256))
        (2.0, 0.0)
        """
        box = self.part(shape)
        if self.rows == NO_DIMENSION or box.size(self.rows) >= min(self.size(self.rows), self.tile_height):
            return 0.0
        lanes = max(box.size(self.lanes), 1)
        return box.elements / lanes * math.ceil(lanes / LANES)

    def has_tiles_of(self, other: "Array") -> bool:
        """Whether the same elements share a tile in both, so that a reshape from one to the other moves nothing."""
        if NO_DIMENSION in (self.rows, other.rows):
            matrix = other if self.rows == NO_DIMENSION else self
            is_a_run = matrix.stride(matrix.lanes) == 1 and matrix.size(matrix.lanes) == LANES
            return matrix.rows == NO_DIMENSION or is_a_run
        sides = (self.lanes, other.lanes, LANES), (self.rows, other.rows, SUBLANES)
        return all(
            self.stride(ours) == other.stride(theirs)
            and (self.size(ours) == other.size(theirs) or self.size(ours) % unit == other.size(theirs) % unit == 0)
            for ours, theirs, unit in sides
        )
