"""The dataset's folder tree."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, overload

from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import Graph
from tpugraphs.io.atomic import PathLike
from tpugraphs.io.collections import COLLECTIONS, SPLITS, split_folder
from tpugraphs.io.npz import read_npz

DEMO_DATA = Path(__file__).parents[1] / "demo_data"
_KAGGLE = Path("/kaggle/input")


def data_folder(folder: PathLike | None = None) -> Path:
    return Path(folder or os.environ.get("TPUGRAPHS_DATA") or "~/data/tpugraphs").expanduser()


def files_below(folder: Path, pattern: str = "*.npz") -> list[Path]:
    """Matching files by name, without hidden ones such as the `._x.npz` that macOS leaves."""
    found = (it for it in folder.glob(pattern) if not it.is_dir())
    return sorted(it for it in found if not any(part[0] == "." for part in it.relative_to(folder).parts))


class GraphFiles(Sequence[Graph]):
    """A list of graphs that reads each file when it is asked for, and holds none in memory."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = tuple(paths)

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> Graph: ...
    @overload
    def __getitem__(self, index: slice) -> "GraphFiles": ...
    def __getitem__(self, index: int | slice) -> "Graph | GraphFiles":
        return GraphFiles(self.paths[index]) if isinstance(index, slice) else read_npz(self.paths[index])

    def __add__(self, other: Sequence[Graph]) -> Sequence[Graph]:
        return GraphFiles(self.paths + other.paths) if isinstance(other, GraphFiles) else [*self, *other]

    def __radd__(self, other: Sequence[Graph]) -> Sequence[Graph]:
        return [*other, *self] if other else self

    def __repr__(self) -> str:
        return f"<GraphFiles: {len(self):,} graphs>"


class Dataset:
    """The collections under a folder that holds `npz/` (the official tars) or `npz_all/npz/` (Kaggle).

    The folder defaults to `TPUGRAPHS_DATA`, then to `~/data/tpugraphs`. Nothing is ever written into it.
    """

    def __init__(self, root: PathLike | None = None) -> None:
        self.root = data_folder(root)
        if not self.root.is_dir():
            raise InputError(f"{self.root}: there is no such folder; `tpugraphs download` fetches the dataset")
        if not self.collections:
            raise InputError(f"{self.root}: there are no graphs under npz/ or npz_all/npz/")

    @classmethod
    def find(cls) -> Self:
        """The dataset in the default folder or among a Kaggle notebook's inputs, or else the few
        compiler-labelled programs that come with the package. Printing it says which."""
        on_kaggle = (it.parent for pattern in ("*/npz_all", "*/*/npz_all") for it in sorted(_KAGGLE.glob(pattern)))
        for folder in (data_folder(), *on_kaggle):
            with suppress(InputError):
                return cls(folder)
        return cls(DEMO_DATA)

    @property
    def collections(self) -> list[str]:
        """The names of the collections that have any graph here."""
        return [name for name in COLLECTIONS if any(self.files(name, split) for split in SPLITS)]

    def files(self, collection: str, split: str) -> list[Path]:
        """A split's files, by name. The list is empty if the split is missing."""
        folders = (self.root / top / split_folder(collection, split) for top in ("npz", "npz_all/npz", "."))
        return next(filter(None, map(files_below, folders)), [])

    def graphs(self, collection: str, split: str) -> GraphFiles:
        """A split's graphs, as a sequence that reads them on demand. `+` joins two of these."""
        return GraphFiles(self.files(collection, split))

    def __repr__(self) -> str:
        where = "of the package's own programs" if self.root == DEMO_DATA else repr(str(self.root))
        return f"<Dataset {where}: {', '.join(self.collections)}>"
