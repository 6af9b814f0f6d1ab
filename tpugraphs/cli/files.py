"""The commands that need no model: `download`, `inspect` and `convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tpugraphs._base.display import Table, pluralize
from tpugraphs._base.errors import InputError
from tpugraphs.cli.options import (
    CandidatesOption,
    DataOption,
    FileArgument,
    GraphsArgument,
    JsonOption,
    SeedOption,
    SkipBadOption,
    SplitOption,
)
from tpugraphs.cli.output import print_result
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, SPLITS, split_folder

if TYPE_CHECKING:
    from tpugraphs.data.graph_paths import GraphReader


def download(
    collections: Annotated[
        list[str] | None,
        Argument(metavar="COLLECTION", help="Collections such as tile:xla. Default: all five."),
    ] = None,
    data: DataOption = None,
    splits: Annotated[list[str] | None, Option("--split", help="train, valid or test. Default: all.")] = None,
    url: Annotated[str | None, Option(help="A mirror of the folder that holds the official tar files.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Download and unpack the dataset (about 6 GB).

    Run the same command again to resume.
    """
    from tpugraphs.data.dataset import data_folder
    from tpugraphs.data.download import OFFICIAL_URL, download_split
    from tpugraphs.data.folders import list_graph_files

    requested = [(name, split) for name in collections or KAGGLE_COLLECTIONS for split in splits or SPLITS]
    for name, split in requested:
        split_folder(name, split)  # This refuses a wrong name before anything is downloaded.
    folders = [download_split(name, split, data_folder(data), url or OFFICIAL_URL) for name, split in requested]
    counts = {str(folder): len(list_graph_files(folder)) for folder in folders}
    print_result([Table("Downloaded", ("folder", "graphs"), list(counts.items()))], {"graphs": counts}, as_json)


def inspect(
    file: GraphsArgument,
    config: Annotated[int | None, Option(metavar="N", help="Show what the config with this index sets.")] = None,
    node: Annotated[int | None, Option(metavar="N", help="Show the node with this id.")] = None,
    everything: Annotated[
        bool, Option("--all", help="With --config, also show the tensors that keep their default layouts.")
    ] = False,
    data: DataOption = None,
    split: SplitOption = None,
    skip_bad: SkipBadOption = False,
    candidates: CandidatesOption = 1000,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Describe a graph, one of its nodes or one of its configs.

    For a folder or a collection, print one row for each graph.
    """
    from tpugraphs.data.graph_paths import GraphReader, find_graph_files, is_collection_or_folder
    from tpugraphs.data.load import load, load_all
    from tpugraphs.graph.description import describe

    needs_one_graph = config is not None or node is not None
    if is_collection_or_folder(file):
        if needs_one_graph:
            raise InputError(f"{file}: --config and --node need one file")
        _print_summary(file, GraphReader(find_graph_files([file], data, split), skip_bad), as_json)
        return
    graphs = load_all(file, candidates=candidates, seed=seed)
    if needs_one_graph and len(graphs) > 1:
        load(file)  # This raises the error that says how to get at one graph.
    descriptions = [describe(graph, config, node, everything=everything) for graph in graphs]
    contents = [description.facts for description in descriptions]
    print_result(descriptions, contents[0] if len(contents) == 1 else {"graphs": contents}, as_json)


def _print_summary(source: str, reader: "GraphReader", as_json: bool) -> None:
    from tpugraphs._base.progress import track
    from tpugraphs.data.export import summarize_graphs

    summary = summarize_graphs(track(reader.with_files(), "Reading", len(reader)))
    printed = summary.drop_columns(["kind", "labelled"])
    headers = [name.replace("_", " ") for name in printed.column_names]
    rows = [[_format_cell(value) for value in row.values()] for row in printed.to_pylist()]
    table = Table(f"{source}: {pluralize(len(rows), 'graph')}", headers, rows)
    print_result([table], {"graphs": summary.to_pylist(), "skipped": reader.skipped}, as_json)


def _format_cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.2f}"
    return "-" if value is None else str(value)


def convert(
    file: FileArgument,
    out: Annotated[Path, Option(metavar="PATH", help="The .npz file to write, or a folder for many graphs.")],
    candidates: CandidatesOption = 1000,
    seed: SeedOption = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are already there.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Convert a tuning protobuf or an HLO module to npz."""
    from tpugraphs.data.convert import convert_to_npz

    written = convert_to_npz(file, out, candidates=candidates, seed=seed, overwrite=overwrite)
    rows = [(str(path), graph.kind, graph.num_configs) for path, graph in written]
    table = Table("Wrote", ("file", "kind", "configs"), rows)
    print_result([table], {"files": [str(path) for path, _ in written]}, as_json)
