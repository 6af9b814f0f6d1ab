"""Commands that need no model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tpugraphs.cli.options import Candidates, Data, File, Json, Seed, emit
from tpugraphs.display import Table
from tpugraphs.errors import InputError
from tpugraphs.io.collections import KAGGLE_COLLECTIONS, SPLITS, split_folder


def download(
    collections: Annotated[list[str] | None, Argument(metavar="[COLLECTION]...", help="Default: all five.")] = None,
    data: Data = None,
    splits: Annotated[list[str] | None, Option("--split", help="train, valid or test. Default: all.")] = None,
    url: Annotated[str | None, Option(help="A mirror of the folder that holds the official tars.")] = None,
    as_json: Json = False,
) -> None:
    """Fetch and unpack the dataset (about 6 GB). Run it again to resume."""
    from tpugraphs.io.dataset import data_folder, files_below
    from tpugraphs.io.download import OFFICIAL_URL, download_split

    wanted = [(name, split) for name in collections or KAGGLE_COLLECTIONS for split in splits or SPLITS]
    for name, split in wanted:
        split_folder(name, split)
    folders = [download_split(name, split, data_folder(data), url or OFFICIAL_URL) for name, split in wanted]
    counts = {str(folder): len(files_below(folder)) for folder in folders}
    emit(Table("Downloaded", ("folder", "graphs"), list(counts.items())), {"graphs": counts}, as_json)


def inspect(
    file: File,
    config: Annotated[int | None, Option(metavar="N", help="Show what this config sets.")] = None,
    node: Annotated[int | None, Option(metavar="N", help="Show this node.")] = None,
    candidates: Candidates = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Say what a file holds, and what a config does to a node's tensors."""
    from tpugraphs.graph.description import describe
    from tpugraphs.loading import load, load_all

    graphs = load_all(file, candidates=candidates, seed=seed)
    if len(graphs) > 1 and (config, node) != (None, None):
        load(file)  # Refuses, and says how to get at one kernel.
    parts = [describe(graph, config, node) for graph in graphs]
    facts = parts[0].facts if len(parts) == 1 else {"graphs": [part.facts for part in parts]}
    emit("\n\n".join(map(str, parts)), facts, as_json)


def convert(
    file: File,
    out: Annotated[Path, Option(metavar="PATH", help="An .npz file, or a folder for many kernels.")],
    candidates: Candidates = 1000,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are already there.")] = False,
    as_json: Json = False,
) -> None:
    """Write a tuning protobuf or an HLO module as the dataset's npz."""
    from tpugraphs.io.npz import write_npz
    from tpugraphs.loading import load_all

    graphs, out = load_all(file, candidates=candidates, seed=seed), out.expanduser()
    if out.suffix == ".npz" and len(graphs) > 1:
        raise InputError(f"{file}: it holds {len(graphs)} kernels, so --out must be a folder, not {out}")
    targets = [out] if out.suffix == ".npz" else [out / f"{graph.name}.npz" for graph in graphs]
    if not overwrite and (taken := [target for target in targets if target.exists()]):
        raise InputError(f"{taken[0]}: the file is already there; --overwrite replaces it")
    for graph, target in zip(graphs, targets, strict=True):
        write_npz(graph, target)
    rows = [(str(target), graph.kind, graph.num_configs) for graph, target in zip(graphs, targets, strict=True)]
    emit(Table("Wrote", ("file", "kind", "configs"), rows), {"files": [row[0] for row in rows]}, as_json)
