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

from tpugraphs.features.code_digest import code_digest
from tpugraphs.features.own_columns import OwnColumns, are_same
from tpugraphs.graph.graphs import Kind
from tpugraphs.io.atomic import replacing
from tpugraphs.io.collections import collection_of, graph_name
from tpugraphs.io.npz import read_npz
from tpugraphs.progress import track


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
    """The columns of each file, from a folder that is named by the function's code and by the values that it names.

    It may depend on more. So one entry of each kind is computed again, and all are dropped if that differs. Nothing is
    kept of a function that reads files.
    """
    if not sources:
        return
    # The first call comes before the digest, as it may import what the function uses.
    fresh = {sources[0]: _computed(own, sources[0])}
    digest = code_digest(own.function, own.ignored)
    folder = root / f"columns-{digest}"
    samples = {source.kind: source for source in reversed(sources) if source.entry(folder).exists()}.values()
    fresh |= {source: _computed(own, source) for source in samples if source not in fresh}
    if own.reads_files or not all(are_same(fresh[source], _stored(source.entry(folder))) for source in samples):
        for entry in folder.glob("*.npz"):
            entry.unlink(missing_ok=True)
    if not sources[0].entry(folder).exists():
        own.check_repeatable(read_npz(sources[0].file, configs=False), fresh[sources[0]])

    for source in track(sources, own.name, len(sources)):
        if len(columns := _stored(source.entry(folder))):
            yield own.counted(columns, source.kind, graph_name(source.file))
            continue
        columns = fresh[source] if source in fresh else _computed(own, source)
        if digest and not own.reads_files:
            with replacing(source.entry(folder)) as scratch, scratch.open("wb") as stream:
                np.savez_compressed(stream, columns=columns)
        yield columns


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
    """Those that are in this list while a file other than a module's is opened for reading, note that."""
    watching: list[OwnColumns] = []

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if watching and event == "open":
            path, _, flags = arguments
            if not flags & os.O_WRONLY and not str(path).endswith((".py", ".pyc")):
                watching[-1].reads_files = True

    sys.addaudithook(hear)
    return watching
