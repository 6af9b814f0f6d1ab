"""The files that a user names for results. Such a file may be replaced, unless it is an input or holds data."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tpugraphs._base.atomic import PathLike, as_path, replacing
from tpugraphs._base.errors import InputError, naming, system_errors

# No report, table or config has such a name. In `evaluate --report *.npz`, the first graph would be the output.
_DATA = {
    ".npz": "a graph",
    ".pb": "graphs",
    ".hlo": "a program",
    ".mlir": "a program",
    ".py": "a program",
    ".safetensors": "weights",
}


def check_outputs(
    outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None] = (), are_graphs: bool = False
) -> None:
    """Refuse, before any work, an output that cannot be written, or that is an input or another of the outputs."""
    read = {_identity(as_path(file)): file for file in inputs if file is not None}
    written = set()
    for output in (output for output in outputs if output is not None):
        file = as_path(output)
        with naming(output):
            if file.is_dir():
                raise InputError("it is a folder; name a file")
            if file.exists() and not file.is_file():
                continue  # A pipe or a device holds nothing that could be lost.
            identity = _identity(file)
            if identity in written:
                raise InputError("two results would go to this one file; give each its own")
            written.add(identity)
            if file.exists():
                if identity in read:
                    raise InputError(f"the result would replace the input {read[identity]}; name another file")
                _check_replaceable(file, are_graphs)


def _identity(file: Path) -> object:
    """The same for every name of one file, through links of both kinds."""
    try:
        status = file.stat()
    except OSError:
        return os.path.realpath(file)
    return status.st_dev, status.st_ino


def _check_replaceable(file: Path, is_graph: bool) -> None:
    if not is_graph and (held := _DATA.get(file.resolve().suffix.lower())):
        raise InputError(f"by its name it holds {held}, which the result would replace; name another file")
    if not os.access(file, os.W_OK):
        raise InputError("the file is read-only")


def standard_stream(path: PathLike) -> int | None:
    """The descriptor of standard output or error, if `path` leads there. The file behind one is the shell's to keep."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(as_path(path).stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def writing(path: PathLike, is_graph: bool = False) -> Iterator[Path]:
    """Yield a path to write to. If the block ends well, the content goes where `path` leads: through a link,
    or into a pipe or a device."""
    file = as_path(path)
    check_outputs([file], are_graphs=is_graph)
    descriptor = standard_stream(file)
    if descriptor is None and (file.is_file() or not file.exists()):
        with replacing(os.path.realpath(file) if file.is_symlink() else path) as scratch:
            yield scratch
        return
    with system_errors(path), tempfile.TemporaryDirectory() as folder:
        yield (scratch := Path(folder, "content"))
        stream = os.fdopen(os.dup(descriptor), "wb") if descriptor else file.open("wb")
        with stream, scratch.open("rb") as content:
            shutil.copyfileobj(content, stream)
