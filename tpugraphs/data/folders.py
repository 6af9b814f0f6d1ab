"""Listing the npz files in a folder, without the hidden files and stray copies that users' folders collect."""

import filecmp
import os
import re
from pathlib import Path

from tpugraphs._base.display import format_list
from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.progress import log

# How browsers, Windows, macOS, GNOME, Drive and sync tools name a second file of the same name.
_COPY_MARKS = re.compile(
    r"^(copy of )+|( ?\(\d+\)| (- )?copy( \d+)?| \([^()]*copy[^()]*\)|\.sync-conflict-[\w-]+|\s)+$", re.IGNORECASE
)
# Where the suffix of a copy may start, in any language: " 2", " - Kopie", ".bak".
_POSSIBLE_SUFFIX = re.compile(r" |[-_.](?=copy|backup|bak|old|orig)")


def list_graph_files(folder: Path, nested: bool = False) -> list[Path]:
    """List the graph files in a folder. Stray copies are skipped, with a warning.

    Args:
        folder: Where to look. A missing folder has no files.
        nested: Whether to search its subfolders too.

    Returns:
        The npz files, sorted by path.

    Raises:
        InputError: If a folder cannot be read.
    """
    files, copies = separate_copies(list_npz_files(folder, nested))
    warn_of_copies(copies)
    return files


def list_npz_files(folder: Path, nested: bool = False) -> list[Path]:
    """List all the npz files in a folder but hidden ones, such as the `._NAME.npz` that macOS leaves.

    Args:
        folder: Where to look. A missing folder has no files.
        nested: Whether to search its subfolders too, except for hidden ones.

    Returns:
        The files, sorted by path, stray copies included.

    Raises:
        InputError: If a folder cannot be read.
    """

    def raise_unless_missing(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise InputError(f"{error.filename}: the folder cannot be read: {error.strerror}")

    files = []
    for parent, subfolders, names in os.walk(folder, onerror=raise_unless_missing):
        subfolders[:] = [name for name in subfolders if nested and not name.startswith(".")]
        files += [Path(parent, name) for name in names if name.endswith(".npz") and not name.startswith(".")]
    return sorted(files)


def separate_copies(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Separate the stray copies, such as `NAME (1).npz` beside `NAME.npz`, from the other files.

    Args:
        files: npz files. One counts as a copy only if its original is in this list too.

    Returns:
        The other files, in the same order, and the copies, sorted.
    """
    all_files = set(files)
    copies = {file for file in files if _is_copy(file, all_files)}
    return [file for file in files if file not in copies], sorted(copies)


def warn_of_copies(copies: list[Path]) -> None:
    """Log that stray copies were skipped.

    Args:
        copies: The skipped files. If there are none, nothing is logged.
    """
    if copies:
        log.warning("Skipped as copies of the files beside them: %s", format_list(copies))


def original_name(name: str) -> str:
    """Remove the marks that file managers and browsers add to the name of a copy.

    Args:
        name: A file's name, without its suffix.

    Returns:
        The name of the original, which is `name` itself if that has no such marks.

    Example:
        >>> [original_name(name) for name in ("a (1)", "a - Copy (2)", "Copy of a", "a_1")]
        ['a', 'a', 'a', 'a_1']
    """
    return _COPY_MARKS.sub("", name)


def _is_copy(file: Path, all_files: set[Path]) -> bool:
    """A well-known mark is enough to show a copy. With any other suffix, the contents must be equal too."""
    name = original_name(file.stem)
    if name != file.stem and file.with_name(f"{name}.npz") in all_files:
        return True
    with prefix_errors(file):
        for suffix in _POSSIBLE_SUFFIX.finditer(file.stem):
            original = file.with_name(f"{file.stem[: suffix.start()]}.npz")
            if original in all_files and filecmp.cmp(file, original, shallow=False):
                return True
    return False
