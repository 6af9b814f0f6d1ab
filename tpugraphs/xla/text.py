"""HLO text, read by XLA's own parser."""

import re

from jaxlib import xla_client

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.text import (
    check_inferred_tuples,
    check_nesting,
    check_whole,
    lighten,
    name_all_devices,
    restore_constants,
)


def parse_text(text: str) -> bytes:
    """The binary HloModuleProto that this text stands for, without the values of its constant tensors."""
    if re.match(r"\s*(#loc.*\s*)*module\b", text):
        raise InputError("this is StableHLO, not HLO: `load` reads both")
    check_nesting(text)
    check_whole(text)
    text = lighten(text)
    check_inferred_tuples(text)
    try:
        # Not public API, which is why this is the only call.
        data = xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"XLA cannot parse this as HLO text: {_cause(str(error))}") from None
    module = schema.parse("Module", data)
    restore_constants(module)
    name_all_devices(module, text)
    return module.SerializeToString()


def _cause(complaints: str) -> str:
    """The parser lists each reading that it tried and gave up. The one that got furthest names the fault."""
    found = re.findall(r"was parsing (\d+):(\d+): error: (.*)\n(.*)", complaints)
    if not found:
        return " ".join(complaints.split())[:300]
    line, _, _, quoted = max(found, key=lambda complaint: int(complaint[0]))
    causes = "; ".join(dict.fromkeys(cause for number, _, cause, _ in found if number == line))
    return f"line {line} of the module, `{quoted.strip()[:200]}`: {causes[:300]}"
