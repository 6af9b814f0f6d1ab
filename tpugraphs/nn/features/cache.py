"""Examples on disk as memory-mapped Arrow files, keyed by the content of the npz file that they came from."""

import dataclasses
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pyarrow as pa
import xxhash

from tpugraphs._base.atomic import as_path, replacing
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.progress import log, track
from tpugraphs.data.collections import check_placed, collection_of, graph_name
from tpugraphs.data.npz import read_npz
from tpugraphs.nn.features.examples import Example, FeatureSet, Labelled, Summary

# Starting worker processes takes about as long as reading this many bytes of npz files.
_PARALLEL_FROM_BYTES = 8 << 20
# A set of entries up to this size stays mapped. Larger ones are mapped for one step at a time.
_KEPT_BYTES, _KEPT_FILES = 256 << 20, 512
# Then a worker ends by itself, as it must if its parent was killed.
_IDLE_SECONDS = 10


def cache_folder() -> Path:
    """Where the home folder cannot be written, as in some notebooks, the cache lasts as long as the process."""
    folder = as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tpugraphs" / "features"
    if os.environ.get("XDG_CACHE_HOME"):
        return folder
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    return folder if nearest.is_dir() and os.access(nearest, os.W_OK) else Path(_temporary_folder().name)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tpugraphs-cache-")


def cached_examples(files: Sequence[Path], features: FeatureSet, skip_bad: bool = False) -> list[Example]:
    """An example for each file, from the cache, which is filled in parallel where it has none."""
    folder, own, features = cache_folder(), features.own, dataclasses.replace(features, own=None)
    known = [_look_up(file, features, folder) for file in track(files, "Checking the cache", len(files))]
    missing = [i for i, found in enumerate(known) if found is None]
    problems = []
    for result, i in zip(_build_all([files[i] for i in missing], features, folder), missing, strict=True):
        if isinstance(result, InputError):
            problems.append(result)
        else:
            known[i] = result
    for i, found in enumerate(known):
        try:
            if found:
                check_placed(files[i], found[1].kind)
        except InputError as error:
            problems.append(error)
            known[i] = None
    if problems and not skip_bad:
        others = f" ({len(problems) - 1} more files are bad)" if len(problems) > 1 else ""
        raise InputError(f"{problems[0]}{others}; --skip-bad, or skip_bad=True, trains without such files")
    for problem in problems:
        log.warning("Skipped %s", problem)

    usable = [(file, *found) for file, found in zip(files, known, strict=True) if found]
    keep = len(usable) <= _KEPT_FILES and sum(entry.stat().st_size for _, entry, _ in usable) <= _KEPT_BYTES
    readers = [_Reader(file, entry, features, keep) for file, entry, _ in usable]
    if own:
        # They are never cached: nothing can tell all that a user's function depends on.
        for reader in track(readers, own.name, len(readers)):
            reader.add(own.of(read_npz(reader.file, configs=False)))
    return [
        Example(graph_name(file), collection_of(file), summary, reader, file)
        for (file, _, summary), reader in zip(usable, readers, strict=True)
    ]


def _entry(file: Path, features: FeatureSet, folder: Path) -> Path:
    with naming(file), file.open("rb") as stream:
        digest = hashlib.file_digest(stream, xxhash.xxh3_128)
    return folder / f"{digest.hexdigest()}-{features.key}.arrow"


def _look_up(file: Path, features: FeatureSet, folder: Path) -> tuple[Path, Summary] | None:
    try:
        entry = _entry(file, features, folder)
        with pa.memory_map(str(entry)) as source:
            content = source.read_buffer()
    except (InputError, OSError):
        return None
    # The checksum follows the Arrow stream's end mark, where other readers of the stream never look.
    if xxhash.xxh3_64_digest(memoryview(content)[:-8]) != bytes(memoryview(content)[-8:]):
        return None
    return entry, Summary(**json.loads(pa.ipc.open_stream(content).schema.metadata[b"summary"]))


