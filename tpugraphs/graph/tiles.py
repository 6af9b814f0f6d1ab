"""Tile configs and the 24 slots that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.graph.columns import ListColumns

# A row of `config_feat` has six bounds, their sum and their product for each of three tensors.
TILE_SLOTS = 24
KERNEL_BOUNDS = ListColumns(0, 6, summed=True)
OUTPUT_BOUNDS = ListColumns(8, 6, summed=True)
INPUT_BOUNDS = ListColumns(16, 6, summed=True)
BOUNDS = (KERNEL_BOUNDS, OUTPUT_BOUNDS, INPUT_BOUNDS)


@dataclass(frozen=True)
class TileConfig:
    """The tile of each tensor that one iteration of a fused kernel works on.

    Bounds are in physical order, from major to minor, and the last two count blocks of 8 and of 128 elements. An empty
    tuple leaves the tensor's tile to the compiler.

    Attributes:
        kernel: The bounds for a convolution's filter.
        output: The bounds for the output.
        input: The bounds for the input.
    """

    kernel: tuple[int, ...] = ()
    output: tuple[int, ...] = ()
    input: tuple[int, ...] = ()

    def __str__(self) -> str:
        parts = [f"{name} {list(bounds)}" for name, bounds in vars(self).items() if bounds]
        return ", ".join(parts) or "compiler default"

    @classmethod
    def decode(cls, slots: Sequence[float] | np.ndarray) -> Self:
        """Read a config from its slots.

        Args:
            slots: (24,) a row of `config_feat`.

        Returns:
            The bounds, without their padding.

        Raises:
            InputError: If there are not 24 slots.

        Example:
            >>> TileConfig.decode(TileConfig(output=(2, 26, 4, 2)).encode())
            TileConfig(kernel=(), output=(2, 26, 4, 2), input=())
        """
        row = np.asarray(slots)
        if row.shape != (TILE_SLOTS,):
            raise InputError(f"a tile config has {TILE_SLOTS} slots, not an array of shape {row.shape}")
        bounds = []
        for part in BOUNDS:
            rank = len(np.trim_zeros(row[part.values], "b"))
            bounds.append(part.read(row, rank))
        return cls(*bounds)

    def encode(self) -> np.ndarray:
        """Return the config's row of `config_feat`, as float32 (24,)."""
        row = np.zeros(TILE_SLOTS, dtype=np.float32)
        for part, bounds in zip(BOUNDS, (self.kernel, self.output, self.input), strict=True):
            if bounds:
                part.write(row, bounds)
        return row
