"""Users' own columns on disk. Their function runs in this process, where it is as the user sees it."""

import functools
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tpugraphs.features.code_digest import OutOfSight, code_digest, is_installed
from tpugraphs.features.own_columns import OwnColumns, are_same
from tpugraphs.graph.graphs import Kind
from tpugraphs.io.atomic import replacing
from tpugraphs.io.collections import collection_of, graph_name
from tpugraphs.io.npz import read_npz
from tpugraphs.progress import log, track


@dataclass(frozen=True)
class Source:
    file: Path
    kind: Kind
    key: str  # of its content

    def entry(self, folder: Path) -> Path:
        """The function may look a graph up by its name."""
        described = repr((self.key, graph_name(self.file), collection_of(self.file)))
        return folder / f"{xxhash.xxh3_128_hexdigest(described.encode())}.npz"


def cached_columns(own: OwnColumns, sources: Sequence[Source], root: Path) -> Iterator[np.ndarray]:
    """The columns of each file, from a folder that is named by the function's code and by the values that it reaches.

    Nothing is kept of a function that reads files, or that may depend on anything else which the name does not hold.
    """
    if not sources:
        return
    # The first calls come before the digest, as they may import what the function uses.
    firsts = {source.kind: source for source in reversed(sources)}.values()
    fresh = {source: _computed(own, source) for source in firsts}
    folder = _folder(own, root)
    if folder:
        _check_entries(own, sources, folder, fresh)
    for source in track(sources, own.name, len(sources)):
        if folder and len(columns := _stored(source.entry(folder))):
            yield own.counted(columns, source.kind, graph_name(source.file))
            continue
        if source in firsts:
            own.check_repeatable(read_npz(source.file, configs=False), fresh[source])
        columns = fresh[source] if source in fresh else _computed(own, source)
        if folder and not own.uncached:
            with replacing(source.entry(folder)) as scratch, scratch.open("wb") as stream:
                np.savez_compressed(stream, columns=columns)
        yield columns
    if own.uncached:
        log.info("%s is not cached, as %s", own.name, own.uncached)


def _folder(own: OwnColumns, root: Path) -> Path | None:
    try:
        return root / f"columns-{code_digest(own.function, own.ignored)}"
    except OutOfSight as error:
        own.uncached = str(error)
        return None


def _check_entries(own: OwnColumns, sources: Sequence[Source], folder: Path, fresh: dict[Source, np.ndarray]) -> None:
    """As a last guard, one entry of each kind is computed again, and all are dropped if that differs."""
    samples = {source.kind: source for source in reversed(sources) if source.entry(folder).exists()}.values()
    fresh |= {source: _computed(own, source) for source in samples if source not in fresh}
    if own.uncached or not all(are_same(fresh[source], _stored(source.entry(folder))) for source in samples):
        for entry in folder.glob("*.npz"):
            entry.unlink(missing_ok=True)


def _stored(entry: Path) -> np.ndarray:
    """With no rows if it is missing or damaged."""
    damage = (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
    with suppress(*damage), entry.open("rb") as stream, np.load(stream) as archive:
        return archive["columns"]
    return np.zeros((0, 0))


def _computed(own: OwnColumns, source: Source) -> np.ndarray:
    graph, watching = read_npz(source.file, configs=False), _watchers()
    watching.append(own)
    try:
        return own.of(graph)
    finally:
        watching.pop()


@functools.cache
def _watchers() -> list[OwnColumns]:
    """Those that are in this list while a file of the user's is opened for reading, note that."""
    watching: list[OwnColumns] = []

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if watching and event == "open":
            path, _, flags = arguments
            if not flags & os.O_WRONLY and not _is_of_a_library(Path(str(path))):
                watching[-1].uncached = f"it reads {path}"

    sys.addaudithook(hear)
    return watching


def _is_of_a_library(file: Path) -> bool:
    """Libraries read these as they are imported, or as they count the processors."""
    is_code = file.suffix in (".py", ".pyc") or file.parent.suffix.endswith("-info") or str(file) in sys.path
    return is_code or is_installed(file) or file.parts[1:2] in (("proc",), ("sys",))