def _build_all(files: list[Path], features: FeatureSet, folder: Path) -> list[tuple[Path, Summary] | InputError]:
    # Unlike pathlib's, this test does not raise on a name that is too long.
    large = sum(file.stat().st_size for file in filter(os.path.isfile, files)) > _PARALLEL_FROM_BYTES
    workers = min(joblib.cpu_count(), 8) if large else 1
    with joblib.Parallel(workers, return_as="generator", idle_worker_timeout=_IDLE_SECONDS) as parallel:
        built = parallel(joblib.delayed(_try_build)(file, features, folder) for file in files)
        return list(track(built, "Filling the cache", len(files)))


def _try_build(file: Path, features: FeatureSet, folder: Path) -> tuple[Path, Summary] | InputError:
    try:
        entry = _entry(file, features, folder)
        example = Example.of(read_npz(file), features)
        if entry != _entry(file, features, folder):
            raise InputError(f"{file}: the file changed while it was read")
    except InputError as error:
        return error
    arrays = dict(_flatten(example.read()))
    described = {
        "summary": json.dumps(dataclasses.asdict(example.summary)),
        "shapes": json.dumps({name: array.shape for name, array in arrays.items()}),
    }
    columns = {name: pa.LargeListArray.from_arrays([0, array.size], array.ravel()) for name, array in arrays.items()}
    batch, sink = pa.RecordBatch.from_pydict(columns, metadata=described), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    content = sink.getvalue()
    try:
        with replacing(entry) as scratch, scratch.open("wb") as stream:
            stream.writelines([content, xxhash.xxh3_64_digest(content)])
    except InputError as error:
        raise InputError(
            f"the feature cache cannot be written ({error}); set XDG_CACHE_HOME to a folder that can, and has room"
        ) from None
    return entry, example.summary


@dataclasses.dataclass
class _Reader:
    file: Path
    entry: Path
    features: FeatureSet
    keep: bool
    kept: Labelled | None = None
    lasting: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __call__(self) -> Labelled:
        labelled = self.kept or self._read()
        self.kept = labelled if self.keep else None
        return labelled

    def add(self, columns: np.ndarray) -> None:
        """A user's columns. Those of the nodes that the features read stay in memory."""
        node_ids = self._read().features.node_ids
        self.lasting["own"] = columns[node_ids]

    def _read(self) -> Labelled:
        if not self.entry.exists():  # The cache was cleared during the run.
            _try_build(self.file, self.features, self.entry.parent)
        with naming(self.entry), pa.memory_map(str(self.entry)) as source:
            batch = pa.ipc.open_stream(source).read_next_batch()
        described = batch.schema.metadata
        arrays = {
            name: batch[name].values.to_numpy(zero_copy_only=False).reshape(shape)
            for name, shape in json.loads(described[b"shapes"]).items()
        }
        features = _unflatten(self.features.type(json.loads(described[b"summary"])["kind"]), arrays, "features.")
        self.lasting = self.lasting or {name: getattr(features, name) for name in _lasting(features)}
        features = dataclasses.replace(features, **self.lasting)
        return Labelled(features, **{name: array for name, array in arrays.items() if "." not in name})


def _lasting(features: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(features) if field.default_factory is not dataclasses.MISSING]


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for field in dataclasses.fields(value):
        part = getattr(value, field.name)
        if field.name in _lasting(value):
            continue
        if isinstance(part, np.ndarray):
            yield prefix + field.name, part
        else:
            yield from _flatten(part, f"{prefix}{field.name}.")


def _unflatten(cls: Any, arrays: dict[str, np.ndarray], prefix: str) -> Any:
    parts = {}
    for field in dataclasses.fields(cls):
        name = prefix + field.name
        if field.name not in _lasting(cls):
            parts[field.name] = arrays[name] if name in arrays else _unflatten(field.type, arrays, f"{name}.")
    return cls(**parts)
