"""Atomic file replacement: a reader sees either the old file or the new one, never a partial write."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tpugraphs._base.errors import convert_os_errors
from tpugraphs._base.paths import PathLike, as_path

_UUID_GLOB = 32 * "[0-9a-f]"


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Write to a hidden scratch file, which replaces `path` only if the `with` block raises nothing.

    Args:
        path: The file to create or replace. Missing folders are created, and an existing file's permissions are kept.

    Yields:
        The scratch file, which is empty and lies in the same folder as `path`.

    Raises:
        InputError: In place of any `OSError`, including one from the block.
    """
    target = as_path(path).absolute()
    scratch = target.parent / f".{uuid.uuid4().hex}.part"
    with convert_os_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        # The old file may be private, so its replacement is private from the first byte.
        scratch.touch(0o600 if target.exists() else 0o666)
        try:
            yield scratch
            copy_permissions(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def scratch_files(folder: Path) -> list[Path]:
    """List the scratch files of atomic writes that are in progress or were killed.

    Args:
        folder: Where to look. Subfolders are not searched.

    Returns:
        The files, in no particular order.
    """
    return list(folder.glob(f".{_UUID_GLOB}.part*"))


def copy_permissions(old: Path, new: Path) -> None:
    """Copy a file's mode, group and owner, as far as this user and this file system allow.

    Args:
        old: The file to copy them from. If it is missing, nothing happens.
        new: The file to change.
    """
    with suppress(OSError):
        status = old.stat()
        shutil.copymode(old, new)
        if hasattr(os, "chown"):
            # The group goes first, as only root may change the owner.
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
