"""The named inputs that the layout network gets for each site, and the costs that it weighs.

A site is defined in `analytical/layout/analysis.py`, and a **situation** is a site under one config.

To add an input, add an entry to one of the three tables here: `TENSOR_INPUTS`, `SITUATION_INPUTS` or `STATIC_INPUTS`.
For example, in the last::

    "rank": lambda program, analysis: analysis.tensors.rank[analysis.site_nodes] / 4,

- Stored runs know their inputs by name, and give a new one no weight. So never rename an input or change its meaning.
  A run that has learned the new input needs it from then on.
- An input must be finite, and should vary by about 1.
- Use only what an npz holds, so that weights carry over to HLO, and never use a config's position.
- The feature cache is rebuilt by itself. Evaluate the new input with `tpugraphs crossval layout:xla:default`.

`tile.py` has the tile network's tables, and computes them with the functions at the top of this file.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tpugraphs._base.arrays import signed_log
from tpugraphs._base.errors import InputError
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.matmuls import COLUMNS, CONTRACTED, OUTPUT, ROWS
from tpugraphs.analytical.layout.pricing import Pricing
from tpugraphs.analytical.layout.situations import Situations
from tpugraphs.analytical.layout.tensors import MINOR, SECOND
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.layouts import TENSORS
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.graph.program import Program

# Functions by the name of the input that they compute. A key may also be a tuple of names, whose function then returns
# all of them at once, along an extra first axis.
InputTable = Mapping[Any, Callable[..., np.ndarray]]


def compute_inputs(table: InputTable, shape: tuple[int, ...], *arguments: Any) -> list[np.ndarray]:
    """Call each function of a table of inputs, and check the shape of what it returns.

    Args:
        table: The functions, by name.
        shape: The shape that one input must have. Its last axis runs over the sites, situations or configs.
        *arguments: What each function is called with.

    Returns:
        An array of shape (rows, `shape[-1]`) for each entry, in which all axes but the last are flattened.

    Raises:
        ValueError: If an entry has the wrong shape. The message names it.

    Example:
        >>> table = {"a": np.zeros, ("b", "c"): lambda size: np.ones((2, size))}
        >>> [rows.shape for rows in compute_inputs(table, (5,), 5)]
        [(1, 5), (2, 5)]
    """
    results = []
    for key, function in table.items():
        values = np.asarray(function(*arguments))
        expected = shape if isinstance(key, str) else (len(key), *shape)
        if values.shape != expected:
            raise ValueError(f"the input {key!r} has the shape {values.shape}, and its table needs {expected}")
        results.append(values.reshape(math.prod(expected[:-1]), shape[-1]))
    return results


def check_finite(rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Refuse inputs that are not finite, as even a weight of zero would not keep a NaN out of the scores.

    Args:
        rows: (inputs, any) the values, in the type that the network gets.
        names: The name of each row.

    Returns:
        `rows`, unchanged.

    Raises:
        InputError: If a value is NaN or infinite. The message names its input.
    """
    is_finite = np.isfinite(rows).all(axis=1)
    if not is_finite.all():
        raise InputError(f"the input {names[is_finite.argmin()]!r} holds NaN, or is too large for {rows.dtype}")
    return rows


# The **free costs** are those that no term of the analytical model states. Each starts from a small share of some time.
# So it takes a steady gradient to make one matter, and what the network has not learned stays below the labels' noise.
_SHARE_OF_SITE_TIME = 3e-5
_SHARE_OF_PROGRAM_TIME = 1e-5  # for all sites together
# The share of a pass over a tensor whose forced layout is not used. If the rules are wrong about that, it costs a copy.
_SHARE_OF_UNUSED_PASS = 2e-4
# A mandatory layout seldom changes nothing, so its free costs start this many times larger.
_MANDATORY_FACTOR = 700

# The columns of `SiteFeatures.costs`. Runs store these names. "own time" is `SiteFeatures.site_time`.
FREE_COSTS = ("own time", "program's time", "unused output", "unused input", "unused kernel")
COSTS = (*LAYOUT_TERMS, *FREE_COSTS)


