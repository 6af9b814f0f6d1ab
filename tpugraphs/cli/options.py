"""The arguments and options that several commands share, and the functions that interpret them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tpugraphs._base.errors import InputError
from tpugraphs._base.paths import PathLike, as_path

if TYPE_CHECKING:
    from tpugraphs.graph.graphs import Config, Graph

FileArgument = Annotated[
    Path, Argument(metavar="FILE", help="An npz file, a tuning protobuf, or HLO as a proto or text.")
]
GraphsArgument = Annotated[
    str,
    Argument(
        metavar="FILE|FOLDER|COLLECTION",
        help="A graph file in any format, a folder of npz files, or a collection such as tile:xla.",
    ),
]
SplitOption = Annotated[
    str | None, Option(metavar="NAME", help="Read only this split of a folder or collection: train, valid or test.")
]
TableFileOption = Annotated[Path | None, Option(metavar="FILE", help="Write all rows to a .csv or .parquet file.")]
SkipBadOption = Annotated[bool, Option("--skip-bad", help="Skip the files that cannot be read, and name them.")]
DataOption = Annotated[
    Path | None, Option(metavar="DIR", help="The dataset's folder. Default: $TPUGRAPHS_DATA, then ~/data/tpugraphs.")
]
ValidOption = Annotated[
    list[str] | None,
    Option(metavar="COLLECTION|FILE", help="Graphs that choose the checkpoint. A collection means its valid split."),
]
ModelsOption = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="RUN",
        help="A folder from `train` or `compete`, hf://OWNER/NAME, or `shipped`. Repeat it for an ensemble. Default: "
        "the shipped weights.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
DetailsOption = Annotated[
    bool, Option("--details", help="Print every metric, and not only the submitted tau and the top-k slowdowns.")
]
SearchPriorOption = Annotated[
    bool,
    Option("--search-prior", help="Score with the search prior: how often each option occurs among the candidates."),
]
SeedOption = Annotated[int, Option(min=0, help="The random seed.")]
CandidatesOption = Annotated[int, Option(min=1, help="How many configs to draw for HLO, which has none.")]
ShapesOption = Annotated[
    list[str] | None,
    Option(
        "--arg",
        metavar="TYPE",
        help="The type of one argument of FUNCTION, as f32[32,64]. Without any, FUNCTION() must return "
        "(function, arguments).",
    ),
]
TripsOption = Annotated[
    list[str] | None,
    Option(metavar="[NODE=]N", help="The trip count of every loop whose count is unknown, or of the loop at one node."),
]


def parse_config(text: str, graph: "Graph") -> "int | Config":
    """Interpret the value of a flag such as `--config`.

    Args:
        text: A config's index, or the path of a saved config.
        graph: The graph that a saved config must belong to.

    Returns:
        The index, or the config from the file.
    """
    from tpugraphs.data.saved_configs import load_config

    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else load_config(text, graph)


def parse_trip_counts(values: list[str] | None) -> dict[int | None, int]:
    """Parse the values of `--trips`.

    Args:
        values: Each is "N" for all loops of unknown trip count, or "NODE=N" for one `while` node.

    Returns:
        The trip count for each node id, with the key None for all the other loops of unknown trip count.

    Raises:
        InputError: If a value has neither form.
    """
    trip_counts: dict[int | None, int] = {}
    for text in values or ():
        match = re.fullmatch(r"(?:(?P<node>[0-9]{1,18})=)?(?P<count>[0-9]{1,18})", text.replace(" ", ""))
        if not match:
            raise InputError(f"--trips {text} is not a trip count, as 100, or a node's, as 350=100")
        node = int(match["node"]) if match["node"] else None
        trip_counts[node] = int(match["count"])
    return trip_counts


def apply_trip_counts(graph: "Graph", trip_counts: dict[int | None, int]) -> "Graph":
    """Set the trip counts that `--trips` asks for.

    Args:
        graph: A graph, which may have loops.
        trip_counts: The result of `parse_trip_counts`.

    Returns:
        A copy of the graph with those trip counts, or the graph itself if there are none.
    """
    if not trip_counts:
        return graph
    by_node = dict.fromkeys(graph.program.unknown_loops, trip_counts[None]) if None in trip_counts else {}
    by_node |= {node: count for node, count in trip_counts.items() if node is not None}
    return graph.with_trips(by_node)


def files_of_runs(runs: Iterable[PathLike | None]) -> list[Path]:
    """List the files of the runs that `--model` names, so that no output replaces one of them.

    Args:
        runs: The folders of runs or of competitions. None is ignored.

    Returns:
        The files of each run other than its weights, which their suffix already protects.
    """
    from tpugraphs.model.competition_folder import COMPETITION_PLAN, MODELS
    from tpugraphs.model.run_folder import MANIFEST, METRICS, PLAN

    folders = [as_path(run) for run in runs if run is not None]
    folders += [inner for folder in folders for inner in folder.glob(f"{MODELS}/*")]
    return [folder / name for folder in folders for name in (MANIFEST, METRICS, PLAN, COMPETITION_PLAN)]
