"""The 140 columns of the dataset's `node_feat`, each named once.

A constant here is one column, a slice of columns, or a `ListColumns` for a list such as a shape. `NODE_COLUMNS` has a
name for every column.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tpugraphs.graph.opcodes import ELEMENT_TYPES

COUNT = 140
# The most dimensions that the columns, or the slots of a config, can list.
MAX_RANK = 6


@dataclass(frozen=True)
class ListColumns:
    """The consecutive columns that hold a list of whole numbers, as its first values padded with 0.

    Attributes:
        start: The first column.
        length: How many of the list's values are kept.
        summed: Whether two more columns follow, with the sum and the product of the whole list.
    """

    start: int
    length: int
    summed: bool = False

    @property
    def values(self) -> slice:
        """The columns of the values that are kept."""
        return slice(self.start, self.start + self.length)

    @property
    def sum(self) -> int:
        """The column of the list's sum, if it is `summed`."""
        return self.start + self.length

    @property
    def product(self) -> int:
        """The column of the list's product, if it is `summed`."""
        return self.start + self.length + 1

    def write(self, row: np.ndarray, values: Sequence[int]) -> None:
        """Store a list in these columns.

        Args:
            row: The row to change in place, which must still be 0 in these columns.
            values: The whole list. Values beyond `length` count only in the sum and the product.
        """
        kept = values[: self.length]
        row[self.start : self.start + len(kept)] = kept
        if self.summed:
            row[self.sum] = sum(values)
            row[self.product] = math.prod(values)

    def read(self, row: np.ndarray, count: int) -> tuple[int, ...]:
        """Read a list from these columns.

        Args:
            row: A row of features or slots.
            count: The length of the list, which the padding does not tell.

        Returns:
            Its first `count` values, or `length` of them if that is fewer.
        """
        return tuple(map(int, row[self.values][:count].tolist()))


IS_ROOT = 0
ELEMENT_TYPE = slice(2, 21)
SHAPE = ListColumns(21, 6, summed=True)
TUPLE_LENGTH = 29
PARAMETER_NUMBER = 30
DIMENSIONS = ListColumns(31, 6)
WINDOW_SIZE = ListColumns(37, 6, summed=True)
WINDOW_STRIDE = ListColumns(45, 6, summed=True)
WINDOW_PADDING_LOW = ListColumns(53, 6, summed=True)
WINDOW_PADDING_HIGH = ListColumns(61, 6, summed=True)
WINDOW_DILATION = ListColumns(69, 6, summed=True)
BASE_DILATION = ListColumns(77, 6, summed=True)
WINDOW_REVERSAL = ListColumns(85, 6)
REVERSED_COUNT = 91
UNREVERSED_COUNT = 92
INPUT_BATCH = 93
INPUT_FEATURE = 94
INPUT_SPATIAL = ListColumns(95, 4)
KERNEL_INPUT_FEATURE = 99
KERNEL_OUTPUT_FEATURE = 100
KERNEL_SPATIAL = ListColumns(101, 4)
OUTPUT_BATCH = 105
OUTPUT_FEATURE = 106
FEATURE_GROUP_COUNT = 107
BATCH_GROUP_COUNT = 108
SLICE_START = ListColumns(109, 2, summed=True)
SLICE_STRIDE = ListColumns(113, 2, summed=True)
SLICE_LIMIT = ListColumns(117, 2, summed=True)
DYNAMIC_SLICE_SIZES = ListColumns(121, 2, summed=True)
EDGE_PADDING_LOW = ListColumns(125, 2, summed=True)
EDGE_PADDING_HIGH = ListColumns(129, 2, summed=True)
IS_STABLE = 133
LAYOUT = ListColumns(134, 6)

# The constants above, by their names in lower case. Those names are public, as they make up `NODE_COLUMNS`.
_CONSTANTS = {name.lower(): value for name, value in globals().items() if name.isupper()}
LISTS = {name: value for name, value in _CONSTANTS.items() if isinstance(value, ListColumns)}


def _column_names() -> tuple[str, ...]:
    names = {1: "always_zero"}
    for name, column in _CONSTANTS.items():
        if isinstance(column, int) and name not in ("count", "max_rank"):
            names[column] = name
    for offset, (element_type, _, _) in enumerate(ELEMENT_TYPES):
        names[ELEMENT_TYPE.start + offset] = f"element_type_is_{element_type}"
    for name, part in LISTS.items():
        for offset in range(part.length):
            names[part.start + offset] = f"{name}_{offset}"
        if part.summed:
            names[part.sum] = f"{name}_sum"
            names[part.product] = f"{name}_product"
    return tuple(names[column] for column in range(COUNT))


NODE_COLUMNS = _column_names()
"""The names of the 140 columns of `node_feat`, in order, such as "is_root", "shape_0" and "shape_product"."""
