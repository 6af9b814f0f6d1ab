"""What a run's folder holds, and who may write to it.

Users keep files of their own beside a run, and other tools have a `run.json` or a `checkpoints` too. So a file counts
as ours only by its content or by a name that nobody else uses, and no folder is deleted with what it holds.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist

from tpugraphs._base.atomic import scratch_files
from tpugraphs._base.errors import InputError, naming
from tpugraphs._base.locks import exclusive

MANIFEST = "run.json"
METRICS = "metrics.jsonl"
PLAN = "training.json"
CHECKPOINTS = "checkpoints"
# It lies among the checkpoints from the start of a training until its run is written.
_UNFINISHED = ".unfinished"
_CHECKPOINT = re.compile(r"(layout|tile)-[0-9]+\.safetensors")
_LOCK = ".tpugraphs.lock"


def writes_files() -> bool:
    """Whether this is the one process that writes: rank 0, or a process on its own."""
    return not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other writers out of `folder`. If it was made for this and stays empty, it is removed again."""
    with naming(folder):
        made = not folder.exists()
    with exclusive(folder / _LOCK, f"{folder}: another process is training or saving a run here"):
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                if made:
                    folder.rmdir()


def _json_with(file: Path, *keys: str) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        if isinstance(content := json.loads(file.read_bytes()), dict) and content.keys() >= set(keys):
            return content
    return None


def stored_plan(folder: Path) -> dict[str, Any] | None:
    return _json_with(folder / PLAN, "arch", "seed", "graphs", "init")


def weights_files(folder: Path) -> list[Path]:
    return list(folder.glob(f"weights-{'[0-9a-f]' * 16}.safetensors"))


def has_run(folder: Path) -> bool:
    """Whether a run was written here. A damaged manifest is known by the weights beside it."""
    manifest = folder / MANIFEST
    return manifest.is_file() and bool(weights_files(folder) or _json_with(manifest, "format_version", "measured"))


def _checkpoints(folder: Path) -> list[Path]:
    return [file for file in folder.glob(f"{CHECKPOINTS}/*") if _CHECKPOINT.fullmatch(file.name)]


def is_unfinished(folder: Path) -> bool:
    """Whether a training began here, and has not written its run."""
    if not (folder / PLAN).is_file():
        return False
    checkpoints = folder / CHECKPOINTS
    if (checkpoints / _UNFINISHED).exists() or _checkpoints(folder):
        return True
    # Without the mark, which copies and stored runs may lack, a training that has no checkpoint yet is known so.
    is_own_folder = checkpoints.is_dir() and not checkpoints.is_symlink()
    is_empty = is_own_folder and set(checkpoints.iterdir()) == set(scratch_files(checkpoints))
    return stored_plan(folder) is not None and (is_empty or not (folder / MANIFEST).exists())


def _is_half_saved(folder: Path) -> bool:
    """Whether it holds just what a save writes before the manifest: the weights, and perhaps the log."""
    weights = weights_files(folder)
    others = {entry.name for entry in folder.glob("[!.]*") if entry not in weights}
    return bool(weights) and others <= {METRICS}


def _is_ours(folder: Path) -> bool:
    """Whether it holds a run, finished or not, and no other tool's manifest."""
    return has_run(folder) if (folder / MANIFEST).exists() else is_unfinished(folder) or _is_half_saved(folder)


def holds_no_weights(folder: Path) -> bool:
    """Whether there is neither a run nor a checkpoint."""
    return not (folder / MANIFEST).exists() and not _checkpoints(folder)


def _is_bare(folder: Path) -> bool:
    """Whether it holds nothing but hidden files, and perhaps a folder for checkpoints that is as bare."""
    shown = (entry for entry in folder.iterdir() if entry.name[0] != ".")
    return all(entry.name == CHECKPOINTS and entry.is_dir() and _is_bare(entry) for entry in shown)


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse to write over anything unasked, and over anything but a run at all."""
    with naming(folder):
        if not folder.exists() or _is_bare(folder):
            return
        if not _is_ours(folder):
            raise InputError("the folder holds files, and is not a run; choose a new one")
        if not overwrite:
            unfinished = "an unfinished run is there, which --resume continues"
            state = unfinished if is_unfinished(folder) and stored_plan(folder) else "a run is already there"
            if _is_half_saved(folder):
                state = "a run whose saving was cut off is there"
            raise InputError(f"{state}; --overwrite, or overwrite=True, replaces it")


def check_room_for_training(folder: Path) -> None:
    """Beside a finished run, a file of the user's may have a name that a training needs."""
    with naming(folder):
        if is_unfinished(folder):
            return
        for name in [f"{CHECKPOINTS}/{METRICS}", *[PLAN] * (stored_plan(folder) is None)]:
            if (folder / name).exists():
                raise InputError(f"a training would replace its {name}, which is no part of the run; move that file")


def mark_unfinished(folder: Path) -> None:
    """In place of any training that began here before."""
    if is_unfinished(folder):
        _remove_progress(folder)
    (folder / CHECKPOINTS).mkdir(exist_ok=True)
    try:
        (folder / CHECKPOINTS / _UNFINISHED).touch()
    except OSError:
        _remove_if_empty(folder / CHECKPOINTS)
        raise


def _remove_progress(folder: Path) -> None:
    for file in (*_checkpoints(folder), folder / CHECKPOINTS / METRICS):
        file.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        for file in scratch_files(folder):
            file.unlink()
        folder.rmdir()


def remove_checkpoints(folder: Path) -> None:
    with naming(folder):
        _remove_progress(folder)
        (folder / CHECKPOINTS / _UNFINISHED).unlink(missing_ok=True)
        _remove_if_empty(folder / CHECKPOINTS)


def forget_training(folder: Path) -> None:
    """Remove what `resume` would take for an account of the weights that are here."""
    with naming(folder):
        unfinished = is_unfinished(folder)
        if unfinished or stored_plan(folder):
            (folder / PLAN).unlink()
        if unfinished:
            remove_checkpoints(folder)


def remove_run(folder: Path) -> None:
    """Remove a run, finished or not, and its folder if that holds nothing else."""
    with naming(folder):
        if _is_ours(folder):
            for file in (*weights_files(folder), folder / METRICS, folder / MANIFEST):
                file.unlink(missing_ok=True)
            forget_training(folder)
            (folder / _LOCK).unlink(missing_ok=True)
            _remove_if_empty(folder)
