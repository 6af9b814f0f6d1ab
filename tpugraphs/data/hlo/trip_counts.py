"""Inferring the trip counts of the `while` loops in an HLO module.

A loop may state its count in the attribute `known_trip_count`. Otherwise its condition and its body are evaluated
symbolically, in search of a counter that moves from one constant to another by a constant step. The *state* of a loop
is the tuple that it carries from one iteration to the next, and a *slot* is one element of that tuple.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tpugraphs.graph.program import MAX_TRIPS

_KNOWN_TRIP_COUNT = re.compile(rb'"known_trip_count"\s*:\s*\{\s*"n"\s*:\s*"?(\d{1,19})')
_VALUE_PRESERVING_OPCODES = frozenset({b"copy", b"convert", b"reshape", b"bitcast", b"opt-barrier"})
# The comparison that gives the same result with its operands swapped.
_SWAPPED_DIRECTION = {b"LT": b"GT", b"LE": b"GE", b"GT": b"LT", b"GE": b"LE", b"NE": b"NE"}


@dataclass(frozen=True)
class _SymbolicInt:
    """The integer `state[slot] + offset`, or the constant `offset` if `slot` is None."""

    offset: int
    slot: int | None = None


# What is known of an instruction's result: an integer, a tuple of such values, or nothing.
_Value = _SymbolicInt | tuple["_Value", ...] | None


def find_trip_counts(module: Any, hidden_step: int = 0) -> dict[tuple[int, int], int]:
    """Find the trip count of each loop that states it or that counts to a constant.

    Args:
        module: A `Module` message.
        hidden_step: The step to assume for a counter whose increment is not visible, as when the compiler has fused
            the addition. With 0, the count of such a loop stays unknown.

    Returns:
        The trip counts, by the id of the loop's computation and the id of its `while`. Unknown counts are omitted.
    """
    computations = {computation.id: computation for computation in module.computations}
    body_states: dict[int, _Value] = {}
    trip_counts = {}
    # A computation comes after those that it calls. In reverse, an outer loop's constants are known to its inner loops.
    for computation in reversed(module.computations):
        loops = [op for op in computation.instructions if op.opcode == b"while"]
        if not loops:
            continue
        values = _evaluate(computation, body_states.get(computation.id))
        for loop in loops:
            if len(loop.called_computation_ids) != 2 or len(loop.operand_ids) != 1:
                continue
            body, condition = (computations[callee] for callee in loop.called_computation_ids)
            initial = _as_tuple(values.get(loop.operand_ids[0]))
            state = _state_in_any_iteration(body, initial)
            # Nothing is known inside a body that several loops share.
            body_states[body.id] = None if body.id in body_states else state
            stated = _KNOWN_TRIP_COUNT.search(loop.backend_config)
            count = int(stated[1]) if stated else _infer_trip_count(body, condition, initial, state, hidden_step)
            if count is not None and count <= MAX_TRIPS:
                trip_counts[computation.id, loop.id] = count
    return trip_counts


def _state_in_any_iteration(body: Any, initial: Sequence[_Value]) -> tuple[_Value, ...]:
    """Return a constant for each slot that starts as one and that the body never changes, and a symbol for the rest."""
    symbols = tuple(_SymbolicInt(0, slot) for slot in range(len(initial)))
    next_state = _next_state(body, symbols)
    state = []
    for slot, symbol in enumerate(symbols):
        is_invariant = _constant(initial[slot]) is not None and next_state.get(slot) == symbol
        state.append(initial[slot] if is_invariant else symbol)
    return tuple(state)


def _next_state(body: Any, state: tuple[_Value, ...]) -> dict[int, _Value]:
    """Return the state after one iteration, by slot."""
    result = _evaluate(body, state).get(body.root_id)
    return dict(enumerate(_as_tuple(result)))


def _infer_trip_count(
    body: Any, condition: Any, initial: Sequence[_Value], state: tuple[_Value, ...], hidden_step: int
) -> int | None:
    """Return the trip count of a loop whose condition compares a counter with a constant, and None for any other."""
    compare = next((op for op in condition.instructions if op.id == condition.root_id), None)
    if compare is None or compare.comparison_direction not in _SWAPPED_DIRECTION or len(compare.operand_ids) != 2:
        return None
    values = _evaluate(condition, state)
    direction = compare.comparison_direction
    counter, bound = (values.get(operand) for operand in compare.operand_ids)
    if isinstance(bound, _SymbolicInt) and bound.slot is not None:
        counter, bound = bound, counter
        direction = _SWAPPED_DIRECTION[direction]
    limit = _constant(bound)
    if limit is None or not isinstance(counter, _SymbolicInt):
        return None
    if counter.slot is None:
        return _count_iterations(limit - counter.offset, hidden_step, direction)

    start = _constant(initial[counter.slot])
    if start is None:
        return None
    next_value = _next_state(body, state).get(counter.slot)
    step = hidden_step
    if isinstance(next_value, _SymbolicInt) and next_value.slot == counter.slot:
        step = next_value.offset
    return _count_iterations(limit - start - counter.offset, step, direction)


def _count_iterations(distance: int, step: int, direction: bytes) -> int | None:
    """Return the trip count of `for (i = 0; i DIRECTION distance; i += step)`, or None if that never ends.

    >>> _count_iterations(10, 3, b"LT"), _count_iterations(-4, -2, b"GE"), _count_iterations(5, 2, b"NE")
    (4, 3, None)
    """
    if direction == b"NE":
        hits_exactly = step != 0 and distance % step == 0 and distance // step >= 0
        return distance // step if hits_exactly else None
    # The other directions are reduced to "less than".
    if direction in (b"GT", b"GE"):
        distance = -distance
        step = -step
    if direction in (b"LE", b"GE"):
        distance += 1
    if distance <= 0:
        return 0
    return (distance + step - 1) // step if step > 0 else None


def _evaluate(computation: Any, state: _Value) -> dict[int, _Value]:
    """Return what is known of each instruction, by id, if the computation's parameter is `state`."""
    values: dict[int, _Value] = {}
    for op in computation.instructions:
        operands = [values.get(operand) for operand in op.operand_ids]
        first = operands[0] if operands else None
        if op.opcode == b"parameter":
            # A loop may carry a single array, which `state` holds as a tuple of one.
            values[op.id] = state[0] if isinstance(state, tuple) and state and not op.shape.tuple_shapes else state
        elif op.opcode == b"tuple":
            values[op.id] = tuple(operands)
        elif op.opcode == b"get-tuple-element":
            if isinstance(first, tuple) and 0 <= op.tuple_index < len(first):
                values[op.id] = first[op.tuple_index]
        elif op.opcode in _VALUE_PRESERVING_OPCODES:
            values[op.id] = first
        elif op.opcode == b"constant":
            values[op.id] = _read_scalar(op)
        elif len(operands) == 2 and isinstance(first, _SymbolicInt) and isinstance(operands[1], _SymbolicInt):
            values[op.id] = _apply_binary_op(op.opcode, first, operands[1])
    return values


