"""The tables that are filled once for a program's sites, and what they say of a site under a config."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.arrays import row_keys
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.padding import SUBLANES
from tpugraphs.physics.layout.products import KERNEL
from tpugraphs.physics.layout.tensors import CELLS, MINOR, SECOND, UNFORCED, arrangements

# How many of a region's tensors have a say in its layout. If none of them is forced, it takes its default.
LEADERS = 3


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
    leads: np.ndarray  # (tensors,): whether it is its region's first leader, to which the region's time is charged
    padding: np.ndarray  # (tensors, 36)
    pass_seconds: np.ndarray  # (tensors,): to read or write it without padding, each time that the site runs
    matrix_seconds: np.ndarray  # (sites, 36), by the output's layout
    is_product: np.ndarray  # (sites,)

    def __len__(self) -> int:
        return len(self.is_product)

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
    obeyed: bool
    site: np.ndarray
    tensor: np.ndarray
    forced: np.ndarray  # a cell, or UNFORCED
    arriving: np.ndarray  # the layout of the tensor's region
    used: np.ndarray  # the layout in which the op has the tensor
    settled: np.ndarray  # whether a config, and not the default, gave the region its layout

    @classmethod
    def of(
        cls, sites: Sites, regions: RegionTables, obeyed: bool, site: np.ndarray, forced: np.ndarray, led: np.ndarray
    ) -> Self:
        """`forced` is what is forced on these sites' tensors, and `led` on their `leaders_of`."""
        tensor = _tensors_of(site)
        arriving = first_forced(led, sites.default[tensor])
        usable = sites.usable.take(CELLS * tensor + arriving)
        used = np.where(usable, arriving, sites.own_best[tensor])
        used = np.where((forced != UNFORCED) & (~usable | obeyed), forced, used)
        return cls(sites, regions, obeyed, site, tensor, forced, arriving, used, (led != UNFORCED).any(axis=0))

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

    def matrix_seconds(self, output: np.ndarray) -> np.ndarray:
        return self.sites.matrix_seconds.take(CELLS * self.site + output)

    @cached_property
    def _first_cell(self) -> np.ndarray:
        return CELLS * self.tensor

    @cached_property
    def is_product(self) -> np.ndarray:
        return self.sites.is_product[self.site]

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
        """The seconds that a copy would take, for each tensor whose forced layout is not used."""
        return 2 * self.pass_seconds * (self.is_forced & self.differ(self.used, self.forced))

    @cached_property
    def detours(self) -> np.ndarray:
        """For each tensor that JAX forces, a copy between that layout and the one that it would have had."""
        return self._copy_seconds(self.default) * self.is_forced if self.obeyed else np.zeros(self.tensor.shape)

    @property
    def reshape_seconds(self) -> np.ndarray:
        """A reshape moves nothing if its two sides are cut into the same tiles."""
        sites, minor = self.sites, MINOR[self.used]
        lanes, strides = self.along(sites.sizes, minor), self.along(sites.strides, minor)
        rows = self.along(sites.sizes, SECOND[self.used])[:KERNEL]
        same_lanes = (lanes[0] == lanes[1]) & ((strides[0] == strides[1]) | (lanes[0] == 1))
        same_tiles = same_lanes & ((rows[0] == rows[1]) | (rows % SUBLANES == 0).all(axis=0))
        return (self.at(sites.padding, self.used) * self.pass_seconds).sum(axis=0) * (~self.is_product & ~same_tiles)

    def _copy_seconds(self, source: np.ndarray) -> np.ndarray:
        passes = self.at(self.sites.padding, source) + self.at(self.sites.padding, self.used)
        return passes * self.pass_seconds * self.differ(source, self.used)


def first_forced(wishes: np.ndarray, default: np.ndarray) -> np.ndarray:
    """A region takes the first layout that is forced on one of its leaders, or else its default."""
    for wish in wishes[::-1]:
        default = np.where(wish == UNFORCED, default, wish)
    return default


def _tensors_of(site: np.ndarray) -> np.ndarray:
    return 3 * site + np.arange(3)[:, None]
