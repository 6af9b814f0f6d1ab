"""The program that one device runs of a sharded program.

Each node is shrunk to its *local* shape, which is one device's shard of its *global* shape. The nodes stay those of the
program as written, and collectives are listed beside them, so that a config does not depend on the mesh.
"""

import functools
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from tpugraphs.data.hlo.module import module_instructions, module_program
from tpugraphs.graph.details import ImpliedCollective
from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.program import Program
from tpugraphs.xla.collectives import find_implied_collectives
from tpugraphs.xla.shardy import OpShards, Shard, op_number, propagate_shardings

# The targets of the custom calls that only state a sharding.
SHARDING_ANNOTATIONS = (b"Sharding", b"xla.sdy.FuncResultSharding")


def device_program(hlo: Any, written: Program, bytecode: bytes) -> Program:
    """Return the program that one device runs.

    Args:
        hlo: The `HloModuleProto` of the program as written. It is not changed.
        written: The `Program` of that module.
        bytecode: The StableHLO that the module was converted from, with its shardings.

    Returns:
        `written` itself if it has no shardings. Otherwise a program with the same nodes, their local shapes, the number
        of devices and the implied collectives. If Shardy fails, the shapes stay global, with a warning.
    """
    if b"sdy" not in bytecode and b"mhlo.sharding" not in bytecode:
        return written
    local_hlo = type(hlo)()
    local_hlo.CopyFrom(hlo)
    num_devices = 1
    implied: tuple[ImpliedCollective, ...] = ()
    shardy = propagate_shardings(bytecode)
    if shardy is not None:
        _bypass_annotations(shardy.numbered_hlo)
        local_shapes = _local_shapes(shardy.numbered_hlo, shardy.op_shards)
        _resize(local_hlo, local_shapes)
        num_devices = shardy.num_devices
        implied = find_implied_collectives(shardy, local_shapes)
    _bypass_annotations(local_hlo)
    return replace(
        module_program(local_hlo),
        written_fingerprint=written.fingerprint,
        jax_version=written.jax_version,
        devices=num_devices,
        implied_collectives=implied,
    )


def _local_shapes(hlo: Any, op_shards: dict[int, OpShards]) -> dict[int, Shape]:
    """Return every node's local shape, from Shardy where it has one, and otherwise from nodes like it."""
    instructions = module_instructions(hlo)
    node_of_id = {instruction.id: node for node, instruction in enumerate(instructions)}
    global_shapes = [tuple(instruction.shape.dimensions) for instruction in instructions]
    local_shapes = _shapes_from_shardy(instructions, node_of_id, global_shapes, op_shards)

    # A tensor that a loop only carries is sharded as the other holders of that element of the carry are.
    # Inner loops come first in the list, so go through it in both directions.
    carries = [[node_of_id[holder] for holder in holders] for holders in _carry_holders(hlo)]
    for nodes in (*carries, *reversed(carries)):
        known_shapes = [local_shapes[node] for node in nodes if node in local_shapes]
        if known_shapes:
            local_shapes |= {node: known_shapes[0] for node in nodes if node not in local_shapes}

    # A constant, or an op that was merged with an identical one, is sharded as most tensors of its shape are.
    votes = Counter((global_shapes[node], local_shape) for node, local_shape in local_shapes.items())
    most_common: dict[Shape, Shape] = {}
    for (global_shape, local_shape), _ in votes.most_common():
        most_common.setdefault(global_shape, local_shape)
    return {node: most_common.get(shape, shape) for node, shape in enumerate(global_shapes)} | local_shapes


