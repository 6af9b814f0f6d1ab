"""Calls replaced by the instructions that they call, as in the dataset's graphs."""

from dataclasses import dataclass
from typing import Any

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.details import cost_estimate_in
from tpugraphs.data.hlo.source_lines import inherit_source
from tpugraphs.data.npz import MAX_EDGES, MAX_NODES

MAX_DEPTH = 100
MAX_BYTES = 1_000_000_000


def inline_calls(module: Any) -> Any:
    """The module without `call`s, or the tuples that only carried their results.

    Each loop, conditional and reduction gets its own copy of the computations that it runs. A module with no
    calls is returned as it is, so that its nodes keep their numbers.
    """
    computations = {computation.id: computation for computation in module.computations}
    instructions = [op for computation in module.computations for op in computation.instructions]
    if len(computations) < len(module.computations):
        raise InputError("the HLO module has two computations with one id")
    has_calls = any(op.opcode == b"call" for op in instructions)
    try:
        size = _expanded_size(computations, module.entry_computation_id, {}, 0)
        if max(size.nodes, len(instructions)) > MAX_NODES or size.edges > MAX_EDGES or size.stored > MAX_BYTES:
            limits = f"{MAX_NODES:,} nodes, {MAX_EDGES:,} edges or {MAX_BYTES:,} bytes"
            raise InputError(f"the HLO module has over {limits} once inlined")
        if not has_calls and len({op.id for op in instructions}) == len(instructions):
            return module
        inliner = _Inliner(computations, module)
        inliner.module.entry_computation_id = inliner.copy(module.entry_computation_id)
    except KeyError as missing:
        raise InputError(f"the HLO module refers to id {missing} before it is defined, if it ever is") from None
    return inliner.module


@dataclass
class _Size:
    nodes: int = 0
    edges: int = 0
    stored: int = 0
    levels: int = 0


def _expanded_size(computations: dict[int, Any], number: int, known: dict[int, _Size], depth: int) -> _Size:
    """The size of a computation with all that it calls, found without expanding anything."""
    if depth + known.get(number, _Size()).levels > MAX_DEPTH:
        raise InputError(f"the HLO module's computations call themselves, or nest over {MAX_DEPTH} deep")
    if number not in known:
        size, defined = _Size(), set[int]()
        for instruction in computations[number].instructions:
            # This refuses a cycle, as well as a missing id.
            if undefined := set(instruction.operand_ids) - defined:
                raise KeyError(min(undefined))
            defined.add(instruction.id)
            _drop_payload(instruction)
            size.nodes += 1
            size.edges += len(instruction.operand_ids)
            size.stored += instruction.ByteSize()
            for callee in instruction.called_computation_ids:
                inner = _expanded_size(computations, callee, known, depth + 1)
                size.nodes += inner.nodes
                size.edges += inner.edges
                size.stored += inner.stored
                size.levels = max(size.levels, inner.levels + 1)
        known[number] = size
    return known[number]


@dataclass(eq=False)
class _Copy:
    """An instruction in its new place."""

    instruction: Any
    operands: list["_Copy"]
    called: list[int]
    caller: Any  # the metadata of the call that it came by, or None


class _Inliner:
    def __init__(self, computations: dict[int, Any], original: Any) -> None:
        self.computations = computations
        self.module = schema.message_class("Module")(
            name=original.name, aliases=original.aliases, donors=original.donors
        )
        self.count = 0

    def copy(self, number: int, caller: Any = None) -> int:
        """Add a computation to the new module, after those that it runs, and return its new id."""
        copies: list[_Copy] = []
        root = self._expand(self.computations[number], None, copies, caller)
        used, kept = {root}, []
        for copy in reversed(copies):
            if copy in used or copy.instruction.opcode not in (b"tuple", b"get-tuple-element"):
                used.update(copy.operands)
                kept.append(copy)
        ids = {copy: self.count + i for i, copy in enumerate(reversed(kept))}
        self.count += len(ids)
        new_id = len(self.module.computations) + 1
        target = self.module.computations.add(name=self.computations[number].name, id=new_id, root_id=ids[root])
        for copy, new in ids.items():
            instruction = target.instructions.add()
            instruction.CopyFrom(copy.instruction)
            inherit_source(instruction.metadata, copy.caller)
            instruction.id = new
            instruction.operand_ids[:] = [ids[operand] for operand in copy.operands]
            instruction.called_computation_ids[:] = copy.called
        return new_id

    def _expand(self, computation: Any, arguments: list[_Copy] | None, copies: list[_Copy], caller: Any) -> _Copy:
        """Append a computation's instructions to `copies`, and return its result."""
        values: dict[int, _Copy] = {}
        for op in computation.instructions:
            operands = [values[operand] for operand in op.operand_ids]
            if op.opcode == b"parameter" and arguments is not None:
                values[op.id] = _pick(arguments, op.parameter_number, "a call lacks argument")
            elif op.opcode == b"call":
                if len(op.called_computation_ids) != 1:
                    raise InputError("a call in the HLO module does not name one computation")
                call = schema.message_class("Metadata")()
                call.CopyFrom(op.metadata)
                inherit_source(call, caller)
                values[op.id] = self._expand(self.computations[op.called_computation_ids[0]], operands, copies, call)
            elif op.opcode == b"get-tuple-element" and operands and operands[0].instruction.opcode == b"tuple":
                values[op.id] = _pick(operands[0].operands, op.tuple_index, "a tuple lacks element")
            else:
                called = [self.copy(callee, caller) for callee in op.called_computation_ids]
                values[op.id] = _Copy(op, operands, called, caller)
                copies.append(values[op.id])
        return values[computation.root_id]


def _pick(copies: list[_Copy], index: int, complaint: str) -> _Copy:
    if not 0 <= index < len(copies):
        raise InputError(f"in the HLO module, {complaint} {index}")
    return copies[index]


def _drop_payload(instruction: Any) -> None:
    """A constant can hold a model's weights, which no column needs and each copy would repeat.

    Scalars and a loop's settings stay, as they tell its trips. So does a kernel's estimate of its cost.
    """
    if instruction.shape.dimensions or instruction.shape.tuple_shapes:
        instruction.ClearField("literal")
    if instruction.opcode != b"while" and instruction.backend_config:
        instruction.backend_config = cost_estimate_in(instruction.backend_config)
    instruction.DiscardUnknownFields()
