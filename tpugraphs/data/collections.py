"""The names of the dataset's collections, splits and graphs, and how they map to folders and files.

The collection "layout:xla:random" keeps its training split in `npz/layout/xla/random/train/`, one file for each graph.
"""

import os
from pathlib import Path

from tpugraphs._base.errors import InputError

# The five collections of the TpuGraphs dataset and its Kaggle competition, with the size of each test split.
KAGGLE_TEST_GRAPHS = {
    "tile:xla": 844,
    "layout:xla:default": 8,
    "layout:xla:random": 8,
    "layout:nlp:default": 17,
    "layout:nlp:random": 17,
}
KAGGLE_COLLECTIONS = tuple(KAGGLE_TEST_GRAPHS)
KAGGLE_TILE_COLLECTION = "tile:xla"
KAGGLE_LAYOUT_COLLECTIONS = tuple(name for name in KAGGLE_COLLECTIONS if name != KAGGLE_TILE_COLLECTION)
# This project's corpus of JAX programs, whose labels are the compiler's estimates.
JAX_CORPUS = "layout:jax:random"
COLLECTIONS = (*KAGGLE_COLLECTIONS, JAX_CORPUS)
SPLITS = ("train", "valid", "test")


def check_collection(collection: str) -> str:
    """Check the name of a collection.

    Args:
        collection: What the user gave.

    Returns:
        The same name.

    Raises:
        InputError: If it is not in `COLLECTIONS`.
    """
    if not isinstance(collection, str) or collection not in COLLECTIONS:
        raise InputError(f"there is no collection {collection!r}: choose from {', '.join(COLLECTIONS)}")
    return collection


def check_split(split: str) -> str:
    """Check the name of a split.

    Args:
        split: What the user gave.

    Returns:
        The same name.

    Raises:
        InputError: If it is not in `SPLITS`.
    """
    if not isinstance(split, str) or split not in SPLITS:
        raise InputError(f"there is no split {split!r}: choose from {', '.join(SPLITS)}")
    return split


def is_genetic_search(collection: str | None) -> bool:
    """Return whether a collection's configs come from a genetic search that started at the compiler's default.

    Args:
        collection: A collection's name, or None for a graph that belongs to none.

    Returns:
        True for the collections whose names end in ":default".
    """
    return (collection or "").endswith(":default")


def split_folder(collection: str, split: str) -> Path:
    """Return the folder of a split.

    Args:
        collection: A name such as "tile:xla".
        split: "train", "valid" or "test".

    Returns:
        A path relative to `npz/`, such as `tile/xla/train`.

    Raises:
        InputError: If either name is unknown.
    """
    return Path(*check_collection(collection).split(":"), check_split(split))


def graph_name(file: Path) -> str:
    r"""Return the name of the graph in a file.

    Args:
        file: Any path. It is not opened.

    Returns:
        The file's name without its suffix. Bytes that are not UTF-8 are escaped, so that any output can hold the name.

    Example:
        >>> print(graph_name(Path(os.fsdecode(b"caf\xe9.npz"))))
        caf\xe9
    """
    return os.fsencode(file.stem).decode(errors="backslashreplace")


def numbered_names(name: str, count: int) -> list[str]:
    """Name the graphs of a file that holds several.

    Args:
        name: The name that a single graph in the file would have.
        count: The number of graphs.

    Returns:
        `NAME_0`, `NAME_1` and so on, with the numbers padded with zeros so that the names sort in order.
    """
    digits = len(str(count))
    return [f"{name}_{index:0{digits}}" for index in range(count)]


def collection_of(file: Path) -> str | None:
    """Infer a file's collection from the folders above it.

    Args:
        file: A path such as `.../tile/xla/train/NAME.npz`. The name of the split's folder is not checked.

    Returns:
        The collection's name, or None if the file lies elsewhere.
    """
    folders_above_split = ":".join(file.absolute().parts[:-2])
    return next((name for name in COLLECTIONS if folders_above_split.endswith(f":{name}")), None)


def collection_of_graph(file: Path, kind: str) -> str | None:
    """Infer a graph's collection from the folders above its file, provided that the collection is of the graph's kind.

    Args:
        file: An npz file.
        kind: What it holds: "layout" or "tile".

    Returns:
        The collection's name, or None. A tile graph belongs to no layout collection wherever it lies, nor the reverse.
    """
    collection = collection_of(file)
    return collection if collection and collection.startswith(f"{kind}:") else None


def check_folder_kind(file: Path, kind: str) -> None:
    """Refuse a tile graph in a layout collection's folder, and the reverse.

    Args:
        file: An npz file that is to be trained on, or taken for a graph of its folder's collection.
        kind: What it holds: "layout" or "tile".

    Raises:
        InputError: If the folder's collection is of the other kind.
    """
    collection = collection_of(file)
    if collection != collection_of_graph(file, kind):
        raise InputError(f"{file}: this is a {kind} graph, in the folder of {collection}")