def _shapes_from_shardy(
    instructions: list[Any], node_of_id: dict[int, int], global_shapes: list[Shape], op_shards: dict[int, OpShards]
) -> dict[int, Shape]:
    """Return the local shapes of the nodes that are a result or an operand of an op that Shardy sharded.

    A resharded tensor has several. A matmul's or convolution's view of it comes first, then that of the op that
    computes it, and then that of any consumer.
    """
    as_matmul_result: dict[int, Shape] = {}
    as_matmul_operand: dict[int, Shape] = {}
    as_result: dict[int, Shape] = {}
    as_operand: dict[int, Shape] = {}
    local_shape_of = functools.cache(Shard.local_shape_of)

    def record_if_unambiguous(shapes: dict[int, Shape], node: int, shards: list[Shard]) -> None:
        candidates = {local_shape_of(shard, global_shapes[node]) for shard in shards}
        matching = [shape for shape in candidates if shape is not None]
        if len(matching) == 1:
            shapes[node] = matching[0]

    for node, instruction in enumerate(instructions):
        number = op_number(instruction)
        if number is None or number not in op_shards:
            continue
        shards = op_shards[number]
        operands = [node_of_id[operand] for operand in instruction.operand_ids]
        if instruction.opcode in (b"convolution", b"dot"):
            record_if_unambiguous(as_matmul_result, node, shards.results)
            for position, operand in enumerate(operands):
                record_if_unambiguous(as_matmul_operand, operand, shards.operands[position : position + 1])
        else:
            record_if_unambiguous(as_result, node, shards.results)
            for operand in operands:
                record_if_unambiguous(as_operand, operand, shards.operands)
    return as_operand | as_result | as_matmul_operand | as_matmul_result


def _carry_holders(hlo: Any) -> list[list[int]]:
    """Return, for each element of each loop's carry, the ids of the instructions that hold it."""
    by_id = {instruction.id: instruction for instruction in module_instructions(hlo)}
    computations = {computation.id: computation for computation in hlo.computations}
    loop_of_carry: dict[int, int] = {}  # The loop's id, by the id of a tuple that is its carry.
    holders: dict[tuple[int, int], list[int]] = defaultdict(list)  # By the loop's id and the element's index.

    for loop in (instruction for instruction in by_id.values() if instruction.opcode == b"while"):
        callees = [computations[callee] for callee in loop.called_computation_ids]
        parameters = [op.id for callee in callees for op in callee.instructions if op.opcode == b"parameter"]
        loop_of_carry |= dict.fromkeys([loop.id, *parameters], loop.id)
        next_carry = by_id[callees[0].root_id]
        first_carry = by_id[loop.operand_ids[0]]
        for carry in (next_carry, first_carry):
            if carry.opcode == b"tuple":
                for index, element in enumerate(carry.operand_ids):
                    holders[loop.id, index].append(element)

    for instruction in by_id.values():
        if instruction.opcode == b"get-tuple-element" and instruction.operand_ids[0] in loop_of_carry:
            holders[loop_of_carry[instruction.operand_ids[0]], instruction.tuple_index].append(instruction.id)
    return list(holders.values())


def _resize(hlo: Any, local_shapes: dict[int, Shape]) -> None:
    """Give the instructions their local shapes in place, and shrink the bounds of slices to match."""
    instructions = module_instructions(hlo)
    for node, local_shape in local_shapes.items():
        instruction = instructions[node]
        for bounds, size, local in zip(instruction.slice, instruction.shape.dimensions, local_shape, strict=False):
            bounds.limit -= (size - local) * bounds.stride
        if instruction.dynamic_slice_sizes:
            instruction.dynamic_slice_sizes[:] = local_shape
        instruction.shape.dimensions[:] = local_shape


def _bypass_annotations(hlo: Any) -> None:
    """Connect the consumers of each sharding annotation to its operand, in place, since it moves no data.

    The annotation stays, as a scalar that nothing reads, so that the nodes keep their numbers.
    """
    for computation in hlo.computations:
        annotated: dict[int, int] = {}  # The operand's id, by the annotation's.
        for instruction in computation.instructions:
            instruction.operand_ids[:] = [annotated.get(operand, operand) for operand in instruction.operand_ids]
            if instruction.custom_call_target in SHARDING_ANNOTATIONS and len(instruction.operand_ids) == 1:
                annotated[instruction.id] = instruction.operand_ids.pop()
                instruction.shape.ClearField("dimensions")
                instruction.shape.ClearField("layout")
        computation.root_id = annotated.get(computation.root_id, computation.root_id)
