"""Collectives, which pass data round a ring of devices."""

import math

from tpugraphs.profiler.timing.counts import Counts, Op, Role, counts
from tpugraphs.profiler.timing.hardware import Hardware

# The bridge between a chip's two cores is about this much faster than a link, as all-reduces on v7x show.
_WITHIN_A_CHIP = 6
_COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-broadcast", "ragged-all-to-all", "reduce-scatter")


def exchanging(opcode: str, operand_bytes: float, devices: int, hardware: Hardware) -> Counts:
    """Each device's share comes from every other. An all-reduce is a reduce-scatter and then an all-gather."""
    if devices < 2:
        return Counts()
    if opcode == "collective-permute":
        return Counts(link_bytes=operand_bytes, hops=1)
    rounds = 2 if opcode == "all-reduce" else 1
    received = rounds * (devices - 1) * (operand_bytes if opcode == "all-gather" else operand_bytes / devices)
    return Counts(link_bytes=received / _links(devices, hardware), hops=math.log2(devices))


def _links(devices: int, hardware: Hardware) -> float:
    """How many links a device uses at once. Four devices form one ring, and each doubling opens another way."""
    if devices <= hardware.devices_a_chip:
        return _WITHIN_A_CHIP
    return min(max(math.log2(devices) - 1, 1), hardware.links)


@counts(Role.ALONE, *_COLLECTIVES, "all-gather-start", "all-reduce-start")
def _collective(op: Op) -> Counts:
    opcode, devices = op.opcode.removesuffix("-start"), op.details.devices
    operands = op.operands[:1] if opcode == "ragged-all-to-all" else op.operands
    sent, result = sum(operand.data_bytes for operand in operands), op.details.tuple_bytes or op.result.data_bytes
    if opcode in ("all-gather", "reduce-scatter") and opcode == op.opcode and sent * result:
        devices = round(max(sent / result, result / sent))
    if not devices:
        return Counts(unknown=1)
    if op.is_fused and opcode == "all-gather":
        # The compiler spreads it over several kernels, each of which takes one step round the ring.
        return Counts(link_bytes=sent / _links(devices, op.hardware), hops=1)
    # It fuses an all-reduce only with the slice that each device keeps of it.
    return exchanging(
        "reduce-scatter" if op.is_fused and opcode == "all-reduce" else opcode, sent, devices, op.hardware
    )


@counts(Role.ALONE, "collective-permute", "collective-permute-start")
def _permute(op: Op) -> Counts:
    return exchanging("collective-permute", op.operand(0).data_bytes, 2, op.hardware)
