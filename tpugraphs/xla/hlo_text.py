"""Reading HLO text with XLA's parser."""

import re

from jaxlib import xla_client

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.text import (
    check_complete,
    check_inferred_tuples,
    check_nesting,
    record_device_count,
    restore_constants,
    strip_payloads,
)

# The groups are the line number, the cause, and the line of HLO that the parser quotes.
_PARSER_ERROR = re.compile(r"was parsing (\d+):\d+: error: (.*)\n(.*)")


def parse_text(text: str) -> bytes:
    """Convert HLO text to a binary `HloModuleProto`.

    Args:
        text: One module, which starts with `HloModule`.

    Returns:
        The serialized module, without the values of its constant tensors.

    Raises:
        InputError: If the text is StableHLO, is cut off, or is not valid HLO.
    """
    if re.match(r"\s*(#loc.*\s*)*module\b", text):
        raise InputError("this is StableHLO, not HLO: `load` reads both")
    check_nesting(text)
    check_complete(text)
    text = strip_payloads(text)
    check_inferred_tuples(text)
    try:
        # This is not public API, which is why it is called nowhere else.
        serialized = xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"XLA cannot parse this as HLO text: {_main_cause(str(error))}") from None
    module = schema.parse("Module", serialized)
    restore_constants(module)
    record_device_count(module, text)
    return module.SerializeToString()


def _main_cause(message: str) -> str:
    """Pick the real fault from the parser's message, which lists every parse it tried: the one that got furthest."""
    errors = _PARSER_ERROR.findall(message)
    if not errors:
        return " ".join(message.split())[:300]
    last_line, _, quoted = max(errors, key=lambda error: int(error[0]))
    causes = "; ".join(dict.fromkeys(cause for line, cause, _ in errors if line == last_line))
    return f"line {last_line} of the module, `{quoted.strip()[:200]}`: {causes[:300]}"