class SiteFeatures:
    """What the functions in the tables of inputs read: some sites, each under one config.

    An array by tensor is (3, situations), for the output, the input and the kernel. A layout is a cell, which encodes
    its two most minor dimensions. Times are shares of the program's time under the default config.

    Sites share a state if `resolved` and the tables of `sites` say the same of them, so an input may read all of those.

    Args:
        pricing: The analytical model's tables for the program.
        resolved: The situations, with the layouts that the analytical model has resolved for their tensors.

    Attributes:
        sites: The analytical model's tables by site and by tensor.
        requested: By tensor, the layout that the config forces, or else the one that the op uses.
        minor: By tensor, the most minor dimension of `requested`.
        second: By tensor, its second most minor dimension.
        written: By tensor, the layout that is written in the program.
        least_padded: By tensor, the layout that pads least, of those that the op can work in.
        terms: (terms, situations) the analytical model's terms, before their weights.
        pass_time: By tensor, the time to read or write it without padding.
        mxu_time: (situations,) the time on the MXU, with the output's least padded layout and with packed taps.
        site_time: (situations,) the sum of those passes and `mxu_time`.
    """

    def __init__(self, pricing: Pricing, resolved: Situations) -> None:
        self._pricing = pricing
        self.resolved = resolved
        self.sites = pricing.sites

        self.requested = np.where(resolved.is_forced, resolved.forced, resolved.used)
        self.minor = MINOR[self.requested]
        self.second = SECOND[self.requested]
        self.written = self.sites.written[resolved.tensor]
        self.least_padded = self.sites.best_usable[resolved.tensor]

        # A term counts from its value under the default, so the network cannot err where a config changes nothing.
        self.terms = (pricing.changes(resolved).T / pricing.default_seconds).astype(np.float32)
        self.pass_time = (resolved.pass_seconds / pricing.default_seconds).astype(np.float32)
        self.mxu_time = resolved.mxu_seconds(self.least_padded[OUTPUT], True) / pricing.default_seconds
        self.site_time = self.pass_time.sum(axis=0) + self.mxu_time.astype(np.float32)

    def log_padding(self, cells: np.ndarray) -> np.ndarray:
        """Look up how much some layouts pad each tensor.

        Args:
            cells: (3, situations) a layout for each tensor.

        Returns:
            (3, situations) the log of the bytes stored per byte of data.
        """
        return np.log(self.resolved.at(self.sites.padding, cells))

    def log_size(self, dimension: np.ndarray, unit: int) -> np.ndarray:
        """Look up the size of one dimension of each tensor.

        Args:
            dimension: (3, situations) such as `minor`.
            unit: What to measure the size in, such as `LANES`.

        Returns:
            (3, situations) the log of the size over `unit`.
        """
        return np.log(self.resolved.along(self.sites.sizes, dimension) / unit)

    def one_hot_role(self, dimension: np.ndarray) -> np.ndarray:
        """Encode the role that one dimension of each tensor has in its matmul.

        Args:
            dimension: (3, situations) such as `minor`.

        Returns:
            bool (3 roles, 3, situations): whether it is among the rows, the columns or the contracted dimensions.
        """
        return self.resolved.along(self.sites.roles, dimension) == _ROLES

    def one_hot_dimension(self, dimension: np.ndarray) -> np.ndarray:
        """Encode one dimension of each tensor by its position in that tensor's shape.

        Args:
            dimension: (3, situations) such as `minor`, which is numbered as in the tensor's region.

        Returns:
            bool (6, 3, situations).
        """
        return self.resolved.along(self.sites.dimensions, dimension) == _DIMENSIONS

    @cached_property
    def costs(self) -> np.ndarray:
        """The costs that the network weighs, as float32 (situations, `COSTS`) shares of the default config's time."""
        if self.resolved.mandatory:
            scale = _MANDATORY_FACTOR * self._differs_from_default()
        else:
            scale = np.ones(len(self.site_time))
        is_unused = self.resolved.differ(self.requested, self.resolved.used)
        costs = [
            self.terms * self._pricing.weights[:, None],
            scale * _SHARE_OF_SITE_TIME * self.site_time,
            scale * _SHARE_OF_PROGRAM_TIME / len(self.sites),
            scale * _SHARE_OF_UNUSED_PASS * self.pass_time * is_unused,
        ]
        return np.ascontiguousarray(np.vstack(costs, dtype=np.float32).T)

    def _differs_from_default(self) -> np.ndarray:
        """Return whether any tensor of each situation is forced into, or arrives in, a layout that is not its default.

        Only then does a site with mandatory layouts have free costs. So a user's program takes exactly the analytical
        model's time as it is written, and also if it is forced into the layouts that it would have anyway.
        """
        resolved = self.resolved
        is_forced_away = resolved.is_forced & resolved.differ(resolved.default, self.requested)
        arrives_changed = resolved.differ(resolved.default, resolved.arriving)
        return (is_forced_away | arrives_changed).any(axis=0)


_ROLES = np.array([ROWS, COLUMNS, CONTRACTED], dtype=np.int8)[:, None, None]
_ROLE_NAMES = ("rows", "columns", "contracted")
_DIMENSIONS = np.arange(MAX_RANK, dtype=np.int8)[:, None, None]


def _name_group(prefix: str, suffixes: Iterable[object]) -> tuple[str, ...]:
    """Return the key of an entry that computes several inputs, such as ("minor is 0", "minor is 1", ...)."""
    return tuple(f"{prefix} {suffix}" for suffix in suffixes)


def _log_share(shares: np.ndarray) -> np.ndarray:
    """Map shares of the program's time, from a millionth up, to about -1 to 1."""
    return np.log(1 + shares * 1e6) / 6 - 1


def _share_of_site(site: SiteFeatures) -> np.ndarray:
    """Return each term relative to the site's time, where `terms` is relative to the program's."""
    return signed_log(site.terms / (site.site_time + 1e-12)).clip(-10, 10) / 2


