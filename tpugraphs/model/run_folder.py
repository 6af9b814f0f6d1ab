"""The files of a run folder: which state a folder is in, who may write to it, and what may be deleted.

    run.json                    the manifest, written last; `runs.py` reads and writes it and the next two
    weights-DIGEST.safetensors  the weights and the measurements
    metrics.jsonl               the training log
    README.md                   the model card, unless the user has written or edited this file
    training.json               the plan of the training, which `--resume` compares its options with
    checkpoints/                the progress of an unfinished training

Users keep their files beside a run, and other tools have a `run.json` or a `checkpoints` too. So a file counts as
this package's only by its content or by a name that nobody else uses, and no folder is deleted with what it holds.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist
import xxhash

from tpugraphs._base.atomic import atomic_write, scratch_files
from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.locks import acquire_lock
from tpugraphs._base.progress import log

MANIFEST = "run.json"
METRICS = "metrics.jsonl"
PLAN = "training.json"
CHECKPOINTS = "checkpoints"
CARD = "README.md"
# This empty file is among the checkpoints from the start of a training until its run is written.
_UNFINISHED_MARKER = ".unfinished"
_LOCK = ".tpugraphs.lock"
_CHECKPOINT_NAME = re.compile(r"(layout|tile)-[0-9]+\.safetensors")
WEIGHTS_GLOB = f"weights-{'[0-9a-f]' * 16}.safetensors"


# Who may write.


def is_main_process() -> bool:
    """Return whether this is the one process that writes files: rank 0, or a process that is not distributed."""
    is_distributed = dist.is_available() and dist.is_initialized()
    return not is_distributed or dist.get_rank() == 0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out of a folder for a `with` block.

    Args:
        folder: It is created if need be, and is then removed again if it stays empty.

    Yields:
        Nothing.

    Raises:
        InputError: Another process has the lock, or the path is the name of a model on the Hub.
    """
    if folder.parts[:1] == ("hf:",):
        raise InputError("nothing is uploaded to the Hub: save the run in a folder, and pass that to `hf upload`")
    with prefix_errors(folder):
        is_new = not folder.exists()
    with acquire_lock(folder / _LOCK, f"{folder}: another process is training or saving a run here"):
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                if is_new:
                    folder.rmdir()


def check_free(folder: Path, overwrite: bool) -> None:
    """Check that a run may be written to a folder.

    Args:
        folder: It need not exist.
        overwrite: Whether a run there, finished or not, may be replaced.

    Raises:
        InputError: The folder holds a run and `overwrite` is false, or it holds files and no run.
    """
    with prefix_errors(folder):
        if not folder.exists() or _looks_empty(folder):
            return
        if not _is_run_folder(folder):
            raise InputError("the folder holds files, and is not a run; choose a new one")
        if overwrite:
            return
        if _is_half_saved(folder):
            obstacle = "a run whose saving was cut off is there"
        elif is_unfinished(folder) and stored_plan(folder):
            obstacle = "an unfinished run is there, which --resume continues"
        else:
            obstacle = "a run is already there"
        raise InputError(f"{obstacle}; --overwrite, or overwrite=True, replaces it")


def check_room_for_training(folder: Path) -> None:
    """Check that a training would replace no file that the user keeps beside a finished run.

    Args:
        folder: Where the training is to write.

    Raises:
        InputError: A user's file has a name that a training needs.
    """
    with prefix_errors(folder):
        if is_unfinished(folder):
            return
        needed = [f"{CHECKPOINTS}/{METRICS}"]
        if stored_plan(folder) is None:
            needed.append(PLAN)
        for name in needed:
            if (folder / name).exists():
                raise InputError(f"a training would replace its {name}, which is no part of the run; move that file")


# What a folder holds.


def has_run(folder: Path) -> bool:
    """Return whether a run was written to a folder.

    Args:
        folder: It need not exist.

    Returns:
        True if it has a manifest of this package. A damaged one is recognized by the weights beside it.
    """
    manifest = folder / MANIFEST
    if not manifest.is_file():
        return False
    return bool(weights_files(folder) or _read_json_with_keys(manifest, "format_version", "measured"))


def is_unfinished(folder: Path) -> bool:
    """Return whether a training began in a folder, and has not written its run.

    Args:
        folder: It need not exist.

    Returns:
        True also where the folder still holds an earlier run, which that training was to replace.
    """
    if not (folder / PLAN).is_file():
        return False
    checkpoints = folder / CHECKPOINTS
    if (checkpoints / _UNFINISHED_MARKER).exists() or _checkpoint_files(folder):
        return True
    # Copies and stored runs may lack the marker. A training with no checkpoint yet is then recognized by its plan,
    # with an empty folder for checkpoints or with no manifest.
    is_real_folder = checkpoints.is_dir() and not checkpoints.is_symlink()
    is_empty = is_real_folder and set(checkpoints.iterdir()) == set(scratch_files(checkpoints))
    return stored_plan(folder) is not None and (is_empty or not (folder / MANIFEST).exists())


def holds_no_weights(folder: Path) -> bool:
    """Return whether a folder has nothing to load or to resume from.

    Args:
        folder: It need not exist.

    Returns:
        True if there is neither a manifest nor a checkpoint.
    """
    return not (folder / MANIFEST).exists() and not _checkpoint_files(folder)


