"""An HLO module as the dataset's nodes and edges."""

import contextlib
import warnings
from typing import Any

import numpy as np

from tpugraphs.errors import InputError
from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import ELEMENT_TYPES, OPCODE_IDS
from tpugraphs.graph.program import Origin, Program
from tpugraphs.io import schema
from tpugraphs.io.inlining import inline_calls

_TYPE_COLUMNS = {number: columns.ELEMENT_TYPE.start + i for i, (_, number, _) in enumerate(ELEMENT_TYPES)}

# The most that an npz may hold in a column. It also keeps products of sizes finite in float32.
_MAX_VALUE = 2**62


def read_module(data: bytes) -> tuple[str, Program]:
    """The name and the program of a binary HloModuleProto or HloProto, with its calls inlined.

    An opcode that the dataset does not number becomes `unknown`, and such an element type `invalid`, which
    counts as four bytes. One warning names them all.
    """
    module = parse_module(data)
    if any(it.opcode == b"fusion" for it in module_instructions(module)):
        warnings.warn(
            "the module has fusions, so it seems compiled; use the HLO from before optimizations", stacklevel=2
        )
    return module.name.decode(errors="replace"), warned_program(module)


def parse_module(data: bytes) -> Any:
    """A checked `Module` message without calls."""
    module = _recognize(data)
    # Computations come first in the file, so one that ends before this field may have lost some.
    if not module.HasField("entry_computation_id") and all(it.id for it in module.computations):
        raise InputError("the HLO module names no entry computation: the file may be cut off")
    if any(size < 0 for it in module_instructions(module) for size in it.shape.dimensions):
        raise InputError("the HLO module has a negative size: unbounded dynamic shapes are not supported")
    return inline_calls(module)


def _recognize(data: bytes) -> Any:
    """Protobufs do not say what they are, so each reading is tried for whether it makes sense."""
    for message in ("Module", "Hlo"):
        with contextlib.suppress(InputError):
            parsed = schema.parse(message, data)
            module = parsed.module if message == "Hlo" else parsed
            instructions = module_instructions(module)
            if instructions and all(it.opcode and it.HasField("shape") for it in instructions):
                return module
    raise InputError("the file is cut off or damaged, or is not an HLO module")


def module_instructions(module: Any) -> list[Any]:
    """A module's instructions, in the order of its program's nodes."""
    return [it for computation in module.computations for it in computation.instructions]


def warned_program(module: Any) -> Program:
    """As `module_program`, with one warning if the module holds what the dataset has no number for."""
    program = module_program(module)
    instructions = module_instructions(module)
    opcodes = {it.opcode.decode(errors="replace") for it in instructions} - OPCODE_IDS.keys()
    types = {it.shape.element_type for it in instructions} - _TYPE_COLUMNS.keys()
    found = [f"opcode {name!r} is read as 'unknown'" for name in sorted(opcodes)]
    found += [f"element type {number} is read as 'invalid', of four bytes" for number in sorted(types)]
    if found:
        warnings.warn(f"not in the dataset's vocabulary: {'; '.join(found)}", stacklevel=3)
    return program


def module_program(module: Any) -> Program:
    """A node for each instruction of a `Module` message, in file order. Calls stay as they are."""
    instructions = module_instructions(module)
    if not instructions:
        raise InputError("the HLO module has no instructions")
    rows = {instruction.id: row for row, instruction in enumerate(instructions)}
    try:
        roots = {computation.id: rows[computation.root_id] for computation in module.computations}
        operands = [tuple(rows[operand] for operand in it.operand_ids) for it in instructions]
        called = [tuple(roots[callee] for callee in it.called_computation_ids) for it in instructions]
    except KeyError as missing:
        raise InputError(f"the HLO module refers to id {missing}, which it does not hold") from None

    features = np.zeros((len(instructions), columns.COUNT), dtype=np.float32)
    try:
        with np.errstate(over="raise"):
            for row, instruction in zip(features, instructions, strict=True):
                _write_columns(row, instruction)
        if np.abs(features).max() > _MAX_VALUE:
            raise OverflowError
    except ArithmeticError:
        raise InputError("the HLO module holds a size that is out of range") from None
    features[list(roots.values()), columns.IS_ROOT] = 1
    edges = {(node, source) for node in range(len(instructions)) for source in operands[node] + called[node]}
    splits, end = [0], 0
    for computation in module.computations:
        end += len(computation.instructions)
        if any(word in computation.name for word in (b"cluster", b"while", b"cond")):
            splits.append(end)
    opcodes = [OPCODE_IDS.get(it.opcode.decode(errors="replace"), 0) for it in instructions]
    return Program(
        node_feat=features,
        node_opcode=np.array(opcodes, dtype=np.uint8),
        edge_index=np.array(sorted(edges), dtype=np.int64).reshape(-1, 2),
        node_splits=np.array([sorted({*splits, end})], dtype=np.int64),
        origins=tuple(_origin(it, ids, module.stack) for it, ids in zip(instructions, operands, strict=True)),
    )


def _origin(instruction: Any, operands: tuple[int, ...], stack: Any) -> Origin:
    dot = instruction.dot
    return Origin(
        name=instruction.name.decode(errors="replace"),
        operands=operands,
        source=_source(instruction.metadata, stack),
        batch_dimensions=(tuple(dot.left_batch), tuple(dot.right_batch)),
        contracting_dimensions=(tuple(dot.left_contracting), tuple(dot.right_contracting)),
    )


def _source(metadata: Any, stack: Any) -> str:
    """The file and line that wrote an instruction. Current JAX keeps them in a table, numbered from 1."""
    file, line = metadata.source_file, metadata.source_line
    if not file and 0 < metadata.frame_id <= len(stack.frames):
        location_id = stack.frames[metadata.frame_id - 1].location_id
        if 0 < location_id <= len(stack.locations):
            location = stack.locations[location_id - 1]
            if 0 < location.file_id <= len(stack.files):
                file, line = stack.files[location.file_id - 1], location.line
    return f"{file.decode(errors='replace')}:{line}" if file else ""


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
        (columns.WINDOW_SIZE, [it.size for it in window]),
        (columns.WINDOW_STRIDE, [it.stride for it in window]),
        (columns.WINDOW_PADDING_LOW, [it.padding_low for it in window]),
        (columns.WINDOW_PADDING_HIGH, [it.padding_high for it in window]),
        (columns.WINDOW_DILATION, [it.window_dilation for it in window]),
        (columns.BASE_DILATION, [it.base_dilation for it in window]),
        (columns.WINDOW_REVERSAL, reversal),
        (columns.INPUT_SPATIAL, convolution.input_spatial),
        (columns.KERNEL_SPATIAL, convolution.kernel_spatial),
        (columns.SLICE_START, [it.start for it in instruction.slice]),
        (columns.SLICE_STRIDE, [it.stride for it in instruction.slice]),
        (columns.SLICE_LIMIT, [it.limit for it in instruction.slice]),
        (columns.DYNAMIC_SLICE_SIZES, instruction.dynamic_slice_sizes),
        (columns.EDGE_PADDING_LOW, [it.low for it in padding]),
        (columns.EDGE_PADDING_HIGH, [it.high for it in padding]),
        (columns.LAYOUT, shape.layout.minor_to_major),
    ):
        part.write(row, list(values))
