"""The output folder of a cross-validation: a run for each fold, and the out-of-fold predictions.

The folder never mixes the folds of two cross-validations. When one overwrites another, the new folds are trained in a
hidden staging folder, so that the old ones stay complete until the new ones are.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from tpugraphs._base.errors import InputError, prefix_errors
from tpugraphs._base.paths import as_path
from tpugraphs.model.run_folder import (
    PLAN,
    check_free,
    check_room_for_training,
    has_run,
    is_unfinished,
    locked,
    remove_run,
)
from tpugraphs.training.distributed import DistributedContext
from tpugraphs.training.options import Options

PREDICTIONS_FILE = "predictions.parquet"
PREDICTION_COLUMNS = ["graph", "config", "fold", "score", "runtime", "collection"]
_STAGING_FOLDER = ".tpugraphs-unfinished"


def fold_folder(folder: Path, fold: int) -> Path:
    """Return the folder of one fold's run.

    Args:
        folder: The folder that `claim_crossval_folder` yields.
        fold: The fold's number, from 0.

    Returns:
        `folder/fold-N`.
    """
    return folder / f"fold-{fold}"


@contextmanager
def claim_crossval_folder(num_folds: int, options: Options, distributed: DistributedContext) -> Iterator[Path | None]:
    """Lock `options.out`, and check that a cross-validation may be written there.

    If the block ends without an error, the folds and the predictions are in `options.out`.

    Args:
        num_folds: How many folds will be trained.
        options: The training's options, of which `out`, `init`, `resume` and `overwrite` matter here.
        distributed: The processes, all of which must enter the block. Only rank 0 changes files.

    Yields:
        Where to write the folds and the predictions: `options.out` or its staging folder. None if `out` is not set.

    Raises:
        InputError: If writing would replace a cross-validation without `overwrite`, another tool's files, or the run
            that `init` names.
    """
    if options.out is None:
        yield None
        return
    out = as_path(options.out)
    if isinstance(options.init, str | os.PathLike):
        _check_init_is_not_a_fold(as_path(options.init), out)
    staging = out / _STAGING_FOLDER
    is_writer = distributed.rank == 0
    with locked(out) if is_writer else nullcontext():
        if is_writer:
            with prefix_errors(out):
                _prepare(out, num_folds, options.resume, options.overwrite)
        distributed.barrier()
        yield staging if staging.exists() else out
        if is_writer and staging.exists():
            with prefix_errors(out):
                _publish_staged_folds(out, num_folds)
    distributed.barrier()


def _existing_folds(out: Path) -> list[Path]:
    """Return the folders named `fold-N` that hold a run, finished or not."""
    folders = (folder for folder in out.glob("fold-*") if re.fullmatch(r"fold-(0|[1-9][0-9]*)", folder.name))
    return [folder for folder in folders if has_run(folder) or is_unfinished(folder)]


def _check_init_is_not_a_fold(init: Path, out: Path) -> None:
    with prefix_errors(out):
        if init.resolve() in [folder.resolve() for folder in _existing_folds(out)]:
            raise InputError(
                f"the run to start from, {init}, is one of its folds, and would be replaced; move that run"
            )


def _prepare(out: Path, num_folds: int, resume: bool, overwrite: bool) -> None:
    """Refuse now whatever would stop a later fold, and make the staging folder if there is something to replace."""
    new_folds = [fold_folder(out, fold) for fold in range(num_folds)]
    for folder in new_folds:
        check_free(folder, overwrite=True)
        check_room_for_training(folder)
    has_predictions = (out / PREDICTIONS_FILE).exists()
    if has_predictions and not _is_predictions_file(out / PREDICTIONS_FILE):
        raise InputError(
            f"its {PREDICTIONS_FILE} is not a cross-validation's, and would be replaced; choose a new folder"
        )

    old_folds = _existing_folds(out)
    staging = out / _STAGING_FOLDER
    if resume:
        has_extra_folds = not set(old_folds) <= set(new_folds)
        if has_extra_folds and not staging.exists():
            raise InputError(
                f"it holds a cross-validation of more than {num_folds} folds; --overwrite alone replaces it"
            )
    elif old_folds or has_predictions or staging.exists():
        if not overwrite:
            is_finished = has_predictions and not staging.exists()
            status = "is already there" if is_finished else "is already there, which --resume continues"
            raise InputError(f"a cross-validation {status}; --overwrite, or overwrite=True, replaces it")
        if staging.exists():
            shutil.rmtree(staging)
        staging.mkdir()


def _is_predictions_file(file: Path) -> bool:
    try:
        return parquet.read_schema(file).names == PREDICTION_COLUMNS
    except pa.ArrowInvalid:
        return False


def _publish_staged_folds(out: Path, num_folds: int) -> None:
    """Replace the old folds by the staged ones."""
    # All that is old goes before anything new arrives. The predictions mark a finished whole, so they arrive last.
    staging = out / _STAGING_FOLDER
    (out / PREDICTIONS_FILE).unlink(missing_ok=True)
    for folder in _existing_folds(out):
        remove_run(folder)
    for fold in range(num_folds):
        source = fold_folder(staging, fold)
        target = fold_folder(out, fold)
        if target.exists():  # It holds files of the user's, which stay.
            plan_first = sorted(source.iterdir(), key=lambda file: file.name != PLAN)
            for file in plan_first:
                shutil.move(file, target / file.name)
        else:
            source.rename(target)
    (staging / PREDICTIONS_FILE).rename(out / PREDICTIONS_FILE)
    shutil.rmtree(staging)
