"""Writing so that a reader sees the old file or the new one, never a part."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tpugraphs._base.errors import InputError, system_errors, wrong_kind

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """A user's path, with `~` spelled out.

    `x/../file` names nothing while the folder `x` is missing, and `file` once a writer has made that folder. Such a
    path is resolved here, so that every check before a write sees what the write would replace.

    Args:
        path: Text, or a path object.
    """
    if not isinstance(path, str | os.PathLike):
        raise wrong_kind("a path", path)
    if "\0" in str(path):
        raise InputError(f"a path cannot hold a NUL character, as {str(path)!r} does")
    # pathlib's own methods raise on a name such as ~$copy.csv, and on one that is too long.
    given = os.path.expanduser(path)  # noqa: PTH111
    if not os.path.exists(given) and os.path.exists(real := os.path.realpath(given)):  # noqa: PTH110
        return Path(real)
    return Path(given)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path beside `path`, which takes its place and its permissions if the block ends well."""
    target = as_path(path).absolute()
    scratch = target.parent / f".{uuid.uuid4().hex}.part"
    with system_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        # What will replace a private file is private from its first byte.
        scratch.touch(0o600 if target.exists() else 0o666)
        try:
            yield scratch
            copy_permissions(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def scratch_files(folder: Path) -> list[Path]:
    """Of writes that are going on there, or were killed."""
    return list(folder.glob(f".{'[0-9a-f]' * 32}.part*"))


def copy_permissions(old: Path, new: Path) -> None:
    """As far as there is an old file, and this user and this file system allow."""
    with suppress(OSError):
        status = old.stat()
        shutil.copymode(old, new)
        if hasattr(os, "chown"):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
