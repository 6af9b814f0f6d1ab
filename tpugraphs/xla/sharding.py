"""One device's share of each tensor of a sharded program, from Shardy's propagation.

Shardy works on StableHLO and our nodes are HLO's. So each op is given a number as its name, which its HLO
instructions inherit. The nodes stay those of the program as written, so that configs do not depend on the mesh.
"""

import functools
import math
import re
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import sdy
from jax.interpreters.mlir import make_ir_context

from tpugraphs.data.hlo.module import module_instructions, module_program
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.details import Exchange
from tpugraphs.graph.layouts import Shape
from tpugraphs.graph.program import Program
from tpugraphs.xla.collectives import TO_COLLECTIVES, collective_of, is_collective, placed, shifted_between_devices
from tpugraphs.xla.conversion import bytecode, first_line, hlo_module, upgraded

# The second pass gives each op the operands that it really gets, such as a weight once it is gathered.
_PASSES = "builtin.module(sdy-propagation-pipeline,func.func(sdy-insert-explicit-reshards{enable-full-version=true}))"
ANNOTATIONS = (b"Sharding", b"xla.sdy.FuncResultSharding")
_MARK = re.compile(rb"op_(\d+)$")


@dataclass(frozen=True)
class _Share:
    whole: Shape
    local: Shape

    def of(self, shape: Shape) -> Shape | None:
        """The share of a tensor of this size, but for dimensions of size 1, which HLO reshapes away and back."""
        if [size for size in shape if size != 1] != [size for size in self.whole if size != 1]:
            return None
        sizes = (local for whole, local in zip(self.whole, self.local, strict=True) if whole != 1)
        return tuple(1 if size == 1 else next(sizes) for size in shape)


@dataclass(frozen=True)
class _OpShares:
    results: list[_Share]
    operands: list[_Share]


@dataclass(frozen=True)
class _Partition:
    devices: int
    shapes: dict[int, Shape] = field(default_factory=dict)  # one device's, by node, where they are known
    exchanges: tuple[Exchange, ...] = ()


def with_input_shardings(code: bytes, sharded: bytes) -> bytes:
    """`code`, with the arguments' shardings of another lowering of its function, whose ops may differ a little."""
    with make_ir_context() as context:
        target, source = upgraded(code, context), upgraded(sharded, context)
        symbols = ir.SymbolTable(target.operation)
        with ir.InsertionPoint.at_block_begin(target.body):
            for op in source.body.operations:
                if op.operation.name == "sdy.mesh" and op.sym_name.value not in symbols:
                    op.operation.clone()
        attributes = ir.SymbolTable(source.operation)["main"].attributes
        if "arg_attrs" in attributes:
            symbols["main"].attributes["arg_attrs"] = attributes["arg_attrs"]
        target.operation.attributes["mhlo.num_partitions"] = source.operation.attributes["mhlo.num_partitions"]
        return bytecode(target)


def device_program(module: Any, written: Program, code: bytes) -> Program:
    """The program `written` in an HLO module, as one device runs it. `code` is the module's StableHLO."""
    if b"sdy" not in code and b"mhlo.sharding" not in code:
        return written
    local = type(module)()
    local.CopyFrom(module)
    partition = _partition(code)
    _resize(local, partition.shapes)
    _bypass_annotations(local)
    return replace(
        module_program(local),
        written_fingerprint=written.fingerprint,
        jax_version=written.jax_version,
        devices=partition.devices,
        exchanges=partition.exchanges,
    )


