"""Layouts, the 18 slots that hold three of them, and what a layout does to a tensor on a TPU."""

import enum
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs._base.display import Table, some_names
from tpugraphs._base.errors import InputError, as_array, wrong_kind
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.opcodes import element_bytes
from tpugraphs.graph.padding import LANES as LANES
from tpugraphs.graph.padding import SUBLANES as SUBLANES
from tpugraphs.graph.padding import padded_lanes, padded_rows

Shape = tuple[int, ...]

TENSORS = ("output", "input", "kernel")
LAYOUT_SLOTS = len(TENSORS) * MAX_RANK


class CompilerDefault(enum.Enum):
    """No layout is forced: the compiler chooses."""

    COMPILER_DEFAULT = "compiler default"

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return self.name


COMPILER_DEFAULT = CompilerDefault.COMPILER_DEFAULT


@dataclass(frozen=True)
class Layout:
    """A tensor's dimensions from minor to major. A convolution or dot lists only its two most minor.

    >>> print(Layout((1, 0, 2)))
    {1,0,2}
    """

    minor_to_major: tuple[int, ...]

    def __post_init__(self) -> None:
        try:
            order = tuple(int(dimension) for dimension in self.minor_to_major)
        except (TypeError, ValueError):
            raise wrong_kind("a tuple of dimensions", self.minor_to_major) from None
        if not order or len(set(order)) < len(order) or min(order) < 0:
            raise InputError(f"{order} is not a layout, which lists one or more distinct dimensions")
        object.__setattr__(self, "minor_to_major", order)

    def __str__(self) -> str:
        return "{" + ",".join(map(str, self.minor_to_major)) + "}"

    def completed(self, rank: int) -> "Layout":
        """This layout with the dimensions that it leaves out added in row-major order.

        >>> print(Layout((3, 0)).completed(4))
        {3,0,2,1}
        """
        if max(self.minor_to_major) >= rank:
            raise InputError(f"layout {self} does not fit a tensor of rank {rank}")
        rest = (dimension for dimension in reversed(range(rank)) if dimension not in self.minor_to_major)
        return Layout((*self.minor_to_major, *rest))

    def physical_shape(self, shape: Shape) -> Shape:
        """The sizes as stored, fastest-varying first.

        >>> Layout((1, 0, 2)).physical_shape((2, 4, 6))
        (4, 2, 6)
        """
        sizes = as_array(shape)
        if sizes.ndim != 1 or (sizes.size and sizes.dtype.kind not in "iu"):
            raise wrong_kind("a shape, as a tuple of whole numbers", shape)
        return tuple(shape[dimension] for dimension in self.completed(len(shape)).minor_to_major)

    def padded_shape(self, shape: Shape, element_type: str = "f32") -> Shape:
        """The physical shape, with its two minor dimensions padded to whole tiles.

        >>> Layout((1, 0, 2)).padded_shape((2, 4, 6)), Layout((1, 0, 2)).padded_shape((2, 4, 6), "bf16")
        ((128, 2, 6), (128, 4, 6))
        """
        lanes, *others = self.physical_shape(shape)
        width = element_bytes(element_type)
        return (padded_lanes(lanes), *(padded_rows(rows, width) for rows in others[:1]), *others[1:])

    def padding_ratio(self, shape: Shape, element_type: str = "f32") -> float:
        """Bytes stored per byte of data.

        >>> Layout((1, 0)).padding_ratio((32, 64))
        2.0
        """
        return math.prod(self.padded_shape(shape, element_type)) / max(math.prod(shape), 1)


TensorLayout = Layout | CompilerDefault


