"""How often an HLO module's loops run, where the module shows it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tpugraphs.graph.program import MAX_TRIPS

_KNOWN_TRIPS = re.compile(rb'"known_trip_count"\s*:\s*\{\s*"n"\s*:\s*"?(\d{1,19})')
_KEEPS_VALUE = frozenset({b"copy", b"convert", b"reshape", b"bitcast", b"opt-barrier"})
_MIRRORED = {b"LT": b"GT", b"LE": b"GE", b"GT": b"LT", b"GE": b"LE", b"NE": b"NE"}


@dataclass(frozen=True)
class _Number:
    """A whole number: `offset`, plus the element `slot` of the loop's state where there is one."""

    offset: int
    slot: int | None = None


# What is known of a result: a number, a tuple of such values, or nothing.
_Value = _Number | tuple["_Value", ...] | None


def loop_trips(module: Any, hidden_step: int = 0) -> dict[tuple[int, int], int]:
    """The trips of each loop that states them or counts to a constant, by its computation's id and its own.

    `hidden_step` is the step of a counter that is not seen to move, as when a compiler has fused its addition.
    """
    computations = {computation.id: computation for computation in module.computations}
    states: dict[int, _Value] = {}
    trips = {}
    # Callers come after what they call, so backwards a loop's constants are known before the loops inside it.
    for computation in reversed(module.computations):
        loops = [op for op in computation.instructions if op.opcode == b"while"]
        values = _evaluate(computation, states.get(computation.id)) if loops else {}
        for loop in loops:
            if len(loop.called_computation_ids) != 2 or len(loop.operand_ids) != 1:
                continue
            body, condition = (computations[callee] for callee in loop.called_computation_ids)
            start = values.get(loop.operand_ids[0])
            start = start if isinstance(start, tuple) else (start,)
            state = _loop_state(body, start)
            states[body.id] = None if body.id in states else state
            stated = _KNOWN_TRIPS.search(loop.backend_config)
            count = int(stated[1]) if stated else _count(body, condition, start, state, hidden_step)
            if count is not None and count <= MAX_TRIPS:
                trips[computation.id, loop.id] = count
    return trips


def _result(body: Any, state: tuple[_Value, ...]) -> dict[int, _Value]:
    """The loop's state after one trip, by slot."""
    result = _evaluate(body, state).get(body.root_id)
    return dict(enumerate(result if isinstance(result, tuple) else (result,)))


def _loop_state(body: Any, start: Sequence[_Value]) -> tuple[_Value, ...]:
    """The state in any trip: constants where the body passes them on, and unknowns elsewhere."""
    unknowns = tuple(_Number(0, slot) for slot in range(len(start)))
    after = _result(body, unknowns)
    return tuple(
        first if _constant(first) is not None and after.get(slot) == unknown else unknown
        for slot, (first, unknown) in enumerate(zip(start, unknowns, strict=True))
    )


def _count(
    body: Any, condition: Any, start: Sequence[_Value], state: tuple[_Value, ...], hidden_step: int
) -> int | None:
    test = next((op for op in condition.instructions if op.id == condition.root_id), None)
    if test is None or test.comparison_direction not in _MIRRORED or len(test.operand_ids) != 2:
        return None
    values, direction = _evaluate(condition, state), test.comparison_direction
    counter, bound = (values.get(operand) for operand in test.operand_ids)
    if isinstance(bound, _Number) and bound.slot is not None:
        counter, bound, direction = bound, counter, _MIRRORED[direction]
    limit = _constant(bound)
    if limit is None or not isinstance(counter, _Number):
        return None
    if counter.slot is None:
        return _steps(limit - counter.offset, hidden_step, direction)
    first, after = _constant(start[counter.slot]), _result(body, state).get(counter.slot)
    step = after.offset if isinstance(after, _Number) and after.slot == counter.slot else hidden_step
    return None if first is None else _steps(limit - first - counter.offset, step, direction)


def _steps(distance: int, step: int, direction: bytes) -> int | None:
    """The trips of `for (i = 0; i DIRECTION distance; i += step)`, or None if it never ends.

    >>> _steps(10, 3, b"LT"), _steps(-4, -2, b"GE"), _steps(5, 2, b"NE")
    (4, 3, None)
    """
    if direction == b"NE":
        return distance // step if step and distance % step == 0 and distance // step >= 0 else None
    if direction in (b"GT", b"GE"):
        distance, step = -distance, -step
    distance += direction in (b"LE", b"GE")
    if distance <= 0:
        return 0
    return -(-distance // step) if step > 0 else None


def _constant(value: _Value) -> int | None:
    return value.offset if isinstance(value, _Number) and value.slot is None else None


def _evaluate(computation: Any, state: _Value) -> dict[int, _Value]:
    """What is known of each instruction, by id, given the loop's state as the parameter."""
    values: dict[int, _Value] = {}
    for op in computation.instructions:
        operands = [values.get(operand) for operand in op.operand_ids]
        first = operands[0] if operands else None
        if op.opcode == b"parameter":
            # A loop's state need not be a tuple.
            values[op.id] = state[0] if isinstance(state, tuple) and state and not op.shape.tuple_shapes else state
        elif op.opcode == b"tuple":
            values[op.id] = tuple(operands)
        elif op.opcode == b"get-tuple-element":
            if isinstance(first, tuple) and 0 <= op.tuple_index < len(first):
                values[op.id] = first[op.tuple_index]
        elif op.opcode in _KEEPS_VALUE:
            values[op.id] = first
        elif op.opcode == b"constant":
            values[op.id] = _literal(op)
        elif len(operands) == 2 and isinstance(first, _Number) and isinstance(operands[1], _Number):
            values[op.id] = _arithmetic(op.opcode, first, operands[1])
    return values


def _literal(constant: Any) -> _Number | None:
    if constant.shape.dimensions:
        return None
    literal = constant.literal
    numbers = [*literal.s32s, *literal.s64s, *literal.u32s, *literal.u64s]
    numbers += [int.from_bytes(raw, "little", signed=True) for raw in (literal.s8s, literal.s16s) if 0 < len(raw) <= 2]
    numbers += [int.from_bytes(raw, "little") for raw in (literal.u8s, literal.u16s) if 0 < len(raw) <= 2]
    numbers += [int(number) for number in (*literal.f32s, *literal.f64s) if number.is_integer()]
    return _Number(numbers[0]) if numbers else None


def _arithmetic(opcode: bytes, left: _Number, right: _Number) -> _Number | None:
    if max(abs(left.offset), abs(right.offset)) > MAX_TRIPS:
        return None
    if opcode == b"add" and None in (left.slot, right.slot):
        return _Number(left.offset + right.offset, right.slot if left.slot is None else left.slot)
    if opcode == b"subtract" and right.slot is None:
        return _Number(left.offset - right.offset, left.slot)
    if opcode == b"multiply" and left.slot is None and right.slot is None:
        return _Number(left.offset * right.offset)
    return None