def _partition(code: bytes) -> _Partition:
    with make_ir_context() as context:
        stablehlo = upgraded(code, context)
        stated = stablehlo.operation.attributes.get("mhlo.num_partitions")
        if stated is not None and stated.value == 1:
            return _Partition(1)
        for number, op in enumerate(_ops(stablehlo.operation)):
            op.location = ir.Location.name(f"op_{number}")
        marked = hlo_module(bytecode(stablehlo))
        for op in _ops(stablehlo.operation):
            if op.name.startswith("chlo.") and op.name != "chlo.ragged_dot" and op.operands:
                _add_sharding_rule(op)
        meshes = {op.sym_name.value: op.mesh for op in stablehlo.body.operations if op.operation.name == "sdy.mesh"}
        try:
            if not meshes:
                raise ValueError("it was not lowered for Shardy")
            passmanager.PassManager.parse(_PASSES).run(stablehlo.operation)
        except (ir.MLIRError, ValueError) as error:
            warnings.warn(f"the shapes are those of all devices together: {first_line(error)}", stacklevel=2)
            return _Partition(1)
        shares: dict[int, _OpShares] = {}
        share = functools.cache(functools.partial(_share, meshes))
        for op in _ops(stablehlo.operation):
            # An op that the passes add has the name of the one that it serves.
            mark = isinstance(op.location, ir.NameLoc) and _MARK.search(op.location.name_str.encode())
            if mark and op.name not in ("sdy.reshard", "sdy.all_reduce"):
                sides = ([share(value.type, _sharding(value)) for value in side] for side in (op.results, op.operands))
                shares[int(mark[1])] = _OpShares(*sides)
        devices = max(
            math.prod(sdy.MeshAxisAttr(axis).size for axis in sdy.MeshAttr(it).axes) for it in meshes.values()
        )
        passmanager.PassManager.parse(TO_COLLECTIVES).run(stablehlo.operation)
        collectives = [
            collective_of(op, meshes, share(op.operands[0].type, _sharding(op.operands[0])).local)
            for op in filter(is_collective, _ops(stablehlo.operation))
        ]
    _bypass_annotations(marked)
    found = (_MARK.search(instruction.metadata.op_name) for instruction in module_instructions(marked))
    exchanges = placed(collectives, marked, [int(mark[1]) if mark else None for mark in found])
    shapes = _shapes_by_node(marked, shares)
    return _Partition(devices, shapes, exchanges + shifted_between_devices(marked, shapes, exchanges))


def _ops(root: Any) -> list[Any]:
    found = []

    def note(op: Any) -> Any:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(note)
    return found


def _add_sharding_rule(op: Any) -> None:
    """Shardy has no rules for CHLO's ops, such as `square` and `top_k`. They keep each dimension in its place."""
    sides = [[tuple(value.type.shape) for value in side] for side in (op.operands, op.results)]
    if len({len(shape) for side in sides for shape in side}) > 1 or not 0 < len(sides[0][0]) <= MAX_RANK:
        return
    factors: dict[tuple[int, int], str] = {}  # a letter from i on, by dimension and size

    def mapping(shape: Shape) -> str:
        letters = [factors.setdefault(place, chr(ord("i") + len(factors))) for place in enumerate(shape)]
        return f"[{','.join(letters)}]"

    operands, results = (",".join(map(mapping, side)) for side in sides)
    sizes = ",".join(f"{letter}={size}" for (_, size), letter in factors.items())
    rule = f"#sdy.op_sharding_rule<({operands})->({results}) {{{sizes}}}, custom>"
    op.attributes["sdy.sharding_rule"] = ir.Attribute.parse(rule)


