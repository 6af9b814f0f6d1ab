"""Printing a command's result, as text or as JSON."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_STDOUT_DESCRIPTOR = 1


def print_result(sections: Sequence[object], content: dict[str, Any], as_json: bool, file: Path | None = None) -> None:
    """Print a command's result to standard output.

    Args:
        sections: The result for people: tables or text, which are printed with a blank line between them.
        content: The result for programs, as built-in types.
        as_json: Whether to print `content` as JSON in place of `sections`.
        file: A file that the command wrote. If that is standard output itself, the result goes to standard error.
    """
    from tpugraphs._base.outputs import standard_stream

    text = json.dumps(_null_for_non_finite(content), indent=1) if as_json else "\n\n".join(map(str, sections))
    stream = sys.stderr if file and standard_stream(file) == _STDOUT_DESCRIPTOR else sys.stdout
    print(text, file=stream)


def _null_for_non_finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON cannot hold, with None at any depth."""
    if isinstance(value, dict):
        return {key: _null_for_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_null_for_non_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
