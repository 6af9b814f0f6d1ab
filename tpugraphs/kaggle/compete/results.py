"""What follows the training: the ensembles, the validation table and the submission, each made once."""

import functools
import itertools
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import xxhash

from tpugraphs._base.atomic import replacing
from tpugraphs._base.errors import InputError, naming, system_errors
from tpugraphs._base.progress import log
from tpugraphs.data.collections import KAGGLE_COLLECTIONS, check_placed
from tpugraphs.data.dataset import Dataset
from tpugraphs.data.npz import read_npz
from tpugraphs.kaggle.compete.stages import folder_name
from tpugraphs.kaggle.compete.validation import validation_table
from tpugraphs.kaggle.score import score_submission
from tpugraphs.kaggle.submit import write_submission
from tpugraphs.model.folders import MANIFEST
from tpugraphs.model.loading import load_model
from tpugraphs.model.runs import RunFiles

_TABLE, _SUBMISSION = "validation.txt", "submission.csv"
_METHOD = (
    "These graphs neither trained nor selected the weights, unless a warning says so. "
    "Ties are broken as in a submission."
)


def check_out(out: Path, plan: str) -> None:
    """A file with a result's name is the user's, unless a run with a `plan` there wrote it just so."""
    with naming(out):
        results = [out / _TABLE, out / _SUBMISSION, *out.glob(f"models/*/{MANIFEST}")]
        taken = [file for file in results if file.exists() and not _is_as_written(out, file)]
        if not (out / plan).exists():
            taken += filter(Path.exists, (out / name for name in ("seed-0", "models", "finished")))
        if taken:
            raise InputError(f"its {taken[0].relative_to(out)} would be replaced; move that, or choose another --out")


def _record_of(out: Path, file: Path) -> Path:
    return out / "finished" / f"{'-'.join(file.relative_to(out).parts)}.digest"


def _is_as_written(out: Path, file: Path) -> bool:
    record = _record_of(out, file)
    return record.exists() and _digest(file.read_bytes()).encode() in record.read_bytes().split()


def _announce(out: Path, file: Path, content: bytes) -> None:
    """Record a result before it is written, beside the one that it replaces. A kill then leaves one of the two."""
    contents = [file.read_bytes(), content] if file.exists() and _is_as_written(out, file) else [content]
    _write(_record_of(out, file), " ".join(map(_digest, contents)).encode())


def _write_result(out: Path, file: Path, content: bytes) -> None:
    _announce(out, file, content)
    _write(file, content)


def check_files(data: Dataset, skip_bad: bool) -> None:
    """Name a bad valid or test file before the training, and not after it. Layout configs are not read.

    Args:
        data: The dataset.
        skip_bad: Whether validation may go without its bad files. A submission needs all test files.
    """
    for split, collection in itertools.product(["test"] if skip_bad else ["valid", "test"], KAGGLE_COLLECTIONS):
        for file in data.files(collection, split):
            try:
                check_placed(file, read_npz(file, configs=False).kind)
            except InputError as error:
                hint = "a submission needs it" if split == "test" else "--skip-bad validates without such files"
                raise InputError(f"{error}; {hint}") from None


def _digest(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def write_results(runs: Mapping[str, list[Path]], data: Dataset, out: Path, indices: Path, skip_bad: bool) -> None:
    """`runs` are the members of each collection's ensemble, and `indices` is the folder of the paper's files."""
    ensembles = {collection: out / "models" / folder_name(collection) for collection in runs}
    tables = [_METHOD]
    for collection, folder in ensembles.items():
        members = runs[collection]
        save = functools.partial(_save_ensemble, collection, members, folder)
        log.info(_once(out, f"ensemble-{folder.name}", [run / MANIFEST for run in (*members, folder)], save))
    for collection, folder in ensembles.items():
        files, listed = data.files(collection, "valid"), indices / f"{'_'.join(collection.split(':')[1:])}.json"
        judge = functools.partial(validation_table, load_model(folder), collection, files, listed, skip_bad)
        tables.append(_once(out, f"validation-{folder.name}", [folder / MANIFEST, listed, *files], judge))
    _write_result(out, out / _TABLE, ("\n\n".join(tables) + "\n").encode(errors="backslashreplace"))
    print(*tables, sep="\n\n", end="\n\n", flush=True)

    submission = out / _SUBMISSION
    if tests := [file for collection in runs for file in data.files(collection, "test")]:
        files = [submission, *(folder / MANIFEST for folder in ensembles.values()), *tests]
        print(_once(out, "submission", files, functools.partial(_submit, ensembles, data, submission)))
    else:
        print(f"There is no submission, as {data.root} has no test graphs.")


def _save_ensemble(collection: str, members: list[Path], folder: Path) -> str:
    model = load_model(*members)
    files = RunFiles.of(model.ensembles, model.known, model.metrics)
    _announce(folder.parents[1], folder / MANIFEST, files.manifest)
    files.save(folder, overwrite=True)
    origin = " + ".join(map(str, members)) or "the shipped weights, as there is nothing of its kind to train on"
    return f"{collection} is ranked by {folder}: {origin}"


def _submit(ensembles: Mapping[str, Path], data: Dataset, file: Path) -> str:
    with system_errors(file), tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, file.name)
        accounts = write_submission({name: load_model(folder) for name, folder in ensembles.items()}, data, draft)
        _write_result(file.parent, file, draft.read_bytes())
    verdict = score_submission(file, data, "test")
    return "\n".join([f"Wrote {file}", *(f"{name}: {account}" for name, account in accounts.items()), str(verdict)])


def _once(out: Path, stage: str, files: list[Path], make: Callable[[], str]) -> str:
    """What `make` says. It is called again only if any of the `files` that it reads or writes has changed since."""
    record = out / "finished" / f"{stage}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads(record.read_bytes())[_stamp(files)]
    said = make()
    _write(record, json.dumps({_stamp(files): said}).encode())
    return said


def _stamp(files: Iterable[Path]) -> str:
    found = ((file.resolve(), file.stat()) for file in files if file.exists())
    return xxhash.xxh3_64_hexdigest(
        json.dumps([(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in found]).encode()
    )


def _write(file: Path, content: bytes) -> None:
    with replacing(file) as scratch:
        scratch.write_bytes(content)
