"""What the layout network is told of a site, by name, and the costs that it weighs.

A **site** is a configurable node or a product, and a **situation** is a site under one config.

To add an input, add it to one of the three tables here. Stored runs know their inputs by name, so they give a new one
no weight. Never rename one, or change what it means. Each must be finite, and should vary by about 1. For example:

    "rank": lambda program, flow: flow.tensors.rank[flow.site_nodes] / 4,

Use only what an npz holds, so that weights carry over to HLO, and never a config's position. The cache renews itself.
Judge the new input with `tpugraphs crossval layout:xla:default`. A run that has learned it needs it from then on.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from tpugraphs._base.arrays import signed_log
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import COLUMNS, CONTRACTED, OUTPUT, ROWS
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.sites import Situations
from tpugraphs.analytical.layout.tensors import MINOR, SECOND
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.graph.program import Program
from tpugraphs.nn.features.inputs import blocks_of, finite, names_of

# Costs that no physical term states grow from a small share of the site's own time, and of the program's. So it
# takes a steady push to make one matter, and what the network has not learned stays below the labels' noise.
_OWN_TIME, _ALL_SITES = 3e-5, 1e-5
# Of a pass over a tensor whose request is not used. Where the rules are wrong about that, the request costs a copy.
_UNUSED_REQUEST = 2e-4
# Forcing a layout from JAX seldom changes nothing, so there they start this many times larger.
_WHEN_OBEYED = 700


class SiteFeatures:
    """Some sites, each under a config. Arrays by tensor are (3, situations), and a layout is a cell.

    Sites share a state where `given` and the tables of `sites` say the same of them, so an input may read all those.
    """

    def __init__(self, pricing: Pricing, given: Situations) -> None:
        self.given, self.sites, self._pricing = given, pricing.sites, pricing
        self.asked = np.where(given.is_forced, given.forced, given.used)
        self.minor, self.second = MINOR[self.asked], SECOND[self.asked]
        self.written, self.own_best = self.sites.written[given.tensor], self.sites.own_best[given.tensor]
        # These are shares of the default's time. A term counts from its value under the default, so that where a
        # config changes nothing, no error can be made.
        self.terms = (pricing.changes(given).T / pricing.default_seconds).astype(np.float32)
        self.passes = (given.pass_seconds / pricing.default_seconds).astype(np.float32)
        self.matrix = given.mxu_seconds(self.own_best[OUTPUT], True) / pricing.default_seconds
        self.own_time = self.passes.sum(axis=0) + self.matrix.astype(np.float32)

    def log_padding(self, cells: np.ndarray) -> np.ndarray:
        return np.log(self.given.at(self.sites.padding, cells))

    @cached_property
    def costs(self) -> np.ndarray:
        """The shares of the default's time that the network weighs: float32 (situations, `COSTS`)."""
        free = _WHEN_OBEYED * self._leaves_the_default() if self.given.mandatory else np.ones(len(self.own_time))
        weighted = self.terms * self._pricing.weights[:, None]
        unused = free * _UNUSED_REQUEST * self.passes * self.given.differ(self.asked, self.given.used)
        costs = [weighted, free * _OWN_TIME * self.own_time, free * _ALL_SITES / len(self.sites), unused]
        return np.ascontiguousarray(np.vstack(costs, dtype=np.float32).T)

    def _leaves_the_default(self) -> np.ndarray:
        """A user's program takes exactly the physical model's time as written, and if forced as it would be anyway."""
        given = self.given
        moved = given.differ(given.default, self.asked) & given.is_forced
        return (moved | given.differ(given.default, given.arriving)).any(axis=0)


FREE_COSTS = ("own time", "program's time", "unused output", "unused input", "unused kernel")
COSTS = (*LAYOUT_TERMS, *FREE_COSTS)

_ROLES = np.array([ROWS, COLUMNS, CONTRACTED], dtype=np.int8)[:, None, None]
_DIMENSIONS = np.arange(MAX_RANK, dtype=np.int8)[:, None, None]


def _each(name: str, parts: Iterable[object]) -> tuple[str, ...]:
    return tuple(f"{name} {part}" for part in parts)


def _log_share(shares: np.ndarray) -> np.ndarray:
    return np.log(1 + shares * 1e6) / 6 - 1


