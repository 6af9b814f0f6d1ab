"""Dots and convolutions, as batches of matrix products."""

import math
from dataclasses import dataclass, replace

from tpugraphs.analytical.mxu import always_packs, layouts_allow_packing, mxu_rows
from tpugraphs.graph.operands import dot_dimensions
from tpugraphs.graph.padding import LANES, SUBLANES, rounded_up
from tpugraphs.profiler.timing.arrays import REGISTER, Array
from tpugraphs.profiler.timing.counts import Counts, Op, Role, counts
from tpugraphs.profiler.timing.rules.elementwise import emulation
from tpugraphs.profiler.timing.rules.reductions import SHUFFLES_A_SUM
from tpugraphs.profiler.timing.rules.windows import taps_on_data

# A 32-bit float is three pieces of bf16, of which HIGH takes two. Products of the smallest pieces are left out.
_PASSES_WITH_ONE_WIDE_OPERAND = {1: 1, 3: 2, 6: 3, 9: 3}
# Integers multiply byte by byte. Doubles are pairs of floats, and a complex product is four real ones.
_PASSES_OF_TYPE = {"s16": 3, "u16": 3, "s32": 10, "u32": 10, "s64": 36, "u64": 36, "f64": 24, "c64": 4, "c128": 96}
# A sum in f32, and two buffers for each operand in bf16.
_BYTES_A_TILES_ELEMENT = 12
_KINDS = {"s8": "int8", "u8": "int8", "s4": "int4", "u4": "int4"}


@dataclass(frozen=True)
class _Product:
    """`batch` products of [rows, depth] by [depth, columns], each summed over the `taps` of a window."""

    batch: float
    rows: float
    columns: float
    depth: float
    taps: float = 1
    packed_taps: float = 1  # how many of the taps can lie beside each other along the depth of one square

    @property
    def multiplications(self) -> float:
        return self.batch * self.rows * self.columns * self.depth * self.taps

    def streamed_rows(self, side: int) -> float:
        """Either operand can be the one that stands in the matrix unit, cut into squares, while the other streams."""
        each_way = (
            mxu_rows(stationary, rounded_up(streamed, SUBLANES), self.depth, self.packed_taps, side)
            for stationary, streamed in ((self.columns, self.rows), (self.rows, self.columns))
        )
        return self.batch * self.taps * float(min(each_way))


@counts(Role.PRODUCT, "dot", "scaled-dot")
def _dot(op: Op) -> Counts:
    left, right = op.operand(0), op.operand(1)
    stated = op if op.batch else dot_dimensions(op.result.shape, left.shape, right.shape)
    batch = stated.batch[0] if stated and stated.batch else ()
    product = _from_sizes(op, math.prod(map(left.size, batch)))
    # The compiler writes every product with a vector as a multiply and a sum.
    on_its_unit = _on_the_vector_unit if min(product.rows, product.columns) == 1 else _on_the_best_unit
    return on_its_unit(op, product)._replace(flops=2 * product.multiplications)


@counts(Role.PRODUCT, "ragged-dot")
def _ragged_dot(op: Op) -> Counts:
    """A product for each group, of the mean size. With fewer rows than groups, the rest are empty and are not read."""
    product = _from_sizes(op, op.operand(2).elements)
    used = min(product.rows, 1) or 1
    filled = replace(product, batch=product.batch * used, rows=product.rows / used)
    return _on_the_best_unit(op, filled)._replace(
        part_bytes=used * op.operand(1).bytes, flops=2 * product.multiplications
    )


def _from_sizes(op: Op, batch: float) -> _Product:
    """The operands hold batch x rows x depth and batch x depth x columns, and the result batch x rows x columns."""
    left, right, result = op.operand(0).elements, op.operand(1).elements, op.result.elements
    if not left * right * result * batch:
        return _Product(0, 0, 0, 0)
    depth = math.sqrt(left / result * right / batch)
    return _Product(batch, *(round(size, 6) for size in (left / batch / depth, right / batch / depth, depth)))