def _loop_depth(program: Program, analysis: ProgramAnalysis) -> np.ndarray:
    """Return how many loops each site lies in, minus that number for the depth that has the most FLOPs."""
    depth = analysis.nesting.depth[analysis.site_nodes]
    flops_by_depth = np.bincount(depth, analysis.matmuls.flops, minlength=1)
    return depth - flops_by_depth.argmax()


Inputs = dict[str | tuple[str, ...], Callable[[SiteFeatures], np.ndarray]]

# Inputs of each of a site's three tensors under a config. Each is (3, situations).
TENSOR_INPUTS: Inputs = {
    "forced": lambda site: site.resolved.is_forced,
    # The requested layout: its two minor sizes, its padding, and which dimensions those two are.
    "lanes": lambda site: site.log_size(site.minor, LANES) / 4,
    "sublanes": lambda site: site.log_size(site.second, SUBLANES) / 4,
    "padding": lambda site: site.log_padding(site.requested) / 3,
    "needless padding": lambda site: (site.log_padding(site.requested) - site.log_padding(site.least_padded)) / 2,
    _name_group("minor is", _ROLE_NAMES): lambda site: site.one_hot_role(site.minor),
    _name_group("second is", _ROLE_NAMES): lambda site: site.one_hot_role(site.second),
    _name_group("minor is", range(MAX_RANK)): lambda site: site.one_hot_dimension(site.minor),
    _name_group("second is", range(MAX_RANK)): lambda site: site.one_hot_dimension(site.second),
    # Whether it equals the tensor's other layouts.
    "minor as written": lambda site: site.minor == MINOR[site.written],
    "as written": lambda site: site.requested == site.written,
    "as by default": lambda site: site.requested == site.resolved.default,
    "as it arrives": lambda site: site.requested == site.resolved.arriving,
    "as used": lambda site: site.requested == site.resolved.used,
    # The layout in which the tensor arrives from its region, and whether the op can work in that.
    "arriving padding": lambda site: site.log_padding(site.resolved.arriving) / 3,
    _name_group("arriving minor is", _ROLE_NAMES): lambda site: site.one_hot_role(MINOR[site.resolved.arriving]),
    "arrives usable": lambda site: site.resolved.at(site.sites.usable, site.resolved.arriving),
    # Whether a config, and not the default, gave the region its layout.
    "settled": lambda site: site.resolved.region_is_forced,
    # Whether the region's time is charged to this tensor.
    "leads": lambda site: site.sites.leads[site.resolved.tensor],
    "time of a pass": lambda site: _log_share(site.pass_time),
    # Whether the compiler ignores the forced layout.
    "ignored": lambda site: site.resolved.forced != site.resolved.accepted,
}

# Inputs of a site as a whole under a config. Each is (situations,).
SITUATION_INPUTS: Inputs = {
    # Each term, relative to the program's time and then to the site's.
    _name_group("share of", LAYOUT_TERMS): lambda site: signed_log(site.terms * 1e4) / 6,
    _name_group("own share of", LAYOUT_TERMS): _share_of_site,
    "matrix time": lambda site: _log_share(site.mxu_time),
    "packs taps": lambda site: site.resolved.packs_taps,
}

# Inputs of a site that no config affects, from anything in the program. Each is (sites,), like `analysis.site_nodes`.
STATIC_INPUTS: dict[str, Callable[[Program, ProgramAnalysis], np.ndarray]] = {
    "loop depth": _loop_depth,
}


def _input_names(table: InputTable) -> list[str]:
    names: list[str] = []
    for key in table:
        names += [key] if isinstance(key, str) else key
    return names


# The columns of `situation_inputs`, by the names that runs store.
INPUTS = (
    *(f"{tensor}: {name}" for name in _input_names(TENSOR_INPUTS) for tensor in TENSORS),
    *_input_names(SITUATION_INPUTS),
    *_input_names(STATIC_INPUTS),
)


def static_site_inputs(program: Program, analysis: ProgramAnalysis) -> np.ndarray:
    """Compute the inputs that no config affects.

    Args:
        program: The whole program.
        analysis: The analytical model's analysis of it, which lists the sites.

    Returns:
        float32 (sites, `STATIC_INPUTS`).
    """
    rows = compute_inputs(STATIC_INPUTS, analysis.site_nodes.shape, program, analysis)
    return np.concatenate(rows, dtype=np.float32).T.copy()


def situation_inputs(site_features: SiteFeatures, static_inputs: np.ndarray) -> np.ndarray:
    """Compute all the inputs of some sites, each under one config.

    Args:
        site_features: Those situations.
        static_inputs: What `static_site_inputs` returns for the program.

    Returns:
        float32 (situations, `INPUTS`).

    Raises:
        ValueError: If an input has the wrong shape, or is not finite.
    """
    resolved = site_features.resolved
    rows = [
        *compute_inputs(TENSOR_INPUTS, resolved.tensor.shape, site_features),
        *compute_inputs(SITUATION_INPUTS, resolved.site.shape, site_features),
        static_inputs[resolved.site].T,
    ]
    return check_finite(np.concatenate(rows, dtype=np.float32), INPUTS).T
