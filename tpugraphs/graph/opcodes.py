"""The dataset's numbering of HLO opcodes and element types."""

import numpy as np

from tpugraphs._base.errors import InputError

# A node's `node_opcode` is an index into this table.
OPCODES = (
    "unknown", "abs", "add", "add-dependency", "after-all", "all-reduce", "all-to-all", "atan2",
    "batch-norm-grad", "batch-norm-inference", "batch-norm-training", "bitcast", "bitcast-convert",
    "broadcast", "call", "ceil", "cholesky", "clamp", "collective-permute", "count-leading-zeros",
    "compare", "complex", "concatenate", "conditional", "constant", "convert", "convolution", "copy",
    "copy-done", "copy-start", "cosine", "custom-call", "divide", "domain", "dot", "dynamic-slice",
    "dynamic-update-slice", "exponential", "exponential-minus-one", "fft", "floor", "fusion", "gather",
    "get-dimension-size", "set-dimension-size", "get-tuple-element", "imag", "infeed", "iota",
    "is-finite", "log", "log-plus-one", "and", "not", "or", "xor", "map", "maximum", "minimum",
    "multiply", "negate", "outfeed", "pad", "parameter", "partition-id", "popcnt", "power", "real",
    "recv", "recv-done", "reduce", "reduce-precision", "reduce-window", "remainder", "replica-id",
    "reshape", "reverse", "rng", "rng-get-and-update-state", "rng-bit-generator", "round-nearest-afz",
    "rsqrt", "scatter", "select", "select-and-scatter", "send", "send-done", "shift-left",
    "shift-right-arithmetic", "shift-right-logical", "sign", "sine", "slice", "sort", "sqrt", "subtract",
    "tanh", "trace", "transpose", "triangular-solve", "tuple", "tuple-select", "while", "cbrt",
    "all-gather", "collective-permute-start", "collective-permute-done", "logistic", "dynamic-reshape",
    "all-reduce-start", "all-reduce-done", "reduce-scatter", "all-gather-start", "all-gather-done",
    "opt-barrier", "async-start", "async-update", "async-done", "round-nearest-even",
    "stochastic-convert", "tan",
)  # fmt: skip
OPCODE_IDS = {name: number for number, name in enumerate(OPCODES)}

# In the order of their one-hot columns: (name, XLA's PrimitiveType number, bytes per element).
ELEMENT_TYPES = (
    ("invalid", 0, 4), ("pred", 1, 1), ("s8", 2, 1), ("s16", 3, 2), ("s32", 4, 4), ("s64", 5, 8),
    ("u8", 6, 1), ("u16", 7, 2), ("u32", 8, 4), ("u64", 9, 8), ("f16", 10, 2), ("f32", 11, 4),
    ("f64", 12, 8), ("bf16", 16, 2), ("c64", 15, 8), ("c128", 18, 16), ("tuple", 13, 0),
    ("opaque", 14, 0), ("token", 17, 0),
)  # fmt: skip
ELEMENT_BYTES = np.array([size for _, _, size in ELEMENT_TYPES])
# XLA's newer types, which the dataset's columns show as `invalid`: (name, number, bits per element).
_NEWER_TYPES = (
    ("f8e5m2", 19, 8), ("f8e4m3fn", 20, 8), ("s4", 21, 4), ("u4", 22, 4), ("f8e4m3b11fnuz", 23, 8),
    ("f8e5m2fnuz", 24, 8), ("f8e4m3fnuz", 25, 8), ("s2", 26, 2), ("u2", 27, 2), ("f8e4m3", 28, 8),
    ("f8e3m4", 29, 8), ("s1", 30, 1), ("u1", 31, 1), ("f4e2m1fn", 32, 4), ("f8e8m0fnu", 33, 8),
)  # fmt: skip
# Of all types, the newer ones included: the name by XLA's number, and the bits per element by name.
TYPE_NAMES = {number: name for name, number, _ in (*ELEMENT_TYPES, *_NEWER_TYPES)}
ELEMENT_BITS = {name: 8 * size for name, _, size in ELEMENT_TYPES} | {name: bits for name, _, bits in _NEWER_TYPES}


def element_bytes(element_type: str) -> int:
    """Look up the size of one element.

    Args:
        element_type: XLA's name of one of the dataset's types, such as "f32" or "bf16".

    Returns:
        The size in bytes.

    Raises:
        InputError: If the dataset has no such type.
    """
    for name, _, size in ELEMENT_TYPES:
        if name == str(element_type):
            return size
    raise InputError(f"there is no element type {element_type!r}: use XLA's names, such as f32, bf16 or s8")


def opcode_mask(*names: str) -> np.ndarray:
    """Build a look-up table that finds the nodes with certain opcodes, as `mask[program.node_opcode]`.

    Args:
        *names: The opcodes, as XLA names them.

    Returns:
        bool (opcodes,), true for those opcodes.
    """
    mask = np.zeros(len(OPCODES), dtype=bool)
    mask[[OPCODE_IDS[name] for name in names]] = True
    return mask


# Ops whose result is laid out as their operands of the same shape are, so that a layout spreads through them.
ELEMENTWISE = opcode_mask(
    "abs", "add", "all-reduce", "and", "atan2", "cbrt", "ceil", "clamp", "compare", "complex", "convert",
    "cosine", "count-leading-zeros", "divide", "exponential", "exponential-minus-one", "floor", "imag",
    "is-finite", "log", "log-plus-one", "logistic", "map", "maximum", "minimum", "multiply", "negate", "not",
    "or", "popcnt", "power", "real", "reduce-precision", "remainder", "round-nearest-afz",
    "round-nearest-even", "rsqrt", "select", "shift-left", "shift-right-arithmetic", "shift-right-logical",
    "sign", "sine", "sqrt", "stochastic-convert", "subtract", "tan", "tanh", "xor", "bitcast-convert",
)  # fmt: skip
# Elementwise ops that XLA gained after the dataset was made, and that are therefore read as `unknown`.
NEWER_ELEMENTWISE = frozenset(
    {"acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "exp2", "fma", "log2", "mulhi", "sinh"}
)
# The elementwise ops, and those that change sizes but keep each dimension in its place.
KEEPS_LAYOUT = ELEMENTWISE | opcode_mask(
    "concatenate", "dynamic-slice", "dynamic-update-slice", "pad", "reduce-window", "reverse",
    "select-and-scatter", "slice",
)  # fmt: skip


# By opcode number, whether it runs on the MXU.
MATMUL_OPCODES = opcode_mask("convolution", "dot")
# The same by name, with the one that is newer than the dataset's numbering.
MATMUL_NAMES = ("dot", "convolution", "ragged-dot")
