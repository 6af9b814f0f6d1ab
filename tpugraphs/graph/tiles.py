"""Tile configs and the 24 slots that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.columns import ListColumns

TILE_SLOTS = 24
KERNEL_BOUNDS = ListColumns(0, 6, summed=True)
OUTPUT_BOUNDS = ListColumns(8, 6, summed=True)
INPUT_BOUNDS = ListColumns(16, 6, summed=True)
BOUNDS = (KERNEL_BOUNDS, OUTPUT_BOUNDS, INPUT_BOUNDS)


@dataclass(frozen=True)
class TileConfig:
    """The window that one iteration covers in each tensor. `kernel` is the convolution's filter.

    Bounds are in physical order, major to minor, and the last two count tiles of 8 and 128 elements.
    An empty tuple leaves the tensor to the compiler.
    """

    kernel: tuple[int, ...] = ()
    output: tuple[int, ...] = ()
    input: tuple[int, ...] = ()

    def __str__(self) -> str:
        given = [f"{name} {list(bounds)}" for name, bounds in vars(self).items() if bounds]
        return ", ".join(given) or "compiler default"

    @classmethod
    def decode(cls, slots: Sequence[float] | np.ndarray) -> Self:
        """Read the 24 slots.

        >>> TileConfig.decode(TileConfig(output=(2, 26, 4, 2)).encode())
        TileConfig(kernel=(), output=(2, 26, 4, 2), input=())
        """
        row = np.asarray(slots)
        if row.shape != (TILE_SLOTS,):
            raise InputError(f"a tile config has {TILE_SLOTS} slots, not an array of shape {row.shape}")
        return cls(*(part.read(row, len(np.trim_zeros(row[part.values], "b"))) for part in BOUNDS))

    def encode(self) -> np.ndarray:
        """The 24 slots, as float32."""
        row = np.zeros(TILE_SLOTS, dtype=np.float32)
        for part, bounds in zip(BOUNDS, (self.kernel, self.output, self.input), strict=True):
            if bounds:
                part.write(row, bounds)
        return row
