"""The collectives that a program's shardings imply, placed on the nodes of the program as written."""

import math
from collections import defaultdict
from typing import Any

from tpugraphs.data.hlo.module import module_instructions
from tpugraphs.graph.details import ImpliedCollective
from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.opcodes import ELEMENT_BITS, TYPE_NAMES
from tpugraphs.xla.shardy import ShardyResult, op_number

# These move elements along a dimension. If that dimension is sharded, some elements move to another device.
_SHIFTING_OPCODES = (b"concatenate", b"pad", b"reduce-window", b"reverse", b"slice")


def find_implied_collectives(shardy: ShardyResult, local_shapes: dict[int, Shape]) -> tuple[ImpliedCollective, ...]:
    """List the collectives that the compiler will add to a sharded program.

    Args:
        shardy: What Shardy found in the program.
        local_shapes: Each node's shape on one device.

    Returns:
        Shardy's collectives, and then the collective-permutes that it leaves to XLA. Each is on the node whose tensor
        it sends.
    """
    instructions = module_instructions(shardy.numbered_hlo)
    node_of_id = {instruction.id: node for node, instruction in enumerate(instructions)}
    from_shardy = _place_on_nodes(shardy, instructions, node_of_id)
    sent_nodes = {collective.node for collective in from_shardy}
    return (*from_shardy, *_boundary_permutes(instructions, node_of_id, local_shapes, sent_nodes))


def _place_on_nodes(
    shardy: ShardyResult, instructions: list[Any], node_of_id: dict[int, int]
) -> list[ImpliedCollective]:
    """Place each of Shardy's collectives on its argument or its producer, or else next to its consumer."""
    hlo = shardy.numbered_hlo
    (entry,) = (computation for computation in hlo.computations if computation.id == hlo.entry_computation_id)
    argument_nodes = {
        op.parameter_number: [node_of_id[op.id]] for op in entry.instructions if op.opcode == b"parameter"
    }
    operands = [[node_of_id[operand] for operand in instruction.operand_ids] for instruction in instructions]
    nodes_of_op = _nodes_by_op_number(instructions, operands)

    def operand_with_shape(consumer: int, shape: Shape) -> int:
        matching = (node for node in operands[consumer] if tuple(instructions[node].shape.dimensions) == shape)
        return next(matching, consumer)

    placed = {}
    for collective in shardy.inserted_collectives:
        nodes = argument_nodes.get(collective.argument) or nodes_of_op.get(collective.producer)
        if not nodes:
            consumers = nodes_of_op.get(collective.consumer, [node_of_id[entry.root_id]])
            nodes = [operand_with_shape(consumer, collective.global_shape) for consumer in consumers]
        for node in nodes:
            # A tensor that two ops need in the same sharding is sent once.
            key = (node, collective.opcode, collective.axes, collective.global_shape)
            placed[key] = ImpliedCollective(node, collective.opcode, collective.group_size, collective.operand_bytes)
    return list(placed.values())


def _nodes_by_op_number(instructions: list[Any], operands: list[list[int]]) -> dict[int | None, list[int]]:
    """Find the nodes that stand for each StableHLO op: the last of the instructions that it became."""
    # An op in a function that is called twice has two nodes, and so its collectives count twice.
    numbers = [op_number(instruction) for instruction in instructions]
    intermediate = {
        operand for node, number in enumerate(numbers) for operand in operands[node] if numbers[operand] == number
    }
    nodes_of_op: dict[int | None, list[int]] = defaultdict(list)
    for node, number in enumerate(numbers):
        if number is not None and node not in intermediate:
            nodes_of_op[number].append(node)
    return nodes_of_op


def _boundary_permutes(
    instructions: list[Any], node_of_id: dict[int, int], local_shapes: dict[int, Shape], sent_nodes: set[int]
) -> list[ImpliedCollective]:
    """Add a collective-permute for each op that shifts data along a sharded dimension, unless its operand is sent."""
    permutes = []
    for node, instruction in enumerate(instructions):
        if instruction.opcode not in _SHIFTING_OPCODES:
            continue
        operand = node_of_id[instruction.operand_ids[0]]
        if operand in sent_nodes:
            continue
        operand_type = instructions[operand].shape
        local_shape = local_shapes[operand]
        fraction = _fraction_sent(instruction, operand_type.dimensions, local_shape)
        element_bits = ELEMENT_BITS[TYPE_NAMES.get(operand_type.element_type, "invalid")]
        sent_bytes = fraction * math.prod(local_shape) * element_bits / 8
        if sent_bytes > 0:
            permutes.append(ImpliedCollective(node, "collective-permute", 2, sent_bytes))
    return permutes


def _fraction_sent(instruction: Any, global_shape: Shape, local_shape: Shape) -> float:
    """Return the part of a shard that crosses to another device, along the sharded dimension where that is most."""
    dimensions = zip(_shifts(instruction, global_shape), global_shape, local_shape, strict=False)
    return max((min(shift / local, 1) for shift, size, local in dimensions if 0 < local < size), default=0)


def _shifts(instruction: Any, sizes: Shape) -> list[int]:
    """Return how far an element of the first operand can move along each dimension."""
    if instruction.opcode == b"slice":
        return [size - (bounds.limit - bounds.start) for bounds, size in zip(instruction.slice, sizes, strict=True)]
    if instruction.opcode == b"pad":
        return [abs(padding.low) + abs(padding.high) for padding in instruction.padding.dimensions]
    if instruction.opcode == b"reduce-window":
        return [max(window.size - window.stride, 0) for window in instruction.window.dimensions]
    return [size if dimension in instruction.dimensions else 0 for dimension, size in enumerate(sizes)]