@counts(Role.PRODUCT, "convolution")
def _convolution(op: Op) -> Counts:
    assert op.convolution is not None
    roles, image = op.convolution, op.operand(0)
    groups, features = max(roles.feature_group_count, roles.batch_group_count, 1), op.result.size(roles.output_feature)
    depth = image.size(roles.input_feature) / max(roles.feature_group_count, 1)
    # The zeros of a dilated input are skipped, and so are the taps that can only meet padding.
    sides = zip(op.window.size, op.window.base_dilation, roles.input_spatial, strict=False) if op.window else ()
    taps = [min(max(size / max(dilation, 1), 1), image.size(dimension)) for size, dilation, dimension in sides]
    rows = op.result.elements / max(features, 1)
    packed_taps = _packed_taps(op, depth, max(taps, default=1))
    product = _Product(groups, rows, features / groups, depth, math.prod(taps), packed_taps)
    # Narrow groups share a square, along its diagonal.
    together = min(max(op.hardware.target.matrix_unit // max(product.columns, depth, 1), 1), groups)
    # The result's tiles are filled whole, as where a batch of 2 lies along the sublanes.
    tiled = (op.result.lanes, LANES), (op.result.rows, op.result.tile_height)
    sizes = [(op.result.size(it), unit) for it, unit in tiled if it != roles.output_feature and op.result.size(it) > 1]
    rows *= math.prod(rounded_up(size, unit) / size for size, unit in sizes)
    squares = replace(
        product, batch=groups / together, rows=rows, columns=product.columns * together, depth=depth * together
    )
    flops = 2 * op.result.elements * depth * taps_on_data(op.window, tuple(map(image.size, roles.input_spatial)))
    return _on_the_best_unit(op, product, squares)._replace(flops=flops)


def _packed_taps(op: Op, depth: float, window: float) -> float:
    """The taps along the window's longest side, if the layouts let them share a square, and else 1."""
    assert op.convolution is not None
    roles = op.convolution
    batch_in_lanes = op.result.lanes == roles.output_batch
    input_depth_in_lanes = op.operand(0).lanes == roles.input_feature
    kernel_depth_in_lanes = op.operand(1).lanes == roles.kernel_input_feature
    if always_packs(op.result.size(roles.output_batch), depth, window, batch_in_lanes):
        return window
    return window if layouts_allow_packing(batch_in_lanes, input_depth_in_lanes, kernel_depth_in_lanes) else 1


def _on_the_best_unit(op: Op, product: _Product, squares: _Product | None = None) -> Counts:
    """A product that is too thin for the matrix unit is a multiply and an add on the vector unit."""
    if not product.multiplications:
        return Counts()
    hardware, operands = op.hardware, (op.operand(0), op.operand(1))
    side, passes = hardware.target.matrix_unit, _passes(op, *operands)
    rows = (squares or product).streamed_rows(side) * passes
    plain = _on_the_vector_unit(op, product)
    if plain.vector * hardware.vector_seconds + plain.shuffles * hardware.cycle_seconds < rows * hardware.row_seconds:
        return plain
    is_emulated = hardware.emulates_f16 and any(operand.type == "f16" for operand in operands)
    useful = product.multiplications / side**2 * passes
    return Counts(read_bytes=_read_again(op, product), rows=rows, emulated_rows=rows * is_emulated, useful_rows=useful)


def _read_again(op: Op, product: _Product) -> float:
    """Unless one operand can stay on the chip, each is fetched anew for every tile along the other's side."""
    hardware, element_bytes = op.hardware, min(op.operand(0).bits, op.operand(1).bits, 16) / 8
    sides = product.rows, product.columns
    if min(sides) * product.depth * element_bytes <= max(hardware.near_bytes, hardware.tile_bytes) / 2:
        return 0.0
    tile = math.sqrt(hardware.tile_bytes / _BYTES_A_TILES_ELEMENT)
    elements = sum(ours * max(theirs / tile - 1, 0) for ours, theirs in (sides, sides[::-1]))
    return product.batch * elements * product.depth * element_bytes


def _on_the_vector_unit(op: Op, product: _Product) -> Counts:
    """It runs over the largest tensor, in its layout. A sum along the lanes ends within each register."""
    arrays = op.operand(0), op.operand(1), op.result
    largest, summed = max(zip(arrays, (*op.contracting, ()), strict=True), key=lambda pair: pair[0].elements)
    registers = product.multiplications / REGISTER * largest.padded_elements / largest.elements
    shuffles = registers / math.ceil(largest.size(largest.lanes) / LANES) * (largest.lanes in summed)
    return Counts(vector=2 * registers * emulation(*arrays), shuffles=SHUFFLES_A_SUM * shuffles)


def _passes(op: Op, left: Array, right: Array) -> float:
    """In units of a product in bf16. Narrow types gain only where both are of a kind that the chip multiplies."""
    wide = sum(operand.type in ("f32", "c64") for operand in (left, right))
    precision = (1, _PASSES_WITH_ONE_WIDE_OPERAND[op.details.precision], op.details.precision)[wide]
    speedups = dict(op.hardware.speedups)
    if left.is_integer != right.is_integer:
        return precision
    slowest = max(_PASSES_OF_TYPE.get(it.type) or 1 / speedups.get(_kind(it), 1) for it in (left, right))
    return precision * slowest


def _kind(array: Array) -> str:
    return "fp8" if array.type.startswith(("f8", "f4")) else _KINDS.get(array.type, "")
