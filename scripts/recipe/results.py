"""What follows the training: the ensembles, the validation table and the submission, each made once."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import xxhash

import tpugraphs as tg
from scripts.recipe.training import folder_name
from scripts.recipe.validation import validation_table
from tpugraphs.errors import naming
from tpugraphs.evaluation.scoring import score_submission
from tpugraphs.io.atomic import replacing
from tpugraphs.models.folders import MANIFEST
from tpugraphs.progress import log

_METHOD = (
    "These graphs neither trained nor selected the weights, unless a warning says so. "
    "Ties are broken as in a submission."
)


def check_out(out: Path) -> None:
    """Until the recipe has trained in a folder, a file there with a result's name is the user's."""
    with naming(out):
        taken = [name for name in ("submission.csv", "validation.txt", "models", "finished") if (out / name).exists()]
        if taken and not (out / "seed-0").exists():
            raise tg.InputError(f"the recipe would replace its {taken[0]}; choose another --out")


def write_results(runs: Mapping[str, list[Path]], data: tg.Dataset, out: Path, indices: Path, skip_bad: bool) -> None:
    """`runs` are the members of each collection's ensemble, and `indices` is the folder of the paper's files."""
    ensembles = {collection: out / "models" / folder_name(collection) for collection in runs}
    tables = [_METHOD]
    for collection, folder in ensembles.items():
        members = runs[collection]
        save = functools.partial(_save_ensemble, collection, members, folder)
        log.info(_once(out, f"ensemble-{folder.name}", [run / MANIFEST for run in (*members, folder)], save))
    for collection, folder in ensembles.items():
        files, listed = data.files(collection, "valid"), indices / f"{'_'.join(collection.split(':')[1:])}.json"
        judge = functools.partial(validation_table, tg.load_model(folder), collection, files, listed, skip_bad)
        tables.append(_once(out, f"validation-{folder.name}", [folder / MANIFEST, listed, *files], judge))
    _write(out / "validation.txt", "\n\n".join(tables) + "\n")
    print(*tables, sep="\n\n", end="\n\n", flush=True)

    submission = out / "submission.csv"
    if tests := [file for collection in runs for file in data.files(collection, "test")]:
        files = [submission, *(folder / MANIFEST for folder in ensembles.values()), *tests]
        print(_once(out, "submission", files, functools.partial(_submit, ensembles, data, submission)))
    else:
        print(f"There is no submission, as {data.root} has no test graphs.")


def _save_ensemble(collection: str, members: list[Path], folder: Path) -> str:
    tg.load_model(*members).save(folder, overwrite=True)
    origin = " + ".join(map(str, members)) or "the shipped weights, as there is nothing of its kind to train on"
    return f"{collection} is ranked by {folder}: {origin}"


def _submit(ensembles: Mapping[str, Path], data: tg.Dataset, file: Path) -> str:
    accounts = tg.write_submission({name: tg.load_model(folder) for name, folder in ensembles.items()}, data, file)
    verdict = score_submission(file, data, "test")
    return "\n".join([f"Wrote {file}", *(f"{name}: {account}" for name, account in accounts.items()), str(verdict)])


def _once(out: Path, stage: str, files: list[Path], make: Callable[[], str]) -> str:
    """What `make` says. It is called again only if any of the `files` that it reads or writes has changed since."""
    record = out / "finished" / f"{stage}.json"
    with suppress(OSError, ValueError, KeyError):
        return json.loads(record.read_bytes())[_stamp(files)]
    said = make()
    _write(record, json.dumps({_stamp(files): said}))
    return said


def _stamp(files: Iterable[Path]) -> str:
    found = ((file.resolve(), file.stat()) for file in files if file.exists())
    return xxhash.xxh3_64_hexdigest(
        json.dumps([(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in found]).encode()
    )


def _write(file: Path, text: str) -> None:
    with replacing(file) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
