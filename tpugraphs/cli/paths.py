"""The graphs that the paths on a command line stand for."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import Graph
from tpugraphs.io.dataset import files_below
from tpugraphs.loading import load_all


def expand(paths: Sequence[Path]) -> list[Path]:
    """Each file once, with a folder standing for the npz files anywhere below it."""
    files = []
    for path in (it.expanduser() for it in paths):
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder")
        if not (found := files_below(path, "**/*.npz") if path.is_dir() else [path]):
            raise InputError(f"{path}: there are no npz files in this folder")
        files += found
    return list(dict.fromkeys(files))


def graphs_in(paths: Sequence[Path]) -> Iterator[Graph]:
    return (graph for file in expand(paths) for graph in load_all(file))


def sources_in(paths: Sequence[Path]) -> list[Graph | Path]:
    """For training, which reads npz files through the cache."""
    return [it for file in expand(paths) for it in ([file] if file.suffix == ".npz" else load_all(file))]
