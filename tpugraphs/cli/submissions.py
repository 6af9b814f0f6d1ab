"""Commands that write, check and blend Kaggle submissions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tpugraphs as tg
from tpugraphs._base.display import Table, counted
from tpugraphs.cli.imports import Imports
from tpugraphs.cli.options import Data, Json, emit
from tpugraphs.data.collections import COLLECTIONS, check_collection


def submit(
    out: Annotated[Path, Option(metavar="FILE.csv", help="The submission to write.")],
    data: Data = None,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="[COLLECTION=]RUN",
            help="A run, for all collections or one; several make an ensemble.",
        ),
    ] = None,
    imports: Imports = None,
    split: Annotated[str, Option(metavar="NAME", help="test, valid or train.")] = "test",
    search_prior: Annotated[bool, Option(help="Use the search prior on the `default` collections.")] = True,
    as_json: Json = False,
) -> None:
    """Write a Kaggle submission."""
    from tpugraphs._base.outputs import check_outputs
    from tpugraphs.cli.paths import files_of_runs

    dataset = tg.Dataset(data)
    runs: dict[str | None, list[str]] = {}
    for given in models or ():
        name, named, run = given.partition("=")
        if named and name.startswith(("layout:", "tile:")):
            runs.setdefault(check_collection(name), []).append(run)
        else:
            runs.setdefault(None, []).append(given)
    check_outputs([out], files_of_runs(run for folders in runs.values() for run in folders))
    general = tg.load_model(*runs.get(None, ()))
    chosen = {name: tg.load_model(*runs[name]) if name in runs else general for name in COLLECTIONS}
    accounts = tg.write_submission(chosen, dataset, out, split=split, search_prior=search_prior)
    for name in accounts:
        if folders := runs.get(name, runs.get(None)):
            accounts[name] += f"; from {' + '.join(folders)}"
    emit(
        Table(f"Wrote {out}", rows=list(accounts.items())),
        {"file": str(out), "collections": accounts},
        as_json,
        out,
    )


def score(
    file: Annotated[Path, Argument(metavar="FILE.csv", help="A submission.")],
    data: Data = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Where its graphs are. Default: any split.")] = None,
    as_json: Json = False,
) -> None:
    """Check a submission, and score it where there are labels."""
    from tpugraphs.kaggle.score import score_submission

    verdict = score_submission(file, tg.Dataset(data), split)
    emit(verdict, verdict.to_dict(), as_json)


def blend(
    files: Annotated[list[Path], Argument(metavar="FILE.csv...", help="Two or more submissions with the same IDs.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="The submission to write.")],
    weights: Annotated[
        list[float] | None, Option("--weight", metavar="W", help="One for each file, in order. Default: all equal.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Average the ranks of several submissions."""
    from tpugraphs.kaggle import blend as blending

    rows = blending.blend(files, out, weights=weights or None)
    sources = list(zip(map(str, files), weights or [1.0] * len(files), strict=True))
    table = Table(f"Wrote {out}: {counted(rows, 'row')}", ("from", "weight"), [(file, f"{w:g}") for file, w in sources])
    emit(
        table,
        {"file": str(out), "rows": rows, "from": [{"file": file, "weight": w} for file, w in sources]},
        as_json,
        out,
    )
