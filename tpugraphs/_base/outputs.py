"""Writing results to the paths that users name. A result may replace a file, unless that is an input or holds data."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tpugraphs._base.atomic import atomic_write
from tpugraphs._base.errors import InputError, convert_os_errors, prefix_errors
from tpugraphs._base.paths import PathLike, as_path

# What files with these suffixes hold. No report, table or config has such a name, so such an output is a mistake:
# in `evaluate --report *.npz`, the shell would make the first graph the output.
_PROTECTED_SUFFIXES = {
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
    """Check that results can be written to these paths without losing data. Call it before any work is done.

    Args:
        outputs: The paths that will be written. None stands for an output that was not requested.
        inputs: The paths that will be read. None is ignored here too.
        are_graphs: Whether the results are graphs, which may replace a file with a protected suffix such as .npz.

    Raises:
        InputError: If an output is a folder, an input, another output, or an existing file that is read-only or has
            a protected suffix.
    """
    inputs_by_identity = {_file_identity(as_path(file)): file for file in inputs if file is not None}
    output_identities = set()
    for output in outputs:
        if output is None:
            continue
        file = as_path(output)
        with prefix_errors(output):
            if file.is_dir():
                raise InputError("it is a folder; name a file")
            if file.exists() and not file.is_file():
                continue  # A pipe or a device holds nothing that could be lost.
            identity = _file_identity(file)
            if identity in output_identities:
                raise InputError("two results would go to this one file; give each its own")
            output_identities.add(identity)
            if not file.exists():
                continue
            if identity in inputs_by_identity:
                source = inputs_by_identity[identity]
                raise InputError(f"the result would replace the input {source}; name another file")
            _check_replaceable(file, are_graphs)


def _file_identity(file: Path) -> object:
    """Return a value that is equal for all names of one file, through symbolic and hard links."""
    try:
        status = file.stat()
    except OSError:
        return os.path.realpath(file)
    return status.st_dev, status.st_ino


def _check_replaceable(file: Path, is_graph: bool) -> None:
    if not is_graph:
        content = _PROTECTED_SUFFIXES.get(file.resolve().suffix.lower())
        if content:
            raise InputError(f"by its name it holds {content}, which the result would replace; name another file")
    if not os.access(file, os.W_OK):
        raise InputError("the file is read-only")


def standard_stream(path: PathLike) -> int | None:
    """Find out whether a path leads to standard output or standard error.

    The shell may have redirected such a stream to a regular file, which must then be written to and not replaced.

    Args:
        path: An output, such as /dev/stdout.

    Returns:
        The file descriptor, 1 or 2, or None for any other path.
    """
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(as_path(path).stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def write_output(path: PathLike, is_graph: bool = False) -> Iterator[Path]:
    """Write a result to a scratch file, which is delivered to `path` only if the `with` block raises nothing.

    A regular file is replaced atomically. A symbolic link stays, and its target is replaced. A pipe, a device or
    a standard stream gets a copy of the content.

    Args:
        path: The output that the user named.
        is_graph: Whether the result is a graph, which may replace a file with a protected suffix such as .npz.

    Yields:
        The scratch file to write to.

    Raises:
        InputError: If `check_outputs` refuses the path, or the write fails.
    """
    file = as_path(path)
    check_outputs([file], are_graphs=is_graph)
    descriptor = standard_stream(file)
    if descriptor is None and (file.is_file() or not file.exists()):
        target = os.path.realpath(file) if file.is_symlink() else path
        with atomic_write(target) as scratch:
            yield scratch
        return
    with convert_os_errors(path), tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "content")
        yield scratch
        stream = os.fdopen(os.dup(descriptor), "wb") if descriptor else file.open("wb")
        with stream, scratch.open("rb") as content:
            shutil.copyfileobj(content, stream)
