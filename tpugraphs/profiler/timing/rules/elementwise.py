"""Rules for ops that work on each element separately."""

from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts
from tpugraphs.profiler.timing.rules.registry import Op, Role, register_rule

_SINGLE_INSTRUCTIONS = (
    "abs",
    "add",
    "and",
    "bitcast-convert",
    "ceil",
    "compare",
    "complex",
    "convert",
    "count-leading-zeros",
    "floor",
    "fma",
    "imag",
    "is-finite",
    "maximum",
    "minimum",
    "multiply",
    "negate",
    "not",
    "or",
    "popcnt",
    "real",
    "round-nearest-even",
    "select",
    "shift-left",
    "shift-right-arithmetic",
    "shift-right-logical",
    "subtract",
    "xor",
)
# The (VPU ops, transcendentals) of each op, per register. The transcendental unit gives 2**x, log2, tanh, a reciprocal
# and its root. The VPU scales and refines those, and computes the rest from polynomials.
_COSTS = {
    **dict.fromkeys(_SINGLE_INSTRUCTIONS, (1, 0)),
    **dict.fromkeys(("clamp", "sign"), (2, 0)),
    **dict.fromkeys(("batch-norm-inference", "map", "reduce-precision", "round-nearest-afz"), (4, 0)),
    **dict.fromkeys(("exp2", "log2", "rsqrt", "tanh"), (1, 1)),
    **dict.fromkeys(("divide", "exponential", "log", "sqrt"), (2, 1)),
    **dict.fromkeys(("exponential-minus-one", "log-plus-one", "remainder", "stochastic-convert"), (6, 1)),
    "logistic": (4, 2),
    **dict.fromkeys(("acosh", "asinh", "atanh", "cbrt", "cosh", "power", "sinh"), (10, 2)),
    **dict.fromkeys(("erf", "mulhi"), (15, 1)),
    **dict.fromkeys(("acos", "asin", "atan", "atan2", "cosine", "sine", "tan"), (30, 1)),
}
# The ops that cost otherwise on integers. There is no integer divider, so a quotient takes a step for each bit.
_INTEGER_COSTS = {"divide": (32, 0), "remainder": (34, 0), "multiply": (3, 0)}
# XLA counts an element of these ops as a FLOP, and an element of any other as a transcendental.
_COUNTED_AS_FLOPS = frozenset(
    {*_SINGLE_INSTRUCTIONS, "clamp", "divide", "mulhi", "reduce-precision", "remainder", "round-nearest-afz", "sign"}
)
# An op on a type of over 32 bits is built from this many ops on 32-bit halves.
_EMULATION_FACTORS = {"s64": 3, "u64": 3, "f64": 15, "c64": 4, "c128": 60}
# Threefry: twenty rounds of an add, a rotation and an xor, with the key mixed in, give two words.
_VPU_OPS_PER_RANDOM_WORD = 55


def emulation_factor(*arrays: Array) -> int:
    """Return how many 32-bit VPU ops emulate one op on the types of some arrays.

    Args:
        *arrays: The operands and results whose types take part.

    Returns:
        The factor of the costliest type, which is 1 for types of up to 32 bits.
    """
    return max(_EMULATION_FACTORS.get(array.type, 1) for array in arrays)


@register_rule(Role.ELEMENTWISE, *_COSTS)
def _elementwise(op: Op) -> Counts:
    opcode = op.opcode
    if opcode in ("divide", "remainder") and op.last_operand_is_broadcast:
        opcode = "multiply"  # The divisor is inverted once, before it is broadcast.
    costs = _INTEGER_COSTS if op.result.is_integer and opcode in _INTEGER_COSTS else _COSTS
    ops_per_register, transcendentals_per_register = costs[opcode]
    registers = op.result.registers * emulation_factor(op.result, op.operand(0))
    flops_per_element = op.called_ops or int(op.opcode in _COUNTED_AS_FLOPS)
    return Counts(
        vpu_ops=ops_per_register * registers,
        transcendentals=transcendentals_per_register * registers,
        flops=op.result.elements * flops_per_element,
    )


@register_rule(Role.STANDALONE, "rng", "rng-bit-generator")
def _random_bits(op: Op) -> Counts:
    words = max(op.result.bytes, op.details.tuple_bytes) / 4
    return Counts(vpu_ops=_VPU_OPS_PER_RANDOM_WORD * Array("u32", (round(words),)).registers)
