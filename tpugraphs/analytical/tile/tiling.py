"""What tile configs make of a kernel's loops, and the tile of each tensor.

A config gives *bounds*: a tile's size along each physical dimension. Along the two most minor dimensions they count
vector registers of 8 sublanes by 128 lanes, and along the others they count elements.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.analytical.tile.kernel import ANCHOR, FILTER, INPUT, Convolution, Kernel, View
from tpugraphs.graph.padding import LANES, REGISTER_ELEMENTS, padded_lanes, padded_rows
from tpugraphs.graph.tiled_tensors import bounds_to_elements, register_shape
from tpugraphs.graph.tiles import KERNEL_BOUNDS, OUTPUT_BOUNDS

# A config without bounds leaves the tile to the compiler. Its choices in the dataset are about this large.
_DEFAULT_REGISTERS = 256


@dataclass(frozen=True)
class Axis:
    """One axis of a kernel under each config.

    Attributes:
        size: The elements along the whole axis.
        span: (configs,) elements in one tile.
        loops: The axes whose steps move the tile along this one.
    """

    size: int
    span: np.ndarray
    loops: tuple[int, ...]

    @cached_property
    def steps(self) -> np.ndarray:
        """(configs,) number of tiles that cover the axis."""
        return np.ceil(self.size / self.span)

    @cached_property
    def inside(self) -> np.ndarray:
        """(configs,) share of the tiles' elements that does not overhang the end of the axis."""
        return self.size / (self.steps * self.span)


@dataclass(frozen=True)
class Tile:
    """The part of one tensor that one iteration works on, under each config.

    Dimensions run from major to minor, and sizes count vector registers.

    Attributes:
        view: The tensor.
        extent: (rank, 1) size of the whole tensor.
        bounds: (rank, configs) size of the tile. It is a mean where tiles start within a register.
        clipped: (rank, configs) mean size of the tile once the tensor's edges have cut it.
        count: (configs,) number of different tiles.
        fetches: (configs,) how often the loops move to another tile. It exceeds `count` if tiles come round again.
    """

    view: View
    extent: np.ndarray
    bounds: np.ndarray
    clipped: np.ndarray
    count: np.ndarray
    fetches: np.ndarray

    @cached_property
    def registers(self) -> np.ndarray:
        """(configs,) registers in one tile."""
        return self.bounds.prod(axis=0)

    @cached_property
    def clipped_registers(self) -> np.ndarray:
        """(configs,) mean number of a tile's registers that lie within the tensor."""
        return self.clipped.prod(axis=0)

    @cached_property
    def run(self) -> np.ndarray:
        """(configs,) registers that are contiguous in HBM: from the minor end up to the first dimension that is cut."""
        return np.where(self._is_contiguous, self.bounds, 1).prod(axis=0)

    @cached_property
    def stride(self) -> np.ndarray:
        """(configs,) registers from the start of one contiguous run to the start of the next."""
        return np.where(self._is_contiguous, self.extent, 1).prod(axis=0)

    def register_bytes(self, element_bytes: int) -> int:
        """Return the bytes that one register of the tensor takes in HBM.

        Args:
            element_bytes: The bytes in one element.

        Returns:
            The bytes of 8 by 128 elements, or fewer for a tensor of few rows, which is stored in shorter tiles.
        """
        *major, minor = (self.view.shape[dimension] for dimension in self.view.order)
        elements = padded_rows(major[-1], element_bytes) * LANES if major else padded_lanes(minor)
        return min(elements, REGISTER_ELEMENTS) * element_bytes

    @cached_property
    def _is_contiguous(self) -> np.ndarray:
        """(rank, configs) marks the dimensions for which all more minor ones are whole."""
        is_contiguous = np.ones(self.bounds.shape, dtype=bool)
        for position in reversed(range(len(is_contiguous) - 1)):
            next_is_whole = self.bounds[position + 1] == self.extent[position + 1]
            is_contiguous[position] = is_contiguous[position + 1] & next_is_whole
        return is_contiguous


