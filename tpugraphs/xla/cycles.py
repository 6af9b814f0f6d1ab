"""The cycles of a compiled TPU program, from the estimates that the compiler leaves on its ops."""

import math
import re
from typing import Any

from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.trip_counts import loop_trips
from tpugraphs.graph.opcodes import ELEMENT_TYPES

# Near what the compiler's own estimates for large copies come to on TPU v3, counting reads and writes.
BYTES_PER_CYCLE = 400

_ESTIMATE = re.compile(rb'"estimated_cycles":"(\d+)"')
_NO_ESTIMATE = (0, 2**63 - 1)
_ELEMENT_BYTES = {number: size for _, number, size in ELEMENT_TYPES}
# These only name memory that exists.
_FREE = frozenset({b"parameter", b"constant", b"tuple", b"get-tuple-element", b"bitcast", b"opt-barrier", b"after-all"})


def estimated_cycles(compiled: bytes) -> float:
    """The sum over a compiled HloModuleProto's ops.

    An op with no estimate, such as a reshape, is charged as a copy of its padded operands and result. A loop
    counts once a trip, or once if the trips are unknown. A conditional counts as the mean of its branches.
    """
    module = schema.parse("Module", compiled)
    computations = {computation.id: computation for computation in module.computations}
    trips = loop_trips(module, hidden_step=1)

    def total(number: int) -> float:
        instructions = _by_id(computations[number])
        return sum(cost(instruction, instructions, number) for instruction in instructions.values())

    def cost(instruction: Any, siblings: dict[int, Any], computation: int) -> float:
        called = instruction.called_computation_ids
        if instruction.opcode == b"while":
            return trips.get((computation, instruction.id), 1) * sum(map(total, called))
        if instruction.opcode in (b"call", b"conditional"):
            return sum(map(total, called)) / len(called)
        if (found := _ESTIMATE.search(instruction.backend_config)) and int(found[1]) not in _NO_ESTIMATE:
            return int(found[1])
        overlapped = instruction.opcode.endswith((b"-start", b"-done"))
        allocation = instruction.opcode == b"custom-call" and not instruction.operand_ids
        if instruction.opcode in _FREE or overlapped or allocation:
            return 0
        tensors = [instruction, *(siblings[operand] for operand in instruction.operand_ids)]
        return sum(_stored_bytes(tensor.shape) for tensor in tensors) / BYTES_PER_CYCLE

    return float(total(module.entry_computation_id))


def _by_id(computation: Any) -> dict[int, Any]:
    return {instruction.id: instruction for instruction in computation.instructions}


def _stored_bytes(shape: Any) -> int:
    if shape.tuple_shapes:
        return sum(map(_stored_bytes, shape.tuple_shapes))
    sizes = [shape.dimensions[dimension] for dimension in shape.layout.minor_to_major]
    tile = shape.layout.tiles[0].dimensions if shape.layout.tiles else []
    for position, unit in enumerate(list(reversed(tile))[: len(sizes)]):
        sizes[position] = -(-sizes[position] // unit) * unit
    return math.prod(sizes) * _ELEMENT_BYTES.get(shape.element_type, 1)
