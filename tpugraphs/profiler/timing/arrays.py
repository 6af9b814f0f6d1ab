"""A tensor as it lies in a TPU's memory: its layout, its tiles and its padding.

A vector register has 8 sublanes of 128 lanes. A tensor's most minor dimension lies along the lanes and its second most
minor along the sublanes, and both are padded to whole tiles.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.opcodes import ELEMENT_BITS
from tpugraphs.graph.padding import LANES, REGISTER_ELEMENTS, SUBLANES, rounded_up, tile_rows

NO_DIMENSION = -1


@dataclass(frozen=True)
class Array:
    """A tensor's type, shape and layout.

    Dimensions of size 1 take no part in the layout. A vector has no sublane dimension, and counts as unpadded.

    Attributes:
        type: The element type as XLA names it, such as "bf16".
        shape: The size of each dimension.
        lane_dim: The index of the most minor dimension, or NO_DIMENSION.
        sublane_dim: The index of the second most minor dimension, or NO_DIMENSION.
        tile_height: A tile's size along `sublane_dim`, in elements.
        in_vmem: Whether the compiler has placed the tensor in VMEM. Only a compiled module says so.

    Example:
        >>> array = Array.of("bf16", (1, 3, 200), order=(2, 0), tile_words=1)
        >>> array.lane_dim, array.sublane_dim, array.padded_elements, array.bytes
        (2, 1, 1024.0, 2048.0)
    """

    type: str
    shape: Shape
    lane_dim: int = NO_DIMENSION
    sublane_dim: int = NO_DIMENSION
    tile_height: int = 1
    in_vmem: bool = False

    @classmethod
    def of(
        cls, type: str, shape: Shape, order: Shape, tile_words: int, tile: Shape = (), in_vmem: bool = False
    ) -> "Array":
        """Lay out a tensor.

        Args:
            type: The element type as XLA names it.
            shape: The size of each dimension.
            order: Dimensions from minor to major. Those that it omits follow in row-major order.
            tile_words: `Hardware.tile_words` of the chip.
            tile: The (height, width) of a tile, if the compiler has chosen it.
            in_vmem: Whether the compiler has placed the tensor in VMEM.

        Returns:
            The array, with the tile height that the compiler would choose unless `tile` states it.
        """
        row_major = [dim for dim in reversed(range(len(shape))) if shape[dim] != 1]
        listed = [dim for dim in order if dim in row_major]
        minor_to_major = [*dict.fromkeys(listed + row_major), NO_DIMENSION, NO_DIMENSION]
        lane_dim, sublane_dim = minor_to_major[:2]
        if sublane_dim == NO_DIMENSION:
            return cls(type, shape, lane_dim, in_vmem=in_vmem)
        element_bytes = math.ceil(ELEMENT_BITS[type] / 8)
        height = tile[0] if len(tile) == 2 else tile_rows(shape[sublane_dim], element_bytes, tile_words)
        return cls(type, shape, lane_dim, sublane_dim, max(int(height), 1), in_vmem)

    def size(self, dim: int) -> int:
        """Return the size of a dimension.

        Args:
            dim: Its index. NO_DIMENSION and indices beyond the rank are allowed.

        Returns:
            The number of elements along it, or 1 if there is no such dimension.
        """
        return self.shape[dim] if 0 <= dim < len(self.shape) else 1

    def stride(self, dim: int) -> int:
        """Return a dimension's stride in row-major order, which identifies it on both sides of a reshape.

        Args:
            dim: Its index.

        Returns:
            The stride in elements, whatever the layout.
        """
        return math.prod(self.shape[dim + 1 :])

    @property
    def bits(self) -> int:
        """The size of one element, in bits."""
        return ELEMENT_BITS[self.type]

    @property
    def is_integer(self) -> bool:
        """Whether the type is a signed or unsigned integer, or a boolean ("pred")."""
        return self.type[0] in "sup"

    @cached_property
    def elements(self) -> float:
        """The number of elements, without padding."""
        return math.prod(map(float, self.shape), start=1.0)

    @cached_property
    def padded_elements(self) -> float:
        """The number of elements, with padding to whole tiles."""
        if self.sublane_dim == NO_DIMENSION or not self.elements:
            return self.elements
        width = self.size(self.lane_dim)
        height = self.size(self.sublane_dim)
        return self.elements / width / height * rounded_up(width, LANES) * rounded_up(height, self.tile_height)

    @property
    def bytes(self) -> float:
        """The size in memory, with padding."""
        return self.padded_elements * self.bits / 8

    @property
    def data_bytes(self) -> float:
        """The size without padding."""
        return self.elements * self.bits / 8

    @cached_property
    def registers(self) -> float:
        """The number of vector registers that the array fills. The VPU works in 32 bits, whatever the type."""
        return math.ceil(self.padded_elements / REGISTER_ELEMENTS)

    def box(self, shape: Shape) -> "Array":
        """Return a part of this array, which takes up all the tiles that it touches.

        Args:
            shape: The size of the part along each of this array's dimensions.

        Returns:
            An array of that shape, with this one's layout and tiles.
        """
        return replace(self, shape=shape)

    def partial_tile_rows(self, shape: Shape) -> float:
        """Count the rows of a part of this array that must move one by one, as they do not fill their tiles.

        Args:
            shape: The size of the part along each of this array's dimensions.

        Returns:
            The number of rows of up to 128 elements, or 0 if the part moves as whole tiles.

        Example:
            >>> table = Array.of("f32", (1000, 256), (), tile_words=1)
            >>> table.partial_tile_rows((1, 256)), table.partial_tile_rows((8, 256))
            (2.0, 0.0)
        """
        if self.sublane_dim == NO_DIMENSION:
            return 0.0
        box = self.box(shape)
        if box.size(self.sublane_dim) >= min(self.size(self.sublane_dim), self.tile_height):
            return 0.0
        width = max(box.size(self.lane_dim), 1)
        return box.elements / width * math.ceil(width / LANES)

    def has_same_lanes(self, other: "Array") -> bool:
        """Return whether two arrangements of the same data have the same dimension along the lanes.

        Args:
            other: The result of reshaping or copying this array.

        Returns:
            True if moving the data from one to the other needs no transpose.
        """
        return self.stride(self.lane_dim) == other.stride(other.lane_dim)

    def has_same_tiles(self, other: "Array") -> bool:
        """Return whether the same elements share a tile in two arrangements of the same data.

        Args:
            other: The result of reshaping or copying this array.

        Returns:
            True if going from one to the other moves nothing.
        """
        if NO_DIMENSION in (self.sublane_dim, other.sublane_dim):
            # One is a vector. The other must be one too, or consist of consecutive rows of exactly one tile's width.
            matrix = other if self.sublane_dim == NO_DIMENSION else self
            is_contiguous = matrix.stride(matrix.lane_dim) == 1 and matrix.size(matrix.lane_dim) == LANES
            return matrix.sublane_dim == NO_DIMENSION or is_contiguous

        def tiles_align(dim: int, other_dim: int, tile_size: int) -> bool:
            if self.stride(dim) != other.stride(other_dim):
                return False
            are_whole_tiles = self.size(dim) % tile_size == other.size(other_dim) % tile_size == 0
            return are_whole_tiles or self.size(dim) == other.size(other_dim)

        lanes_align = tiles_align(self.lane_dim, other.lane_dim, LANES)
        return lanes_align and tiles_align(self.sublane_dim, other.sublane_dim, SUBLANES)