_SIDES, _NUMBERS = ("rows", "columns", "contracted"), range(MAX_RANK)
Inputs = dict[str | tuple[str, ...], Callable[[SiteFeatures], np.ndarray]]

# For each of a site's three tensors, under a config: (3, situations).
OF_A_TENSOR: Inputs = {
    "forced": lambda it: it.given.is_forced,
    "lanes": lambda it: np.log(it.given.along(it.sites.sizes, it.minor) / LANES) / 4,
    "sublanes": lambda it: np.log(it.given.along(it.sites.sizes, it.second) / SUBLANES) / 4,
    "padding": lambda it: it.log_padding(it.asked) / 3,
    "needless padding": lambda it: (it.log_padding(it.asked) - it.log_padding(it.own_best)) / 2,
    _each("minor is", _SIDES): lambda it: it.given.along(it.sites.roles, it.minor) == _ROLES,
    _each("second is", _SIDES): lambda it: it.given.along(it.sites.roles, it.second) == _ROLES,
    _each("minor is", _NUMBERS): lambda it: it.given.along(it.sites.dimensions, it.minor) == _DIMENSIONS,
    _each("second is", _NUMBERS): lambda it: it.given.along(it.sites.dimensions, it.second) == _DIMENSIONS,
    "minor as written": lambda it: it.minor == MINOR[it.written],
    "as written": lambda it: it.asked == it.written,
    "as by default": lambda it: it.asked == it.given.default,
    "as it arrives": lambda it: it.asked == it.given.arriving,
    "as used": lambda it: it.asked == it.given.used,
    "arriving padding": lambda it: it.log_padding(it.given.arriving) / 3,
    _each("arriving minor is", _SIDES): lambda it: it.given.along(it.sites.roles, MINOR[it.given.arriving]) == _ROLES,
    "arrives usable": lambda it: it.given.at(it.sites.usable, it.given.arriving),
    "settled": lambda it: it.given.settled,
    "leads": lambda it: it.sites.leads[it.given.tensor],
    "time of a pass": lambda it: _log_share(it.passes),
    "ignored": lambda it: it.given.forced != it.given.accepted,
}
# For a site as a whole, under a config: (situations,).
OF_A_SITUATION: Inputs = {
    _each("share of", LAYOUT_TERMS): lambda it: signed_log(it.terms * 1e4) / 6,
    _each("own share of", LAYOUT_TERMS): lambda it: signed_log(it.terms / (it.own_time + 1e-12)).clip(-10, 10) / 2,
    "matrix time": lambda it: _log_share(it.matrix),
    "packs taps": lambda it: it.given.packs_taps,
}


def _loop_depth(program: Program, analysis: ProgramAnalysis) -> np.ndarray:
    """Beyond the loops that hold most of the work."""
    depth = analysis.nesting.depth[analysis.site_nodes]
    return depth - np.bincount(depth, analysis.matmuls.flops, 1).argmax()


# For a site whatever the config, from anything in the program: a value for each of the nodes `analysis.site_nodes`.
OF_A_SITE: dict[str, Callable[[Program, ProgramAnalysis], np.ndarray]] = {
    "loop depth": _loop_depth,
}


INPUTS = (
    *(f"{tensor}: {name}" for name in names_of(OF_A_TENSOR) for tensor in ("output", "input", "kernel")),
    *names_of(OF_A_SITUATION),
    *OF_A_SITE,
)


def site_facts(program: Program, analysis: ProgramAnalysis) -> np.ndarray:
    """The inputs that no config bears on: float32 (sites, `OF_A_SITE`)."""
    return np.concatenate(blocks_of(OF_A_SITE, analysis.site_nodes.shape, program, analysis), dtype=np.float32).T.copy()


def situation_inputs(seen: SiteFeatures, facts: np.ndarray) -> np.ndarray:
    """float32 (situations, `INPUTS`)."""
    given = seen.given
    blocks = blocks_of(OF_A_TENSOR, given.tensor.shape, seen) + blocks_of(OF_A_SITUATION, given.site.shape, seen)
    return finite(np.concatenate([*blocks, facts[given.site].T], dtype=np.float32), INPUTS).T
