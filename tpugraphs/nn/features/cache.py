"""From a user's graphs or files to examples, with the features of files cached on disk.

A cache **entry** holds one example as an Arrow stream, followed by a checksum, and is read by mapping it into memory.
Its name is a hash of the npz file's content plus the feature set's key, so an entry is never stale.
"""

import dataclasses
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pyarrow as pa
import xxhash

from tpugraphs._base.atomic import atomic_write
from tpugraphs._base.errors import InputError, prefix_errors, wrong_type
from tpugraphs._base.paths import as_path
from tpugraphs._base.progress import log, track
from tpugraphs.data.collections import check_folder_kind, collection_of, graph_name
from tpugraphs.data.dataset import GraphFiles
from tpugraphs.data.npz import read_npz
from tpugraphs.graph.graphs import Graph, check_graph
from tpugraphs.nn.features.examples import Example, ExampleArrays, ExampleSummary, FeatureSet

# What training and the loader accept: graphs in memory, paths of npz files, or both.
Graphs = Iterable[Graph | Path | str]

# Starting worker processes takes about as long as reading this many bytes of npz files.
_PARALLEL_FROM_BYTES = 8 << 20
_MAX_WORKERS = 8
# An idle worker ends by itself after this long, as it must if its parent was killed.
_IDLE_SECONDS = 10
# A set of entries within both limits stays mapped. The entries of a larger set are mapped for one step at a time.
_KEPT_BYTES = 256 << 20
_KEPT_FILES = 512
_CHECKSUM_BYTES = 8


class _CacheEntry(NamedTuple):
    path: Path
    summary: ExampleSummary


def list_sources(graphs: Graphs) -> list[Graph | Path]:
    """Check a user's graphs and list them, without reading any file.

    Args:
        graphs: One graph, a split of a `Dataset`, or any iterable of graphs and paths of npz files.

    Returns:
        Graphs and paths. A split gives paths, as its files need not be read unless the cache lacks them.

    Raises:
        InputError: If the argument, or one of its items, is something else.
    """
    expected = "graphs, as `load` and `Dataset.graphs` return"
    if isinstance(graphs, Graph):
        return [graphs]
    if isinstance(graphs, str) or not isinstance(graphs, Iterable):
        raise wrong_type(expected, graphs)
    items = list(graphs.paths if isinstance(graphs, GraphFiles) else graphs)
    for item in items:
        if not isinstance(item, Graph | Path | str):
            raise wrong_type(expected, item)
    return [Path(item) if isinstance(item, str) else item for item in items]


def examples_of(graphs: Graphs, features: FeatureSet, skip_bad: bool = False) -> list[Example]:
    """Turn a user's graphs into examples.

    Args:
        graphs: As for `list_sources`. Files go through the cache, and graphs in memory do not.
        features: What the architecture reads.
        skip_bad: Whether to skip a file that cannot be used, with a warning, and not raise.

    Returns:
        The examples of the files, followed by those of the graphs.

    Raises:
        InputError: If a graph has no configs, or as `cached_examples` does.
    """
    items = list_sources(graphs)
    files = [item for item in items if isinstance(item, Path)]
    in_memory = [check_graph(item, needs_configs=True) for item in items if isinstance(item, Graph)]
    examples = [Example.of(graph, features) for graph in in_memory]
    return cached_examples(files, features, skip_bad) + examples


def cached_examples(files: Sequence[Path], features: FeatureSet, skip_bad: bool = False) -> list[Example]:
    """Return the examples of npz files, after building in parallel those that the cache lacks.

    Args:
        files: The paths of the npz files.
        features: What the architecture reads.
        skip_bad: Whether to skip a file that cannot be used, with a warning, and not raise.

    Returns:
        An example for each usable file, in order. Its arrays stay on disk until they are read.

    Raises:
        InputError: If a file is bad, the cache cannot be written, or the user's `node_features` fails.
    """
    # The user's columns are never cached, as nothing can tell all that a user's function depends on.
    user_function = features.user_columns
    features = dataclasses.replace(features, user_columns=None)

    usable, errors = _find_or_build(files, features)
    if errors and not skip_bad:
        others = f" ({len(errors) - 1} more files are bad)" if len(errors) > 1 else ""
        raise InputError(f"{errors[0]}{others}; --skip-bad, or skip_bad=True, trains without such files")
    for error in errors:
        log.warning("Skipped %s", error)

    stays_mapped = len(usable) <= _KEPT_FILES and sum(entry.path.stat().st_size for _, entry in usable) <= _KEPT_BYTES
    readers = [_CacheReader(file, entry.path, features, stays_mapped) for file, entry in usable]
    if user_function:
        for reader in track(readers, user_function.name, len(readers)):
            reader.set_user_columns(user_function.of(read_npz(reader.file, configs=False)))
    return [
        Example(graph_name(file), collection_of(file), entry.summary, reader, file)
        for (file, entry), reader in zip(usable, readers, strict=True)
    ]