def stored_plan(folder: Path) -> dict[str, Any] | None:
    """Read the plan of the training in a folder.

    Args:
        folder: It need not exist.

    Returns:
        The content of `training.json`, or None if that is missing, damaged or another tool's.
    """
    return _read_json_with_keys(folder / PLAN, "arch", "seed", "graphs", "init")


def weights_files(folder: Path) -> list[Path]:
    """List the weights files of runs in a folder.

    Args:
        folder: It need not exist.

    Returns:
        The files that are named by a digest. There is more than one only while a run is being replaced.
    """
    return list(folder.glob(WEIGHTS_GLOB))


def _read_json_with_keys(file: Path, *keys: str) -> dict[str, Any] | None:
    """Return a file's JSON object if it has all these keys, and otherwise None."""
    try:
        content = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    return content if isinstance(content, dict) and content.keys() >= set(keys) else None


def _checkpoint_files(folder: Path) -> list[Path]:
    return [file for file in folder.glob(f"{CHECKPOINTS}/*") if _CHECKPOINT_NAME.fullmatch(file.name)]


def _card_signature(content: bytes) -> bytes:
    return f"\n<!-- tpugraphs replaces this card unless you edit it: {xxhash.xxh3_64_hexdigest(content)} -->\n".encode()


def _has_unedited_card(folder: Path) -> bool:
    file = folder / CARD
    if file.is_symlink() or not file.is_file():
        return False
    whole = file.read_bytes()
    content = whole[: -len(_card_signature(b""))]
    return whole == content + _card_signature(content)


def _is_half_saved(folder: Path) -> bool:
    """Return whether the folder holds just what a save writes before the manifest: the weights, the log, the card."""
    weights = weights_files(folder)
    others = {entry.name for entry in folder.glob("[!.]*") if entry not in weights}
    return bool(weights) and others <= {METRICS, CARD}


def _is_run_folder(folder: Path) -> bool:
    """Return whether the folder holds a run, finished or not, and no other tool's manifest."""
    if (folder / MANIFEST).exists():
        return has_run(folder)
    return is_unfinished(folder) or _is_half_saved(folder)


def _looks_empty(folder: Path) -> bool:
    """Return whether the folder holds only hidden files, a README, and a folder for checkpoints that is empty too."""
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name != CARD)
    return all(entry.name == CHECKPOINTS and entry.is_dir() and _looks_empty(entry) for entry in visible)


# Changing a folder.


def write_card(folder: Path, card: str) -> None:
    """Write the model card, unless that would replace a README that the user has written or edited.

    Args:
        folder: The run's folder.
        card: The card's text. A last line with its digest is added, by which it is known again.
    """
    if os.path.lexists(folder / CARD) and not _has_unedited_card(folder):
        log.warning("Kept your %s, so no model card describes the new weights", folder / CARD)
        return
    content = card.encode()
    with atomic_write(folder / CARD) as scratch:
        scratch.write_bytes(content + _card_signature(content))


def mark_unfinished(folder: Path) -> None:
    """Record that a training begins in a folder, and remove the progress of any that began there before.

    Args:
        folder: An existing folder, which the caller has locked.
    """
    if is_unfinished(folder):
        _remove_progress(folder)
    checkpoints = folder / CHECKPOINTS
    checkpoints.mkdir(exist_ok=True)
    try:
        (checkpoints / _UNFINISHED_MARKER).touch()
    except OSError:
        _remove_if_empty(checkpoints)
        raise


def remove_checkpoints(folder: Path) -> None:
    """Remove a training's checkpoints and its marker, so that it no longer counts as unfinished.

    Args:
        folder: The run's folder. A user's files among the checkpoints stay.
    """
    with prefix_errors(folder):
        _remove_progress(folder)
        (folder / CHECKPOINTS / _UNFINISHED_MARKER).unlink(missing_ok=True)
        _remove_if_empty(folder / CHECKPOINTS)


def remove_training_state(folder: Path) -> None:
    """Remove the plan and any checkpoints, so that `resume` does not take them for the origin of the weights here.

    Args:
        folder: The run's folder. The run itself stays.
    """
    with prefix_errors(folder):
        unfinished = is_unfinished(folder)
        if unfinished or stored_plan(folder):
            (folder / PLAN).unlink()
        if unfinished:
            remove_checkpoints(folder)


def remove_run(folder: Path) -> None:
    """Remove a run, finished or not.

    Args:
        folder: It is removed too if it holds nothing else. A folder that holds no run is left alone.
    """
    with prefix_errors(folder):
        if not _is_run_folder(folder):
            return
        for file in (*weights_files(folder), folder / METRICS, folder / MANIFEST):
            file.unlink(missing_ok=True)
        if _has_unedited_card(folder):
            (folder / CARD).unlink()
        remove_training_state(folder)
        (folder / _LOCK).unlink(missing_ok=True)
        _remove_if_empty(folder)


def _remove_progress(folder: Path) -> None:
    """Remove the checkpoints, and the log of the unfinished training."""
    for file in (*_checkpoint_files(folder), folder / CHECKPOINTS / METRICS):
        file.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    """Remove the leftovers of killed writes, and then the folder if nothing else is in it."""
    with suppress(OSError):
        for file in scratch_files(folder):
            file.unlink()
        folder.rmdir()
