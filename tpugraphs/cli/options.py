"""The options that several commands share, and how all of them print."""

import json
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tpugraphs._base.errors import InputError

if TYPE_CHECKING:
    from tpugraphs.graph.graphs import Config, Graph

File = Annotated[Path, Argument(metavar="FILE", help="An npz file, a tuning protobuf, or HLO as a proto or text.")]
Target = Annotated[
    str, Argument(metavar="FILE|FOLDER|COLLECTION", help="A file of any kind that holds graphs, or many npz files.")
]
Split = Annotated[str | None, Option(metavar="NAME", help="train, valid or test: only this split of many files.")]
TableFile = Annotated[Path | None, Option(metavar="FILE", help="Write all rows to a .csv or .parquet file.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without the files that cannot be read, and name them.")]
Data = Annotated[
    Path | None, Option(metavar="DIR", help="The dataset. Default: $TPUGRAPHS_DATA, then ~/data/tpugraphs.")
]
Models = Annotated[
    list[Path] | None,
    Option(
        "--model",
        metavar="RUN",
        help="A run's folder, or `shipped`; several make an ensemble. Default: the shipped weights.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
SearchPrior = Annotated[
    bool, Option("--search-prior", help="Also use how often each option occurs among the candidates.")
]
Seed = Annotated[int, Option(min=0, help="The seed of all that is random.")]
Candidates = Annotated[int, Option(min=1, help="How many configs to draw for HLO, which has none.")]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--arg", metavar="TYPE", help="An argument, as f32[32,64]. With none, FUNCTION() returns (function, arguments)."
    ),
]
Trips = Annotated[
    list[str] | None,
    Option(metavar="[NODE=]N", help="The trips of every loop whose trips are unknown, or of the loop at one node."),
]


def config_of(text: str, graph: "Graph") -> "int | Config":
    """An index, or the config saved in a file."""
    from tpugraphs.data.saved_configs import load_config

    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else load_config(text, graph)


def trips_of(given: list[str] | None) -> Callable[["Graph"], "Graph"]:
    """What gives a graph the trips in these flags."""
    counts: dict[int | None, int] = {}
    for text in given or ():
        if not (found := re.fullmatch(r"(?:([0-9]{1,18})=)?([0-9]{1,18})", text.replace(" ", ""))):
            raise InputError(f"--trips {text} is not a number of trips, as 100, or a node's, as 350=100")
        counts[int(found[1]) if found[1] else None] = int(found[2])

    def apply(graph: "Graph") -> "Graph":
        trips = dict.fromkeys(graph.program.unknown_loops, counts[None]) if None in counts else {}
        return graph.with_trips(trips | {node: count for node, count in counts.items() if node is not None})

    return apply if counts else lambda graph: graph


def emit(shown: object, facts: dict[str, Any], as_json: bool, written: Path | None = None) -> None:
    """If the file that was `written` is standard output, it has that to itself."""
    from tpugraphs._base.outputs import standard_stream

    stream = sys.stderr if written and standard_stream(written) == 1 else sys.stdout
    print(json.dumps(_defined(facts), indent=1) if as_json else shown, file=stream)


def _defined(value: Any) -> Any:
    """NaN is not JSON, so what is undefined becomes null."""
    if isinstance(value, dict):
        return {key: _defined(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_defined(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
