"""How far a network is believed: as far as what it scores is like what it was trained on."""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import nn

from tpugraphs._base.errors import InputError

# What validation chooses among. Without it the first holds, at which twice the batch size is hardly trusted.
RADII = (0.15, 0.3, 0.6, 1.2, 2.5, 5.0, 10.0)
MOST_POINTS = 2048
_DIRECTIONS = 32
# Places of other opcodes lie this far apart, which no radius reaches.
_APART = 1000.0
_LEAST_RADIUS, _LARGEST_RADIUS = 0.001, 100.0
# A taught place is within this of its own point, whatever the rounding.
_ROUNDING = 1e-2
_GROUPS, _OPCODES = 2, 256


@dataclass(frozen=True)
class Places:
    """The distinct nodes of one graph by which it is like or unlike others."""

    opcode: np.ndarray
    columns: np.ndarray  # (places, columns), scaled so that twice a size adds about 0.17
    group: int = 0  # 1 where layouts are obeyed. Neither group says anything of the other

    @property
    def points(self) -> np.ndarray:
        """Random directions keep distances, and leave a run with no shapes of the graphs that it saw."""
        projected = self.columns @ _directions(self.columns.shape[1])
        return np.column_stack([(self.group * _OPCODES + self.opcode) * _APART, projected]).astype(np.float32)


@functools.cache
def _directions(columns: int) -> np.ndarray:
    """Stored points depend on these signs, so they come from a hash, which no release of NumPy changes."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"trust").digest(columns * _DIRECTIONS // 8), np.uint8))
    return (2.0 * bits.reshape(columns, _DIRECTIONS) - 1) / np.sqrt(_DIRECTIONS)


class Trust(nn.Module):
    """`exp(-(d / radius)^2)`, where `d` is how much further than `cover` a place lies from the nearest kept point.

    Every taught place is within `cover` of one. No place counts as nearer than the median of its graph's, as a known
    node behaves otherwise in a strange program. A network that was never taught is believed everywhere.

    >>> trust = Trust()
    >>> trust.teach([Places(np.array([7]), np.zeros((1, 4)))])
    >>> asked = Places(np.array([7, 7, 7, 7, 8]), np.outer([0, 0, 0, 0.16, 0], [1, 0, 0, 0]))
    >>> trust.of(asked).round(2).tolist()
    [1.0, 1.0, 1.0, 0.37, 0.0]
    """

    points: torch.Tensor
    cover: torch.Tensor
    radii: torch.Tensor  # one for each group
    doubts: torch.Tensor  # likewise: the network's errors on what it was taught, over the physical model's

    def __init__(self, radius: float | None = None) -> None:
        super().__init__()
        self.register_buffer("points", torch.zeros(0, 1 + _DIRECTIONS))
        self.register_buffer("cover", torch.tensor(_ROUNDING))
        self.register_buffer("radii", torch.full((_GROUPS,), RADII[0]))
        self.register_buffer("doubts", torch.ones(_GROUPS))
        self.is_fixed = False
        if radius is not None:
            self.fix(radius)

    def fix(self, radius: float) -> None:
        """Validation then leaves the radius alone."""
        if isinstance(radius, bool) or not isinstance(radius, Real) or not _LEAST_RADIUS <= radius <= _LARGEST_RADIUS:
            raise InputError(f"radius must be a number from {_LEAST_RADIUS:g} to {_LARGEST_RADIUS:g}, not {radius!r}")
        self.radii.fill_(radius)
        self.is_fixed = True

    @property
    def is_taught(self) -> bool:
        return len(self.points) > 0

    def teach(self, graphs: Iterable[Places]) -> None:
        """Add these places to those already known, and keep no more points than `MOST_POINTS`."""
        points = np.unique(np.vstack([self.points.cpu().numpy(), *(places.points for places in graphs)]), axis=0)
        kept, cover = _spread_out(points, float(self.cover))
        self.points = torch.from_numpy(points[kept]).to(self.cover)
        self.cover.fill_(cover)

    def of(self, places: Places) -> np.ndarray:
        return self.by_radius(places, [float(self.radii[places.group])])[0]

    def by_radius(self, places: Places, radii: Iterable[float]) -> np.ndarray:
        """(radii, places)."""
        column = np.array(list(radii))[:, None]
        if not self.is_taught or not len(places.opcode):
            return np.ones((len(column), len(places.opcode)))
        asked, kept = places.points, self.points.cpu().numpy()
        squares = np.full(len(asked), np.inf)
        for key in np.intersect1d(asked[:, 0], kept[:, 0]):
            own = asked[:, 0] == key
            squares[own] = _squares(asked[own, 1:], kept[kept[:, 0] == key, 1:]).min(axis=1)
        distances = (np.sqrt(squares) - float(self.cover)).clip(0)
        return np.exp(-((distances.clip(np.median(distances)) / column) ** 2))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """The points are as many as were stored. Weights of format 2 have none."""
        if prefix + "points" in state:
            self.points = self.points.new_zeros(len(state[prefix + "points"]), 1 + _DIRECTIONS)
            super()._load_from_state_dict(state, prefix, *others)


def _squares(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """The squared distance of each of these from each of those."""
    these, those = these.astype(np.float64), those.astype(np.float64)
    return ((these**2).sum(axis=1)[:, None] + (those**2).sum(axis=1) - 2 * these @ those.T).clip(0)


def _spread_out(points: np.ndarray, cover: float) -> tuple[list[int], float]:
    """Take the furthest point each time, until all are within `cover` of one or there are enough. Returns those
    taken, and the distance within which all then lie."""
    exact = points.astype(np.float64)
    lengths, squares, taken = (exact**2).sum(axis=1), np.full(len(points), np.inf), list[int]()
    # The points are sorted, so those of one opcode lie together, and no others can be near.
    starts, ends = (np.searchsorted(exact[:, 0], exact[:, 0], side) for side in ("left", "right"))
    while len(taken) < MOST_POINTS and squares.max(initial=0) > (cover - _ROUNDING / 2) ** 2:
        taken.append(furthest := int(squares.argmax()))
        like = slice(starts[furthest], ends[furthest])
        squares[like] = np.minimum(squares[like], lengths[like] + lengths[furthest] - 2 * exact[like] @ exact[furthest])
    return taken, max(cover, float(np.sqrt(squares.max(initial=0))) + _ROUNDING / 2)
