"""The tables that are filled once for a program's sites, and what they say of a site under a config."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from tpugraphs._base.arrays import row_keys
from tpugraphs.analytical.layout.matmuls import CONTRACTED, INPUT, KERNEL, OUTPUT, ROWS
from tpugraphs.analytical.layout.tensors import CELLS, MINOR, SECOND, UNFORCED, arrangements, lanes_of
from tpugraphs.analytical.mxu import layouts_allow_packing
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.padding import SUBLANES

# How many of a region's tensors have a say in its layout. If none of them is forced, it takes its default.
LEADERS = 3
# An overridden hint is a risk if it would pad its tensor over this many times as much as the layout that is used.
_RISKY_PADDING = 8


@dataclass(frozen=True)
class RegionTables:
    of_tensor: np.ndarray
    traffic: np.ndarray  # (regions, 36)
    copies: np.ndarray  # (regions, 36), of its pinned tensors
    default: np.ndarray  # (regions,)
    leaders: np.ndarray  # (regions, LEADERS): tensors, or -1

    def leaders_of(self, site: np.ndarray) -> np.ndarray:
        """The tensors that decide what arrives at these sites: (LEADERS, 3, sites)."""
        return self.leaders.T.take(self.of_tensor[_tensors_of(site)], axis=1)


@dataclass(frozen=True)
class Sites:
    """A site has three tensors, which are numbered through. Times are seconds in one run of the program."""

    sizes: np.ndarray  # (tensors, 6)
    strides: np.ndarray  # (tensors, 6)
    dimensions: np.ndarray  # (tensors, 6): its own number for each dimension of its region
    roles: np.ndarray  # (tensors, 6)
    usable: np.ndarray  # (tensors, 36): the layouts that the op can work in
    own_best: np.ndarray  # (tensors,): the one of those that pads least
    written: np.ndarray  # (tensors,)
    default: np.ndarray  # (tensors,): its region's
    pinned: np.ndarray  # (tensors,): the layout in which it arrives whatever its region's, or UNFORCED
    always_applies: np.ndarray  # (tensors,): whether an accepted request holds even if the op can use what arrives
    leads: np.ndarray  # (tensors,): whether it is its region's first leader, to which the region's time is charged
    padding: np.ndarray  # (tensors, 36)
    pass_seconds: np.ndarray  # (tensors,): to read or write it without padding, each time that the site runs
    launch_seconds: np.ndarray  # (tensors,): to start a copy of it, likewise
    vector_seconds: np.ndarray  # (tensors,): of a depthwise convolution that works in its layout, without padding
    mxu_seconds: np.ndarray  # (sites, 2, 36): without and with packed taps, by the output's layout
    is_matmul: np.ndarray  # (sites,)

    def __len__(self) -> int:
        return len(self.is_matmul)

    def keys(self) -> np.ndarray:
        """Two sites have one key if every table says the same of them."""
        return row_keys(*(getattr(self, table.name).reshape(len(self), -1) for table in fields(self)))

    @cached_property
    def stored_as(self) -> np.ndarray:
        return arrangements(self.sizes)


@dataclass(frozen=True)
class Situations:
    """Some sites, each under some config. Arrays by tensor are (3, situations): for output, input and kernel."""

    sites: Sites
    regions: RegionTables
    mandatory: bool
    site: np.ndarray
    tensor: np.ndarray
    forced: np.ndarray  # a cell, or UNFORCED
    accepted: np.ndarray  # the same, but UNFORCED where the compiler ignores the request
    arriving: np.ndarray  # the layout of the tensor's region, or that of a pinned operand
    used: np.ndarray  # the layout in which the op has the tensor
    settled: np.ndarray  # whether a config, and not the default, gave the region its layout

    # A copy that keeps the lane dimension only moves whole rows, and takes this share of the time of a transpose.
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
        led: np.ndarray,
    ) -> Self:
        """Resolve the layouts in which some sites get and use their tensors.

        Args:
            sites: The program's tables by site.
            regions: Its tables by region.
            mandatory: Whether requests are mandatory.
            site: (situations,) the sites.
            forced: (3, situations) the requests on their tensors.
            accepted: (3, situations) those of them that the compiler accepts.
            led: (LEADERS, 3, situations) the accepted requests on their `leaders_of`.
        """
        tensor = _tensors_of(site)
        pinned = sites.pinned[tensor]
        arriving = np.where(pinned == UNFORCED, first_forced(led, sites.default[tensor]), pinned)
        usable = sites.usable.take(CELLS * tensor + arriving)
        applies = (accepted != UNFORCED) & (~usable | sites.always_applies[tensor])
        used = np.where(applies, accepted, np.where(usable, arriving, sites.own_best[tensor]))
        settled = (led != UNFORCED).any(axis=0)
        return cls(sites, regions, mandatory, site, tensor, forced, accepted, arriving, used, settled)

    def at(self, table: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """What a table of (tensors, 36) says of each tensor in these layouts."""
        return table.take(self._first_cell + cells)

    def along(self, table: np.ndarray, dimension: np.ndarray) -> np.ndarray:
        """What a table of (tensors, 6) says of these dimensions of each tensor."""
        return table.take(MAX_RANK * self.tensor + dimension)

    def differ(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Whether two cells store each tensor differently."""
        return self.at(self.sites.stored_as, one) != self.at(self.sites.stored_as, other)

    def charged(self, table: np.ndarray) -> np.ndarray:
        """From a table of (regions, 36), the sum over the regions that each site leads."""
        cells = CELLS * self.regions.of_tensor[self.tensor] + self.arriving
        return (table.take(cells) * self.sites.leads[self.tensor]).sum(axis=0)

    def mxu_seconds(self, output: np.ndarray, packed: np.ndarray | bool) -> np.ndarray:
        """Each site's time on the MXU.

        Args:
            output: (situations,) the layouts of the outputs.
            packed: Whether a convolution's taps are packed.
        """
        return self.sites.mxu_seconds.take(CELLS * (2 * self.site + packed) + output)

    @property
    def packs_taps(self) -> np.ndarray:
        """Whether the layouts that are used let a convolution pack its taps."""
        in_lanes = self.along(self.sites.roles, MINOR[self.used])
        is_depth = in_lanes == CONTRACTED
        return layouts_allow_packing(in_lanes[OUTPUT] == ROWS, is_depth[INPUT], is_depth[KERNEL])

    @property
    def vector_seconds(self) -> np.ndarray:
        """The time of each depthwise convolution. It works through the padding too."""
        return (self.sites.vector_seconds[self.tensor] * self._used_padding).sum(axis=0)

    @cached_property
    def _used_padding(self) -> np.ndarray:
        return self.at(self.sites.padding, self.used)

    @cached_property
    def _first_cell(self) -> np.ndarray:
        return CELLS * self.tensor

    @cached_property
    def is_matmul(self) -> np.ndarray:
        return self.sites.is_matmul[self.site]

    @cached_property
    def is_forced(self) -> np.ndarray:
        return self.forced != UNFORCED

    @cached_property
    def default(self) -> np.ndarray:
        return self.sites.default[self.tensor]

    @cached_property
    def pass_seconds(self) -> np.ndarray:
        return self.sites.pass_seconds[self.tensor]

    @cached_property
    def copies(self) -> np.ndarray:
        """The seconds to copy each tensor between the layout that arrives and the one that is used."""
        return self._copy_seconds(self.arriving)

    @cached_property
    def overridden(self) -> np.ndarray:
        """For each tensor whose hint is not used and would pad it badly, the seconds of a pass in that layout."""
        padding = self.at(self.sites.padding, self.forced.clip(0))
        return padding * self.pass_seconds * (self.is_forced & (padding > _RISKY_PADDING * self._used_padding))

    @cached_property
    def detours(self) -> np.ndarray:
        """For each tensor that JAX forces, a copy between that layout and the one that it would have had."""
        if not self.mandatory:
            return np.zeros(self.tensor.shape)
        return self._copy_seconds(self.default) * (self.accepted != UNFORCED)

    @property
    def reshape_seconds(self) -> np.ndarray:
        """A reshape moves nothing if its two sides are cut into the same tiles."""
        sites, minor = self.sites, MINOR[self.used]
        keeps_lanes = same_lanes(self.along(sites.sizes, minor), self.along(sites.strides, minor))
        rows = self.along(sites.sizes, SECOND[self.used])[:KERNEL]
        keeps_tiles = keeps_lanes & ((rows[0] == rows[1]) | (rows % SUBLANES == 0).all(axis=0))
        moving = (self._used_padding * self.pass_seconds).sum(axis=0) * np.where(keeps_lanes, self.same_lanes_share, 1)
        launching = sites.launch_seconds[self.tensor[:KERNEL]].min(axis=0)
        return (moving + launching) * (~self.is_matmul & ~keeps_tiles)

    def _copy_seconds(self, source: np.ndarray) -> np.ndarray:
        before = self.at(self.sites.stored_as, source)
        after = self.at(self.sites.stored_as, self.used)
        passes = self.at(self.sites.padding, source) + self._used_padding
        moving = passes * self.pass_seconds * np.where(lanes_of(before) == lanes_of(after), self.same_lanes_share, 1)
        return (moving + self.sites.launch_seconds[self.tensor]) * (before != after)


def same_lanes(sizes: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """Whether the two sides of a reshape have the same elements along the lanes.

    Args:
        sizes: Of the most minor dimension. Row 0 is for the outputs, and row 1 for the inputs.
        strides: Its step in row-major order, likewise.
    """
    return (sizes[OUTPUT] == sizes[INPUT]) & ((strides[OUTPUT] == strides[INPUT]) | (sizes[OUTPUT] == 1))


def first_forced(wishes: np.ndarray, default: np.ndarray) -> np.ndarray:
    """A region takes the first layout that is forced on one of its leaders, or else its default."""
    for wish in wishes[::-1]:
        default = np.where(wish == UNFORCED, default, wish)
    return default


def _tensors_of(site: np.ndarray) -> np.ndarray:
    return 3 * site + np.arange(3)[:, None]
