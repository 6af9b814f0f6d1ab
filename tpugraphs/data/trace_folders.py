"""The trace in a log folder, where XProf writes plugins/profile/DATE/HOST.xplane.pb."""

import re
from pathlib import Path

from tpugraphs._base.errors import InputError

_DATE = re.compile(r"\d{4}(_\d\d){5}")


def traces_in(path: Path) -> list[Path]:
    """The file itself, or all the traces below a folder."""
    if not path.is_dir():
        return [path]
    files = _files(path, "*.xplane.pb")
    if not files and _files(path, "*.trace.json*"):
        raise InputError(
            "the folder has a trace only in JSON, which holds neither the chip's name nor the program. "
            "Give the *.xplane.pb file that XProf wrote beside it"
        )
    if not files:
        raise InputError(
            "the folder has no *.xplane.pb file: give the one that `jax.profiler.trace` wrote to, or a program's file"
        )
    return files


def trace_in(path: Path) -> tuple[Path, list[str]]:
    """The file itself; or of a folder the newest trace of the first host, with a note that says so."""
    if (files := traces_in(path)) == [path]:
        return path, []
    newest = max(files, key=_age).parent
    hosts, dates = [file for file in files if file.parent == newest], len({file.parent for file in files})
    why = [f"the newest of {dates} recordings"] * (dates > 1) + [f"the first of {len(hosts)} files"] * (len(hosts) > 1)
    return hosts[0], [f"The trace is {hosts[0].relative_to(path)}{': ' * bool(why)}{', and there '.join(why)}."]


def is_log_folder(folder: Path) -> bool:
    """Whether a trace lies where XProf puts one. Unlike `trace_in`, it is quick on a folder of any size."""
    return any(any(folder.glob(f"{depth}*.xplane.pb")) for depth in ("", "plugins/profile/*/"))


def _files(folder: Path, pattern: str) -> list[Path]:
    """A copy from macOS has a hidden file of the same ending beside each."""
    return sorted(file for file in folder.rglob(pattern) if file.is_file() and not file.name.startswith("."))


def _age(file: Path) -> tuple[str, float]:
    """The date in its folder's name comes first, as copying changes a file's own."""
    date = _DATE.match(file.parent.name)
    return date[0] if date else "", file.stat().st_mtime
