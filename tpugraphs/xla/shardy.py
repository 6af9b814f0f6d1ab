"""Running Shardy's sharding propagation on StableHLO, and reading the shards and the collectives that it finds.

Shardy is XLA's partitioner (https://openxla.org/shardy). It works on StableHLO ops, but a program's nodes are HLO
instructions. So each op is first given a number as its name, `op_N`, which the instructions that it becomes inherit.
All results here refer to ops by these numbers. `sharding.py` and `collectives.py` carry them over to the nodes.
"""

import functools
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import sdy
from jax.interpreters.mlir import make_ir_context

from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.layouts import Shape
from tpugraphs.xla.conversion import first_line, parse_stablehlo, to_bytecode, to_hlo

# The second pass gives each op the operands that it really gets, such as a weight after it is gathered.
_PROPAGATION_PASSES = (
    "builtin.module(sdy-propagation-pipeline,func.func(sdy-insert-explicit-reshards{enable-full-version=true}))"
)
# The second pass joins an all-reduce and a slice of its result into a reduce-scatter.
_COLLECTIVE_PASSES = "builtin.module(func.func(sdy-reshard-to-collectives),canonicalize)"
# Shardy's collectives, and the attribute of each that names the mesh axes along which it works.
_AXES_ATTRIBUTES = {
    "sdy.all_gather": "gathering_axes",
    "sdy.all_reduce": "reduction_axes",
    "sdy.all_to_all": "params",
    "sdy.collective_permute": "out_sharding",
    "sdy.reduce_scatter": "reduce_scatter_axes",
}
# A mesh axis is printed as "name", and a sub-axis of it as "name":(pre_size)size.
_AXIS = re.compile(r'"([^"]*)"(?::\(\d+\)(\d+))?')
_NUMBER_IN_NAME = re.compile(rb"op_(\d+)$")
_NUMBER_IN_LOCATION = re.compile(r"op_(\d+)")


@dataclass(frozen=True)
class Shard:
    """One device's part of a tensor.

    Attributes:
        global_shape: The tensor's shape on all devices together.
        local_shape: Its shape on one device, rounded up where a dimension does not divide evenly.
    """

    global_shape: Shape
    local_shape: Shape

    def local_shape_of(self, shape: Shape) -> Shape | None:
        """Apply this sharding to an HLO tensor. HLO reshapes dimensions of size 1 away and back, so they may differ.

        Args:
            shape: The HLO tensor's global shape.

        Returns:
            Its shape on one device, or None if it differs from `global_shape` in more than dimensions of size 1.
        """
        if [size for size in shape if size != 1] != [size for size in self.global_shape if size != 1]:
            return None
        local_sizes = (local for size, local in zip(self.global_shape, self.local_shape, strict=True) if size != 1)
        return tuple(1 if size == 1 else next(local_sizes) for size in shape)


class OpShards(NamedTuple):
    """The shards that one op works on.

    Attributes:
        results: One for each result.
        operands: One for each operand, after any resharding for this op.
    """

    results: list[Shard]
    operands: list[Shard]


class ShardyCollective(NamedTuple):
    """A collective that Shardy inserted, located by the ops around it.

    Attributes:
        opcode: Its HLO opcode, such as "all-gather".
        axes: The mesh axes along which it works, as Shardy prints them.
        group_size: The number of devices that take part.
        operand_bytes: The size of one device's shard of its operand.
        global_shape: The operand's shape on all devices together.
        argument: The operand's position among the program's arguments, if it is one of them.
        producer: The number of the op that computes the operand, if one does. A call is inlined in HLO, so no node
            has a call's number.
        consumer: The number of an op that uses the result, if one does.
    """

    opcode: str
    axes: str
    group_size: int
    operand_bytes: float
    global_shape: Shape
    argument: int | None
    producer: int | None
    consumer: int | None


@dataclass(frozen=True)
class ShardyResult:
    """What Shardy found in a sharded program.

    Attributes:
        num_devices: The size of the largest mesh.
        numbered_hlo: The `HloModuleProto` of the program as written, whose instructions have an `op_number`.
        op_shards: The shards of each op, by its number.
        inserted_collectives: The collectives that the shardings imply.
    """

    num_devices: int
    numbered_hlo: Any
    op_shards: dict[int, OpShards]
    inserted_collectives: list[ShardyCollective]


