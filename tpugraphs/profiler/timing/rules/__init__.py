"""One rule for each op. Importing a file registers its rules."""

from tpugraphs.profiler.timing.counts import RULES, Rule
from tpugraphs.profiler.timing.rules import (
    calls,  # noqa: F401
    collectives,  # noqa: F401
    elementwise,  # noqa: F401
    indexing,  # noqa: F401
    matmuls,  # noqa: F401
    reductions,  # noqa: F401
    shapes,  # noqa: F401
)


def rule_for(opcode: str) -> Rule:
    return RULES.get(opcode, RULES["unknown"])
