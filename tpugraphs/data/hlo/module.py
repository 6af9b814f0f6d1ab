"""An HLO module as the dataset's nodes and edges."""

import functools
import warnings
from typing import Any

import numpy as np

from tpugraphs._base.errors import InputError, RankingWarning
from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.details import details_of
from tpugraphs.data.hlo.inlining import inline_calls
from tpugraphs.data.hlo.source_lines import is_backward, resolve_sources, scope_of, source_of
from tpugraphs.data.hlo.trip_counts import loop_trips
from tpugraphs.graph import columns
from tpugraphs.graph.details import Details
from tpugraphs.graph.opcodes import ELEMENT_TYPES, OPCODE_IDS, TYPE_NAMES
from tpugraphs.graph.program import Origin, Program

_TYPE_COLUMNS = {number: columns.ELEMENT_TYPE.start + i for i, (_, number, _) in enumerate(ELEMENT_TYPES)}

# The most that an npz may hold in a column. It also keeps products of sizes finite in float32.
_MAX_VALUE = 2**62
_SPLIT_OVER_DEVICES = 3


def read_module(data: bytes) -> tuple[str, Program]:
    """The name and the program of a binary HloModuleProto, HloProto or HloSnapshot, with its calls inlined.

    An opcode that the dataset does not number becomes `unknown`, and such an element type `invalid`. One warning
    names them all.
    """
    module = parse_module(data)
    if any(op.opcode == b"fusion" for op in module_instructions(module)):
        warnings.warn(
            "the module has fusions, so it seems compiled; to rank layouts, use the HLO from before optimizations",
            RankingWarning,
            stacklevel=2,
        )
    elif any(op.sharding.type == _SPLIT_OVER_DEVICES for op in module_instructions(module)):
        warnings.warn(
            "the module is sharded, and its shapes are those of all devices together; "
            "StableHLO and `from_jax` give one device's",
            stacklevel=2,
        )
    program = module_program(module)
    warn_of_unknowns(module)
    return module.name.decode(errors="replace"), program


def parse_module(data: bytes) -> Any:
    """A checked `Module` message without calls."""
    module = _recognize(data)
    # Computations come first in the file, so one that ends before this field may have lost some.
    if not module.HasField("entry_computation_id") and all(computation.id for computation in module.computations):
        raise InputError("the HLO module names no entry computation: the file may be cut off")
    if any(size < 0 for op in module_instructions(module) for size in op.shape.dimensions):
        raise InputError("the HLO module has a negative size: unbounded dynamic shapes are not supported")
    resolve_sources(module)
    _number_as_scheduled(module)
    return inline_calls(module)


def _number_as_scheduled(module: Any) -> None:
    """A compiled module lists apart the order in which its instructions run. Its nodes keep the order of the file."""
    sequences = {entry.computation_id: entry.sequence.instruction_ids for entry in module.schedule.entries}
    for computation in (it for it in module.computations if it.id in sequences):
        turns = {number: turn for turn, number in enumerate(sequences[computation.id])}
        for op in computation.instructions:
            op.metadata.turn = turns.get(op.id, len(turns))


def _recognize(data: bytes) -> Any:
    """Protobufs do not say what they are, so each reading is tried for whether it makes sense."""
    cause = "the file is cut off or damaged, or is not an HLO module"
    for message, fields in (("Module", ()), ("Hlo", ("module",)), ("Snapshot", ("hlo", "module"))):
        try:
            module = functools.reduce(getattr, fields, schema.parse(message, data))
        except InputError as error:
            cause = schema.TOO_DEEP if str(error) == schema.TOO_DEEP else cause
            continue
        instructions = module_instructions(module)
        if instructions and all(op.opcode and op.HasField("shape") for op in instructions):
            return module
    raise InputError(cause)


def module_instructions(module: Any) -> list[Any]:
    """A module's instructions, in the order of its program's nodes."""
    return [op for computation in module.computations for op in computation.instructions]


def warn_of_unknowns(module: Any) -> None:
    """One warning, if the module holds what the dataset has no number for."""
    instructions = module_instructions(module)
    opcodes = {op.opcode.decode(errors="replace") for op in instructions} - OPCODE_IDS.keys()
    types = {op.shape.element_type for op in instructions} - _TYPE_COLUMNS.keys()
    found = [f"opcode {name!r} is read as 'unknown'" for name in sorted(opcodes)]
    found += [f"element type {TYPE_NAMES.get(number, number)} is read as 'invalid'" for number in sorted(types)]
    if found:
        message = f"not in the dataset's vocabulary, so for ranking layouts {'; '.join(found)}"
        warnings.warn(message, RankingWarning, stacklevel=3)


def module_program(module: Any) -> Program:
    """A node for each instruction of a `Module` message, in file order. Calls stay as they are."""
    instructions = module_instructions(module)
    if not instructions:
        raise InputError("the HLO module has no instructions")
    rows = {instruction.id: row for row, instruction in enumerate(instructions)}
    try:
        roots = {computation.id: rows[computation.root_id] for computation in module.computations}
        operands = [tuple(rows[operand] for operand in op.operand_ids) for op in instructions]
        called = [tuple(roots[callee] for callee in op.called_computation_ids) for op in instructions]
    except KeyError as missing:
        raise InputError(f"the HLO module refers to id {missing}, which it does not hold") from None

    examples, kinds = _distinct(instructions)
    features, details = _node_columns(examples)[kinds], list(map(details_of, examples))
    features[list(roots.values()), columns.IS_ROOT] = 1
    edges = {(node, source) for node in range(len(instructions)) for source in operands[node] + called[node]}
    splits, end = [0], 0
    for computation in module.computations:
        end += len(computation.instructions)
        if any(word in computation.name for word in (b"cluster", b"while", b"cond")):
            splits.append(end)
    opcodes = [OPCODE_IDS.get(op.opcode.decode(errors="replace"), 0) for op in instructions]
    return Program(
        node_feat=features,
        node_opcode=np.array(opcodes, dtype=np.uint8),
        edge_index=np.array(sorted(edges), dtype=np.int64).reshape(-1, 2),
        node_splits=np.array([sorted({*splits, end})], dtype=np.int64),
        origins=tuple(map(_origin, instructions, operands, called, (details[kind] for kind in kinds))),
        trips={rows[loop]: count for (_, loop), count in loop_trips(module).items()},
        donated=frozenset(entry.parameter_number for entry in (*module.aliases.entries, *module.donors.entries)),
    )


