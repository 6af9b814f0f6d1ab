"""What is published of each TPU, for what JAX calls one device."""

from dataclasses import dataclass

from tpugraphs.analytical.target import TARGETS, Target

_MIB = 2**20


@dataclass(frozen=True)
class Hardware:
    target: Target  # the peaks of the memory and of the matrix units
    cores: int
    hertz: float
    vector_units: int  # of each core: how many ops on whole registers it starts in a cycle
    memory_bytes: float
    near_bytes: float  # of the memory on the chip that whole operands can be fetched into
    links: int
    link_bytes_per_second: float  # of one link, one way
    speedups: tuple[tuple[str, int], ...] = ()  # of the matrix units over bf16, by the operands' kind of type
    devices_a_chip: int = 1
    tile_words: int = 1  # the fewest 32-bit words that a tile holds in each lane
    emulates_f16: bool = False
    near_is_shared: bool = True  # by its cores. If not, each makes half of a result, which meet only in the main memory

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def room_for_results(self) -> float:
        """On the chip, from one kernel to the next. The rest holds the tiles in work, and what is prefetched."""
        return 0.4 * self.near_bytes * self.near_is_shared

    @property
    def tile_bytes(self) -> float:
        """Of the memory on the chip that a kernel may use for its tiles: 16 MiB, and twice that from v6e on."""
        return 16 * _MIB * self.target.matrix_unit / 128

    @property
    def row_seconds(self) -> float:
        """To stream one row past one square of the matrix units, at their peak."""
        return 2 * self.target.matrix_unit**2 / self.target.flops_per_second

    @property
    def cycle_seconds(self) -> float:
        """For something that each core does once a cycle."""
        return 1 / (self.cores * self.hertz)

    @property
    def vector_seconds(self) -> float:
        return self.cycle_seconds / self.vector_units


_INTEGERS = (("int8", 2), ("int4", 4))
# From JAX's table of chips, and Google's pages and papers. A clock that is not published follows from the peak.
HARDWARE = {
    hardware.name: hardware
    for hardware in (
        Hardware(TARGETS["v2"], 1, 0.70e9, 2, 8e9, 0, 4, 62e9, devices_a_chip=2, tile_words=2, emulates_f16=True),
        Hardware(TARGETS["v3"], 1, 0.94e9, 2, 17.2e9, 0, 4, 82e9, devices_a_chip=2, tile_words=2, emulates_f16=True),
        Hardware(TARGETS["v4"], 2, 1.05e9, 2, 34.4e9, 128 * _MIB, 6, 50e9, emulates_f16=True),
        Hardware(TARGETS["v5e"], 1, 1.50e9, 4, 17.2e9, 128 * _MIB, 4, 50e9, _INTEGERS),
        Hardware(TARGETS["v5p"], 2, 1.75e9, 4, 103e9, 64 * _MIB, 6, 100e9, _INTEGERS, near_is_shared=False),
        Hardware(TARGETS["v6e"], 1, 1.75e9, 4, 34.4e9, 128 * _MIB, 4, 100e9, _INTEGERS),
        Hardware(TARGETS["v7x"], 1, 2.20e9, 4, 103e9, 64 * _MIB, 6, 100e9, (("fp8", 2),), devices_a_chip=2),
    )
}
