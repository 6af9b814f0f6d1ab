"""A cross-validation's folder: a run for each fold, and the predictions. It never holds folds of two."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from tpugraphs._base.atomic import as_path
from tpugraphs._base.errors import InputError, naming
from tpugraphs.model.folders import PLAN, check_free, check_room_for_training, has_run, held, is_unfinished, remove_run
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Options

PREDICTIONS = "predictions.parquet"
PREDICTION_COLUMNS = ["graph", "config", "fold", "score", "runtime", "collection"]
# Folds that are to replace others are trained here, so the old ones stay whole until the new ones are.
_REPLACEMENT = ".tpugraphs-unfinished"


def fold_folder(folder: Path, fold: int) -> Path:
    return folder / f"fold-{fold}"


def _check_spared(init: Path, out: Path) -> None:
    with naming(out):
        if init.resolve() in [folder.resolve() for folder in _old_folds(out)]:
            raise InputError(
                f"the run to start from, {init}, is one of its folds, and would be replaced; move that run"
            )


@contextmanager
def claimed_for_folds(folds: int, options: Options, distributed: DistributedContext) -> Iterator[Path | None]:
    """Hold `out`, and yield where to write the folds and the predictions. If the block ends well, they are in `out`."""
    if options.out is None:
        yield None
        return
    out = as_path(options.out)
    if isinstance(options.init, str | os.PathLike):
        _check_spared(as_path(options.init), out)
    replacement = out / _REPLACEMENT
    with held(out) if distributed.rank == 0 else nullcontext():
        if distributed.rank == 0:
            with naming(out):
                _prepare(out, folds, options.resume, options.overwrite)
        distributed.wait()
        yield replacement if replacement.exists() else out
        if distributed.rank == 0 and replacement.exists():
            with naming(out):
                _replace(out, folds)
    distributed.wait()


def _old_folds(out: Path) -> list[Path]:
    named = (folder for folder in out.glob("fold-*") if re.fullmatch(r"fold-(0|[1-9][0-9]*)", folder.name))
    return [folder for folder in named if has_run(folder) or is_unfinished(folder)]


def _prepare(out: Path, folds: int, resume: bool, overwrite: bool) -> None:
    """Refuse before the first fold is trained whatever would stop a later one."""
    wanted = [fold_folder(out, fold) for fold in range(folds)]
    for folder in wanted:
        check_free(folder, overwrite=True)
        check_room_for_training(folder)
    if (out / PREDICTIONS).exists() and not _are_predictions(out / PREDICTIONS):
        raise InputError(f"its {PREDICTIONS} is not a cross-validation's, and would be replaced; choose a new folder")
    old, replacement = _old_folds(out), out / _REPLACEMENT
    if resume:
        if len(old) > len(set(old) & set(wanted)) and not replacement.exists():
            raise InputError(f"it holds a cross-validation of more than {folds} folds; --overwrite alone replaces it")
    elif old or replacement.exists() or (out / PREDICTIONS).exists():
        if not overwrite:
            is_whole = (out / PREDICTIONS).exists() and not replacement.exists()
            state = "is already there" if is_whole else "is already there, which --resume continues"
            raise InputError(f"a cross-validation {state}; --overwrite, or overwrite=True, replaces it")
        if replacement.exists():
            shutil.rmtree(replacement)
        replacement.mkdir()


def _are_predictions(file: Path) -> bool:
    try:
        return parquet.read_schema(file).names == PREDICTION_COLUMNS
    except pa.ArrowInvalid:
        return False


def _replace(out: Path, folds: int) -> None:
    """The old go before any of the new comes, and the predictions, which stand for the whole, come last."""
    replacement = out / _REPLACEMENT
    (out / PREDICTIONS).unlink(missing_ok=True)
    for folder in _old_folds(out):
        remove_run(folder)
    for fold in range(folds):
        source, target = fold_folder(replacement, fold), fold_folder(out, fold)
        if target.exists():  # It holds files of the user's.
            for file in sorted(source.iterdir(), key=lambda file: file.name != PLAN):
                shutil.move(file, target / file.name)
        else:
            source.rename(target)
    (replacement / PREDICTIONS).rename(out / PREDICTIONS)
    shutil.rmtree(replacement)
