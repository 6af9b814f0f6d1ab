"""Finding and reading the graphs that a list of collections, folders and files stands for."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.paths import as_path
from tpugraphs._base.progress import log
from tpugraphs.data.collections import SPLITS, check_collection, check_split
from tpugraphs.data.dataset import Dataset
from tpugraphs.data.folders import list_graph_files
from tpugraphs.data.load import load_all
from tpugraphs.data.trace_folders import is_log_folder
from tpugraphs.graph.graphs import Graph


def is_collection_or_folder(target: str) -> bool:
    """Return whether a target stands for many files.

    Args:
        target: A collection's name such as "tile:xla", or a path.

    Returns:
        False for a single file, and for a path that does not exist.
    """
    with prefix_errors(target):
        return _is_collection(target) or as_path(target).is_dir()


def find_graph_files(
    targets: Sequence[str], data: Path | None = None, split: str | None = None, default_splits: Sequence[str] = SPLITS
) -> list[Path]:
    """Expand collections and folders into the files that they hold.

    Args:
        targets: Names of collections, folders and files. A folder stands for the npz files anywhere below it.
        data: The dataset in which to look for collections, or None for the default.
        split: The only split to take from collections and folders: "train", "valid" or "test".
        default_splits: The splits that a collection stands for if `split` is None.

    Returns:
        The files in the order of `targets`, each once.

    Raises:
        InputError: If a target does not exist, or holds no graphs.
    """
    splits = default_splits if split is None else [check_split(split)]
    files_by_real_path: dict[Path, Path] = {}
    for target in targets:
        files = _collection_files(target, data, splits) if _is_collection(target) else _files_at(as_path(target), split)
        for file in files:
            files_by_real_path.setdefault(file.parent.resolve() / file.name, file)
    return list(files_by_real_path.values())


def training_sources(files: Sequence[Path]) -> list[Graph | Path]:
    """Prepare files for training, which reads npz files itself through the feature cache.

    Args:
        files: Graph files in any format.

    Returns:
        The path of each npz file, and the loaded graphs of each other file.
    """
    sources: list[Graph | Path] = []
    for file in files:
        if file.suffix == ".npz":
            sources.append(file)
        else:
            sources.extend(load_all(file))
    return sources


@dataclass
class GraphReader:
    """An iterable of the graphs in some files, which reads one file at a time. Its length is the number of files.

    Attributes:
        files: Graph files in any format. One file may hold several graphs.
        skip_bad: Whether to log and skip a file that cannot be read. Skipping every file is still an error.
        candidates: How many configs to draw for an HLO module, which has none.
        seed: The seed for drawing them.
        skipped: The files that have been skipped so far.
    """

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
        """Yield each graph after the file that it came from."""
        for file in self.files:
            try:
                graphs = load_all(file, candidates=self.candidates, seed=self.seed)
            except InputError as error:
                if not self.skip_bad:
                    hint = "; --skip-bad goes on without it" if len(self.files) > 1 else ""
                    raise InputError(f"{error}{hint}") from None
                log.warning("Skipped %s", error)
                self.skipped.append(str(file))
                continue
            for graph in graphs:
                yield file, graph
        if len(self.skipped) == len(self.files):
            raise InputError("none of the files can be read")


def _is_collection(target: str) -> bool:
    """Return whether a target names a collection. A file or folder of the same name takes precedence."""
    return target.startswith(("layout:", "tile:")) and not os.path.lexists(target)


def _collection_files(collection: str, data: Path | None, splits: Sequence[str]) -> list[Path]:
    check_collection(collection)
    dataset = Dataset(data)
    files = [file for split in splits for file in dataset.files(collection, split)]
    if not files:
        raise InputError(f"{dataset.root}: there are no {' or '.join(splits)} graphs of {collection}")
    return files


def _files_at(path: Path, split: str | None) -> list[Path]:
    """Return a file itself, or the npz files below a folder that are in a folder named `split`."""
    with prefix_errors(path):
        if not path.exists():
            raise InputError("there is no such file or folder")
        if not path.is_dir():
            return [path]
    files = [file for file in list_graph_files(path, nested=True) if split in (None, file.parent.resolve().name)]
    if files:
        return files
    if is_log_folder(path):
        raise InputError(f"{path}: this folder holds a trace of XProf's, which `tpugraphs profile` reads")
    location = f"a {split} folder here" if split else "this folder"
    raise InputError(f"{path}: there are no npz files in {location}")
