"""The names of collections and splits, and the folders that they stand for."""

from pathlib import Path

from tpugraphs.errors import InputError

KAGGLE_COLLECTIONS = (
    "tile:xla",
    "layout:xla:default",
    "layout:xla:random",
    "layout:nlp:default",
    "layout:nlp:random",
)
CORPUS = "layout:jax:random"
COLLECTIONS = (*KAGGLE_COLLECTIONS, CORPUS)
SPLITS = ("train", "valid", "test")


def check_collection(collection: str) -> str:
    if collection not in COLLECTIONS:
        raise InputError(f"there is no collection {collection!r}: choose from {', '.join(COLLECTIONS)}")
    return collection


def split_folder(collection: str, split: str) -> Path:
    """Where a split lies, below `npz/`."""
    if split not in SPLITS:
        raise InputError(f"there is no split {split!r}: choose from {', '.join(SPLITS)}")
    return Path(*check_collection(collection).split(":"), split)


def collection_of(file: Path) -> str | None:
    """The collection whose folder holds this file, if any does."""
    folders = file.absolute().parts[:-2]
    return next((name for name in COLLECTIONS if ":".join(folders).endswith(f":{name}")), None)
