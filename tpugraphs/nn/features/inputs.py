"""Working out a table of named inputs, so that a mistake in one is told by its name."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tpugraphs._base.errors import InputError

# An entry that has several names gives a block, with a first axis for those.
Table = Mapping[Any, Callable[..., np.ndarray]]


def names_of(table: Table) -> list[str]:
    return [name for names in table for name in ([names] if isinstance(names, str) else names)]


def blocks_of(table: Table, shape: tuple[int, ...], *arguments: Any) -> list[np.ndarray]:
    """Each entry's values as rows. An input must have this `shape`, whose last axis stays.

    >>> [block.shape for block in blocks_of({"a": np.zeros, ("b", "c"): lambda it: np.ones((2, it))}, (5,), 5)]
    [(1, 5), (2, 5)]
    """
    blocks = []
    for names, function in table.items():
        values, needed = np.asarray(function(*arguments)), shape if isinstance(names, str) else (len(names), *shape)
        if values.shape != needed:
            raise ValueError(f"the input {names!r} has the shape {values.shape}, and its table needs {needed}")
        blocks.append(values.reshape(math.prod(needed[:-1]), shape[-1]))
    return blocks


def finite(rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """For one row of each name. Even a weight of zero would not keep a NaN out of the scores."""
    if not (is_finite := np.isfinite(rows).all(axis=1)).all():
        raise InputError(f"the input {names[is_finite.argmin()]!r} holds NaN, or is too large for {rows.dtype}")
    return rows
