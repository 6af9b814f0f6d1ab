"""Finding XProf traces in a log folder. XProf writes each recording to `plugins/profile/DATE/HOST.xplane.pb`."""

import re
from pathlib import Path

from tpugraphs._base.errors import InputError

_DATE = re.compile(r"\d{4}(_\d\d){5}")


def list_traces(path: Path) -> list[Path]:
    """List the traces at a path.

    Args:
        path: A folder, which is searched to any depth, or a file.

    Returns:
        The folder's *.xplane.pb files, sorted by path. A file is returned as it is, without a check.

    Raises:
        InputError: If the folder has none.
    """
    if not path.is_dir():
        return [path]
    files = _visible_files(path, "*.xplane.pb")
    if files:
        return files
    if _visible_files(path, "*.trace.json*"):
        raise InputError(
            "the folder has a trace only in JSON, which holds neither the chip's name nor the program. "
            "Give the *.xplane.pb file that XProf wrote beside it"
        )
    raise InputError(
        "the folder has no *.xplane.pb file: give the one that `jax.profiler.trace` wrote to, or a program's file"
    )


def choose_trace(path: Path) -> tuple[Path, list[str]]:
    """Choose one trace at a path: that of the first host in the newest recording.

    Args:
        path: A folder, which is searched to any depth, or a file.

    Returns:
        The trace, and notes for the user: one that says which file of a folder was chosen, or none for a file.

    Raises:
        InputError: If the folder has no trace.
    """
    files = list_traces(path)
    if files == [path]:
        return path, []
    newest_recording = max(files, key=_recording_time).parent
    host_files = [file for file in files if file.parent == newest_recording]
    num_recordings = len({file.parent for file in files})

    reasons = []
    if num_recordings > 1:
        reasons.append(f"the newest of {num_recordings} recordings")
    if len(host_files) > 1:
        reasons.append(f"the first of {len(host_files)} files")
    note = f"The trace is {host_files[0].relative_to(path)}"
    if reasons:
        note += ": " + ", and there ".join(reasons)
    return host_files[0], [f"{note}."]


def is_log_folder(folder: Path) -> bool:
    """Return whether a folder has a trace where XProf puts one. Unlike a full search, this is fast on any folder.

    Args:
        folder: An existing folder.

    Returns:
        True if a trace lies directly in it, or in `plugins/profile/DATE/`.
    """
    return any(folder.glob("*.xplane.pb")) or any(folder.glob("plugins/profile/*/*.xplane.pb"))


def _visible_files(folder: Path, pattern: str) -> list[Path]:
    """Search to any depth, but skip hidden files: a folder copied from macOS has one beside each real file."""
    return sorted(file for file in folder.rglob(pattern) if file.is_file() and not file.name.startswith("."))


def _recording_time(file: Path) -> tuple[str, float]:
    """Return a sort key. The date in the folder's name comes first, as copying changes a file's modification time."""
    date = _DATE.match(file.parent.name)
    return date[0] if date else "", file.stat().st_mtime
