"""What a node's state can depend on, and the distinct values that this takes among some configs."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.arrays import starts_of

# A **scope** is a set of facets.
Scope = frozenset[int]
NONE = -1  # in place of a facet

# A wider scope shares next to nothing, and listing it for each neighbour of a hub would be quadratic.
_WIDEST, _ALL_KNOBS = 32, Scope({-2})
# Scopes times configs, which then stay in the processor's cache.
_CELLS_AT_ONCE = 1 << 16
# Codes are renumbered before they pass this many for each config, so that a table can list them all.
_CODES_A_CONFIG = 4


class Facets:
    """A **facet** is what a node sees of a knob: its options, with those merged that make no difference there.

    The first facets are the whole knobs.

    >>> facets = Facets([3, 2])
    >>> facets.add(0, [5, 5, 8]), facets.add(1, [5, 8]), facets.add(1, [5, 5]) == NONE
    (2, 1, True)
    >>> sorted(facets.scope([2, 1, NONE])), sorted(facets.scope([2, 0]))
    ([1, 2], [0])
    """

    def __init__(self, option_counts: Sequence[int]) -> None:
        self.numbers = {(knob, tuple(range(count))): knob for knob, count in enumerate(option_counts)}
        self.knobs = len(self.numbers)
        self._knob_of = list(range(self.knobs))

    def add(self, knob: int, seen: Iterable[int]) -> int:
        """The facet of a node that sees these values under the knob's options."""
        values: dict[int, int] = {}
        merged = tuple(values.setdefault(value, len(values)) for value in seen)
        if len(values) == 1:
            return NONE
        if (knob, merged) not in self.numbers:
            self._knob_of.append(knob)
        return self.numbers.setdefault((knob, merged), len(self.numbers))

    def scope(self, facets: Iterable[int]) -> Scope:
        """Without the facets of the knobs that it holds whole."""
        given = Scope(facets) - {NONE}
        if given >= _ALL_KNOBS:
            return _ALL_KNOBS
        needed = Scope(facet for facet in given if facet < self.knobs or self._knob_of[facet] not in given)
        return needed if len(needed) <= _WIDEST else _ALL_KNOBS


@dataclass(frozen=True)
class Scopes:
    """Numbered scopes and their facets, as arrays. A last facet has one value, and pads the shorter scopes."""

    lengths: np.ndarray
    facets: np.ndarray  # of one scope after another, and then that last one
    knob: np.ndarray  # of each facet
    value_counts: np.ndarray  # likewise
    value_starts: np.ndarray  # likewise: where its row of `values` starts
    values: np.ndarray  # for each option of a facet's knob

    @classmethod
    def of(cls, scopes: Iterable[Scope], facets: Facets) -> Self:
        listed = [range(facets.knobs) if scope == _ALL_KNOBS else sorted(scope) for scope in scopes]
        knobs, rows = zip(*facets.numbers, strict=True)
        knobs, rows = (*knobs, 0), (*rows, (0,) * len(rows[0]))
        return cls(
            lengths=np.array([len(scope) for scope in listed], dtype=np.int64),
            facets=np.array([*itertools.chain(*listed), len(rows) - 1]),
            knob=np.array(knobs),
            value_counts=np.array([max(row) + 1 for row in rows]),
            value_starts=starts_of(np.array([len(row) for row in rows])),
            values=np.array([*itertools.chain(*rows)], dtype=np.min_scalar_type(max(map(len, rows)))),
        )


@dataclass(frozen=True)
class Settings:
    """A **setting** is one value for each facet of a scope. Only those that some config has are listed."""

    counts: np.ndarray  # (scopes,)
    of_config: np.ndarray  # (scopes, configs): each config's setting
    examples: np.ndarray  # scope by scope, a config that has each setting
    starts: np.ndarray  # of each scope in `examples`

    @classmethod
    def of(cls, scopes: Scopes, by_knob: np.ndarray) -> Self:
        """`by_knob` holds the options as (knobs, configs). Scopes of about one length are worked through together."""
        configs, step = by_knob.shape[1], 1 + _CELLS_AT_ONCE // by_knob.shape[1]
        values = _facet_values(scopes, by_knob, step)
        order, first_facets = scopes.lengths.argsort(kind="stable"), starts_of(scopes.lengths)
        of_config, examples = np.empty((len(order), configs), dtype=np.int32), []
        counts, starts = np.empty((2, len(order)), dtype=np.int64)
        for start in range(0, len(order), step):
            block = order[start : start + step]
            places = np.arange(scopes.lengths[block[-1]])[:, None]
            facets = scopes.facets[np.where(places < scopes.lengths[block], first_facets[block] + places, -1)]
            of_config[block], counts[block], found = _settings(facets, scopes.value_counts, values)
            examples.append(found)
        starts[order] = starts_of(counts[order])
        return cls(counts, of_config, np.concatenate(examples), starts)

    def among(self, configs: slice) -> "Settings":
        of_config, counts, examples = _renumbered(self.of_config[:, configs], self.counts)
        return Settings(counts, of_config, examples, starts_of(counts))


def _facet_values(scopes: Scopes, by_knob: np.ndarray, step: int) -> np.ndarray:
    """(facets, configs)."""
    values = np.empty((len(scopes.knob), by_knob.shape[1]), dtype=scopes.values.dtype)
    for block in (slice(start, start + step) for start in range(0, len(values), step)):
        scopes.values.take(
            scopes.value_starts[block, None] + by_knob[scopes.knob[block]], out=values[block], mode="clip"
        )
    return values


def _settings(facets: np.ndarray, counts: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For scopes that are the columns of `facets`: each config's values as the digits of one code, `_renumbered`."""
    codes, sizes = np.zeros((facets.shape[1], values.shape[1]), np.int32), np.ones(facets.shape[1], np.int64)
    for facet in facets:
        if (sizes * counts[facet]).max() > _CODES_A_CONFIG * values.shape[1]:
            codes, sizes, _ = _renumbered(codes, sizes)
        codes *= counts[facet, None].astype(np.int32)
        codes += values[facet]
        sizes *= counts[facet]
    return _renumbered(codes, sizes)


def _renumbered(codes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's codes, which are below its size, numbered from 0 up without a sort. Then how many each row has,
    and a column that has each.

    >>> [part.tolist() for part in _renumbered(np.array([[4, 1, 4], [0, 0, 0]]), np.array([5, 2]))]
    [[[1, 0, 1], [0, 0, 0]], [2, 1], [1, 2, 2]]
    """
    starts, table = starts_of(sizes), np.full(sizes.sum(), -1, dtype=np.int32)
    cells = codes + starts[:, None]
    table[cells] = np.arange(codes.shape[1], dtype=np.int32)
    present = (table >= 0).nonzero()[0]
    examples, firsts = table[present], present.searchsorted(starts)
    counts = np.append(firsts[1:], len(present)) - firsts
    table[present] = np.arange(len(present)) - firsts.repeat(counts)
    return table.take(cells, mode="clip"), counts, examples
