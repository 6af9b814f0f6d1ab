"""Each node's array and counts. Layers repeat, so a rule is asked once for each distinct op."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np

from tpugraphs._base.arrays import mixed, numbered, row_keys
from tpugraphs.analytical.layout.tensors import CELLS
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.details import Details
from tpugraphs.graph.opcodes import ELEMENT_TYPES
from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts, Op, Role, table_of
from tpugraphs.profiler.timing.hardware import Hardware
from tpugraphs.profiler.timing.lowering.dataflow import DataflowGraph
from tpugraphs.profiler.timing.rules import rule_for

# The compiler's numbers for VMEM and CMEM.
_NEAR_SPACES = (1, 3)
_ATTRIBUTES = slice(columns.DIMENSIONS.start, columns.IS_STABLE)
_WINDOWED = ("convolution", "reduce-window", "select-and-scatter")
_MAX_SIZE = 2.0**40  # Products of six stay finite, and so do their fourth powers in seconds.

_array = lru_cache(maxsize=1 << 14)(Array.of)


@dataclass(frozen=True)
class Shapes:
    """The nodes' shapes and types, each distinct one numbered."""

    dataflow: DataflowGraph
    hardware: Hardware
    kind: np.ndarray  # of each node
    listed: list[tuple[str, tuple[int, ...], Details]]

    @classmethod
    def of(cls, dataflow: DataflowGraph, hardware: Hardware) -> Self:
        if dataflow.program.origins:
            return cls(
                dataflow, hardware, dataflow.detail, [(it.element_type, it.shape, it) for it in dataflow.details]
            )
        head = np.ascontiguousarray(dataflow.program.node_feat[:, : columns.SHAPE.values.stop])
        examples, kind = numbered(row_keys(head[:, columns.ELEMENT_TYPE.start :]))
        types = head[examples, columns.ELEMENT_TYPE].argmax(axis=1).tolist()
        sizes = head[examples, columns.SHAPE.values].clip(0, _MAX_SIZE).astype(np.int64).tolist()
        listed = [
            (ELEMENT_TYPES[it][0], tuple(filter(None, six)), Details()) for it, six in zip(types, sizes, strict=True)
        ]
        return cls(dataflow, hardware, kind, listed)

    def resized(self, nodes: np.ndarray, sizes: np.ndarray) -> Self:
        """With these first six sizes of these nodes. A tensor of no elements stays one."""
        examples, number = numbered(row_keys(self.kind[nodes], sizes))
        kind, listed = self.kind.copy(), list(self.listed)
        kind[nodes] = len(listed) + number
        for old, six in zip(
            self.kind[nodes[examples]].tolist(), sizes[examples].astype(np.int64).tolist(), strict=True
        ):
            name, shape, details = listed[old]
            listed.append((name, (*six[: len(shape)], *shape[MAX_RANK:]) if all(shape) else shape, details))
        return replace(self, kind=kind, listed=listed)

    def arrays(self, nodes: np.ndarray, cells: np.ndarray) -> tuple[list[Array], np.ndarray]:
        """The distinct arrays of these nodes in these cells, and each one's number among them."""
        pairs, is_used = self.kind[nodes] * CELLS + cells, np.zeros(len(self.listed) * CELLS, dtype=bool)
        is_used[pairs] = True
        arrays = [self._array(*divmod(pair, CELLS)) for pair in np.flatnonzero(is_used).tolist()]
        return arrays, np.cumsum(is_used)[pairs] - 1

    def _array(self, kind: int, cell: int) -> Array:
        (name, shape, details), words = self.listed[kind], self.hardware.tile_words
        if self.dataflow.is_compiled:
            return _array(name, shape, details.order, words, details.tile, details.memory_space in _NEAR_SPACES)
        if len(shape) <= MAX_RANK:
            return _array(name, shape, divmod(cell, MAX_RANK), words)
        # `physics` sees only six dimensions, so such a tensor takes the layout that pads least.
        wide = [dimension for dimension in reversed(range(len(shape))) if shape[dimension] > 1][: 2 * MAX_RANK]
        orders = [(), *((lanes, rows) for lanes in wide for rows in wide)]
        return min((_array(name, shape, order, words) for order in orders), key=lambda array: array.bytes)


