"""Computing the dataset's `node_feat` from HLO instructions. `tpugraphs.graph.columns` defines the 140 columns."""

from typing import Any

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.data.npz import MAX_VALUE
from tpugraphs.graph import columns
from tpugraphs.graph.opcodes import ELEMENT_TYPES

# The one-hot column of each element type that the dataset knows, by XLA's number for the type.
ELEMENT_TYPE_COLUMNS = {
    number: columns.ELEMENT_TYPE.start + position for position, (_, number, _) in enumerate(ELEMENT_TYPES)
}
_INVALID_TYPE_COLUMN = ELEMENT_TYPE_COLUMNS[0]


def instruction_features(instructions: list[Any]) -> np.ndarray:
    """Compute the node features of instructions.

    Args:
        instructions: One or more `Instruction` messages.

    Returns:
        (instructions, 140) float32. The column that marks a root is left at 0, as an instruction does not state that.

    Raises:
        InputError: If a value exceeds what an npz file may hold. That limit also keeps multiplied sizes finite.
    """
    features = np.zeros((len(instructions), columns.COUNT), dtype=np.float32)
    try:
        with np.errstate(over="raise"):
            for row, instruction in zip(features, instructions, strict=True):
                _fill_row(row, instruction)
        if np.abs(features).max() > MAX_VALUE:
            raise OverflowError
    except ArithmeticError:
        raise InputError("the HLO module holds a size that is out of range") from None
    return features


def _fill_row(row: np.ndarray, instruction: Any) -> None:
    """Write the element type, the columns that hold one number, and those that hold a list."""
    shape = instruction.shape
    window = instruction.window.dimensions
    convolution = instruction.convolution
    padding = instruction.padding.dimensions
    reversal = [dimension.reversal for dimension in window]

    row[ELEMENT_TYPE_COLUMNS.get(shape.element_type, _INVALID_TYPE_COLUMN)] = 1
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
    for list_columns, values in (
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
        list_columns.write(row, list(values))
