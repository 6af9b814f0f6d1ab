"""What tile configs make of a kernel's loops, and the tile of each tensor. Arrays end in one value a config."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.analytical.tile.kernel import ANCHOR, FILTER, INPUT, Convolution, Kernel, View
from tpugraphs.graph.padding import LANES, SUBLANES, padded_lanes, padded_rows
from tpugraphs.graph.tiles import KERNEL_BOUNDS, OUTPUT_BOUNDS

REGISTER = SUBLANES * LANES
# A config without bounds leaves the tile to the compiler. Its choices in the dataset are about this large.
_DEFAULT_REGISTERS = 256


def _units(view: View) -> np.ndarray:
    """The elements that one vector register holds of each dimension, major to minor: (rank, 1)."""
    rank = len(view.shape)
    return np.array([REGISTER] if rank == 1 else [1] * (rank - 2) + [SUBLANES, LANES], dtype=np.float64)[:, None]


def _sizes(view: View) -> np.ndarray:
    """The tensor's sizes, major to minor: (rank, 1)."""
    return np.array([view.shape[dimension] for dimension in view.order], dtype=np.float64)[:, None]


def _spans(view: View, listed: np.ndarray) -> np.ndarray:
    """The elements of each dimension, in logical order, that bounds of shape (configs, 6) cover."""
    extent = np.ceil(_sizes(view) / _units(view))
    counts = np.count_nonzero(listed > 0, axis=1)
    # Bounds end at the most minor dimension. One that they do not reach is whole.
    places = np.arange(-len(extent), 0)[:, None] + counts
    bounds = np.where(places >= 0, np.take_along_axis(listed.T, places.clip(0), axis=0), extent)
    more_minor = extent[::-1].cumprod(axis=0)[::-1] / extent
    bounds = np.where(counts > 0, bounds, _DEFAULT_REGISTERS // more_minor)
    return np.minimum(np.floor(bounds).clip(1) * _units(view), _sizes(view))[np.argsort(view.order)]


@dataclass(frozen=True)
class Axis:
    size: int
    span: np.ndarray  # the elements in one tile
    loops: tuple[int, ...]  # the axes whose steps move the tile along this one

    @cached_property
    def steps(self) -> np.ndarray:
        return np.ceil(self.size / self.span)

    @cached_property
    def inside(self) -> np.ndarray:
        """The share of its tiles that does not overhang the edge."""
        return self.size / (self.steps * self.span)


def reach(outputs: np.ndarray, taps: np.ndarray, stride: int, dilation: int, base_dilation: int) -> np.ndarray:
    """The input elements that a row of outputs reads through a row of taps.

    >>> reach(np.array([4, 1]), np.array([3, 3]), stride=2, dilation=1, base_dilation=1).tolist()
    [9.0, 3.0]
    """
    return np.ceil(((outputs - 1) * max(stride, 1) + (taps - 1) * max(dilation, 1) + 1) / max(base_dilation, 1))


def _input_axes(convolution: Convolution, axes: dict[int, Axis]) -> dict[int, Axis]:
    """The part of a convolution's input that a tile of its output and a tile of its filter need."""
    roles, window = convolution.roles, convolution.window
    batch, features = axes[ANCHOR + roles.output_batch], axes[ANCHOR + roles.output_feature]
    depth = axes[FILTER + roles.kernel_input_feature]

    def grouped(axis: Axis, groups: int) -> tuple[np.ndarray, tuple[int, ...]]:
        """Each group of output features reads a part of its own."""
        if groups <= 1:
            return axis.span, axis.loops
        return axis.span * np.ceil(features.span * groups / features.size), axis.loops + features.loops

    needs = {
        roles.input_batch: grouped(batch, roles.batch_group_count),
        roles.input_feature: grouped(depth, roles.feature_group_count),
    }
    for place, dimension in enumerate(roles.input_spatial):
        outputs, taps = axes[ANCHOR + convolution.output_spatial[place]], axes[FILTER + roles.kernel_spatial[place]]
        spacing = window.stride[place], window.window_dilation[place], window.base_dilation[place]
        needs[dimension] = reach(outputs.span, taps.span, *spacing), outputs.loops + taps.loops
    shape = convolution.input.shape
    return {
        INPUT + dimension: Axis(shape[dimension], np.minimum(span, shape[dimension]), loops)
        for dimension, (span, loops) in needs.items()
    }


@dataclass(frozen=True)
class Tile:
    """One tensor's part in one iteration. Dimensions run from major to minor, and count vector registers."""

    view: View
    extent: np.ndarray  # (rank, 1): of the whole tensor
    bounds: np.ndarray  # (rank, configs): a mean, where tiles start within a register
    clipped: np.ndarray  # (rank, configs): the mean of the bounds once the tensor's edges have cut them
    count: np.ndarray  # of different tiles
    fetches: np.ndarray  # how often the loops move on to another tile

    @cached_property
    def registers(self) -> np.ndarray:
        return self.bounds.prod(axis=0)

    @cached_property
    def clipped_registers(self) -> np.ndarray:
        return self.clipped.prod(axis=0)

    @cached_property
    def run(self) -> np.ndarray:
        """The registers that lie in a row in memory: from the minor end up to the first dimension that is cut."""
        return np.where(self._in_run, self.bounds, 1).prod(axis=0)

    @cached_property
    def stride(self) -> np.ndarray:
        """The registers from the start of one run to the start of the next."""
        return np.where(self._in_run, self.extent, 1).prod(axis=0)

    @cached_property
    def _in_run(self) -> np.ndarray:
        in_run = np.ones(self.bounds.shape, dtype=bool)
        for place in reversed(range(len(in_run) - 1)):
            in_run[place] = in_run[place + 1] & (self.bounds[place + 1] == self.extent[place + 1])
        return in_run

    def register_bytes(self, element_bytes: int) -> int:
        """What one register's worth takes in memory. A tensor of few rows is stored in shorter tiles."""
        *major, minor = (self.view.shape[dimension] for dimension in self.view.order)
        elements = padded_rows(major[-1], element_bytes) * LANES if major else padded_lanes(minor)
        return min(elements, REGISTER) * element_bytes


@dataclass(frozen=True)
class Tiling:
    kernel: Kernel
    axes: dict[int, Axis]
    loops: tuple[int, ...]  # the axes that are stepped through, outermost first

    @classmethod
    def of(cls, kernel: Kernel, config_feat: np.ndarray) -> Self:
        def cut(view: View, first: int, listed: np.ndarray) -> dict[int, Axis]:
            spans = _spans(view, listed)
            return {first + place: Axis(view.shape[place], spans[place], (first + place,)) for place in view.order}

        axes = cut(kernel.anchor, ANCHOR, config_feat[:, OUTPUT_BOUNDS.values])
        if not (convolution := kernel.convolution):
            return cls(kernel, axes, tuple(axes))
        features = ANCHOR + convolution.roles.output_feature
        filter_features = FILTER + convolution.roles.kernel_output_feature
        axes |= cut(convolution.filter, FILTER, config_feat[:, KERNEL_BOUNDS.values])
        # Output features go outermost, so that a filter tile that holds all it contracts stays while rows go by.
        loops = (features, *(axis for axis in axes if axis not in (features, filter_features)))
        axes[filter_features] = axes[features]
        return cls(kernel, axes | _input_axes(convolution, axes), loops)

    @cached_property
    def output_tiles(self) -> np.ndarray:
        return np.prod([self.axes[loop].steps for loop in self.loops if loop < FILTER], axis=0)

    @cached_property
    def iterations(self) -> np.ndarray:
        """Each output tile takes one for every tile of the filter that it contracts."""
        return np.prod([self.axes[loop].steps for loop in self.loops], axis=0)

    @cached_property
    def tiles(self) -> dict[View, Tile]:
        return {view: self._tile(view) for view in dict.fromkeys([self.kernel.anchor, *self.kernel.views.values()])}

    def _tile(self, view: View) -> Tile:
        sizes, units = _sizes(view), _units(view)
        spans = sizes.repeat(len(self.iterations), axis=1)
        inside, pieces, moving = np.ones_like(spans), np.ones_like(spans), set[int]()
        for place, dimension in enumerate(view.order):
            for axis in map(self.axes.__getitem__, view.axes[dimension]):
                spans[place] = np.ceil(spans[place] * axis.span / axis.size)
                for loop in axis.loops:
                    inside[place] *= self.axes[loop].inside
                    pieces[place] *= self.axes[loop].steps
                    moving.add(loop)
        extent = np.ceil(sizes / units)
        spans[-2:] = _registers_touched(spans[-2:], units[-2:])
        bounds = np.minimum(spans, extent)
        clipped = np.maximum(bounds * inside, extent / pieces).clip(1, bounds)
        return Tile(view, extent, bounds, clipped, *self._visits(moving))

    def _visits(self, moving: set[int]) -> tuple[np.ndarray, np.ndarray]:
        """How many different tiles these loops step through, and how often the tile changes."""
        count, fetches = np.ones((2, len(self.iterations)))
        for loop in reversed(self.loops):
            steps = self.axes[loop].steps
            if loop in moving:
                count = count * steps
            # A tile stays in vector memory until a loop that moves it advances.
            fetches = np.where(count > 1, fetches * steps, 1)
        return count, fetches


def _registers_touched(spans: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The mean over tiles of this span laid end to end. The units are powers of two.

    >>> _registers_touched(np.array([2, 7, 8, 12]), np.array([8])).tolist()
    [1.0, 1.75, 1.0, 2.0]
    """
    whole = spans.astype(np.int64)
    return (spans + units - np.minimum(whole & -whole, units)) / units
