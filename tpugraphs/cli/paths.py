"""The graphs that the collections, folders and files on a command line stand for."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.progress import log
from tpugraphs.data.collections import SPLITS, check_collection, check_split
from tpugraphs.data.dataset import Dataset
from tpugraphs.data.folders import files_below
from tpugraphs.data.load import load_all
from tpugraphs.data.trace_folders import is_log_folder
from tpugraphs.graph.graphs import Graph


def is_collection(target: str) -> bool:
    return target.startswith(("layout:", "tile:")) and not os.path.lexists(target)


def is_many(target: str) -> bool:
    """Whether this is a collection or a folder, and so not one file."""
    with naming(target):
        return is_collection(target) or as_path(target).is_dir()


def files_of(
    targets: Sequence[str], data: Path | None = None, split: str | None = None, usual: Sequence[str] = SPLITS
) -> list[Path]:
    """Each file once. A folder stands for the npz files anywhere below it, and a collection for its `usual` splits.

    `split` narrows both to one split.
    """
    splits = usual if split is None else [check_split(split)]
    files: dict[Path, Path] = {}
    for target in targets:
        found = _in_collection(target, data, splits) if is_collection(target) else _at(as_path(target), split)
        for file in found:
            files.setdefault(file.parent.resolve() / file.name, file)
    return list(files.values())


def _in_collection(collection: str, data: Path | None, splits: Sequence[str]) -> list[Path]:
    check_collection(collection)
    dataset = Dataset(data)
    if not (files := [file for split in splits for file in dataset.files(collection, split)]):
        raise InputError(f"{dataset.root}: there are no {' or '.join(splits)} graphs of {collection}")
    return files


def _at(path: Path, split: str | None) -> list[Path]:
    with naming(path):
        if not path.exists():
            raise InputError("there is no such file or folder")
        if not path.is_dir():
            return [path]
    files = [file for file in files_below(path, nested=True) if split in (None, file.parent.resolve().name)]
    if not files and is_log_folder(path):
        raise InputError(f"{path}: this folder holds a trace of XProf's, which `tpugraphs profile` reads")
    if not files:
        raise InputError(f"{path}: there are no npz files in {f'a {split} folder here' if split else 'this folder'}")
    return files


@dataclass
class Reading:
    """Reads files one at a time. With `skip_bad`, one that cannot be read is named, and kept in `skipped`."""

    files: list[Path]
    skip_bad: bool = False
    candidates: int = 1000
    seed: int = 0
    skipped: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Graph]:
        return (graph for _, graph in self.with_files())

    def with_files(self) -> Iterator[tuple[Path, Graph]]:
        for file in self.files:
            try:
                graphs = load_all(file, candidates=self.candidates, seed=self.seed)
            except InputError as error:
                if not self.skip_bad:
                    raise InputError(f"{error}" + "; --skip-bad goes on without it" * (len(self) > 1)) from None
                log.warning("Skipped %s", error)
                self.skipped.append(str(file))
                continue
            yield from ((file, graph) for graph in graphs)
        if len(self.skipped) == len(self):
            raise InputError("none of the files can be read")


def files_of_runs(runs: Iterable[PathLike | None]) -> list[Path]:
    """What a command reads of these runs, beside their weights."""
    from tpugraphs.model.folders import MANIFEST, METRICS, PLAN

    return [as_path(run) / name for run in runs if run is not None for name in (MANIFEST, METRICS, PLAN)]


def sources_in(files: Sequence[Path]) -> list[Graph | Path]:
    """For training, which reads npz files through the cache."""
    return [source for file in files for source in ([file] if file.suffix == ".npz" else load_all(file))]
