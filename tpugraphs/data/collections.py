"""The names of collections and splits, and the folders that they stand for."""

import os
from pathlib import Path

from tpugraphs._base.errors import InputError

KAGGLE_COLLECTIONS = (
    "tile:xla",
    "layout:xla:default",
    "layout:xla:random",
    "layout:nlp:default",
    "layout:nlp:random",
)
KAGGLE_TEST_GRAPHS = dict(zip(KAGGLE_COLLECTIONS, (844, 8, 8, 17, 17), strict=True))
CORPUS = "layout:jax:random"
COLLECTIONS = (*KAGGLE_COLLECTIONS, CORPUS)
SPLITS = ("train", "valid", "test")


def check_collection(collection: str) -> str:
    if not isinstance(collection, str) or collection not in COLLECTIONS:
        raise InputError(f"there is no collection {collection!r}: choose from {', '.join(COLLECTIONS)}")
    return collection


def check_split(split: str) -> str:
    if not isinstance(split, str) or split not in SPLITS:
        raise InputError(f"there is no split {split!r}: choose from {', '.join(SPLITS)}")
    return split


def is_searched(collection: str | None) -> bool:
    """Whether a genetic search made its configs, starting from the compiler's default."""
    return (collection or "").endswith(":default")


def split_folder(collection: str, split: str) -> Path:
    """Where a split lies, below `npz/`."""
    return Path(*check_collection(collection).split(":"), check_split(split))


def graph_name(file: Path) -> str:
    r"""The name of a file's graph. Bytes that are not UTF-8 are spelled out, so that any output can hold it.

    >>> print(graph_name(Path(os.fsdecode(b"caf\xe9.npz"))))
    caf\xe9
    """
    return os.fsencode(file.stem).decode(errors="backslashreplace")


def collection_of(file: Path) -> str | None:
    """The collection whose folder holds this file, if any does."""
    folders = file.absolute().parts[:-2]
    return next((name for name in COLLECTIONS if ":".join(folders).endswith(f":{name}")), None)


def collection_of_graph(file: Path, kind: str) -> str | None:
    """As `collection_of`, but a tile graph belongs to no layout collection wherever it lies, nor the reverse.

    Args:
        file: An npz file.
        kind: What it holds: "layout" or "tile".
    """
    collection = collection_of(file)
    return collection if collection and collection.startswith(f"{kind}:") else None


def check_placed(file: Path, kind: str) -> None:
    """Refuse a file that lies in the folder of a collection of the other kind of graph.

    Args:
        file: An npz file that is to be trained on, or taken for a graph of its folder's collection.
        kind: What it holds: "layout" or "tile".
    """
    if (collection := collection_of(file)) != collection_of_graph(file, kind):
        raise InputError(f"{file}: this is a {kind} graph, in the folder of {collection}")
