"""The options that several commands share, and how all of them print."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

File = Annotated[Path, Argument(metavar="FILE", help="An npz file, a tuning protobuf, or HLO as a proto or text.")]
Data = Annotated[
    Path | None, Option(metavar="DIR", help="The dataset. Default: $TPUGRAPHS_DATA, then ~/data/tpugraphs.")
]
Models = Annotated[
    list[Path] | None,
    Option(
        "--model",
        metavar="RUN",
        help="A run's folder; several make an ensemble. Default: the shipped weights.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
SearchPrior = Annotated[
    bool, Option("--search-prior", help="Also use how often each option occurs among the candidates.")
]
Seed = Annotated[int, Option(min=0, help="The seed of all that is random.")]
Candidates = Annotated[int, Option(min=1, help="How many configs to draw for HLO, which has none.")]


def emit(shown: object, facts: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(_defined(facts), indent=1) if as_json else shown)


def _defined(value: Any) -> Any:
    """NaN is not JSON, so what is undefined becomes null."""
    if isinstance(value, dict):
        return {key: _defined(it) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [_defined(it) for it in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
