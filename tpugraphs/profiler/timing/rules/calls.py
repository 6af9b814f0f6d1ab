"""Ops whose insides are hidden."""

from tpugraphs.profiler.timing.arrays import REGISTER
from tpugraphs.profiler.timing.counts import Counts, Op, Role, counts


@counts(Role.OPAQUE, "unknown")
def _unknown(op: Op) -> Counts:
    """It moves its operands and results, but for those that it changes in place, of which it may touch little."""
    in_place = sum(op.operand(position).data_bytes for position in op.details.aliased)
    read = sum(operand.bytes for position, operand in enumerate(op.operands) if position not in op.details.aliased)
    written = max((op.details.tuple_bytes or op.result.data_bytes) - in_place, 0)
    return Counts(read_bytes=read, written_bytes=written, unknown=1)


@counts(Role.OPAQUE, "tpu_custom_call")
def _pallas(op: Op) -> Counts:
    """A Pallas kernel costs what it declares. Its FLOPs are taken to be the matrix unit's."""
    moved = _unknown(op)
    if not (declared := op.details.estimate):
        # It may read little of a large operand, as of a pool of pages.
        read = sum(min(operand.bytes, moved.written_bytes) for operand in op.operands)
        return moved._replace(read_bytes=min(read, moved.read_bytes))
    accessed = declared.bytes_accessed or moved.read_bytes + moved.written_bytes
    written, rows = min(moved.written_bytes, accessed), declared.flops / (2 * op.hardware.target.matrix_unit**2)
    return Counts(
        read_bytes=accessed - written,
        written_bytes=written,
        rows=rows,
        useful_rows=rows,
        flops=declared.flops,
        transcendentals=declared.transcendentals / REGISTER,
        link_bytes=declared.remote_bytes_transferred,
    )
