"""An HLO module as the dataset's nodes and edges."""

from typing import Any

import numpy as np

from tpugraphs.errors import InputError
from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import ELEMENT_TYPES, OPCODE_IDS
from tpugraphs.graph.program import Origin, Program

_TYPE_COLUMNS = {number: columns.ELEMENT_TYPE.start + i for i, (_, number, _) in enumerate(ELEMENT_TYPES)}


def module_program(module: Any) -> Program:
    """A node for each instruction of a `Module` message, in file order. Calls stay as they are."""
    instructions = [it for computation in module.computations for it in computation.instructions]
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
    for row, instruction in zip(features, instructions, strict=True):
        _write_columns(row, instruction)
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
        origins=tuple(map(_origin, instructions, operands)),
    )


def _origin(instruction: Any, operands: tuple[int, ...]) -> Origin:
    dot = instruction.dot
    return Origin(
        name=instruction.name.decode(errors="replace"),
        operands=operands,
        batch_dimensions=(tuple(dot.left_batch), tuple(dot.right_batch)),
        contracting_dimensions=(tuple(dot.left_contracting), tuple(dot.right_contracting)),
    )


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
