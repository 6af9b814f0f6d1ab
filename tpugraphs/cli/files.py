"""Commands that need no model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tpugraphs._base.display import Table, counted
from tpugraphs._base.errors import InputError
from tpugraphs.cli.options import Candidates, Data, File, Json, Seed, SkipBad, Split, Target, emit
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, SPLITS, split_folder

if TYPE_CHECKING:
    from tpugraphs.cli.paths import Reading


def download(
    collections: Annotated[list[str] | None, Argument(metavar="[COLLECTION]...", help="Default: all five.")] = None,
    data: Data = None,
    splits: Annotated[list[str] | None, Option("--split", help="train, valid or test. Default: all.")] = None,
    url: Annotated[str | None, Option(help="A mirror of the folder that holds the official tars.")] = None,
    as_json: Json = False,
) -> None:
    """Fetch and unpack the dataset (about 6 GB). Run it again to resume."""
    from tpugraphs.data.dataset import data_folder
    from tpugraphs.data.download import OFFICIAL_URL, download_split
    from tpugraphs.data.folders import files_below

    wanted = [(name, split) for name in collections or KAGGLE_COLLECTIONS for split in splits or SPLITS]
    for name, split in wanted:
        split_folder(name, split)
    folders = [download_split(name, split, data_folder(data), url or OFFICIAL_URL) for name, split in wanted]
    counts = {str(folder): len(files_below(folder)) for folder in folders}
    emit(Table("Downloaded", ("folder", "graphs"), list(counts.items())), {"graphs": counts}, as_json)


def inspect(
    file: Target,
    config: Annotated[int | None, Option(metavar="N", help="Show what this config sets.")] = None,
    node: Annotated[int | None, Option(metavar="N", help="Show this node.")] = None,
    everything: Annotated[
        bool, Option("--all", help="With --config, also show the tensors that are as in the default.")
    ] = False,
    data: Data = None,
    split: Split = None,
    skip_bad: SkipBad = False,
    candidates: Candidates = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Say what a file holds, and what a config does to a node's tensors. Many files get a row each."""
    from tpugraphs.cli.paths import Reading, files_of, is_many
    from tpugraphs.data.load import load, load_all
    from tpugraphs.graph.description import describe

    if is_many(file):
        if (config, node) != (None, None):
            raise InputError(f"{file}: --config and --node need one file")
        emit(*_summary(file, Reading(files_of([file], data, split), skip_bad)), as_json)
        return
    graphs = load_all(file, candidates=candidates, seed=seed)
    if len(graphs) > 1 and (config, node) != (None, None):
        load(file)  # Refuses, and says how to get at one graph.
    parts = [describe(graph, config, node, everything=everything) for graph in graphs]
    facts = parts[0].facts if len(parts) == 1 else {"graphs": [part.facts for part in parts]}
    emit("\n\n".join(map(str, parts)), facts, as_json)


def _summary(target: str, reading: "Reading") -> tuple[Table, dict[str, Any]]:
    from tpugraphs._base.progress import track
    from tpugraphs.data.summary import summarise

    def cell(value: object) -> str:
        return "-" if value is None else format(value, {int: ",", float: ".2f"}.get(type(value), ""))

    summary = summarise(track(reading.with_files(), "Reading", len(reading)))
    shown = summary.drop_columns(["kind", "labelled"])
    headers = [name.replace("_", " ") for name in shown.column_names]
    rows = [list(map(cell, row.values())) for row in shown.to_pylist()]
    table = Table(f"{target}: {counted(len(rows), 'graph')}", headers, rows)
    return table, {"graphs": summary.to_pylist(), "skipped": reading.skipped}


def convert(
    file: File,
    out: Annotated[Path, Option(metavar="PATH", help="An .npz file, or a folder for many graphs.")],
    candidates: Candidates = 1000,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are already there.")] = False,
    as_json: Json = False,
) -> None:
    """Write a tuning protobuf or an HLO module as the dataset's npz."""
    from tpugraphs._base.atomic import as_path
    from tpugraphs._base.outputs import check_outputs
    from tpugraphs.data.load import load_all
    from tpugraphs.data.npz import write_npz

    graphs, out = load_all(file, candidates=candidates, seed=seed), as_path(out)
    if out.suffix == ".npz" and len(graphs) > 1:
        raise InputError(f"{file}: it holds {len(graphs)} graphs, so --out must be a folder, not {out}")
    targets = [out] if out.suffix == ".npz" else [out / f"{graph.name}.npz" for graph in graphs]
    check_outputs(targets, [file], are_graphs=True)
    if not overwrite and (taken := [target for target in targets if target.is_file()]):
        raise InputError(f"{taken[0]}: the file is already there; --overwrite replaces it")
    for graph, target in zip(graphs, targets, strict=True):
        write_npz(graph, target)
    rows = [(str(target), graph.kind, graph.num_configs) for graph, target in zip(graphs, targets, strict=True)]
    emit(Table("Wrote", ("file", "kind", "configs"), rows), {"files": [row[0] for row in rows]}, as_json)