def _origin(instruction: Any, operands: tuple[int, ...], called: tuple[int, ...], details: Details) -> Origin:
    dot = instruction.dot
    return Origin(
        name=instruction.name.decode(errors="replace"),
        operands=operands,
        source=source_of(instruction.metadata),
        batch_dimensions=(tuple(dot.left_batch), tuple(dot.right_batch)),
        contracting_dimensions=(tuple(dot.left_contracting), tuple(dot.right_contracting)),
        tuple_index=instruction.tuple_index,
        called=called,
        scope=scope_of(instruction.metadata.op_name),
        opcode=instruction.opcode.decode(errors="replace"),
        details=details,
        classes=instruction.metadata.classes.decode(errors="replace"),
        turn=instruction.metadata.turn,
        is_backward=is_backward(instruction.metadata.op_name),
    )


def _distinct(instructions: list[Any]) -> tuple[list[Any], list[int]]:
    """Layers repeat, so each distinct op is worked out once: one of each, and every instruction's number among them."""
    numbers: dict[bytes, int] = {}
    kinds = [numbers.setdefault(_anonymous(instruction), len(numbers)) for instruction in instructions]
    return list(dict(zip(kinds, instructions, strict=True)).values()), kinds


def _node_columns(instructions: list[Any]) -> np.ndarray:
    rows = np.zeros((len(instructions), columns.COUNT), dtype=np.float32)
    try:
        with np.errstate(over="raise"):
            for row, instruction in zip(rows, instructions, strict=True):
                _write_columns(row, instruction)
        if np.abs(rows).max() > _MAX_VALUE:
            raise OverflowError
    except ArithmeticError:
        raise InputError("the HLO module holds a size that is out of range") from None
    return rows


def _anonymous(instruction: Any) -> bytes:
    """Without what only names it, or wires it to others."""
    copied = type(instruction)()
    copied.CopyFrom(instruction)
    for field in ("name", "id", "metadata", "operand_ids", "called_computation_ids"):
        copied.ClearField(field)
    return copied.SerializeToString()


def _write_columns(row: np.ndarray, instruction: Any) -> None:
    shape, window, convolution = instruction.shape, instruction.window.dimensions, instruction.convolution
    padding = instruction.padding.dimensions
    reversal = [dimension.reversal for dimension in window]
    row[_TYPE_COLUMNS.get(shape.element_type, _TYPE_COLUMNS[0])] = 1
    for column, value in (
        (columns.TUPLE_LENGTH, len(shape.tuple_shapes)),
        (columns.PARAMETER_NUMBER, instruction.parameter_number),
        (columns.REVERSED_COUNT, sum(reversal)),
        (columns.UNREVERSED_COUNT, len(reversal) - sum(reversal)),
        (columns.INPUT_BATCH, convolution.input_batch),
        (columns.INPUT_FEATURE, convolution.input_feature),
        (columns.KERNEL_INPUT_FEATURE, convolution.kernel_input_feature),
        (columns.KERNEL_OUTPUT_FEATURE, convolution.kernel_output_feature),
        (columns.OUTPUT_BATCH, convolution.output_batch),
        (columns.OUTPUT_FEATURE, convolution.output_feature),
        (columns.FEATURE_GROUP_COUNT, instruction.feature_group_count),
        (columns.BATCH_GROUP_COUNT, instruction.batch_group_count),
        (columns.IS_STABLE, instruction.is_stable),
    ):
        row[column] = value
    for part, values in (
        (columns.SHAPE, shape.dimensions),
        (columns.DIMENSIONS, instruction.dimensions),
        (columns.WINDOW_SIZE, [dimension.size for dimension in window]),
        (columns.WINDOW_STRIDE, [dimension.stride for dimension in window]),
        (columns.WINDOW_PADDING_LOW, [dimension.padding_low for dimension in window]),
        (columns.WINDOW_PADDING_HIGH, [dimension.padding_high for dimension in window]),
        (columns.WINDOW_DILATION, [dimension.window_dilation for dimension in window]),
        (columns.BASE_DILATION, [dimension.base_dilation for dimension in window]),
        (columns.WINDOW_REVERSAL, reversal),
        (columns.INPUT_SPATIAL, convolution.input_spatial),
        (columns.KERNEL_SPATIAL, convolution.kernel_spatial),
        (columns.SLICE_START, [dimension.start for dimension in instruction.slice]),
        (columns.SLICE_STRIDE, [dimension.stride for dimension in instruction.slice]),
        (columns.SLICE_LIMIT, [dimension.limit for dimension in instruction.slice]),
        (columns.DYNAMIC_SLICE_SIZES, instruction.dynamic_slice_sizes),
        (columns.EDGE_PADDING_LOW, [dimension.low for dimension in padding]),
        (columns.EDGE_PADDING_HIGH, [dimension.high for dimension in padding]),
        (columns.LAYOUT, shape.layout.minor_to_major),
    ):
        part.write(row, list(values))
