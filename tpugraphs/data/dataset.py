"""The dataset's folder tree."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from tpugraphs._base.atomic import PathLike, as_path
from tpugraphs._base.display import some_names
from tpugraphs._base.errors import InputError, as_array, naming, wrong_kind
from tpugraphs._base.progress import track
from tpugraphs.data.collections import COLLECTIONS, SPLITS, graph_name, split_folder
from tpugraphs.data.folders import note_copies, npz_files, without_copies
from tpugraphs.data.npz import read_npz
from tpugraphs.graph.graphs import Graph

if TYPE_CHECKING:
    import pyarrow as pa

DEMO_DATA = Path(__file__).with_name("demo")
_KAGGLE = Path("/kaggle/input")


def data_folder(folder: PathLike | None = None) -> Path:
    if folder is None or (isinstance(folder, str) and not folder):
        folder = os.environ.get("TPUGRAPHS_DATA") or "~/data/tpugraphs"
    return as_path(folder)


class GraphFiles(Sequence[Graph]):
    """A list of graphs that reads each file when it is asked for, and holds none in memory.

    A position or a name gives a graph. A slice, a mask, or a list or array of positions or names gives a list.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = tuple(paths)

    @property
    def names(self) -> list[str]:
        return [graph_name(path) for path in self.paths]

    def summary(self) -> "pa.Table":
        """An Arrow table with one row a graph. Every file is read."""
        from tpugraphs.data.summary import summarise

        return summarise((path, read_npz(path)) for path in track(self.paths, "Reading", len(self)))

    def __len__(self) -> int:
        return len(self.paths)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.names

    @overload
    def __getitem__(self, index: int | str) -> Graph: ...
    @overload
    def __getitem__(self, index: slice | list[int] | list[str] | np.ndarray) -> "GraphFiles": ...
    def __getitem__(self, index: Any) -> "Graph | GraphFiles":
        if isinstance(index, slice):
            return GraphFiles(self.paths[index])
        if isinstance(index, str):
            return read_npz(self._named([index])[0])
        chosen = as_array(index)
        if chosen.ndim == 0 and chosen.dtype.kind in "iu":
            return read_npz(self.paths[int(chosen)])
        return GraphFiles(self._chosen(chosen, index))

    def _chosen(self, chosen: np.ndarray, given: object) -> list[Path]:
        if chosen.ndim == 1 and all(isinstance(name, str) for name in chosen):
            return self._named(chosen.tolist())
        if chosen.ndim != 1 or chosen.dtype.kind not in "iub":
            raise wrong_kind("a position, a name, a slice, a mask, or a list of positions or of names", given)
        try:
            return [self.paths[position] for position in np.arange(len(self))[chosen]]
        except IndexError as error:
            raise InputError(f"there are {len(self):,} graphs: {error}") from None

    def _named(self, names: list[str]) -> list[Path]:
        by_name: dict[str, list[Path]] = {}
        for path in dict.fromkeys(self.paths):
            by_name.setdefault(graph_name(path), []).append(path)
        for name in names:
            if name not in by_name:
                raise InputError(f"there is no graph {name!r} among {some_names(list(by_name)) or 'no graphs'}")
            if len(by_name[name]) > 1:
                folders = " and ".join(str(path.parent) for path in by_name[name])
                raise InputError(f"there is a graph {name!r} in each of {folders}; choose it before joining them")
        return [by_name[name][0] for name in names]

    def __add__(self, other: Sequence[Graph]) -> Sequence[Graph]:
        if not isinstance(other, Iterable):
            raise wrong_kind("a list of graphs to join these with", other)
        return GraphFiles(self.paths + other.paths) if isinstance(other, GraphFiles) else [*self, *other]

    def __radd__(self, other: Sequence[Graph]) -> Sequence[Graph]:
        return [*other, *self] if other else self

    def __repr__(self) -> str:
        return f"<GraphFiles: {len(self):,} graphs>"


class Dataset:
    """The collections under a folder that holds `npz/` (the official tars) or `npz_all/npz/` (Kaggle).

    The folder defaults to `TPUGRAPHS_DATA`, then to `~/data/tpugraphs`, and then to a Kaggle notebook's input.
    Nothing is ever written into it.
    """

    def __init__(self, root: PathLike | None = None) -> None:
        self.root = data_folder(root)
        self._noted_copies: set[Path] = set()
        is_set = not root and os.environ.get("TPUGRAPHS_DATA")
        if not root and not is_set:
            self.root = _found() or self.root
        with naming(f"TPUGRAPHS_DATA is {self.root}" if is_set else self.root):
            if not self.root.is_dir():
                raise InputError("there is no such folder; `tpugraphs download` fetches the dataset")
            if not self.collections:
                raise InputError("there are no graphs under npz/ or npz_all/npz/")

    @classmethod
    def find(cls) -> Self:
        """The dataset that `TPUGRAPHS_DATA` names. If that is not set, the one in the default folder or among a Kaggle
        notebook's inputs, or else the few compiler-labelled programs that come with the package.
        Printing it says which."""
        return cls() if os.environ.get("TPUGRAPHS_DATA") else cls(_found() or DEMO_DATA)

    @property
    def collections(self) -> list[str]:
        """The names of the collections that have any graph here."""
        return _collections_in(self.root)

    def files(self, collection: str, split: str) -> list[Path]:
        """A split's files by name, without stray copies such as `NAME (1).npz`. A missing split has none."""
        files, copies = without_copies(_listed(self.root, collection, split))
        note_copies([file for file in copies if file not in self._noted_copies])
        self._noted_copies.update(copies)
        return files

    def graphs(self, collection: str, split: str) -> GraphFiles:
        """A split's graphs, as a sequence that reads them on demand. `+` joins two of these."""
        return GraphFiles(self.files(collection, split))

    def summary(self, collection: str | None = None, split: str | None = None) -> "pa.Table":
        """An Arrow table with one row a graph, of all collections and splits unless one is named."""
        collections = self.collections if collection is None else [collection]
        splits = SPLITS if split is None else [split]
        return GraphFiles(file for name in collections for part in splits for file in self.files(name, part)).summary()

    def __repr__(self) -> str:
        where = "of the package's own programs" if self.root == DEMO_DATA else repr(str(self.root))
        return f"<Dataset {where}: {', '.join(self.collections)}>"


def _found() -> Path | None:
    """The default folder if it has graphs, and else the first of a Kaggle notebook's inputs that has."""
    patterns = ("*/npz_all", "*/*/npz_all", "*/npz", "*/*/npz")
    on_kaggle = (found.parent for pattern in patterns for found in sorted(_KAGGLE.glob(pattern)))
    return next(filter(_collections_in, itertools.chain([data_folder()], on_kaggle)), None)


def _listed(root: Path, collection: str, split: str) -> list[Path]:
    folders = (root / top / split_folder(collection, split) for top in ("npz", "npz_all/npz", "."))
    return next(filter(None, map(npz_files, folders)), [])


def _collections_in(root: Path) -> list[str]:
    return [name for name in COLLECTIONS if any(_listed(root, name, split) for split in SPLITS)]
