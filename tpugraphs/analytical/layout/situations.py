"""The layouts that a site receives and uses under a config, and what they cost."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from tpugraphs.analytical.layout.matmuls import CONTRACTED, INPUT, KERNEL, OUTPUT, ROWS
from tpugraphs.analytical.layout.site_tables import RegionTables, Sites, tensors_of_sites
from tpugraphs.analytical.layout.tensors import CELLS, MINOR, SECOND, UNFORCED, lane_keys
from tpugraphs.analytical.mxu import layouts_allow_packing
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.padding import SUBLANES

# An overridden hint is a risk if it would pad its tensor over this many times as much as the layout that is used.
_RISKY_PADDING = 8


@dataclass(frozen=True)
class Situations:
    """A batch of situations. A **situation** is one site under one config.

    Arrays by tensor have the shape (3, situations), with rows for the output, the input and the kernel. A layout is a
    cell of the tensor's region. All times are seconds in one execution of the program.

    Attributes:
        sites: The tables of all the program's sites.
        regions: The tables of all its regions.
        mandatory: Whether forced layouts are mandatory, and not hints.
        site: (situations,) site numbers.
        tensor: (3, situations) numbers of the sites' tensors.
        forced: (3, situations) layout that the config forces, or `UNFORCED`.
        accepted: (3, situations) the same as `forced`, but `UNFORCED` where the compiler ignores it.
        arriving: (3, situations) layout of the tensor's region, or that of a pinned operand.
        used: (3, situations) layout in which the op works on the tensor.
        region_is_forced: (3, situations) whether the config, and not the default, gave the region its layout. The
            network's input for this is stored under the name "settled".
        same_lanes_share: The time of a copy that keeps the lane dimension, as a share of that of a transpose. Such a
            copy only moves whole rows.
    """

    sites: Sites
    regions: RegionTables
    mandatory: bool
    site: np.ndarray
    tensor: np.ndarray
    forced: np.ndarray
    accepted: np.ndarray
    arriving: np.ndarray
    used: np.ndarray
    region_is_forced: np.ndarray

    same_lanes_share: ClassVar[float] = 0.75

    @classmethod
    def of(
        cls,
        sites: Sites,
        regions: RegionTables,
        mandatory: bool,
        site: np.ndarray,
        forced: np.ndarray,
        accepted: np.ndarray,
        leader_cells: np.ndarray,
    ) -> Self:
        """Resolve the layouts in which some sites receive and use their tensors.

        Args:
            sites: The tables of all the program's sites.
            regions: The tables of all its regions.
            mandatory: Whether forced layouts are mandatory, and not hints.
            site: (situations,) site numbers, which may repeat.
            forced: (3, situations) layouts that are forced on their tensors, or `UNFORCED`.
            accepted: (3, situations) those of them that the compiler accepts.
            leader_cells: (MAX_LEADERS, 3, situations) accepted layouts of the tensors `regions.leaders_of(site)`.

        Returns:
            One situation for each entry of `site`.
        """
        tensor = tensors_of_sites(site)
        pinned = sites.pinned[tensor]
        region_cell = first_forced(leader_cells, sites.default[tensor])
        arriving = np.where(pinned == UNFORCED, region_cell, pinned)

        # A matmul that can use the layout that arrives overrides a hint.
        is_usable = sites.usable.take(CELLS * tensor + arriving)
        applies = (accepted != UNFORCED) & (~is_usable | sites.always_applies[tensor])
        used_if_unforced = np.where(is_usable, arriving, sites.best_usable[tensor])
        used = np.where(applies, accepted, used_if_unforced)

        has_forced_leader = (leader_cells != UNFORCED).any(axis=0)
        return cls(sites, regions, mandatory, site, tensor, forced, accepted, arriving, used, has_forced_leader)

    @cached_property
    def is_matmul(self) -> np.ndarray:
        """(situations,) whether the site is a dot or a convolution, and not a reshape."""
        return self.sites.is_matmul[self.site]

    @cached_property
    def is_forced(self) -> np.ndarray:
        """(3, situations) whether the config forces a layout on the tensor."""
        return self.forced != UNFORCED

    @cached_property
    def default(self) -> np.ndarray:
        """(3, situations) layout of the tensor's region when nothing is forced."""
        return self.sites.default[self.tensor]

    @cached_property
    def pass_seconds(self) -> np.ndarray:
        """(3, situations) time to read or write the tensor without padding, once each time that the site runs."""
        return self.sites.pass_seconds[self.tensor]

    @property
    def packs_taps(self) -> np.ndarray:
        """(situations,) whether the layouts that are used let a convolution pack its taps."""
        role_in_lanes = self.along(self.sites.roles, MINOR[self.used])
        depth_in_lanes = role_in_lanes == CONTRACTED
        return layouts_allow_packing(role_in_lanes[OUTPUT] == ROWS, depth_in_lanes[INPUT], depth_in_lanes[KERNEL])

    def at(self, table: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Look up each tensor's value in one layout.

        Args:
            table: (tensors, 36) table of all sites, such as `sites.padding`.
            cells: (3, situations) layouts, none of which is `UNFORCED`.

        Returns:
            (3, situations) values.
        """
        return table.take(self._row_starts + cells)

    def along(self, table: np.ndarray, dimension: np.ndarray) -> np.ndarray:
        """Look up each tensor's value for one dimension.

        Args:
            table: (tensors, 6) table of all sites, such as `sites.sizes`.
            dimension: (3, situations) dimensions of the tensors' regions.

        Returns:
            (3, situations) values.
        """
        return table.take(MAX_RANK * self.tensor + dimension)

    def differ(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Mark the tensors that two layouts store differently, so that a copy is needed between them.

        Args:
            one: (3, situations) layouts.
            other: (3, situations) layouts to compare them with.

        Returns:
            (3, situations) mask.
        """
        return self.at(self.sites.stored_as, one) != self.at(self.sites.stored_as, other)

    def region_seconds(self, table: np.ndarray) -> np.ndarray:
        """Charge each region's time to the site of its first leader, so that it is counted once.

        Args:
            table: (regions, 36) seconds of each region in each layout, such as `regions.traffic`.

        Returns:
            (situations,) seconds of the regions that each site leads, in the layouts that they have.
        """
        entries = CELLS * self.regions.of_tensor[self.tensor] + self.arriving
        return (table.take(entries) * self.sites.leads[self.tensor]).sum(axis=0)

    def mxu_seconds(self, output: np.ndarray, packed: np.ndarray | bool) -> np.ndarray:
        """Return each site's time on the MXU.

        Args:
            output: (situations,) layouts of the outputs.
            packed: Whether a convolution's taps are packed: one flag, or (situations,) flags.

        Returns:
            (situations,) seconds.
        """
        return self.sites.mxu_seconds.take(CELLS * (2 * self.site + packed) + output)

    @property
    def vpu_seconds(self) -> np.ndarray:
        """(situations,) time of a depthwise convolution, which works through the padding too."""
        return (self.sites.vpu_seconds[self.tensor] * self._used_padding).sum(axis=0)

    @cached_property
    def copies(self) -> np.ndarray:
        """(3, situations) time to copy each tensor between the layout that arrives and the one that is used."""
        return self._copy_seconds(self.arriving)

    @cached_property
    def overridden(self) -> np.ndarray:
        """(3, situations) time of a pass in the hinted layout, where that is not used and would pad badly."""
        forced_padding = self.at(self.sites.padding, self.forced.clip(0))
        is_risky = self.is_forced & (forced_padding > _RISKY_PADDING * self._used_padding)
        return forced_padding * self.pass_seconds * is_risky

    @cached_property
    def detours(self) -> np.ndarray:
        """(3, situations) time to copy each tensor between its mandatory layout and its default. Hints have none."""
        if not self.mandatory:
            return np.zeros(self.tensor.shape)
        return self._copy_seconds(self.default) * (self.accepted != UNFORCED)

    @property
    def reshape_seconds(self) -> np.ndarray:
        """(situations,) time of a reshape, which moves nothing if its two sides are cut into the same tiles."""
        sites = self.sites
        minor = MINOR[self.used]
        keeps_lanes = reshape_keeps_lanes(self.along(sites.sizes, minor), self.along(sites.strides, minor))
        rows = self.along(sites.sizes, SECOND[self.used])[:KERNEL]
        keeps_sublanes = (rows[OUTPUT] == rows[INPUT]) | (rows % SUBLANES == 0).all(axis=0)
        moves_data = ~self.is_matmul & ~(keeps_lanes & keeps_sublanes)

        transpose_seconds = (self._used_padding * self.pass_seconds).sum(axis=0)
        move_seconds = transpose_seconds * np.where(keeps_lanes, self.same_lanes_share, 1)
        launch_seconds = sites.launch_seconds[self.tensor[:KERNEL]].min(axis=0)
        return (move_seconds + launch_seconds) * moves_data

    @cached_property
    def _used_padding(self) -> np.ndarray:
        return self.at(self.sites.padding, self.used)

    @cached_property
    def _row_starts(self) -> np.ndarray:
        """Where each tensor's row starts in a flattened table of (tensors, 36)."""
        return CELLS * self.tensor

    def _copy_seconds(self, source: np.ndarray) -> np.ndarray:
        """Return the time to copy each tensor between these layouts and those that are used."""
        source_key = self.at(self.sites.stored_as, source)
        used_key = self.at(self.sites.stored_as, self.used)
        keeps_lanes = lane_keys(source_key) == lane_keys(used_key)
        passes = self.at(self.sites.padding, source) + self._used_padding
        move_seconds = passes * self.pass_seconds * np.where(keeps_lanes, self.same_lanes_share, 1)
        return (move_seconds + self.sites.launch_seconds[self.tensor]) * (source_key != used_key)


def reshape_keeps_lanes(sizes: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """Mark the reshapes whose two sides have the same elements along the lanes.

    Args:
        sizes: (2 or 3, reshapes) size of the most minor dimension. Row 0 is for the outputs, and row 1 for the inputs.
        strides: The step of that dimension in row-major order, in an array of the same shape.

    Returns:
        (reshapes,) mask.
    """
    return (sizes[OUTPUT] == sizes[INPUT]) & ((strides[OUTPUT] == strides[INPUT]) | (sizes[OUTPUT] == 1))


def first_forced(leader_cells: np.ndarray, default: np.ndarray) -> np.ndarray:
    """Return each region's layout: the first that is forced on one of its leaders, or else its default.

    Args:
        leader_cells: (leaders, ...) accepted cell of each leader in order of precedence, or `UNFORCED`.
        default: (...) cell of each region when nothing is forced.

    Returns:
        Cells in the shape of `default`.

    Example:
        >>> first_forced(np.array([[UNFORCED, UNFORCED, 8], [UNFORCED, 1, 1]]), np.array([6, 6, 6])).tolist()
        [6, 1, 8]
    """
    cells = default
    for leader_cell in leader_cells[::-1]:
        cells = np.where(leader_cell == UNFORCED, cells, leader_cell)
    return cells
