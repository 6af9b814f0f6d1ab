"""Writing so that a reader sees the old file or the new one, never a part."""

import os
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tpugraphs.errors import InputError, system_errors, wrong_kind

PathLike = str | os.PathLike[str]

_SCRATCH_OR_LOCK = re.compile(r"(\.[0-9a-f]{32}\.part)(\.lock)?")
# Listing a folder for every write would make filling it quadratic, so a large one is swept less often.
_FILES_LISTED_A_WRITE = 100
_writes_before_sweep = Counter[Path]()


def as_path(path: PathLike) -> Path:
    """A user's path, with `~` spelled out."""
    if not isinstance(path, str | os.PathLike):
        raise wrong_kind("a path", path)
    if "\0" in str(path):
        raise InputError(f"a path cannot hold a NUL character, as {str(path)!r} does")
    return Path(os.path.expanduser(path))  # noqa: PTH111, as pathlib's raises on a name such as ~$copy.csv


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path beside `path`, which takes its place and its permissions if the block ends well.

    What a killed writer left in the same folder is removed. A living writer is known by its lock.
    """
    target = as_path(path).absolute()
    scratch = target.parent / f".{uuid.uuid4().hex}.part"
    with system_errors(path), ExitStack() as stack:
        target.parent.mkdir(parents=True, exist_ok=True)
        _sweep_now_and_then(target.parent)
        stack.callback(_remove, scratch)
        # Where the file system has no locks, nobody can sweep either.
        with suppress(NotImplementedError):
            stack.enter_context(FileLock(_lock_of(scratch)))
        # What will replace a private file is private from its first byte.
        scratch.touch(0o600 if target.exists() else 0o666)
        yield scratch
        copy_permissions(target, scratch)
        scratch.replace(target)


def copy_permissions(old: Path, new: Path) -> None:
    """As far as there is an old file, and this user and this file system allow."""
    with suppress(OSError):
        status = old.stat()
        shutil.copymode(old, new)
        if hasattr(os, "chown"):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)


def _lock_of(scratch: Path) -> Path:
    return scratch.with_name(f"{scratch.name}.lock")


def _remove(scratch: Path) -> None:
    for file in (scratch, _lock_of(scratch)):
        with suppress(OSError):
            file.unlink()


def _sweep_now_and_then(folder: Path) -> None:
    if _writes_before_sweep[folder]:
        _writes_before_sweep[folder] -= 1
    elif pause := sweep(folder) // _FILES_LISTED_A_WRITE:
        _writes_before_sweep[folder] = pause


def sweep(folder: Path) -> int:
    """Remove what killed writers left here. Returns how many files were looked at."""
    try:
        names = [file.name for file in folder.iterdir()]
    except OSError:
        return 0
    for scratch in {folder / found[1] for found in map(_SCRATCH_OR_LOCK.fullmatch, names) if found}:
        if _abandoned(scratch):
            _remove(scratch)
    return len(names)


def is_scratch(file: Path) -> bool:
    """Whether it belongs to a write that is going on, or was killed."""
    return bool(_SCRATCH_OR_LOCK.fullmatch(file.name))


def _abandoned(scratch: Path) -> bool:
    try:
        with FileLock(_lock_of(scratch), blocking=False):
            return True
    except (OSError, NotImplementedError):
        return False
