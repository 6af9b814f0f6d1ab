"""The numbers of each TPU."""

from dataclasses import dataclass
from typing import Any

from tpugraphs._base.errors import InputError

# Of the rules. A new term, or a rule that changes one, raises it, and applies only to targets from that revision on.
REVISION = 2


@dataclass(frozen=True)
class Target:
    """Peak rates of what JAX calls one device: one of the two cores of a v2, v3 or v7x chip, and else a chip.

    A run stores the target that it was trained with, and is scored with that one.
    """

    name: str
    bytes_per_second: float  # to and from high-bandwidth memory
    flops_per_second: float  # of the matrix units, in bf16
    matrix_unit: int = 128  # the side of the square that one pass multiplies by
    # The rest are v3's, and stand in for the other TPUs'. The three times are read off measured kernels.
    vector_ops_per_second: float = 2 * 940e6  # on whole registers: two a cycle
    launch_seconds: float = 0.5e-6  # to start a kernel
    iteration_seconds: float = 0.15e-6  # to move on to the next tile
    stride_seconds: float = 6e-9  # to jump to a distant register within a transfer
    revision: int = REVISION


# From Google's published figures for a chip. The dataset was measured on v3.
V3 = Target("v3", 900e9 / 2, 123e12 / 2)
TARGETS = {
    target.name: target
    for target in (
        Target("v2", 716e9 / 2, 46e12 / 2),
        V3,
        Target("v4", 1200e9, 275e12),
        Target("v5e", 819e9, 197e12),
        Target("v5p", 2765e9, 459e12),
        Target("v6e", 1640e9, 918e12, matrix_unit=256),
        Target("v7x", 7400e9 / 2, 2310e12 / 2, matrix_unit=256),
    )
}


def target_named(name: str) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise InputError(f"there is no TPU {name!r}: choose from {', '.join(TARGETS)}")
    return TARGETS[name]


def stored_target(described: dict[str, Any]) -> Target:
    if described["revision"] > REVISION:
        raise InputError(f"its physics is of revision {described['revision']}, newer than this one; upgrade tpugraphs")
    return Target(**described)
