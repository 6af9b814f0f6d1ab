"""What the network is told of a site under a config, and the costs that it weighs."""

import numpy as np

from tpugraphs.features.layout import LayoutFeatures
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.physics.layout.products import COLUMNS, CONTRACTED, ROWS
from tpugraphs.physics.layout.sites import TERMS, WEIGHTS, Sites, Situations
from tpugraphs.physics.layout.tensors import CELLS, MINOR, SECOND, UNFORCED

# Costs that no physical term states grow from a small share of the site's own time, and of the program's. So it
# takes a steady push to make one matter, and what the network has not learned stays below the labels' noise.
_OWN_TIME, _ALL_SITES = 3e-5, 1e-5
# Forcing a layout from JAX seldom changes nothing, so there they start this many times larger.
_WHEN_OBEYED = 700
COSTS = len(TERMS) + 2

_ROLES = np.array([ROWS, COLUMNS, CONTRACTED], dtype=np.int8)[:, None, None]
_DIMENSIONS = np.arange(MAX_RANK, dtype=np.int8)[:, None, None]
_TENSOR_INPUTS, _OWN_INPUTS = 36, 2
SITE_INPUTS = 3 * _TENSOR_INPUTS + 2 * len(TERMS) + _OWN_INPUTS


def site_inputs(features: LayoutFeatures, given: Situations) -> tuple[np.ndarray, np.ndarray]:
    """The inputs, and the terms and free costs as shares of the default's time: both float32 (situations, ...).

    A term counts from its value under the default, so that where a config changes nothing, no error can be made.
    """
    sites = features.sites
    changes = (sites.changes(given).T / sites.default_seconds).astype(np.float32)
    passes = (sites.pass_seconds[given.tensor] / sites.default_seconds).astype(np.float32)
    matrix = sites.matrix_seconds.take(CELLS * given.site + sites.own_best[given.tensor[0]]) / sites.default_seconds
    own = passes.sum(axis=0) + matrix.astype(np.float32)
    blocks = [
        *_tensor_inputs(features, given),
        _log_share(passes),
        _signed_log(changes * 1e4) / 6,
        _signed_log(changes / (own + 1e-12)).clip(-10, 10) / 2,
        _log_share(matrix),
        features.depth[given.site],
    ]
    inputs = np.concatenate([block.reshape(-1, len(own)) for block in blocks], dtype=np.float32)
    free = _WHEN_OBEYED * _leaves_the_default(sites, given) if sites.obeyed[0] else np.ones(len(own))
    costs = [changes * WEIGHTS[:, None], free * _OWN_TIME * own, free * _ALL_SITES / len(sites)]
    return inputs.T, np.ascontiguousarray(np.vstack(costs, dtype=np.float32).T)


def _leaves_the_default(sites: Sites, given: Situations) -> np.ndarray:
    """A user's program takes exactly the physical model's time as written, and if forced as it would be anyway."""
    default = sites.default[sites.region[given.tensor]]
    moved = sites.differ(given.tensor, default, given.used) & (given.forced != UNFORCED)
    return (moved | sites.differ(given.tensor, default, given.arriving)).any(axis=0)


def _tensor_inputs(features: LayoutFeatures, given: Situations) -> list[np.ndarray]:
    """Blocks of shape (..., 3 tensors, situations): the layout asked for, the one that arrives, and how they meet."""
    sites, tensor, arriving = features.sites, given.tensor, given.arriving
    is_forced, written = given.forced != UNFORCED, sites.written[tensor]
    asked = np.where(is_forced, given.forced, given.used)
    minor, second = MAX_RANK * tensor + MINOR[asked], MAX_RANK * tensor + SECOND[asked]
    cells = CELLS * tensor + np.array([asked, arriving, sites.own_best[tensor]])
    asked_padding, arriving_padding, least_padding = np.log(sites.padding.take(cells))
    return [
        is_forced,
        np.log(sites.sizes.take(minor) / LANES) / 4,
        np.log(sites.sizes.take(second) / SUBLANES) / 4,
        asked_padding / 3,
        (asked_padding - least_padding) / 2,
        sites.roles.take(minor) == _ROLES,
        sites.roles.take(second) == _ROLES,
        features.dimensions.take(minor) == _DIMENSIONS,
        features.dimensions.take(second) == _DIMENSIONS,
        MINOR[asked] == MINOR[written],
        asked == written,
        asked == sites.default[sites.region[tensor]],
        asked == arriving,
        asked == given.used,
        arriving_padding / 3,
        sites.roles.take(MAX_RANK * tensor + MINOR[arriving]) == _ROLES,
        sites.usable.take(cells[1]),
        given.settled,
        sites.leads[tensor],
    ]


def _log_share(shares: np.ndarray) -> np.ndarray:
    return np.log(1 + shares * 1e6) / 6 - 1


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log(1 + np.abs(values)), values)