def cache_folder() -> Path:
    """Return the cache's folder, which is `tpugraphs/features` in `XDG_CACHE_HOME` or else in `~/.cache`.

    Returns:
        That folder, which may not exist yet. If the variable is not set and the home folder cannot be written, as in
        some notebooks, it is a temporary folder that lasts as long as the process.
    """
    cache_home = os.environ.get("XDG_CACHE_HOME")
    folder = as_path(cache_home or "~/.cache") / "tpugraphs" / "features"
    if cache_home:
        return folder
    nearest_existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if nearest_existing.is_dir() and os.access(nearest_existing, os.W_OK):
        return folder
    return Path(_temporary_folder().name)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tpugraphs-cache-")


def _find_or_build(
    files: Sequence[Path], features: FeatureSet
) -> tuple[list[tuple[Path, _CacheEntry]], list[InputError]]:
    """Return each usable file with its entry, and an error for each other file."""
    folder = cache_folder()
    entries = [_look_up(file, features, folder) for file in track(files, "Checking the cache", len(files))]
    missing = [i for i, entry in enumerate(entries) if entry is None]

    errors = []
    for i, result in zip(missing, _build_all([files[i] for i in missing], features, folder), strict=True):
        if isinstance(result, InputError):
            errors.append(result)
        else:
            entries[i] = result

    # An entry depends on a file's content alone, so whether the file lies in a folder of its kind is checked here.
    usable = []
    for file, entry in zip(files, entries, strict=True):
        if entry is None:
            continue
        try:
            check_folder_kind(file, entry.summary.kind)
        except InputError as error:
            errors.append(error)
        else:
            usable.append((file, entry))
    return usable, errors


def _entry_path(file: Path, features: FeatureSet, folder: Path) -> Path:
    with prefix_errors(file), file.open("rb") as stream:
        digest = hashlib.file_digest(stream, xxhash.xxh3_128)
    return folder / f"{digest.hexdigest()}-{features.key}.arrow"


def _look_up(file: Path, features: FeatureSet, folder: Path) -> _CacheEntry | None:
    """Return a file's entry, or None if it is missing or damaged, or the file cannot be read."""
    try:
        path = _entry_path(file, features, folder)
        with pa.memory_map(str(path)) as mapped:
            content = mapped.read_buffer()
    except (InputError, OSError):
        return None
    view = memoryview(content)
    if xxhash.xxh3_64_digest(view[:-_CHECKSUM_BYTES]) != bytes(view[-_CHECKSUM_BYTES:]):
        return None
    metadata = pa.ipc.open_stream(content).schema.metadata
    return _CacheEntry(path, ExampleSummary(**json.loads(metadata[b"summary"])))


def _build_all(files: list[Path], features: FeatureSet, folder: Path) -> list[_CacheEntry | InputError]:
    """Build the entries of these files, in worker processes if that is worth their start."""
    # Unlike `Path.is_file`, `os.path.isfile` does not raise on a name that is too long.
    total_bytes = sum(file.stat().st_size for file in filter(os.path.isfile, files))
    num_workers = min(joblib.cpu_count(), _MAX_WORKERS) if total_bytes > _PARALLEL_FROM_BYTES else 1
    with joblib.Parallel(num_workers, return_as="generator", idle_worker_timeout=_IDLE_SECONDS) as parallel:
        results = parallel(joblib.delayed(_try_build)(file, features, folder) for file in files)
        return list(track(results, "Filling the cache", len(files)))