def _share(meshes: dict[str, Any], tensor_type: Any, attribute: Any) -> _Share:
    whole = tuple(getattr(tensor_type, "shape", ()))
    if attribute is None:
        return _Share(whole, whole)
    sharding = sdy.TensorShardingAttr(attribute)
    mesh = sharding.mesh_or_ref
    mesh = sdy.MeshAttr(meshes[mesh.value] if isinstance(mesh, ir.FlatSymbolRefAttr) else mesh)
    sizes = {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, mesh.axes)}
    local = list(whole)
    for position, dimension in enumerate(map(sdy.DimensionShardingAttr, sharding.dimension_shardings)):
        ways = math.prod(
            sdy.SubAxisInfoAttr(axis.sub_axis_info).size if axis.sub_axis_info else sizes[axis.name]
            for axis in map(sdy.AxisRefAttr, dimension.axes)
        )
        local[position] = -(-whole[position] // ways)
    return _Share(whole, tuple(local))


def _sharding(value: Any) -> Any:
    """A result's sharding is on its op, a function's argument's on the function, and a loop state's on the loop."""
    if isinstance(value.owner, ir.Block):
        owner, index = value.owner.owner.operation, ir.BlockArgument(value).arg_number
        if owner.name == "func.func":
            listed: Any = owner.attributes.get("arg_attrs")
            return listed[index]["sdy.sharding"] if listed and "sdy.sharding" in listed[index] else None
        if owner.name != "stablehlo.while":
            return None
    else:
        owner, index = value.owner.operation, ir.OpResult(value).result_number
    for key in ("sdy.sharding", "out_shardings"):
        if key in owner.attributes:
            return sdy.TensorShardingPerValueAttr(owner.attributes[key]).shardings[index]
    return owner.attributes.get("sharding") or owner.attributes.get("out_sharding")


def _shapes_by_node(module: Any, shares: dict[int, _OpShares]) -> dict[int, Shape]:
    """A node takes the shape that a convolution or dot needs of it, else its own op's, else any consumer's."""
    instructions = module_instructions(module)
    nodes = {instruction.id: node for node, instruction in enumerate(instructions)}
    own: dict[int, Shape] = {}
    consumed: dict[int, Shape] = {}
    multiplied: dict[int, Shape] = {}
    products: dict[int, Shape] = {}
    wholes, share_of = [tuple(each.shape.dimensions) for each in instructions], functools.cache(_Share.of)

    def note(found: dict[int, Shape], node: int, candidates: list[_Share]) -> None:
        if len(fitting := {local for it in candidates if (local := share_of(it, wholes[node])) is not None}) == 1:
            found[node] = fitting.pop()

    for node, instruction in enumerate(instructions):
        mark = _MARK.search(instruction.metadata.op_name)
        if mark and (op := shares.get(int(mark[1]))):
            is_matmul = instruction.opcode in (b"convolution", b"dot")
            note(products if is_matmul else own, node, op.results)
            for position, operand in enumerate(instruction.operand_ids):
                candidates = op.operands[position : position + 1] if is_matmul else op.operands
                note(multiplied if is_matmul else consumed, nodes[operand], candidates)
    return _filled(module, consumed | own | multiplied | products)


def _filled(module: Any, shapes: dict[int, Shape]) -> dict[int, Shape]:
    """Add the nodes that have no op of their own once Shardy is done."""
    instructions = module_instructions(module)
    nodes = {instruction.id: node for node, instruction in enumerate(instructions)}
    # What a loop only carries is split as in the rest of its slot. Inner loops come first, so go both ways.
    slots = [[nodes[member] for member in slot] for slot in _loop_slots(module)]
    for slot in (*slots, *reversed(slots)):
        if known := [shapes[node] for node in slot if node in shapes]:
            shapes |= {node: known[0] for node in slot if node not in shapes}
    # A constant, or an op that was merged with its twin, is split as most tensors of its shape are.
    wholes = [tuple(instruction.shape.dimensions) for instruction in instructions]
    counts = Counter((wholes[node], local) for node, local in shapes.items())
    usual = dict(pair for pair, _ in reversed(counts.most_common()))
    return {node: usual.get(whole, whole) for node, whole in enumerate(wholes)} | shapes


def _loop_slots(module: Any) -> list[list[int]]:
    """For each element of each loop's state, the ids of the instructions that hold it."""
    by_id = {instruction.id: instruction for instruction in module_instructions(module)}
    computations = {computation.id: computation for computation in module.computations}
    loop_of: dict[int, int] = {}  # by the id of a tuple that is the loop's state
    slots: dict[tuple[int, int], list[int]] = defaultdict(list)
    for loop in (instruction for instruction in by_id.values() if instruction.opcode == b"while"):
        called = [computations[callee] for callee in loop.called_computation_ids]
        parameters = [op.id for computation in called for op in computation.instructions if op.opcode == b"parameter"]
        loop_of |= dict.fromkeys([loop.id, *parameters], loop.id)
        for state in (by_id[called[0].root_id], by_id[loop.operand_ids[0]]):
            for index, element in enumerate(state.operand_ids if state.opcode == b"tuple" else ()):
                slots[loop.id, index].append(element)
    for instruction in by_id.values():
        if instruction.opcode == b"get-tuple-element" and instruction.operand_ids[0] in loop_of:
            slots[loop_of[instruction.operand_ids[0]], instruction.tuple_index].append(instruction.id)
    return list(slots.values())


def _resize(module: Any, shapes: dict[int, Shape]) -> None:
    instructions = module_instructions(module)
    for node, shape in shapes.items():
        instruction = instructions[node]
        for cut, whole, local in zip(instruction.slice, instruction.shape.dimensions, shape, strict=False):
            cut.limit -= (whole - local) * cut.stride
        if instruction.dynamic_slice_sizes:
            instruction.dynamic_slice_sizes[:] = shape
        instruction.shape.dimensions[:] = shape


def _bypass_annotations(module: Any) -> None:
    """The calls that only state a sharding move no data. They keep their numbers, as scalars that nothing reads."""
    for computation in module.computations:
        sources: dict[int, int] = {}
        for instruction in computation.instructions:
            instruction.operand_ids[:] = [sources.get(operand, operand) for operand in instruction.operand_ids]
            if instruction.custom_call_target in ANNOTATIONS and len(instruction.operand_ids) == 1:
                sources[instruction.id] = instruction.operand_ids.pop()
                instruction.shape.ClearField("dimensions")
                instruction.shape.ClearField("layout")
        computation.root_id = sources.get(computation.root_id, computation.root_id)
