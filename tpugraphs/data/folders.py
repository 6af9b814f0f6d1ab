"""Finding the npz files in a folder, among what else users' folders hold."""

import filecmp
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tpugraphs._base.display import some_names
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.progress import log

# How browsers, Windows, macOS, GNOME, Drive and sync tools name a second file of one name.
_COPY_MARKS = re.compile(
    r"^(copy of )+|( ?\(\d+\)| (- )?copy( \d+)?| \([^()]*copy[^()]*\)|\.sync-conflict-[\w-]+|\s)+$", re.IGNORECASE
)


def original_name(name: str) -> str:
    """A name without the marks of a copy.

    >>> [original_name(name) for name in ("a (1)", "a - Copy (2)", "Copy of a", "a_1")]
    ['a', 'a', 'a', 'a_1']
    """
    return _COPY_MARKS.sub("", name)


def files_below(folder: Path, nested: bool = False) -> list[Path]:
    """A folder's npz files by name, with a note on the stray copies that are left out."""
    files, copies = without_copies(npz_files(folder, nested))
    note_copies(copies)
    return files


def npz_files(folder: Path, nested: bool = False) -> list[Path]:
    """All but hidden files, such as the `._x.npz` that macOS leaves. A folder that is missing has none."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise InputError(f"{error.filename}: the folder cannot be read: {error.strerror}")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if nested and not name.startswith(".")]
        files += [Path(parent, name) for name in names if name.endswith(".npz") and not name.startswith(".")]
    return sorted(files)


def without_copies(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """The files, and apart from them the copies that lie beside their originals."""
    present = set(files)
    copies = {file for file in files if _is_copy(file, present)}
    return [file for file in files if file not in copies], sorted(copies)


def _is_copy(file: Path, present: set[Path]) -> bool:
    original = original_name(file.stem)
    if original != file.stem and file.with_name(f"{original}.npz") in present:
        return True
    with naming(file):
        twins = (file.with_name(f"{name}.npz") for name in _shorter_names(file.stem))
        return any(twin in present and filecmp.cmp(file, twin, shallow=False) for twin in twins)


def _shorter_names(name: str) -> Iterator[str]:
    """What a name may have been before a suffix in any language, such as " 2", " - Kopie" or ".bak"."""
    return (name[: gap.start()] for gap in re.finditer(r" |[-_.](?=copy|backup|bak|old|orig)", name))


def note_copies(copies: list[Path]) -> None:
    if copies:
        log.warning("Left out as copies of the files beside them: %s", some_names(copies))
