"""Rules for collectives, which pass data around a ring of devices."""

import math

from tpugraphs.analytical.target import Hardware
from tpugraphs.profiler.timing.counts import Counts
from tpugraphs.profiler.timing.rules.registry import Op, Role, register_rule

# The bridge between a chip's two cores is about this much faster than an ICI link, as all-reduces on v7x show.
_ON_CHIP_SPEEDUP = 6
_COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-broadcast", "ragged-all-to-all", "reduce-scatter")


def collective_counts(opcode: str, operand_bytes: float, devices: int, hardware: Hardware) -> Counts:
    """Count the ICI traffic and the waits of a collective, on one device.

    Each device receives a share from every other. An all-reduce is a reduce-scatter followed by an all-gather.

    Args:
        opcode: The collective's HLO opcode, without "-start".
        operand_bytes: The size of one device's operands, without padding.
        devices: How many devices take part.
        hardware: The TPU, for its number of links.

    Returns:
        Counts with only `ici_bytes` and `hops`. Both are 0 for fewer than two devices.
    """
    if devices < 2:
        return Counts()
    if opcode == "collective-permute":
        return Counts(ici_bytes=operand_bytes, hops=1)
    rounds = 2 if opcode == "all-reduce" else 1
    share_bytes = operand_bytes if opcode == "all-gather" else operand_bytes / devices
    received = rounds * (devices - 1) * share_bytes
    return Counts(ici_bytes=received / _parallel_links(devices, hardware), hops=math.log2(devices))


def _parallel_links(devices: int, hardware: Hardware) -> float:
    """Return how many links a device uses at once. Four devices form one ring, and each doubling adds a link."""
    if devices <= hardware.devices_per_chip:
        return _ON_CHIP_SPEEDUP
    return min(max(math.log2(devices) - 1, 1), hardware.ici_links)


@register_rule(Role.STANDALONE, *_COLLECTIVES, "all-gather-start", "all-reduce-start")
def _collective(op: Op) -> Counts:
    opcode = op.opcode.removesuffix("-start")
    operands = op.operands[:1] if opcode == "ragged-all-to-all" else op.operands
    sent_bytes = sum(operand.data_bytes for operand in operands)
    result_bytes = op.details.tuple_bytes or op.result.data_bytes
    devices = op.details.devices
    if op.opcode in ("all-gather", "reduce-scatter") and sent_bytes and result_bytes:
        # The shapes give the number of devices, even where the module does not state it.
        devices = round(max(sent_bytes / result_bytes, result_bytes / sent_bytes))
    if not devices:
        return Counts(unknown=1)
    if op.is_fused and opcode == "all-gather":
        # The compiler spreads it over several kernels, each of which takes one step around the ring.
        return Counts(ici_bytes=sent_bytes / _parallel_links(devices, op.hardware), hops=1)
    if op.is_fused and opcode == "all-reduce":
        # The compiler fuses an all-reduce only with the slice that each device keeps of it.
        opcode = "reduce-scatter"
    return collective_counts(opcode, sent_bytes, devices, op.hardware)


@register_rule(Role.STANDALONE, "collective-permute", "collective-permute-start")
def _permute(op: Op) -> Counts:
    return collective_counts("collective-permute", op.operand(0).data_bytes, 2, op.hardware)
