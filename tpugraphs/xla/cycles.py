"""The cycles of a compiled TPU program, from the estimates that the compiler leaves on its ops."""

import math
import re
from typing import Any

from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.trip_counts import find_trip_counts
from tpugraphs.graph.opcodes import ELEMENT_TYPES

# The speed of a copy, counting reads and writes. It is near the compiler's estimates for large copies on TPU v3.
BYTES_PER_CYCLE = 400

_ESTIMATE = re.compile(rb'"estimated_cycles":"(\d+)"')
# The compiler writes one of these where it has no estimate.
_PLACEHOLDER_CYCLES = (0, 2**63 - 1)
_BYTES_PER_ELEMENT = {number: size for _, number, size in ELEMENT_TYPES}
# These only give a name to memory that exists.
_FREE_OPCODES = frozenset(
    {b"parameter", b"constant", b"tuple", b"get-tuple-element", b"bitcast", b"opt-barrier", b"after-all"}
)


def estimated_cycles(compiled: bytes) -> float:
    """Add up the compiler's estimates over the ops of a compiled module.

    A loop's body and condition count once for each trip, or once if the trip count is unknown. A conditional counts as
    the mean of its branches. An op without an estimate, such as a reshape, counts as a copy of its padded operands and
    result.

    Args:
        compiled: A serialized `HloModuleProto` from the TPU compiler.

    Returns:
        The cycles of one execution.
    """
    module = schema.parse("Module", compiled)
    computations = {computation.id: computation for computation in module.computations}
    trip_counts = find_trip_counts(module, hidden_step=1)

    def computation_cycles(computation_id: int) -> float:
        instructions = {instruction.id: instruction for instruction in computations[computation_id].instructions}
        return sum(cycles(instruction, instructions, computation_id) for instruction in instructions.values())

    def cycles(instruction: Any, instructions: dict[int, Any], computation_id: int) -> float:
        callees = instruction.called_computation_ids
        if instruction.opcode == b"while":
            return trip_counts.get((computation_id, instruction.id), 1) * sum(map(computation_cycles, callees))
        if instruction.opcode in (b"call", b"conditional"):
            return sum(map(computation_cycles, callees)) / len(callees)
        return _op_cycles(instruction, instructions)

    return float(computation_cycles(module.entry_computation_id))


def _op_cycles(instruction: Any, instructions: dict[int, Any]) -> float:
    """Return the cycles of an op that is not control flow. `instructions` has those of its computation, by id."""
    estimate = _ESTIMATE.search(instruction.backend_config)
    if estimate and int(estimate[1]) not in _PLACEHOLDER_CYCLES:
        return int(estimate[1])
    is_asynchronous = instruction.opcode.endswith((b"-start", b"-done"))
    is_allocation = instruction.opcode == b"custom-call" and not instruction.operand_ids
    if instruction.opcode in _FREE_OPCODES or is_asynchronous or is_allocation:
        return 0
    tensors = [instruction, *(instructions[operand] for operand in instruction.operand_ids)]
    return sum(_padded_bytes(tensor.shape) for tensor in tensors) / BYTES_PER_CYCLE


def _padded_bytes(shape: Any) -> int:
    """Return the size of a `ShapeProto` with its minor dimensions rounded up to whole tiles."""
    if shape.tuple_shapes:
        return sum(map(_padded_bytes, shape.tuple_shapes))
    sizes = [shape.dimensions[dimension] for dimension in shape.layout.minor_to_major]
    tile = shape.layout.tiles[0].dimensions if shape.layout.tiles else []
    for position, tile_size in enumerate(list(reversed(tile))[: len(sizes)]):
        sizes[position] += -sizes[position] % tile_size
    return math.prod(sizes) * _BYTES_PER_ELEMENT.get(shape.element_type, 1)