def _try_build(file: Path, features: FeatureSet, folder: Path) -> _CacheEntry | InputError:
    """Write a file's entry. The error of a bad file is returned, and that of a cache that cannot be written raised."""
    try:
        path = _entry_path(file, features, folder)
        example = Example.of(read_npz(file), features)
        if path != _entry_path(file, features, folder):
            raise InputError(f"{file}: the file changed while it was read")
    except InputError as error:
        return error
    content = _serialize(example)
    try:
        with atomic_write(path) as scratch, scratch.open("wb") as stream:
            # The checksum follows the Arrow stream's end mark, where other readers of the stream never look.
            stream.writelines([content, xxhash.xxh3_64_digest(content)])
    except InputError as error:
        raise InputError(
            f"the feature cache cannot be written ({error}); set XDG_CACHE_HOME to a folder that can, and has room"
        ) from None
    return _CacheEntry(path, example.summary)


def _serialize(example: Example) -> pa.Buffer:
    """Return an Arrow stream of one row, with a flat list for each array. Shapes and the summary are its metadata."""
    arrays = dict(_flatten(example.read()))
    metadata = {
        "summary": json.dumps(dataclasses.asdict(example.summary)),
        "shapes": json.dumps({name: array.shape for name, array in arrays.items()}),
    }
    columns = {name: pa.LargeListArray.from_arrays([0, array.size], array.ravel()) for name, array in arrays.items()}
    batch = pa.RecordBatch.from_pydict(columns, metadata=metadata)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _deserialize(path: Path, feature_set: FeatureSet) -> ExampleArrays:
    """Map an entry into memory, and rebuild the dataclasses around its arrays."""
    with prefix_errors(path), pa.memory_map(str(path)) as mapped:
        batch = pa.ipc.open_stream(mapped).read_next_batch()
    metadata = batch.schema.metadata
    arrays = {
        name: batch[name].values.to_numpy(zero_copy_only=False).reshape(shape)
        for name, shape in json.loads(metadata[b"shapes"]).items()
    }
    kind = json.loads(metadata[b"summary"])["kind"]
    features = _unflatten(feature_set.features_class(kind), arrays, "features.")
    labels = {name: array for name, array in arrays.items() if "." not in name}
    return ExampleArrays(features, **labels)


@dataclasses.dataclass
class _CacheReader:
    """The `read` function of a cached example.

    Attributes:
        file: The npz file, from which a deleted entry is rebuilt.
        entry_path: The entry's file.
        features: The feature set of the entry.
        stays_mapped: Whether to keep the arrays from one call to the next.
        mapped: Those arrays, once they are kept.
        uncached: The features' fields that are not in the entry. Every call returns the same objects for these.
    """

    file: Path
    entry_path: Path
    features: FeatureSet
    stays_mapped: bool
    mapped: ExampleArrays | None = None
    uncached: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __call__(self) -> ExampleArrays:
        arrays = self.mapped or self._read()
        if self.stays_mapped:
            self.mapped = arrays
        return arrays

    def set_user_columns(self, columns: np.ndarray) -> None:
        """Of the user's (nodes, columns) array, keep in memory the rows of the nodes that the features cover."""
        node_ids = self._read().features.node_ids
        self.uncached["user_columns"] = columns[node_ids]

    def _read(self) -> ExampleArrays:
        if not self.entry_path.exists():  # The cache was cleared during the run.
            _try_build(self.file, self.features, self.entry_path.parent)
        arrays = _deserialize(self.entry_path, self.features)
        if not self.uncached:
            fields = dataclasses.fields(arrays.features)
            self.uncached = {
                field.name: getattr(arrays.features, field.name) for field in fields if not _is_cached(field)
            }
        return dataclasses.replace(arrays, features=dataclasses.replace(arrays.features, **self.uncached))


def _is_cached(field: dataclasses.Field[Any]) -> bool:
    return field.default_factory is dataclasses.MISSING


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays of nested dataclasses, under dotted names such as "features.nodes.ids"."""
    for field in filter(_is_cached, dataclasses.fields(value)):
        part = getattr(value, field.name)
        if isinstance(part, np.ndarray):
            yield prefix + field.name, part
        else:
            yield from _flatten(part, f"{prefix}{field.name}.")


def _unflatten(cls: Any, arrays: dict[str, np.ndarray], prefix: str) -> Any:
    """Rebuild an instance of the dataclass `cls` from the arrays that `_flatten` named with this prefix."""
    parts = {}
    for field in filter(_is_cached, dataclasses.fields(cls)):
        name = prefix + field.name
        parts[field.name] = arrays[name] if name in arrays else _unflatten(field.type, arrays, f"{name}.")
    return cls(**parts)