@dataclass(frozen=True)
class Tiling:
    """A kernel's loops under each of some configs.

    Attributes:
        kernel: The tensors that are tiled.
        axes: Each axis, by its number.
        loops: The axes that are stepped through, outermost first.
    """

    kernel: Kernel
    axes: dict[int, Axis]
    loops: tuple[int, ...]

    @classmethod
    def of(cls, kernel: Kernel, config_feat: np.ndarray) -> Self:
        """Apply configs to a kernel.

        Args:
            kernel: The tensors to tile.
            config_feat: (configs, 24) tile configs in the dataset's encoding. The input bounds are not read: the tile
                of a convolution's input follows from those of its output and its filter.

        Returns:
            The loops under all those configs.
        """
        axes = _cut(kernel.anchor, ANCHOR, config_feat[:, OUTPUT_BOUNDS.values])
        convolution = kernel.convolution
        if not convolution:
            return cls(kernel, axes, tuple(axes))
        axes |= _cut(convolution.filter, FILTER, config_feat[:, KERNEL_BOUNDS.values])
        features = ANCHOR + convolution.roles.output_feature
        filter_features = FILTER + convolution.roles.kernel_output_feature
        # Output features go outermost, so that a filter tile that holds all it contracts stays while rows go by.
        loops = (features, *(axis for axis in axes if axis not in (features, filter_features)))
        axes[filter_features] = axes[features]
        return cls(kernel, axes | _input_axes(convolution, axes), loops)

    @cached_property
    def output_tiles(self) -> np.ndarray:
        """(configs,) number of tiles of the anchor."""
        return np.prod([self.axes[loop].steps for loop in self.loops if loop < FILTER], axis=0)

    @cached_property
    def iterations(self) -> np.ndarray:
        """(configs,) number of iterations. An output tile takes one for each tile of the filter that it contracts."""
        return np.prod([self.axes[loop].steps for loop in self.loops], axis=0)

    @cached_property
    def tiles(self) -> dict[View, Tile]:
        """The tile of each distinct view, with that of the anchor first."""
        distinct_views = dict.fromkeys([self.kernel.anchor, *self.kernel.views.values()])
        return {view: self._tile(view) for view in distinct_views}

    def _tile(self, view: View) -> Tile:
        sizes = _physical_sizes(view)
        register_sizes = register_shape(len(sizes))
        spans = sizes.repeat(len(self.iterations), axis=1)  # (rank, configs), in elements
        inside = np.ones_like(spans)
        steps = np.ones_like(spans)
        moving_loops: set[int] = set()
        for position, dimension in enumerate(view.order):
            for number in view.axes[dimension]:
                axis = self.axes[number]
                spans[position] = np.ceil(spans[position] * axis.span / axis.size)
                for loop in axis.loops:
                    inside[position] *= self.axes[loop].inside
                    steps[position] *= self.axes[loop].steps
                    moving_loops.add(loop)

        # From here on, sizes count registers.
        extent = np.ceil(sizes / register_sizes)
        spans[-2:] = _registers_touched(spans[-2:], register_sizes[-2:])
        bounds = np.minimum(spans, extent)
        clipped = np.maximum(bounds * inside, extent / steps).clip(1, bounds)
        count, fetches = self._count_and_fetches(moving_loops)
        return Tile(view, extent, bounds, clipped, count, fetches)

    def _count_and_fetches(self, moving_loops: set[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return how many different tiles these loops step through, and how often the tile changes."""
        count = np.ones(len(self.iterations))
        fetches = np.ones(len(self.iterations))
        for loop in reversed(self.loops):
            steps = self.axes[loop].steps
            if loop in moving_loops:
                count = count * steps
            # A tile stays in VMEM until a loop that moves it advances.
            fetches = np.where(count > 1, fetches * steps, 1)
        return count, fetches


def _physical_sizes(view: View) -> np.ndarray:
    """Return the tensor's (rank, 1) sizes in elements, from major to minor."""
    return np.array([view.shape[dimension] for dimension in view.order], dtype=np.float64)[:, None]


def _cut(view: View, first_axis: int, listed_bounds: np.ndarray) -> dict[int, Axis]:
    """Return the axes of the anchor or the filter under (configs, 6) bounds, from major to minor."""
    spans = _spans(view, listed_bounds)
    return {
        first_axis + dimension: Axis(view.shape[dimension], spans[dimension], loops=(first_axis + dimension,))
        for dimension in view.order
    }


def _spans(view: View, listed_bounds: np.ndarray) -> np.ndarray:
    """Convert (configs, 6) bounds to the (rank, configs) elements that a tile covers of each logical dimension."""
    sizes = _physical_sizes(view)
    extent = np.ceil(sizes / register_shape(len(sizes)))

    # The listed bounds end at the most minor dimension. A dimension that they do not reach stays whole.
    num_listed = np.count_nonzero(listed_bounds > 0, axis=1)
    list_index = np.arange(-len(extent), 0)[:, None] + num_listed
    bounds = np.where(list_index >= 0, np.take_along_axis(listed_bounds.T, list_index.clip(0), axis=0), extent)

    # The default tile is filled from the minor end.
    more_minor_registers = extent[::-1].cumprod(axis=0)[::-1] / extent
    bounds = np.where(num_listed > 0, bounds, _DEFAULT_REGISTERS // more_minor_registers)
    return bounds_to_elements(bounds, sizes, view.order)


def _input_axes(convolution: Convolution, axes: dict[int, Axis]) -> dict[int, Axis]:
    """Return the axes of a convolution's input: the part of it that an output tile and a filter tile need."""
    roles = convolution.roles
    window = convolution.window
    features = axes[ANCHOR + roles.output_feature]

    def with_groups(axis: Axis, groups: int) -> tuple[np.ndarray, tuple[int, ...]]:
        """Return an axis's span and loops, given that each group of output features reads a separate part of it."""
        if groups <= 1:
            return axis.span, axis.loops
        groups_per_tile = np.ceil(features.span * groups / features.size)
        return axis.span * groups_per_tile, axis.loops + features.loops

    spans_and_loops = {
        roles.input_batch: with_groups(axes[ANCHOR + roles.output_batch], roles.batch_group_count),
        roles.input_feature: with_groups(axes[FILTER + roles.kernel_input_feature], roles.feature_group_count),
    }
    for side, dimension in enumerate(roles.input_spatial):
        outputs = axes[ANCHOR + convolution.output_spatial[side]]
        taps = axes[FILTER + roles.kernel_spatial[side]]
        span = _receptive_field(
            outputs.span, taps.span, window.stride[side], window.window_dilation[side], window.base_dilation[side]
        )
        spans_and_loops[dimension] = span, outputs.loops + taps.loops
    shape = convolution.input.shape
    return {
        INPUT + dimension: Axis(shape[dimension], np.minimum(span, shape[dimension]), loops)
        for dimension, (span, loops) in spans_and_loops.items()
    }


def _receptive_field(
    outputs: np.ndarray, taps: np.ndarray, stride: int, dilation: int, base_dilation: int
) -> np.ndarray:
    """Return the number of input elements that a row of outputs reads through a row of taps.

    >>> _receptive_field(np.array([4, 1]), np.array([3, 3]), stride=2, dilation=1, base_dilation=1).tolist()
    [9.0, 3.0]
    """
    dilated_length = (outputs - 1) * max(stride, 1) + (taps - 1) * max(dilation, 1) + 1
    return np.ceil(dilated_length / max(base_dilation, 1))


def _registers_touched(spans: np.ndarray, register_sizes: np.ndarray) -> np.ndarray:
    """Return the mean number of registers that a tile touches, when tiles of this span are laid end to end.

    >>> _registers_touched(np.array([2, 7, 8, 12]), np.array([8])).tolist()
    [1.0, 1.75, 1.0, 2.0]
    """
    whole_spans = spans.astype(np.int64)
    # The register sizes are powers of two, so a span's lowest set bit gives the greatest common divisor.
    common_divisor = np.minimum(whole_spans & -whole_spans, register_sizes)
    return (spans + register_sizes - common_divisor) / register_sizes
