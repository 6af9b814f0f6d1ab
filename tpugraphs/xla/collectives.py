"""The collectives that shardings imply: Shardy's, placed on the nodes of the program as written."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy

from tpugraphs.data.hlo.module import module_instructions
from tpugraphs.graph.details import Exchange
from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.opcodes import ELEMENT_BITS, TYPE_NAMES

# The second pass joins an all-reduce and a slice of its result into a reduce-scatter.
TO_COLLECTIVES = "builtin.module(func.func(sdy-reshard-to-collectives),canonicalize)"
# Each op's attribute that names the mesh's axes along which it works.
_AXES = {
    "sdy.all_gather": "gathering_axes",
    "sdy.all_reduce": "reduction_axes",
    "sdy.all_to_all": "params",
    "sdy.collective_permute": "out_sharding",
    "sdy.reduce_scatter": "reduce_scatter_axes",
}
_SHIFTING = (b"concatenate", b"pad", b"reduce-window", b"reverse", b"slice")
_AXIS = re.compile(r'"([^"]*)"(?::\(\d+\)(\d+))?')
_MARK = re.compile(r"op_(\d+)")


class Collective(NamedTuple):
    opcode: str
    axes: str
    devices: int
    bytes: float
    whole: Shape  # the tensor's, on all devices together
    argument: int | None  # its number, if it is one of the program's arguments
    maker: int | None  # the mark of the op that makes it. A call leaves no node with its mark, as it is inlined
    user: int | None  # that of an op that uses it


def is_collective(op: Any) -> bool:
    return op.name in _AXES


def collective_of(op: Any, meshes: dict[str, Any], local: Shape) -> Collective:
    """`local` is one device's share of its operand."""
    mesh = sdy.TensorShardingAttr(op.attributes["out_sharding"]).mesh_or_ref
    mesh = sdy.MeshAttr(meshes[mesh.value] if isinstance(mesh, ir.FlatSymbolRefAttr) else mesh)
    sizes = {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, mesh.axes)}
    axes, tensor = str(op.attributes[_AXES[op.name]]), op.operands[0].type
    devices = math.prod(int(part or sizes.get(name, 1)) for name, part in _AXIS.findall(axes))
    element_bytes = max(getattr(tensor.element_type, "width", 64), 8) / 8
    opcode = op.name.removeprefix("sdy.").replace("_", "-")
    return Collective(opcode, axes, devices, math.prod(local) * element_bytes, tuple(tensor.shape), *_place(op))


def _place(op: Any) -> tuple[int | None, int | None, int | None]:
    value, user = op.operands[0], op
    while not isinstance(value.owner, ir.Block) and _reshards(value.owner.operation):
        value = value.owner.operation.operands[0]
    while _reshards(user) and (uses := list(user.results[0].uses)):
        user = uses[0].owner.operation
    if not isinstance(value.owner, ir.Block):
        return None, _mark(value.owner.operation), _mark(user)
    owner = value.owner.owner.operation
    is_main = owner.name == "func.func" and ir.StringAttr(owner.attributes["sym_name"]).value == "main"
    return ir.BlockArgument(value).arg_number if is_main else None, None, _mark(user)


def _reshards(op: Any) -> bool:
    return is_collective(op) or op.name == "sdy.all_slice"


def _mark(op: Any) -> int | None:
    found = _MARK.search(str(op.location))
    return int(found[1]) if found else None


def placed(collectives: Iterable[Collective], module: Any, marks: list[int | None]) -> tuple[Exchange, ...]:
    """`marks` has each node's. A function that is called twice has two nodes of one mark, and exchanges twice."""
    instructions = module_instructions(module)
    nodes = {instruction.id: node for node, instruction in enumerate(instructions)}
    operands = [[nodes[operand] for operand in instruction.operand_ids] for instruction in instructions]
    # Of the instructions that one op became, the last stands for it.
    inner = {operand for node, mark in enumerate(marks) for operand in operands[node] if marks[operand] == mark}
    marked: dict[int | None, list[int]] = defaultdict(list)
    for node, mark in enumerate(marks):
        if mark is not None and node not in inner:
            marked[mark].append(node)
    (entry,) = (each for each in module.computations if each.id == module.entry_computation_id)
    arguments = {op.parameter_number: [nodes[op.id]] for op in entry.instructions if op.opcode == b"parameter"}

    def holder(user: int, whole: Shape) -> int:
        return next((node for node in operands[user] if tuple(instructions[node].shape.dimensions) == whole), user)

    exchanges = {}
    for it in collectives:
        made = arguments.get(it.argument) or marked.get(it.maker)
        for node in made or [holder(user, it.whole) for user in marked.get(it.user, [nodes[entry.root_id]])]:
            # A tensor that two ops need in one way is sent once.
            exchanges[node, it.opcode, it.axes, it.whole] = Exchange(node, it.opcode, it.devices, it.bytes)
    return tuple(exchanges.values())


def shifted_between_devices(module: Any, shapes: dict[int, Shape], known: Iterable[Exchange]) -> tuple[Exchange, ...]:
    """An op that moves data along a split dimension passes that much to another device. Shardy leaves those to XLA."""
    instructions, exchanged = module_instructions(module), {exchange.node for exchange in known}
    nodes, found = {instruction.id: node for node, instruction in enumerate(instructions)}, []
    for node, instruction in enumerate(instructions):
        if instruction.opcode in _SHIFTING and (source := nodes[instruction.operand_ids[0]]) not in exchanged:
            whole, local = instructions[source].shape, shapes[source]
            sizes = zip(_shifts(instruction, whole.dimensions), whole.dimensions, local, strict=False)
            share = max((min(shift / ours, 1) for shift, size, ours in sizes if 0 < ours < size), default=0)
            size = share * math.prod(local) * ELEMENT_BITS[TYPE_NAMES.get(whole.element_type, "invalid")] / 8
            found += [Exchange(node, "collective-permute", 2, size)] * (size > 0)
    return tuple(found)


def _shifts(instruction: Any, sizes: Shape) -> list[int]:
    """How far an element of the first operand can move along each dimension."""
    if instruction.opcode == b"slice":
        return [size - (cut.limit - cut.start) for cut, size in zip(instruction.slice, sizes, strict=True)]
    if instruction.opcode == b"pad":
        return [abs(edges.low) + abs(edges.high) for edges in instruction.padding.dimensions]
    if instruction.opcode == b"reduce-window":
        return [max(side.size - side.stride, 0) for side in instruction.window.dimensions]
    return [size * (dimension in instruction.dimensions) for dimension, size in enumerate(sizes)]
