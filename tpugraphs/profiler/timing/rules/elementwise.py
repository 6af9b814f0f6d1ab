"""Ops that work on each element alone."""

from tpugraphs.profiler.timing.arrays import Array
from tpugraphs.profiler.timing.counts import Counts, Op, Role, counts

_SIMPLE = (
    "abs", "add", "and", "bitcast-convert", "ceil", "compare", "complex", "convert", "count-leading-zeros", "floor",
    "fma", "imag", "is-finite", "maximum", "minimum", "multiply", "negate", "not", "or", "popcnt", "real",
    "round-nearest-even", "select", "shift-left", "shift-right-arithmetic", "shift-right-logical", "subtract", "xor",
)  # fmt: skip
# Vector ops and transcendentals for each register. The transcendental unit gives 2**x, log2, tanh, a reciprocal and
# its root. The vector unit scales and refines those, and makes the rest from polynomials.
_STEPS = dict.fromkeys(_SIMPLE, (1, 0)) | {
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
# XLA counts an element of these as a FLOP. One of any other op is a transcendental.
_ARITHMETIC = frozenset(
    {*_SIMPLE, "clamp", "divide", "mulhi", "reduce-precision", "remainder", "round-nearest-afz", "sign"}
)
# There is no divider for integers: a quotient takes a step for each bit.
_INTEGER_STEPS = {"divide": (32, 0), "remainder": (34, 0), "multiply": (3, 0)}
# Types of over 32 bits are built from several ops on 32-bit halves.
_EMULATION = {"s64": 3, "u64": 3, "f64": 15, "c64": 4, "c128": 60}
# Twenty rounds of an add, a rotation and an xor, with the key mixed in, give two words.
_RANDOM_WORD_STEPS = 55


def emulation(*arrays: Array) -> int:
    """How many ops of the vector unit stand for one on these types."""
    return max(_EMULATION.get(array.type, 1) for array in arrays)


@counts(Role.MAP, *_STEPS)
def _elementwise(op: Op) -> Counts:
    """A divisor that is a broadcast is inverted once, and then multiplies."""
    opcode = "multiply" if op.opcode in ("divide", "remainder") and op.ends_in_broadcast else op.opcode
    vector, transcendentals = _STEPS[opcode]
    if op.result.is_integer:
        vector, transcendentals = _INTEGER_STEPS.get(opcode, (vector, transcendentals))
    registers = op.result.registers * emulation(op.result, op.operand(0))
    flops = op.result.elements * (op.called_ops or op.opcode in _ARITHMETIC)
    return Counts(vector=vector * registers, transcendentals=transcendentals * registers, flops=flops)


@counts(Role.ALONE, "rng", "rng-bit-generator")
def _random_bits(op: Op) -> Counts:
    words = max(op.result.bytes, op.details.tuple_bytes) / 4
    return Counts(vector=_RANDOM_WORD_STEPS * Array("u32", (round(words),)).registers)
