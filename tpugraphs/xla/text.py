"""HLO text, read by XLA's own parser."""

import re

from jaxlib import xla_client

from tpugraphs.errors import InputError


def parse_text(text: str) -> bytes:
    """The binary HloModuleProto that this text stands for."""
    if re.match(r"\s*(#loc.*\s*)*module\b", text):
        raise InputError('this is StableHLO, not HLO: write it with lowered.as_text("hlo")')
    try:
        # Not public API, which is why this is the only call.
        return xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    except (RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"XLA cannot parse this as HLO text: {cause}") from None