def with_input_shardings(bytecode: bytes, sharded_bytecode: bytes) -> bytes:
    """Copy the meshes and the arguments' shardings from one lowering of a function to another.

    Args:
        bytecode: The StableHLO whose ops are the graph's nodes.
        sharded_bytecode: The same function lowered with sharded arguments. Its ops may differ a little.

    Returns:
        The StableHLO of `bytecode`, with sharded arguments.
    """
    with make_ir_context() as context:
        target = parse_stablehlo(bytecode, context)
        source = parse_stablehlo(sharded_bytecode, context)
        symbols = ir.SymbolTable(target.operation)
        with ir.InsertionPoint.at_block_begin(target.body):
            for op in source.body.operations:
                if op.operation.name == "sdy.mesh" and op.sym_name.value not in symbols:
                    op.operation.clone()
        attributes = ir.SymbolTable(source.operation)["main"].attributes
        if "arg_attrs" in attributes:
            symbols["main"].attributes["arg_attrs"] = attributes["arg_attrs"]
        target.operation.attributes["mhlo.num_partitions"] = source.operation.attributes["mhlo.num_partitions"]
        return to_bytecode(target)


def propagate_shardings(bytecode: bytes) -> ShardyResult | None:
    """Run Shardy on a program.

    Args:
        bytecode: StableHLO with sharding annotations.

    Returns:
        The shards and the collectives. None if the program is for one device, or, with a warning, if Shardy fails.
    """
    with make_ir_context() as context:
        module = parse_stablehlo(bytecode, context)
        num_partitions = module.operation.attributes.get("mhlo.num_partitions")
        if num_partitions is not None and num_partitions.value == 1:
            return None

        for number, op in enumerate(_all_ops(module)):
            op.location = ir.Location.name(f"op_{number}")
        numbered_hlo = to_hlo(to_bytecode(module))

        for op in _all_ops(module):
            if op.name.startswith("chlo.") and op.name != "chlo.ragged_dot" and op.operands:
                _add_sharding_rule(op)
        meshes = {op.sym_name.value: op.mesh for op in module.body.operations if op.operation.name == "sdy.mesh"}
        try:
            if not meshes:
                raise ValueError("it was not lowered for Shardy")
            passmanager.PassManager.parse(_PROPAGATION_PASSES).run(module.operation)
        except (ir.MLIRError, ValueError) as error:
            warnings.warn(f"the shapes are those of all devices together: {first_line(error)}", stacklevel=2)
            return None

        cached_shard = functools.cache(functools.partial(_shard, meshes))

        def shard_of(value: Any) -> Shard:
            return cached_shard(value.type, _sharding_attribute(value))

        op_shards = _read_op_shards(module, shard_of)
        num_devices = max(math.prod(_axis_sizes(mesh).values()) for mesh in meshes.values())

        passmanager.PassManager.parse(_COLLECTIVE_PASSES).run(module.operation)
        inserted = [
            _read_collective(op, meshes, shard_of(op.operands[0]))
            for op in _all_ops(module)
            if op.name in _AXES_ATTRIBUTES
        ]
    return ShardyResult(num_devices, numbered_hlo, op_shards, inserted)


def op_number(instruction: Any) -> int | None:
    """Return the number of the StableHLO op that an HLO instruction came from.

    Args:
        instruction: An instruction of `ShardyResult.numbered_hlo`.

    Returns:
        The number, or None if the instruction did not inherit one.
    """
    match = _NUMBER_IN_NAME.search(instruction.metadata.op_name)
    return int(match[1]) if match else None


def _all_ops(module: Any) -> list[Any]:
    ops = []

    def visit(op: Any) -> Any:
        ops.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return ops


def _add_sharding_rule(op: Any) -> None:
    """Supply the rule that Shardy lacks for a CHLO op, such as `square` or `top_k`: each dimension stays in place."""
    operand_shapes = [tuple(value.type.shape) for value in op.operands]
    result_shapes = [tuple(value.type.shape) for value in op.results]
    ranks = {len(shape) for shape in (*operand_shapes, *result_shapes)}
    if len(ranks) > 1 or not 0 < len(operand_shapes[0]) <= MAX_RANK:
        return
    # A rule is written like an einsum. Each pair of a dimension and a size is a factor, named by a letter from i on.
    factors: dict[tuple[int, int], str] = {}

    def subscripts(shape: Shape) -> str:
        letters = [factors.setdefault(factor, chr(ord("i") + len(factors))) for factor in enumerate(shape)]
        return f"[{','.join(letters)}]"

    operands = ",".join(map(subscripts, operand_shapes))
    results = ",".join(map(subscripts, result_shapes))
    sizes = ",".join(f"{letter}={size}" for (_, size), letter in factors.items())
    rule = f"#sdy.op_sharding_rule<({operands})->({results}) {{{sizes}}}, custom>"
    op.attributes["sdy.sharding_rule"] = ir.Attribute.parse(rule)


