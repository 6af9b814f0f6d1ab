"""Reading one raw vector of the dataset's config arrays."""

from collections.abc import Sequence

import numpy as np

from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.graph.layouts import LAYOUT_SLOTS, NodeLayouts
from tpugraphs.graph.tiles import TILE_SLOTS, TileConfig


def decode_config(slots: Sequence[float] | np.ndarray) -> NodeLayouts | TileConfig:
    """A node's layouts from 18 slots of `node_config_feat`, or a tile's bounds from 24 of `config_feat`.

    >>> print(decode_config([0, 1, -1, -1, -1, -1] + [-1] * 12))
    output {0,1}
    """
    try:
        vector = np.asarray(slots, dtype=np.float64)
    except (TypeError, ValueError):
        raise wrong_kind("a vector of numbers", slots) from None
    if vector.shape == (LAYOUT_SLOTS,):
        return NodeLayouts.decode(vector)
    if vector.shape != (TILE_SLOTS,):
        raise InputError(
            f"expected one node's {LAYOUT_SLOTS} layout slots or a tile's {TILE_SLOTS}, not shape {vector.shape}"
        )
    if not (valid := np.isfinite(vector) & (vector >= 0) & (vector == np.floor(vector))).all():
        raise InputError(f"a tile slot holds {vector[~valid][0]}, not a whole number from 0 up")
    return TileConfig.decode(vector)