def _read_scalar(constant: Any) -> _SymbolicInt | None:
    """Return the value of a `constant` instruction, if it is a scalar and a whole number."""
    if constant.shape.dimensions:
        return None
    literal = constant.literal
    numbers = [*literal.s32s, *literal.s64s, *literal.u32s, *literal.u64s]
    # Types of 8 and 16 bits are stored as raw bytes.
    numbers += [int.from_bytes(raw, "little", signed=True) for raw in (literal.s8s, literal.s16s) if 0 < len(raw) <= 2]
    numbers += [int.from_bytes(raw, "little") for raw in (literal.u8s, literal.u16s) if 0 < len(raw) <= 2]
    numbers += [int(number) for number in (*literal.f32s, *literal.f64s) if number.is_integer()]
    return _SymbolicInt(numbers[0]) if numbers else None


def _apply_binary_op(opcode: bytes, left: _SymbolicInt, right: _SymbolicInt) -> _SymbolicInt | None:
    """Return the result of an op, if that is again a constant, or one slot plus a constant."""
    if max(abs(left.offset), abs(right.offset)) > MAX_TRIPS:
        return None
    if opcode == b"add" and None in (left.slot, right.slot):
        return _SymbolicInt(left.offset + right.offset, right.slot if left.slot is None else left.slot)
    if opcode == b"subtract" and right.slot is None:
        return _SymbolicInt(left.offset - right.offset, left.slot)
    if opcode == b"multiply" and left.slot is None and right.slot is None:
        return _SymbolicInt(left.offset * right.offset)
    return None


def _constant(value: _Value) -> int | None:
    return value.offset if isinstance(value, _SymbolicInt) and value.slot is None else None


def _as_tuple(value: _Value) -> tuple[_Value, ...]:
    return value if isinstance(value, tuple) else (value,)
