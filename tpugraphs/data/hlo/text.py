"""HLO text made fit for XLA's parser: cut out of a dump, checked for depth, and rid of what we never read."""

import re
from typing import Any

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema

_STRINGS = r'"(?:[^"\\]++|\\.)*+"?'
_SKIPPED = re.compile(rf"{_STRINGS}|/\*.*?(?:\*/|\Z)|//[^\n]*+", re.S)
# Attributes that hold a literal, or that older XLA printed and today's refuses.
_DROPPED = "literal|api_version|outer_dimension_partitions|custom_call_schedule"
_DROPPED_METADATA = "(?:logical_)?creation_pass_id|size_of_[a-z_]+_in_bytes|preserve_layout"
_EDITS = re.compile(
    rf"{_STRINGS}|(?P<small>\[(?:\d{{0,2}}|\d,\d)\](?:\{{[^{{}}]*\}})?\s*constant\s*\()"
    rf"|(?<![\w.%-])(?P<constant>constant\s*\()|(?P<attribute>,\s*(?:{_DROPPED})\s*=)"
    rf"|(?P<metadata>\b(?:{_DROPPED_METADATA})=\w+)",
    re.S,
)
# XLA prints every shape. Text written by hand may leave one to be inferred.
_SHAPELESS = re.compile(r"(?<![\w.-])([\w.-]++)\s*+=\s*+([a-z-]++)\s*+\(([^()]*+)")
_SPARE_ELEMENTS = 10_000
# Inside brackets, commas are passed over in the regular expression, as a constant can have millions.
_BRACKET = re.compile(r"[(\[{}\])]")
_BRACKET_OR_END = re.compile(r"[(\[{}\]),\n]")


def module_texts(text: str) -> list[str]:
    """Each module in a text, without the lines of a log or a PyTorch/XLA dump around it."""
    starts = [found.start() for found in re.finditer(r"^[ \t]*HloModule\b", text, re.M)]
    if not starts:
        return [text] if "ENTRY " in text else []
    texts = [text[start:stop] for start, stop in zip(starts, [*starts[1:], len(text)], strict=True)]
    return list(map(_without_trailer, texts))


def _without_trailer(text: str) -> str:
    entry, end = text.find("ENTRY "), text.rfind("\n}")
    # What follows the entry stays where it starts a computation, so that a file cut off there is refused.
    if 0 <= entry < end and not re.search(r"^[%\w].*\{\s*$", text[end + 2 :], re.M):
        return text[: end + 2]
    return text.partition("\n## END_GRAPH")[0]


def check_nesting(text: str, opening: bytes = b"([{", closing: bytes = b")]}") -> None:
    """XLA's parsers recurse at each bracket, and overflow the stack of the whole process."""
    if _depths(text, opening, closing).max(initial=0) > schema.MAX_NESTING:
        raise InputError(schema.TOO_DEEP)


def _depths(text: str, opening: bytes, closing: bytes) -> np.ndarray:
    """After each bracket outside strings and comments."""
    others = bytes(set(range(256)) - set(opening + closing))
    brackets = np.frombuffer(_SKIPPED.sub("", text).encode(errors="replace").translate(None, others), np.uint8)
    return np.cumsum(np.where(np.isin(brackets, list(opening)), np.int8(1), np.int8(-1)), dtype=np.int32)


def check_whole(text: str) -> None:
    """XLA prints the entry last. Without one, its parser would take the last helper for the whole program."""
    body, _, last = text.rstrip().rpartition("\n")
    ends_a_computation = last.endswith("}") and not _depths(text, b"{", b"}")[-1:].any()
    is_printed = re.search(r"\b(entry_computation_layout|is_scheduled)=", text.lstrip().partition("\n")[0])
    if not ends_a_computation or (is_printed and "ENTRY " not in text):
        where = "within its last computation" if "ENTRY " in text else "before its ENTRY computation"
        raise InputError(f"the HLO text is cut off: it ends {where}, at line {body.count(chr(10)) + 2:,}")


def check_inferred_tuples(text: str) -> None:
    """Tuples whose shapes are left out can nest, and double at each line, with no bracket to show it."""
    if not re.search(r"=\s*tuple\s*\(", text):
        return
    depths, sizes, room = dict[str, int](), dict[str, int](), len(text) + _SPARE_ELEMENTS
    for name, opcode, listed in _SHAPELESS.findall(_SKIPPED.sub("", text)):
        operands = re.findall(r"[\w.-]+", listed)
        deepest = max((depths.get(operand, 0) for operand in operands), default=0)
        held = [sizes.get(operand, 1) for operand in operands]
        depths[name] = max(deepest + (opcode == "tuple") - (opcode == "get-tuple-element"), 0)
        sizes[name] = sum(held) if opcode == "tuple" else max(held, default=1)
        room -= sizes[name]
        if depths[name] > schema.MAX_NESTING:
            raise InputError(schema.TOO_DEEP)
        if room < 0:
            raise InputError("tuples whose shapes are left out have more elements than the text has characters")


def _without_comments(text: str) -> str:
    return _SKIPPED.sub(lambda found: found[0] if found[0][0] == '"' else " " + "\n" * found[0].count("\n"), text)


def lighten(text: str) -> str:
    """The text without dropped attributes, and with an `rng` of nothing for each constant but the smallest.

    The parser allocates a constant at its full size, even where the text leaves its values out.

    >>> lighten("c = f32[90,9] constant({...}), api_version=OLD, x=1")
    'c = f32[90,9] rng(), distribution=rng_uniform, x=1'
    """
    text, parts, position = _without_comments(text), [], 0
    while found := _EDITS.search(text, position):
        if found.lastgroup in (None, "small"):
            parts.append(text[position : found.end()])
            position = found.end()
            continue
        end, replacement = found.end(), ""
        if found.lastgroup == "attribute":
            end = _value_end(text, end, _BRACKET_OR_END)
        elif found.lastgroup == "constant":
            end, replacement = _value_end(text, end, _BRACKET) + 1, "rng(), distribution=rng_uniform"
        # The line breaks stay, so that the parser's complaints name the right line.
        breaks = "\n" * text.count("\n", found.start(), end)
        parts += [text[position : found.start()], replacement, breaks]
        position = end
    return "".join([*parts, text[position:]])


def _value_end(text: str, position: int, ends: re.Pattern[str]) -> int:
    """The first of `ends` that lies outside all the brackets that open from `position` on."""
    depth = 0
    while found := (_BRACKET if depth else ends).search(text, position):
        depth += 1 if found[0] in "([{" else -1
        if depth < 0:
            return found.start()
        position = found.end()
    return len(text)


def restore_constants(module: Any) -> None:
    """Undo `lighten` in a parsed module: a real `rng` has operands."""
    for computation in module.computations:
        for op in computation.instructions:
            if op.opcode == b"rng" and not op.operand_ids:
                op.opcode = b"constant"


def name_all_devices(module: Any, text: str) -> None:
    """A collective with no groups is over all devices. The text's first line counts them, and the protobuf does not."""
    counts = re.findall(r"\b(?:replica_count|num_partitions)=(\d{1,9})", text.lstrip().partition("\n")[0])
    for computation in module.computations if counts else ():
        for op in computation.instructions:
            if op.opcode.startswith((b"all-", b"reduce-scatter")) and not op.iota_groups.size:
                op.iota_groups.size = max(map(int, counts))