@dataclass(frozen=True)
class NodeLayouts:
    """What a config sets for one node. `kernel` is a convolution's filter or a dot's second operand."""

    output: TensorLayout = COMPILER_DEFAULT
    input: TensorLayout = COMPILER_DEFAULT
    kernel: TensorLayout = COMPILER_DEFAULT

    def __iter__(self) -> Iterator[TensorLayout]:
        return iter((self.output, self.input, self.kernel))

    def __str__(self) -> str:
        forced = [f"{name} {layout}" for name, layout in zip(TENSORS, self, strict=True) if isinstance(layout, Layout)]
        return ", ".join(forced) or str(COMPILER_DEFAULT)

    @classmethod
    def decode(cls, slots: Sequence[float] | np.ndarray) -> Self:
        """Read a node's 18 slots.

        >>> print(NodeLayouts.decode([0, 1, -1, -1, -1, -1, 0] + [-1] * 11))
        output {0,1}, input {0}
        """
        vector = np.asarray(slots)
        if vector.shape != (LAYOUT_SLOTS,):
            raise InputError(f"a node has {LAYOUT_SLOTS} layout slots, not an array of shape {vector.shape}")
        check_slots(vector[None])
        listed = [tuple(row[row >= 0]) for row in vector.reshape(-1, MAX_RANK)]
        return cls(*(Layout(order) if order else COMPILER_DEFAULT for order in listed))

    def encode(self) -> np.ndarray:
        """The 18 slots, as int8."""
        slots = np.full((len(TENSORS), MAX_RANK), -1, dtype=np.int8)
        for row, layout in zip(slots, self, strict=True):
            if isinstance(layout, Layout):
                if max(layout.minor_to_major) >= MAX_RANK:
                    raise InputError(f"layout {layout} is of a rank above {MAX_RANK}, which no config holds")
                row[: len(layout.minor_to_major)] = layout.minor_to_major
        return slots.ravel()


def check_slots(vectors: np.ndarray) -> None:
    """Refuse an array of shape (n, 18) unless each row is three layouts."""
    valid = np.isin(vectors, np.arange(-1, MAX_RANK))
    if not valid.all():
        raise InputError(f"a layout slot holds {vectors[~valid][0]}, not a whole number from -1 to 5")
    rows = vectors.reshape(-1, MAX_RANK)
    ordered = np.sort(rows, axis=1)
    gap = (rows[:, :-1] < 0) & (rows[:, 1:] >= 0)
    repeat = (ordered[:, :-1] == ordered[:, 1:]) & (ordered[:, 1:] >= 0)
    broken = (gap | repeat).any(axis=1)
    if broken.any():
        slots = rows[broken][0].astype(int).tolist()
        raise InputError(f"layout slots {slots} are not distinct dimensions followed by -1")


def encode_layouts(layouts: Mapping[int, NodeLayouts], nodes: Sequence[int]) -> np.ndarray:
    """These nodes' slots, as (nodes, 18). A node that `layouts` leaves out is at the compiler's default."""
    encode, default = functools.cache(NodeLayouts.encode), NodeLayouts()
    return np.array([encode(layouts.get(node, default)) for node in nodes], np.int8).reshape(-1, LAYOUT_SLOTS)


class LayoutConfig(Mapping[int, NodeLayouts]):
    """The layouts of a graph's configurable nodes, by node id.

    `fingerprint` is that of the program whose nodes these are, and `jax_version` that of the JAX that traced it.
    """

    def __init__(self, layouts: Mapping[int, NodeLayouts], fingerprint: str, jax_version: str | None = None) -> None:
        self._layouts = dict(layouts)
        self.fingerprint = fingerprint
        self.jax_version = jax_version

    def __getitem__(self, node: int) -> NodeLayouts:
        return self._layouts[node]

    def __iter__(self) -> Iterator[int]:
        return iter(self._layouts)

    def __len__(self) -> int:
        return len(self._layouts)

    def __hash__(self) -> int:
        return hash(frozenset(self._layouts.items()))

    def groups(self) -> dict[NodeLayouts, list[int]]:
        """The nodes that have each set of layouts."""
        groups: dict[NodeLayouts, list[int]] = {}
        for node, layouts in self.items():
            groups.setdefault(layouts, []).append(node)
        return groups

    def table(self) -> Table:
        """The nodes that have the same layouts, in one row."""
        rows = [(some_names(nodes, 12), *layouts) for layouts, nodes in self.groups().items()]
        return Table("Layouts, minor to major", ("nodes", *TENSORS), rows)

    def __str__(self) -> str:
        return str(self.table())

    def __repr__(self) -> str:
        forced = sum(layouts != NodeLayouts() for layouts in self.values())
        return f"<LayoutConfig: layouts forced on {forced} of {len(self)} nodes>"

    def _repr_html_(self) -> str:
        return self.table().html()
