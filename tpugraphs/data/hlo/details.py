"""Reading an instruction's `Details`."""

import math
import re
from typing import Any

from tpugraphs.graph.details import CostEstimate, Details
from tpugraphs.graph.opcodes import ELEMENT_BITS, TYPE_NAMES

_COST_ESTIMATE = re.compile(rb'"cost_estimate"\s*:\s*\{[^{}]*\}')
_FIGURE = re.compile(r'"(\w+)"\s*:\s*"?(\d{1,30}(?:\.\d+)?(?:[eE]\+?\d{1,2})?)')
# By XLA's numbers: DEFAULT, HIGH and HIGHEST, and the named algorithms that take more than one pass.
_PASSES_OF_PRECISION = {1: 3, 2: 6}
_PASSES_OF_ALGORITHM = {7: 3, 8: 6, 9: 3, 10: 6, 11: 6, 12: 6, 13: 9}


def cost_estimate_in(backend_config: bytes) -> bytes:
    """The one part that is read of a Pallas kernel's settings, which also hold all its code."""
    found = _COST_ESTIMATE.search(backend_config)
    return found[0] if found else b""


def details_of(instruction: Any) -> Details:
    shape, target = instruction.shape, instruction.custom_call_target.decode(errors="replace")
    slices = instruction.gather if instruction.opcode == b"gather" else instruction.scatter
    return Details(
        element_type=TYPE_NAMES.get(shape.element_type, "invalid"),
        shape=tuple(shape.dimensions),
        tuple_bytes=sum(map(_bytes, shape.tuple_shapes)),
        order=tuple(shape.layout.minor_to_major),
        tile=tuple(shape.layout.tiles[0].dimensions) if shape.layout.tiles else (),
        memory_space=shape.layout.memory_space,
        dimensions=tuple(instruction.dimensions),
        strides=tuple(dimension.stride for dimension in instruction.slice),
        precision=_passes(instruction.precision),
        window_dimensions=tuple(slices.window),
        dropped_dimensions=(*slices.dropped, *slices.batch),
        batched_dimensions=tuple(slices.batch),
        top=instruction.k or _top_of_call(target, shape),
        devices=_devices(instruction),
        target=target,
        aliased=tuple(alias.operand for alias in instruction.aliasing),
        estimate=_estimate(instruction.backend_config),
    )


def _bytes(shape: Any) -> float:
    bits = ELEMENT_BITS[TYPE_NAMES.get(shape.element_type, "invalid")]
    return math.prod(map(float, shape.dimensions)) * bits / 8 + sum(map(_bytes, shape.tuple_shapes))


def _passes(precision: Any) -> int:
    if precision.algorithm:
        return _PASSES_OF_ALGORITHM.get(precision.algorithm, 1)
    return _PASSES_OF_PRECISION.get(max(precision.operands, default=0), 1)


def _top_of_call(target: str, shape: Any) -> int:
    """Older modules write a top-k as a custom call."""
    sizes = shape.tuple_shapes[0].dimensions if target == "TopK" and shape.tuple_shapes else []
    return sizes[-1] if sizes else 0


def _devices(instruction: Any) -> int:
    """XLA has written the groups of a collective in four ways."""
    if groups := [*instruction.replica_groups, *instruction.device_list.groups]:
        return len(groups[0].devices)
    if instruction.HasField("mesh_groups"):
        sizes = dict(enumerate(axis.size for axis in instruction.mesh_groups.mesh.axes))
        return math.prod(axis.part.size or sizes.get(axis.index, 1) for axis in instruction.mesh_groups.axes)
    return instruction.device_list.iota.size or instruction.iota_groups.size


def _estimate(backend_config: bytes) -> CostEstimate | None:
    figures = dict(_FIGURE.findall(cost_estimate_in(backend_config).decode(errors="replace")))
    estimate = CostEstimate(*(float(figures.get(name, 0)) for name in CostEstimate._fields))
    return estimate if any(estimate) else None
