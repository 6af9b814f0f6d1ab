"""Examples on disk as memory-mapped Arrow files, keyed by the content of the npz file that they came from."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pyarrow as pa
import xxhash

from tpugraphs import features
from tpugraphs.errors import InputError, naming
from tpugraphs.features.examples import FEATURES, Example, Labelled, Summary
from tpugraphs.io.atomic import replacing
from tpugraphs.io.collections import collection_of
from tpugraphs.io.npz import read_npz
from tpugraphs.progress import log, track

# Starting worker processes takes about as long as reading this many bytes of npz files.
_PARALLEL_FROM_BYTES = 8 << 20
# A set of entries up to this size stays mapped. Larger ones are mapped for one step at a time.
_KEPT_BYTES, _KEPT_FILES = 256 << 20, 512


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tpugraphs"


def cached_examples(files: Sequence[Path], arch: str, skip_bad: bool = False) -> list[Example]:
    """An example for each file, from the cache, which is filled in parallel where it has none."""
    folder = cache_folder() / f"features-v{features.VERSION}"
    known = [_look_up(file, arch, folder) for file in track(files, "Checking the cache", len(files))]
    missing = [i for i, found in enumerate(known) if found is None]
    large = sum(files[i].stat().st_size for i in missing if files[i].is_file()) > _PARALLEL_FROM_BYTES
    with joblib.Parallel(min(joblib.cpu_count(), 8) if large else 1, return_as="generator") as parallel:
        built = parallel(joblib.delayed(_try_build)(files[i], arch, folder) for i in missing)
        problems = []
        for result, i in zip(track(built, "Filling the cache", len(missing)), missing, strict=True):
            if isinstance(result, InputError):
                problems.append(result)
            else:
                known[i] = result
    if problems and not skip_bad:
        others = f" ({len(problems) - 1} more files are bad)" if len(problems) > 1 else ""
        raise InputError(f"{problems[0]}{others}; --skip-bad, or skip_bad=True, trains without such files")
    for problem in problems:
        log.warning("Skipped %s", problem)

    usable = [(file, *found) for file, found in zip(files, known, strict=True) if found]
    keep = len(usable) <= _KEPT_FILES and sum(entry.stat().st_size for _, entry, _ in usable) <= _KEPT_BYTES
    examples = []
    for file, entry, summary in usable:
        read = functools.partial(_read, file, entry, arch)
        examples.append(Example(file.stem, collection_of(file), summary, functools.cache(read) if keep else read))
    return examples


def _entry(file: Path, arch: str, folder: Path) -> Path:
    with naming(file), file.open("rb") as stream:
        digest = hashlib.file_digest(stream, xxhash.xxh3_128)
    return folder / f"{digest.hexdigest()}-{arch}.arrow"


def _look_up(file: Path, arch: str, folder: Path) -> tuple[Path, Summary] | None:
    try:
        entry = _entry(file, arch, folder)
        with pa.memory_map(str(entry)) as source:
            content = source.read_buffer()
    except (InputError, OSError):
        return None
    # The checksum follows the Arrow stream's end mark, where other readers of the stream never look.
    if xxhash.xxh3_64_digest(memoryview(content)[:-8]) != bytes(memoryview(content)[-8:]):
        return None
    return entry, Summary(**json.loads(pa.ipc.open_stream(content).schema.metadata[b"summary"]))


def _try_build(file: Path, arch: str, folder: Path) -> tuple[Path, Summary] | InputError:
    try:
        entry = _entry(file, arch, folder)
        example = Example.of(read_npz(file), arch)
        if entry != _entry(file, arch, folder):
            raise InputError(f"{file}: the file changed while it was read")
    except InputError as error:
        return error
    arrays = dict(_flatten(example.read()))
    described = {
        "summary": json.dumps(dataclasses.asdict(example.summary)),
        "shapes": json.dumps({name: array.shape for name, array in arrays.items()}),
    }
    columns = {name: pa.LargeListArray.from_arrays([0, it.size], it.ravel()) for name, it in arrays.items()}
    batch, sink = pa.RecordBatch.from_pydict(columns, metadata=described), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    content = sink.getvalue()
    with replacing(entry) as scratch, scratch.open("wb") as stream:
        stream.writelines([content, xxhash.xxh3_64_digest(content)])
    return entry, example.summary


def _read(file: Path, entry: Path, arch: str) -> Labelled:
    if not entry.exists():  # The cache was cleared during the run.
        _try_build(file, arch, entry.parent)
    with naming(entry), pa.memory_map(str(entry)) as source:
        batch = pa.ipc.open_stream(source).read_next_batch()
    described = batch.schema.metadata
    shapes = json.loads(described[b"shapes"])
    arrays = {name: batch[name].values.to_numpy().reshape(shape) for name, shape in shapes.items()}
    kind = json.loads(described[b"summary"])["kind"]
    return Labelled(_unflatten(FEATURES[arch][kind], arrays, "features."), arrays["log_runtimes"])


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, part in vars(value).items():
        if isinstance(part, np.ndarray):
            yield prefix + name, part
        else:
            yield from _flatten(part, f"{prefix}{name}.")


def _unflatten(cls: Any, arrays: dict[str, np.ndarray], prefix: str) -> Any:
    parts = [(prefix + field.name, field.type) for field in dataclasses.fields(cls)]
    return cls(*(arrays[name] if name in arrays else _unflatten(of, arrays, f"{name}.") for name, of in parts))