@dataclass(frozen=True)
class Ops:
    shapes: Shapes
    arrays: list[Array]
    array: np.ndarray  # of each node
    counts: np.ndarray  # (distinct ops, fields of Counts)
    op: np.ndarray  # of each node

    @classmethod
    def of(cls, shapes: Shapes, cells: np.ndarray, asked: dict[int, Counts]) -> Self:
        """`asked` has what the rules said of this program's ops before, under other sizes or layouts, and grows."""
        dataflow = shapes.dataflow
        arrays, array = shapes.arrays(np.arange(len(dataflow)), cells)
        is_active = ~dataflow.has_role(Role.NAME, Role.VIEW, Role.GENERATED) & (dataflow.runs > 0)
        nodes = np.flatnonzero(is_active)
        keys = _keys(dataflow, nodes, np.array(list(map(hash, arrays)), dtype=np.int64)[array])
        (examples, number), listed = numbered(keys), array.tolist()
        for key, node in zip(keys[examples].tolist(), nodes[examples].tolist(), strict=True):
            if key not in asked:
                one = _op(dataflow, shapes.hardware, node, arrays, listed)
                asked[key] = rule_for(one.opcode).counts(one)
        counts = table_of([Counts(), *map(asked.__getitem__, keys[examples].tolist())])
        op = np.zeros(len(dataflow), dtype=np.int64)
        op[nodes] = number + 1
        return cls(shapes, arrays, array, counts, op)

    @cached_property
    def of_arrays(self) -> Callable[[str], np.ndarray]:
        """An attribute of each node's array."""
        arrays, array = self.arrays, self.array
        return cache(lambda name: np.array([getattr(each, name) for each in arrays], dtype=np.float64)[array])

    def counted(self, name: str) -> np.ndarray:
        """One of each node's counts."""
        return self.counts[:, Counts._fields.index(name)][self.op]


def _keys(dataflow: DataflowGraph, nodes: np.ndarray, array: np.ndarray) -> np.ndarray:
    """Equal for ops of which every rule says the same. `array` has a key for each node's."""
    edges = dataflow.edges_of(nodes)
    operands = np.zeros(len(dataflow), dtype=np.uint64)
    np.add.at(operands, dataflow.consumers[edges], mixed(array[dataflow.producers[edges]] + dataflow.position[edges]))
    listing = nodes[(dataflow.role[nodes] != Role.MAP) | dataflow.is_one_of("reverse")[nodes]]
    operands[listing] += row_keys(dataflow.program.node_feat[listing, _ATTRIBUTES], dataflow.called_ops[listing])
    if origins := dataflow.program.origins:
        dots = np.flatnonzero(dataflow.is_one_of("dot"))
        stated = [hash((origins[dot].batch_dimensions, origins[dot].contracting_dimensions)) for dot in dots]
        operands[dots] += np.array(stated, np.int64).astype(np.uint64)
        operands += dataflow.ends_in_broadcast
    return row_keys(
        operands[nodes], dataflow.opcode[nodes], dataflow.detail[nodes], array[nodes], dataflow.fusion[nodes] == nodes
    )


def _op(dataflow: DataflowGraph, hardware: Hardware, node: int, arrays: list[Array], array: list[int]) -> Op:
    program, opcode, details = (
        dataflow.program,
        dataflow.opcodes[dataflow.opcode[node]],
        dataflow.details[dataflow.detail[node]],
    )
    stated: dict[str, Any] = {"called_ops": dataflow.called_ops.item(node)}
    if opcode in _WINDOWED:
        stated |= {"window": dataflow.decoded(node).window, "convolution": dataflow.decoded(node).convolution}
    if program.origins:
        origin, stated["ends_in_broadcast"] = program.origins[node], bool(dataflow.ends_in_broadcast[node])
        stated |= {"batch": origin.batch_dimensions, "contracting": origin.contracting_dimensions}
        stated |= {"is_compiled": dataflow.is_compiled, "is_fused": bool(dataflow.fusion[node] != node)}
    elif opcode in ("reduce", "reverse", "sort"):
        # The columns are padded with 0, which is a dimension only in the first.
        first, *others = columns.DIMENSIONS.read(program.node_feat[node], MAX_RANK)
        details = Details(dimensions=(first, *filter(None, others)))
    operands = tuple(arrays[array[operand]] for operand in dataflow.operands(node))
    return Op(opcode, arrays[array[node]], operands, details, hardware, **stated)