def _read_op_shards(module: Any, shard_of: Callable[[Any], Shard]) -> dict[int, OpShards]:
    op_shards = {}
    for op in _all_ops(module):
        # The ops that the passes add have the number of the op that they serve, and must not stand in for it.
        if op.name in ("sdy.reshard", "sdy.all_reduce") or not isinstance(op.location, ir.NameLoc):
            continue
        match = _NUMBER_IN_NAME.search(op.location.name_str.encode())
        if match:
            op_shards[int(match[1])] = OpShards(list(map(shard_of, op.results)), list(map(shard_of, op.operands)))
    return op_shards


def _sharding_attribute(value: Any) -> Any:
    """Find a value's sharding, or None. It is on the op of a result, the function of an argument, or a carry's loop."""
    if isinstance(value.owner, ir.Block):
        owner = value.owner.owner.operation
        index = ir.BlockArgument(value).arg_number
        if owner.name == "func.func":
            arguments: Any = owner.attributes.get("arg_attrs")
            return arguments[index]["sdy.sharding"] if arguments and "sdy.sharding" in arguments[index] else None
        if owner.name != "stablehlo.while":
            return None
    else:
        owner = value.owner.operation
        index = ir.OpResult(value).result_number
    for key in ("sdy.sharding", "out_shardings"):
        if key in owner.attributes:
            return sdy.TensorShardingPerValueAttr(owner.attributes[key]).shardings[index]
    return owner.attributes.get("sharding") or owner.attributes.get("out_sharding")


def _mesh_of(sharding: Any, meshes: dict[str, Any]) -> Any:
    """Return the mesh that a `TensorShardingAttr` holds or refers to by name."""
    mesh = sharding.mesh_or_ref
    return meshes[mesh.value] if isinstance(mesh, ir.FlatSymbolRefAttr) else mesh


def _axis_sizes(mesh: Any) -> dict[str, int]:
    return {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, sdy.MeshAttr(mesh).axes)}


def _shard(meshes: dict[str, Any], tensor_type: Any, attribute: Any) -> Shard:
    global_shape = tuple(getattr(tensor_type, "shape", ()))
    if attribute is None:
        return Shard(global_shape, global_shape)
    sharding = sdy.TensorShardingAttr(attribute)
    axis_sizes = _axis_sizes(_mesh_of(sharding, meshes))
    local_shape = list(global_shape)
    for position, dimension in enumerate(map(sdy.DimensionShardingAttr, sharding.dimension_shardings)):
        num_shards = math.prod(
            sdy.SubAxisInfoAttr(axis.sub_axis_info).size if axis.sub_axis_info else axis_sizes[axis.name]
            for axis in map(sdy.AxisRefAttr, dimension.axes)
        )
        local_shape[position] = (global_shape[position] + num_shards - 1) // num_shards
    return Shard(global_shape, tuple(local_shape))


def _read_collective(op: Any, meshes: dict[str, Any], operand_shard: Shard) -> ShardyCollective:
    axis_sizes = _axis_sizes(_mesh_of(sdy.TensorShardingAttr(op.attributes["out_sharding"]), meshes))
    axes = str(op.attributes[_AXES_ATTRIBUTES[op.name]])
    element_bits = max(getattr(op.operands[0].type.element_type, "width", 64), 8)
    operand = _before_resharding(op.operands[0])
    return ShardyCollective(
        opcode=op.name.removeprefix("sdy.").replace("_", "-"),
        axes=axes,
        group_size=math.prod(int(sub_size or axis_sizes.get(name, 1)) for name, sub_size in _AXIS.findall(axes)),
        operand_bytes=math.prod(operand_shard.local_shape) * (element_bits / 8),
        global_shape=operand_shard.global_shape,
        argument=_main_argument_position(operand),
        producer=None if isinstance(operand.owner, ir.Block) else _number_in_location(operand.owner.operation),
        consumer=_number_in_location(_consumer_after_resharding(op)),
    )


def _is_resharding(op: Any) -> bool:
    return op.name in _AXES_ATTRIBUTES or op.name == "sdy.all_slice"


def _before_resharding(value: Any) -> Any:
    """Follow a value back through a chain of collectives and slices."""
    while not isinstance(value.owner, ir.Block) and _is_resharding(value.owner.operation):
        value = value.owner.operation.operands[0]
    return value


def _consumer_after_resharding(op: Any) -> Any:
    """Follow an op's first use forward through a chain of collectives and slices."""
    while _is_resharding(op):
        uses = list(op.results[0].uses)
        if not uses:
            break
        op = uses[0].owner.operation
    return op


def _main_argument_position(value: Any) -> int | None:
    if not isinstance(value.owner, ir.Block):
        return None
    owner = value.owner.owner.operation
    is_main = owner.name == "func.func" and ir.StringAttr(owner.attributes["sym_name"]).value == "main"
    return ir.BlockArgument(value).arg_number if is_main else None


def _number_in_location(op: Any) -> int | None:
    match = _NUMBER_IN_LOCATION.search(str(op.location))
    return int(match[1]) if match else None
