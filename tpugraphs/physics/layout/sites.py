"""Pricing a config, from tables that were filled once for its program."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.padding import SUBLANES
from tpugraphs.physics.layout.products import INPUT, KERNEL, OUTPUT
from tpugraphs.physics.layout.tensors import CELLS, MINOR, SECOND, UNFORCED, arrangements

# How many of a region's tensors have a say in its layout. If none of them is forced, it takes its default.
LEADERS = 3


@dataclass(frozen=True)
class Term:
    """A kind of time that layouts bear on. `weight` is the share of it that is paid."""

    name: str
    weight: float = 1.0
    is_copy: bool = False


TERMS = (
    Term("padded traffic"),
    Term("copies of arguments and results", is_copy=True),
    Term("matrix unit"),
    Term("reshapes", is_copy=True),
    Term("copies of outputs", is_copy=True),
    Term("copies of operands", is_copy=True),
    # Where the autotuner's wish is overridden, the time of the copy that the compiler then mostly does not make.
    Term("overridden outputs", 1e-4),
    Term("overridden operands", 1e-4),
    Term("overridden reshapes", 0.05),
    # JAX forces a layout by a copy into it and out of it, which the compiler cancels most of the time.
    Term("detours of outputs", 0.2),
    Term("detours of inputs", 0.2),
    Term("detours of kernels", 0.2),
)
WEIGHTS = np.array([term.weight for term in TERMS])


@dataclass(frozen=True)
class Situations:
    """Some sites, each under some config. The other arrays are (3, situations): for output, input and kernel."""

    site: np.ndarray
    tensor: np.ndarray
    forced: np.ndarray  # a cell, or UNFORCED
    arriving: np.ndarray  # the layout of the tensor's region
    used: np.ndarray  # the layout in which the op has the tensor
    settled: np.ndarray  # whether a config, and not the default, gave the region its layout


@dataclass(frozen=True)
class Sites:
    """A site has three tensors, which are numbered through. Times are seconds in one run of the program."""

    fixed_seconds: np.ndarray  # one number
    obeyed: np.ndarray  # one flag: whether every forced layout is kept, even at the price of a copy

    region_traffic: np.ndarray  # (regions, 36)
    region_copies: np.ndarray  # (regions, 36), of its pinned tensors
    default: np.ndarray  # (regions,)
    leaders: np.ndarray  # (regions, LEADERS): tensors, or -1

    region: np.ndarray  # (tensors,)
    sizes: np.ndarray  # (tensors, 6)
    strides: np.ndarray  # (tensors, 6)
    roles: np.ndarray  # (tensors, 6)
    usable: np.ndarray  # (tensors, 36): the layouts that the op can work in
    own_best: np.ndarray  # (tensors,): the one of those that pads least
    written: np.ndarray  # (tensors,)
    padding: np.ndarray  # (tensors, 36)
    pass_seconds: np.ndarray  # (tensors,): to read or write it without padding, each time that the site runs

    matrix_seconds: np.ndarray  # (sites, 36), by the output's layout
    is_product: np.ndarray  # (sites,)

    def __len__(self) -> int:
        return len(self.is_product)

    @cached_property
    def leads(self) -> np.ndarray:
        """Whether each tensor is its region's first leader, to which the region's own time is charged."""
        return self.leaders[self.region, 0] == np.arange(len(self.region))

    @cached_property
    def default_terms(self) -> np.ndarray:
        """Each site's terms where nothing is forced."""
        return self.terms(self.situations_under(np.full((1, len(self), 3), UNFORCED)))

    @cached_property
    def default_seconds(self) -> float:
        """The program's time where nothing is forced."""
        alone = np.flatnonzero(self.leaders[:, 0] < 0)
        unled = sum(table[alone, self.default[alone]].sum() for table in (self.region_traffic, self.region_copies))
        return float(self.fixed_seconds[0] + unled + (self.default_terms @ WEIGHTS).sum())

    def leaders_of(self, site: np.ndarray) -> np.ndarray:
        """The tensors that decide what arrives at these sites: (LEADERS, 3, sites)."""
        return self.leaders.T.take(self.region[_tensors_of(site)], axis=1)

    def situations(self, site: np.ndarray, forced: np.ndarray, led: np.ndarray) -> Situations:
        """`forced` is what is forced on these sites' tensors, and `led` on their `leaders_of`."""
        tensor = _tensors_of(site)
        arriving = first_forced(led, self.default[self.region[tensor]])
        usable = self.usable.take(CELLS * tensor + arriving)
        used = np.where(usable, arriving, self.own_best[tensor])
        used = np.where((forced != UNFORCED) & (~usable | self.obeyed), forced, used)
        return Situations(site, tensor, forced, arriving, used, (led != UNFORCED).any(axis=0))

    def situations_under(self, forced: np.ndarray) -> Situations:
        """Every site under each of some configs, config by config, from cells of shape (configs, sites, 3)."""
        configs, site = np.divmod(np.arange(len(forced) * len(self)), max(len(self), 1))
        leaders = self.leaders_of(site)
        led = np.where(leaders < 0, UNFORCED, forced.take(3 * len(self) * configs + leaders))
        return self.situations(site, forced.reshape(-1, 3).T, led)

    def terms(self, given: Situations) -> np.ndarray:
        """The seconds of each of `TERMS`, before their weights: (situations, terms)."""
        tensor, is_product = given.tensor, self.is_product[given.site]
        in_region, leads = CELLS * self.region[tensor] + given.arriving, self.leads[tensor]
        one_pass, padding = self.pass_seconds[tensor], self.padding.take(CELLS * tensor + given.used)
        copies = self._copy_seconds(tensor, given.arriving, given.used)
        overridden = 2 * one_pass * ((given.forced != UNFORCED) & self.differ(tensor, given.used, given.forced))
        moves = ~is_product & ~self._same_tiles(tensor[:KERNEL], given.used[:KERNEL])
        seconds = [
            (self.region_traffic.take(in_region) * leads).sum(axis=0),
            (self.region_copies.take(in_region) * leads).sum(axis=0),
            self.matrix_seconds.take(CELLS * given.site + given.used[OUTPUT]),
            (padding * one_pass).sum(axis=0) * moves,
            copies[OUTPUT],
            copies[INPUT] + copies[KERNEL],
            overridden[OUTPUT] * is_product,
            (overridden[INPUT] + overridden[KERNEL]) * is_product,
            overridden.sum(axis=0) * ~is_product,
            *self._detours(given),
        ]
        return np.array(seconds).T

    def changes(self, given: Situations) -> np.ndarray:
        """The terms, less what they are where nothing is forced."""
        return self.terms(given) - self.default_terms[given.site]

    def differ(self, tensor: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Whether two cells store a tensor differently."""
        return self._stored_as.take(CELLS * tensor + one) != self._stored_as.take(CELLS * tensor + other)

    @cached_property
    def _stored_as(self) -> np.ndarray:
        return arrangements(self.sizes)

    def _detours(self, given: Situations) -> np.ndarray:
        """For each tensor that JAX forces, a copy between that layout and the one that it would have had."""
        if not self.obeyed[0]:
            return np.zeros(given.tensor.shape)
        default = self.default[self.region[given.tensor]]
        return self._copy_seconds(given.tensor, default, given.used) * (given.forced != UNFORCED)

    def _copy_seconds(self, tensor: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        passes = self.padding.take(CELLS * tensor + source) + self.padding.take(CELLS * tensor + target)
        return passes * self.pass_seconds[tensor] * self.differ(tensor, source, target)

    def _same_tiles(self, tensor: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Whether the two sides of a reshape are cut into the same tiles, so that it moves nothing."""
        minor, second = MAX_RANK * tensor + MINOR[cells], MAX_RANK * tensor + SECOND[cells]
        lanes, strides, rows = self.sizes.take(minor), self.strides.take(minor), self.sizes.take(second)
        same_lanes = (lanes[0] == lanes[1]) & ((strides[0] == strides[1]) | (lanes[0] == 1))
        return same_lanes & ((rows[0] == rows[1]) | (rows % SUBLANES == 0).all(axis=0))


def first_forced(wishes: np.ndarray, default: np.ndarray) -> np.ndarray:
    """A region takes the first layout that is forced on one of its leaders, or else its default."""
    for wish in wishes[::-1]:
        default = np.where(wish == UNFORCED, default, wish)
    return default


def _tensors_of(site: np.ndarray) -> np.ndarray:
    return 3 * site + np.arange(3)[:, None]
